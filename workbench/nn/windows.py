"""The geometry of a window that slides over the last two axes of an array."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.op import Value
from workbench.ops.shapes import as_shape

Pair = tuple[int, ...]


def pair(name: str, given: Any, least: int) -> Pair:
    """One number for both height and width, or one for each."""
    sizes = as_shape(given)
    if len(sizes) not in (1, 2) or min(sizes) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {given!r}.")
    return (sizes[0], sizes[-1])


class Window(NamedTuple):
    """Each field holds a number for the height and one for the width."""

    image: Pair
    kernel: Pair
    stride: Pair
    dilation: Pair
    before: Pair  # padding
    after: Pair

    @property
    def padded(self) -> Pair:
        return tuple(map(sum, zip(self.before, self.image, self.after, strict=True)))

    @property
    def places(self) -> Pair:
        """How many positions the window takes: the height and width of the result."""
        sizes = zip(self.padded, self.kernel, self.stride, self.dilation, strict=True)
        return tuple((size - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap in sizes)

    @property
    def overlaps(self) -> bool:
        sizes = zip(self.kernel, self.stride, self.dilation, strict=True)
        return any(gap * (taps - 1) >= step for taps, step, gap in sizes)

    def checked(self) -> "Window":
        if min(self.places) < 1:
            raise ShapeError(
                f"A kernel of {self.kernel} with dilation {self.dilation} does not fit an image "
                f"of {self.padded}, padding included. Images are (batch, channels, height, width)."
            )
        return self

    def taps(self) -> Iterator[tuple[Any, slice, slice]]:
        """For each entry of the kernel, the index of what it sees of the padded image."""
        sizes = zip(self.kernel, self.dilation, self.stride, self.places, strict=True)
        slices = [
            [slice(tap * gap, tap * gap + (places - 1) * step + 1, step) for tap in range(taps)]
            for taps, gap, step, places in sizes
        ]
        return ((..., rows, columns) for rows, columns in itertools.product(*slices))

    def crop(self, padded: Value) -> Value:
        (top, left), (height, width) = self.before, self.image
        if self.padded == self.image:
            return padded
        return padded[..., top : top + height, left : left + width]

    def pad(self, x: Value, fill: float) -> Value:
        if self.padded == self.image:
            return x
        padded = self.canvas(x, fill)
        self.crop(padded)[...] = x
        return padded

    def canvas(self, like: Value, fill: float) -> Value:
        """Padded images of one value, with the other axes and the memory order of `like`."""
        return np.full_like(like, fill, shape=(*like.shape[:-2], *self.padded))


def require_images(name: str, x: Value) -> None:
    if x.ndim not in (3, 4):
        raise ShapeError(
            f"{name} takes (batch, channels, height, width) or (channels, height, width), not "
            f"{x.shape}. For images with one channel, add its axis: x[:, None]."
        )
