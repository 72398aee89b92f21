"""Functions of one entry at a time."""

import math
from typing import Any

import numpy as np

from workbench import random
from workbench.core.array import Array, raw
from workbench.core.devices import device_of
from workbench.core.modes import state
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.core.shares import Selected
from workbench.core.sums import KEEP
from workbench.nn.common import real_floats

RELU = Op(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, _x: Selected(out != 0, g),
    kind=Kind.ELEMENTWISE,
    formulas=("{g} where {x} > 0, else 0",),
)


@one_call
def relu(x: Any) -> Value:
    """`max(x, 0)`, with gradient 0 at 0."""
    return RELU(real_floats(x))


def _sigmoid(x: Value) -> Value:
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-x))


SIGMOID = Op(
    "sigmoid",
    _sigmoid,
    lambda g, out, _x: g * (out * (1 - out)),
    kind=Kind.ELEMENTWISE,
    formulas=("{g} · {out} · (1 − {out})",),
)


@one_call
def sigmoid(x: Any) -> Value:
    """`1 / (1 + exp(-x))`."""
    return SIGMOID(real_floats(x))


def _normal_cdf(x: Value) -> Value:
    from scipy.special import ndtr

    return ndtr(x).astype(x.dtype, copy=False)


def _normal_cdf_rule(g: Value, _out: Value, x: Value) -> Value:
    return g * (np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


NORMAL_CDF = Op(
    "normal_cdf",
    _normal_cdf,
    _normal_cdf_rule,
    kind=Kind.ELEMENTWISE,
    formulas=("{g} · exp(−{x}² / 2) / √(2π)",),
)

# The tanh form of the normal distribution function is sigmoid(_LINEAR * x + _CUBIC * x³).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_FLAT_BEYOND = 40.0  # from here on both forms are exactly 0 or 1, in any dtype


def _gate(x: Value, approximate: str) -> Value:
    return NORMAL_CDF(x) if approximate == "none" else SIGMOID(x * (_LINEAR + _CUBIC * (x * x)))


def _gelu(x: Value, approximate: str) -> Value:
    with np.errstate(over="ignore"):
        return np.maximum(x, -_FLAT_BEYOND) * _gate(x, approximate)  # never -inf * 0


def _gelu_rule(g: Value, out: Value, x: Value, approximate: str) -> Value:
    near = np.clip(x, -_FLAT_BEYOND, _FLAT_BEYOND)
    gate = _gate_from(out, x) if type(x) is np.ndarray else _gate(near, approximate)
    if approximate == "none":
        return g * (gate + _normal_cdf_rule(near, None, near))
    return g * (gate + near * (gate * (1 - gate)) * (_LINEAR + 3 * _CUBIC * (near * near)))


def _gate_from(out: Value, x: Value) -> Value:
    """Dividing is much quicker than computing the gate again, but cannot be differentiated at 0."""
    gate = np.asarray(out / x)
    gate[abs(x) <= np.finfo(x.dtype).smallest_normal] = 0.5
    gate[x == np.inf] = 1
    return gate


GELU = Op(
    "gelu",
    _gelu,
    _gelu_rule,
    kind=Kind.ELEMENTWISE,
    formulas=("{g} · (Φ({x}) + {x} · Φ′({x}))",),
)


@one_call
def gelu(x: Any, approximate: str = "none") -> Value:
    """`x` times the normal distribution function of `x`, or its quicker "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return GELU(real_floats(x), approximate)


@one_call
def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Value:
    """While training, zero each entry with probability `p` and scale the rest by `1 / (1 - p)`.

    Otherwise return `x`. `training` overrides `wb.is_training()`.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must be between 0 and 1, not {p!r}.")
    x, p = real_floats(x), float(p)
    if not p or not (state.training if training is None else training):
        return x
    kept = random.bernoulli(1 - p, x.shape, device=device_of(raw(x)))
    result = KEEP(x, kept) * (1 / (1 - p) if p < 1 else 1)
    return result if isinstance(x, Array) or state.recording else raw(result)
