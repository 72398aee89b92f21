"""Broadcasting both ways. An operand's size may be 1, so less follows backwards than forwards."""

from collections.abc import Sequence

from workbench.graph.inference.solver import Axis, Fact, Solver, size_of


def broadcast_sizes(
    solver: Solver, parts: Sequence[Axis], whole: Axis | None, others: bool = False
) -> None:
    """Each of `parts` has size 1 or that of `whole`. `others` says that there may be more parts."""
    candidates = [part for part in dict.fromkeys(parts) if size_of(part) != 1]
    decisive = [part for part in candidates if size_of(part) is not None]
    for part in decisive[1:]:
        solver.same_size(decisive[0], part)
    if whole is None:
        return
    if decisive:
        solver.same_size(decisive[0], whole)
    elif size_of(whole) == 1:
        for part in candidates:
            solver.size(part, 1)
    elif not others and len(candidates) <= 1:
        solver.same_size((candidates or parts)[0], whole)


def broadcast_axes(
    solver: Solver, operands: Sequence[Sequence[Axis]], whole: Sequence[Axis], others: bool = False
) -> None:
    """Line up runs of axes at their ends. `whole` is empty if its rank is unknown."""
    for back in range(1, max(map(len, operands), default=0) + 1):
        parts = [axes[-back] for axes in operands if len(axes) >= back]
        broadcast_sizes(solver, parts, whole[-back] if whole else None, others)


def axes(fact: Fact, but_last: int = 0) -> list[Axis]:
    return [(fact, number) for number in range((fact.rank or 0) - but_last)]


def broadcast(solver: Solver, operands: Sequence[Fact], result: Fact) -> None:
    known = [fact for fact in operands if fact.rank is not None]
    unknown = list(dict.fromkeys(fact for fact in operands if fact.rank is None))
    widest = max(known, key=lambda fact: fact.rank or 0, default=None)
    if widest is not None and not unknown:
        solver.same_rank(result, widest)
    elif result.shape is not None:
        solver.at_least(result, (widest and widest.rank) or 0)
        firsts = [size_of((fact, 0)) for fact in known if fact.rank == result.rank != 0]
        # Somebody has to supply the result's first axis.
        unsupplied = not firsts or (set(firsts) == {1} and result.shape[0] not in (1, None))
        if result.rank == 0 or (len(unknown) == 1 and unsupplied):
            for fact in unknown:
                solver.same_rank(fact, result)
    others = any(fact.rank is None for fact in operands)
    broadcast_axes(solver, [axes(fact) for fact in operands], axes(result), others)
