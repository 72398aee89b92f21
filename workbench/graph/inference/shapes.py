"""The shape rule of each op: by its name if it is special, and otherwise by its kind."""

import math
from collections.abc import Callable

from workbench.core.op import Kind, Op
from workbench.graph.inference import indexing, linalg, nn
from workbench.graph.inference.broadcasting import axes, broadcast, broadcast_axes
from workbench.graph.inference.solver import Fact, Solver, size_of
from workbench.graph.ir import GraphNode

Rule = Callable[[GraphNode, Solver], None]


def shape_rule(op: Op) -> Rule | None:
    return _BY_NAME.get(op.name) or _BY_KIND.get(op.kind)


def _elementwise(_node: GraphNode, solver: Solver) -> None:
    for result in solver.outputs:
        broadcast(solver, solver.inputs, result)


def _like(position: int) -> Rule:
    return lambda _node, solver: solver.same_shape(solver.outputs[0], solver.inputs[position])


def _keep_traced_rank(solver: Solver, fact: Fact) -> None:
    """For ops that hold axes counted from the front, where the user may have written -1 or None."""
    shape = fact.symbol.spec.shape
    solver.rank(fact, None if shape is None else len(shape))


def _reduction(node: GraphNode, solver: Solver) -> None:
    _keep_traced_rank(solver, solver.inputs[0])
    reduce_axes(solver, solver.inputs[0], solver.outputs[0], *node.parameters[:2])


def _standardize(node: GraphNode, solver: Solver) -> None:
    (x,), (result, factor) = solver.inputs, solver.outputs
    _keep_traced_rank(solver, x)
    solver.same_shape(result, x)
    reduce_axes(solver, x, factor, node.parameters[0], keep=True)


def reduce_axes(
    solver: Solver, x: Fact, result: Fact, axis: tuple[int, ...] | int | None, keep: bool
) -> None:
    if axis is None and not keep:
        solver.rank(result, 0)
        return
    numbers = axis if isinstance(axis, tuple) else () if axis is None else (axis,)
    solver.same_rank(x, result, 0 if keep else len(numbers))
    if x.rank is None:
        return
    solver.at_least(x, max([max(each + 1, -each) for each in numbers], default=0))
    reduced = range(x.rank) if axis is None else {each % x.rank for each in numbers}
    remaining = iter(axes(result))
    for number in range(x.rank):
        if number not in reduced:
            solver.same_size((x, number), next(remaining))
        elif keep:
            solver.size(next(remaining), 1)


def _reshape(node: GraphNode, solver: Solver) -> None:
    (x,), (result,) = solver.inputs, solver.outputs
    solver.shape(result, [None if size < 0 else size for size in node.parameters[0]])
    for known, other in ((x, result), (result, x)):
        if known.sizes is None or other.shape is None:
            continue
        total = math.prod(known.sizes)
        rest = math.prod(size for size in other.shape if size is not None)
        missing = [axis for axis in axes(other) if size_of(axis) is None]
        if total % rest if missing and rest else total != rest:
            problem = f"{x.spec} and {result.spec} cannot have as many entries"
            solver.conflict(problem, *axes(x), *axes(result))
        if rest and (len(missing) == 1 or total == rest):
            for axis in missing:
                solver.size(axis, total // rest)


def _transpose(node: GraphNode, solver: Solver) -> None:
    (x,), (result,), (order,) = solver.inputs, solver.outputs, node.parameters
    solver.rank(x, len(order))
    solver.rank(result, len(order))
    for number, origin in enumerate(order):
        solver.same_size((x, origin), (result, number))


def _broadcast_to(node: GraphNode, solver: Solver) -> None:
    (x,), (result,) = solver.inputs, solver.outputs
    solver.shape(result, node.parameters[0])
    solver.at_least(result, x.rank or 0)
    broadcast_axes(solver, [axes(x)], axes(result), others=True)


def _concatenate(node: GraphNode, solver: Solver) -> None:
    parts, (result,), (axis,) = solver.inputs, solver.outputs, node.parameters
    _keep_traced_rank(solver, result)
    for part in parts:
        solver.same_rank(part, result)
        for number in range(result.rank or 0):
            if number != axis:
                solver.same_size((part, number), (result, number))
    sizes, total = [size_of((part, axis)) for part in parts], size_of((result, axis))
    rest = sum(size for size in sizes if size is not None)
    missing = [part for part, size in zip(parts, sizes, strict=True) if size is None]
    if not missing:
        solver.size((result, axis), rest)
    elif total is not None:
        one_part = len(set(missing)) == 1  # which may be given several times
        if total < rest or (one_part and (total - rest) % len(missing)):
            sides = [(each, axis) for each in (result, *parts[:6])]
            solver.conflict(f"the parts cannot add up to {total}", *sides)
        if one_part:
            solver.size((missing[0], axis), (total - rest) // len(missing))


def _stack(node: GraphNode, solver: Solver) -> None:
    parts, (result,), (axis,) = solver.inputs, solver.outputs, node.parameters or (0,)
    _keep_traced_rank(solver, result)
    solver.size((result, axis), len(parts))
    for part in parts:
        solver.same_rank(result, part, 1)
        for number in range(part.rank or 0):
            solver.same_size((part, number), (result, number + (number >= axis)))


def _pad(node: GraphNode, solver: Solver) -> None:
    (x,), (result,), widths = solver.inputs, solver.outputs, node.parameters[0]
    solver.rank(x, len(widths))
    solver.rank(result, len(widths))
    for number, added in enumerate(map(sum, widths)):
        inner, outer = size_of((x, number)), size_of((result, number))
        solver.size((result, number), None if inner is None else inner + added)
        solver.size((x, number), None if outer is None else outer - added)


def _fourier(node: GraphNode, solver: Solver) -> None:
    (x,), (result,), (length, axis, _norm) = solver.inputs, solver.outputs, node.parameters
    _keep_traced_rank(solver, x)
    solver.same_rank(x, result)
    for number in range(x.rank or 0):
        if number != axis % (x.rank or 1):
            solver.same_size((x, number), (result, number))
    size = size_of((x, axis))
    if length is None and size is not None:
        length = 2 * (size - 1) if node.op == "irfft" else size
    if length is not None:
        solver.size((result, axis), length // 2 + 1 if node.op == "rfft" else length)
    if node.parameters[0] is None and node.op in ("fft", "ifft"):
        solver.same_size((x, axis), (result, axis))


def _convolve(node: GraphNode, solver: Solver) -> None:
    (a, v), (result,) = solver.inputs, solver.outputs
    solver.rank(result, 1)
    if a.sizes and v.sizes:
        short, long = sorted((a.sizes[0], v.sizes[0]))
        lengths = {"full": long + short - 1, "same": long, "valid": long - short + 1}
        solver.size((result, 0), lengths.get(node.parameters[0]))


def _scalars(_node: GraphNode, solver: Solver) -> None:
    for fact in (*solver.inputs, *solver.outputs):
        solver.rank(fact, 0)


def _draw(node: GraphNode, solver: Solver) -> None:
    solver.shape(solver.outputs[0], node.parameters[0])


DRAWS = [f"random_{name}" for name in ("normal", "uniform", "gumbel", "integers", "permutation")]
_LIKE_THE_FIRST = (
    *("copy", "astype", "to", "roll", "cumsum", "cumprod", "setitem", "add_at", "detach"),
    *("argument", "refuse", "first_order_only", "not_negative", "flat"),
    *("real_if_close", "softmax", "log_softmax", "pool_choices", "last_writes"),
)
_BY_KIND: dict[Kind, Rule] = {Kind.ELEMENTWISE: _elementwise, Kind.REDUCTION: _reduction}
_BY_NAME: dict[str, Rule] = {
    **dict.fromkeys(_LIKE_THE_FIRST, _like(0)),
    **dict.fromkeys(DRAWS, _draw),
    **dict.fromkeys(("fft", "ifft", "rfft", "irfft"), _fourier),
    # The values decide how long their results are.
    **dict.fromkeys(("bincount", "polymul"), lambda _, solver: solver.rank(solver.outputs[0], 1)),
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "stack": _stack,
    "array": _stack,
    "pad": _pad,
    "convolve": _convolve,
    "float_arithmetic": _scalars,
    "getitem": indexing.getitem,
    "standardize": _standardize,
    "unpool": _like(1),
    "pick_peaks": _like(2),
    **linalg.RULES,
    **nn.RULES,
}
