"""Flipping, rolling and repeating."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from workbench.core.array import Array
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.ops.composing import implements_for_floats, numbered, resized
from workbench.ops.shapes import as_shape

ROLL = Op(
    "roll",
    np.roll,
    lambda g, _out, _x, shift, axis: np.roll(g, tuple([-each for each in shift]), axis),
    kind=Kind.MOVEMENT,
    formulas=("{g} rolled back",),
)


@implements(np.flip)
def flip(m: Value, axis: Any = None) -> Value:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if each in axes else None) for each in range(m.ndim)])]


@implements(np.flipud)
def flipud(m: Value) -> Value:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Value) -> Value:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Value, k: int = 1, axes: Any = (0, 1)) -> Value:
    first, second = normalize_axis_tuple(tuple(axes), m.ndim, "axes")
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return np.swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Value, /) -> Value:
    return np.swapaxes(x, -1, -2)


@implements(np.rollaxis)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    # The sizes of this empty array are the numbers of its axes.
    return np.transpose(a, np.rollaxis(np.empty(tuple(range(a.ndim))), axis, start).shape)


@implements(np.roll)
def roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if isinstance(shift, Array) and shift.ndim == 0 and not np.iterable(axis):
        order = numbered(a, a.size if axis is None else a.shape[axis]) - shift.astype(np.intp)
        return np.take(a, order, axis, mode="wrap").reshape(a.shape)
    shifts = tuple(map(int, shift if np.iterable(shift) else (shift,)))
    return ROLL(a, shifts, None if axis is None else as_shape(axis))


@implements_for_floats(np.tile)
def tile(A: Value, reps: Any) -> Value:
    reps = as_shape(reps)
    sizes = (1,) * (len(reps) - A.ndim) + A.shape
    pairs = list(zip((1,) * (A.ndim - len(reps)) + reps, sizes, strict=True))
    spaced = A.reshape([each for size in sizes for each in (1, size)])
    copies = np.broadcast_to(spaced, [each for pair in pairs for each in pair])
    return _fresh(copies, tuple(map(math.prod, pairs)))


def _fresh(broadcast: Value, shape: tuple[int, ...]) -> Value:
    """A broadcast view as a writable array of its own."""
    return np.copy(broadcast, order="C").reshape(shape)


@implements_for_floats(np.repeat)
def repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    if axis is None or a.ndim == 0:
        a, axis = a.reshape(a.size), axis or 0
    axis = normalize_axis_index(axis, a.ndim)
    if not isinstance(repeats, int | np.integer):
        return np.take(a, np.repeat(numbered(a, a.shape[axis]), repeats), axis)
    count, spaced = operator.index(repeats), np.expand_dims(a, axis + 1)
    copies = np.broadcast_to(spaced, resized(spaced.shape, axis + 1, count))
    return _fresh(copies, resized(a.shape, axis, a.shape[axis] * count))


@implements_for_floats(np.resize)
def resize(a: Value, new_shape: Any) -> Value:
    shape = as_shape(new_shape)
    if a.size == 0 or min(shape, default=1) <= 0:
        return np.zeros_like(a, shape=shape)
    size = math.prod(shape)
    return tile(a.reshape(a.size), -(-size // a.size))[:size].reshape(shape)


@implements_for_floats(np.trim_zeros)
def trim_zeros(filt: Value, trim: Any = "fb") -> Value:
    if filt.ndim != 1:
        raise NotImplementedError("more than one axis")
    nonzero = filt != 0
    leading = filt.size - np.trim_zeros(nonzero, "f").size if "f" in trim.lower() else 0
    return filt[leading : leading + np.trim_zeros(nonzero, trim).size]
