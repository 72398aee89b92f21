"""Exponentials, logarithms, and circular and hyperbolic functions."""

import math

import numpy as np

from workbench.core.op import Value
from workbench.ops.declare import elementwise, one_for

LN2, LN10 = math.log(2), math.log(10)

elementwise(np.exp, (lambda g, out, _x: g * out, "{g} · {out}"), scalar="exp")
elementwise(np.exp2, (lambda g, out, _x: g * out * LN2, "{g} · {out} · ln 2"), scalar="exp2")
elementwise(np.expm1, (lambda g, _out, x: g * np.exp(x), "{g} · exp {x}"), scalar="expm1")
elementwise(np.log, (lambda g, _out, x: g / x, "{g} / {x}"), scalar="log")
elementwise(np.log2, (lambda g, _out, x: g / (x * LN2), "{g} / ({x} · ln 2)"), scalar="log2")
elementwise(np.log10, (lambda g, _out, x: g / (x * LN10), "{g} / ({x} · ln 10)"), scalar="log10")
elementwise(np.log1p, (lambda g, _out, x: g / (1 + x), "{g} / (1 + {x})"), scalar="log1p")


def _weight(mine: Value, other: Value, scale: float = 1.0) -> Value:
    """exp(mine) / (exp(mine) + exp(other)), also where either is huge or both are infinite."""
    both_infinite = np.isinf(mine) & (mine == other)
    return np.exp(-np.logaddexp(0, np.where(both_infinite, 0, (other - mine) * scale)))


def _larger_plus(x: Value, y: Value, if_tied: float, otherwise: Value) -> Value:
    """Equal infinities have no difference to compute with."""
    return np.maximum(x, y) + np.where(x == y, if_tied, otherwise)


elementwise(
    np.logaddexp,
    (lambda g, _out, x, y: g * _weight(x, y), "{g} · exp({x} − {out})"),
    (lambda g, _out, x, y: g * _weight(y, x), "{g} · exp({y} − {out})"),
    scalar=lambda x, y: _larger_plus(x, y, LN2, np.log1p(np.exp(-abs(x - y)))),
)
elementwise(
    np.logaddexp2,
    (lambda g, _out, x, y: g * _weight(x, y, LN2), "{g} · 2^({x} − {out})"),
    (lambda g, _out, x, y: g * _weight(y, x, LN2), "{g} · 2^({y} − {out})"),
    scalar=lambda x, y: _larger_plus(x, y, 1, np.log1p(np.exp2(-abs(x - y))) / LN2),
)

elementwise(np.sin, (lambda g, _out, x: g * np.cos(x), "{g} · cos {x}"), scalar="sin")
elementwise(np.cos, (lambda g, _out, x: -g * np.sin(x), "−{g} · sin {x}"), scalar="cos")
elementwise(np.tan, (lambda g, out, _x: g * (1 + out * out), "{g} · (1 + {out}²)"), scalar="tan")
elementwise(
    np.arcsin,
    (lambda g, _out, x: g / np.sqrt((1 - x) * (1 + x)), "{g} / √(1 − {x}²)"),
    scalar="asin",
)
elementwise(
    np.arccos,
    (lambda g, _out, x: -g / np.sqrt((1 - x) * (1 + x)), "−{g} / √(1 − {x}²)"),
    scalar="acos",
)
elementwise(np.arctan, (lambda g, _out, x: g / (1 + x * x), "{g} / (1 + {x}²)"), scalar="atan")

elementwise(np.sinh, (lambda g, _out, x: g * np.cosh(x), "{g} · cosh {x}"), scalar="sinh")
elementwise(np.cosh, (lambda g, _out, x: g * np.sinh(x), "{g} · sinh {x}"), scalar="cosh")
elementwise(
    np.tanh,
    (lambda g, out, _x: g * (one_for(out) - out * out), "{g} · (1 − {out}²)"),
    scalar="tanh",
)
elementwise(np.arcsinh, (lambda g, out, _x: g / np.cosh(out), "{g} / cosh {out}"), scalar="asinh")
elementwise(np.arccosh, (lambda g, out, _x: g / np.sinh(out), "{g} / sinh {out}"), scalar="acosh")
elementwise(
    np.arctanh, (lambda g, _out, x: g / ((1 - x) * (1 + x)), "{g} / (1 − {x}²)"), scalar="atanh"
)


def _over_squared_radius(numerator: Value, x: Value, y: Value) -> Value:
    radius = np.hypot(x, y)
    return numerator / radius / radius


elementwise(
    np.arctan2,
    (lambda g, _out, y, x: _over_squared_radius(g * x, x, y), "{g} · {x} / ({x}² + {y}²)"),
    (lambda g, _out, y, x: _over_squared_radius(-g * y, x, y), "−{g} · {y} / ({x}² + {y}²)"),
    scalar="atan2",
)
# Like `abs` and `norm`, it has gradient 0 at the origin.
elementwise(
    np.hypot,
    (lambda g, out, x, _y: g * (x / (out + (out == 0))), "{g} · {x} / {out}"),
    (lambda g, out, _x, y: g * (y / (out + (out == 0))), "{g} · {y} / {out}"),
    scalar="hypot",
)

for _ufunc in (np.deg2rad, np.radians):
    elementwise(
        _ufunc,
        (lambda g, _out, _x: g * (math.pi / 180), "{g} · π / 180"),
        scalar=lambda x: x * (math.pi / 180),
        linear=True,
    )
for _inverse in (np.rad2deg, np.degrees):
    elementwise(
        _inverse,
        (lambda g, _out, _x: g * (180 / math.pi), "{g} · 180 / π"),
        scalar=lambda x: x * (180 / math.pi),
        linear=True,
    )
