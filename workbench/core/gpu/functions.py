"""NumPy's functions and array methods on `GpuArray`s.

Most are CuPy's function of the same name. Those written out here are ones that CuPy lacks, that
take other options there, that differ silently, or that would wait for the device.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.gpu.array import (
    GpuArray,
    GpuScalar,
    adopt,
    attach,
    borrowed,
    device_among,
    launch,
    missing,
    phantom,
    scalar_if_0d,
    with_extent_of,
)
from workbench.core.gpu.indexing import extent_within
from workbench.core.gpu.runtime import modules, run
from workbench.core.gpu.ufuncs import elementwise
from workbench.core.numpy_calls import LAYOUT_ONLY
from workbench.core.op import Value
from workbench.core.trees import map_leaves

Function = TypeVar("Function", bound=Callable[..., Any])

_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# NumPy's names for the parameters that take data. CuPy accepts no list or number for those.
_DATA = {"a", "b", "v", "x", "y", "x1", "x2", "ar1", "ar2", "arr", "element", "test_elements"}
_DATA |= {"condition", "weights", "sorter", "xp", "fp"}
# These return an array even if it has no axes.
_NEVER_SCALAR = {np.broadcast_to, np.expand_dims, np.roll, np.tile, np.resize, np.pad}
_CONVOLVED_AT_ONCE = 1 << 24  # products


def replaces(*numpy_functions: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        _FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return function

    return declare


def _array_function(self: GpuArray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not all(issubclass(each, (GpuArray, np.ndarray, modules.cupy.ndarray)) for each in types):
        return NotImplemented
    if function is np.arange:  # called with `like=`
        return _arange(self.device, *args, **kwargs)
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **kwargs)
    if function in LAYOUT_ONLY or function in (np.shape, np.ndim):
        args, kwargs = map_leaves(_layout, (args, kwargs))
        return function(*args, **kwargs)
    return by_name(function, *args, **kwargs)


def _layout(x: Any) -> Any:
    return phantom(x, strided=False) if isinstance(x, GpuArray) else x


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def by_name(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """CuPy's function of the same name. Options go by keyword, for it orders some differently."""
    path = [*function.__module__.split(".")[1:], function.__name__]
    name = ".".join(["np", *path])
    theirs = functools.reduce(lambda owner, part: getattr(owner, part, None), path, modules.cupy)
    if theirs is None:
        raise missing(name)
    device = device_among((*args, *kwargs.values()))
    ours, offered = _signature(function), _signature(theirs)
    if ours and offered and not any(p.kind is p.VAR_POSITIONAL for p in ours.parameters.values()):
        given, args, kwargs = ours.bind(*args, **kwargs).arguments, (), {}
        for key, value in given.items():
            parameter = ours.parameters[key]
            if key in _DATA and value is not None:
                value = borrowed(value, device)
            if parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= value
            elif parameter.default is parameter.empty:
                args += (value,)
            elif type(value) is not type(parameter.default) or value != parameter.default:
                if key not in offered.parameters or key == "out":
                    raise missing(f"{name} with `{key}`")
                kwargs[key] = value
    result = launch(theirs, *args, **kwargs)
    return result if function in _NEVER_SCALAR else scalar_if_0d(result)


# Methods


def _method(function: Function) -> Function:
    """Declare a method, and NumPy's function of the same name if it has one."""
    name = function.__name__.lstrip("_")
    setattr(GpuArray, name, function)
    if hasattr(np, name):
        _FUNCTIONS.setdefault(getattr(np, name), function)
    return function


def _like(x: GpuArray, result: GpuArray) -> Value:
    """A scalar stays one when it is reshaped, copied or cast."""
    result = with_extent_of(x, result)
    return scalar_if_0d(result) if type(x) is GpuScalar else result


def _declare_rearranging(name: str) -> None:
    def method(a: GpuArray, *args: Any, **options: Any) -> Value:
        return _like(a, launch(getattr(modules.cupy.ndarray, name), a, *args, **options))

    method.__name__ = name
    _method(method)


def _declare_reduction(name: str, *order: str, neutral: Any = None, pairwise: Any = None) -> None:
    """`order` is that of NumPy's positional options. CuPy has neither `where` nor `initial`."""

    def method(a: Value, *args: Any, initial: Any = None, where: Any = True, **given: Any) -> Any:
        options = dict(zip(order, args, strict=False), **given)
        unknown = options.keys() - {*order} or options.pop("out", None) is not None
        if unknown or (pairwise is None and (where is not True or initial is not None)):
            raise missing(f"np.{name} with these options")
        if where is not True:
            if neutral is None and initial is None:
                raise ValueError(f"{name} needs `initial` when it is given `where`.")
            a = np.where(where, a, a.dtype.type(initial if neutral is None else neutral))
        empty = initial is not None and neutral is None and not a.size  # whose sum is 0
        result = launch(getattr(modules.cupy.ndarray, "sum" if empty else name), a, **options)
        if name.startswith("arg"):
            result.extent = (0, a.size // max(result.size, 1) - 1)
        if initial is not None:
            result = (np.add if empty else pairwise)(result, result.dtype.type(initial))
        return scalar_if_0d(result)

    method.__name__ = name
    _method(method)


for _name in (
    "reshape",
    "transpose",
    "swapaxes",
    "squeeze",
    "diagonal",
    "ravel",
    "flatten",
    "view",
):
    _declare_rearranging(_name)
_declare_reduction("sum", "axis", "dtype", "out", "keepdims", neutral=0, pairwise=np.add)
_declare_reduction("prod", "axis", "dtype", "out", "keepdims", neutral=1, pairwise=np.multiply)
_declare_reduction("any", "axis", "out", "keepdims", neutral=0, pairwise=np.logical_or)
_declare_reduction("all", "axis", "out", "keepdims", neutral=1, pairwise=np.logical_and)
_declare_reduction("max", "axis", "out", "keepdims", pairwise=np.maximum)
_declare_reduction("min", "axis", "out", "keepdims", pairwise=np.minimum)
_declare_reduction("mean", "axis", "dtype", "out", "keepdims")
for _name in ("var", "std"):
    _declare_reduction(_name, "axis", "dtype", "out", "ddof", "keepdims")
for _name in ("argmax", "argmin"):
    _declare_reduction(_name, "axis", "out", "keepdims")
for _name in ("cumsum", "cumprod"):
    _declare_reduction(_name, "axis", "dtype", "out")

replaces(np.reshape)(
    lambda a, shape, order="C", **options: a.reshape(shape, order=order, **options)
)
replaces(np.transpose)(lambda a, axes=None: a.transpose() if axes is None else a.transpose(axes))
replaces(np.copy)(lambda a, order="K": with_extent_of(a, launch(modules.cupy.copy, a, order)))


@_method
def _copy(a: GpuArray, order: str = "C") -> Value:
    return _like(a, launch(modules.cupy.copy, a, order))


@_method
def _astype(
    a: GpuArray, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Value:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast {a.dtype} to {np.dtype(dtype)} by rule {casting!r}.")
    if not copy and order == "K" and a.dtype == dtype:
        return a
    if np.dtype(dtype).kind not in "biufc" or np.dtype(dtype).char in "gG":
        raise missing(f"The dtype {np.dtype(dtype)}")
    return _like(a, launch(modules.cupy.ndarray.astype, a, dtype, order))


@_method
def _dot(a: Any, b: Any, out: Any = None) -> Value:
    device = device_among((a, b))
    a, b = borrowed(a, device), borrowed(b, device)
    if out is None:
        return scalar_if_0d(launch(modules.cupy.dot, a, b))
    out.writable()
    launch(modules.cupy.dot, a, b, out)
    return out


@_method
def _real(a: GpuArray) -> Value:
    return _like(a, launch(modules.cupy.real, a)) if a.dtype.kind == "c" else a


@_method
def _imag(a: GpuArray) -> Value:
    return _like(a, launch(modules.cupy.imag, a))


attach(
    __array_function__=_array_function,
    real=property(_real),
    imag=property(_imag),
    T=property(lambda a: a.transpose()),
    flat=property(lambda a: a.flatten()),
    fill=lambda a, value: a.__setitem__(..., value),
    nonzero=lambda a: np.nonzero(a),
)


# New arrays


def _arange(device: str, *bounds: Any, **options: Any) -> GpuArray:
    result = GpuArray(run(device, modules.cupy.arange, *bounds, **options), device)
    if len(bounds) == 1 and result.dtype.kind in "iu":
        result.extent = (0, result.size - 1)
    return result


@replaces(np.full_like)
def _full_like(
    a: GpuArray,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,  # noqa: ARG001
    shape: Any = None,
) -> Value:
    result = launch(modules.cupy.empty_like, a, dtype, order, None, shape)
    if fill_value is not None:
        result[...] = fill_value
    return result


for _function, _fill in ((np.empty_like, None), (np.zeros_like, 0), (np.ones_like, 1)):
    replaces(_function)(lambda a, *args, fill=_fill, **kw: _full_like(a, fill, *args, **kw))


def _declare_join(function: Any) -> None:
    @replaces(function)
    def join(arrays: Any, axis: Any = 0, **options: Any) -> Value:
        device = device_among(arrays)
        parts = [borrowed(each, device) for each in arrays]
        return launch(getattr(modules.cupy, function.__name__), parts, axis, **options)


_declare_join(np.concatenate)
_declare_join(np.stack)
replaces(np.broadcast_to)(lambda array, shape: launch(modules.cupy.broadcast_to, array, shape))


@replaces(np.copyto)
def _copyto(dst: Value, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """The one function that may write to the host, as `plain += x` and `out=plain` ask."""
    if isinstance(dst, np.ndarray):
        src, where = (x.get() if isinstance(x, GpuArray) else x for x in (src, where))
        np.copyto(dst, src, casting, where)
        return
    probe = np.zeros((), src.dtype) if hasattr(src, "dtype") else src
    np.copyto(np.empty(np.shape(probe), dst.dtype), probe, casting)  # checks the cast
    adopt(dst)[...] = src if where is True else np.where(where, src, adopt(dst))


@replaces(np.may_share_memory)
def _may_share_memory(a: Any, b: Any) -> bool:
    a, b = adopt(a), adopt(b)
    both = isinstance(a, GpuArray) and isinstance(b, GpuArray)
    return both and a._array.data.mem is b._array.data.mem


# Choosing and picking


@replaces(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    result = elementwise(
        modules.cupy.where, borrowed(condition, device_among((condition, choices))), *choices
    )
    return result if result.ndim else GpuArray(result._array, result.device)


@replaces(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if getattr(a, "dtype", np.dtype(float)).kind in "iu":  # a bound may exceed the dtype
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = np.positive(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@replaces(np.count_nonzero)
def _count_nonzero(a: GpuArray, axis: Any = None, *, keepdims: bool = False) -> Value:
    return a.astype(bool, copy=False).sum(axis, keepdims=keepdims)


def _declare_skipping_nan(function: Any, ordinary: str, worst: float) -> None:
    @replaces(function)
    def extreme(a: GpuArray, axis: Any = None, *, keepdims: bool = False) -> Value:
        """CuPy's waits for the device, to warn of a slice that is all NaN."""
        if a.dtype.kind not in "fc":
            return getattr(a, ordinary)(axis, keepdims=keepdims)
        absent = np.isnan(a)
        found = getattr(np.where(absent, worst, a), ordinary)(axis, keepdims=keepdims)
        return scalar_if_0d(np.where(absent.all(axis, keepdims=keepdims), np.nan, found))


_declare_skipping_nan(np.nanmax, "max", -math.inf)
_declare_skipping_nan(np.nanmin, "min", math.inf)


def _declare_sort(function: Any) -> None:
    @replaces(function)
    def sort(a: GpuArray, axis: Any = -1, kind: Any = None, order: Any = None, **kw: Any) -> Value:
        """CuPy's is always stable, which is right for every `kind`."""
        function(np.zeros(1), -1, kind, order, **kw)  # checks the options
        result = launch(getattr(modules.cupy, function.__name__), a, axis)
        if function is np.argsort:
            result.extent = (0, (result.size if axis is None else result.shape[axis]) - 1)
        return result


_declare_sort(np.sort)
_declare_sort(np.argsort)


def _along(a: Any, axis: int | None, indices: Any) -> tuple[Value, int]:
    a = borrowed(a, device_among((a, indices)))
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@replaces(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    a, axis = _along(a, axis, indices)
    indices = indices if isinstance(indices, GpuArray) else np.asarray(indices)
    indices, size = indices.astype(np.intp, copy=False), a.shape[axis]
    if mode != "raise":
        indices = {"wrap": indices % size, "clip": np.clip(indices, 0, size - 1)}[mode]
    return a[(*[slice(None)] * axis, indices)].copy()


@replaces(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Value, axis: int | None = -1) -> Value:
    arr, axis = _along(arr, axis, indices)
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid: list[Value] = [
        np.arange(size, like=arr).reshape(-1, *[1] * (arr.ndim - each - 1))
        for each, size in enumerate(arr.shape)
    ]
    return arr[(*grid[:axis], indices, *grid[axis + 1 :])]


@replaces(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Value:
    device = device_among((a, choices))
    a, *choices = launch(
        modules.cupy.broadcast_arrays, *[borrowed(x, device) for x in (a, *choices)]
    )
    if mode == "raise" and a.size:
        low, high = extent_within(a, 0, len(choices))
        if low < 0 or high >= len(choices):
            raise ValueError("invalid entry in choice array")
    numbers = _take(np.arange(len(choices), like=a), a, mode=mode)
    return np.take_along_axis(np.stack(choices), numbers[None], 0)[0].copy()


@replaces(np.unravel_index)
def _unravel_index(indices: GpuArray, shape: Any, order: str = "C") -> tuple[Value, ...]:
    sizes = np.atleast_1d(shape).tolist()
    if order == "F":
        return _unravel_index(indices, sizes[::-1])[::-1]
    low, high = extent_within(indices, 0, math.prod(sizes)) if indices.size else (0, -1)
    if low < 0 or high >= math.prod(sizes):
        raise ValueError(f"an index is out of bounds for array with size {math.prod(sizes)}")
    found, rest = [], indices.astype(np.intp)
    for size in reversed(sizes):
        rest, place = np.divmod(rest, size)
        place.extent = (0, size - 1)
        found.append(place)
    return tuple(found[::-1])


def _positions(value: Any) -> Any:
    """Indices that decide the shape of a result, which the host has to know."""
    return value.get() if isinstance(value, GpuArray) else value


def _declare_by_positions(function: Any) -> None:
    @replaces(function)
    def call(a: Any, which: Any, axis: int | None = None) -> Value:
        a, axis = _along(a, axis, which)
        return _take(a, function(np.arange(a.shape[axis]), _positions(which)), axis)


_declare_by_positions(np.delete)
_declare_by_positions(np.repeat)


@replaces(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Value:
    device = device_among((arr, obj, values))
    arr, values = borrowed(arr, device), borrowed(values, device)
    old, new = np.arange(arr.size).reshape(arr.shape), np.arange(values.size).reshape(values.shape)
    entries = np.concatenate([arr, values.astype(arr.dtype)], None)
    return entries[np.insert(old, _positions(obj), new + arr.size, axis)]


# Products


@replaces(np.einsum)
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Value:
    device = device_among(operands)
    arrays = [borrowed(each, device) for each in operands]
    path = list(optimize) if isinstance(optimize, tuple) else optimize
    return scalar_if_0d(launch(modules.cupy.einsum, subscripts, *arrays, optimize=path))


@replaces(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Value:
    """CuPy may go through an FFT, which spreads one NaN or huge entry over the whole result."""
    device = device_among((a, v))
    a, v = sorted((borrowed(a, device), borrowed(v, device)), key=len, reverse=True)
    np.convolve(*[phantom(x[:1], strided=False) for x in (a, v)], mode)  # type: ignore[call-overload]
    reach = len(v) - 1
    start, count = {
        "f": (0, len(a) + reach),
        "s": (reach // 2, len(a)),
        "v": (reach, len(a) - reach),
    }[mode[0]]
    padded = np.zeros_like(a, shape=len(a) + 2 * reach)
    padded[reach : reach + len(a)] = a
    is_entry = np.zeros_like(padded, bool)
    is_entry[reach : reach + len(a)] = True
    windows, inside = (
        np.lib.stride_tricks.sliding_window_view(x, len(v))[start : start + count]
        for x in (padded, is_entry)
    )
    rows, dtype = max(1, _CONVOLVED_AT_ONCE // len(v)), np.result_type(a.dtype, v.dtype)
    parts = [slice(at, at + rows) for at in range(0, count, rows)]
    return np.concatenate([(windows[at] * v[::-1]).sum(1, dtype, where=inside[at]) for at in parts])


@replaces(np.polymul)
def _polymul(a1: Value, a2: Value) -> Value:
    factors = [borrowed(p, device_among((a1, a2))) for p in (a1, a2)]
    # Leading zeros are dropped, but for the last one of a polynomial that is all zero.
    return np.convolve(*[p[-max(np.trim_zeros(p, "f").size, 1) :] for p in factors])


replaces(np.array_equal)(lambda *args, **kw: bool(by_name(np.array_equal, *args, **kw)))
replaces(np.allclose)(lambda *args, **kw: bool(by_name(np.allclose, *args, **kw)))
replaces(np.amax)(_FUNCTIONS[np.max])
replaces(np.amin)(_FUNCTIONS[np.min])
