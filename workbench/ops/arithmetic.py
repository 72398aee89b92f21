"""Arithmetic, powers and rounding."""

import math
import operator

import numpy as np

from workbench.core.op import Value
from workbench.ops.declare import elementwise, in_dtype_of

elementwise(
    np.add,
    (lambda g, _out, _x, _y: g, "{g}"),
    (lambda g, _out, _x, _y: g, "{g}"),
    scalar="+",
    linear=True,
    operator=operator.add,
)
elementwise(
    np.subtract,
    (lambda g, _out, _x, _y: g, "{g}"),
    (lambda g, _out, _x, _y: -g, "−{g}"),
    scalar="-",
    linear=True,
    operator=operator.sub,
)
elementwise(
    np.multiply,
    (lambda g, _out, _x, y: g * y, "{g} · {y}"),
    (lambda g, _out, x, _y: g * x, "{g} · {x}"),
    scalar="*",
    operator=operator.mul,
)
elementwise(
    np.divide,
    (lambda g, _out, _x, y: g / y, "{g} / {y}"),
    (lambda g, out, _x, y: -g * out / y, "−{g} · {out} / {y}"),
    scalar="/",
    operator=operator.truediv,
)
elementwise(np.negative, (lambda g, _out, _x: -g, "−{g}"), scalar="neg", linear=True)
elementwise(np.positive, (lambda g, _out, _x: g, "{g}"), scalar=lambda x: x, linear=True)
elementwise(
    np.reciprocal,
    (lambda g, out, _x: -g * out * out, "−{g} · {out}²"),
    scalar=lambda x: 1 / x if x.dtype.kind == "f" else NotImplemented,
)
elementwise(np.square, (lambda g, _out, x: g * (x + x), "{g} · 2 · {x}"), scalar=lambda x: x * x)
elementwise(np.sqrt, (lambda g, out, _x: g / (out + out), "{g} / (2 · {out})"), scalar="sqrt")
elementwise(np.cbrt, (lambda g, out, _x: g / (3 * out * out), "{g} / (3 · {out}²)"), scalar="cbrt")


def _power_by_base(g: Value, _out: Value, x: Value, y: Value) -> Value:
    if type(y) is int or type(y) is float:
        if y == 2:
            return g * (x + x)
        if y == 3:  # NumPy's general power is many times slower than multiplying
            return g * (3 * (x * x))
        return g * (y * in_dtype_of(g, x) ** (y - 1)) if y else np.zeros_like(g)
    y = in_dtype_of(g, y)
    # x ** 0 is constant, even at x = 0, where the formula would multiply 0 by infinity.
    return g * y * np.where((x == 0) & (y == 0), 1, x) ** (y - 1)


def _power_by_exponent(g: Value, out: Value, x: Value, _y: Value) -> Value:
    x = in_dtype_of(out, x)
    return g * out * np.log(x + (x == 0))  # 0 ** y is constant too


def _power(x: Value, y: Value) -> Value:
    if y.number in (1, 2, 3, 4):
        return math.prod([x] * int(y.number))
    if x.dtype.kind != "f":
        return NotImplemented
    if y.number in (-1, -2):
        return (1 / x) ** -y
    return np.sqrt(x) if y.number == 0.5 else x.call("pow", y)


def _rounds_up(rest: Value, y: Value) -> Value:
    """Whether C's division, which rounds towards zero, has left a rest of the wrong sign."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def _remainder(x: Value, y: Value) -> Value:
    rest = np.fmod(x, y)
    rest = np.where(_rounds_up(rest, y), rest + y, rest)
    return np.copysign(rest, y) if x.dtype.kind == "f" else rest


def _floor_divide(x: Value, y: Value) -> Value:
    return NotImplemented if x.dtype.kind == "f" else x.call("/", y) - _rounds_up(np.fmod(x, y), y)


_POWER_RULES = (
    (_power_by_base, "{g} · {y} · {x}^({y} − 1)"),
    (_power_by_exponent, "{g} · {out} · ln {x}"),
)
POWER = elementwise(np.power, *_POWER_RULES, scalar=_power)
elementwise(np.float_power, *_POWER_RULES, scalar="pow")

elementwise(
    np.remainder,
    (lambda g, _out, _x, _y: g, "{g}"),
    (lambda g, _out, x, y: -g * (x // y), "−{g} · ⌊{x} / {y}⌋"),
    scalar=_remainder,
)
elementwise(
    np.fmod,
    (lambda g, _out, _x, _y: g, "{g}"),
    (lambda g, out, x, y: -g * np.rint((x - out) / y), "−{g} · trunc({x} / {y})"),
    scalar="fmod",
)

# Steps are flat wherever they have a derivative.
FLAT = (lambda g, _out, _x: np.zeros_like(g), "0")
_FLAT_IN_BOTH = (lambda g, _out, _x, _y: np.zeros_like(g), "0")
for _step in (np.floor, np.ceil, np.rint, np.trunc):
    elementwise(_step, FLAT, scalar=_step.__name__, linear=True)
elementwise(np.floor_divide, _FLAT_IN_BOTH, _FLAT_IN_BOTH, scalar=_floor_divide, linear=True)
elementwise(
    np.heaviside,
    _FLAT_IN_BOTH,
    (lambda g, _out, x, _y: g * (x == 0), "{g} · ({x} = 0)"),
    scalar=lambda x, y: np.where(x == 0, y, np.where(x != x, x, x > 0)),
)
elementwise(
    np.copysign,
    (lambda g, out, x, _y: g * np.sign(x) * np.sign(out), "{g} · sign {x} · sign {out}"),
    _FLAT_IN_BOTH,
    scalar="copysign",
)
