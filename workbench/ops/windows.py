"""Overlapping windows of an array, as a read-only view."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.core.views import new_view
from workbench.ops.joining import along
from workbench.ops.shapes import as_shape


def _overlap_and_add(g: Value, _out: Value, _x: Value, _size: int, axis: int) -> Value:
    # Entry j of window i is x[i + j], so i and j can trade places. Loop over the shorter.
    if g.shape[-1] > g.shape[axis]:
        g = np.swapaxes(g, axis, -1)
    total = np.zeros_like(g, shape=_x.shape, order="C")
    for start in range(g.shape[-1]):
        total[along(axis, slice(start, start + g.shape[axis]))] += g[..., start]
    return total


WINDOWS = Op(
    "sliding_window_view",
    sliding_window_view,
    _overlap_and_add,
    kind=Kind.MOVEMENT,
    formulas=("{g}, added up over the windows that hold each entry",),
    view="read-only",
)


@implements(sliding_window_view)
def windows(
    x: Value,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,  # noqa: ARG001
    writeable: bool = False,
) -> Value:
    if writeable:
        raise NotImplementedError("writeable=True")
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(sizes) != len(axes):
        raise ValueError(f"window_shape {sizes} must have one size for each of {len(axes)} axes.")
    for parameters in zip(sizes, axes, strict=True):
        # NumPy hides the base of this view, so the engine has to be told that it is one.
        taken = WINDOWS(x, *parameters)
        x = new_view(x, WINDOWS, parameters, taken._value, taken._node)
    return x
