"""Ordering entries. Each gradient goes back to where its entry came from."""

from typing import Any

import numpy as np

from workbench.core.op import Value
from workbench.ops.composing import implements_for_floats, without_gradient


@implements_for_floats(np.sort)
def sort(
    a: Value, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    if kind is None and stable is None:
        kind = "stable"  # so that ties get the same gradients on every machine
    return np.take_along_axis(a, np.argsort(a, axis, kind, order, stable=stable), axis)


@implements_for_floats(np.partition)
def partition(
    a: Value, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: Any = None
) -> Value:
    # `argpartition` may arrange the two sides differently, so match up the entries by rank.
    arranged = without_gradient(np.partition, a, kth, axis, kind, order)
    ranks = np.argsort(np.argsort(arranged, axis, "stable"), axis)
    return np.take_along_axis(
        a, np.take_along_axis(np.argsort(a, axis, "stable"), ranks, axis), axis
    )


@implements_for_floats(np.unique)
def unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """The first of several equal entries takes the gradient."""
    _values, first, *extras = without_gradient(
        np.unique, ar, True, return_inverse, return_counts, axis, **options
    )
    values = np.take(ar, first, axis)
    extras = [first, *extras] if return_index else extras
    return (values, *extras) if extras else values


@implements_for_floats(np.unique_values)
def unique_values(x: Value) -> Value:
    return unique(x, equal_nan=False)


def _declare_unique_with(function: Any) -> None:
    @implements_for_floats(function)
    def unique_with(x: Value) -> Any:
        return without_gradient(function, x)._replace(values=unique_values(x))


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    _declare_unique_with(_function)


@implements_for_floats(np.ptp)
def ptp(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
