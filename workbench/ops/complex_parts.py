"""The elementwise ops that are not holomorphic: parts, conjugate, size and direction.

A rule returns the `G` for which a change `dz` changes the loss by `Re(G * dz)`.
"""

from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.ops.declare import elementwise


def is_complex(x: Value) -> bool:
    return bool(x.dtype.kind == "c")


def conj(x: Value) -> Value:
    """The conjugate, at no cost for real arrays."""
    return np.conjugate(x) if is_complex(x) else x


def _sign_rule(g: Value, out: Value, x: Value) -> Value:
    if not is_complex(x):
        return np.zeros_like(g)
    return np.imag(g * out) * 1j / (x + (x == 0))


elementwise(
    np.conjugate, (lambda g, _out, _x: conj(g), "conj {g}"), scalar=lambda x: x, linear=True
)
elementwise(
    np.absolute,
    (lambda g, _out, x: g * conj(np.sign(x)), "{g} · sign {x}"),
    scalar=lambda x: np.fabs(x) if x.dtype.kind == "f" else np.where(x < 0, 0 - x, x),
)
elementwise(np.fabs, (lambda g, _out, x: g * np.sign(x), "{g} · sign {x}"), scalar="fabs")
elementwise(
    np.sign,
    (_sign_rule, "0 for real {x}"),
    scalar=lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0)),
)


def _part(name: str, forward: Any, rule: Any, formula: str) -> Op:
    kind = Kind.ELEMENTWISE
    return Op(name, forward, rule, kind=kind, formulas=(formula,), linear=True, view="part")


REAL = _part("real", np.real, lambda g, _out, _z: g, "{g}")
IMAG = _part("imag", np.imag, lambda g, _out, _z: g * -1j, "i · {g}")
ANGLE = Op(
    "angle",
    np.angle,
    lambda g, _out, z: g * -1j * (z != 0) / (z + (z == 0)),
    kind=Kind.ELEMENTWISE,
    formulas=("i · {g} / conj {z}",),
)


@implements(np.real)
def real(val: Value) -> Value:
    return REAL(val) if is_complex(val) else val


@implements(np.imag)
def imag(val: Value) -> Value:
    return IMAG(val)


@implements(np.angle)
def angle(z: Value, deg: bool = False) -> Value:
    return ANGLE(z) * (180 / np.pi) if deg else ANGLE(z)


# The data decides its dtype, so it is an op of its own, whose result a cached graph checks.
REAL_IF_CLOSE = Op(
    "real_if_close", np.real_if_close, lambda g, _out, _z, _tol: g, formulas=("{g}",)
)


@implements(np.real_if_close)
def real_if_close(a: Value, tol: float = 100) -> Value:
    return REAL_IF_CLOSE(a, tol) if is_complex(a) else a
