"""Views: arrays that follow the array they were taken from, as NumPy's do."""

from typing import Any, TypeAlias

from workbench.core.array import Array, Storage, raw, storage_of
from workbench.core.dispatch import observed, unrecorded, usable
from workbench.core.modes import Scope, active_traces, state
from workbench.core.node import Lost, Node
from workbench.core.op import Op, Value
from workbench.core.recording import Recording

# The ops that lead from a root to a view, as a linked list: (earlier steps, op, parameters).
Steps: TypeAlias = "tuple[Steps, Op, tuple[Any, ...]] | None"


class View(Array):
    """Remembers how it was taken from its root, and takes itself again after the root changes."""

    __slots__ = ("_last_node", "_last_value", "_root", "_severed", "_steps", "_version")

    _root: Array
    _steps: Steps
    _storage: Storage  # the root's
    _version: int
    _last_value: Value
    _last_node: Node | None
    _severed: bool  # taken while recording was off, so it does not follow the root's history

    @property
    def _value(self) -> Value:
        if self._version != self._storage.version:
            self._catch_up()
        return self._last_value

    @property
    def _node(self) -> Node | None:  # type: ignore[override]
        if self._version != self._storage.version:
            self._catch_up()
        return self._last_node

    @property
    def _variable(self) -> None:
        return None

    def _catch_up(self) -> None:
        fresh = self._root
        follows = not self._severed and type(fresh._node) is not Lost
        with Scope(follows and (state.recording or Recording(self._storage.log))):
            for op, parameters in in_order(self._steps):
                fresh = take_view(op, fresh, parameters)
        self._last_value = fresh._value
        if not self._severed:
            self._last_node = fresh._node if follows else self._root._node
        self._version = self._storage.version

    def of(self, whole: Value) -> Value:
        """The same view of another raw array of the root's shape."""
        for op, parameters in in_order(self._steps):
            whole = op.forward(whole, *parameters)
        return whole


def in_order(steps: Steps) -> list[tuple[Op, tuple[Any, ...]]]:
    found = []
    while steps is not None:
        steps, op, parameters = steps
        found.append((op, parameters))
    return found[::-1]


def take_view(op: Op, array: Array, parameters: tuple[Any, ...], depth: int = 2) -> Array:
    """Run an op whose result is a view whenever NumPy's is."""
    storage, parent = array._storage, array._node
    piecewise = storage is not None and storage.piecewise
    # Whether a reshape can be a view depends on the strides, so go back to the real ones.
    source = array.of(raw(array._root)) if piecewise and type(array) is View else array._value
    if active_traces and (trace := state.trace) is not None:
        (source,) = trace.lift_all([array if source is array._value else source])
        parameters = trace.lift_parameters(parameters)
        value = trace.run(op, [source], parameters)
        base, memory = value.base, source.concrete
    else:
        value = op.forward(source, *parameters)
        base, memory = value.base, source
    shares_memory = base is not None and (base is memory or base is memory.base)

    kept = source
    if storage is not None and piecewise and storage.variable is None:
        # Nothing recorded may point into the buffer, or its next write would have to copy it all.
        kept = parent
        if shares_memory and 2 * value.size <= source.size:
            value = value.copy(order="K")

    recording, node = state.recording, None
    if parent is not None:
        if recording is None:
            node = unrecorded((parent,))
        elif type(parent) is not Lost or any(usable((parent,), recording)):
            nbytes = value.nbytes if kept is parent else value.nbytes + source.nbytes
            node = recording.add(op, value, (kept, *parameters), (parent,), nbytes, depth)
    result = (
        new_view(array, op, parameters, value, node) if shares_memory else Array.wrap(value, node)
    )
    if node is None or active_traces:
        return observed(op, (array,), parameters, result)  # type: ignore[no-any-return]
    return result


def new_view(
    array: Array, op: Op, parameters: tuple[Any, ...], value: Value, node: Node | None
) -> View:
    view = View()
    view._severed = state.recording is None and array._node is not None
    if type(array) is View:
        view._root = array._root
        view._steps = (array._steps, op, parameters)
        view._severed |= array._severed
    else:
        view._root = array
        view._steps = (None, op, parameters)
    storage = view._storage = storage_of(array)
    view._version = storage.version
    view._last_value = value
    view._last_node = node
    return view
