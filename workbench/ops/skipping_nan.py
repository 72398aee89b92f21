"""Reductions that leave out NaNs, which get a gradient of exactly zero."""

from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.shares import Selected
from workbench.core.sums import spread
from workbench.core.writes import is_scalar
from workbench.ops.composing import implements_for_floats, kept_shape
from workbench.ops.declare import axes_of
from workbench.ops.reductions import Axes


def _declare_filled(function: Any, ordinary: Any, identity: int) -> None:
    @implements_for_floats(function)
    def filled(a: Value, *args: Any, **options: Any) -> Value:
        return ordinary(np.where(np.isnan(a), identity, a), *args, **options)


_declare_filled(np.nansum, np.sum, 0)
_declare_filled(np.nanprod, np.prod, 1)
_declare_filled(np.nancumsum, np.cumsum, 0)
_declare_filled(np.nancumprod, np.cumprod, 1)


@implements_for_floats(np.nanmean)
def nanmean(
    a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Value:
    counted = ~np.isnan(a) & where
    total = np.sum(a, axis, dtype, keepdims=keepdims, where=counted)
    return (total / counted.sum(axis, keepdims=keepdims)).astype(total.dtype)


def _extreme_rule(g: Value, out: Value, x: Value, axis: Axes, _keepdims: bool) -> Selected:
    """Tied entries share the gradient equally."""
    shape = kept_shape(x, axis)
    winners = x == out.reshape(shape)
    ties = np.maximum(winners.sum(axis, keepdims=True), 1)
    return Selected(winners, spread(g.reshape(shape) / ties.astype(g.dtype), x.shape, axis, True))


def _declare_extreme(function: Any, ordinary: Any, word: str) -> None:
    op = Op(
        function.__name__,
        lambda x, axis, keepdims: function(x, axis, keepdims=keepdims),
        _extreme_rule,
        kind=Kind.REDUCTION,
        formulas=(f"{{g}} at the {word} number in {{x}}, split among ties; 0 elsewhere",),
    )

    @implements_for_floats(function)
    def extreme(
        a: Value,
        axis: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        if initial is not None:
            counted = ~np.isnan(a) & where
            return ordinary(a, axis, keepdims=keepdims, initial=initial, where=counted)
        if where is not True:
            raise ValueError(f"{op.name} needs `initial` when it is given `where`.")
        return op(a, axes_of(a, axis), bool(keepdims))


_declare_extreme(np.nanmax, np.max, "largest")
_declare_extreme(np.nanmin, np.min, "smallest")


@implements_for_floats(np.nan_to_num)
def nan_to_num(
    x: Value, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    limits = np.finfo(x.dtype)

    def finite(part: Value) -> Value:
        result = part
        for found, replacement in (
            (np.isnan(part), nan),
            (part == np.inf, limits.max if posinf is None else posinf),
            (part == -np.inf, limits.min if neginf is None else neginf),
        ):
            result = np.where(found, replacement, result)
        return result.astype(part.dtype, copy=False)

    result = finite(x.real) + 1j * finite(x.imag) if x.dtype.kind == "c" else finite(x)
    if not (copy or is_scalar(x)):
        x[...] = result
        result = x
    return result if result.ndim else result[()]
