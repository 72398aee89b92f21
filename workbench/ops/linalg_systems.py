"""Square systems of equations: inverses, solutions, powers and triangular factors."""

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult

from workbench.core.dispatch import as_array
from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj
from workbench.ops.linalg_parts import (
    REFUSE,
    adjoint,
    diagonal_of,
    epsilon,
    largest,
    lower_half,
    on_diagonal,
    onto_triangle,
    transposed,
    without_completion,
)

INV = Op(
    "inv",
    np.linalg.inv,
    lambda g, out, _a: -(transposed(out) @ g @ transposed(out)),
    formulas=("−{out}ᵀ @ {g} @ {out}ᵀ",),
)


def _solve_rule(g: Value, out: Value, operands: Any, wanted: Any) -> list[Value]:
    a, b = operands
    if b.ndim == 1:
        g, out = g[..., None], out[..., None]
    by_b = np.linalg.solve(transposed(a), g)
    return [-by_b @ transposed(out) if wanted[0] else None, by_b[..., 0] if b.ndim == 1 else by_b]


SOLVE = Op(
    "solve",
    lambda operands: np.linalg.solve(*operands),
    joint=_solve_rule,
    formulas=("−solve(Aᵀ, {g}) @ {out}ᵀ", "solve(Aᵀ, {g})"),
)


def _cholesky_rule(g: Value, out: Value, _a: Value, upper: bool) -> Value:
    if upper:
        return transposed(_cholesky_rule(transposed(g), transposed(out), _a, False))
    inverse = np.linalg.inv(out)
    return onto_triangle(transposed(inverse) @ lower_half(transposed(out) @ g) @ conj(inverse))


CHOLESKY = Op(
    "cholesky",
    lambda a, upper: np.linalg.cholesky(a, upper=True) if upper else np.linalg.cholesky(a),
    _cholesky_rule,
    formulas=("{out}⁻ᵀ @ half_triangle({out}ᵀ @ {g}) @ {out}⁻¹, onto the triangle that was read",),
)


def _qr_rule(g: dict[int, Value], out: Any, a: Value, _mode: str) -> Value:
    count = min(a.shape[-2:])
    g_q, g_r = (conj(g[at]) if at in g else np.zeros_like(out[at]) for at in (0, 1))
    q, g_q = without_completion(out[0], g_q, count)
    # The columns of a wide matrix beyond its square part only get multiplied by Qᴴ.
    r, g_r, g_beyond = (
        out[1][..., :count, :count],
        g_r[..., :count, :count],
        g_r[..., :count, count:],
    )
    g_q = g_q + a[..., count:] @ adjoint(g_beyond)
    r = REFUSE(
        r,
        np.abs(diagonal_of(r))[..., None, :] <= 8 * epsilon(r) * largest(r, -2),
        "qr has no derivative here, because the leading columns of the matrix are linearly "
        "dependent. Drop the dependent columns, or use svd or lstsq.",
    )
    half = lower_half(r @ adjoint(g_r) - adjoint(g_q) @ q)
    square = adjoint(np.linalg.solve(r, adjoint(g_q + q @ (half + adjoint(half)))))
    return conj(np.concatenate([square, q @ g_beyond], -1))


QR = Op(
    "qr",
    np.linalg.qr,
    _qr_rule,
    formulas=("(∂L/∂Q + Q @ mirror_lower(R @ ∂L/∂Rᵀ − ∂L/∂Qᵀ @ Q)) @ R⁻ᵀ",),
)


@implements(np.linalg.inv)
def inv(a: Value) -> Value:
    return INV(a)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Value:
    return SOLVE([as_array(a), as_array(b)])


@implements(np.linalg.cholesky)
def cholesky(a: Value, /, *, upper: bool = False) -> Value:
    return CHOLESKY(a, bool(upper))


@implements(np.linalg.qr)
def qr(a: Value, mode: str = "reduced") -> Value:
    if mode not in ("reduced", "complete", "r"):
        raise NotImplementedError(f"mode={mode!r}")
    return QR(a, "reduced")[1] if mode == "r" else QRResult(*QR(a, mode))


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power takes square matrices, not shape {a.shape}.")
    n = operator.index(n)
    if n == 0:
        return np.where(True, on_diagonal(a), a)  # the identity, with a gradient of zeros
    base = power = INV(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if digit == "1" else power @ power
    return power


@implements(np.linalg.tensorinv)
def tensorinv(a: Value, ind: int = 2) -> Value:
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}.")
    return INV(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Value:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise np.linalg.LinAlgError(
            f"tensorsolve needs as many equations as unknowns, but got {a.shape} and {b.shape}."
        )
    return solve(a.reshape(size, size), b.reshape(-1)).reshape(shape)
