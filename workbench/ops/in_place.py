"""NumPy's functions that write into their first argument."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Value
from workbench.core.protocols import implements, store
from workbench.core.trees import map_leaves
from workbench.ops.composing import numbered
from workbench.ops.gathering import as_indices, index_along_axis


def _as_plain(value: Any) -> Any:
    """An argument that is bound for a plain array. `store` refuses it if it is tracked."""
    return store(np.empty(value.shape, value.dtype), value) if isinstance(value, Array) else value


def into_any_array(numpy_function: Any, function: Callable[..., None]) -> Callable[..., None]:
    """`function`, but NumPy's own where the array to be written to is a plain one."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> None:
        target = args[0] if args else kwargs.get(function.__code__.co_varnames[0])
        if isinstance(target, Array):
            function(*args, **kwargs)
        else:
            args, kwargs = map_leaves(_as_plain, (args, kwargs))
            numpy_function(*args, **kwargs)

    return call


def _writes(numpy_function: Any) -> Callable[..., Any]:
    return lambda function: implements(numpy_function)(into_any_array(numpy_function, function))


def write_flat(a: Value, positions: Value, values: Value) -> None:
    """`a.flat[positions] = values`, with the values repeated as needed."""
    if not (values.size and positions.size):
        return
    values = np.resize(values, positions.shape) if values.size > 1 else values.reshape(())
    if a.ndim == 0:
        row = a.reshape(1).copy()
        row[positions] = values
        a[...] = row[0]
    elif a.ndim == 1:
        a[positions] = values
    else:  # an index into the first axis is checked, and may be negative
        row, rest = np.divmod(positions, max(a.size // max(len(a), 1), 1))
        a[(row, *np.unravel_index(rest, a.shape[1:]))] = values


def _flat_mask(a: Value, mask: Any) -> Value:
    mask = as_array(mask)
    if mask.size != a.size:
        raise ValueError(f"The mask has {mask.size} entries, but the array has {a.size}.")
    return np.flatnonzero(mask)


@_writes(np.copyto)
def copyto(dst: Value, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = as_operand(src)
    # NumPy checks the cast on one entry. A Python number goes as it is, for its dtype is weak.
    probe = np.zeros((), src.dtype) if hasattr(src, "dtype") else src
    np.copyto(np.empty((), dst.dtype), probe, casting)
    src = as_array(src)
    if where is True:
        dst[...] = src.astype(dst.dtype, copy=False)
    else:
        chosen = np.broadcast_to(as_array(where).astype(bool, casting="safe"), dst.shape)
        dst[chosen] = np.broadcast_to(src, dst.shape)[chosen]


@_writes(np.put)
def put(a: Value, ind: Any, v: Any, mode: str = "raise") -> None:
    write_flat(a, np.ravel(as_indices(ind, a.size, mode)), as_array(v))


@_writes(np.putmask)
def putmask(a: Value, /, mask: Any, values: Any) -> None:
    positions, values = _flat_mask(a, mask), as_array(values)
    if values.size:
        write_flat(a, positions, np.take(values, positions, mode="wrap"))


@_writes(np.place)
def place(arr: Value, mask: Any, vals: Any) -> None:
    positions, vals = _flat_mask(arr, mask), as_array(vals)
    if positions.size and not vals.size:
        raise ValueError("np.place was given no values to put in the array.")
    write_flat(arr, positions, vals)


@_writes(np.put_along_axis)
def put_along_axis(arr: Value, indices: Value, values: Any, axis: int | None) -> None:
    if axis is not None:
        arr[index_along_axis(arr, indices, axis)] = values
    else:
        (positions,) = index_along_axis(numbered(arr, 0), indices, 0)
        write_flat(arr, positions, np.full_like(arr, values, shape=positions.shape))


@_writes(np.fill_diagonal)
def fill_diagonal(a: Value, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"Expected a matrix, or axes of equal size, not shape {a.shape}.")
    columns = a.shape[1]
    end = a.size if wrap or a.ndim > 2 else min(a.size, columns * columns)
    step = sum(columns**power for power in range(a.ndim))
    write_flat(a, np.arange(0, end, step), as_array(val))
