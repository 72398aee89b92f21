"""Polynomials as vectors of coefficients, highest power first."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.signals import as_vector, convolution_share


def _coefficients(p: Any) -> Value:
    if isinstance(p, np.poly1d):
        raise NotImplementedError("a poly1d")
    return as_vector(p)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    if isinstance(x, np.poly1d):
        raise NotImplementedError("a poly1d for x")
    p, x = as_array(p), as_array(x)
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.polyder)
def polyder(p: Value, m: int = 1) -> Value:
    if m < 0:
        raise ValueError(f"The order of a derivative cannot be {m}. Use polyint.")
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Value, m: int = 1, k: Any = None) -> Value:
    if m < 0:
        raise ValueError(f"The order of an integral cannot be {m}. Use polyder.")
    constants = as_vector(0.0 if k is None else k)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(int(m))
    if len(constants) < m:
        raise ValueError(f"k must be one number, or one for each of the {m} integrals.")
    for step in range(int(m)):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[step : step + 1]])
    return p


def _aligned(*polynomials: Any) -> list[Value]:
    vectors = [_coefficients(p) for p in polynomials]
    length = max(map(len, vectors))
    return [
        np.concatenate([np.zeros_like(p, shape=length - len(p)), p]) if len(p) < length else p
        for p in vectors
    ]


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Value:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Value:
    return np.subtract(*_aligned(a1, a2))


def _polymul_share(g: Value, other: Value, length: int) -> Value:
    if len(g) != length + len(other) - 1:
        raise UnsupportedError(
            "polymul dropped a leading zero coefficient, and its gradient with it. Use "
            "np.convolve, which multiplies polynomials and keeps every coefficient."
        )
    return convolution_share(g, other, length)


POLYMUL = Op(
    "polymul",
    np.polymul,
    lambda g, _out, _a, b: _polymul_share(g, b, _a.shape[0]),
    lambda g, _out, a, _b: _polymul_share(g, a, _b.shape[0]),
    formulas=("{g} correlated with {b}", "{g} correlated with {a}"),
)


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Value:
    return POLYMUL(_coefficients(a1), _coefficients(a2))


@implements(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ShapeError(f"vander takes a vector, not shape {x.shape}.")
    count = len(x) if N is None else N
    if count < 0:
        raise ValueError(f"vander cannot make {count} columns.")
    x = x.astype(np.promote_types(x.dtype, int), copy=False)
    powers = [np.where(True, 1, x)]  # ones, with a gradient of zeros
    while len(powers) < count:
        powers.append(powers[-1] * x)
    table = np.stack(powers if increasing else powers[::-1], 1)
    return table if count else table[:, :0]
