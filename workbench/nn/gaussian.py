"""GELU: `x` times a gate, which is the normal distribution function or its tanh approximation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.nn.activations import SIGMOID
from workbench.nn.common import real_floats, widened

# The approximate gate is sigmoid(_LINEAR * x + _CUBIC * x³), which is the tanh form rearranged.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_FLAT_BEYOND = 40.0  # from here on both gates are exactly 0 or 1, in any dtype

# logit(Φ(x)) / x as a polynomial in x², highest power first. It is a minimax fit for |x| ≤ 6 that
# gives Φ to within 7e-8: as exact as float32, and several times faster than SciPy's.
_LOGIT_FIT = (
    *(-4.32401425e-11, 5.88783156e-09, -3.12461851e-07, 8.38090503e-06),
    *(-1.12689642e-04, -6.07476334e-05, 7.26624384e-02, 1.59577065),
)
_FIT_UP_TO = 6.0
_BLOCK = 32768  # entries whose temporaries together fit in a core's cache


def _in_blocks(function: Callable[..., Value], *arrays: Value) -> Value:
    """An elementwise function of many passes, run on one cache-sized block at a time."""
    if not all(type(x) is np.ndarray and x.size > _BLOCK for x in arrays):
        return function(*arrays)
    flags: Any = [["readonly"]] * len(arrays) + [["writeonly", "allocate"]]
    with np.nditer(
        [*arrays, None], ["external_loop", "buffered"], flags, buffersize=_BLOCK
    ) as walk:
        for *blocks, result in walk:
            result[...] = function(*blocks)
        return walk.operands[-1]


def _normal_cdf(x: Value) -> Value:
    if x.itemsize > 4:
        from scipy.special import ndtr

        return ndtr(x)
    wide = widened(x)
    square = np.square(np.clip(wide, -_FIT_UP_TO, _FIT_UP_TO))
    logit = _LOGIT_FIT[0] * square
    for coefficient in _LOGIT_FIT[1:-1]:
        logit += coefficient
        logit *= square
    logit += _LOGIT_FIT[-1]
    logit *= wide
    return SIGMOID.forward(logit).astype(x.dtype, copy=False)


def _density(x: Value) -> Value:
    return np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


NORMAL_CDF = Op(
    "normal_cdf",
    _normal_cdf,
    lambda g, _out, x: g * _density(x),
    kind=Kind.ELEMENTWISE,
    formulas=("{g} · exp(−{x}² / 2) / √(2π)",),
)


def _gate(x: Value, approximate: str, cdf: Any = NORMAL_CDF, sigmoid: Any = SIGMOID) -> Value:
    return cdf(x) if approximate == "none" else sigmoid(x * (_LINEAR + _CUBIC * (x * x)))


def _gelu(x: Value, approximate: str) -> Value:
    def block(x: Value) -> Value:
        gate = _gate(x, approximate, NORMAL_CDF.forward, SIGMOID.forward)
        return np.clip(x, -_FLAT_BEYOND, np.inf) * gate  # never -inf * 0

    with np.errstate(over="ignore"):
        return _in_blocks(block, x)


def _gate_from(out: Value, x: Value) -> Value:
    """Dividing is much quicker than computing the gate again, but cannot be differentiated at 0."""
    gate = np.asarray(out / x)
    gate[abs(x) <= np.finfo(x.dtype).smallest_normal] = 0.5
    gate[x == np.inf] = 1
    return gate


def _gelu_rule(g: Value, out: Value, x: Value, approximate: str) -> Value:
    def block(g: Value, out: Value, x: Value) -> Value:
        near = np.clip(x, -_FLAT_BEYOND, _FLAT_BEYOND)
        gate = _gate_from(out, x) if type(x) is np.ndarray else _gate(near, approximate)
        if approximate == "none":
            return g * (gate + near * _density(near))
        return g * (gate + near * (gate * (1 - gate)) * (_LINEAR + 3 * _CUBIC * (near * near)))

    return _in_blocks(block, g, out, x)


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
