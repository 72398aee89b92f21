"""NumPy's ufuncs and Python's operators on `GpuArray`s."""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.gpu import bessel, indexing
from workbench.core.gpu.array import (
    GpuArray,
    GpuScalar,
    adopt,
    attach,
    borrowed,
    device_among,
    launch,
    missing,
)
from workbench.core.gpu.runtime import mixed, modules, run
from workbench.core.op import Value
from workbench.core.operator_names import ARITHMETIC, ORDERINGS, UNARY

_NUMBERS = frozenset({bool, int, float, complex, np.float32, np.float64, np.int64})
_REDUCTIONS: dict[tuple[Any, str], str] = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.maximum, "reduce"): "max",
    (np.minimum, "reduce"): "min",
    (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any",
    (np.add, "accumulate"): "cumsum",
    (np.multiply, "accumulate"): "cumprod",
}


def counterpart(ufunc: Any) -> Any:
    """CuPy's own dispatch goes by name alone, and would take NumPy's `i0` for SciPy's."""
    name = ufunc.__name__.lstrip("_")
    found = getattr(modules.cupy if _is_numpys(ufunc) else modules.special, name, None)
    if found is None:
        raise missing(f"{'np' if _is_numpys(ufunc) else 'scipy.special'}.{name}")
    return found


@cache
def _is_numpys(ufunc: Any) -> bool:
    return getattr(np, ufunc.__name__, None) is ufunc


def elementwise(function: Any, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """Run one of CuPy's elementwise kernels. This is the hot path."""
    device = device_among(inputs) or out.device
    arrays, transposed = [], False
    for x in inputs:
        if type(x) is GpuArray and x.device == device:
            x = x._array
            transposed = transposed or not x.flags.c_contiguous
        elif type(x) not in _NUMBERS:
            on_host = isinstance(x, (np.ndarray, np.number, np.bool)) and not x.ndim
            x = x[()] if on_host else borrowed(x, device)._array
        arrays.append(x)
    if out is not None:
        if not isinstance(out, GpuArray):
            raise mixed({"cpu", device})
        run(device, function, *arrays, out=borrowed(out, device).writable(), **options)
        return out
    order = _memory_order(arrays) if transposed else None
    if order:
        arrays = [_turned(x, order) if getattr(x, "ndim", 0) else x for x in arrays]
    result = run(device, function, *arrays, **options)
    if type(result) is tuple:
        return tuple([_finished(each, device, order) for each in result])
    return _finished(result, device, order)


def _finished(result: Any, device: str, order: tuple[int, ...] | None) -> GpuArray:
    if order:
        result = result.transpose(sorted(range(len(order)), key=order.__getitem__))
    return GpuArray(result, device) if result.ndim else GpuScalar(result, device)


def _turned(x: Any, order: tuple[int, ...]) -> Any:
    return x[(None,) * (len(order) - x.ndim)].transpose(order)


def _memory_order(arrays: list[Any]) -> tuple[int, ...] | None:
    """The axes of NumPy's result from outermost to innermost, or None for C order.

    CuPy's results are always in C order, which would change whether a later reshape is a view.
    """
    return _order_for(tuple([(x.shape, x.strides) for x in arrays if getattr(x, "ndim", 0)]))


@lru_cache(maxsize=1024)
def _order_for(layouts: tuple[Any, ...]) -> tuple[int, ...] | None:
    # NumPy's iterator decides it from the strides, and reads no entry in doing so.
    corners = [as_strided(np.zeros(1, bool), np.minimum(n, 2), steps) for n, steps in layouts]
    result = np.nditer([*corners, None], ["zerosize_ok"]).operands[-1]
    if result.flags.c_contiguous:
        return None
    return tuple(sorted(range(result.ndim), key=lambda axis: -result.strides[axis]))


def _dtype_of(x: Any) -> Any:
    """As `resolve_dtypes` takes it: a Python number goes by its type."""
    if type(x) in (int, float, complex):
        return type(x)
    return x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype


def _as_numpy_would(ufunc: Any, inputs: Any) -> list[Value]:
    """The operands in the dtypes of the loop that NumPy or SciPy would choose."""
    dtypes = ufunc.resolve_dtypes((*map(_dtype_of, inputs), *[None] * ufunc.nout))
    return [
        x.astype(dtype, copy=False) if isinstance(x, GpuArray) else np.asarray(x, dtype)[()]
        for x, dtype in zip(inputs, dtypes, strict=False)
    ]


def _special(ufunc: Any, *inputs: Any) -> Value:
    inputs = tuple(_as_numpy_would(ufunc, inputs))
    if ufunc.__name__ in bessel.FAMILIES:
        return bessel.of_whole_order(ufunc.__name__, *inputs)
    function = counterpart(ufunc)
    if inputs[-1].dtype.kind == "c" and not any("D" in each for each in function.types):
        raise missing(f"scipy.special.{ufunc.__name__} of complex numbers")
    return elementwise(function, *inputs)


def _divmod(x: Any, y: Any) -> tuple[Value, Value]:
    """CuPy floors the rounded quotient, so its `1 // 0.1` is 10 and its `1 % inf` is NaN."""
    x, y = _as_numpy_would(np.divmod, (x, y))
    if x.dtype.kind != "f":
        quotient = elementwise(modules.cupy.floor_divide, x, y)
        return quotient, elementwise(modules.cupy.remainder, x, y)
    rest = np.fmod(x, y)
    overshot = (rest != 0) & ((y < 0) != (rest < 0))
    quotient = np.rint((x - rest) / y - overshot)
    quotient = np.where(y == 0, x / y, np.copysign(quotient, x / y))
    return quotient[()], np.copysign(np.where(overshot, rest + y, rest), y)


def _power(x: Any, y: Any) -> Value:
    x, y = _as_numpy_would(np.power, (x, y))
    if y.dtype.kind == "i" and y.size and x.size and indexing.lowest(y) < 0:  # CuPy would give 0
        raise ValueError("Integers to negative integer powers are not allowed.")
    return elementwise(modules.cupy.power, x, y)


def _ldexp(x: Any, exponent: Any) -> Value:
    """CuPy takes 32-bit exponents only. Beyond this bound every result is 0 or infinite."""
    x, exponent = _as_numpy_would(np.ldexp, (x, exponent))
    return elementwise(modules.cupy.ldexp, x, np.clip(exponent, -9999, 9999).astype(np.int32))


def _logical(ufunc: Any) -> Callable[..., Value]:
    def call(*inputs: Any) -> Value:
        truths = [x != 0 if np.dtype(_dtype_of(x)).kind == "c" else x for x in inputs]
        return elementwise(counterpart(ufunc), *truths)

    return call


def _matmul(a: Any, b: Any) -> Value:
    device = device_among((a, b))
    a, b = borrowed(a, device), borrowed(b, device)
    # The operator skips the checks that `cupy.matmul` makes in Python.
    return _finished(run(device, operator.matmul, a._array, b._array), device, None)


_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.divmod: _divmod,
    np.floor_divide: lambda x, y: _divmod(x, y)[0],
    np.remainder: lambda x, y: _divmod(x, y)[1],
    np.power: _power,
    np.ldexp: _ldexp,
    np.matmul: _matmul,
    **{f: _logical(f) for f in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)},
}


def call(ufunc: Any, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if options and options.keys() - {"dtype", "casting"}:
        raise missing(f"np.{ufunc.__name__} with {', '.join(options)}")
    if ufunc not in _COMPOSED and _is_numpys(ufunc):
        return elementwise(counterpart(ufunc), *inputs, out=out, **options)
    if options.get("dtype") is not None:
        device = device_among(inputs)
        inputs = tuple([borrowed(x, device).astype(options["dtype"]) for x in inputs])
    result = _COMPOSED[ufunc](*inputs) if ufunc in _COMPOSED else _special(ufunc, *inputs)
    if out is None:
        return result
    np.copyto(out, result, options.get("casting", "same_kind"))
    return out


def _is_ours(value: Any) -> bool:
    """False for a `wb.Array` or a traced value, which must get the call itself."""
    return (
        type(value) in _NUMBERS
        or isinstance(value, (GpuArray, np.ndarray, modules.cupy.ndarray))
        or not hasattr(type(value), "__array_ufunc__")
    )


def _array_ufunc(_self: GpuArray, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    outs = options.pop("out", ())
    if not all(map(_is_ours, inputs + outs)):
        return NotImplemented
    if method == "__call__" and len(outs) < 2:
        return call(ufunc, *inputs, out=adopt(outs[0]) if outs else None, **options)
    if (ufunc, method) in _REDUCTIONS and not outs:
        return getattr(inputs[0], _REDUCTIONS[ufunc, method])(**{"axis": 0, **options})
    if method == "at" and ufunc is np.add:
        return indexing.add_at(*map(adopt, inputs))
    if method == "reduceat" and ufunc is np.add and inputs[0].dtype.kind in "iu" and not outs:
        axis, starts = options.get("axis", 0), borrowed(inputs[1], inputs[0].device)
        indexing.require_within(starts, 0, inputs[0].shape[axis], axis)
        return launch(modules.cupy.add.reduceat, inputs[0], starts, **options)
    raise missing(f"np.{ufunc.__name__}.{method} on these arrays")


def _declare_operator(name: str, ufunc: Any, reflects: bool = True) -> None:
    def forward(self: GpuArray, other: Any) -> Any:
        return call(ufunc, self, other) if _is_ours(other) else NotImplemented

    def in_place(self: GpuArray, other: Any) -> Any:
        if type(self) is GpuScalar or not _is_ours(other):
            return NotImplemented  # Python then computes a new value
        return call(ufunc, self, other, out=self)

    setattr(GpuArray, f"__{name}__", forward)
    if reflects:
        setattr(GpuArray, f"__r{name}__", lambda self, other: call(ufunc, other, self))
        setattr(GpuArray, f"__i{name}__", in_place)


for _name, _ufunc in ARITHMETIC.items():
    _declare_operator(_name, _ufunc)
for _name, _ufunc in (ORDERINGS | {"eq": np.equal, "ne": np.not_equal}).items():
    _declare_operator(_name, _ufunc, reflects=False)
for _name, _ufunc in UNARY.items():
    setattr(GpuArray, f"__{_name}__", lambda self, ufunc=_ufunc: call(ufunc, self))


def _pow(x: GpuArray, y: Any) -> Any:
    """NumPy's `x ** 2` and `x ** 0.5` are its square and its root."""
    if type(y) in (int, float) and x.dtype.kind in "fc" and y in (2, 0.5):
        return call(np.square if y == 2 else np.sqrt, x)
    return call(np.power, x, y) if _is_ours(y) else NotImplemented


attach(__pow__=_pow, __array_ufunc__=_array_ufunc)
