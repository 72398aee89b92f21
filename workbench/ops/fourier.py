"""Discrete Fourier transforms. The DFT matrix is symmetric, so it is its own backward pass."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.op import Op, Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj
from workbench.ops.composing import resized
from workbench.ops.joining import along

# For each `norm`, the one under which the opposite transform has the same scale.
_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _with_length(x: Value, axis: int, length: int) -> Value:
    """Cut or padded with zeros at the end, as `n` does to the input."""
    missing = length - x.shape[axis]
    if missing <= 0:
        return x[along(axis, slice(length))] if missing else x
    zeros = np.zeros_like(x, shape=resized(x.shape, axis, missing))
    return np.concatenate([x, zeros], axis)


def _fft_rule(g: Value, _out: Value, _x: Value, n: int | None, axis: int, norm: Any) -> Value:
    return _with_length(FFT(g, n or _x.shape[axis], axis, norm), axis, _x.shape[axis])


def _ifft_rule(g: Value, _out: Value, _x: Value, n: int | None, axis: int, norm: Any) -> Value:
    return _with_length(IFFT(g, n, axis, norm), axis, _x.shape[axis])


def _irfft_rule(g: Value, _out: Value, _x: Value, n: int | None, axis: int, norm: Any) -> Value:
    spectrum = conj(RFFT(g, n, axis, _OPPOSITE[norm]))
    # Each frequency but the first and Nyquist's also stands for its mirror image.
    end = (g.shape[axis] + 1) // 2
    first, paired, last = (
        spectrum[along(axis, part)] for part in (slice(1), slice(1, end), slice(end, None))
    )
    return _with_length(np.concatenate([first, 2 * paired, last], axis), axis, _x.shape[axis])


FFT: Op = Op("fft", np.fft.fft, _fft_rule, formulas=("conjugate transform of {g}",))
IFFT: Op = Op("ifft", np.fft.ifft, _ifft_rule, formulas=("conjugate transform of {g}",))
RFFT: Op = Op(
    "rfft", np.fft.rfft, _fft_rule, formulas=("real part of the conjugate transform of {g}",)
)
IRFFT = Op(
    "irfft",
    np.fft.irfft,
    _irfft_rule,
    formulas=("rfft {g} at this transform's scale, doubled for the mirrored frequencies",),
)


def _along(op: Op, a: Value, n: Any, axis: int, norm: Any) -> Value:
    return op(a, None if n is None else operator.index(n), normalize_axis_index(axis, a.ndim), norm)


def _over_axes(last: Op, others: Op, a: Value, s: Any, axes: Any, norm: Any) -> Value:
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is None:
        s = [None] * len(axes)
    if len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths, but there are {len(axes)} axes.")
    ops = [others] * (len(axes) - 1) + [last]
    if not len(axes) and last is others:
        return a
    steps = [
        (op, a.shape[axis] if n == -1 else n, axis)
        for op, n, axis in zip(ops, s, axes, strict=True)
    ]
    # The real transform is along the last axis, and is the step next to the real array.
    for op, n, axis in steps if last is IRFFT else steps[::-1]:
        a = _along(op, a, n, axis, norm)
    return a


def _declare(last: Op, others: Op) -> None:
    @implements(getattr(np.fft, last.name))
    def in_one_axis(a: Value, n: Any = None, axis: int = -1, norm: Any = None) -> Value:
        return _along(last, a, n, axis, norm)

    @implements(getattr(np.fft, f"{last.name}2"))
    def in_two_axes(a: Value, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Value:
        return _over_axes(last, others, a, s, axes, norm)

    @implements(getattr(np.fft, f"{last.name}n"))
    def in_all_axes(a: Value, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
        return _over_axes(last, others, a, s, axes, norm)


_declare(FFT, FFT)
_declare(IFFT, IFFT)
_declare(RFFT, FFT)
_declare(IRFFT, IFFT)


@implements(np.fft.hfft)
def hfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None) -> Value:
    return _along(IRFFT, conj(a), n, axis, _OPPOSITE.get(norm, norm))


@implements(np.fft.ihfft)
def ihfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None) -> Value:
    return conj(_along(RFFT, a, n, axis, _OPPOSITE.get(norm, norm)))


def _shifted(x: Value, axes: Any, direction: int) -> Value:
    if axes is None:
        axes = range(x.ndim)
    axes = tuple(axes) if np.iterable(axes) else (axes,)
    return np.roll(x, tuple([direction * (x.shape[axis] // 2) for axis in axes]), axes)


@implements(np.fft.fftshift)
def fftshift(x: Value, axes: Any = None) -> Value:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Value, axes: Any = None) -> Value:
    return _shifted(x, axes, -1)
