"""Rounding, and taking a float apart."""

import operator
from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import UFUNCS, implements
from workbench.ops.composing import implements_for_floats, without_gradient

ROUND = Op(
    "round",
    np.round,
    lambda g, _out, _x, _decimals: np.zeros_like(g),
    kind=Kind.ELEMENTWISE,
    formulas=("0",),
    linear=True,
)
FRACTION = Op(
    "fraction",
    lambda x: np.modf(x)[0],
    lambda g, _out, _x: g,
    kind=Kind.ELEMENTWISE,
    formulas=("{g}",),
    linear=True,
)
LDEXP = Op(
    "ldexp",
    np.ldexp,
    lambda g, _out, _x, exponent: np.ldexp(g, exponent),
    None,
    kind=Kind.ELEMENTWISE,
    formulas=("{g} · 2^{exponent}",),
    linear=True,
)
UFUNCS[np.ldexp] = lambda x, exponent, _depth: LDEXP(x, exponent)


@implements_for_floats(np.round, np.around)
def round_(a: Value, decimals: int = 0) -> Value:
    return ROUND(a, operator.index(decimals))


@implements_for_floats(np.fix)
def fix(x: Value) -> Value:
    return np.trunc(x)


@implements(np.divmod)
def divmod_(x: Any, y: Any) -> tuple[Value, Value]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements_for_floats(np.modf)
def modf(x: Value) -> tuple[Value, Value]:
    return FRACTION(x), np.trunc(x)


@implements_for_floats(np.frexp)
def frexp(x: Value) -> tuple[Value, Value]:
    _mantissa, exponent = without_gradient(np.frexp, x)
    return LDEXP(x, -exponent), exponent
