"""NumPy's functions for tensors, in terms of assignments and views."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from workbench.codegen import scalar
from workbench.codegen.scalar import Unsupported, common_dtype
from workbench.codegen.tensor import FUNCTIONS, Tensor, count_along, defines
from workbench.ops.joining import along

_LONGEST_UNROLLED = 16


def _any_tensor(*values: Any) -> Tensor:
    return next(each for each in values if type(each) is Tensor)


def _as_a_view(function: Any, x: Tensor, *args: Any, **options: Any) -> Tensor:
    return x.through(lambda stand_in: function(stand_in, *args, **options))


for _view in (np.broadcast_to, np.expand_dims, np.squeeze, np.moveaxis, np.swapaxes, np.transpose):
    FUNCTIONS[_view] = functools.partial(_as_a_view, _view)
FUNCTIONS[sliding_window_view] = functools.partial(_as_a_view, sliding_window_view)
FUNCTIONS.update({np.copy: Tensor.copy, np.reshape: Tensor.reshape, np.real: lambda x: x})


@defines(np.where)
def where(condition: Any, x: Any, y: Any) -> Tensor:
    return _any_tensor(condition, x, y).entrywise(scalar.select, condition, x, y)


@defines(np.clip)
def clip(x: Tensor, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


@defines(np.empty_like)
def empty_like(x: Tensor, dtype: Any = None, order: str = "K", shape: Any = None) -> Tensor:
    shape = x.shape if shape is None else tuple(shape)
    follows = order == "K" and len(shape) == x.ndim and 0 not in x.view.squeezed().strides
    return x.empty(shape, dtype, x.view.order if follows else None)


@defines(np.full_like)
def full_like(x: Tensor, value: Any, **options: Any) -> Tensor:
    return empty_like(x, **options).store(value)  # type: ignore[no-any-return]


FUNCTIONS[np.zeros_like] = functools.partial(full_like, value=0)
FUNCTIONS[np.ones_like] = functools.partial(full_like, value=1)


@defines(np.concatenate)
def concatenate(parts: list[Any], axis: int = 0) -> Tensor:
    tensors = list(map(_any_tensor(*parts).lift, parts))
    shape = list(tensors[0].shape)
    shape[axis] = sum(part.shape[axis] for part in tensors)
    result, start = tensors[0].empty(tuple(shape), common_dtype(*tensors)), 0
    for part in tensors:
        result[along(axis % len(shape), slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return result


@defines(np.stack)
def stack(parts: list[Any], axis: int = 0) -> Any:
    return concatenate([np.expand_dims(_any_tensor(*parts).lift(x), axis) for x in parts], axis)


@defines(np.roll)
def roll(x: Tensor, shift: Any, axis: Any) -> Tensor:
    for places, each in zip(shift, normalize_axis_tuple(axis, x.ndim, "", True), strict=True):
        cut = -places % x.shape[each]
        x = concatenate([x[along(each, slice(cut, None))], x[along(each, slice(cut))]], each)
    return x


@defines(np.pad)
def pad(x: Tensor, widths: Any, constant_values: Any = 0) -> Tensor:
    sizes = list(zip(x.shape, widths, strict=True))
    result = x.empty(tuple([size + sum(around) for size, around in sizes])).store(constant_values)
    result[tuple([slice(before, before + size) for size, (before, _after) in sizes])] = x
    return result


# Reductions


def _total(ufunc: Any) -> Any:
    def reduce(
        x: Tensor, axis: Any = None, dtype: Any = None, _out: None = None, keepdims: bool = False
    ) -> Tensor:
        dtype = ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype
        x = x.astype(dtype, copy=False)
        if ufunc is np.add and dtype.kind == "f" and count_along(x, axis) == 1:
            x = x + 0.0  # NumPy starts from it, which makes -0.0 positive
        return x.reduce(ufunc, ufunc.identity, axis, keepdims, dtype)

    return reduce


def _extreme(ufunc: Any, dtype: Any = None) -> Any:
    def reduce(x: Tensor, axis: Any = None, _out: None = None, keepdims: bool = False) -> Tensor:
        x = x.astype(dtype or x.dtype, copy=False)
        if isinstance(x.view.buffer.constant, np.generic) and axis in (None, tuple(range(x.ndim))):
            return x.lift(x.view.buffer.constant).reshape((1,) * x.ndim * keepdims)
        if x.dtype.kind in "iu":
            limits: Any = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        else:
            limits = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
        return x.reduce(ufunc, limits[ufunc is np.minimum], axis, keepdims, x.dtype)

    return reduce


FUNCTIONS.update({np.sum: _total(np.add), np.prod: _total(np.multiply)})
FUNCTIONS.update({np.max: _extreme(np.maximum), np.any: _extreme(np.maximum, bool)})
FUNCTIONS.update({np.min: _extreme(np.minimum), np.all: _extreme(np.minimum, bool)})


@defines(np.mean)
def mean(
    x: Tensor, axis: Any = None, dtype: Any = None, _out: None = None, keepdims: bool = False
) -> Any:
    dtype = dtype or (x.dtype if x.dtype.kind == "f" else np.float64)
    return x.sum(axis, dtype, None, keepdims) / count_along(x, axis)


@defines(np.var)
def var(x: Tensor, axis: Any, _dtype: None, _out: None, ddof: float, keepdims: bool) -> Any:
    deviations = x - x.mean(axis, keepdims=True)
    count = max(count_along(x, axis) - float(ddof), 0)
    return (deviations * deviations).sum(axis, keepdims=keepdims) / count


FUNCTIONS[np.std] = lambda *args: np.sqrt(var(*args))


def _position_of(extreme: Any) -> Any:
    def find(x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is None:
            return find(x.reshape(-1), 0).reshape((1,) * x.ndim * keepdims)
        count = x.shape[axis]
        positions = np.arange(count, dtype=np.int32 if count < 2**31 else np.intp).reshape(
            -1, *[1] * (x.ndim - 1 - axis % x.ndim)
        )
        found = (x == extreme(x, axis, keepdims=True)) | (x != x)
        return where(found, positions, count - 1).min(axis, keepdims=keepdims).astype(np.intp)

    return find


FUNCTIONS.update({np.argmax: _position_of(np.max), np.argmin: _position_of(np.min)})


@defines(np.cumsum)
def cumsum(x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] > _LONGEST_UNROLLED or x.dtype.kind != "f":
        raise Unsupported("a long running sum cannot be vectorised")
    result = x.copy()
    for step in range(1, x.shape[axis]):
        result[along(axis, step)] += result[along(axis, step - 1)]
    return result
