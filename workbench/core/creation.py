"""Making and naming arrays."""

import sys
import weakref
from typing import Any, TypeVar

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw, storage_of
from workbench.core.dispatch import as_array, contains_array, contains_traced_float
from workbench.core.gpu import runtime
from workbench.core.memory import MARKED
from workbench.core.modes import current_trace, state
from workbench.core.names import assigned_name
from workbench.core.node import CONSTANT, Lost
from workbench.core.op import Value
from workbench.core.protocols import one_call
from workbench.core.shadows import EXITS, note_exit
from workbench.core.sites import Call, user_frame
from workbench.core.sparse import SparseArray, is_sparse
from workbench.core.tape import is_tensor, torch_finder
from workbench.core.trees import map_leaves, map_with_path, path_name
from workbench.core.variables import Variable

Marked = TypeVar("Marked")
_DLPACK_CUDA = 2

# Constants have no node to carry a name, so it goes by the identity of their value.
constant_names: dict[int, str] = {}


def _copy_of(data: Any, dtype: Any, device: str | None) -> Value:
    """A raw numeric array that nobody else has."""
    if hasattr(data, "__dlpack__") and not (hasattr(data, "__array__") or devices.on_gpu(data)):
        on_a_gpu = data.__dlpack_device__()[0] == _DLPACK_CUDA
        data = (runtime.modules.cupy if on_a_gpu else np).from_dlpack(data)
    data = devices.adopt(data)
    if dtype is not None and not hasattr(data, "strides") and not contains_traced_float(data):
        data = np.asarray(data, dtype)
    value = raw(np.copy(as_array(data)))
    if dtype is not None:
        value = raw(as_array(value.astype(dtype, copy=False)))
    device = device or devices.default.device
    return devices.move(value, devices.resolve(device)) if device else value


@one_call
def array(
    data: Any, dtype: Any = None, *, device: str | None = None, name: str | None = None
) -> Array:
    """A `wb.Array` that holds a copy of `data`. Tracked arrays in `data` keep their history."""
    if is_sparse(data):
        return SparseArray(data, dtype, device)
    if contains_array(data):
        result: Value = np.copy(data) if isinstance(data, Array) else as_array(data)
        if dtype is not None:
            result = result.astype(dtype, copy=False)
        if device := device or devices.default.device:
            result = result.to(device)
    else:
        result = Array.wrap(_copy_of(data, dtype, device))
    if name is not None:
        mark(result, name)
    return result  # type: ignore[no-any-return]


def variable(
    data: Any,
    dtype: Any = None,
    *,
    device: str | None = None,
    name: str | None = None,
    grad_req: str = "write",
) -> Array:
    """An array that wants a gradient. It holds a copy of `data`; integers become float64."""
    if is_sparse(data):
        raise TypeError("A sparse matrix can only be a constant. Use wb.array, or its .toarray().")
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError(
            f"A variable needs a float or complex dtype to have a gradient, not {np.dtype(dtype)}. "
            "Leave dtype out, or use wb.array for a constant."
        )
    if contains_array(data):
        data = as_array(map_leaves(lambda x: x.detach() if isinstance(x, Array) else x, data))
        note_exit(EXITS["call"], data)  # a replay cannot follow a value into a new variable
    value = _copy_of(data, dtype, device)
    if value.dtype.kind not in "fc":
        value = value.astype(np.float64)
    frame = user_frame(sys._getframe(1))
    record = Variable(name and _checked(name), grad_req, Call(frame.f_code), frame.f_lasti)
    result = Array.wrap(value, record.leaf(value))
    storage_of(result).variable = record
    return result


def variables(tree: Any) -> Any:
    """A variable for each leaf of nested tuples, lists and dicts, named by its key."""
    frame = user_frame(sys._getframe(1))

    def named(path: tuple[Any, ...], data: Any) -> Array:
        if path and not isinstance(path[0], str):  # a position alone would make a poor name
            site = (frame.f_code, frame.f_lasti)
            whole = assigned_name(*site)
            unpacked = isinstance(tree, (list, tuple)) and assigned_name(*site, path[0], len(tree))
            path = (whole, *path) if whole or not unpacked else (unpacked, *path[1:])
        return variable(data, name=path_name(tuple(key for key in path if key is not None)) or None)

    return map_with_path(named, tree)


def mark(x: Marked, name: str) -> Marked:
    """Name `x` and keep its gradient, without cutting the graph. Returns `x`."""
    _checked(name)
    if is_tensor(x):
        return torch_finder().marked(x, name)  # type: ignore[no-any-return]
    node = x._node if isinstance(x, Array) else None
    if trace := current_trace():
        trace.mark(x, name)
    elif state.monitor is not None:
        state.monitor.marked(x, name)
    if isinstance(x, Array) and x._variable is not None:
        x._variable.name = name
    elif node is not None and type(node) is not Lost:
        node.name = name
        if node.holder is None:
            node.holder = MARKED
        elif node.holder.log is not None:
            node.holder.marked.append(node)
            node.holder.log.changed("op")
    elif node is None and not is_sparse(x):
        _name_constant(as_array(x), name)
    return x


def _name_constant(constant: Value, name: str) -> None:
    if current_trace():
        return
    value = constant._value if isinstance(constant, Array) else np.copy(constant)
    if not isinstance(value, np.generic):
        constant_names[id(value)] = name
        weakref.finalize(value, constant_names.pop, id(value), None)
    recording = state.recording
    if recording is not None and recording.log.open is not None:
        recording.add(CONSTANT, value, (), (), value.nbytes).name = name


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A name must be a string, not {type(name).__name__}.")
    return name
