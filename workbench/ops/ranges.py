"""New arrays that are made from tracked numbers."""

import operator
from typing import Any

import numpy as np

from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.ops.composing import common_dtype, implements_for_floats


def _finished(samples: Value, axis: int, dtype: Any) -> Value:
    samples = np.moveaxis(samples, 0, axis) if axis else samples
    return samples if dtype is None else samples.astype(dtype, copy=False)


@implements_for_floats(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"The number of samples cannot be negative, but is {num}.")
    working = common_dtype([start, stop, 1.0])
    start, stop = (as_array(end).astype(working, copy=False) for end in (start, stop))
    steps, span = num - 1 if endpoint else num, stop - start
    step = span / steps if steps > 0 else np.nan
    counts = np.arange(num).reshape(num, *[1] * span.ndim)
    samples = counts.astype(working) * (step if steps > 0 else span) + start
    if endpoint and num > 1:
        samples = np.where(counts == steps, stop, samples)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        samples = np.floor(samples)
    samples = _finished(samples, axis, dtype)
    return (samples, step) if retstep else samples


@implements_for_floats(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    base = as_operand(base)
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(*map(as_array, (start, stop, base)))
    exponents = np.linspace(as_operand(start), as_operand(stop), num, endpoint)
    return _finished(np.power(base, exponents), axis, dtype)


def _not_zero(end: Value) -> Value:
    if (end == 0).any():
        raise ValueError("Geometric sequence cannot include zero")
    return end


_NOT_ZERO = Op("not_zero", _not_zero, lambda g, _out, _end: g, kind=Kind.MOVEMENT, listed=False)


@implements_for_floats(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Value:
    start, stop = as_array(start), as_array(stop)
    start, stop = (_NOT_ZERO(end) for end in (start, stop))
    working = np.result_type(start.dtype, stop.dtype, 1.0, np.dtype(dtype))
    start, stop = start.astype(working), stop.astype(working)
    direction = np.sign(start)  # turned onto the positive axis, the logarithm has no cut to cross
    samples = direction * logspace(
        np.log10(start / direction), np.log10(stop / direction), num, endpoint
    )
    samples[:1] = start
    if endpoint and num > 1:
        samples[-1] = stop
    return _finished(samples, axis, dtype)


@implements(np.full_like)
def full_like(
    a: Value,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
) -> Value:
    if dtype is not None and np.dtype(dtype).kind not in "biufc":
        raise NotImplementedError(f"dtype {np.dtype(dtype)}")
    filled = np.zeros_like(a, dtype, order, subok, shape)
    np.copyto(filled, fill_value, casting="unsafe")
    return filled
