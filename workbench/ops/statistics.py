"""Variances, weighted averages and counts."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.op import Kind, Op, Value
from workbench.core.shares import Selected
from workbench.ops.complex_parts import conj
from workbench.ops.composing import (
    implements_for_floats,
    is_float_array,
    kept_shape,
    moving_with,
    without_gradient,
)
from workbench.ops.declare import axes_of, nowhere
from workbench.ops.reductions import Axes, count_along


def _scaled_deviations(scale: Value, x: Value, axis: Axes, ddof: float) -> Value:
    """`scale * (x - mean) / (count - ddof)`, which is exactly zero for constant data."""
    count = count_along(x, axis)
    if x.dtype == np.float16:  # its sums overflow, and 1 / count underflows
        x, scale = x.astype(np.float32), scale.astype(np.float32)
    # The mean of equal numbers may be off by a rounding error, but that of zeros is not.
    deviations = x - x[tuple([slice(1 if each in axis else None) for each in range(x.ndim)])]
    deviations -= deviations.sum(axis, keepdims=True) / (count or 1)
    deviations *= scale.reshape(kept_shape(x, axis)) / max(count - ddof, 0)
    return conj(deviations)


def _std_rule(g: Value, out: Value, x: Value, axis: Axes, _keepdims: bool, ddof: float) -> Value:
    flat = out == 0  # the tip of a cone, as for `norm` at zeros
    scale = g / out if nowhere(flat) else np.where(flat, 0, g / (out + flat))
    return _scaled_deviations(scale, x, axis, ddof)


VAR = Op(
    "var",
    lambda x, axis, keepdims, ddof: x.var(axis, None, None, ddof, keepdims),
    lambda g, _out, x, axis, _keepdims, ddof: _scaled_deviations(g + g, x, axis, ddof),
    kind=Kind.REDUCTION,
    formulas=("{g} · 2 · ({x} − mean {x}) / (count − ddof)",),
)
STD = Op(
    "std",
    lambda x, axis, keepdims, ddof: x.std(axis, None, None, ddof, keepdims),
    _std_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} · ({x} − mean {x}) / ((count − ddof) · {out})",),
)
STD_FROM_VARIANCE = Op(
    "std_from_variance",
    lambda variance, _flat: np.sqrt(variance),
    lambda g, out, _variance, flat: Selected(~flat, g / (out + out + flat)),
    None,
    kind=Kind.ELEMENTWISE,
    formulas=("{g} / (2 · {out}), or 0 for constant data",),
)
BINCOUNT = Op(
    "bincount",
    np.bincount,
    None,
    lambda g, _out, x, _weights, _minlength: g[x.astype(np.intp)],
    kind=Kind.MOVEMENT,
    formulas=("", "{g} at the bin of each weight"),
)


def _declare_spread(function: Any, op: Op, skip_nan: bool) -> None:
    @implements_for_floats(function)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Value:
        if correction is not None:
            if ddof:
                raise ValueError("Give ddof or correction, not both.")
            ddof = correction
        a = as_array(a)
        if dtype is not None:
            if np.dtype(dtype).kind != "f" or a.dtype.kind == "c":
                raise NotImplementedError(f"dtype {np.dtype(dtype)} for {a.dtype} data")
            a = a.astype(dtype, copy=False)
        axes = axes_of(a, axis)
        if where is True and mean is None and not skip_nan:
            return op(a, axes, bool(keepdims), ddof if type(ddof) is int else float(ddof))

        counted = np.broadcast_to(as_array(where), a.shape)
        counted = counted & ~np.isnan(a) if skip_nan else counted
        result = _variance_of_some(a, counted, axes, ddof, mean, skip_nan)
        if op is STD:
            flat = result == 0
            if mean is None:
                top = without_gradient(
                    np.max, a, axes, keepdims=True, where=counted, initial=-np.inf
                )
                flat = flat | np.all((a == top) | ~counted, axes, keepdims=True)
            result = STD_FROM_VARIANCE(result, flat)
        result = result if keepdims else np.squeeze(result, axes)
        return result if result.ndim else result[()]


def _variance_of_some(
    a: Value, counted: Value, axes: Axes, ddof: float, mean: Any, skip_nan: bool
) -> Value:
    count = counted.sum(axes, keepdims=True)
    if mean is None:
        total = np.sum(a, axes, keepdims=True, where=counted)
        mean = (total / np.maximum(count, 1)).astype(total.dtype)
    deviations = np.where(counted, a - mean, 0)
    squares = np.sum(np.real(deviations * conj(deviations)), axes, keepdims=True)
    freedom = np.where(count > ddof, count - ddof, np.nan if skip_nan else 0)
    return (squares / freedom).astype(squares.dtype)


_declare_spread(np.var, VAR, skip_nan=False)
_declare_spread(np.std, STD, skip_nan=False)
_declare_spread(np.nanvar, VAR, skip_nan=True)
_declare_spread(np.nanstd, STD, skip_nan=True)


def _aligned_weights(weights: Value, a: Value, axis: Any) -> Value:
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError(f"Give an axis, since the weights do not have the shape {a.shape}.")
    axes = axes_of(a, axis)
    if weights.shape != (expected := tuple([a.shape[each] for each in axes])):
        raise ValueError(f"Expected weights of shape {expected}, not {weights.shape}.")
    shape = [size if each in axes else 1 for each, size in enumerate(a.shape)]
    return weights.transpose(sorted(range(len(axes)), key=axes.__getitem__)).reshape(shape)


@implements_for_floats(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total: Value = count_along(a, axes_of(a, axis))
        total = np.full_like(result, total)[()] if returned else total
    else:
        weights = _aligned_weights(as_array(weights), a, axis)
        dtype = np.result_type(a.dtype if a.dtype.kind in "fc" else float, weights.dtype)
        weights = weights.astype(dtype, copy=False)
        total = np.sum(weights, axis, keepdims=keepdims)
        # NumPy refuses weights that add up to zero.
        without_gradient(np.average, total[..., None], -1, total[..., None])
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    if not returned:
        return result
    return result, np.broadcast_to(total, result.shape).copy() if result.ndim else total


@implements_for_floats(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Value:
    if weights is None:
        raise NotImplementedError("no weights")
    return BINCOUNT(x, weights, int(minlength))


@implements_for_floats(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, Value]:
    """Counts have no gradient. The edges follow whatever they were taken from."""
    if density or is_float_array(weights):
        raise NotImplementedError("density" if density else "a wb.Array as its weights")
    counts, edges = without_gradient(np.histogram, a, bins, range, weights=weights)
    if np.iterable(bins) and not isinstance(bins, str):
        source = as_array(bins)
    elif range is None and not np.size(a):
        return counts, edges
    else:
        low, high = (np.min(a), np.max(a)) if range is None else range
        source = np.linspace(low, high, len(edges), dtype=edges.dtype)
    return counts, moving_with(edges, source)
