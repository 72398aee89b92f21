"""`reduce`, `accumulate`, `reduceat` and `at` of the ufuncs for which they have a gradient."""

import functools
from typing import Any

import numpy as np

from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Value
from workbench.core.protocols import UFUNCS, one_call
from workbench.core.writes import add_at
from workbench.ops.composing import (
    beside,
    for_floats,
    kept_shape,
    merged_first,
    numbered,
    resized,
    without_gradient,
)
from workbench.ops.declare import axes_of
from workbench.ops.in_place import into_any_array, write_flat
from workbench.ops.joining import along

# These give the same result however their operands are grouped.
_ASSOCIATIVE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin),
    *(np.logaddexp, np.logaddexp2, np.hypot),
)
# These undo an associative one: a - b - c is a - (b + c).
_UNDOES: dict[Any, Any] = {np.subtract: np.add, np.divide: np.multiply}
_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}
_RUNNING: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _fold(ufunc: Any, rows: Value) -> Value:
    """Combine the rows in halves, so that the number of ops is logarithmic."""
    if ufunc in _UNDOES and len(rows) > 1:
        return ufunc(rows[0], _UNDOES[ufunc].reduce(rows[1:]))
    while len(rows) > 1:
        half = len(rows) // 2
        rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return rows[0].copy()


def _reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    array = as_array(array)
    array = array if dtype is None else array.astype(dtype, copy=False)
    if ufunc in _REDUCTIONS:
        result = _REDUCTIONS[ufunc](array, axis, keepdims=keepdims, initial=initial, where=where)
        return result.astype(array.dtype, copy=False)
    axes, start = axes_of(array, axis), ufunc.identity if initial is None else initial
    if ufunc in _UNDOES and len(axes) > 1:
        raise ValueError(f"The order matters to {ufunc.__name__}, so it reduces one axis at most.")
    if where is not True:
        if start is None:
            raise ValueError(f"{ufunc.__name__}.reduce needs `initial` when it is given `where`.")
        neutral = _UNDOES.get(ufunc, ufunc).identity
        array = np.where(where, array, np.nan if neutral is None else float(neutral))
    rows = merged_first(array, axes)
    if start is not None:
        first = np.full_like(rows, start, shape=resized(rows.shape, 0, 1))
        rows = np.concatenate([first, rows])
    if not len(rows):
        raise ValueError(f"{ufunc.__name__}.reduce needs `initial` to reduce an empty axis.")
    result = _fold(ufunc, rows)
    return result.reshape(kept_shape(array, axes)) if keepdims else result


def _scan(ufunc: Any, rows: Value) -> Value:
    """The running results. Those of neighbouring pairs give every second one."""
    if ufunc in _UNDOES:
        return np.concatenate([rows[:1], ufunc(rows[:1], _UNDOES[ufunc].accumulate(rows[1:]))])
    result = np.copy(rows)
    if len(rows) > 1:
        odd = _scan(ufunc, ufunc(rows[:-1:2], rows[1::2]))
        result[1::2] = odd
        result[2::2] = ufunc(odd[: (len(rows) - 1) // 2], rows[2::2])
    return result


def _only_axis(array: Value, axis: Any) -> int:
    axes = axes_of(array, axis)
    if len(axes) != 1:
        raise ValueError(f"Expected one axis, but {axis} names {len(axes)} of shape {array.shape}.")
    return axes[0]


def _accumulate(ufunc: Any, array: Value, axis: Any = 0, dtype: Any = None) -> Value:
    axis = _only_axis(array, axis)
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](array, axis, dtype)
    array = array if dtype is None else array.astype(dtype, copy=False)
    return np.swapaxes(_scan(ufunc, np.swapaxes(array, axis, 0)), 0, axis)


def _add_reduceat(array: Value, indices: Any, axis: Any = 0, dtype: Any = None) -> Value:
    axis = _only_axis(array, axis)
    size = array.shape[axis]
    # NumPy checks the indices, and counts the entries of each segment.
    lengths = without_gradient(np.add.reduceat, np.ones_like(numbered(array, size)), indices)
    segment = np.repeat(numbered(array, len(lengths)), lengths)
    shifts = as_array(indices).astype(np.intp) - (np.cumsum(lengths) - lengths)
    entries = np.take(array, numbered(array, len(segment)) + shifts[segment], axis)
    sums: Value = np.zeros_like(array, dtype, shape=resized(array.shape, axis, len(lengths)))
    add_at(sums, along(axis, segment), entries.astype(sums.dtype, copy=False))
    return sums


def _at(ufunc: Any, a: Value, indices: Any, b: Any) -> None:
    b = as_operand(b)
    if ufunc is np.add:
        return add_at(a, indices, b)
    if ufunc is np.subtract and a.dtype.kind in "fc":
        return add_at(a, indices, -1.0 * b)
    positions = numbered(a, *a.shape)[indices]
    values = np.ravel(np.broadcast_to(as_array(b), positions.shape))
    order = np.argsort(positions, None, "stable")
    positions, values = np.take(positions, order), beside(a, values)[order]
    # Combine each value with those before it for the same position, doubling the reach each time.
    reach = 1
    while reach < len(values):
        combined = _UNDOES.get(ufunc, ufunc)(values[:-reach], values[reach:])
        same = positions[:-reach] == positions[reach:]
        values = np.concatenate([values[:reach], np.where(same, combined, values[reach:])])
        reach *= 2
    # The last write to a position wins, and that one has all of its values.
    return write_flat(a, positions, ufunc(np.take(a, positions), values))


def _declare(ufunc: Any, method: str, function: Any, guard: Any) -> None:
    guarded = guard(getattr(ufunc, method), function)
    UFUNCS[ufunc, method] = one_call(guarded, f"{ufunc.__name__}.{method}")


for _ufunc in (*_ASSOCIATIVE, *_UNDOES):
    _declare(_ufunc, "reduce", functools.partial(_reduce, _ufunc), for_floats)
    _declare(_ufunc, "accumulate", functools.partial(_accumulate, _ufunc), for_floats)
    _declare(_ufunc, "at", functools.partial(_at, _ufunc), into_any_array)
_declare(np.add, "reduceat", _add_reduceat, for_floats)
