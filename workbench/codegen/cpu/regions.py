"""Printing a planned region as vector loops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.codegen import scalar
from workbench.codegen.cpu.expressions import Module, Printer, register
from workbench.codegen.cpu.lanes import Lanes
from workbench.codegen.cpu.nests import MOST_INLINED, Nest, function_count
from workbench.codegen.cpu.writer import Number, Typed, Writer
from workbench.codegen.statements import Assign
from workbench.codegen.views import View

Pointers = dict[View, str]
_MOST_UNCORRECTED = 16  # terms in one lane of a sum. NumPy's pairwise sum has as many.
_INDEX = np.dtype(np.int64)


class NestPrinter:
    """Loops carry the running results of reductions, in one list, outermost first."""

    def __init__(self, module: Module, out: Writer, nest: Nest, task: Number) -> None:
        self._module, self._out, self._nest, self._task = module, out, nest, task
        self._whole = Lanes(out, nest.lanes)
        assigns = nest.region.assigns
        self._inlines = function_count(nest.region) <= MOST_INLINED
        self._reductions = [each for each in assigns if each.identity is not None]
        self._places: dict[Assign, slice] = {}  # in that list

    def write(self, pointers: Pointers) -> None:
        for view, stride in self._nest.task_strides.items():
            pointers[view] = self._out.advance(
                pointers[view], self._task, stride * view.dtype.itemsize
            )
        self._loop(0, pointers, [])

    def _loop(self, axis: int, pointers: Pointers, outer: list[Typed]) -> list[Typed]:
        nest, out, carried = self._nest, self._out, list(outer)
        starting = [each for each in self._reductions if nest.first_inner_axis(each) == axis]
        for each in starting:
            is_long = math.prod(nest.shape[axis:]) > _MOST_UNCORRECTED * nest.lanes
            count = 1 + (is_long and each.combine is np.add and each.target.dtype.kind == "f")
            self._places[each] = slice(len(carried), len(carried) + count)
            carried += [
                (self._whole.type(each.target.dtype), self._whole.constant(each.identity))
            ] * count
        start, end = out.share(self._task, nest.chunk, nest.shape[axis], 1 if axis else nest.tasks)

        def moved(index: Number) -> Pointers:
            return {
                view: out.advance(pointer, index, nest.strides[view][axis] * view.dtype.itemsize)
                for view, pointer in pointers.items()
            }

        if axis < len(nest.shape) - 1:
            carried = out.loop(
                start, end, 1, lambda i, x: self._loop(axis + 1, moved(i), x), carried
            )
        else:
            carried = self._vector_loop(start, end, moved, carried)
        for each in starting:
            self._finish(each, carried[self._places[each]], pointers[each.target])
        return carried[: len(outer)]

    def _vector_loop(
        self, start: Number, end: Number, moved: Any, carried: list[Typed]
    ) -> list[Typed]:
        out, target, width, size = (
            self._out,
            self._module.target,
            self._nest.lanes,
            self._nest.shape[-1],
        )
        rest = size % width

        def step(index: Number, values: list[Typed]) -> list[Typed]:
            lanes = self._whole
            if rest and target.has_masks:  # one copy of the code then serves for the rest too
                lanes = lanes.below(out.value(f"sub i64 {size}, {index}"))
            return self._position(lanes, moved(index), values)

        def the_rest() -> list[Typed]:
            return self._position(Lanes.first(out, target, rest), moved(size - rest), carried)

        if size < width:
            return the_rest()
        if not rest or target.has_masks:
            return out.loop(start, end, width, step, carried)
        carried = out.loop(start, out.arithmetic("sub", end, rest), width, step, carried)
        if end == size:
            return the_rest()
        return out.choose(out.value(f"icmp eq i64 {end}, {size}"), the_rest, lambda: carried)

    def _position(self, lanes: Lanes, pointers: Pointers, carried: list[Typed]) -> list[Typed]:
        strides, values, carried = self._nest.strides, dict[View, str](), list(carried)

        def place_of(view: View) -> tuple[str, str | None]:
            """A pointer, and an offset for each lane if they differ."""
            if view.lookup is None:
                return pointers[view], None
            if strides[view.lookup][-1] and lanes.width > 1:
                return pointers[view], value_of(view.lookup)
            offset = Lanes(self._out, 1).load(pointers[view.lookup], _INDEX, 0)
            return self._out.advance(pointers[view], offset, view.dtype.itemsize), None

        def value_of(view: View) -> str:
            if view not in values:
                pointer, offsets = place_of(view)
                values[view] = lanes.load(pointer, view.dtype, strides[view][-1], offsets)
            return values[view]

        show = Printer(self._module, lanes, value_of, self._inlines)
        for each in self._nest.region.assigns:
            target, value = each.target, show(each.value)
            if each in self._places:
                place = self._places[each]
                carried[place] = self._accumulate(
                    each, carried[place], self._widened(each, lanes, value)
                )
                continue
            if each.combine is not None:
                pair = (register(x, target.dtype) for x in (value_of(target), value))
                value = show(scalar.apply(each.combine, *pair))
            values[target] = value
            if each.is_stored:
                lanes.store(value, place_of(target)[0], target.dtype, strides[target][-1])
        return carried

    def _widened(self, reduction: Assign, lanes: Lanes, value: str) -> str:
        """A whole vector, with the reduction's identity in the lanes that do not exist."""
        dtype, out = reduction.target.dtype, self._out
        kind, identity = lanes.type(dtype), lanes.constant(reduction.identity)
        if lanes.mask:
            value = out.value(
                f"select {lanes.of('i1')} {lanes.mask}, {kind} {value}, {kind} {identity}"
            )
        if lanes.width == self._whole.width:
            return value
        if lanes.width == 1:
            blank = f"{self._whole.type(dtype)} {self._whole.constant(reduction.identity)}"
            return out.value(f"insertelement {blank}, {kind} {value}, i32 0")
        return lanes.shuffle(
            kind, value, identity, [min(x, lanes.width) for x in range(self._whole.width)]
        )

    def _accumulate(self, reduction: Assign, running: Sequence[Typed], value: str) -> list[Typed]:
        dtype, show = reduction.target.dtype, Printer(self._module, self._whole)
        before, term = register(running[0][1], dtype), register(value, dtype)
        results = [scalar.apply(reduction.combine, before, term)]
        if len(running) == 2:  # Knuth's exact error of an addition is summed on the side
            taken = results[0] - before
            error = (before - (results[0] - taken)) + (term - taken)
            results.append(register(running[1][1], dtype) + error)
        return [(running[0][0], show(each)) for each in results]

    def _finish(self, reduction: Assign, running: Sequence[Typed], pointer: str) -> None:
        """Combine the lanes, half with half, and store the result."""
        dtype, lanes, one = reduction.target.dtype, self._whole, Lanes(self._out, 1)
        total, *errors = (register(value, dtype) for _kind, value in running)
        show, kind, half = Printer(self._module, lanes), lanes.type(dtype), lanes.width // 2
        if errors:
            total = np.where(np.isfinite(errors[0]), total + errors[0], total)
        while half:
            other = lanes.shuffle(
                kind, show(total), "poison", [x ^ half for x in range(lanes.width)]
            )
            total, half = scalar.apply(reduction.combine, total, register(other, dtype)), half // 2
        result = show(total)
        if lanes.width > 1:
            result = self._out.value(f"extractelement {kind} {result}, i32 0")
        if self._nest.terms_in_memory(reduction) > 1:
            pair = (register(x, dtype) for x in (one.load(pointer, dtype, 0), result))
            result = Printer(self._module, one)(scalar.apply(reduction.combine, *pair))
        one.store(result, pointer, dtype, 0)
