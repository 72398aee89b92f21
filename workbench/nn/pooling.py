"""Max pooling. Of tied entries the first one gets the gradient, as in PyTorch."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.core.shares import Selected
from workbench.core.sums import keep
from workbench.nn.common import real_floats
from workbench.nn.windows import Window, pair, require_images
from workbench.ops.declare import nowhere


def _max_pool(x: Value, window: Window) -> Value:
    padded = window.pad(x, -np.inf)
    first, *others = (padded[tap] for tap in window.taps())
    return functools.reduce(np.maximum, others, first) if others else np.copy(first)


def _winners(x: Value, peaks: Value, window: Window) -> Iterator[tuple[Any, Value]]:
    """For each entry of the kernel, its index and the windows that took their peak from it."""
    padded = window.pad(x, -np.inf)
    without_nan = nowhere(peaks != peaks)
    undecided = np.ones_like(peaks, dtype=bool)
    for tap in window.taps():
        seen = padded[tap]
        won = seen == peaks if without_nan else (seen == peaks) | (seen != seen)
        won &= undecided
        undecided ^= won
        yield tap, won


def _unpool(g: Value, x: Value, peaks: Value, window: Window) -> Value:
    """Send `g` to the winners. Windows that do not overlap are simply filled with it, since
    `CHOSEN` masks out the losers afterwards.
    """
    if g.strides != peaks.strides:  # one copy now spares each tap a scattered read
        g, given = np.empty_like(peaks, dtype=g.dtype), g
        g[...] = given
    padded = window.canvas(g, 0)
    if window.overlaps:
        for tap, won in _winners(x, peaks, window):
            padded[tap] += keep(g, won)
    else:
        for tap in window.taps():
            padded[tap] = g
    return window.crop(padded)


def _pick(g: Value, x: Value, peaks: Value, window: Window) -> Value:
    """The transpose of `_unpool`."""
    padded = window.pad(g, 0)
    if not window.overlaps:
        return sum(padded[tap] for tap in window.taps())
    return sum(keep(padded[tap], won) for tap, won in _winners(x, peaks, window))


def _chosen(x: Value, peaks: Value, window: Window) -> Value:
    padded = window.canvas(np.empty_like(peaks, dtype=bool), False)
    for tap, won in _winners(x, peaks, window):
        padded[tap] |= won
    return window.crop(padded)


# The entries that any window took. The others stay at zero even behind an infinite derivative.
CHOSEN = Op("pool_choices", _chosen, None, None, listed=False)
MAX_POOL = Op(
    "max_pool2d",
    _max_pool,
    lambda g, out, x, window: Selected(CHOSEN(x, out, window), UNPOOL(g, x, out, window)),
    formulas=("{g} at the largest entry of each window of {x}, 0 elsewhere",),
)
# Each of these two is the other's rule, which gives derivatives of any order.
UNPOOL: Op = Op(
    "unpool",
    _unpool,
    lambda g, _out, _values, x, peaks, window: PICK(g, x, peaks, window),
    None,
    None,
    formulas=("{g} read back from each window of {x}", "", ""),
)
PICK: Op = Op(
    "pick_peaks",
    _pick,
    lambda g, _out, _values, x, peaks, window: UNPOOL(g, x, peaks, window),
    None,
    None,
    formulas=("{g} sent to each window of {x}", "", ""),
)


@one_call
def max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
) -> Value:
    """The largest entry of each window over the last two axes. `stride` defaults to the kernel."""
    x = real_floats(x)
    require_images("max_pool2d", x)
    kernel, padding = pair("kernel_size", kernel_size, 1), pair("padding", padding, 0)
    if any(2 * pad > taps for pad, taps in zip(padding, kernel, strict=True)):
        raise ValueError(f"padding {padding} must be at most half of kernel_size {kernel}.")
    stride = kernel if stride is None else pair("stride", stride, 1)
    window = Window(x.shape[-2:], kernel, stride, pair("dilation", dilation, 1), padding, padding)
    return MAX_POOL(x, window.checked())
