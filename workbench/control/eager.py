"""`foreach`, `while_loop` and `cond` outside a cached function, where they are ordinary Python."""

import contextlib
import copy
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench import random
from workbench.control import checks
from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.core.modes import Scope, state
from workbench.core.node import Lost, Node, next_order
from workbench.core.op import Op, Value
from workbench.core.recording import Recording
from workbench.core.shares import Selected
from workbench.core.trees import leaves, map_leaves, rebuild

Body = Callable[..., Any]


def foreach(body: Body, data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run `body(x, states) -> (output, states)` on each row of `data`, and stack the outputs."""
    checks.require_callable(body, "foreach", "body")
    length = checks.sequence_length(data)
    if not length:
        return _no_steps(
            lambda states: body(map_leaves(_zero_row, data), states), init_states, data
        )
    states, outputs = map_leaves(_own_copy, init_states), _Outputs("foreach")
    with declared_loop("foreach") as begin:
        for step in range(length):
            begin(step)
            result = body(map_leaves(operator.itemgetter(step), data), states)
            states = outputs.take(result, init_states)
    return outputs.stacked(), unshared(states)


def while_loop(
    cond: Body, func: Body, loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    """Run `func(*vars) -> (output, vars)` while `cond(*vars)` holds, and stack the outputs."""
    checks.require_callable(cond, "while_loop", "cond")
    checks.require_callable(func, "while_loop", "func")
    limit = checks.iteration_limit(max_iterations)
    states, outputs = map_leaves(_own_copy, loop_vars), _Outputs("while_loop")
    with declared_loop("while_loop") as begin:
        while outputs.steps != limit:
            begin(outputs.steps)
            arguments = checks.as_arguments(states)
            go_on = cond(*arguments)
            checks.require_scalar(
                go_on, f"The condition of while_loop at iteration {outputs.steps}"
            )
            if not go_on:
                begin(None)
                break
            states = outputs.take(func(*arguments), loop_vars)
    if not outputs.steps:
        return _no_steps(lambda states: func(*checks.as_arguments(states)), loop_vars)
    return outputs.stacked(), unshared(states)


def cond(pred: Any, then_func: Body, else_func: Body) -> Any:
    """Run `then_func()` if `pred` holds, and `else_func()` if not."""
    checks.require_callable(then_func, "cond", "then_func")
    checks.require_callable(else_func, "cond", "else_func")
    checks.require_scalar(pred, "The predicate of cond")
    return unshared(then_func() if pred else else_func())


def unshared(results: Any) -> Any:
    """As in a graph, a later write to an array that a body returned must not reach its result."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            can_change = leaf.storage == "dense" and (leaf.ndim or leaf._variable)
        else:
            can_change = type(leaf) is np.ndarray or devices.on_gpu(leaf)
        return _as_it_is_now(leaf) if can_change else leaf

    return map_leaves(own, results)


def declared_loop(kind: str) -> contextlib.AbstractContextManager[Callable[[int | None], None]]:
    recording = state.recording
    loop = recording.loop(kind) if recording else contextlib.nullcontext(lambda _step: None)
    return state.monitor.loop(loop) if state.monitor else loop


class _Outputs:
    """Collects and checks what a body returns."""

    def __init__(self, operation: str) -> None:
        self.steps = 0
        self._operation = operation
        self._first: Any = None
        self._columns: list[list[Value]] = []

    def take(self, result: Any, first_states: Any) -> Any:
        """Keep a step's output, and return its states."""
        where = f"at iteration {self.steps}"
        output, states = checks.split_result(result, self._operation, where)
        checks.leaves_like(first_states, states, f"the states of {self._operation}", where)
        if not self.steps:
            self._first = map_leaves(lambda _leaf: 0, output)
            self._columns = [[] for _ in leaves(output)]
        rows = checks.leaves_like(self._first, output, f"the output of {self._operation}", where)
        for number, (column, row) in enumerate(zip(self._columns, rows, strict=True)):
            column.append(_as_it_is_now(row))
            if column[-1].shape != column[0].shape:
                name = list(checks.named_leaves(self._first, "output"))[number]
                raise ShapeError(
                    f"{self._operation} stacks its outputs, but {name} has shape {column[0].shape} "
                    f"at iteration 0 and {column[-1].shape} {where}. Pad it to one shape."
                )
        self.steps += 1
        return states

    def stacked(self) -> Any:
        return rebuild(self._first, [np.stack(column) for column in self._columns])


def _as_it_is_now(leaf: Any) -> Value:
    """A later step may write to the array that this one put out."""
    if isinstance(leaf, Array):
        return Array.wrap(leaf._value, leaf._node)
    return as_array(leaf).copy()


def _zero_row(sequence: Value) -> Value:
    row = devices.full(raw(sequence), sequence.shape[1:], 0, sequence.dtype)[()]
    return Array.wrap(row) if isinstance(sequence, Array) else row


def unreached(near: Value, operand: Any) -> Selected:
    """Exact zeros for `operand`, on the device of `near`."""
    zeros = devices.full(near, operand.shape, 0, operand.dtype)
    return Selected(devices.full(near, operand.shape, False, bool), zeros)


# The result of a loop of no steps: its first operand, with zero gradients for the others.
NO_STEPS = Op(
    "no_steps",
    lambda operands: operands[0].copy(),
    joint=lambda g, _out, _operands, _wanted: [
        g,
        *(unreached(raw(g), each) for each in _operands[1:]),
    ],
    listed=False,
)


def _no_steps(step: Callable[[Any], Any], states: Any, data: Any = None) -> tuple[Any, Any]:
    """Try one step, off the tape and on copies, to learn the outputs' shapes and what it reads."""
    start = next_order()
    scope = Scope(Recording(private=True) if state.recording else False)
    try:
        with scope, _leaving_no_mark():
            output, after = step(map_leaves(_own_copy, states))
            outputs = map_leaves(_no_rows, output)
    except Exception:  # a body need not make sense of a step that never happens
        return None, unshared(states)
    read = _read_from_before(start, leaves((output, after, data))) if state.recording else []

    def tied(leaf: Any) -> Any:
        inexact = getattr(getattr(leaf, "dtype", None), "kind", "") in ("f", "c")
        return (
            NO_STEPS([as_array(leaf), *read]) if read and (inexact or type(leaf) is float) else leaf
        )

    return map_leaves(tied, outputs), unshared(map_leaves(tied, states))


@contextlib.contextmanager
def _leaving_no_mark() -> Iterator[None]:
    """No warnings, and random draws from a copy of the stream."""
    stream = random._generator
    try:
        random._generator = copy.deepcopy(stream)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random._generator = stream


def _own_copy(leaf: Any) -> Any:
    """A body may write to its states, but not through them to the caller's arrays."""
    return _as_it_is_now(leaf) if hasattr(leaf, "shape") else leaf


def _no_rows(leaf: Any) -> Value:
    row = raw(as_array(leaf))
    empty = devices.full(row, (0, *row.shape), 0, row.dtype)
    return Array.wrap(empty) if isinstance(leaf, Array) else empty


def _read_from_before(start: int, results: list[Any]) -> list[Array]:
    """Handles on the nodes older than `start` that `results` were computed from."""
    read: dict[Node, Value] = {}
    seen: set[Node] = set()
    unseen = [(each._node, each._value) for each in results if isinstance(each, Array)]
    while unseen:
        node, like = unseen.pop()
        if node is None or node in seen or type(node) is Lost:
            continue
        seen.add(node)
        if node.order < start:
            read[node] = np.broadcast_to(devices.full(like, (), 0, node.dtype), node.shape)
        else:
            unseen += [(parent, like) for parent in node.parents]
    return [Array.wrap(value, node) for node, value in read.items()]
