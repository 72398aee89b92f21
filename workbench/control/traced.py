"""`foreach`, `while_loop` and `cond` inside a cached function, where each body is traced once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.control import checks, eager
from workbench.control.base import ControlOp
from workbench.control.bodies import BodyTrace
from workbench.control.branches import COND
from workbench.control.loops import FOREACH, WHILE_LOOP
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError, TraceError
from workbench.core.modes import current_trace
from workbench.core.op import Value
from workbench.core.trees import leaves, map_leaves, rebuild
from workbench.graph.ir import Graph, Spec, Symbol
from workbench.graph.traced import concrete

Body = Callable[..., Any]


@dataclass
class _Traced:
    """A body's graph, and what else its node needs."""

    graph: Graph
    captured: list[Array]
    impure_values: dict[Symbol, Value]
    structure: Any = None  # of its output


@dataclass
class _Carried:
    """One state of a loop, or one result of a branch."""

    array: Array
    is_weak: bool  # in eager code it is a Python number

    @staticmethod
    def of(leaf: Any) -> "_Carried":
        trace = current_trace()
        array = as_array(leaf)
        value = trace.lift(
            array[()] if trace.is_weak(leaf) and type(array) is np.ndarray else array
        )
        return _Carried(Array.wrap(value, getattr(array, "_node", None)), trace.is_weak(leaf))

    @property
    def spec(self) -> Spec:
        return Spec.of(self.array._value)

    def can_become(self, other: "_Carried") -> bool:
        """Whether it is a number that NumPy would give the dtype of `other`."""
        if not self.is_weak or self.array.shape != other.array.shape:
            return False
        dtype = other.array.dtype
        return bool(np.result_type(dtype, concrete(self.array._value).item()) == dtype)

    def like(self, other: "_Carried") -> "_Carried":
        return _Carried(self.array.astype(other.array.dtype, copy=False), other.is_weak).near(other)

    def near(self, other: "_Carried") -> "_Carried":
        """A number or a plain array follows the other to its GPU."""
        if self.array.device != "cpu" or other.array.device == "cpu":
            return self
        return _Carried(self.array.to(other.array.device), self.is_weak)


def foreach(body: Body, data: Any, init_states: Any) -> tuple[Any, Any]:
    checks.require_callable(body, "foreach", "body")
    length = checks.sequence_length(map_leaves(as_array, data))
    sequences = [_Carried.of(each).array for each in leaves(data)]
    examples = {
        name: value[0] if length else devices.full(value, value.shape[1:], 0, value.dtype)[()]
        for name, each in zip(checks.named_leaves(data, "data"), sequences, strict=True)
        for value in [concrete(each._value)]
    }

    def step(rows: list[Array], states: Any) -> Any:
        return body(rebuild(data, rows), states)

    traced, first = _trace_steps("foreach", body, step, examples, init_states, not length)
    operands = [*sequences, *[each.array for each in first], *traced.captured]
    parameters = traced.graph, len(sequences), len(first)
    return _run_loop(FOREACH, operands, parameters, [traced], init_states, first)


def while_loop(
    cond: Body, func: Body, loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    checks.require_callable(cond, "while_loop", "cond")
    checks.require_callable(func, "while_loop", "func")
    limit = checks.iteration_limit(max_iterations)
    given = [_Carried.of(each) for each in leaves(loop_vars)]
    condition, starts = _trace_condition(cond, loop_vars, given, limit == 0)

    def step(_rows: list[Array], states: Any) -> Any:
        return func(*checks.as_arguments(states))

    traced, first = _trace_steps("while_loop", func, step, {}, loop_vars, not starts)
    if _kinds(first) != _kinds(given):
        condition = _in_place_of(condition, _trace_condition(cond, loop_vars, first, True)[0])
    operands = [*[each.array for each in first], *traced.captured, *condition.captured]
    parameters = traced.graph, condition.graph, len(first), limit
    return _run_loop(WHILE_LOOP, operands, parameters, [traced, condition], loop_vars, first)


def cond(pred: Any, then_func: Body, else_func: Body) -> Any:
    checks.require_callable(then_func, "cond", "then_func")
    checks.require_callable(else_func, "cond", "else_func")
    checks.require_scalar(pred, "The predicate of cond")
    predicate = _Carried.of(pred).array
    holds = bool(concrete(predicate._value))
    if predicate._value.is_static:
        return eager.unshared(then_func() if holds else else_func())

    then, results = _trace_branch(then_func, "then_func", not holds)
    otherwise, others = _trace_branch(else_func, "else_func", holds, (then.structure, results))
    if _placed(results) != _placed(others):  # a number must take a dtype, or go to a GPU
        again, results = _trace_branch(then_func, "then_func", True, (then.structure, others))
        then = _in_place_of(then, again)
    operands = [predicate, *then.captured, *otherwise.captured]
    arrays = _run(COND, operands, (then.graph, otherwise.graph), [then, otherwise])
    _note_numbers(arrays, [a.is_weak and b.is_weak for a, b in zip(results, others, strict=True)])
    return rebuild(then.structure, arrays)


def _run(
    op: ControlOp, operands: list[Array], parameters: Any, bodies: list[_Traced]
) -> list[Array]:
    parameters = (*parameters, False)
    results = op.add_to_trace(operands, parameters, {x.graph: x.impure_values for x in bodies})
    return op.replay(operands, parameters, results)[:-1]


def _run_loop(
    op: ControlOp,
    operands: list[Array],
    parameters: Any,
    bodies: list[_Traced],
    states: Any,
    first: list[_Carried],
) -> tuple[Any, Any]:
    arrays = _run(op, operands, parameters, bodies)
    count = len(arrays) - len(first)
    _note_numbers(arrays[count:], [each.is_weak for each in first])
    return rebuild(bodies[0].structure, arrays[:count]), rebuild(states, arrays[count:])


def _note_numbers(arrays: Sequence[Array], weak: Sequence[bool]) -> None:
    pairs = zip(arrays, weak, strict=True)
    current_trace().weak.update(array._value.symbol for array, is_weak in pairs if is_weak)


def _placed(states: list[_Carried]) -> list[tuple[Spec, str]]:
    return [(each.spec, each.array.device) for each in states]


def _kinds(states: list[_Carried]) -> list[tuple[Spec, bool, str]]:
    return [(each.spec, each.is_weak, each.array.device) for each in states]


def _in_place_of(real: _Traced, again: _Traced) -> _Traced:
    """A body that was traced again for other dtypes keeps the draws of its first trace."""
    values = real.impure_values.values()
    again.impure_values = dict(zip(again.impure_values, values, strict=True))
    return again


def _arguments(trace: BodyTrace, states: Any, carried: list[_Carried]) -> list[Array]:
    pairs = zip(checks.named_leaves(states, "states"), carried, strict=True)
    return [trace.argument(concrete(x.array._value), name, x.is_weak) for name, x in pairs]


def _require_unchanged(
    trace: BodyTrace, arrays: Sequence[Array], symbols: Sequence[Symbol]
) -> None:
    for array, symbol in zip(arrays, symbols, strict=False):
        if array._value.symbol is not symbol:
            trace.refuse(f"it writes to {symbol.name}")


def _trace_condition(
    cond: Body, loop_vars: Any, carried: list[_Carried], is_rehearsal: bool
) -> tuple[_Traced, bool]:
    """The condition of a `while_loop`, and whether it lets the first step run."""
    trace = BodyTrace(current_trace(), "the condition of while_loop", is_rehearsal)
    with trace.watching(cond):
        arguments = _arguments(trace, loop_vars, carried)
        result = cond(*checks.as_arguments(rebuild(loop_vars, arguments)))
        checks.require_scalar(result, "The condition of while_loop at iteration 0")
        _require_unchanged(trace, arguments, trace.inputs)
        verdict = _Carried.of(result).array
        graph = trace.finish([verdict], "condition")
    graph.marks = {}  # nothing is kept of a test
    starts = not is_rehearsal and bool(concrete(verdict._value))
    return _Traced(graph, trace.captured, trace.impure_values), starts


def _trace_steps(
    operation: str,
    function: Body,
    step: Body,
    rows: dict[str, Value],
    states: Any,
    is_rehearsal: bool,
) -> tuple[_Traced, list[_Carried]]:
    """A loop's body, and its first states.

    A state that starts as a Python number takes the dtype that the body gives it. The body is then
    traced again, unless that could make no difference.
    """
    first = [_Carried.of(each) for each in leaves(states)]
    traced, after, settled = _trace_step(
        operation, function, step, rows, states, first, is_rehearsal
    )
    while _kinds(first) != _kinds(after):
        first = [before.like(now) for before, now in zip(first, after, strict=True)]
        if settled:
            break
        again, after, settled = _trace_step(operation, function, step, rows, states, first, True)
        traced = _in_place_of(traced, again)
    return traced, first


def _trace_step(
    operation: str,
    function: Body,
    step: Body,
    rows: dict[str, Value],
    states: Any,
    carried: list[_Carried],
    is_rehearsal: bool,
) -> tuple[_Traced, list[_Carried], bool]:
    """The body, the states that it gives, and whether its graph is right for those too."""
    trace = BodyTrace(current_trace(), f"the body of {operation}", is_rehearsal)
    where, names = "at iteration 0", list(checks.named_leaves(states, "states"))
    with trace.watching(function):
        given = [trace.argument(value, name) for name, value in rows.items()]
        arguments = _arguments(trace, states, carried)
        result = step(given, rebuild(states, arguments))
        _require_unchanged(trace, given, trace.inputs)
        output, new = checks.split_result(result, operation, where)
        returned = checks.leaves_like(states, new, f"the states of {operation}", where)
        _require_own_memory(trace, arguments, returned, given)
        after = list(map(_Carried.of, returned))
        for at, (name, before) in enumerate(zip(names, carried, strict=True)):
            after[at] = after[at].near(before)
            if after[at].can_become(before):
                after[at] = after[at].like(before)
            elif after[at].spec != before.spec and not before.can_become(after[at]):
                raise ShapeError(
                    f"In a cached function the states of {operation} must keep their shapes and "
                    f"dtypes, but {name} goes from {before.spec} to {after[at].spec} {where}. "
                    f"Start it as {after[at].spec}, or convert it back in the body."
                )
        outputs = [_Carried.of(each).array for each in leaves(output)]
        graph = trace.finish([*outputs, *[each.array for each in after]], "body")
    converts = any(node.op in ("astype", "to") or node.bodies for node in graph.nodes)
    settled = not converts and _placed(after) == _placed(carried)
    structure = map_leaves(lambda _leaf: 0, output)
    return _Traced(graph, trace.captured, trace.impure_values, structure), after, settled


def _require_own_memory(
    trace: BodyTrace, arguments: list[Array], returned: list[Any], rows: list[Array]
) -> None:
    """In eager code, a write to a state would reach whatever else shares its memory."""
    roots = [getattr(each, "_root", each) for each in returned]
    symbols = trace.inputs[len(rows) :]
    for argument, symbol, root in zip(arguments, symbols, roots, strict=True):
        if argument._value.symbol is symbol:
            continue
        is_inside = isinstance(root, Array) and getattr(root._value, "trace", None) is trace
        others = [each for each in (*roots, *rows) if each is root]
        if not is_inside or len(others) > 1:
            trace.refuse(
                f"it writes to {symbol.name}, and returns in its place an array in other use"
            )


def _trace_branch(
    function: Body, name: str, is_rehearsal: bool, other: tuple[Any, list[_Carried]] | None = None
) -> tuple[_Traced, list[_Carried]]:
    """One branch of `cond`. `other` is the structure and the results that it must agree with."""
    trace = BodyTrace(current_trace(), f"{name} of cond", is_rehearsal)
    with trace.watching(function):
        result = function()
        structure = map_leaves(lambda _leaf: 0, result) if other is None else other[0]
        if checks.structure(result) != checks.structure(structure):
            raise TraceError(
                f"In a cached function the branches of cond must agree, but then_func returns "
                f"{checks.structure(structure)} and else_func {checks.structure(result)}."
            )
        results = list(map(_Carried.of, checks.leaves_like(structure, result, "", "")))
        for at, theirs in enumerate(other[1] if other else ()):
            results[at] = results[at].near(theirs)
            if results[at].can_become(theirs):
                results[at] = results[at].like(theirs)
            elif results[at].spec != theirs.spec and not theirs.can_become(results[at]):
                part = list(checks.named_leaves(structure, "result"))[at]
                raise ShapeError(
                    f"In a cached function the branches of cond must agree, but {part} is "
                    f"{theirs.spec} from then_func and {results[at].spec} from else_func. Give "
                    "both one shape and dtype."
                )
        graph = trace.finish([each.array for each in results], name.removesuffix("_func"))
    return _Traced(graph, trace.captured, trace.impure_values, structure), results
