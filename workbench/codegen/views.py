"""Memory as generated code sees it: buffers, and strided views of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Scratch buffers share one block of memory. Inputs, outputs and constants are arrays of their
    own. A growing one holds a row for each step of a `while_loop`, and `size` counts two rows.
    """

    size: int
    dtype: np.dtype[Any]
    kind: Literal["scratch", "input", "output", "constant", "growing"] = "scratch"
    depth: int = 0  # how many loops and branches are around the code that changes it
    constant: Any = None
    is_needed_later: bool = False  # by a backward pass, so it may not be overwritten

    @cached_property
    def stand_in(self) -> np.ndarray[Any, Any]:
        """A byte for each entry, never touched, on which NumPy works out views for us."""
        return np.empty(self.size, np.uint8)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Entry `i` is at `offset + i · strides`, counted in entries and not bytes. Two more terms are
    known only as the code runs: each of `shifts` is an integer in memory times a stride, and
    `lookup` holds an offset for each entry.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    shifts: tuple[tuple[Buffer, int], ...] = ()
    lookup: "View | None" = None

    @staticmethod
    def whole(buffer: Buffer, shape: Shape = (), order: Sequence[int] | None = None) -> "View":
        return View(buffer, shape, dense_strides(shape, order))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """Its axes, from the outermost in memory."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def is_whole(self) -> bool:
        """Whether it shows each entry of its buffer once."""
        dense = self._replace(strides=dense_strides(self.shape, self.order), offset=0, shifts=())
        return self.size == self.buffer.size and self.squeezed() == dense.squeezed()

    @property
    def depth(self) -> int:
        return max([self.buffer.depth, *[index.depth for index, _stride in self.shifts]])

    @property
    def addressing(self) -> list["View"]:
        """What must be read to find its entries."""
        found = [View(index, (), ()) for index, _stride in self.shifts]
        return [*found, self.lookup, *self.lookup.addressing] if self.lookup else found

    def stand_in(self) -> np.ndarray[Any, Any]:
        return np.ndarray(self.shape, np.uint8, self.buffer.stand_in, self.offset, self.strides)

    def through(self, take_view: Callable[[Any], Any]) -> "View":
        """The view that a NumPy function takes of it."""
        before = self.stand_in()
        after = take_view(before)
        moved = after.ctypes.data - before.ctypes.data if after.size else 0
        return self._replace(shape=after.shape, strides=after.strides, offset=self.offset + moved)

    def permuted(self, axes: Sequence[int]) -> "View":
        """Axes that are left out must have size 1."""
        shape, strides = (tuple([each[x] for x in axes]) for each in (self.shape, self.strides))
        lookup = self.lookup and self.lookup.permuted(axes)
        return View(self.buffer, shape, strides, self.offset, self.shifts, lookup)

    def squeezed(self) -> "View":
        if 1 not in self.shape:
            return self
        return self.permuted([axis for axis, size in enumerate(self.shape) if size != 1])

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        own = [stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        strides = (*[0] * len(shape), *own)[len(own) :]
        return View(self.buffer, shape, strides, self.offset, self.shifts)

    def may_overlap(self, other: "View") -> bool:
        if self.buffer is not other.buffer:
            return False
        if self.shifts != other.shifts or self.lookup or other.lookup:
            return True
        return np.may_share_memory(self.stand_in(), other.stand_in(), max_work=1000)  # type: ignore[arg-type]


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)
