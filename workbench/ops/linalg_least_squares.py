"""The pseudo-inverse and least squares. Their derivatives hold the rank fixed."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj
from workbench.ops.declare import nowhere
from workbench.ops.linalg_parts import (
    FIRST_ORDER_ONLY,
    adjoint,
    divided,
    epsilon,
    largest,
    transposed,
)
from workbench.ops.linalg_spectra import svdvals_rule

_DOUBLE_EPSILON = float(np.finfo(float).eps)
# A larger `rcond` is meant to cut off real singular values, and not only rounding errors.
_ROUNDING_RCOND = 1e-10
_NOT_GIVEN: Any = object()

_CONSTANT_SVD = Op("constant_svd", lambda a: np.linalg.svd(a, False), None, listed=False)


def _cutoff_share(g: Value, a: Value, rcond: Value) -> Value:
    """What the singular values that were cut off add, by pulling on the vectors that were kept."""
    u, s, vh = _CONSTANT_SVD(a)
    cut = s <= rcond[..., None] * largest(s, -1)
    if nowhere(cut):
        return 0
    kept, dropped = s[..., None], s[..., None, :]
    no_pair = cut[..., None] | ~cut[..., None, :]
    ratio = divided(dropped, kept, no_pair)
    near = divided(ratio, kept * (kept - dropped), no_pair)
    far = divided(ratio, kept * (kept + dropped), no_pair)
    turned = vh @ g @ u
    inner = (near + transposed(near)) * (turned + adjoint(turned))
    inner = inner + (far + transposed(far)) * (turned - adjoint(turned))
    matters = ~no_pair & ((ratio > epsilon(s) ** 0.5) | (rcond > _ROUNDING_RCOND)[..., None, None])
    return FIRST_ORDER_ONLY(
        u @ (inner / 2) @ vh,
        a,
        matters.any((-2, -1)),
        "A second derivative cannot be computed through singular values that `rcond` cuts off. "
        "Use a smaller rcond, or regularise with solve(a.T @ a + ridge, a.T @ b).",
    )


def _pinv_rule(g: Value, out: Value, a: Value, rcond: Value) -> Value:
    """Golub and Pereyra's formula, bracketed so that no product is square in the long side."""
    if a.shape[-2] < a.shape[-1]:
        return transposed(_pinv_rule(transposed(g), transposed(out), transposed(a), rcond))
    g_h, out_h = transposed(g), adjoint(out)
    outside_columns = g_h - a @ (out @ g_h)
    outside_rows = g_h - g_h @ (out @ a)
    share = outside_columns @ (out @ out_h) + out_h @ (out @ outside_rows - conj(g) @ out_h)
    return conj(share + _cutoff_share(conj(g), a, rcond))


PINV = Op(
    "pinv",
    np.linalg.pinv,
    _pinv_rule,
    None,
    formulas=("−{out}ᵀ @ {g} @ {out}ᵀ, plus the turning of the row and column spaces of {a}", ""),
)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Value:
    a = as_array(a)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("Give pinv either rcond or rtol, not both.")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else rtol
    if rcond is None:
        rcond = max(a.shape[-2:]) * epsilon(a)
    if hermitian:  # only the lower triangle is read
        a = (np.tril(a) + adjoint(np.tril(a))) / 2 + (np.tril(a, -1) + adjoint(np.tril(a, -1))) / 2
    return PINV(a, as_array(rcond))


def _lstsq_rule(g: dict[int, Value], out: Any, operands: Any, wanted: Any) -> list[Value]:
    a, b, rcond = operands
    columns = (..., None) if b.ndim == 1 else ...
    x, b = out[0][columns], b[columns]
    by_a, by_b = np.zeros_like(a), np.zeros_like(b)
    if 0 in g:
        inverse = PINV(a, rcond)
        by_b = by_b + inverse.T @ g[0][columns]
        if wanted[0]:
            by_a = by_a + _pinv_rule(g[0][columns] @ b.T, inverse, a, rcond)
    if 1 in g and g[1].size:  # `x` is at the minimum, so its own change does not count
        by_residual = 2 * g[1] * conj(b - a @ x)
        by_a, by_b = by_a - by_residual @ x.T, by_b + by_residual
    if 3 in g and wanted[0]:
        by_a = by_a + svdvals_rule(g[3], out[3], a, False)
    return [by_a, by_b.reshape(operands[1].shape), np.zeros_like(rcond)]


LSTSQ = Op(
    "lstsq",
    lambda operands: np.linalg.lstsq(operands[0], operands[1], float(operands[2])),
    joint=_lstsq_rule,
    formulas=("∂L/∂x @ bᵀ, carried back through pinv(A)", "pinv(A)ᵀ @ ∂L/∂x", "0"),
)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Value:
    a = as_array(a)
    if rcond is None:
        rcond = _DOUBLE_EPSILON * max(a.shape, default=1)
    elif not 0 < rcond < 1:
        rcond = _DOUBLE_EPSILON / 2  # what LAPACK takes it to mean
    return LSTSQ([a, as_array(b), as_array(rcond)])
