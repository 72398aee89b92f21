"""Printing a whole program as one CUDA module.

A call works in a *workspace*: a header of 8-byte slots, and then the scratch buffers. Slot 0 says
whether a guard has failed. Each further one holds the address of an input or output, or an input
itself if that is a number from the host. So no launch changes from one call to the next.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.codegen import products
from workbench.codegen.arena import Arena
from workbench.codegen.builder import load
from workbench.codegen.cuda import nests
from workbench.codegen.cuda.nests import Nest, Scatter
from workbench.codegen.cuda.regions import write_nest
from workbench.codegen.cuda.writer import MOST_ARGUMENTS, Argument, Writer, as_kernel
from workbench.codegen.program import Lowered
from workbench.codegen.statements import (
    Assign,
    Block,
    Callback,
    Guard,
    Loop,
    Product,
    Region,
    Statement,
    Switch,
    walk,
)
from workbench.codegen.views import Buffer, View

PRELUDE = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;"""
_MOST_IN_ONE_KERNEL = 100  # statements of a loop, which bounds the time to compile it
_HEADER_ALIGNMENT = 256


@dataclass(eq=False)
class Piece:
    """One kernel, or one call of CuPy. `statement` is what the view says that it does."""

    statement: Statement
    name: str = ""
    text: str = ""
    tasks: int = 1  # blocks
    arguments: list[Argument] = field(default_factory=list)


class Listing:
    """`by_value` has the positions of the inputs that are numbers on the host."""

    def __init__(self, lowered: Lowered, by_value: Collection[int] = ()) -> None:
        self.lowered = lowered
        self.failed = View(Buffer(1, np.dtype(bool), "input"), (), ())
        arrays = [view.buffer for view in (self.failed, *lowered.inputs, *lowered.outputs)]
        self.slots = {buffer: at for at, buffer in enumerate(arrays)}
        numbers = {self.failed.buffer, *[lowered.inputs[at].buffer for at in by_value]}
        self.moving = self.slots.keys() - numbers
        self.header_bytes = -(-8 * len(arrays) // _HEADER_ALIGNMENT) * _HEADER_ALIGNMENT

        self._origins: dict[Statement, Statement] = {}
        self.guards: list[View] = []
        self.block = self._planned(lowered.block, 0)
        self.arena = Arena.of(self.block)
        statements = list(walk(self.block))
        buffers = dict.fromkeys(x.buffer for y in statements for x in (*y.reads, *y.targets))
        self.constants = [each for each in buffers if each.kind == "constant"]
        self.grows = any(each.kind == "growing" for each in buffers)
        self.has_atomics = any(type(x) is Scatter and x.method == "atomic" for x in statements)

        self.piece_of: dict[Statement, Piece] = {}
        self.endings: dict[Loop, Piece] = {}  # each stores how many steps its loop took
        self.pieces: list[Piece] = []
        self._print(self.block, frozenset())
        counts = [
            min(len(arrays) - at, MOST_ARGUMENTS) for at in range(0, len(arrays), MOST_ARGUMENTS)
        ]
        self.slot_fillers = list(map(_slot_filler, counts))
        self.kernels = dict(self.slot_fillers) | {x.name: x.text for x in self.pieces if x.name}
        self.source = "\n\n".join([PRELUDE, *self.kernels.values()])

    def _planned(self, block: Block, depth: int) -> Block:
        planned: Block = []
        for statement in block:
            for inner in statement.blocks:
                inner[:] = self._planned(inner, depth + 1)
            if type(statement) is Guard:  # its indices are made safe, so the program can go on
                self.guards.append(statement.failed)
                statement = _assignment(
                    self.failed, load(self.failed, ()) | load(statement.failed, ()), statement
                )
            if type(statement) is Region:
                planned += nests.nests_of(statement, depth)
            elif type(statement) is Product:
                planned.append(_product(statement))
                self._origins[planned[-1]] = statement
            else:
                planned.append(statement)
        return planned

    def _print(self, block: Block, counted: frozenset[Buffer]) -> None:
        for statement in block:
            if type(statement) is Callback:
                self.piece_of[statement] = Piece(statement)
                self.pieces.append(self.piece_of[statement])
            elif isinstance(statement, Nest) or _fits_one_block(statement):
                self.piece_of[statement] = self._kernel(statement, counted)
            elif type(statement) is Loop:
                inside = counted | {statement.counter.buffer}
                self._print([*statement.test, *statement.body], inside)
                if not statement.is_reversed:
                    ending = _assignment(statement.counter, load(statement.counter, ()), statement)
                    self.endings[statement] = self._kernel(nests.nests_of(ending, 0)[0], inside)
            else:
                self._print([x for case in statement.blocks for x in case], counted)

    def _kernel(self, statement: Statement, counted: frozenset[Buffer]) -> Piece:
        out = Writer(self.moving, counted)
        if isinstance(statement, Nest):
            write_nest(out, statement)
            shown, blocks = self._origins.get(statement, statement.region), statement.grid
        else:
            _write_in_one_block(out, [statement])
            shown, blocks = statement, 1
        name, text = out.kernel(type(shown).__name__.lower())
        self.pieces.append(Piece(shown, name, text, blocks, out.arguments))
        return self.pieces[-1]


def _assignment(target: View, value: Any, origin: Statement) -> Region:
    assign = Assign(target, value)
    assign.node = origin.node
    return Region((), [assign])


def _slot_filler(count: int) -> tuple[str, str]:
    parameters = ["u64* slots", *[f"u64 x{at}" for at in range(count)]]
    return as_kernel("fill_slots", parameters, [f"  slots[{x}] = x{x};" for x in range(count)])


def _product(product: Product) -> Statement:
    if product.target.size * product.a.shape[-1] < products.CUBLAS_FROM:
        return nests.nest_of_product(product)
    function = _add_product if product.accumulates else _store_product
    call = Callback(function, [product.a, product.b], [product.target], "cuBLAS has this product")
    call.node = product.node
    return call


def _store_product(inputs: list[Any], outputs: list[Any]) -> None:
    outputs[0][...] = inputs[0] @ inputs[1]


def _add_product(inputs: list[Any], outputs: list[Any]) -> None:
    outputs[0] += inputs[0] @ inputs[1]


def _fits_one_block(loop: Statement) -> bool:
    """A loop of fixed length over small arrays is one kernel, with barriers for launches."""

    def is_small(each: Statement) -> bool:
        if type(each) is Loop:
            return type(each.count) is int and each.condition is None
        if isinstance(each, Nest):
            return each.size <= nests.SMALL and each.tiles <= 8
        return type(each) is Switch

    parts = list(walk([loop]))
    if type(loop) is not Loop or len(parts) > _MOST_IN_ONE_KERNEL or not all(map(is_small, parts)):
        return False
    addresses = {(x.buffer, x.offset) for part in parts for x in (*part.reads, *part.targets)}
    return 2 * len(addresses) <= MOST_ARGUMENTS


def _write_in_one_block(out: Writer, block: Block) -> None:
    """After a barrier, every thread of a block sees what the others wrote before it."""
    for statement in block:
        if isinstance(statement, Nest):
            with out.block():
                write_nest(out, statement)
        elif type(statement) is Loop:
            _write_loop(out, statement)
        elif type(statement) is Switch:
            choice = out.name(statement.choice.dtype, out.scalar(statement.choice))
            out.do("__syncthreads();")  # all have read it before a case can change it
            for number, case in enumerate(statement.cases):
                with out.block(f"if ({choice} == {number})"):
                    _write_in_one_block(out, case)
        out.do("__syncthreads();")


def _write_loop(out: Writer, loop: Loop) -> None:
    step, count = out.fresh("t"), loop.count
    forwards = f"{step} = 0; {step} < {count}; ++{step}"
    backwards = f"{step} = {count} - 1; {step} >= 0; --{step}"
    out.counters[loop.counter.buffer] = step
    out.do("#pragma unroll 1")
    with out.block(f"for (i64 {backwards if loop.is_reversed else forwards})"):
        _write_in_one_block(out, loop.body)
    del out.counters[loop.counter.buffer]
    if not loop.is_reversed:
        out.do(f"if (threadIdx.x == 0) {out.pointer(loop.counter)}[0] = {count};")
