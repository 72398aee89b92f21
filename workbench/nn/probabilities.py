"""Softmax and its relatives. An entry of -inf has probability 0, even if its whole row is."""

from typing import Any

import numpy as np

from workbench.core.array import raw
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.core.gpu.indexing import extent_within
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.nn.common import Axes, inner, real_floats, total, widened
from workbench.ops.declare import axes_of, nowhere


def _below_peak(x: Value, axis: Axes) -> tuple[Value, Value]:
    """A new array of `x` less its largest entry, which `exp` cannot overflow; and that entry."""
    x = widened(x)
    peak = x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True) - np.inf
    with np.errstate(over="ignore", invalid="ignore"):
        shifted = x - peak
    if not nowhere(np.isinf(peak)):
        shifted = np.where(np.isinf(x), np.where(x > 0, 0, x), shifted)
    return shifted, peak


def _normalizer(weights: Value, axis: Axes) -> Value:
    """The peak alone weighs 1, so the bound changes only rows that are -inf throughout."""
    return np.maximum(total(weights, axis), 1)


def _softmax(x: Value, axis: Axes) -> Value:
    shifted = _below_peak(x, axis)[0]
    weights = np.exp(shifted, out=shifted if shifted.shape else None)
    weights /= _normalizer(weights, axis)
    return weights.astype(x.dtype, copy=False)


def _log_softmax(x: Value, axis: Axes) -> Value:
    shifted = _below_peak(x, axis)[0]
    shifted -= np.log(_normalizer(np.exp(shifted), axis))
    return shifted.astype(x.dtype, copy=False)


def _logsumexp(x: Value, axis: Axes, keepdims: bool) -> Value:
    shifted, peak = _below_peak(x, axis)
    result = (peak + np.log(_normalizer(np.exp(shifted), axis))).astype(x.dtype, copy=False)
    return result if keepdims else result.squeeze(axis)[()]


def _logsumexp_rule(g: Value, _out: Value, x: Value, axis: Axes, _keepdims: bool) -> Value:
    kept_shape = [1 if each in axis else size for each, size in enumerate(x.shape)]
    return g.reshape(kept_shape) * SOFTMAX(x, axis)


SOFTMAX = Op(
    "softmax",
    _softmax,
    lambda g, out, _x, axis: (g - inner(g, out, axis)) * out,
    formulas=("{out} · ({g} − Σ {g} · {out})",),
)
LOG_SOFTMAX = Op(
    "log_softmax",
    _log_softmax,
    lambda g, out, _x, axis: g - np.exp(out) * total(g, axis),
    formulas=("{g} − exp({out}) · Σ {g}",),
)
LOGSUMEXP = Op(
    "logsumexp",
    _logsumexp,
    _logsumexp_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} · softmax({x})",),
)


@one_call
def softmax(x: Any, axis: Any = -1) -> Value:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = real_floats(x)
    return SOFTMAX(x, axes_of(x, axis))


@one_call
def log_softmax(x: Any, axis: Any = -1) -> Value:
    """The logarithm of `softmax`, also where that would round to 0."""
    x = real_floats(x)
    return LOG_SOFTMAX(x, axes_of(x, axis))


@one_call
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Value:
    """`log(sum(exp(x)))` without overflow. Like `np.sum`, it takes all axes by default."""
    x = real_floats(x)
    return LOGSUMEXP(x, axes_of(x, axis), bool(keepdims))


def _reduced(losses: Value, reduction: str) -> Value:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _cross_entropy(logits: Value, labels: Value, axis: int, reduction: str) -> Value:
    classes = logits.shape[axis]
    low, high = extent_within(labels, 0, classes) if labels.size else (0, -1)
    if low < 0 or high >= classes:
        raise ValueError(
            f"There are {classes} classes, so labels go from 0 to {classes - 1}, but these go from "
            f"{low} to {high}. To leave examples out, index logits and labels."
        )
    shifted = _below_peak(logits, (axis,))[0]
    chosen = np.take_along_axis(shifted, np.expand_dims(labels, axis), axis)
    losses = np.log(_normalizer(np.exp(shifted, out=shifted), (axis,))) - chosen
    return _reduced(losses.squeeze(axis)[()], reduction).astype(logits.dtype, copy=False)


def _cross_entropy_rule(
    g: Value, _out: Value, logits: Value, labels: Value, axis: int, reduction: str
) -> Value:
    classes = np.arange(logits.shape[axis], like=raw(logits))
    one_hot = np.expand_dims(labels, axis) == classes.reshape(-1, *[1] * (labels.ndim - axis))
    if reduction == "none":
        g = np.expand_dims(g, axis)
    elif reduction == "mean":
        g = g * (1 / (labels.size or 1))
    return (SOFTMAX(logits, (axis,)) - one_hot) * g


CROSS_ENTROPY = Op(
    "cross_entropy",
    _cross_entropy,
    _cross_entropy_rule,
    None,
    formulas=("{g} · (softmax({logits}) − one-hot({labels})), over the count if averaged", ""),
)


@one_call
def cross_entropy(
    logits: Any, labels: Any, *, axis: int | None = None, reduction: str = "mean"
) -> Value:
    """The negative log-probability of the labels under `softmax(logits)`.

    Labels are class numbers, or probabilities in the shape of `logits`. Classes lie along axis 1,
    or the only axis, unless `axis` says otherwise. `reduction` is "mean", "sum" or "none".
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    logits, labels = real_floats(logits), as_array(labels)
    if not logits.ndim:
        raise ShapeError("cross_entropy needs one logit for each class, but got a scalar.")
    (axis,) = axes_of(logits, min(1, logits.ndim - 1) if axis is None else axis)
    if labels.shape == logits.shape and labels.dtype.kind == "f":
        logs = LOG_SOFTMAX(logits, (axis,))
        ruled_out = (labels == 0) & np.isinf(logs)  # where 0 * log 0 counts as 0
        return _reduced(-(labels * np.where(ruled_out, 0, logs)).sum(axis), reduction)
    expected = logits.shape[:axis] + logits.shape[axis + 1 :]
    if labels.shape != expected:
        raise ShapeError(
            f"Logits of shape {logits.shape} with classes along axis {axis} need integer labels "
            f"of shape {expected}, or float probabilities of their own shape, but got "
            f"{labels.dtype} of shape {labels.shape}. If classes lie elsewhere, say so, as in "
            "axis=-1."
        )
    if labels.dtype.kind not in "iu":
        raise TypeError(f"Class numbers must be integers, not {labels.dtype}. Use .astype(int).")
    return CROSS_ENTROPY(logits, labels, axis, reduction)
