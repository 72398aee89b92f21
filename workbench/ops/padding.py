"""`np.pad`. Each axis in turn gets a border on either side, so corners are borders of borders."""

import functools
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.dispatch import as_array
from workbench.core.op import Kind, Op, Value
from workbench.ops.composing import implements_for_floats, lying_along, resized
from workbench.ops.joining import along

Widths = tuple[tuple[int, int], ...]


def _interior(shape: tuple[int, ...], widths: Widths) -> tuple[slice, ...]:
    pairs = zip(shape, widths, strict=True)
    return tuple([slice(before, before + size) for size, (before, _after) in pairs])


def _pad_with_number(x: Value, widths: Widths, fill: float) -> Value:
    shape = tuple([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)])
    padded = devices.full(x, shape, fill, x.dtype)
    padded[_interior(x.shape, widths)] = x
    return padded


PAD = Op(
    "pad",
    _pad_with_number,
    lambda g, _out, _x, widths, _fill: g[_interior(_x.shape, widths)],
    kind=Kind.MOVEMENT,
    formulas=("{g} without its border",),
)


def _pairs(option: Any, ndim: int) -> Value:
    """An option for each axis and side."""
    return np.broadcast_to(as_array(option), (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = width
    widths = _pairs(pad_width, ndim)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, not {widths.dtype}.")
    pairs = tuple(map(tuple, widths.tolist()))
    if any(min(pair) < 0 for pair in pairs):
        raise ValueError("pad_width cannot be negative. Slice the array to make it smaller.")
    return pairs


# A border is made by `border(a, axis, side, width, **options)`. Side 0 is before, and 1 after.


def _end(a: Value, axis: int, side: int, length: int = 1) -> Value:
    return a[along(axis, slice(-length, None) if side else slice(length))]


def _stretched(row: Value, a: Value, axis: int, width: int) -> Value:
    return np.broadcast_to(row, resized(a.shape, axis, width))


def _constant(a: Value, axis: int, side: int, width: int, constant_values: Any = 0) -> Value:
    return _stretched(_pairs(constant_values, a.ndim)[axis, side], a, axis, width)


def _edge(a: Value, axis: int, side: int, width: int) -> Value:
    return _stretched(_end(a, axis, side), a, axis, width)


def _linear_ramp(a: Value, axis: int, side: int, width: int, end_values: Any = 0) -> Value:
    end, edge = _pairs(end_values, a.ndim)[axis, side], a[along(axis, -side)]
    ramp = np.linspace(end, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
    return np.flip(ramp, axis) if side else ramp


def _statistic(
    reduce: Any, a: Value, axis: int, side: int, width: int, stat_length: Any = None
) -> Value:
    if stat_length is not None:
        length = round(float(_pairs(stat_length, a.ndim)[axis, side]))
        if length < 0:
            raise ValueError("stat_length cannot be negative.")
        a = _end(a, axis, side if length else 0, length)
    return _stretched(reduce(a, axis, keepdims=True), a, axis, width)


def _places(size: int, side: int, width: int) -> Value:
    """Where a border lies, counted from the array's first entry."""
    return np.arange(size, size + width) if side else np.arange(-width, 0)


def _wrap(a: Value, axis: int, side: int, width: int) -> Value:
    return np.take(a, _places(a.shape[axis], side, width), axis, mode="wrap")


def _mirror(
    repeats_edge: bool, a: Value, axis: int, side: int, width: int, reflect_type: str = "even"
) -> Value:
    size = a.shape[axis]
    if size == 1:
        return _edge(a, axis, side, width)
    image, offset = np.divmod(_places(size, side, width), size if repeats_edge else size - 1)
    backwards = image % 2
    mirrored = np.take(a, np.where(backwards, size - 1 - offset, offset), axis)
    if reflect_type != "odd":
        return mirrored
    # Each odd reflection negates the entries and adds twice the value at the mirror.
    total = mirrored * lying_along(1 - 2 * backwards, axis, a.ndim)
    for end, times in enumerate((backwards - image, backwards + image)):
        times = lying_along(times, axis, a.ndim)
        total = total + np.where(times != 0, _end(a, axis, end), 0) * times
    return total


_BORDERS: dict[str, tuple[Any, str | None]] = {
    "constant": (_constant, "constant_values"),
    "empty": (_constant, None),
    "edge": (_edge, None),
    "wrap": (_wrap, None),
    "linear_ramp": (_linear_ramp, "end_values"),
    "reflect": (functools.partial(_mirror, False), "reflect_type"),
    "symmetric": (functools.partial(_mirror, True), "reflect_type"),
    "maximum": (functools.partial(_statistic, np.max), "stat_length"),
    "minimum": (functools.partial(_statistic, np.min), "stat_length"),
    "mean": (functools.partial(_statistic, np.mean), "stat_length"),
    "median": (functools.partial(_statistic, np.median), "stat_length"),
}


@implements_for_floats(np.pad)
def pad(array: Value, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    if callable(mode):
        raise NotImplementedError("a function as its mode")
    if mode not in _BORDERS:
        raise ValueError(f"Unknown mode {mode!r}. The modes are {', '.join(_BORDERS)}.")
    border, option = _BORDERS[mode]
    if unknown := options.keys() - {option}:
        raise ValueError(f"Mode {mode!r} does not take {', '.join(sorted(unknown))}.")
    widths = _widths(pad_width, array.ndim)
    fill = options.get("constant_values", 0)
    if border is _constant and type(fill) in (int, float):
        return PAD(array, widths, fill)
    if array.ndim == 0:
        return np.copy(array)
    for axis, pair in enumerate(widths):
        if any(pair) and array.shape[axis] == 0 and border is not _constant:
            raise ValueError(f"Axis {axis} is empty, so only mode 'constant' can extend it.")
        before, after = (
            [border(array, axis, side, width, **options)] if width else []
            for side, width in enumerate(pair)
        )
        array = np.concatenate([*before, array, *after], axis, dtype=array.dtype, casting="unsafe")
    return array
