"""Sums, means and extremes along axes."""

import math
from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.core.shares import Selected
from workbench.core.sums import spread
from workbench.ops.composing import kept_shape
from workbench.ops.declare import axes_of, nowhere

Axes = tuple[int, ...]


def count_along(x: Value, axis: Axes) -> int:
    return math.prod([x.shape[each] for each in axis])


def _mean(x: Value, axis: Axes, keepdims: bool, dtype: Any) -> Value:
    if type(x) is np.ndarray and dtype is None and x.dtype.char in "fd" and x.size:
        total = x.sum(axis, keepdims=keepdims)  # the wrapper around NumPy's `mean` triples the time
        return total / (x.size // total.size)
    return x.mean(axis, dtype, None, keepdims)


SUM = Op(
    "sum",
    lambda x, axis, keepdims, dtype: x.sum(axis, dtype, None, keepdims),
    lambda g, _out, _x, axis, keepdims, _dtype: spread(g, _x.shape, axis, keepdims),
    kind=Kind.REDUCTION,
    formulas=("{g}, repeated for each summed entry",),
    linear=True,
)
MEAN = Op(
    "mean",
    _mean,
    # Multiplying, because a large count would overflow float16.
    lambda g, _out, _x, axis, keepdims, _dtype: spread(
        g * (1 / (count_along(_x, axis) or 1)), _x.shape, axis, keepdims
    ),
    kind=Kind.REDUCTION,
    formulas=("{g} / count, repeated for each averaged entry",),
    linear=True,
)


def _extreme_rule(g: Value, out: Value, x: Value, axis: Axes, _keepdims: bool) -> Selected:
    """Tied entries share the gradient equally. A NaN beats every number."""
    shape = kept_shape(x, axis)
    winners, share = x == out.reshape(shape), g.reshape(shape)
    untied = type(winners) is np.ndarray and np.count_nonzero(winners) == out.size
    if not (untied and nowhere(out != out)):
        winners = winners | (x != x)
        share = share / winners.sum(axis, keepdims=True).astype(g.dtype)
    return Selected(winners, spread(share, x.shape, axis, True))


MAX = Op(
    "max",
    lambda x, axis, keepdims: x.max(axis, None, keepdims),
    _extreme_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} at the largest entry of {x}, split among ties; 0 elsewhere",),
)
MIN = Op(
    "min",
    lambda x, axis, keepdims: x.min(axis, None, keepdims),
    _extreme_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} at the smallest entry of {x}, split among ties; 0 elsewhere",),
)


@implements(np.sum)
def sum_(
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    if where is not True:
        a = np.where(where, a, a.dtype.type(0))
    total = SUM(a, axes_of(a, axis), bool(keepdims), dtype)
    return total if initial is None else (total + initial).astype(total.dtype, copy=False)


@implements(np.mean)
def mean(
    a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Value:
    if where is True:
        return MEAN(a, axes_of(a, axis), bool(keepdims), dtype)
    counted = np.broadcast_to(where, a.shape).mean(axis, keepdims=keepdims)
    diluted = mean(np.where(where, a, a.dtype.type(0)), axis, dtype, keepdims=keepdims)
    return (diluted / counted).astype(diluted.dtype)


def _declare_extreme(op: Op, pairwise: Any, *functions: Any) -> None:
    @implements(*functions)
    def extreme(
        a: Value,
        axis: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        axes = axes_of(a, axis)
        if initial is None:
            if where is not True:
                raise ValueError(f"{op.name} needs `initial` when it is given `where`.")
            return op(a, axes, bool(keepdims))
        if where is not True:
            a = np.where(where, a, initial).astype(a.dtype)
        if not count_along(a, axes):
            return (a.sum(axes, keepdims=keepdims) + initial).astype(a.dtype)
        return pairwise(op(a, axes, bool(keepdims)), initial).astype(a.dtype, copy=False)


_declare_extreme(MAX, np.maximum, np.max, np.amax)
_declare_extreme(MIN, np.minimum, np.min, np.amin)
