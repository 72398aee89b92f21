"""The one object on each thread that the core tells of ops. It passes them on to listeners."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from workbench.core.array import Array
from workbench.core.dispatch import OUTPUT
from workbench.core.indexing import IN_PLACE
from workbench.core.memory import UNHELD
from workbench.core.modes import active_traces, state
from workbench.core.node import Leaf, Lost, Node, next_order
from workbench.core.op import Op, Value
from workbench.core.sites import LibraryCall
from workbench.core.tape import Tape
from workbench.core.trees import leaves
from workbench.inspect.index import name_of, op_name
from workbench.inspect.monitoring.callers import running_part
from workbench.inspect.monitoring.events import Origin
from workbench.inspect.monitoring.listener import Listener
from workbench.inspect.monitoring.naming import site_at
from workbench.inspect.monitoring.places import Declared, Place, Scope
from workbench.inspect.monitoring.shares import gradient_of, shares_to_inputs, written_part

Begin = Callable[[int | None], None]
_NOWHERE = Scope(None, None, None, 0)


class Watch(dict[Listener, Origin]):
    """Left on a node: what each listener knows it as. It goes when the node does."""

    __slots__ = ("is_result",)

    is_result: bool  # False for the ops inside a composed call

    def backward(self, *report: Any) -> None:
        """For a hooked call that is differentiated on a thread with no observer."""
        observer = Observer.of_thread()
        try:
            observer.backward(*report)
        finally:
            observer.settle()


def _is_dense_array(data: Any) -> bool:
    if isinstance(data, Array):
        return data.storage == "dense"
    return isinstance(getattr(data, "strides", None), tuple) and data.dtype.kind in "biufc"


def _dense_arrays(tree: Any) -> list[Value]:
    return list(filter(_is_dense_array, leaves(tree)))


def _recorded(array: Value) -> Node | None:
    node = getattr(array, "_node", None)
    return None if type(node) is Lost else node


class Observer:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self._awake: list[Listener] = []
        self._is_deaf = False  # while a callback runs, or the inside of a composed call
        self._latest: tuple[int, Watch] = (0, Watch())  # the id of the last result, for `mark`

    @staticmethod
    def of_thread() -> "Observer":
        if state.monitor is None:
            state.monitor = Observer()
        return state.monitor  # type: ignore[no-any-return]

    def add(self, listener: Listener, owner: object) -> None:
        listener.owner = owner
        self.listeners = [*self.listeners, listener]
        self.settle()

    def remove(self, owner: object) -> None:
        listener = [each for each in self.listeners if each.owner is owner][-1]
        self.listeners = [each for each in self.listeners if each is not listener]
        try:
            listener.close()
        finally:
            self.settle()

    def settle(self) -> None:
        """Ops take the slow, watched path only while someone is listening."""
        was_listed = bool(self._awake)
        self._awake = [each for each in self.listeners if each.is_awake]
        if self._awake and not was_listed:
            active_traces.append(self)
        elif was_listed and not self._awake:
            active_traces.remove(self)
        if not self.listeners and state.monitor is self:
            state.monitor = None

    @property
    def is_listening(self) -> bool:
        return bool(self._awake) and not self._is_deaf and state.trace is None

    # What the core reports.

    def entering(self, tape: Tape | None) -> None:
        """A recording has begun. A transform's has no tape."""
        if self._awake and self.is_listening and state.recording is not None:
            for listener in self._awake:
                listener.entering(state.recording, tape)

    @contextmanager
    def loop(self, recorded: AbstractContextManager[Begin]) -> Iterator[Begin]:
        """Count the iterations of a `foreach` or `while_loop`, as its recording does."""
        everyone = [each.places for each in self._awake] if self.is_listening else []
        loops = [Declared(places.invocation()) for places in everyone]
        for places, loop in zip(everyone, loops, strict=True):
            places.declared.append(loop)

        def begin(iteration: int | None) -> None:
            record(iteration)
            if iteration is not None:
                for loop in loops:
                    loop.iteration = iteration

        try:
            with recorded as record:
                yield begin
        finally:
            for places in everyone:
                places.declared.pop()

    def forward(
        self, op: Op, operands: Sequence[Value], parameters: tuple[Any, ...], result: Any
    ) -> None:
        if not self.is_listening or (part := self._audible_part()) is None:
            return
        if op in IN_PLACE:
            results = [(result, written_part(result._value, parameters[0]))]
        else:
            results = [(each, each._value) for each in leaves(result) if isinstance(each, Array)]
        self._announce(op.name, operands or parameters, results, part, None)

    def as_one(self, name: str, arguments: Any, run: Callable[..., Any], *given: Any) -> Any:
        """Make a call that is composed of other ops, such as `np.var`, and report it alone."""
        start = next_order()
        self._is_deaf = True
        try:
            result = run(*given)
        finally:
            self._is_deaf = False
        is_an_op = any(isinstance(each, Array) for each in leaves(arguments))
        if is_an_op and (part := self._audible_part()):
            results = [(x, x._value) for x in _dense_arrays(result) if isinstance(x, Array)]
            self._announce(name, arguments, results, part, start)
        return result

    def marked(self, array: Value, name: str) -> None:
        """`mark` comes after the op. If the source did not tell the name, report it again."""
        if not self.is_listening or not isinstance(array, Array) or array._variable:
            return
        watch = getattr(array._node, "watch", None)
        if watch is None and self._latest[0] == id(array):
            watch = self._latest[1]
        self._is_deaf = True
        try:
            for listener in self._awake:
                origin = watch.get(listener) if watch else None
                if origin is not None and watch is not None and origin.given_name != name:
                    watch[listener] = renamed = replace(origin, given_name=name)
                    listener.forward((), [(renamed, array._value)])
                elif origin is None and array.storage == "dense":
                    origin = Origin("mark", name, listener.places.here())
                    listener.forward((), [(origin, array._value)])
        finally:
            self._is_deaf = False

    def backward(self, node: Node, g: Any, shares: list[Any], masks: list[Any]) -> None:
        watch: Watch | None = getattr(node, "watch", None)
        listeners = self._awake
        if watch:
            listeners = listeners + [x for x in watch if x.follows_its_nodes and not x.is_awake]
        if not listeners or self._is_deaf or running_part() == "inspection":
            return
        self._is_deaf = True
        try:
            for listener in listeners:
                if watch and listener in watch:
                    origin, is_result = watch[listener], watch.is_result
                elif listener.follows_its_nodes:
                    continue
                else:
                    origin, is_result = _origin_of_unseen(node, listener)
                sent = shares_to_inputs(node, origin.inputs, shares, masks)
                listener.backward(origin, gradient_of(node, g) if is_result else None, sent)
        finally:
            self._is_deaf = False

    def finished(self, leaf_gradients: dict[Node, Value]) -> None:
        if self._is_deaf:
            return
        if self._awake:
            self._announce_variables(leaf_gradients)
        try:
            for listener in self.listeners:
                listener.finished()
        finally:
            self.settle()

    def _announce_variables(self, leaf_gradients: dict[Node, Value]) -> None:
        self._is_deaf, arguments = True, 0
        try:
            for leaf in sorted(leaf_gradients, key=lambda leaf: leaf.order):
                if type(leaf) is not Leaf:
                    continue
                site, name = site_at(*leaf.site), name_of(leaf)
                if leaf.variable is None:
                    name, arguments = f"argument{arguments}", arguments + 1
                origin = Origin("variable", name, Place(_NOWHERE, site, site), None, leaf.order)
                for listener in self._awake:
                    listener.variable(leaf, origin, leaf_gradients[leaf])
        finally:
            self._is_deaf = False

    def _audible_part(self) -> str | None:
        """Who is running the op, or None if nobody wants to hear of theirs."""
        part = running_part()
        unwanted = part == "optimizer" and not any(each.hears_updates for each in self._awake)
        return None if unwanted or part == "inspection" else part

    def _announce(
        self,
        op: str,
        arguments: Any,
        results: list[tuple[Array, Value]],
        part: str,
        start: int | None,
    ) -> None:
        """`start` is the order before a composed call's first node."""
        if not results:
            return
        inputs = _dense_arrays(arguments)
        input_ids = tuple([node.order if node else None for node in map(_recorded, inputs)])
        log = state.recording.log if state.recording else None
        nodes = [_recorded(array) for array, _value in results]
        watches = _watch(nodes, start)
        self._latest = id(results[0][0]), watches[0]
        self._is_deaf = True
        try:
            for listener in self._awake:
                place, outputs = listener.places.here(), []
                for at, node in enumerate(nodes):
                    name = place.naming.name(at, len(nodes)) if part == "program" else None
                    is_update = node is None and (part == "optimizer" or place.site.is_in_place)
                    node_id = node.order if node else None
                    origin = Origin(op, name, place, log, node_id, input_ids, is_update)
                    watches[at][listener] = origin
                    outputs.append((origin, results[at][1]))
                for inside in watches[len(nodes) :]:
                    inside[listener] = outputs[0][0]
                listener.forward(inputs, outputs)
        finally:
            self._is_deaf = False


def _watch(results: list[Node | None], start: int | None) -> list[Watch]:
    """Leave a watch on each new result, and one more on all the nodes that hide behind them."""
    watches = []
    hidden: list[Node | None] = []
    for node in results:
        watches.append(watch := Watch())
        watch.is_result = True
        # An op may hand back a node that it was given, as a write under `pause()` does.
        if node and node.parents and node.order > (start or 0) and not hasattr(node, "watch"):
            node.watch = watch
            if start is not None or node.op is OUTPUT:
                hidden += node.parents
    if hidden:
        watches.append(inside := Watch())
        inside.is_result = False
    while hidden:
        node = hidden.pop()
        if node and node.parents and node.order > (start or 0) and not hasattr(node, "watch"):
            node.watch = inside
            hidden += node.parents if start is not None else ()
    return watches


def _origin_of_unseen(node: Node, listener: Listener) -> tuple[Origin, bool]:
    """For a node that was recorded before the listener came, and whether it is a call's result."""
    call = node.call
    composed = type(call) is LibraryCall
    inputs = tuple(
        p.order if p and not (composed and p.call is call) else None for p in node.parents
    )
    place = listener.places.at(node.user_call, node.offset)
    log = (node.holder.log if node.holder else None) or UNHELD
    origin = Origin(op_name(node), name_of(node), place, log, node.order, inputs)
    return origin, node.order in call.outputs if type(
        call
    ) is LibraryCall else node.shape is not None
