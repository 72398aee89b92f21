"""What the functions of `wb.nn` share."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.op import Value

Axes = tuple[int, ...]


def real_floats(data: Any) -> Value:
    """`data` as an array of floats. Integers and booleans become float64."""
    x = as_array(data)
    if x.dtype.kind == "c":
        raise TypeError("wb.nn works on real numbers. Take x.real or abs(x) first.")
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def widened(x: Value) -> Value:
    """float16 overflows in sums and squares, so it is computed on as float32."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _is_plain_rows(x: Value, axis: Axes) -> bool:
    return type(x) is np.ndarray and axis == (x.ndim - 1,) and x.itemsize > 2


def total(x: Value, axis: Axes) -> Value:
    """The sum, with its axes kept. For many short rows BLAS is several times faster."""
    if _is_plain_rows(x, axis) and x.shape[-1] <= 1024:
        return (x @ np.ones(x.shape[-1], x.dtype))[..., None]
    return x.sum(axis, keepdims=True)


def inner(x: Value, y: Value, axis: Axes) -> Value:
    """The sum of `x * y`, with its axes kept."""
    if _is_plain_rows(x, axis) and _is_plain_rows(y, axis):
        return np.vecdot(x, y)[..., None]
    return (x * y).sum(axis, keepdims=True)
