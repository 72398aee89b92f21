"""Tracing the body of a loop or a branch, and refusing what one trace could not repeat."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.cached.chance import watching_for_chance
from workbench.cached.reach import Reach
from workbench.core import devices, modes
from workbench.core.array import Array, storage_of
from workbench.core.dispatch import is_differentiable
from workbench.core.errors import TraceError
from workbench.core.modes import state
from workbench.core.node import CONSTANT, Node, new_leaf
from workbench.core.op import Op, Value
from workbench.core.recording import Recording
from workbench.core.trees import leaves
from workbench.core.variables import Variable
from workbench.core.views import View
from workbench.graph.ir import Graph, GraphNode, Symbol
from workbench.graph.trace import Trace
from workbench.graph.traced import Traced


def _no_way_back(_g: Value, _out: Value, _earlier: Value) -> Value:
    raise TraceError(
        "A backward inside a traced body would go on into earlier steps or the data. Use wb.grad "
        "on a function of what the step is given, or differentiate outside the loop."
    )


_STEP_INPUT = Op("step input", lambda x: x, _no_way_back, listed=False)


class BodyTrace(Trace):
    """The trace of one body. `part` names it in messages, such as "the body of foreach".

    It is a *rehearsal* if eager code would not run the body now. That leaves no mark: it draws
    nothing, warns of nothing, and makes up values where an op cannot work with the real ones.
    Otherwise it counts as the first step, whose random draws and custom ops are not repeated.
    """

    def __init__(self, parent: Trace, part: str, is_rehearsal: bool) -> None:
        super().__init__(parent)
        self.part, self.native = part, parent.native
        self.is_rehearsal = is_rehearsal or parent.is_rehearsal
        self.impure_values: dict[Symbol, Value] = {}
        self._outer_arrays: dict[int, tuple[str, Array, Value, Node | None]] = {}

    def argument(self, value: Value, name: str, is_weak: bool = False) -> Array:
        """One of the body's own inputs. Any float may be tracked at some step."""
        traced, recording = self.new_input(value, name), state.recording
        if is_weak:
            self.weak.add(traced.symbol)
        if recording is None or not is_differentiable(value):
            return Array.wrap(traced)
        return Array.wrap(traced, recording.add(_STEP_INPUT, traced, (traced,), (self._before,), 0))

    @contextlib.contextmanager
    def watching(self, function: Callable[..., Any]) -> Iterator[None]:
        """Trace a block that calls `function`."""
        reach = Reach([(getattr(function, "__name__", "body"), function)])
        for path, array in reach.arrays:
            self._watch(f"`{path}`", array)
        outer, root = state.recording, self._root
        earlier, root.why_not_cached = root.why_not_cached, None
        try:
            modes.push(outer and Recording(private=outer.private), state.paused, state.training)
            if outer is not None:
                self._before = new_leaf(np.float64(0), outer.call, 0, CONSTANT)
            with (
                self.running(),
                self._quietly(),
                watching_for_chance(self.give_up, reach.generators, False),
            ):
                yield
        finally:
            modes.pop()
            written = self._undo_writes()
            reason, root.why_not_cached = root.why_not_cached, earlier
        if written:
            reason = f"it writes to {written}, which it does not get as a state"
        elif change := reach.guards.first_change():
            reason = f"it changes Python state ({change})"
        if reason := reason or reach.impurity:
            self.refuse(reason)

    def refuse(self, reason: str) -> None:
        raise TraceError(
            f"In a cached function {self.part} is traced once, but {reason}. Carry what changes "
            "in the states or return it, or call the function without wb.cached."
        )

    @property
    def _root(self) -> Trace:
        trace: Trace = self
        while trace.parent is not None:
            trace = trace.parent
        return trace

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        """NumPy's warnings come from the real run that follows, if there is one."""
        with np.errstate(all="ignore"), contextlib.ExitStack() as stack:
            if self.is_rehearsal:
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            yield

    def _watch(self, name: str, array: Array) -> None:
        value, node = array._value, array._node  # a view catches up now, outside the body
        if type(array) is View:
            self._watch(name, array._root)
        else:
            self._outer_arrays.setdefault(id(array), (name, array, value, node))

    def _undo_writes(self) -> str | None:
        written = None
        for name, array, value, node in self._outer_arrays.values():
            if array._value is not value:
                written, array._value, array._node = name, value, node
                storage_of(array).version += 1
        return written

    def note_variable(self, event: str, variable: Variable | None) -> None:
        if variable is not None and variable.born < self.start and event in ("set_grad", "request"):
            self.give_up(f"it sets the gradient of `{variable.display_name()}`")
        elif event != "written":  # which is about to be refused and undone
            super().note_variable(event, variable)

    def run(self, op: Op, operands: Sequence[Value], parameters: tuple[Any, ...]) -> Any:
        if not {"raise", "call"}.isdisjoint(np.geterr().values()):
            self.give_up("it makes NumPy raise on floating-point errors")
        try:
            return super().run(op, operands, parameters)
        except Exception as error:  # if the body goes on, later steps would all take its way round
            self.give_up(f"it catches the {type(error).__name__} of {op.name}")
            raise

    def compute(self, draft: GraphNode, inputs: Sequence[Traced]) -> Any:
        op, values = draft.primitive, [each.concrete for each in inputs]
        if not self.is_rehearsal:
            return super().compute(draft, inputs)
        if hasattr(op, "example"):
            return op.example(*draft.arguments(values))
        if op.name == "random_seed":
            return np.True_
        if op.is_impure and not draft.arity:
            shape, dtype, device, *_bounds = draft.parameters
            return devices.move(np.zeros(shape, dtype), device)
        try:
            return super().compute(draft, inputs)
        except Exception:
            # Such as an index out of range or a singular matrix, which the test is there to avoid.
            with contextlib.suppress(Exception):
                safe = [x.concrete if x.is_static else harmless(x.concrete) for x in inputs]
                return op.forward(*draft.arguments(safe))
            raise

    def add(self, draft: GraphNode, inputs: Sequence[Traced], result: Any) -> Any:
        traced = super().add(draft, inputs, result)
        if draft.primitive.is_impure:
            self.impure_values.update({each.symbol: each.concrete for each in leaves(traced)})
        return traced

    def finish(self, outputs: Sequence[Value], name: str) -> Graph:
        """Call it while the trace is running. Every step must give outputs of the same shapes."""
        for each in outputs:
            self.lift(each).layout  # noqa: B018  (reading it makes the graph check it)
        return self.graph(outputs, name)

    @property
    def captured(self) -> list[Array]:
        """What the body uses from around it, as operands of the node."""
        return [Array.wrap(outer, node) for (_symbol, node), (outer, _inner) in self.free.items()]


def harmless(value: Value) -> Value:
    """An array like `value` that is a valid index, probability, or matrix to factor."""
    if not hasattr(value, "strides"):
        return value
    made = np.zeros(value.shape, value.dtype)
    if value.ndim > 1 and value.shape[-1] == value.shape[-2] and is_differentiable(value):
        made += np.eye(value.shape[-1], dtype=value.dtype)
    elif is_differentiable(value):
        made += 1
    return devices.move(made, devices.device_of(value))[()]
