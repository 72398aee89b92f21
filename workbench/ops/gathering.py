"""Picking entries by index or by condition."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.op import Value
from workbench.core.protocols import implements
from workbench.ops.composing import beside, common_dtype, implements_for_floats, lying_along
from workbench.ops.joining import along


def as_indices(indices: Any, size: int, mode: str) -> Value:
    """Indices into `size` entries, brought into range as `mode` says."""
    casting = "same_kind" if isinstance(indices, Array | np.ndarray) else "unsafe"
    indices = as_array(indices)
    if indices.dtype != np.intp:
        indices = indices.astype(np.intp, casting=casting)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode == "raise" or size == 0:
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


def index_along_axis(a: Value, indices: Value, axis: int) -> tuple[Value, ...]:
    """The index that applies `indices` along `axis`, and keeps the place on the other axes."""
    axis = normalize_axis_index(axis, a.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}.")
    if indices.ndim != a.ndim:
        raise ValueError(f"indices need {a.ndim} axes, as the array has, not {indices.ndim}.")
    return tuple(
        indices if each == axis else lying_along(np.arange(size), each, a.ndim)
        for each, size in enumerate(a.shape)
    )


@implements_for_floats(np.take)
def take(a: Value, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    if axis is None or a.ndim == 0:
        a, axis = a if a.ndim == 1 else a.reshape(a.size), axis or 0
    axis = normalize_axis_index(axis, a.ndim)
    indices = as_indices(indices, a.shape[axis], mode)
    taken = a[along(axis, indices)]
    return taken if indices.ndim else taken.copy()  # a single index would give a view


@implements_for_floats(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    if axis is None:
        arr, axis = np.ravel(arr), 0
    return arr[index_along_axis(arr, indices, axis)]


@implements_for_floats(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Value:
    condition = as_array(condition)
    if condition.ndim != 1:
        raise ValueError(f"The condition must be a vector, not of shape {condition.shape}.")
    return take(beside(condition, a), np.nonzero(condition)[0], axis)


@implements_for_floats(np.extract)
def extract(condition: Any, arr: Any) -> Value:
    return compress(np.ravel(as_array(condition)), arr)


@implements_for_floats(np.choose)
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Value:
    choices, a = list(choices), as_array(a)
    # NumPy chooses among the choices' numbers, which applies `mode` and raises as it would.
    chosen = np.choose(a, list(range(len(choices))), mode=mode)
    shape = np.broadcast_shapes(a.shape, *[as_array(each).shape for each in choices])
    stacked = np.stack(np.broadcast_arrays(*choices), dtype=common_dtype(choices), casting="unsafe")
    grid = np.indices(shape, sparse=True)
    return np.broadcast_to(np.moveaxis(stacked, 0, -1), (*shape, len(choices)))[(*grid, chosen)]


@implements_for_floats(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    if len(condlist) != len(choicelist):
        raise ValueError(f"There are {len(condlist)} conditions for {len(choicelist)} choices.")
    result = as_array(default).astype(common_dtype([*choicelist, default]))
    for condition, choice in reversed(list(zip(map(as_array, condlist), choicelist, strict=True))):
        if condition.dtype != bool:
            raise TypeError(f"Conditions must be boolean, not {condition.dtype}.")
        result = np.where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Value:
    x = beside(condlist, x)
    one_condition = not np.iterable(condlist)
    if one_condition or (x.ndim and not np.iterable(condlist[0])):
        condlist = [condlist]
    conditions = [as_array(each).astype(bool) for each in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise ValueError(f"Expected {len(conditions)} or {len(conditions) + 1} functions.")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif (inside := x[condition]).size:
            result[condition] = piece(inside, *args, **kw)
    return result


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Value, *args: Any, **kwargs: Any) -> Value:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    results = [as_array(func1d(rows[place], *args, **kwargs)) for place in np.ndindex(outer)]
    if not results:
        raise ValueError("apply_along_axis has no rows to apply the function to.")
    first = results[0]
    stacked = np.stack(results, dtype=first.dtype, casting="unsafe").reshape(outer + first.shape)
    own_axes = range(len(outer), stacked.ndim)
    return np.moveaxis(stacked, own_axes, range(axis, axis + first.ndim))
