"""The shape of `x[index]`."""

from typing import Any

import numpy as np

from workbench.graph.inference.broadcasting import axes, broadcast_axes
from workbench.graph.inference.solver import ALL_DTYPES, Axis, Fact, Solver, size_of
from workbench.graph.ir import GraphNode, Slot, Spec, Symbol

_INTEGERS = frozenset(dtype for dtype in ALL_DTYPES if dtype.kind in "iu")


def getitem(node: GraphNode, solver: Solver) -> None:
    x, (result,), (index,) = solver.inputs[0], solver.outputs, node.parameters
    parts = [_part(solver, each) for each in (index if isinstance(index, tuple) else (index,))]
    arrays = [part for part in parts if isinstance(part, Fact)]
    if any(array.rank is None for array in arrays):
        return
    picks = [_picked(solver, array) if _is_mask(array) else axes(array) for array in arrays]
    picked_rank = max(map(len, picks), default=0)
    consumed = sum(map(_axes_consumed, parts))
    sliced = sum(part is None or isinstance(part, slice) for part in parts)
    solver.at_least(x, consumed)
    solver.at_least(result, sliced + picked_rank)
    solver.same_rank(x, result, consumed - sliced - picked_rank)
    if x.rank is None:
        return

    # Index arrays put their axes where they stand if they are neighbours, and else in front.
    places = [at for at, part in enumerate(parts) if isinstance(part, Fact | int | np.integer)]
    together = bool(places) and places[-1] - places[0] == len(places) - 1
    sources, targets = iter(axes(x)), iter(axes(result))
    for at, part in enumerate(parts if any(each is ... for each in parts) else [*parts, ...]):
        if at == (places[0] if together else 0):
            broadcast_axes(solver, picks, [next(targets) for _ in range(picked_rank)])
        if part is None:
            solver.size(next(targets), 1)
        elif part is ...:
            for _ in range(x.rank - consumed):
                solver.same_size(next(sources), next(targets))
        elif isinstance(part, slice):
            _slice(solver, part, next(sources), next(targets))
        elif not isinstance(part, Fact):
            _require_within(solver, int(part), next(sources))
        elif _is_mask(part):
            for axis in axes(part):
                solver.same_size(axis, next(sources))
        else:
            next(sources)


def _part(solver: Solver, part: Any) -> Any:
    """An array in an index as its fact. A trace is for a mask or for positions, never both."""
    if isinstance(part, bool | np.bool_):
        return Fact(Symbol(Spec.of(part), constant=part), [])
    if type(part) is not Slot:
        return part
    fact = solver.inputs[part.position]
    solver.dtype_among(fact, frozenset([np.dtype(bool)]) if _is_mask(fact) else _INTEGERS)
    return fact


def _is_mask(fact: Fact) -> bool:
    return bool(fact.symbol.spec.dtype == np.bool_)


def _axes_consumed(part: Any) -> int:
    if isinstance(part, Fact) and _is_mask(part):
        return part.rank or 0
    return 0 if part is None or part is ... else 1


def _picked(solver: Solver, mask: Fact) -> list[Axis]:
    """A mask acts like one axis of positions, as many as it has true entries."""
    symbol = mask.symbol
    if symbol.is_constant and symbol not in solver.memo:
        solver.memo[symbol] = int(np.count_nonzero(symbol.constant))
    return axes(Fact(symbol, [solver.memo.get(symbol)], causes={0: "its true entries"}))


def _slice(solver: Solver, part: slice, source: Axis, target: Axis) -> None:
    size = size_of(source)
    if part.start is None and part.stop is None and part.step in (None, 1, -1):
        solver.same_size(source, target)
    elif size is not None:
        solver.size(target, len(range(size)[part]))


def _require_within(solver: Solver, position: int, axis: Axis) -> None:
    size = size_of(axis)
    if size is not None and not -size <= position < size:
        solver.conflict(f"index {position} is out of range", axis)
