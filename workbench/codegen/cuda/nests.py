"""Sharing a region's positions out among threads, so that neighbours touch neighbouring memory.

Nothing here depends on the device, and so neither does the order of any sum.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.codegen.nesting import coalesced, shape_and_strides, split_reduction, views_in_memory
from workbench.codegen.scalar import Scalar, Unsupported
from workbench.codegen.statements import Assign, Product, Region, Statement
from workbench.codegen.views import Buffer, Shape, View, next_power_of_two

THREADS = 256  # in every block
WARP = 32  # threads whose loads are served together
SMALL = 1 << 14  # positions that one block gets through in about the time of a few launches
LARGE = 1 << 16  # positions from which a thread takes several, to keep more loads in flight
MOST_ORDERED_PICKS = 1024  # of a scatter in which each compares itself with all the others
MOST_BLOCKS = 1 << 18  # each then takes several tiles
_ENOUGH_BLOCKS = 1024  # to keep a large GPU busy
_FEWEST_TERMS = 16  # for each thread of a reduction that is split further


@dataclass(eq=False)
class Nest(Statement):
    """One pass over `shape`, in tiles. A block takes one tile at a time."""

    region: Region
    shape: Shape
    strides: dict[View, Shape]  # along `shape`, of each view that is in memory

    @property
    def sources(self) -> Sequence[View]:
        return self.region.sources

    @property
    def targets(self) -> Sequence[View]:
        return self.region.targets

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count_along(self, axes: Sequence[int]) -> int:
        return math.prod([self.shape[axis] for axis in axes])

    @property
    def tiles(self) -> int:
        return -(-self.size // THREADS)

    @property
    def grid(self) -> int:
        return min(self.tiles, MOST_BLOCKS)


class Map(Nest):
    @property
    def each_takes(self) -> int:
        return 4 if self.size >= LARGE and len(self.strides) <= 8 else 1

    @property
    def tiles(self) -> int:
        return -(-self.size // (THREADS * self.each_takes))


@dataclass(eq=False)
class Transposition(Nest):
    """A copy whose source runs along the axis `read`, and whose target along `written`."""

    read: int
    written: int

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in (self.read, self.written)]

    def squares_along(self, axis: int) -> int:
        return -(-self.shape[axis] // WARP)

    @property
    def tiles(self) -> int:
        squares = self.squares_along(self.read) * self.squares_along(self.written)
        return squares * self.count_along(self.others)


@dataclass(eq=False)
class Reduction(Nest):
    """`lanes` threads share the terms of each result, and each of `parts` blocks has a `chunk`."""

    kept: list[int]
    reduced: list[int]
    lanes: int = 1
    parts: int = 1
    accumulates: bool = False  # onto what the target holds

    @property
    def is_along_rows(self) -> bool:
        """Whether neighbours in memory belong to the same result."""
        return self.reduced[-1] == len(self.shape) - 1

    @property
    def chunk(self) -> int:
        return -(-self.count_along(self.reduced) // self.parts)

    @property
    def tiles(self) -> int:
        return -(-self.count_along(self.kept) // (THREADS // self.lanes)) * self.parts


@dataclass(eq=False)
class Scatter(Nest):
    """A write through a lookup, in which several *picks* may name the same entry.

    With few picks each looks for the others, which gives NumPy's order. With many, additions are
    atomic, and of plain writes the one with the highest position claims the entry's ticket.
    """

    method: Literal["ordered", "atomic", "clear", "claim", "write"]
    tickets: View | None = None

    @property
    def targets(self) -> Sequence[View]:
        return [*self.region.targets, *filter(None, [self.tickets])]

    @property
    def picking(self) -> list[int]:
        lookup: Any = self.region.assigns[0].target.lookup
        return [axis for axis, stride in enumerate(self.strides[lookup]) if stride]


def nests_of(region: Region, depth: int) -> list[Nest]:
    if region.assigns[0].target.lookup:
        return _scatters(region, depth)
    groups: dict[tuple[bool, ...], list[Assign]] = defaultdict(list)
    for each in region.assigns:
        if each.identity is not None:
            groups[tuple(map(bool, each.target.strides))].append(each)
    if not groups:
        return [_map(region)]
    # Reductions along other axes need another pass. Only the last stores the plain values, since
    # they may overwrite what the passes read.
    nests: list[Nest] = []
    for left, group in enumerate(groups.values(), 1 - len(groups)):
        assigns = [copy.copy(x) for x in region.assigns if x.identity is None or x in group]
        for each in assigns:
            each.is_stored &= each.identity is not None or not left
        nests += _in_parts(_reduction(Region(region.shape, assigns)), depth)
    return nests


def nest_of_product(product: Product) -> Reduction:
    """A small product is a sum over one more axis."""
    shape = (*product.target.shape, product.a.shape[-1])

    def spread(view: View, *strides: int) -> View:
        return view._replace(shape=shape, strides=(*view.strides[:-2], *strides)).squeezed()

    target, a, b = product.target, product.a, product.b
    left = Scalar("load", a.dtype, source=spread(a, a.strides[-2], 0, a.strides[-1]))
    right = Scalar("load", b.dtype, source=spread(b, 0, b.strides[-1], b.strides[-2]))
    target = spread(target, *target.strides[-2:], 0)
    total = Assign(target, left * right, np.add, target.dtype.type(0))
    total.node = product.node
    nest = _reduction(Region(target.shape, [total]))
    nest.accumulates = product.accumulates
    return nest


def _arranged(region: Region) -> tuple[Shape, dict[View, Shape]]:
    views = views_in_memory(region)
    return shape_and_strides(coalesced(region, views), views)


def _map(region: Region) -> Nest:
    nest, assign = Map(region, *_arranged(region)), region.assigns[0]
    if assign.is_transposing and assign.is_stored and nest.size > SMALL:
        along = [nest.strides[view] for view in (assign.value.source, assign.target)]
        read, written = (strides.index(1) for strides in along)
        if min(nest.shape[read], nest.shape[written]) >= WARP // 2:
            return Transposition(region, nest.shape, nest.strides, read, written)
    return nest


def _reduction(region: Region) -> Reduction:
    shape, strides = _arranged(region)
    along = strides[next(x.target for x in region.assigns if x.identity is not None)]
    if all(along):  # a sum of one term
        shape, along = (*shape, 1), (*along, 0)
        strides = {view: (*each, 0) for view, each in strides.items()}
    kept, reduced = ([at for at, x in enumerate(along) if bool(x) == y] for y in (True, False))
    nest = Reduction(region, shape, strides, kept, reduced)
    terms = nest.count_along(reduced)
    if nest.is_along_rows and terms > (64 if nest.size <= SMALL else 8):
        nest.lanes = min(next_power_of_two(terms) // 4, THREADS)
    elif terms > 64:  # up to a warp of neighbouring results
        nest.lanes = THREADS // min(next_power_of_two(nest.count_along(kept)), WARP)
    return nest


def _in_parts(nest: Reduction, depth: int) -> list[Nest]:
    """A few long reductions would leave the GPU idle, so blocks make partial results first."""
    parts = min(_ENOUGH_BLOCKS // nest.tiles, nest.chunk // (nest.lanes * _FEWEST_TERMS))
    if parts < 2 or nest.size <= SMALL:
        return [nest]
    nest.parts, totals = parts, []
    for each in nest.region.assigns:
        if each.identity is not None:
            totals.append(split_reduction(each, parts, nest.strides, depth))
            totals[-1].node = each.node
    return [nest, _reduction(Region(totals[0].target.shape, totals))]


def _scatters(region: Region, depth: int) -> list[Nest]:
    (assign,), arranged = region.assigns, _arranged(region)
    nest, target = Scatter(region, *arranged, "ordered"), assign.target
    if nest.count_along(nest.picking) <= MOST_ORDERED_PICKS:
        return [nest]
    if assign.combine is None:
        tickets = target._replace(buffer=Buffer(target.buffer.size, np.dtype("u8"), depth=depth))
        methods: Any = "clear", "claim", "write"
        return [Scatter(region, *arranged, method, tickets) for method in methods]
    if target.dtype.itemsize < 4:
        raise Unsupported(f"a GPU cannot add many {target.dtype} values at repeated indices")
    return [Scatter(region, *arranged, "atomic")]
