"""Writing to arrays. A write gives the handle a new value, and leaves recorded ones alone."""

from sys import getrefcount
from typing import Any

import numpy as np

from workbench.core.array import Array, layout_of, raw, storage_of, without_history
from workbench.core.dispatch import (
    Parents,
    as_operand,
    graph_device,
    is_differentiable,
    on_one_device,
    saved_operands,
    unrecorded,
    usable,
)
from workbench.core.errors import ShapeError
from workbench.core.indexing import ADD_AT, GETITEM, IN_PLACE, SETITEM, frozen_index
from workbench.core.modes import active_traces, current_trace, state
from workbench.core.node import Lost, Node
from workbench.core.op import Op, Value
from workbench.core.shadows import EXITS, note_exit
from workbench.core.trees import leaves
from workbench.core.versions import Version
from workbench.core.views import View, in_order


def is_scalar(array: Array) -> bool:
    """Scalars are immutable, as in NumPy: `+=` rebinds the name."""
    return isinstance(array._value, np.generic)


def is_variable_memory(array: Array) -> bool:
    """Whether `array` is a variable or a view of one. Writes to those are never differentiated."""
    return array._storage is not None and array._storage.variable is not None


def setitem(target: Array, index: Any, value: Any) -> None:
    if type(value) is View and value._root is target:
        own_index = _index_of(value)
        if own_index and own_index[0] is index and not value._severed:
            return  # the second half of `x[i] += y`, whose first half already wrote to x
    write(SETITEM, target, index, value)


def write(op: Op, target: Array, index: Any, value: Any) -> None:
    """Run `SETITEM` or `ADD_AT` in place."""
    _write(op, target, frozen_index(index), value)


def add_at(target: Array, index: Any, value: Any) -> None:
    write(ADD_AT, target, index, value)


def overwrite(target: Array, result: Value, casting: Any = "same_kind") -> None:
    """Store `result` as an in-place operator or `out=` does."""
    if result.shape != target.shape:
        raise ShapeError(
            f"A result of shape {result.shape} cannot be stored in place in an array of shape "
            f"{target.shape}. Assign it to the name instead, as in `x = x + y`."
        )
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"Cannot cast a {result.dtype} result to {target.dtype} in place. Make the array with "
            "a dtype that can hold it, or assign to the name instead, as in `x = x + y`."
        )
    if type(target) is View or not isinstance(result, Array) or is_scalar(target):
        _write(SETITEM, target, ..., result)
        return
    if result.dtype != target.dtype:
        result = result.astype(target.dtype)
    if is_scalar(result) or result._value.strides != target._value.strides:
        _write(SETITEM, target, ..., result)  # which keeps the layout that reshapes depend on
    else:
        rebind(target, result._value, result._node)


def rebind(root: Array, value: Value, node: Node | None, is_update: bool = True) -> None:
    """Give a handle a new value. `is_update` is False if a variable has been told already."""
    storage = root._storage
    if storage is not None:
        if storage.variable is not None:
            if is_update:
                storage.variable.written()
            value = without_history(value)
            node = storage.variable.leaf(value)
        if state.recording is not None:
            storage.log = state.recording.log
        storage.version += 1
    root._value, root._node = value, node


def _write(op: Op, target: Array, index: Any, source: Any) -> None:
    if isinstance(target._value, np.generic):
        raise TypeError("A scalar cannot be written to. Make an array of it with wb.array(x).")
    if type(target) is View:
        _check_writable(target)
        if any(step.view == "part" for step, _parameters in in_order(target._steps)):
            _write_to_part(op, target, index, source)
            return
        if not target._root.shape:  # it has no axis that an index could be translated to
            changed = target.copy()
            _write(op, changed, index, source)
            if changed.size:
                _write(SETITEM, target._root, ..., changed.reshape(()))
            return
    source = as_operand(source)
    parent = source._node if isinstance(source, Array) else None
    value = on_one_device((target, source), [target._value, raw(source)])[1]
    root = target
    if type(target) is View:
        root, index = target._root, _index_in_root(target, index)
        target._severed &= state.recording is None
        target._version, target._last_value = -1, None  # let go of the buffer

    # Entries that a write under `pause()` leaves alone still have their history.
    parents: Parents = (root._node, None if state.paused else parent)
    recording = state.suspended if state.paused else state.recording
    if is_variable_memory(root) or not is_differentiable(root._value):
        parents = (None, None)
    elif recording is not None and not (state.paused and type(root._node) is Lost):
        parents = usable(parents, recording)

    recorded = recording is not None and any(parents) and type(parents[0]) is not Lost
    held = recorded and recording is not None and recording.log.open is not None
    # A held tape shows what a constant buffer held before. This reference forces the copy.
    before = parents[0] or (root._value if held else None)
    if trace := current_trace():
        graph_device((root, source))
        value, (index,) = trace.lift_all([root, source])[1], trace.lift_parameters((index,))
        buffer, version = trace.write(op, root, value, index, _is_private_in_a_trace(root)), None
    else:
        buffer, version = _buffer_to_write(root, index)
        IN_PLACE[op](buffer, index, value)

    if recording is not None and recorded:
        # Its rule reads nothing, so only a held tape keeps any values.
        saved = (
            saved_operands(op, (root, source), (before, value), parents, held) if held else parents
        )
        nbytes = 2 * getattr(value, "nbytes", 8) + (0 if version else 2 * buffer.nbytes)
        written = recording.add(op, buffer, (*saved, index), parents, nbytes * held)
        written.value = (version or Version(buffer)) if held else None
        node: Node | None = written
    else:
        node = unrecorded(parents)
        if not is_variable_memory(root):
            for each in leaves((root, source, index)):
                note_exit(EXITS["write"], each)
    storage_of(root).piecewise = True
    rebind(root, buffer, node)
    if active_traces and state.monitor is not None and not trace and not is_variable_memory(root):
        state.monitor.forward(op, (source,), (index,), root)


def _write_to_part(op: Op, target: View, index: Any, source: Any) -> None:
    """Write through `z.real` or `z.imag`, whose entries are halves of the root's."""
    steps = in_order(target._steps)
    at = next(position for position, (step, _) in enumerate(steps) if step.view == "part")
    whole: Value = target._root
    for step, parameters in steps[:at]:
        whole = step(whole, *parameters)
    window = part = steps[at][0](whole).copy("K")
    for step, parameters in steps[at + 1 :]:
        window = step(window, *parameters)
    _write(op, window, index, source)
    setattr(whole, steps[at][0].name, part)


def _check_writable(view: View) -> None:
    for op, _parameters in in_order(view._steps):
        if op.view == "read-only":
            raise ValueError(
                f"The result of {op.name} is a read-only view. Write to a .copy() of it, or to "
                "the array that it was taken from."
            )


def _index_of(view: View) -> tuple[Any, ...]:
    """`(index,)` if the view is just `root[index]`, and otherwise `()`."""
    earlier, op, parameters = view._steps or (None, None, ())
    return parameters if earlier is None and op is GETITEM else ()


def _index_in_root(view: View, index: Any) -> Any:
    """The index that picks from a view's root the entries that `index` picks from the view."""
    root, storage = view._root, view._storage
    if index is ... and (own_index := _index_of(view)):
        return own_index[0]
    if storage.positions is None:
        whole = layout_of(root)
        storage.positions = np.empty_like(whole, dtype=np.intp)
        storage.positions[...] = np.arange(whole.size, like=whole).reshape(root.shape)
    positions = storage.positions
    if trace := current_trace():
        parts = leaves([index, *[parameters for _op, parameters in in_order(view._steps)]])
        if any(hasattr(each, "symbol") for each in parts):  # the data decides where it writes
            positions = trace.lift(positions)
    return np.unravel_index(raw(Array.wrap(view.of(positions)))[index], root.shape)


def _references(root: Array) -> int:
    return getrefcount(root._value)


_HANDLE_ALONE = _references(Array.wrap(np.zeros(1)))


def _is_private_in_a_trace(root: Array) -> bool:
    """Whether only the handle has the traced value, and only that has the real one."""
    if _references(root) > _HANDLE_ALONE or not hasattr(root._value, "concrete"):
        return False
    real = Array.wrap(root._value.concrete)
    return _references(real) == _HANDLE_ALONE + 1 and real._value.base is None


def _buffer_to_write(root: Array, index: Any) -> tuple[Value, Version | None]:
    """The root's own memory if nothing else can see it, and otherwise a copy.

    Nodes, views and exported arrays all hold a reference, so the count is proof. The one other
    holder allowed is the tape's `Version` of the buffer, whose successor is returned too.
    """
    version = getattr(root._node, "value", None)
    if type(version) is not Version or version.array is not root._value:
        version = None
    shared = _references(root) > _HANDLE_ALONE + (version is not None)
    if shared or root._value.base is not None:
        return root._value.copy(order="K"), None
    return root._value, version and version.before_write(index)
