"""Planning a region's loops: their order, which one is vectorised, and how threads share them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.codegen.cpu.expressions import cost_of
from workbench.codegen.cpu.machine import Target
from workbench.codegen.cpu.vector_math import FUNCTIONS
from workbench.codegen.nesting import coalesced, shape_and_strides, split_reduction, views_in_memory
from workbench.codegen.scalar import as_scalar
from workbench.codegen.statements import Assign, Region, Statement
from workbench.codegen.views import Buffer, Shape, View, next_power_of_two

# Work is counted in instructions. Less than this takes no longer than handing it to a thread.
_WORK_OF_A_TASK = 30_000
_MOST_TASKS = 32
MOST_INLINED = 8  # calls of functions such as `exp`
_MOST_IN_A_ROW = 64  # terms that a sum may add in memory one after another, for accuracy


def task_count(work: float) -> int:
    """It does not depend on the count of threads, and so neither does any rounding."""
    return min(1 << max(int(work // _WORK_OF_A_TASK).bit_length() - 1, 0), _MOST_TASKS)


@dataclass(eq=False)
class Nest(Statement):
    """Loops over `shape`. The last takes `lanes` entries at once, and tasks share out the first."""

    region: Region
    shape: Shape
    strides: dict[View, Shape]  # along those loops, of each view that is in memory
    lanes: int
    work: float
    tasks: int = 1
    chunk: int = 0
    is_transposing: bool = False
    task_strides: dict[View, int] = dataclasses.field(default_factory=dict)  # of partial results

    @property
    def sources(self) -> Sequence[View]:
        return self.region.sources

    @property
    def targets(self) -> Sequence[View]:
        return self.region.targets

    def may_overwrite(self, target: Buffer, /) -> Sequence[Buffer]:
        """One that is laid out like the target, and is read only there and before it is stored."""
        views = [view for view in (*self.reads, *self.targets) if view.buffer is target]
        writers = [at for at, x in enumerate(self.region.assigns) if x.target.buffer is target]
        if (
            len(views) > 1
            or not writers
            or self.is_transposing
            or not self.region.assigns[writers[0]].is_plain
        ):
            return ()
        uses = Counter(view.buffer for view in (*self.reads, *self.targets))
        read = {view for each in self.region.assigns[: writers[0] + 1] for view in each.sources}
        return [
            view.buffer
            for view in self.sources
            if view in read
            and uses[view.buffer] == 1
            and view[1:] == views[0][1:]
            and (view.buffer.size, view.dtype.itemsize) == (target.size, target.dtype.itemsize)
        ]

    def first_inner_axis(self, reduction: Assign) -> int:
        """From this loop inwards, the reduction's result stays in registers."""
        strides = self.strides[reduction.target]
        return max([axis + 1 for axis, stride in enumerate(strides) if stride], default=0)

    def terms_in_memory(self, reduction: Assign) -> int:
        outer = range(self.first_inner_axis(reduction))
        return math.prod([self.shape[x] for x in outer if not self.strides[reduction.target][x]])


def plan(region: Region, target: Target, depth: int) -> list[Statement]:
    """Its nest, and those that start its reductions and add up the parts from its tasks."""
    if transposition := _transposition(region, target):
        return [transposition]
    nest = _arranged(region, target)
    reductions = [each for each in region.assigns if each.identity is not None]
    if not any(view.lookup for view in region.targets):  # which may name an entry twice
        _share_out(nest, reductions)
    before: list[Statement] = []
    after: list[Statement] = []
    for each in reductions:
        if nest.tasks > 1 and not nest.strides[each.target][0]:
            result = each.target
            total = split_reduction(each, nest.tasks, nest.strides, depth)
            after += plan(Region(total.target.shape, [total]), target, depth)
            del nest.strides[result]
            nest.task_strides[each.target] = result.buffer.size
        if nest.terms_in_memory(each) > 1:
            whole = View.whole(each.target.buffer, (each.target.buffer.size,))
            start = Assign(whole.squeezed(), as_scalar(each.identity, whole.dtype))
            before += plan(Region(start.target.shape, [start]), target, depth)
    return [*before, nest, *after]


def _transposition(region: Region, target: Target) -> Nest | None:
    """For `transposing`, whose tasks each have a chunk of the tiles."""
    assign = region.assigns[0]
    if not assign.is_transposing or assign.target.dtype.itemsize < 4 or not assign.is_stored:
        return None
    views = assign.target, assign.value.source
    last = [view.strides.index(1) for view in reversed(views)]
    axes = [axis for axis in assign.target.order if axis not in last] + last
    shape = tuple([region.shape[axis] for axis in axes])
    width = min(
        target.vector_bytes // views[0].dtype.itemsize, next_power_of_two(min(shape[-2:]) + 1) // 2
    )
    width = width if assign.target.size > 1 << 15 else min(width, 8)  # which is less code
    if width < 2:
        return None
    tiles = math.prod(shape[:-2]) * math.ceil(shape[-2] / width) * math.ceil(shape[-1] / width)
    work = tiles * width * 20
    chunk = math.ceil(tiles / task_count(work))
    strides = {view: view.permuted(axes).strides for view in views}
    return Nest(region, shape, strides, width, work, math.ceil(tiles / chunk), chunk, True)


def _share_out(nest: Nest, reductions: list[Assign]) -> None:
    tasks = task_count(nest.work)
    for each in reductions:
        if not nest.strides[each.target][0]:
            terms = nest.terms_in_memory(each)
            if terms > 1:  # each task has a copy of the result, which it must be worth
                tasks = min(tasks, max(terms // 16, 1))
    for each in reductions:
        if each.combine is np.add and not nest.strides[each.target][0]:
            tasks = max(tasks, nest.terms_in_memory(each) // _MOST_IN_A_ROW)
    unit = nest.lanes if len(nest.shape) == 1 else 1
    units = max(nest.shape[0] // unit, 1)
    chunk = -(-units // tasks)
    nest.tasks, nest.chunk = -(-units // chunk), chunk * unit


def _arranged(region: Region, target: Target) -> Nest:
    views = views_in_memory(region)
    loops, scattered = coalesced(region, views), [x.lookup for x in region.targets if x.lookup]
    dtypes = {part.dtype for each in region.assigns for part in each.value.parts()}
    widest = max([x.itemsize for x in dtypes if x.kind == "f"] or [x.itemsize for x in dtypes])
    width = target.vector_bytes // max(widest, 2)
    instructions = sum([cost_of(each.value) for each in region.assigns]) + len(views)
    reduced = [views.index(each.target) for each in region.assigns if each.identity is not None]
    looked_up = [views.index(view.lookup) for view in views if view.lookup]

    def cost_of_an_entry(axis: int) -> float:
        size, strides = loops[axis]
        if any(strides[views.index(lookup)] for lookup in scattered):
            return math.inf
        vectors = math.ceil(size / width)
        strided = sum(x not in (0, 1) for x in strides) + sum(strides[x] != 0 for x in looked_up)
        ending = 2 + 12 * sum(not strides[at] for at in reduced)
        return (vectors * instructions + ending) / size + 3 * strided

    best = min(reversed(range(len(loops))), key=cost_of_an_entry, default=None)
    cost, lanes = float(instructions), 1
    if best is not None and cost_of_an_entry(best) < cost:
        cost, lanes = cost_of_an_entry(best), min(width, next_power_of_two(loops[best][0]))
        loops.append(loops.pop(best))
        lanes *= _vectors_at_once(region, loops[-1][0] // width, target)
    shape, along = shape_and_strides(loops or [(1, [0] * len(views))], views)
    # Past the first cache, moving the bytes takes longer than the instructions do.
    traffic = sum([view.dtype.itemsize for view in views if all(view.strides)]) / 8
    return Nest(region, shape, along, lanes, (cost + traffic) * math.prod(shape))


def _vectors_at_once(region: Region, vectors: int, target: Target) -> int:
    """Each step of `exp`, or of a reduction, waits for the last. More vectors fill those gaps."""
    calls = function_count(region)
    most = 1 if not calls else 2 if calls <= MOST_INLINED else target.registers // 8
    reduces = any(x.identity is not None and 0 in x.target.strides[-1:] for x in region.assigns)
    if reduces and len(region.assigns) < 8 and vectors >= 64:
        most = 2
    return max([x for x in (2, 4) if x <= most and vectors >= 8 * x], default=1)


def function_count(region: Region) -> int:
    return sum(part.op in FUNCTIONS for each in region.assigns for part in each.value.parts())
