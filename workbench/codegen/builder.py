"""Collects the statements of a program, block within block."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.codegen.scalar import DTYPES, Scalar, Unsupported
from workbench.codegen.statements import Block, Loop, Statement
from workbench.codegen.views import Buffer, Shape, View
from workbench.core import devices
from workbench.graph.ir import GraphNode


class Builder:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.blocks: list[Block] = [[]]  # the open ones, outermost first
        self.loops: list[Loop | None] = [None]  # the loop that each belongs to, if any
        self.floor = 0  # work is never moved out of a branch, which may not run
        self.node: GraphNode | None = None
        self.copies: dict[View, View] = {}  # that are worth making only once
        self._constants: dict[int, tuple[Any, View]] = {}

    @property
    def depth(self) -> int:
        return len(self.blocks) - 1

    def add(self, statement: Statement) -> None:
        statement.node = self.node
        self.blocks[-1].append(statement)

    @contextmanager
    def inside(self, block: Block, loop: Loop | None, is_branch: bool = False) -> Iterator[None]:
        """Add statements to a block of a loop or a switch. That is itself added afterwards."""
        outer = self.blocks, self.loops, self.floor, self.node, self.copies
        self.blocks, self.loops = [*self.blocks, block], [*self.loops, loop]
        self.floor = self.depth if is_branch else self.floor
        self.copies = dict(self.copies) if loop or is_branch else self.copies
        try:
            yield
        finally:
            self.blocks, self.loops, self.floor, self.node, self.copies = outer

    @contextmanager
    def hoisted_to(self, depth: int) -> Iterator[None]:
        """Add statements ahead of the loops that are deeper than `depth`."""
        outer, end = (self.blocks, self.loops), max(depth, self.floor) + 1
        while end < len(self.loops) and self.loops[end] is None:
            end += 1
        self.blocks, self.loops = self.blocks[:end], self.loops[:end]
        try:
            yield
        finally:
            self.blocks, self.loops = outer

    def allocate(self, shape: Shape, dtype: Any, order: Sequence[int] | None = None) -> View:
        if np.dtype(dtype) not in DTYPES:
            raise Unsupported(f"it computes in {np.dtype(dtype)}")
        return View.whole(Buffer(math.prod(shape), np.dtype(dtype), depth=self.depth), shape, order)

    def constant(self, value: Any) -> View:
        """An array of one value needs no memory: `load` makes it a number in the code."""
        if id(value) not in self._constants:
            if devices.device_of(value) not in ("cpu", self.device):
                raise Unsupported("it has a constant on another device")
            array = np.asarray(devices.move(value, "cpu"))
            if array.dtype not in DTYPES:
                raise Unsupported(f"it computes in {array.dtype}")
            distinct = array[tuple([slice(None if step else 1) for step in array.strides])]
            stored = np.require(distinct, requirements=["C", "A"])
            bits = stored.reshape(-1).view(f"u{array.itemsize}")
            if bits.size and bits[0] == bits[-1] and (bits == bits[0]).all():
                stored = stored.flat[0]
            buffer = Buffer(stored.size, array.dtype, "constant", constant=stored)
            view = View.whole(buffer, stored.shape).broadcast_to(array.shape)
            self._constants[id(value)] = value, view
        return self._constants[id(value)][1]


def load(view: View, shape: Shape) -> Scalar:
    """The entry of `view` at each position of `shape`."""
    if isinstance(view.buffer.constant, np.generic):
        return Scalar("constant", view.dtype, source=view.buffer.constant)
    return Scalar("load", view.dtype, source=view.broadcast_to(shape).squeezed())
