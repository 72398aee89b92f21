"""The fewest loops that take a region's views through memory in order."""

from collections.abc import Sequence

from workbench.codegen.statements import Region
from workbench.codegen.views import View


def views_in_memory(region: Region) -> list[View]:
    views = [*region.targets, *region.sources]
    return list(dict.fromkeys([*views, *[view.lookup for view in views if view.lookup]]))


def coalesced(region: Region, views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """Each loop as its size and each view's stride, outermost first.

    Two join if every view runs on across them.
    """
    axes = list(range(len(region.shape)))
    if not any(view.lookup for view in region.targets):  # of repeated writes, the last must win
        full = [view for view in views if all(view.strides)] or views
        axes.sort(key=lambda axis: -sum([abs(view.strides[axis]) for view in full]))
    loops: list[tuple[int, list[int]]] = []
    for axis in axes:
        size, strides = region.shape[axis], [view.strides[axis] for view in views]
        if loops and loops[-1][1] == [stride * size for stride in strides]:
            size *= loops.pop()[0]
        loops.append((size, strides))
    return loops
