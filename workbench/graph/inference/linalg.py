"""The shapes of products and of linear algebra."""

from collections import defaultdict
from collections.abc import Callable

from workbench.graph.inference.broadcasting import axes, broadcast_axes, broadcast_sizes
from workbench.graph.inference.solver import Axis, Fact, Solver, size_of
from workbench.graph.ir import GraphNode
from workbench.ops.contraction_einsum import spelled_out


def _product_rank(left: int, right: int) -> int:
    return left + right - 2 if 1 in (left, right) else max(left, right)


def _matmul(_node: GraphNode, solver: Solver) -> None:
    (a, b), (result,) = solver.inputs, solver.outputs
    solver.at_least(a, 1)
    solver.at_least(b, 1)
    if result.rank is not None:
        # Vectors and stacks give several ways to a rank. Keep what all of them agree on.
        ranks = range(1, result.rank + 2)
        ways = [
            (left, right)
            for left in ([a.rank] if a.rank else ranks)
            for right in ([b.rank] if b.rank else ranks)
            if _product_rank(left, right) == result.rank and (a is not b or left == right)
        ]
        if not ways:
            solver.conflict("no product has these axes", *[(x, "rank") for x in (a, b, result)])
        for fact, options in zip((a, b), zip(*ways, strict=True), strict=True):
            solver.rank(fact, options[0] if len(set(options)) == 1 else None)
    if not a.rank or not b.rank:
        return
    solver.same_size((a, -1), (b, max(b.rank - 2, 0)))
    solver.rank(result, _product_rank(a.rank, b.rank))
    own = [(a, -2)] * (a.rank > 1) + [(b, -1)] * (b.rank > 1)
    for axis, target in zip(own[::-1], axes(result)[::-1], strict=False):
        solver.same_size(axis, target)
    broadcast_axes(solver, [axes(a, 2), axes(b, 2)], axes(result, len(own)))


def _solve(_node: GraphNode, solver: Solver) -> None:
    (a, b), (result,) = solver.inputs, solver.outputs
    solver.at_least(a, 2)
    solver.at_least(b, 1)
    if not a.rank:
        return
    solver.same_size((a, -2), (a, -1))
    if not b.rank:
        return
    own = min(b.rank, 2)
    solver.rank(result, _product_rank(a.rank, b.rank))
    solver.same_size((a, -1), (b, -own))
    for number in range(-own, 0):
        solver.same_size((b, number), (result, number))
    broadcast_axes(solver, [axes(a, 2), axes(b, 2)], axes(result, own))


def _sparse_matmul(_node: GraphNode, solver: Solver) -> None:
    (x, matrix), (result,) = solver.inputs, solver.outputs
    for fact in (x, matrix, result):
        solver.rank(fact, 2)
    solver.same_size((matrix, 1), (x, 0))
    solver.same_size((matrix, 0), (result, 0))
    solver.same_size((x, 1), (result, 1))


def _einsum(node: GraphNode, solver: Solver) -> None:
    operands, (result,), subscripts = solver.inputs, solver.outputs, node.parameters[0]
    written = subscripts.replace(" ", "").partition("->")[0].split(",")
    for fact, term in zip(operands, written, strict=True):
        solver.at_least(fact, len(term.replace("...", "")))
        solver.rank(fact, None if "..." in term else len(term))
    if any(fact.rank is None for fact in operands):
        return
    terms, output = spelled_out(subscripts, tuple(fact.rank for fact in operands))
    solver.rank(result, len(output))
    places: dict[str, list[Axis]] = defaultdict(list)
    for fact, term in zip(operands, terms, strict=True):
        for number, label in enumerate(term):
            solver.same_size((fact, term.index(label)), (fact, number))  # a diagonal
            places[label].append((fact, term.index(label)))
    for label, parts in places.items():
        broadcast_sizes(solver, parts, (result, output.index(label)) if label in output else None)


def _stacked(solver: Solver, pattern: str) -> None:
    """Relate the last axes by letter, where k is the lesser of m and n. All others are equal."""
    terms = pattern.replace("->", ",").split(",")
    facts: list[Fact] = [solver.inputs[0], *solver.outputs]
    a, first = facts[0], dict[str, Axis]()
    for fact, term in zip(facts, terms, strict=True):
        solver.at_least(fact, len(term))
        solver.same_rank(a, fact, 2 - len(term))
        if fact.rank is None:
            continue
        for stack, same in zip(axes(a, 2), axes(fact, len(term)), strict=True):
            solver.same_size(stack, same)
        for number, letter in enumerate(term, -len(term)):
            solver.same_size(first.setdefault(letter, (fact, number)), (fact, number))
    rows, columns = size_of((a, -2)), size_of((a, -1))
    if "k" in first and rows is not None and columns is not None:
        solver.size(first["k"], min(rows, columns))


def _by_pattern(pattern: str) -> Callable[[GraphNode, Solver], None]:
    return lambda _node, solver: _stacked(solver, pattern)


def _svd(node: GraphNode, solver: Solver) -> None:
    _stacked(solver, "mn->mm,k,nn" if node.parameters[0] else "mn->mk,k,kn")


def _qr(node: GraphNode, solver: Solver) -> None:
    _stacked(solver, {"complete": "mn->mm,mn", "r": "mn->kn"}.get(node.parameters[0], "mn->mk,kn"))


_PATTERNS = {
    **dict.fromkeys(("inv", "cholesky", "cofactors"), "nn->nn"),
    **dict.fromkeys(("eig", "eigh"), "nn->n,nn"),
    **dict.fromkeys(("eigvals", "eigvalsh"), "nn->n"),
    "det": "nn->",
    "slogdet": "nn->,",
    "pinv": "mn->nm",
    "svdvals": "mn->k",
    "constant_svd": "mn->mk,k,kn",
}


def _least_squares(_node: GraphNode, solver: Solver) -> None:
    (a, b, _cutoff), (solution, residuals, rank, singular) = solver.inputs, solver.outputs
    for fact, count in ((a, 2), (residuals, 1), (rank, 0), (singular, 1)):
        solver.rank(fact, count)  # the values decide whether there are any residuals
    solver.at_least(b, 1)
    solver.same_rank(b, solution)
    solver.same_size((a, 0), (b, 0))
    solver.same_size((a, 1), (solution, 0))
    if b.rank == 2:
        solver.same_size((b, 1), (solution, 1))
    solver.size((singular, 0), a.sizes and min(a.sizes))  # type: ignore[arg-type]


RULES = {
    **{name: _by_pattern(pattern) for name, pattern in _PATTERNS.items()},
    "matmul": _matmul,
    "sparse_matmul": _sparse_matmul,
    "einsum": _einsum,
    "einsum_of_one": _einsum,
    "solve": _solve,
    "lstsq": _least_squares,
    "svd": _svd,
    "qr": _qr,
}
