"""Medians and quantiles. Only the one or two entries that make up each result get a gradient."""

from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Value
from workbench.ops.composing import (
    beside,
    common_dtype,
    implements_for_floats,
    kept_shape,
    merged_first,
    without_gradient,
)
from workbench.ops.declare import axes_of

# How each method moves a rank that falls between two entries.
_ROUNDINGS: dict[str, Any] = {
    "linear": lambda rank: rank,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda rank: (np.floor(rank) + np.ceil(rank)) / 2,
}
_PICKS_ONE_ENTRY = {"lower", "higher", "nearest", "inverted_cdf", "closest_observation"}


class _Ranked:
    """The entries of each slice that a reduction covers, to be picked by rank along axis 0."""

    def __init__(self, a: Value, axis: Any, skip_nan: bool) -> None:
        self.entries = merged_first(a, axis)
        self.order = np.argsort(self.entries, 0, "stable")
        missing = np.isnan(self.entries).sum(0)
        # NaNs sort last. A slice that they spoil gives its last entry at every rank.
        self.spoiled = missing == len(self.entries) if skip_nan else missing > 0
        self.top = np.maximum(len(self.entries) - 1 - missing * skip_nan, 0)

    def pick(self, ranks: Value) -> Value:
        ranks = np.where(self.spoiled, len(self.entries) - 1, np.minimum(ranks, self.top))
        return np.take_along_axis(self.entries, np.take_along_axis(self.order, ranks, 0), 0)


def _declare_median(function: Any, skip_nan: bool) -> None:
    @implements_for_floats(function)
    def median(
        a: Value,
        axis: Any = None,
        *,
        overwrite_input: bool = False,  # noqa: ARG001
        keepdims: bool = False,
    ) -> Value:
        if a.size == 0:
            return np.mean(a, axis, keepdims=keepdims)
        ranked = _Ranked(a, axis, skip_nan)
        if len(ranked.entries) % 2 and not skip_nan:
            middle = ranked.pick(ranked.top[None] // 2)
        else:
            middle = ranked.pick(np.stack([ranked.top // 2, (ranked.top + 1) // 2]))
        result = np.mean(middle, 0)
        return result.reshape(kept_shape(a, axes_of(a, axis))) if keepdims else result


def _between(ranked: _Ranked, ranks: Value, dtype: Any, clipped: bool) -> Value:
    """Interpolate from the nearer entry, so that whole ranks give their entry exactly."""
    below = ranks.astype(np.intp)
    # A rank that was clipped to 0 has no neighbour, which could be infinite, to mix with.
    low, high = ranked.pick(below), ranked.pick(below + (ranks > 0 if clipped else 1))
    fraction, rise = (ranks - below).astype(dtype), high - low
    return np.where(fraction < 0.5, low + rise * fraction, high - rise * (1 - fraction))


def _declare_quantile(function: Any, whole: int, skip_nan: bool) -> None:
    @implements_for_floats(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,  # noqa: ARG001
        method: str = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> Value:
        if weights is not None:
            raise NotImplementedError("weights")
        q = as_operand(q)
        if skip_nan and np.ndim(q) > 1 and axis is not None:
            raise NotImplementedError("a matrix q and an axis")  # NumPy mixes up their axes
        a = beside(q, a)
        if a.size == 0:
            return without_gradient(function, a, q, axis, method=method, keepdims=keepdims)
        # NumPy checks the arguments on a single entry, and shows what dtype it would give.
        dtype = without_gradient(function, np.zeros(1, a.dtype), q, method=method).dtype
        ranked = _Ranked(a.astype(common_dtype([a, dtype.type(0)]), copy=False), axis, skip_nan)
        column = (-1,) + (1,) * (ranked.entries.ndim - 1)
        if method in _ROUNDINGS:
            fractions = as_array(q if whole == 1 else q / whole)
            ranks = _ROUNDINGS[method](fractions.reshape(column) * ranked.top)
        elif skip_nan or isinstance(q, Array):
            raise NotImplementedError(f"method={method!r}")
        else:
            every_rank = np.arange(len(ranked.entries), dtype=float)
            ranks = np.reshape(function(every_rank, q, method=method), column)
        if method in _PICKS_ONE_ENTRY or ranks.dtype.kind in "iu":
            result = ranked.pick(ranks.astype(np.intp))
        else:
            result = _between(ranked, ranks, dtype, clipped=method not in _ROUNDINGS)
        shape = kept_shape(a, axes_of(a, axis)) if keepdims else result.shape[1:]
        result = result.reshape(np.shape(q) + shape)
        return result if result.ndim else result[()]


_declare_median(np.median, skip_nan=False)
_declare_median(np.nanmedian, skip_nan=True)
_declare_quantile(np.quantile, 1, skip_nan=False)
_declare_quantile(np.nanquantile, 1, skip_nan=True)
_declare_quantile(np.percentile, 100, skip_nan=False)
_declare_quantile(np.nanpercentile, 100, skip_nan=True)
