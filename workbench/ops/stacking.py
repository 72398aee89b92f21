"""Giving arrays matching axes, and putting them together."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.op import Value
from workbench.core.protocols import implements
from workbench.ops.composing import implements_for_floats, lying_along, numbered


def with_ndim(data: Any, ndim: int) -> Value:
    """`data` with axes of size 1 put in front, until it has at least `ndim`."""
    a = as_array(data)
    return a if a.ndim >= ndim else a[(None,) * (ndim - a.ndim)]


def _with_depth(data: Any) -> Value:
    a = with_ndim(data, 2)
    return a[:, :, None] if a.ndim == 2 else a


def _declare_at_least(function: Any, widen: Any) -> None:
    @implements(function)
    def at_least(*arys: Any) -> Any:
        return widen(arys[0]) if len(arys) == 1 else tuple(map(widen, arys))


_declare_at_least(np.atleast_1d, lambda a: with_ndim(a, 1))
_declare_at_least(np.atleast_2d, lambda a: with_ndim(a, 2))
_declare_at_least(np.atleast_3d, _with_depth)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    parts = [with_ndim(each, 1) for each in tup]
    return np.concatenate(parts, min(1, parts[0].ndim - 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    return np.concatenate([with_ndim(each, 2) for each in tup], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Value:
    return np.concatenate([_with_depth(each) for each in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Value:
    columns = [a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(as_array, tup)]
    return np.concatenate(columns, 1)


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists go, and the most axes that any array in them has."""
    if isinstance(blocks, tuple):
        raise TypeError("np.block arranges its blocks by lists. Replace the tuple with a list.")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    depths = [_nesting(each) for each in blocks]
    if len({depth for depth, _ndim in depths}) != 1:
        raise ValueError("The lists given to np.block must be equally deep, and none may be empty.")
    return depths[0][0] + 1, max(ndim for _depth, ndim in depths)


@implements(np.block)
def block(arrays: Any) -> Value:
    depth, ndim = _nesting(arrays)

    def join(blocks: Any, axis: int) -> Value:
        if axis == 0:
            return with_ndim(blocks, max(depth, ndim))
        return np.concatenate([join(each, axis + 1) for each in blocks], axis)

    return join(arrays, -depth) if depth else np.copy(arrays)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Value:
    return np.concatenate([arr, values], axis)


@implements_for_floats(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Value:
    arr = as_array(arr)
    values = as_array(values).astype(arr.dtype, copy=False)
    entries = np.concatenate([arr, values], None)
    old, new = numbered(entries, *arr.shape), numbered(entries, *values.shape) + arr.size
    return entries[np.insert(old, obj, new, axis)]


@implements_for_floats(np.delete)
def delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    count = arr.size if axis is None else np.size(arr, axis)
    return np.take(arr, np.delete(numbered(arr, count), obj), axis)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:  # noqa: ARG001
    arrays = [as_array(each) for each in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple([a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays])


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [lying_along(as_array(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    full = grids if sparse else broadcast_arrays(*grids)
    return tuple([grid.copy() if copy else grid for grid in full])
