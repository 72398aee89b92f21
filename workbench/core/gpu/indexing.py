"""Indexing a `GpuArray`. CuPy wraps indices that are out of range, and lets any of several writes
to one entry win. Here the first raise and the last write wins, as in NumPy.
"""

import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from workbench.core.gpu.array import (
    GpuArray,
    GpuScalar,
    adopt,
    attach,
    borrowed,
    device_among,
    launch,
    scalar_if_0d,
    with_extent_of,
)
from workbench.core.gpu.runtime import mixed, modules
from workbench.core.op import Value

_BASIC = frozenset({int, slice, NoneType, EllipsisType})
_ATOMIC_DTYPES = "iIlLqQefd"  # all that `cupy.add.at` takes


def extent_within(x: Value, start: int, stop: int) -> tuple[int, int]:
    """Bounds on some integers, which are exact unless they lie in `range(start, stop)`.

    This waits for the device only if the host does not know enough.
    """
    if not isinstance(x, GpuArray):
        return int(x.min()), int(x.max())
    known = x.owner.extent
    if known is not None and start <= known[0] and known[1] < stop:
        return known
    low, high = np.stack([x.min(), x.max()]).tolist()
    return low, high


def lowest(x: Value) -> int:
    """Negative only if an entry is."""
    return extent_within(x, 0, 1 << 64)[0]


def require_within(indices: Value, start: int, size: int, axis: int) -> None:
    for end in extent_within(indices, start, size) if indices.size else ():
        if not start <= end < size:
            raise IndexError(f"index {end} is out of bounds for axis {axis} with size {size}")


def _as_part(part: Any) -> Any:
    if type(part) in _BASIC:
        return part
    if isinstance(part, (np.generic, int)) and np.result_type(part).kind in "iu":
        return int(part)  # which gives a view, where an array would give a copy
    array = adopt(part)
    if not isinstance(array, (GpuArray, np.ndarray)):
        array = np.asarray(part)
        array = array if array.size else array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return int(part.ndim) if type(part) not in _BASIC and part.dtype.kind == "b" else 1


def _checked(x: GpuArray, index: Any) -> tuple[tuple[Any, ...], list[Value]]:
    """The index as a tuple that is in range, and those of its arrays that could repeat an entry."""
    parts = index if type(index) is tuple else (index,)
    if _BASIC.issuperset(map(type, parts)):
        return parts, []
    parts = tuple(map(_as_part, parts))
    spare = x.ndim - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError(f"too many indices for array: array is {x.ndim}-dimensional")
    checked, integers, axis = [], [], 0
    for part in parts:
        taken = spare if part is ... else _axes_taken(part)
        if type(part) in _BASIC:
            checked.append(part)
        elif part.dtype.kind != "b":
            require_within(part, -x.shape[axis], x.shape[axis], axis)
            checked.append(part)
            integers.append(
                part % x.shape[axis] if type(part) is np.ndarray and part.size else part
            )
        elif part.shape != x.shape[axis : axis + taken]:
            raise IndexError(
                f"boolean index of shape {part.shape} did not match indexed array of shape "
                f"{x.shape} from axis {axis}"
            )
        else:  # CuPy would wait for the device to count a mask that the host can count
            checked += part.nonzero() if type(part) is np.ndarray and part.ndim else [part]
        axis += taken
    shapes = [part.shape for part in checked if type(part) not in _BASIC and part.dtype.kind != "b"]
    try:
        count = np.prod(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise IndexError(f"shape mismatch: cannot broadcast indexing arrays {shapes}") from error
    distinct = any(
        part.size == count and (count < 2 or (type(part) is np.ndarray and _is_distinct(part)))
        for part in integers
    )
    has_mask = any(type(part) not in _BASIC and part.dtype.kind == "b" for part in checked)
    return tuple(checked), [] if distinct and not has_mask else integers


def _is_distinct(positions: Value) -> bool:
    return bool(np.unique(positions).size == positions.size)


def _getitem(x: GpuArray, index: Any) -> Value:
    parts = _checked(x, index)[0]
    result = with_extent_of(x, launch(operator.getitem, x, parts))
    return result if result.ndim or any(part is ... for part in parts) else scalar_if_0d(result)


def _as_source(value: Any, x: GpuArray) -> Value:
    """What is to be written to `x`: a number, or an array that does not overlap it."""
    value = adopt(value)
    if not isinstance(value, GpuArray):
        host = np.empty(np.shape(value), x.dtype)
        host[...] = value  # NumPy's own conversion, with its errors
        return borrowed(host, x.device) if host.ndim else host[()]
    return value.copy() if value._array.data.mem is x._array.data.mem else value


def _setitem(x: GpuArray, index: Any, value: Any) -> None:
    if type(x) is GpuScalar:
        raise TypeError("A scalar does not support item assignment.")
    (parts, may_repeat), value = _checked(x, index), _as_source(value, x)
    x.writable()
    mask = parts[0] if len(parts) == 1 and isinstance(parts[0], GpuArray) else None
    if mask is not None and mask.dtype == bool and not value.ndim:  # no need to count the mask
        mask = mask[(..., *[None] * (x.ndim - mask.ndim))]
        launch(modules.cupy.copyto, x, borrowed(value, x.device), "unsafe", mask)
        return
    if may_repeat and value.size > 1:
        value = _last_values(x, parts, value)
    launch(operator.setitem, x, parts, value)
    if index is ... and x.base is None and isinstance(value, GpuArray):
        with_extent_of(value, x)


def _last_values(x: GpuArray, parts: tuple[Any, ...], value: GpuArray) -> Value:
    """For each write, the value of the last one to the same entry. Then any of them may win."""
    latest = np.empty_like(x, np.int64, "C")  # only the entries at `parts` are ever touched
    launch(operator.setitem, latest, parts, -1)
    written = launch(operator.getitem, latest, parts)
    tickets = np.arange(written.size, like=x).reshape(written.shape)
    launch(modules.cupy.maximum.at, latest, parts, tickets)
    values = np.empty_like(written, value.dtype, "C")
    values[...] = value
    return launch(operator.getitem, values.reshape(-1), launch(operator.getitem, latest, parts))


def add_at(x: GpuArray, index: Any, value: Any) -> None:
    """`np.add.at`, for every dtype."""
    if not isinstance(x, GpuArray):
        raise mixed({"cpu", device_among((index, value))})
    parts, value = _checked(x, index)[0], borrowed(value, x.device)
    x.writable()
    if x.dtype.char in _ATOMIC_DTYPES:
        launch(modules.cupy.add.at, x, parts, value)
    elif x.dtype.kind == "c":
        launch(modules.cupy.add.at, x.real, parts, value.real)
        launch(modules.cupy.add.at, x.imag, parts, value.imag)
    else:
        wide = np.empty_like(x, np.int64, "C")  # only the entries at `parts` are ever touched
        launch(operator.setitem, wide, parts, launch(operator.getitem, x, parts))
        launch(modules.cupy.add.at, wide, parts, value)
        launch(operator.setitem, x, parts, launch(operator.getitem, wide, parts))


attach(__getitem__=_getitem, __setitem__=_setitem)
