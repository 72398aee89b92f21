"""Eigenvalues and singular values, and their vectors.

A vector turns at a rate of one over the gap to the next value. Where values coincide the vectors
are arbitrary, so a loss that uses them is refused: dividing one rounding error by another would
give a number that looks right.
"""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, SVDResult

from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj, is_complex
from workbench.ops.linalg_parts import (
    FIRST_ORDER_ONLY,
    REFUSE,
    adjoint,
    diagonal_of,
    divided,
    epsilon,
    largest,
    on_diagonal,
    onto_triangle,
    require_any_basis,
    transposed,
    without_completion,
)

# NumPy decomposes in double precision. Below this fraction of the largest value, all is rounding.
_NOISE = 1e-13
_ADVICE = (
    "Separate the values, for example by adding a small diagonal matrix with distinct entries, or "
    "write the result without the decomposition (trace, solve, cholesky, slogdet, pinv)."
)
_ARBITRARY_VECTORS = (
    "The result uses the vectors of a repeated eigenvalue, or of a repeated or zero singular "
    f"value. Those are arbitrary, so no derivative can be computed through them. {_ADVICE}"
)
_NO_SECOND_DERIVATIVE = (
    "A second derivative cannot be computed through repeated eigenvalues, or through repeated or "
    f"zero singular values. {_ADVICE}"
)


def _gaps(values: Value) -> tuple[Value, Value]:
    """`values[j] - values[i]` at [i, j], and where rounding could account for it."""
    gaps = values[..., None, :] - values[..., None]
    sizes = np.abs(values)[..., None]
    rounding = 8 * epsilon(values) * (sizes + transposed(sizes)) + _NOISE * largest(sizes, -2)
    return gaps, np.abs(gaps) <= rounding


def _vanishing(singular_values: Value) -> Value:
    return singular_values <= _NOISE * largest(singular_values, -1)


def _shared(g: Value, values: Value, originals: Value) -> Value:
    """For each of `values`, the gradient of the nearest of `originals`. Ties share, as in `max`."""
    if not values.size:
        return g
    distances = np.abs(values[..., None] - originals[..., None, :])
    nearest = distances == distances.min(-1, keepdims=True)
    return np.where(nearest, g[..., None, :], 0).sum(-1) / nearest.sum(-1).astype(g.dtype)


def _require_distinct(x: Value, close: Value, g_values: Value, g_vectors: list[Value]) -> Value:
    """`x`, unless the loss tells apart the vectors of values that are `close`."""
    g_values = g_values[..., None]
    used = np.abs(g_values - transposed(g_values)) > epsilon(x) ** 0.5 * largest(g_values, -2)
    for g in g_vectors:
        used = used | (g != 0).any(-2, keepdims=True)
    return REFUSE(x, close & used & ~on_diagonal(close), _ARBITRARY_VECTORS)


def _first_order_at_ties(share: Value, a: Value, values: Value, singular: bool = False) -> Value:
    if isinstance(a, np.ndarray):
        return share  # nothing is being recorded, so nothing will be differentiated again
    tied = _gaps(values)[1].sum(-1) > 1
    tied = tied | _vanishing(values) if singular else tied
    return FIRST_ORDER_ONLY(share, a, tied.any(-1), _NO_SECOND_DERIVATIVE)


def _in_eigenbasis(g: dict[int, Value], values: Value, vectors: Value, hermitian: bool) -> Value:
    """The gradient of the matrix times its eigenvectors, in the basis of those."""
    g_values = conj(g[0]) if 0 in g else np.zeros_like(values)
    inner = np.where(on_diagonal(vectors), g_values[..., None], 0)
    if 1 not in g:
        return inner
    gaps, close = _gaps(values)
    turning = _require_distinct(adjoint(vectors) @ conj(g[1]), close, g_values, [g[1]])
    stretching = diagonal_of(turning)[..., None, :]
    if is_complex(vectors):
        turning = require_any_basis(turning, stretching.imag, [g[1]])
    if not hermitian:  # the vectors are not at right angles, so turning alone changes their length
        turning = turning - adjoint(vectors) @ vectors * stretching.real
    return inner + divided(turning, conj(gaps), close)


def _eigh_rule(g: dict[int, Value], out: Any, a: Value, uplo: str) -> Value:
    values, vectors = out
    if 1 in g:
        scaled = vectors @ _in_eigenbasis(g, values, vectors, hermitian=True)
    else:
        scaled = vectors * _shared(g[0], values, values)[..., None, :]
    share = onto_triangle(conj(scaled @ adjoint(vectors)), uplo.upper() == "U")
    return _first_order_at_ties(share, a, values)


def _eig_rule(g: dict[int, Value], out: Any, a: Value) -> Value:
    values, vectors = out
    vectors = REFUSE(
        vectors,
        np.linalg.svdvals(vectors) < 1000 * epsilon(vectors),
        "The matrix is defective to working precision: it has too few independent eigenvectors, "
        f"and its eigenvalues have no derivative. {_ADVICE}",
    )
    g = g if 1 in g else {0: _shared(g[0], values, values)}
    inner = _in_eigenbasis(g, values, vectors, hermitian=False)
    share = conj(np.linalg.solve(adjoint(vectors), inner @ adjoint(vectors)))
    return _first_order_at_ties(share, a, values)


def _eigvals_rule(g: Value, out: Value, a: Value) -> Value:
    found = EIG(a)  # not necessarily in the order of `out`
    return _eig_rule({0: _shared(g, found[0], out)}, found, a)


def _by_singular_vectors(g: dict[int, Value], u: Value, s: Value, v: Value) -> Value:
    """For a matrix `u s vᴴ` that is not wide, with `g` the conjugated gradients of those three."""
    g_u, g_s, g_v = (g[at] if at in g else np.zeros_like(x) for at, x in enumerate((u, s, v)))
    u, g_u = without_completion(u, g_u, s.shape[-1])
    tall, zero = u.shape[-2] > u.shape[-1], _vanishing(s)[..., None, :]
    if 0 in g and (tall or (is_complex(u) and 2 in g)):
        u = REFUSE(u, zero & ((g_u != 0) | (g_s != 0)[..., None, :]), _ARBITRARY_VECTORS)

    along_u, along_v = adjoint(u) @ g_u, adjoint(v) @ g_v
    turn_u, turn_v = along_u - adjoint(along_u), along_v - adjoint(along_v)
    gaps, close = _gaps(s)
    together = _require_distinct(turn_u + turn_v, close, g_s, [g_u, g_v])
    if is_complex(u):
        together = require_any_basis(together, diagonal_of(together)[..., None, :], [g_u, g_v])
    apart = divided(turn_u - turn_v, s[..., None, :] + s[..., None], zero & transposed(zero))
    left = u @ ((divided(together, gaps, close) + apart) / 2) + u * g_s[..., None, :]
    if tall:
        left = left + divided(g_u - u @ along_u, s[..., None, :], zero)
    return left @ adjoint(v)


def _svd_rule(g: dict[int, Value], out: Any, a: Value, _full: bool, hermitian: bool) -> Value:
    u, s, vh = out
    count = s.shape[-1]
    if g.keys() == {1}:
        # A singular value of zero sits at a kink, as `abs` does.
        weights = np.where(s == 0, 0, _shared(g[1], s, s))
        share = conj((u[..., :count] * weights[..., None, :]) @ vh[..., :count, :])
    else:
        g = {at: transposed(each) if at == 2 else conj(each) for at, each in g.items()}
        if u.shape[-2] >= vh.shape[-1]:
            share = conj(_by_singular_vectors(g, u, s, adjoint(vh)))
        else:
            swapped = {2 - at: each for at, each in g.items()}
            share = transposed(_by_singular_vectors(swapped, adjoint(vh), s, u))
    return _first_order_at_ties(onto_triangle(share) if hermitian else share, a, s, singular=True)


def svdvals_rule(g: Value, _out: Value, a: Value, hermitian: bool) -> Value:
    return _svd_rule({1: g}, SVD(a, False, hermitian), a, False, hermitian)


def _svd(a: Value, full_matrices: bool, hermitian: bool, compute_uv: bool = True) -> Any:
    return np.linalg.svd(a, full_matrices, compute_uv, hermitian)  # type: ignore[call-overload]


EIGH = Op(
    "eigh",
    np.linalg.eigh,
    _eigh_rule,
    formulas=("V @ (diag ∂L/∂w + Vᵀ @ ∂L/∂V / (wⱼ − wᵢ)) @ Vᵀ, onto the triangle that was read",),
)
EIGVALSH = Op(
    "eigvalsh",
    np.linalg.eigvalsh,
    lambda g, _out, a, uplo: _eigh_rule({0: g}, EIGH(a, uplo), a, uplo),
    formulas=("V @ diag {g} @ Vᵀ for the eigenvectors V of {a}, onto the triangle that was read",),
)
EIG: Op = Op(
    "eig",
    np.linalg.eig,
    _eig_rule,
    formulas=("V⁻ᵀ @ (diag ∂L/∂w + Vᵀ @ (∂L/∂V across V) / (wⱼ − wᵢ)) @ Vᵀ",),
)
EIGVALS = Op(
    "eigvals",
    np.linalg.eigvals,
    _eigvals_rule,
    formulas=("V⁻ᵀ @ diag {g} @ Vᵀ for the eigenvectors V of {a}",),
)
SVD: Op = Op(
    "svd",
    _svd,
    _svd_rule,
    formulas=("U @ diag ∂L/∂S @ Vh, plus the turning of U and Vh divided by sⱼ² − sᵢ²",),
)
SVDVALS = Op(
    "svdvals",
    lambda a, hermitian: _svd(a, False, hermitian, compute_uv=False),
    svdvals_rule,
    formulas=("U @ diag {g} @ Vh for the singular vectors of {a}",),
)


@implements(np.linalg.eigh)
def eigh(a: Value, UPLO: str = "L") -> Value:
    return EighResult(*EIGH(a, UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Value, UPLO: str = "L") -> Value:
    return EIGVALSH(a, UPLO)


@implements(np.linalg.eig)
def eig(a: Value) -> Value:
    return EigResult(*EIG(a))


@implements(np.linalg.eigvals)
def eigvals(a: Value) -> Value:
    return EIGVALS(a)


@implements(np.linalg.svd)
def svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Value:
    if not compute_uv:
        return SVDVALS(a, bool(hermitian))
    return SVDResult(*SVD(a, bool(full_matrices), bool(hermitian)))


@implements(np.linalg.svdvals)
def svdvals(x: Value, /) -> Value:
    return SVDVALS(x, False)
