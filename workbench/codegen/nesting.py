"""What all back ends need to plan a region's loops."""

import math
from collections.abc import Sequence

from workbench.codegen.builder import load
from workbench.codegen.statements import Assign, Region
from workbench.codegen.views import Buffer, Shape, View

Loops = list[tuple[int, list[int]]]  # each as its size and each view's stride, outermost first


def views_in_memory(region: Region) -> list[View]:
    views = [*region.targets, *region.sources]
    return list(dict.fromkeys([*views, *[view.lookup for view in views if view.lookup]]))


def coalesced(region: Region, views: Sequence[View]) -> Loops:
    """The fewest loops that take the views through memory in order.

    Two join if every view runs on across them.
    """
    axes = list(range(len(region.shape)))
    if not any(view.lookup for view in region.targets):  # of repeated writes, the last must win
        full = [view for view in views if all(view.strides)] or views
        axes.sort(key=lambda axis: -sum([abs(view.strides[axis]) for view in full]))
    loops: Loops = []
    for axis in axes:
        size, strides = region.shape[axis], [view.strides[axis] for view in views]
        if loops and loops[-1][1] == [stride * size for stride in strides]:
            size *= loops.pop()[0]
        loops.append((size, strides))
    return loops


def shape_and_strides(loops: Loops, views: Sequence[View]) -> tuple[Shape, dict[View, Shape]]:
    along = {view: tuple([strides[at] for _, strides in loops]) for at, view in enumerate(views)}
    return tuple([size for size, _strides in loops]), along


def split_reduction(
    reduction: Assign, count: int, strides: dict[View, Shape], depth: int
) -> Assign:
    """Point it at a buffer of `count` partial results, which joins `strides`.

    What is returned combines those into its former target.
    """
    target = reduction.target
    whole = View.whole(target.buffer, (target.buffer.size,))
    shape = (count, whole.size)
    parts = Buffer(math.prod(shape), whole.dtype, depth=depth)
    reduction.target = target._replace(buffer=parts)
    strides[reduction.target] = strides[target]
    value = load(View.whole(parts, shape), shape)
    total = whole.broadcast_to(shape).squeezed()
    return Assign(total, value, reduction.combine, reduction.identity)
