"""Running sums and products, and `prod`. Zeros among the factors are exact at every order."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.op import Kind, Op, Value
from workbench.ops.composing import implements_for_floats, kept_shape, merged_first, resized
from workbench.ops.declare import axes_of, nowhere
from workbench.ops.joining import along


def _reversed(x: Value, axis: int) -> Value:
    return x[along(axis, slice(None, None, -1))]


def _sum_from_end(x: Value, axis: int) -> Value:
    return _reversed(_reversed(x, axis).cumsum(axis), axis)


def _prepended(first: int, x: Value, axis: int) -> Value:
    start = np.zeros_like(x, shape=resized(x.shape, axis, 1)) + first
    return np.concatenate([start, x], axis, dtype=x.dtype, casting="unsafe")


def _delayed(x: Value, first: int, axis: int) -> Value:
    """`x` moved one place along `axis`, with `first` in the gap."""
    return _prepended(first, x, axis)[along(axis, slice(-1))]


def _solve_recurrence(factor: Value, term: Value) -> Value:
    """`y[i] = factor[i] * y[i - 1] + term[i]`, in linear time with no loop over the entries."""
    y = term.astype(np.result_type(factor.dtype, term.dtype))
    if len(y) > 1:
        # Two steps at once are a recurrence of half the length, which gives the odd entries.
        odd = factor[1::2]
        y[1::2] = _solve_recurrence(odd * factor[:-1:2], odd * term[:-1:2] + term[1::2])
        y[2::2] += factor[2::2] * y[1:-1:2]
    return y


def _recur_from_end(factor: Value, term: Value) -> Value:
    """`y[i] = factor[i + 1] * y[i + 1] + term[i]`: the recurrence transposed."""
    return RECURRENCE([_delayed(factor[::-1], 0, 0), term[::-1]])[::-1]


def _recurrence_rule(g: Value, out: Value, operands: Any, wanted: Any) -> list[Value]:
    by_term = _recur_from_end(operands[0], g)
    return [by_term * _delayed(out, 0, 0) if wanted[0] else None, by_term]


RECURRENCE = Op(
    "recurrence",
    lambda operands: _solve_recurrence(*operands),
    joint=_recurrence_rule,
    formulas=("{g} carried back through the factors, times the previous {out}", "{g} carried back"),
)


def _can_divide(product: Value) -> bool:
    """Whether a factor can be divided out again: nothing was zero, overflowed or underflowed."""
    if not issubclass(type(product), (np.ndarray, np.generic)):
        return False
    size: Value = np.abs(product)
    limits = np.finfo(size.dtype)
    return nowhere(~((size >= limits.tiny / limits.eps) & (size <= limits.max * limits.eps)))


def _cumprod_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    if _can_divide(out):
        return _sum_from_end(g * out, axis) / x
    g, out, x = (np.swapaxes(each, axis, 0) for each in (g, out, x))
    return np.swapaxes(_delayed(out, 1, 0) * _recur_from_end(x, g), 0, axis)


def _product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    """For each entry, the product of those before it times the product of those after it."""
    factors = merged_first(x, axes)
    before = _delayed(factors.cumprod(0), 1, 0)
    after = _delayed(factors[::-1].cumprod(0), 1, 0)[::-1]
    others = (before * after).reshape((*[x.shape[each] for each in axes], *factors.shape[1:]))
    return np.moveaxis(others, range(len(axes)), axes)


def _prod_rule(g: Value, out: Value, x: Value, axis: tuple[int, ...], _keepdims: bool) -> Value:
    shape = kept_shape(x, axis)
    others = out.reshape(shape) / x if _can_divide(out) else _product_of_others(x, axis)
    return g.reshape(shape) * others


CUMSUM = Op(
    "cumsum",
    lambda x, axis: x.cumsum(axis),
    lambda g, _out, _x, axis: _sum_from_end(g, axis),
    kind=Kind.MOVEMENT,
    formulas=("the sum of {g} from each position to the end",),
)
CUMPROD = Op(
    "cumprod",
    lambda x, axis: x.cumprod(axis),
    _cumprod_rule,
    formulas=("the sum, from each position on, of {g} · the other factors of {out}",),
)
PROD = Op(
    "prod",
    lambda x, axis, keepdims: x.prod(axis, None, None, keepdims),
    _prod_rule,
    kind=Kind.REDUCTION,
    formulas=("{g} · the product of the other entries of {x}",),
)


def _in_dtype(result: Value, dtype: Any) -> Value:
    return result if dtype is None else result.astype(dtype, copy=False)


@implements_for_floats(np.prod)
def prod(
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    a = _in_dtype(a if where is True else np.where(where, a, 1), dtype)
    product = PROD(a, axes_of(a, axis), bool(keepdims))
    return _in_dtype(product if initial is None else product * initial, a.dtype)


def _declare_running(op: Op, identity: int, classic: Any, standard: Any) -> None:
    @implements_for_floats(classic)
    def running(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
        if axis is None or a.ndim == 0:
            a, axis = a if a.ndim == 1 else a.reshape(a.size), axis or 0
        return _in_dtype(op(_in_dtype(a, dtype), normalize_axis_index(axis, a.ndim)), dtype)

    @implements_for_floats(standard)
    def running_from_identity(
        x: Value, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{standard.__name__} needs an axis for shape {x.shape}.")
        result = running(x, axis, dtype)
        return (
            _prepended(identity, result, (axis or 0) % result.ndim) if include_initial else result
        )


_declare_running(CUMSUM, 0, np.cumsum, np.cumulative_sum)
_declare_running(CUMPROD, 1, np.cumprod, np.cumulative_prod)
