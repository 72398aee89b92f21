"""Printing a whole program as one LLVM module.

Its function `program` takes a *workspace*: a header of 8-byte slots, and then the scratch buffers.
Slot 0 holds a Python object that serves the program's requests, and the next hold the addresses of
its arrays. It returns 0, or what a request returned, or `DECLINED`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.codegen.arena import ALIGNMENT, Arena
from workbench.codegen.cpu import nests
from workbench.codegen.cpu.expressions import Module
from workbench.codegen.cpu.lanes import Lanes
from workbench.codegen.cpu.machine import Target
from workbench.codegen.cpu.nests import Nest
from workbench.codegen.cpu.regions import NestPrinter
from workbench.codegen.cpu.tiles import Tiling
from workbench.codegen.cpu.transposing import write_transposition
from workbench.codegen.cpu.writer import UNLIKELY, Number, Writer
from workbench.codegen.program import Lowered
from workbench.codegen.statements import (
    Block,
    Callback,
    Guard,
    Loop,
    Product,
    Region,
    Reserve,
    Statement,
    Switch,
    walk,
)
from workbench.codegen.views import Buffer, View

DECLINED = 1
POLL = -1  # the request that only lets Python handle an interrupt
_WORK_BETWEEN_POLLS = 1 << 27  # some tens of milliseconds
_MOST_INLINED = 60  # statements. A longer program has a function for each, and equal ones share.
_ENDLESS = 1 << 62


@dataclass
class Piece:
    """The code of one statement, for the view."""

    statement: Statement
    text: str
    tasks: int = 1


class Listing:
    """If `is_timed`, two slots for each piece add up its processor ticks and its runs."""

    def __init__(self, lowered: Lowered, target: Target, is_timed: bool = False) -> None:
        self.lowered = lowered
        self._module, self._out, self._is_timed = Module(target), Writer(), is_timed
        block = self._planned(lowered.block, 0)
        statements = list(walk(block))
        views = [view for each in statements for view in (*each.reads, *each.targets)]
        buffers = list(dict.fromkeys(view.buffer for view in views))
        self.constants = [each for each in buffers if each.kind == "constant"]
        arrays = [view.buffer for view in (*lowered.inputs, *lowered.outputs)] + self.constants
        self.requests = list(
            dict.fromkeys(x for x in statements if isinstance(x, Callback | Reserve))
        )
        growing = [each for each in buffers if each.kind == "growing"]
        # The slot of a `Reserve` holds how many rows there is room for.
        self.slots: dict[Any, int] = {
            x: at for at, x in enumerate([*arrays, *growing, *self.requests], 1)
        }
        self.first_argument = len(self.slots) + 1  # where a callback finds its addresses
        counts = [len(x.sources) + len(x.targets) for x in self.requests]
        self.first_timer = self.first_argument + max(counts, default=0)
        slot_count = self.first_timer + 2 * len(statements) * is_timed
        self.header_bytes = -(-8 * slot_count // ALIGNMENT) * ALIGNMENT
        self.arena = Arena.of(block)
        self.pieces: list[Piece] = []
        self.is_parallel = False
        self._inlines, self._counters = len(statements) <= _MOST_INLINED, dict[Buffer, str]()
        self._most_arguments = 1
        self._products: dict[Any, tuple[Tiling, str, str]] = {}

        out = self._out
        out.do(f"store i64 {_WORK_BETWEEN_POLLS}, ptr %fuel")
        self.work = self._block(block)
        out.do("ret i64 0")
        out.lines[:0] = [
            "  %fuel = alloca i64",
            f"  %arguments = alloca ptr, i32 {self._most_arguments}, align 64",
        ]
        self._module.define("program", "i64", "ptr %workspace", out)
        self._module.declarations["runtime"] = (
            "declare i64 @serve(ptr, i64)\ndeclare void @in_parallel(ptr, ptr, i64)"
        )
        self.source = self._module.text()

    def _planned(self, block: Block, depth: int) -> Block:
        planned: Block = []
        for statement in block:
            for inner in statement.blocks:
                inner[:] = self._planned(inner, depth + 1)
            if type(statement) is Region:
                planned += nests.plan(statement, self._module.target, depth)
            else:
                planned.append(statement)
        return planned

    # Addresses

    def _slot(self, number: int) -> str:
        return self._out.advance("%workspace", number, 8)

    def _pointer(self, view: View) -> str:
        out, buffer, size = self._out, view.buffer, view.dtype.itemsize
        if buffer.kind == "scratch":
            start = self.header_bytes + self.arena.offsets[buffer]
            pointer = out.advance("%workspace", start + view.offset * size, 1)
        else:
            pointer = out.advance(
                out.fresh(f"load ptr, ptr {self._slot(self.slots[buffer])}"), view.offset, size
            )
        for index, stride in view.shifts:
            pointer = out.advance(pointer, self._read(View(index, (), ())), stride * size)
        return pointer

    def _read(self, view: View) -> str:
        known = self._counters.get(view.buffer)
        return known or Lanes(self._out, 1).load(self._pointer(view), view.dtype, 0)

    # Statements. Each returns the work that it does.

    def _block(self, block: Block) -> float:
        if len(block) > _MOST_INLINED:
            size = max(_MOST_INLINED // 2, -(-len(block) // _MOST_INLINED))
            return sum(self._part(block[at : at + size]) for at in range(0, len(block), size))
        work = 0.0
        for statement in block:
            if type(statement) is Loop:
                work += self._loop(statement)
            elif type(statement) is Switch:
                work += self._switch(statement)
            elif type(statement) is Guard:
                self._leave_if(self._read(statement.failed), DECLINED)
            elif type(statement) is Reserve:
                self._reserve(statement)
            else:
                work += self._piece(statement)
        return work

    def _part(self, block: Block) -> float:
        """As a function of its own, since LLVM takes far more than linear time over a long one."""
        outer = self._out, self._counters
        self._out, self._counters = Writer(), {}
        work, parameters = self._block(block), "ptr %workspace, ptr %arguments, ptr %fuel"
        self._out.do("ret i64 0")
        name = self._module.define(
            f"part{len(self._module.definitions)}", "i64", parameters, self._out
        )
        self._out, self._counters = outer
        self._leave_unless_done(self._out.fresh(f"call i64 {name}({parameters})"))
        return work

    def _piece(self, statement: Statement) -> float:
        out, clock = self._out, "call i64 @llvm.readcyclecounter()"
        started = out.fresh(clock) if self._is_timed else ""
        piece, work = Piece(statement, ""), float(_WORK_BETWEEN_POLLS >> 14)
        if type(statement) is Callback:
            for slot, view in enumerate(
                (*statement.inputs, *statement.outputs), self.first_argument
            ):
                out.do(f"store ptr {self._pointer(view)}, ptr {self._slot(slot)}")
            self._request(self.slots[statement])
        elif type(statement) is Product:
            piece, work = self._product(statement)
        elif type(statement) is Nest:
            piece, work = self._region(statement), statement.work
        if self._is_timed:
            slot = self.first_timer + 2 * len(self.pieces)
            self._add_to(self._slot(slot), out.fresh(f"sub i64 {out.fresh(clock)}, {started}"))
            self._add_to(self._slot(slot + 1), 1)
        self.pieces.append(piece)
        return work

    def _product(self, product: Product) -> tuple[Piece, float]:
        views = [product.target, *product.sources]
        key = (product.accumulates, *[(x.dtype, x.shape, x.strides) for x in views])
        if key not in self._products:  # an unrolled loop has the same few many times
            tiling = Tiling(product, self._module.target)
            self._products[key] = tiling, *self._kernel(len(views), tiling.write)
        tiling, name, text = self._products[key]
        self._call(name, views, tiling.tasks)
        return Piece(product, text, tiling.tasks), tiling.work

    def _region(self, nest: Nest) -> Piece:
        def write(out: Writer, pointers: list[str], task: Number) -> None:
            if nest.is_transposing:
                write_transposition(nest, out, pointers, task)
            else:
                places = dict(zip(views, pointers, strict=True))
                NestPrinter(self._module, out, nest, task).write(places)

        views, first = list(nest.strides), len(self._out.lines)
        if self._inlines and nest.tasks == 1:
            write(self._out, list(map(self._pointer, views)), 0)
            return Piece(nest, "\n".join(self._out.lines[first:]))
        name, text = self._kernel(len(views), write)
        self._call(name, views, nest.tasks)
        return Piece(nest, text, nest.tasks)

    def _kernel(
        self, pointer_count: int, write: Callable[[Writer, list[str], Number], None]
    ) -> tuple[str, str]:
        """The name and the text of a function that does one task."""
        out, name = Writer(), f"kernel{len(self._module.definitions)}"
        places = (out.advance("%arguments", at, 8) for at in range(pointer_count))
        write(out, [out.fresh(f"load ptr, ptr {place}") for place in places], "%task")
        out.do("ret void")
        return self._module.define(name, "void", "ptr %arguments, i64 %task", out), out.text()

    def _call(self, kernel: str, views: Sequence[View], tasks: int) -> None:
        out = self._out
        for at, view in enumerate(views):
            out.do(f"store ptr {self._pointer(view)}, ptr {out.advance('%arguments', at, 8)}")
        self._most_arguments = max(self._most_arguments, len(views))
        self.is_parallel |= tasks > 1
        if tasks > 1:
            out.do(f"call void @in_parallel(ptr {kernel}, ptr %arguments, i64 {tasks})")
        else:
            out.do(f"call void {kernel}(ptr %arguments, i64 0)")

    def _add_to(self, pointer: str, amount: Number) -> str:
        out = self._out
        total = out.fresh(f"add i64 {out.fresh(f'load i64, ptr {pointer}')}, {amount}")
        out.do(f"store i64 {total}, ptr {pointer}")
        return total

    def _leave_if(self, condition: str, status: Number) -> None:
        out = self._out
        leave, stay = out.label("leave"), out.label("stay")
        out.do(f"br i1 {condition}, label %{leave}, label %{stay}, {UNLIKELY}")
        out.begin(leave)
        out.do(f"ret i64 {status}")
        out.begin(stay)

    def _request(self, number: int) -> None:
        self._leave_unless_done(self._out.fresh(f"call i64 @serve(ptr %workspace, i64 {number})"))

    def _leave_unless_done(self, status: str) -> None:
        self._leave_if(self._out.fresh(f"icmp ne i64 {status}, 0"), status)

    def _reserve(self, reserve: Reserve) -> None:
        out, slot = self._out, self.slots[reserve]
        if reserve.buffers:
            needed = out.arithmetic("add", self._read(reserve.counter), 2)
            room = out.fresh(f"load i64, ptr {self._slot(slot)}")
            is_full = out.fresh(f"icmp sgt i64 {needed}, {room}")
            out.choose(is_full, lambda: self._request(slot), is_unlikely=True)

    def _poll(self) -> None:
        self._out.do(f"store i64 {_WORK_BETWEEN_POLLS}, ptr %fuel")
        self._request(POLL)

    def _loop(self, loop: Loop) -> float:
        out, counter = self._out, self._pointer(loop.counter)
        count = self._read(loop.count) if isinstance(loop.count, View) else loop.count
        count = _ENDLESS if count is None or (type(count) is int and count > _ENDLESS) else count
        before, (top, after) = out.block, map(out.label, ("step", "after"))

        def go_on_if(condition: str) -> None:
            onward = out.label("onward")
            out.do(f"br i1 {condition}, label %{onward}, label %{after}")
            out.begin(onward)

        out.do(f"br label %{top}")
        out.begin(top)
        line, taken = len(out.lines), out.fresh(f"phi i64 [0, %{before}]")
        with out.optional():
            step = (
                out.fresh(f"sub i64 {out.arithmetic('sub', count, 1)}, {taken}")
                if loop.is_reversed
                else taken
            )
            self._counters[loop.counter.buffer] = out.opaque(step)
            out.do(f"store i64 {step}, ptr {counter}")
            go_on_if(out.fresh(f"icmp slt i64 {taken}, {count}"))
            work = 10 + self._block(loop.test)
            if loop.condition:
                go_on_if(self._read(loop.condition))
            work += self._block(loop.body)
            fuel = self._add_to("%fuel", -int(min(work, _WORK_BETWEEN_POLLS)))
            out.choose(out.fresh(f"icmp sle i64 {fuel}, 0"), self._poll, is_unlikely=True)
            following = out.fresh(f"add i64 {taken}, 1")
            out.lines[line] += f", [{following}, %{out.block}]"
            out.do(f"br label %{top}")
        del self._counters[loop.counter.buffer]
        out.begin(after)
        return work * (count if type(count) is int and not loop.condition else 100_000)

    def _switch(self, switch: Switch) -> float:
        out, choice, most = self._out, self._read(switch.choice), 0.0
        labels, after = [out.label("case") for _ in switch.cases], out.label("after")
        others = " ".join(f"i64 {at}, label %{label}" for at, label in enumerate(labels[:-1]))
        out.do(f"switch i64 {choice}, label %{labels[-1]} [{others}]")
        for label, case in zip(labels, switch.cases, strict=True):
            out.begin(label)
            with out.optional():
                most = max(most, self._block(case))
            out.do(f"br label %{after}")
        out.begin(after)
        return most
