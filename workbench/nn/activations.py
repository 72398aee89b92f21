"""Functions of one entry at a time."""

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
    lambda g, out, _x: Selected(out.astype(bool), g),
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
