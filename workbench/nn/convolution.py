"""Convolution, as one matrix product of the kernels with every patch of the images.

Patches and results keep the batch as their innermost axis in memory. Copying and adding them then
runs along long rows, however small the images are.
"""

import math
import operator
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.nn.common import real_floats
from workbench.nn.windows import Window, pair, require_images

_BATCH_LAST, _BATCH_FIRST = (1, 2, 3, 0), (3, 0, 1, 2)


def _blank_images(like: Value, batch: int, channels: int, window: Window) -> Value:
    shape = (channels, *window.padded, batch)
    return np.zeros_like(like, shape=shape, order="C").transpose(_BATCH_FIRST)


def _unfold(x: Value, _weight: Value, window: Window) -> Value:
    """The patches of `x`, as (channels, kernel entries, height, width, batch)."""
    batch, channels = x.shape[:2]
    padded = _blank_images(x, batch, channels, window)
    window.crop(padded)[...] = x
    shape = (channels, math.prod(window.kernel), *window.places, batch)
    patches = np.empty_like(x, shape=shape, order="C")
    for entry, tap in enumerate(window.taps()):
        patches[:, entry] = padded[tap].transpose(_BATCH_LAST)
    return patches


def _fold(patches: Value, window: Window) -> Value:
    """Add each entry of the patches to the pixel that it came from."""
    padded = _blank_images(patches, patches.shape[-1], len(patches), window)
    for entry, tap in enumerate(window.taps()):
        padded[tap] += patches[:, entry].transpose(_BATCH_FIRST)
    return window.crop(padded)


# The weight only makes the patches of plain images a wb.Array, on the weight's device.
UNFOLD: Op = Op(
    "unfold",
    _unfold,
    lambda g, _out, _x, _weight, window: FOLD(g, window),
    None,
    formulas=("{g}, added up over the patches that hold each pixel", ""),
    linear=True,
)
FOLD: Op = Op(
    "fold",
    _fold,
    lambda g, _out, _patches, window: UNFOLD(g, 0, window),
    formulas=("the patches of {g}",),
    linear=True,
)


def _window(x: Value, weight: Value, stride: Any, padding: Any, dilation: Any) -> Window:
    kernel = pair("The kernel's size", weight.shape[2:], 1)
    stride, dilation = pair("stride", stride, 1), pair("dilation", dilation, 1)
    if not isinstance(padding, str):
        before = after = pair("padding", padding, 0)
    elif padding == "valid":
        before = after = (0, 0)
    elif padding == "same" and stride == (1, 1):
        needed = [gap * (taps - 1) for gap, taps in zip(dilation, kernel, strict=True)]
        before, after = tuple(n // 2 for n in needed), tuple(n - n // 2 for n in needed)
    else:
        raise ValueError(f'padding is a number, "valid", or "same" with stride 1, not {padding!r}.')
    return Window(x.shape[2:], kernel, stride, dilation, before, after).checked()


@one_call
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """Slide kernels over images of shape (batch, channels, height, width), without flipping them.

    `weight` is (output channels, channels / groups, kernel height, kernel width).
    """
    x, weight = real_floats(x), real_floats(weight)
    require_images("conv2d", x)
    images = x if x.ndim == 4 else x[None]
    batch, channels = images.shape[:2]
    if operator.index(groups) < 1:
        raise ValueError(f"groups must be at least 1, not {groups}.")
    if weight.ndim != 4 or weight.shape[1] * groups != channels or len(weight) % groups:
        raise ShapeError(
            f"A weight of shape {weight.shape} does not fit images of shape {x.shape} with "
            f"groups={groups}. Images are (batch, channels, height, width), and weights are "
            "(output channels, channels / groups, height, width), with equal groups."
        )
    outputs, per_kernel = len(weight), math.prod(weight.shape[1:])
    if bias is not None and (bias := real_floats(bias)).shape != (outputs,):
        raise ShapeError(f"The bias needs shape ({outputs},), one per kernel, not {bias.shape}.")

    window = _window(images, weight, stride, padding, dilation)
    stacks = (groups,) if groups > 1 else ()
    kernels = weight.reshape(*stacks, outputs // groups, per_kernel)
    patches = UNFOLD(images, weight, window)
    result = kernels @ patches.reshape(*stacks, per_kernel, math.prod(window.places) * batch)
    if bias is not None:
        result = result + bias.reshape(*stacks, outputs // groups, 1)
    result = result.reshape(outputs, *window.places, batch).transpose(_BATCH_FIRST)
    return result if x.ndim == 4 else result[0]
