"""Bounds on a program's integers, from those of its inputs.

They often show that no index can be out of range. A call then need not wait to hear that.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.codegen.cuda.listing import Listing
from workbench.codegen.scalar import Scalar
from workbench.codegen.statements import Assign, Block, Loop, Region, Statement, walk
from workbench.codegen.views import Buffer
from workbench.core.gpu import GpuArray

Range = tuple[int, int]  # both ends included
_MOST_REMEMBERED = 256


def whole_range(dtype: np.dtype[Any]) -> Range:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Bounds(NamedTuple):
    may_fail: bool
    of_outputs: list[Range | None]


class Prover:
    """Each batch of labels has its own range, so it remembers the widest that has proved safe."""

    def __init__(self, listing: Listing) -> None:
        inputs, outputs = listing.lowered.inputs, listing.lowered.outputs
        is_needed = listing.guards or any(x.dtype.kind in "iu" for x in outputs)
        self._listing = listing
        self._integers = [at for at, x in enumerate(inputs) if is_needed and x.dtype.kind in "iu"]
        self._proved: dict[tuple[Range, ...], Bounds] = {}
        self._safe: tuple[Range, ...] = ()

    def bounds_for(self, inputs: Sequence[Any]) -> Bounds:
        given = tuple([_range_of(inputs[at]) for at in self._integers])
        wider = tuple(map(_hull, zip(given, self._safe or given, strict=True)))
        bounds = self._prove(wider)
        if bounds.may_fail:
            return self._prove(given)
        self._safe = wider
        return bounds

    def _prove(self, given: tuple[Range, ...]) -> Bounds:
        if (bounds := self._proved.get(given)) is None:
            listing, lowered = self._listing, self._listing.lowered
            buffers = [lowered.inputs[at].buffer for at in self._integers]
            ranges = Ranges(listing.block, dict(zip(buffers, given, strict=True)))
            if len(self._proved) >= _MOST_REMEMBERED:
                self._proved.clear()
            bounds = self._proved[given] = Bounds(
                any(ranges.of(view.buffer)[1] for view in listing.guards),
                [ranges.of(x.buffer) if x.dtype.kind in "iu" else None for x in lowered.outputs],
            )
        return bounds


def _range_of(value: Any) -> Range:
    if isinstance(value, GpuArray):
        return value.owner.extent or whole_range(value.dtype)
    return int(value), int(value)


class Ranges:
    """A buffer's range covers all that is ever written to any part of it."""

    def __init__(self, block: Block, inputs: Mapping[Buffer, Range]) -> None:
        self._found = dict(inputs)
        self._writers: dict[Buffer, list[Statement]] = defaultdict(list)
        for statement in walk(block):
            region = getattr(statement, "region", None)
            for each in region.assigns if type(region) is Region else [statement]:
                for view in each.targets:
                    if view.dtype.kind != "f":
                        self._writers[view.buffer].append(each)
        for buffer in list(self._writers):  # in the program's order, so that little recurses
            self.of(buffer)

    def of(self, buffer: Buffer) -> Range:
        if buffer not in self._found:
            self._found[buffer] = whole_range(buffer.dtype)  # for one that depends on itself
            if buffer.kind == "constant":
                self._found[buffer] = int(buffer.constant.min()), int(buffer.constant.max())
            elif writers := self._writers.get(buffer):
                self._found[buffer] = _hull([self._written(x, buffer) for x in writers])
        return self._found[buffer]

    def _written(self, writer: Statement, buffer: Buffer) -> Range:
        if type(writer) is Assign and writer.combine in (None, np.maximum, np.minimum):
            return self._value(writer.value)
        if type(writer) is Loop and type(writer.count) is int:
            return 0, writer.count
        return whole_range(buffer.dtype)

    def _value(self, x: Scalar) -> Range:
        if x.op in ("constant", "load"):
            return self.of(x.source.buffer) if x.op == "load" else (int(x.source),) * 2
        whole = whole_range(x.dtype)
        if any(each.dtype.kind == "f" for each in x.operands):
            return whole
        found = _result(x, *map(self._value, x.operands))
        return found if found and whole[0] <= found[0] and found[1] <= whole[1] else whole


def _hull(ranges: Sequence[Range]) -> Range:
    return min(low for low, _high in ranges), max(high for _low, high in ranges)


def _result(x: Scalar, a: Range, b: Range = (0, 0), c: Range = (0, 0)) -> Range | None:
    """As if integers did not wrap around."""
    if x.op == "select":
        return _hull([b] * a[1] + [c] * (1 - a[0]))
    if x.op in ("<", ">="):
        always, ever = int(a[1] < b[0]), int(a[0] < b[1])
        return (always, ever) if x.op == "<" else (1 - ever, 1 - always)
    if x.op == "|" and x.dtype.kind == "b":
        return a[0] | b[0], a[1] | b[1]
    if x.op == "*":
        return _hull([(one * other,) * 2 for one in a for other in b])
    sums = {"+": (a[0] + b[0], a[1] + b[1]), "-": (a[0] - b[1], a[1] - b[0])}
    return a if x.op == "cast" else sums.get(x.op)
