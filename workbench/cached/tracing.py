"""The first call of a cached function: run it for real, and note all that it does."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import is_not
from typing import Any

import numpy as np

from workbench.cached.chance import watching_for_chance
from workbench.cached.reach import Reach
from workbench.cached.signature import history, is_input, private_values
from workbench.core import devices, modes, trees
from workbench.core.array import Array, storage_of
from workbench.core.errors import TraceError
from workbench.core.modes import state
from workbench.core.node import Node
from workbench.core.op import Op, Value
from workbench.core.protocols import store
from workbench.core.recording import Recording
from workbench.core.variables import Variable
from workbench.core.views import View, in_order
from workbench.core.writes import rebind
from workbench.graph.floats import TracedFloat, pinned
from workbench.graph.ir import Symbol
from workbench.graph.trace import Trace
from workbench.graph.traced import Traced

_CONSTANT_RESULTS = (bool, int, float, complex, str, bytes, range, np.dtype, type)


@dataclass(eq=False)
class Outside:
    """An array that the function gets from outside: an argument, or something that it captures."""

    name: str
    handle: Array  # what the function sees, which for an argument is a stand-in
    value: Value
    node: Node | None
    grad_of: "Outside | None" = None  # set if this is that variable's gradient
    traced: Traced | None = None  # None until it is used
    position: int = -1  # among the graph's inputs, once it is used

    @property
    def was_written(self) -> bool:
        return type(self.handle) is not View and self.handle._value is not self.value


@dataclass(frozen=True)
class Result:
    """Where one leaf of the function's result comes from."""

    kind: str  # "output", "float", "view", "index", "input" or "constant"
    what: Any  # a position among the graph's outputs or inputs, or the constant
    # A view is taken anew from its root, so that writes reach the one through the other.
    root: Any = None
    steps: Any = None


@dataclass
class Effects:
    """What a call does besides returning. Arrays go by position among the inputs and outputs."""

    writes: list[tuple[int, int]] = field(default_factory=list)  # (input, output)
    events: list[tuple[str, int | None]] = field(default_factory=list)  # on variables, in order
    grads: dict[int, int | None] = field(default_factory=dict)  # a variable's `.grad` at the end


def gradient_state(variable: Variable) -> str:
    return "none" if variable.grad is None else "new" if variable.spent_at is None else "spent"


def write_back(target: Any, changed: Array) -> None:
    """Give an array from outside the value that the function left in it."""
    if type(target) is Array:
        rebind(target, changed._value, changed._node, is_update=False)
    else:
        store(target, changed)


class FunctionTrace(Trace):
    """Runs `function` on stand-ins for its arguments. Captured arrays are the real ones."""

    def __init__(self, names: list[str], arguments: list[Any], reach: Reach) -> None:
        super().__init__()
        self.outsides: list[Outside] = []  # one for each input of the graph
        self.pinned: set[int] = set()
        self.effects = Effects()
        self.gradient_states: dict[int, str] = {}  # as found, where that mattered
        self.grad_reqs: dict[int, str] = {}
        self.values: dict[Symbol, Value] = {}  # of the impure nodes
        self.returned_outputs: set[int] = set()
        self.refusal: Exception | None = None
        self.thread = threading.get_ident()
        sets_errstate = {"errstate", "seterr"} & reach.mentions.names
        self._errstate: Any = np.geterr() if sets_errstate else None
        self._reach = reach
        self._captured: dict[int, Outside] = {}
        self._variables: dict[Variable, Outside] = {}
        self._arguments = trees.rebuild(arguments, self._stand_ins(names, arguments))
        self.argument_count = len(self.outsides)
        for path, handle in reach.arrays:
            self._capture(path, handle)

    def _stand_ins(self, names: list[str], arguments: list[Any]) -> list[Any]:
        stand_ins = []
        made: dict[int, Any] = {}  # an array that is given twice is one input

        def visit(path: trees.Path, leaf: Any) -> None:
            if is_input(leaf):
                if type(leaf) is float or id(leaf) not in made:
                    name = trees.path_name((names[path[0]], *path[1:]))
                    made[id(leaf)] = self._stand_in(name, leaf)
                leaf = made[id(leaf)]
            stand_ins.append(leaf)

        trees.map_with_path(visit, arguments)
        return stand_ins

    def _stand_in(self, name: str, argument: Any) -> Any:
        given = argument if isinstance(argument, Array) else None
        traced = self.new_input(private_values([argument])[0], name)
        traced.stays_put = given is not None
        handle = Array.wrap(traced, given._node if given is not None else None)
        self.outsides.append(
            Outside(name, handle, traced, handle._node, None, traced, len(self.outsides))
        )
        if type(argument) is float:
            return TracedFloat(traced, frozenset([len(self.inputs) - 1]), self.pinned)
        if given is not None and given._variable is not None:
            storage_of(handle).variable = given._variable
            self._variables.setdefault(given._variable, self.outsides[-1])
        return handle

    def _capture(self, name: str, handle: Array) -> Outside | None:
        if type(handle) is View:
            self._capture(f"{name}.base", handle._root)
        value = handle._value
        if isinstance(value, np.generic) and handle._node is None:
            return None  # immutable, so a constant for as long as the guards find this handle
        known = self._captured.get(id(value))
        if known is not None and known.handle is handle:
            return known
        if known is not None:  # two handles on one value, which may part ways later
            value = (
                devices.scalar(value, value.item())
                if isinstance(value, np.generic)
                else value.view()
            )
            setattr(handle, "_last_value" if type(handle) is View else "_value", value)
        outside = self._captured[id(value)] = Outside(name, handle, value, handle._node)
        if handle._variable is not None:
            self._variables.setdefault(handle._variable, outside)
        return outside

    def position_of(self, outside: Outside) -> int:
        if outside.traced is None:
            if outside.grad_of is not None:
                self.position_of(outside.grad_of)
            outside.traced = self.new_input(outside.value, outside.name)
            outside.traced.stays_put = True
            self.outsides.append(outside)
            outside.position = len(self.inputs) - 1
        return outside.position

    def outside_value(self, value: Value, handle: Array | None) -> Traced | None:
        outside = self._captured.get(id(value))
        if outside is None and handle is not None and self._is_from_before(handle):
            outside = self._capture("captured", handle)  # by a way that the guards cannot see
        if outside is not None and outside.traced is None:
            self.position_of(outside)
        return None if outside is None else outside.traced

    def _is_from_before(self, handle: Array) -> bool:
        if handle._variable is not None:
            return handle._variable.born < self.start
        return getattr(handle._node, "order", self.start) < self.start

    def note_variable(self, event: str, variable: Variable | None) -> None:
        if variable is None:
            self.effects.events.append((event, None))
            return
        if variable.born > self.start:
            return
        if variable not in self._variables:
            self.give_up("its backward reaches a variable that it does not use itself")
            return
        outside = self._variables[variable]
        position = self.position_of(outside)
        self.grad_reqs.setdefault(position, variable.grad_req)
        if event == "request":
            self.give_up(f"it changes the grad_req of `{outside.name}`")
        elif event != "read":
            self.effects.events.append((event, position))
        elif ("set_grad", position) not in self.effects.events:
            self.gradient_states.setdefault(position, gradient_state(variable))
            if variable.grad is not None:
                grad = self._capture(f"{outside.name}.grad", variable.grad)
                if grad is not None:
                    grad.grad_of = outside

    def run(self, op: Op, operands: Any, parameters: tuple[Any, ...]) -> Any:
        if self._errstate is not None and any(
            action in ("raise", "call") and action != self._errstate[kind]
            for kind, action in np.geterr().items()
        ):
            self.give_up("it makes NumPy raise on floating-point errors")
        try:
            return super().run(op, operands, parameters)
        except Exception as error:
            self.give_up(f"it catches the {type(error).__name__} of {op.name}")
            raise

    def add(self, draft: Any, inputs: Any, result: Any) -> Any:
        traced = super().add(draft, inputs, result)
        if draft.primitive.is_impure:
            self.values.update({x.symbol: x.concrete for x in trees.leaves(traced)})
        return traced

    def call(self, function: Callable[..., Any], name: str) -> None:
        """Afterwards there are `returned`, `results`, `outputs` and `traced_graph`."""
        outer, reach = state.recording, self._reach
        containers = trees.leaves(self._arguments)
        modes.push(outer and Recording(private=outer.private), False, state.training)
        try:
            with (
                self.running(),
                watching_for_chance(self.give_up, reach.generators, reach.may_use_chance),
            ):
                self.returned = function(*self._arguments)
                if self.refusal is not None:  # the function caught it, and took another path
                    raise self.refusal
                self._collect(name)
        except BaseException:
            self.settle()
            raise
        finally:
            modes.pop()
        now = trees.leaves(self._arguments)
        if len(now) != len(containers) or any(map(is_not, now, containers)):
            self.settle()
            raise TraceError(
                f"{name} changes a list or dict that it was given, which a cached call would not "
                "repeat. Return the new value, or update a wb.Array in place."
            )
        if self._reach.impurity:
            self.give_up(self._reach.impurity)
        if change := self._reach.guards.first_change():
            self.give_up(f"it changes Python state ({change})")

    def _collect(self, name: str) -> None:
        self.outputs: list[Array] = []
        for outside in [*self.outsides[: self.argument_count], *self._captured.values()]:
            if outside.was_written:
                self.effects.writes.append(
                    (self.position_of(outside), self._output(outside.handle))
                )
        for event, position in self.effects.events:
            if event == "set_grad" and position is not None and position not in self.effects.grads:
                variable = self.outsides[position].handle._variable
                grad = variable.grad if variable else None
                self.effects.grads[position] = None if grad is None else self._output(grad)
        returned = [each for each in trees.leaves(self.returned) if isinstance(each, Array)]
        self._roots = Counter(id(getattr(each, "_root", each)) for each in returned)
        self._by_handle = {
            id(outside.handle): outside
            for outside in [*self.outsides[: self.argument_count], *self._captured.values()]
        }
        self.results = trees.map_leaves(self._result, self.returned)
        live = any(getattr(each._node, "parents", ()) for each in returned)
        if live and state.recording is None and not self.effects.events:
            self.give_up("it returns the result of a recording; record around the call instead")
        self.traced_graph = self.graph(self.outputs, name)
        self.output_values = [self.lift(each).concrete for each in self.outputs]
        self.histories = [self._history(each) for each in self.outputs]
        if state.recording is not None and self.effects.events:
            self.give_up("it updates variables or their gradients while a recording is on")

    def _history(self, array: Array) -> int:
        # The graph of a recording that the function made for itself is not repeated at each call.
        return 2 if history(array) and state.recording is None else history(array)

    def _output(self, array: Array) -> int:
        for position, known in enumerate(self.outputs):
            if known is array:
                return position
        self.outputs.append(array)
        return len(self.outputs) - 1

    def _returned(self, array: Array) -> Result:
        self.returned_outputs.add(self._output(array))
        return Result("output", self._output(array))

    def _index(self, part: Any) -> Any:
        """The data may choose which view is returned, as in `x[i]`."""
        return Result("index", self._output(Array.wrap(part))) if type(part) is Traced else part

    def _result(self, leaf: Any) -> Result:
        if type(leaf) is TracedFloat:
            return Result("float", self._output(Array.wrap(leaf.traced)))
        if isinstance(leaf, Array) and leaf.storage == "dense":
            if id(leaf) in self._by_handle:
                return Result("input", self.position_of(self._by_handle[id(leaf)]))
            if type(leaf) is View and not leaf._severed:
                root = leaf._root
                if id(root) in self._by_handle or self._roots[id(root)] > 1:
                    steps = trees.map_leaves(self._index, in_order(leaf._steps))
                    return Result("view", self._output(leaf), self._result(root), steps)
            if leaf._variable is not None:
                self.give_up("it returns a new variable")
            return self._returned(leaf)
        if is_input(leaf) and type(leaf) is not float:
            return self._returned(Array.wrap(self.lift(leaf)))
        if not isinstance(leaf, _CONSTANT_RESULTS):
            self.give_up(f"it returns a {type(leaf).__name__}")
        return Result("constant", leaf)

    def can_start_over(self) -> bool:
        """Whether a call that failed has left everything as it was."""
        wrote = any(outside.was_written for outside in self._captured.values())
        impure = self.why_not_cached or self.effects.events or self.values
        return not (wrote or impure or self._reach.guards.first_change())

    def undo_writes(self) -> None:
        """Put captured arrays back, so that the call can end as every later one will."""
        for outside in self._captured.values():
            if outside.was_written:
                outside.handle._value, outside.handle._node = outside.value, outside.node
                storage_of(outside.handle).version += 1

    def finish_eagerly(self, arguments: list[Any]) -> Any:
        """The trace was a real call, so its result is right even if its graph is of no use."""
        pairs = list(zip(arguments, self.outsides, strict=False))
        written = [(argument, outside) for argument, outside in pairs if outside.was_written]
        self.settle()
        for argument, outside in written:
            write_back(argument, outside.handle)
        originals = {id(outside.handle): argument for argument, outside in pairs}
        return trees.map_leaves(lambda leaf: originals.get(id(leaf), pinned(leaf)), self.returned)

    def settle(self) -> None:
        """Give the arrays that outlive the trace their real values in place of traced ones."""
        handles = [outside.handle for outside in (*self.outsides, *self._captured.values())]
        grads = [variable.grad for variable in self._variables]
        for handle in (*handles, *grads, *getattr(self, "outputs", ())):
            if handle is not None and type(handle) is not View and type(handle._value) is Traced:
                handle._value = handle._value.concrete
                if handle._storage is not None:
                    handle._storage.version += 1

    @property
    def device(self) -> str:
        values = [
            outside.traced.concrete for outside in self.outsides if outside.traced is not None
        ]
        places = set(map(devices.device_of, [*values, *self.output_values])) - {"cpu"}
        return places.pop() if places else "cpu"
