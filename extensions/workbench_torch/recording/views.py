"""Writes through views, which change every tensor on the same memory."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.core.engine import shares_of
from workbench.core.node import Node
from workbench.core.op import Kind, Value
from workbench_torch.recording.ops import TorchOp

TAKE_AGAIN = TorchOp("view", Kind.MOVEMENT)
WRITE_BACK = TorchOp("write", Kind.MOVEMENT, "index_put")


class Window(NamedTuple):
    """Where a tensor's entries lie in its memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Window":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum(max(size - 1, 0) * stride for size, stride in steps)

    def positions(self, device: Any) -> Tensor:
        return torch.arange(self.end, device=device).as_strided(*self)


class Overlap:
    """A view and the tensor that it was taken from. Its methods are the functions of two ops."""

    def __init__(self, whole: Window, part: Window) -> None:
        self._whole, self._part = whole, part

    def _places(self, device: Any) -> Tensor:
        """For each entry of the part, its flat index in the whole, or -1."""
        positions = self._whole.positions(device).reshape(-1)
        places = positions.new_full((max(self._whole.end, self._part.end),), -1)
        places[positions] = torch.arange(len(positions), device=device)
        return places.as_strided(*self._part)

    def is_inside(self) -> bool:
        return self._whole == self._part or bool((self._places("cpu") >= 0).all())

    def part_of(self, whole: Tensor) -> Tensor:
        if self._whole == self._part:
            return whole
        return whole.reshape(-1)[self._places(whole.device)]

    def with_part(self, whole: Tensor, part: Tensor) -> Tensor:
        places = self._places(whole.device).reshape(-1)
        return whole.reshape(-1).index_copy(0, places, part.reshape(-1)).reshape(whole.shape)


class Root(NamedTuple):
    """The first recorded tensor on some memory, of which any others are views."""

    node: Node
    window: Window
    is_a_view: bool = False  # of a tensor that only the inside of an op has seen, as in `linear`


class Bypasses:
    """Torch sends the gradient of such a write straight to the memory's owner, past the views.

    So no hook hears those shares, and they come from the rules of the nodes instead.
    """

    def __init__(self) -> None:
        self._positions: dict[Node, list[int]] = {}  # the operands whose shares go unheard
        self._writes: set[Node] = set()  # those whose own gradient is heard in full

    def note(self, write: Node, written: Node, position: int, root: Root | None) -> None:
        """`write` is the root's new value, and `written` the in-place op. They may be one."""
        unheard_root = root is not None and root.is_a_view
        self._writes.add(write)
        if write is not written:
            self._positions[write] = [0, 1] if unheard_root else [1]
        node = written
        while root is not None and node.parents and (parent := node.parents[position]):
            if parent is not root.node or unheard_root:
                self._positions[node] = [position]
            if parent is root.node:
                break
            node, position = parent, 0

    def forget(self, node: Node) -> None:
        self._positions.pop(node, None)
        self._writes.discard(node)

    def complete(self, gradients: dict[Node, Value]) -> None:
        unheard: dict[Node, Value] = {}
        for node in sorted(self._positions, key=lambda node: -node.order):
            g = gradients.get(node) if node in self._writes else unheard.get(node)
            if g is None or node.args is None:
                continue
            wanted = [at in self._positions[node] for at in range(len(node.parents))]
            shares = shares_of(node, g, node.value, node.args, wanted)
            for parent, share in zip(node.parents, shares, strict=True):
                if parent is not None and share is not None:
                    for sums in (unheard, gradients):
                        sums[parent] = sums[parent] + share if parent in sums else share
