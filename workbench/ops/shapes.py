"""The same entries in another shape, order, dtype or place."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from workbench.core import devices
from workbench.core.array import layout_of
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements

RESHAPE = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, _out, _x, _shape: g.reshape(_x.shape),
    kind=Kind.MOVEMENT,
    formulas=("{g} in the shape of {x}",),
    view="writable",
)
TRANSPOSE = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, _out, _x, axes: g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),
    kind=Kind.MOVEMENT,
    formulas=("{g} transposed back",),
    view="writable",
)
BROADCAST_TO = Op(
    "broadcast_to",
    np.broadcast_to,
    lambda g, _out, _x, _shape: g,
    kind=Kind.MOVEMENT,
    formulas=("{g}",),
    view="read-only",
)
COPY = Op(
    "copy",
    lambda x, order: np.copy(x, order=order),
    lambda g, _out, _x, _order: g,
    kind=Kind.MOVEMENT,
    formulas=("{g}",),
)
ASTYPE = Op(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda g, _out, _x, _dtype: g,
    kind=Kind.MOVEMENT,
    formulas=("{g} in the dtype of {x}",),
)
TO_DEVICE: Op = Op(
    "to",
    lambda x, _origin, device: devices.move(x, device),
    lambda g, _out, _x, origin, device: TO_DEVICE(g, device, origin),
    kind=Kind.MOVEMENT,
    formulas=("{g} on the device of {x}",),
)


def as_shape(shape: Any) -> tuple[int, ...]:
    """A tuple of Python ints, which no later write to a list or array can change."""
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))


@implements(np.reshape)
def reshape(a: Value, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    shape = as_shape(shape)
    if order not in ("C", "F", "A"):
        raise ValueError(f"order must be 'C', 'F' or 'A', not {order!r}.")
    if copy is False:
        np.reshape(layout_of(a), shape, order=order, copy=False)  # type: ignore[call-overload]
    if order == "F" or (order == "A" and np.isfortran(layout_of(a))):
        result = RESHAPE(a.T, shape[::-1]).T
    else:
        result = RESHAPE(a, shape)
    return np.copy(result) if copy else result


@implements(np.ravel)
def ravel(a: Value, order: str = "C") -> Value:
    if order == "K":
        strides = layout_of(a).strides
        return ravel(a.transpose(sorted(range(a.ndim), key=lambda axis: -abs(strides[axis]))))
    if order == "F" or (order == "A" and np.isfortran(layout_of(a))):
        a = a.T
    # Unlike `reshape`, it is a view only of a contiguous array.
    contiguous = a.flags.c_contiguous and not isinstance(layout_of(a), np.generic)
    return RESHAPE(a if contiguous else COPY(a, "C"), (a.size,))


@implements(np.transpose)
def transpose(a: Value, axes: Any = None) -> Value:
    if axes is None:
        return TRANSPOSE(a, tuple(range(a.ndim - 1, -1, -1)))
    return TRANSPOSE(a, normalize_axis_tuple(axes, a.ndim))


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes = list(range(a.ndim))
    axes[first], axes[second] = second, first
    return TRANSPOSE(a, tuple(axes))


@implements(np.moveaxis)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    # Move the axes of an empty array whose sizes are the axes' own numbers, and read them off.
    numbered = np.empty(tuple(range(a.ndim)), bool)
    return TRANSPOSE(a, np.moveaxis(numbered, source, destination).shape)


@implements(np.expand_dims)
def expand_dims(a: Value, axis: Any) -> Value:
    return RESHAPE(a, np.expand_dims(layout_of(a), axis).shape)


@implements(np.squeeze)
def squeeze(a: Value, axis: Any = None) -> Value:
    return RESHAPE(a, np.squeeze(layout_of(a), axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: Any, subok: bool = False) -> Value:  # noqa: ARG001
    return BROADCAST_TO(array, as_shape(shape))


@implements(np.copy)
def copy(a: Value, order: str = "K", subok: bool = False) -> Value:  # noqa: ARG001
    return COPY(a, order)


@implements(np.astype)
def astype(x: Value, dtype: Any, /, *, copy: bool = True) -> Value:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise NotImplementedError(f"dtype {dtype}")
    return ASTYPE(x, dtype) if copy or dtype != x.dtype else x
