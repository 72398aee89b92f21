"""What the rules of linear algebra have in common.

A rule that is not holomorphic conjugates `g`, applies the textbook formula with conjugate
transposes, and conjugates the result.
"""

from typing import Any

import numpy as np

from workbench.core.array import raw
from workbench.core.errors import UnsupportedError
from workbench.core.op import Op, Value
from workbench.ops.complex_parts import conj


def transposed(a: Value) -> Value:
    return a.swapaxes(-1, -2)


def adjoint(a: Value) -> Value:
    return conj(transposed(a))


def on_diagonal(a: Value) -> Value:
    """A mask of the diagonal of the square matrices `a`."""
    positions = np.arange(a.shape[-1], like=raw(a))
    return positions[:, None] == positions


def diagonal_of(a: Value) -> Value:
    return np.einsum("...ii->...i", a)


def lower_half(a: Value) -> Value:
    """The lower triangle, with the diagonal halved."""
    return (np.tril(a) + np.tril(a, -1)) / 2


def onto_triangle(share: Value, upper: bool = False) -> Value:
    """The gradient of a Hermitian matrix, moved to the one triangle that NumPy reads."""
    both = share + adjoint(share)
    return transposed(lower_half(transposed(both))) if upper else lower_half(both)


def epsilon(a: Value) -> float:
    return float(np.finfo(a.dtype).eps)


def largest(a: Value, axis: Any) -> Value:
    """The largest magnitude along `axis`, which is kept."""
    size = np.abs(a)
    return size.max(axis, keepdims=True) if a.size else size.sum(axis, keepdims=True)


def divided(numerator: Value, denominator: Value, skipped: Value) -> Value:
    """The quotient, with zeros where `skipped`."""
    return np.where(skipped, 0, numerator / np.where(skipped, 1, denominator))


def _refuse(x: Value, mask: Value, message: str) -> Value:
    if mask.any():
        raise UnsupportedError(message)
    return x


# `x` itself, or an error if `mask` holds anywhere. Being an op, it also checks in a cached call.
REFUSE = Op(
    "refuse", _refuse, lambda g, _out, _x, _mask, _message: g, None, formulas=("{g}",), listed=False
)


def _no_second_derivative(
    g: Value, _out: Value, _share: Value, _a: Value, mask: Value, message: str
) -> Value:
    return REFUSE(np.zeros_like(g), mask[..., None, None] & (g != 0), message)


# The gradient `share` of the matrices `a`, which for those in `mask` cannot be differentiated by
# `a` again. It can still be differentiated by the head gradient, which is all that `jvp` needs.
FIRST_ORDER_ONLY = Op(
    "first_order_only",
    lambda share, _a, _mask, _message: share,
    lambda g, _out, _share, _a, _mask, _message: g,
    _no_second_derivative,
    None,
    formulas=("{g}", "0"),
    listed=False,
)


def require_any_basis(x: Value, turning: Value, gradients: list[Value]) -> Value:
    """`x`, unless the loss changes at the rate `turning` as vectors turn in a way that is free."""
    scale = sum(largest(g, (-2, -1)) for g in gradients)
    rounding = epsilon(x) ** 0.5 * scale + 100 * epsilon(x)
    return REFUSE(
        x,
        np.abs(turning) > rounding,
        "The result depends on an arbitrary choice in eig, eigh, svd or qr: the phase of a complex "
        "vector, or the basis that completes a non-square matrix. That has no derivative. Use "
        "quantities that do not depend on it, such as abs(v) or v @ v.conj().T, or ask for "
        'full_matrices=False or mode="reduced".',
    )


def without_completion(basis: Value, g: Value, count: int) -> tuple[Value, Value]:
    """The first `count` columns of an orthonormal basis, and their gradient.

    The other columns move only to stay at right angles to those, and so hand their gradient on.
    """
    if basis.shape[-1] == count:
        return basis, g
    first, rest, g_rest = basis[..., :count], basis[..., count:], g[..., count:]
    turning = adjoint(rest) @ g_rest
    g_first = g[..., :count] - rest @ (adjoint(g_rest) @ first)
    return first, require_any_basis(g_first, turning - adjoint(turning), [g])
