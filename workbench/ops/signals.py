"""Convolution, interpolation and covariance."""

import warnings
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_array, as_operand
from workbench.core.errors import ShapeError
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj, is_complex
from workbench.ops.linalg_parts import REFUSE, diagonal_of


def convolution_share(g: Value, other: Value, length: int) -> Value:
    """The gradient of one side, of `length` entries, in any mode."""
    left_out = length + len(other) - 1 - len(g)  # of the full convolution, half at each end
    if len(g) < length:
        start = len(other) - 1 - left_out // 2
        return np.convolve(g, other[::-1])[start : start + length]
    zeros = np.zeros_like(g, shape=left_out)
    full = np.concatenate([zeros[: left_out // 2], g, zeros[left_out // 2 :]])
    return np.convolve(full, other[::-1], "valid")


CONVOLVE = Op(
    "convolve",
    np.convolve,
    lambda g, _out, _a, v, _mode: convolution_share(g, v, _a.shape[0]),
    lambda g, _out, a, _v, _mode: convolution_share(g, a, _v.shape[0]),
    formulas=("{g} correlated with {v}", "{g} correlated with {a}"),
)


def as_vector(data: Any) -> Value:
    array = as_array(data)
    return array if array.ndim else array.reshape(1)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    return CONVOLVE(as_vector(a), as_vector(v), mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or v.ndim != 1:
        raise ShapeError(f"correlate takes two vectors, not shapes {a.shape} and {v.shape}.")
    if len(a) < len(v):  # NumPy swaps them, which rounds the centre of "same" the other way
        return CONVOLVE(a[::-1], conj(v), mode)[::-1]
    return CONVOLVE(a, conj(v)[::-1], mode)


def _in_double_precision(*arguments: Any) -> list[Value]:
    """All as `wb.Array`s, so that any can be indexed by positions computed from the others."""
    arrays = [as_array(each) for each in arguments]
    device = next(each.device for each in arrays if isinstance(each, Array))
    arrays = [each.astype(complex if is_complex(each) else float) for each in arrays]
    return [x if isinstance(x, Array) else Array.wrap(devices.move(x, device)) for x in arrays]


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    x, xp, fp = _in_double_precision(x, xp, fp)
    if is_complex(x) or is_complex(xp):
        raise TypeError("interp needs real x and xp.")
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ShapeError(
            f"xp and fp must be vectors of one length, at least 1, not {xp.shape} and {fp.shape}."
        )
    if period is not None:
        if period == 0:
            raise ValueError("period must not be zero.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])

    # Measuring from the knot at or before `x` makes the values at the knots exact.
    knot = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    end = np.minimum(knot + 1, len(xp) - 1)
    start = np.maximum(end - 1, 0)
    with np.errstate(all="ignore"):
        slope = (fp[end] - fp[start]) / (xp[end] - xp[start])
        past = x - xp[knot]
        without_slope = np.where(past > 0, fp[start] + fp[end], fp[knot])
        result = np.where(np.isfinite(slope) | np.isnan(x), slope * past + fp[knot], without_slope)
    result = np.where(x < xp[0], fp[0] if left is None else as_operand(left), result)
    result = np.where(x > xp[-1], fp[-1] if right is None else as_operand(right), result)
    return result if result.ndim else result[()]


def _variables_in_rows(data: Value, rowvar: bool) -> Value:
    if data.ndim > 2:
        raise ShapeError(f"Observations must have at most 2 axes, not shape {data.shape}.")
    return data.reshape(1, data.size) if data.ndim < 2 else data if rowvar else data.T


def _checked_weights(weights: Any, name: str, count: int) -> Value:
    weights = as_array(weights).astype(float)
    if weights.shape != (count,):
        raise RuntimeError(f"{name} must have one entry for each of the {count} observations.")
    if name == "fweights":
        weights = REFUSE(weights, weights != np.rint(weights), "fweights must be whole numbers.")
    return _NOT_NEGATIVE(weights, name)


def _not_negative(weights: Value, name: str) -> Value:
    if (weights < 0).any():
        raise ValueError(f"{name} cannot be negative.")
    return weights


_NOT_NEGATIVE = Op(
    "not_negative", _not_negative, lambda g, _out, _x, _name: g, formulas=("{g}",), listed=False
)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    if ddof is None:
        ddof = 0 if bias else 1
    if ddof != int(ddof):
        raise ValueError(f"ddof must be a whole number, not {ddof}.")
    rows = _variables_in_rows(as_array(m), rowvar)
    if y is not None:
        y = as_array(y)
        rows = np.concatenate([rows, _variables_in_rows(y, rowvar or y.shape[:1] == (1,))])
    rows = rows.astype(dtype or np.result_type(rows.dtype, float), copy=False)
    count = rows.shape[1]

    if fweights is None and aweights is None:
        if count <= ddof:
            warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=4)
        weighted = centred = rows - rows.mean(1, keepdims=True)
        freedom = np.float64(max(count - ddof, 0))
    else:
        repeats = 1 if fweights is None else _checked_weights(fweights, "fweights", count)
        trust = 1 if aweights is None else _checked_weights(aweights, "aweights", count)
        weights: Value = repeats * trust
        total = weights.sum()
        centred = (rows - (rows @ weights / total)[:, None]).astype(rows.dtype, copy=False)
        weighted = centred * weights
        freedom = np.maximum(total - ddof * (weights * trust).sum() / total, 0)
    products = centred @ conj(weighted).T
    return (products * (1 / freedom)).astype(products.dtype, copy=False).squeeze()


def _within_one(x: Value) -> Value:
    return _within_one(x.real) + 1j * _within_one(x.imag) if is_complex(x) else np.clip(x, -1, 1)


# Only rounding takes a correlation past ±1, so clipping it must not cut off the gradient.
_WITHIN_ONE = Op(
    "within_one", _within_one, lambda g, _out, _x: g, kind=Kind.ELEMENTWISE, formulas=("{g}",)
)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(np.real(diagonal_of(covariance)))
    return _WITHIN_ONE(covariance / deviation[:, None] / deviation)
