"""Differences and integrals of sampled values."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Value
from workbench.ops.composing import (
    implements_for_floats,
    is_float_array,
    lying_along,
    moving_with,
    resized,
    without_gradient,
)
from workbench.ops.declare import axes_of
from workbench.ops.joining import along


def _part(a: Value, axis: int, start: int | None, stop: int | None) -> Value:
    return a[along(axis, slice(start, stop))]


@implements_for_floats(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"The order of a difference cannot be negative, but is {n}.")
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(each) for each in (prepend, a, append) if each is not None]
        row = resized(a.shape, axis, 1)
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, row) for x in parts], axis)
    for _ in range(min(n, a.shape[axis] + 1)):
        a = _part(a, axis, 1, None) - _part(a, axis, None, -1)
    return a


@implements_for_floats(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Value:
    steps = diff(np.ravel(as_array(ary)))
    parts = [each for each in (to_begin, steps, to_end) if each is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _slopes(f: Value, spacing: Value, axis: int, edge_order: int) -> Value:
    """The slope at each sample of the parabola through it and its neighbours."""
    if f.shape[axis] <= edge_order:
        raise ValueError(f"np.gradient needs at least {edge_order + 1} entries along axis {axis}.")
    if np.ndim(spacing) == 0:
        chords = diff(f, axis=axis) / spacing
        inner = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2.0 * spacing)
    elif spacing.shape == (f.shape[axis],):
        steps = diff(spacing if spacing.dtype.kind in "fc" else spacing.astype(float))
        steps = lying_along(steps, axis, f.ndim)
        left, right = _part(steps, axis, None, -1), _part(steps, axis, 1, None)
        chords = diff(f, axis=axis) / steps
        weighted = right * _part(chords, axis, None, -1) + left * _part(chords, axis, 1, None)
        inner = weighted / (left + right)
    else:
        raise ValueError(
            f"A spacing must be a number or {f.shape[axis]} coordinates, not shape {spacing.shape}."
        )
    first, last = _part(chords, axis, 0, 1), _part(chords, axis, -1, None)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - _part(inner, axis, 0, 1), 2 * last - _part(inner, axis, -1, None)
    return np.concatenate([first, inner, last], axis, dtype=f.dtype, casting="unsafe")


@implements_for_floats(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    f = f if f.dtype.kind in "fc" else f.astype(float)
    axes = axes_of(f, axis)
    spacings = [as_operand(each) for each in varargs] or [1.0]
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"Give one spacing for all axes, or one for each of the {len(axes)}.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}.")
    slopes = [_slopes(f, *each, edge_order) for each in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements_for_floats(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    y = as_array(y)
    own_axis = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        dx = lying_along(np.diff(x), own_axis, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    heights = _part(y, own_axis, 1, None) + _part(y, own_axis, None, -1)
    return np.sum(as_operand(dx) * heights / 2.0, axis)


@implements_for_floats(np.unwrap)
def unwrap(p: Value, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Value:
    if is_float_array(period):
        raise NotImplementedError("a wb.Array as its period")
    unwrapped = without_gradient(np.unwrap, p, discont, axis, period=period)
    return moving_with(unwrapped, p)  # whole turns were added, which have no slope
