"""Determinants. `det` is a polynomial, so it has every derivative at singular matrices too."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj, is_complex
from workbench.ops.linalg_parts import adjoint, diagonal_of, on_diagonal, transposed


def _products_of_others(s: Value) -> Value:
    """For each entry, the product of the others along the last axis, with no division."""
    one = np.ones_like(s[..., :1])
    before = np.cumprod(np.concatenate([one, s[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([one, s[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _diagonalized(a: Value) -> tuple[Value, Value, Value, Value]:
    """The SVD of `a` and the determinant of its rotations, which is NaN if `a` is not finite."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    return u, s, vh, np.where(finite, np.linalg.det(u @ vh)[..., None, None], np.nan)


def _cofactors(a: Value) -> Value:
    det = np.linalg.det(a)[..., None, None]
    if (np.abs(det) > np.finfo(det.dtype).tiny).all():
        cofactors = det * transposed(np.linalg.inv(a))
        if np.isfinite(cofactors).all():
            return cofactors
    u, s, vh, sign = _diagonalized(a)
    return sign * conj((u * _products_of_others(s)[..., None, :]) @ vh)


def _cofactor_slope(a: Value, direction: Value) -> Value:
    """How fast the cofactors change as `a` moves, worked out where `a` is diagonal."""
    u, s, vh, sign = _diagonalized(a)
    diagonal = on_diagonal(a)
    without_pair = np.where(
        diagonal, 0, _products_of_others(np.where(diagonal, 1, s[..., None, :]))
    )
    turned = adjoint(u) @ direction @ adjoint(vh)
    along = without_pair @ diagonal_of(turned)[..., None]
    return sign * (
        conj(u) @ np.where(diagonal, along, -without_pair * transposed(turned)) @ conj(vh)
    )


def _slope_by_matrix(g: Value, _out: Value, a: Value, direction: Value) -> Value:
    """`det` is linear in each row, so its slope along `g` is a sum over rows replaced by `g`'s."""
    row = on_diagonal(a)[:, :, None]
    replaced = np.where(row, g[..., None, :, :], a[..., None, :, :])
    slopes = COFACTOR_SLOPE(replaced, np.where(row, 0, direction[..., None, :, :]))
    return np.where(row, 0, slopes).sum(-3)


COFACTOR_SLOPE: Op = Op(
    "cofactor_slope",
    _cofactor_slope,
    _slope_by_matrix,
    lambda g, _out, a, _direction: COFACTOR_SLOPE(a, g),
    formulas=("third derivative of det {a} along {direction} and {g}", "cofactor_slope({a}, {g})"),
    listed=False,
)
COFACTORS = Op(
    "cofactors",
    _cofactors,
    lambda g, _out, a: COFACTOR_SLOPE(a, g),
    formulas=("slope of the cofactors of {a} along {g}",),
)
DET = Op(
    "det",
    np.linalg.det,
    lambda g, _out, a: g[..., None, None] * COFACTORS(a),
    formulas=("{g} · cofactors of {a}",),
)


def inverse_or_nan(a: Value, sign: Value) -> Value:
    """Inverses, with NaN and no error for the matrices whose `slogdet` has `sign` 0."""
    singular = (sign == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, on_diagonal(a), a)))


def _slogdet_rule(g: dict[int, Value], out: Any, a: Value) -> Value:
    sign = out[0]
    weight = g[1] if 1 in g else np.zeros_like(sign)
    if 0 in g and is_complex(a):
        weight = weight + 1j * np.imag(g[0] * sign)
    return weight[..., None, None] * transposed(inverse_or_nan(a, sign))


SLOGDET = Op("slogdet", np.linalg.slogdet, _slogdet_rule, formulas=("{g} · inv({a})ᵀ",))


@implements(np.linalg.det)
def det(a: Value) -> Value:
    return DET(a)


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> Value:
    return SlogdetResult(*SLOGDET(a))
