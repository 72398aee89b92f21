"""Norms of vectors and matrices. Like `abs`, each has gradient 0 at zero."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj
from workbench.ops.composing import kept_shape
from workbench.ops.declare import axes_of
from workbench.ops.linalg_determinants import inverse_or_nan
from workbench.ops.reductions import Axes, count_along


def _norm(x: Value, axis: Axes, keepdims: bool, p: float) -> Value:
    if p == 2 and len(axis) == x.ndim:
        return np.linalg.norm(x, None, None, keepdims)
    return np.linalg.norm(x, None if p == 2 else p, axis, keepdims)


def _norm_rule(g: Value, out: Value, x: Value, axis: Axes, _keepdims: bool, p: float) -> Value:
    if out.ndim:
        g, out = g.reshape(kept_shape(x, axis)), out.reshape(kept_shape(x, axis))
    is_zero = out == 0
    unit = conj(x) / (out + is_zero)
    if p == 2:
        return g * unit
    if p > 0 and p % 2 == 0:  # a polynomial, which is smooth where an entry is zero
        return g * unit * np.real(unit * conj(unit)) ** (p / 2 - 1)
    return g * np.sign(unit) * np.where(is_zero, 0, (np.abs(unit) + (unit == 0)) ** (p - 1))


NORM = Op(
    "norm",
    _norm,
    _norm_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} · sign {x} · (|{x}| / {out})^(p − 1), and 0 where {out} is 0",),
)


def _max(sizes: Value, axis: Axes, keepdims: bool) -> Value:
    """The maximum, which for no sizes at all is 0."""
    return (sizes.max if count_along(sizes, axis) else sizes.sum)(axis, keepdims=keepdims)


def _of_vectors(x: Value, ord: Any, axis: Axes, keepdims: bool) -> Value:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors. Give a number.")
    if ord == np.inf:
        return _max(np.abs(x), axis, keepdims)
    if ord == -np.inf:
        return np.abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return np.where(x != 0, 1, np.where(False, np.real(x), 0)).sum(axis, keepdims=keepdims)
    if ord == 1:
        return np.abs(x).sum(axis, keepdims=keepdims)
    return NORM(x, axis, keepdims, 2 if ord is None else float(ord))


def _of_matrices(x: Value, ord: Any, axis: Axes, keepdims: bool) -> Value:
    if ord in (None, "fro", "f"):
        return NORM(x, axis, keepdims, 2)
    matrices = np.moveaxis(x, axis, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.abs(matrices).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(
            f"Invalid norm order {ord!r} for matrices. Give 'fro', 'nuc', ±1, ±2 or ±np.inf."
        )
    if ord == "nuc":
        result = sizes.sum(-1)
    else:
        result = _max(sizes, (-1,), False) if ord > 0 else sizes.min(-1)
    return result.reshape(kept_shape(x, axis)) if keepdims else result


def _inexact(x: Value) -> Value:
    return x if x.dtype.kind in "fc" else x.astype(float)


@implements(np.linalg.norm)
def norm(x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x, keepdims = _inexact(x), bool(keepdims)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if axis is None and ord is None:
        return NORM(x, axes, keepdims, 2)
    if len(axes) not in (1, 2):
        raise ValueError(f"norm works along 1 or 2 axes, not {len(axes)}. Give `axis`.")
    return (_of_vectors if len(axes) == 1 else _of_matrices)(x, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Value, /, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Value, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Value:
    axes = axes_of(x, axis)
    vectors = np.moveaxis(x, axes, range(len(axes)))
    result = norm(vectors.reshape(count_along(x, axes), *vectors.shape[len(axes) :]), ord, 0)
    return result.reshape(kept_shape(x, axes)) if keepdims else result


@implements(np.linalg.cond)
def cond(x: Value, p: Any = None) -> Value:
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError(f"cond takes matrices that are not empty, not shape {x.shape}.")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = np.linalg.svdvals(x)
            ratio = s.min(-1) / s.max(-1) if p == -2 else s.max(-1) / s.min(-1)
        else:
            inverse = inverse_or_nan(_inexact(x), np.linalg.slogdet(x).sign)
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
        singular = np.isnan(ratio) & ~np.isnan(x).any((-2, -1))
        # Dividing by zero gives NumPy's infinity, and a gradient that is not finite either.
        return np.where(singular, np.abs(x).sum((-2, -1)) + 1, ratio) / ~singular
