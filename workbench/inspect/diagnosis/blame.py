"""What the two searches for a NaN's origin share. They follow single entries, marked in masks, so
that an infinity which is masked out or overwritten on the way is never taken for a cause.
"""

from typing import Literal, NamedTuple

import numpy as np

from workbench.core import devices
from workbench.core.op import Value
from workbench.core.sums import fit_mask
from workbench.inspect.diagnosis.graph import Input, StepGraph, Vertex
from workbench.inspect.nodes import TapeNode
from workbench.inspect.stepper import Stepper

Mask = Value
Reason = Literal["op", "variable", "constant", "released", "custom", "sum", "seed"]


class Origin(NamedTuple):
    """Where a non-finite entry began. `element` is the first such entry."""

    vertex: Vertex
    reason: Reason
    value: Value
    element: tuple[int, ...]
    entries: int
    operand: Input | None = None  # the constant that brought it, or the input that got it


class Trail:
    """The entries still to be explained, and which vertex passed its trouble to which."""

    def __init__(self) -> None:
        self.masks: dict[Vertex, Mask] = {}
        self.effects: dict[Vertex, list[Vertex]] = {}
        self.origins: list[Origin] = []
        self.cuts_passed: set[TapeNode] = set()

    def blame(self, cause: Vertex, mask: Mask, effect: Vertex | None) -> None:
        """The trail takes over `mask`, and may write to it."""
        earlier = self.masks.get(cause)
        self.masks[cause] = on_the_host(mask if earlier is None else earlier | mask)
        self.link(cause, effect)

    def blame_at(self, cause: Vertex, index: object, mask: Mask, effect: Vertex) -> None:
        """Costs only the entries at `index`, so that a loop over rows stays linear."""
        if cause not in self.masks:
            self.masks[cause] = np.zeros(cause.node.shape, bool)
        np.logical_or.at(self.masks[cause], index, on_the_host(mask))  # type: ignore[arg-type]
        self.link(cause, effect)

    def link(self, cause: Vertex, effect: Vertex | None) -> None:
        if effect is not None:
            self.effects.setdefault(cause, []).append(effect)

    def began(
        self, vertex: Vertex, reason: Reason, array: Value, mask: Mask, operand: Input | None = None
    ) -> None:
        element = first(mask)
        count = int(np.count_nonzero(mask))
        self.origins.append(Origin(vertex, reason, entry(array, element), element, count, operand))

    def spread(self, start: Vertex) -> list[Vertex]:
        """`start` and all that it spoiled, nearest first."""
        seen, unseen = {start}, [start]
        while unseen:
            for effect in self.effects.get(unseen.pop(), ()):
                if effect not in seen:
                    seen.add(effect)
                    unseen.append(effect)
        return sorted(seen, key=lambda vertex: abs(vertex.number - start.number))


def is_dense(array: Value) -> bool:
    """False for what has no entries to look at, such as a released value or a sparse matrix."""
    if isinstance(array, np.ndarray | np.generic) or devices.on_gpu(array):
        return array.dtype.kind in "biufc"
    return isinstance(array, float | complex) or (isinstance(array, int) and abs(array) < 2**63)


def non_finite(array: Value) -> Mask:
    return on_the_host(is_dense(array) and ~np.isfinite(array))


def on_the_host(mask: Mask) -> Mask:
    """A GPU's mask is sent as bits, and only if it is neither all true nor all false."""
    if not devices.on_gpu(mask):
        return np.asarray(mask)
    count = int(np.count_nonzero(mask))
    if count in (0, mask.size):
        return np.full(mask.shape, bool(count))
    bits = devices.move(np.packbits(mask), "cpu")
    return np.unpackbits(bits, count=mask.size).reshape(mask.shape).astype(bool)


def entry(array: Value, element: tuple[int, ...]) -> Value:
    return devices.move((array if devices.on_gpu(array) else np.asarray(array))[element], "cpu")


def first(mask: Mask) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(int(np.argmax(mask)), np.shape(mask))))


def narrowed(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """The entries of an operand of `shape` that were broadcast to those in `mask`."""
    return np.array(fit_mask(on_the_host(mask), mask.shape, shape))


def pulled_back(graph: StepGraph, vertex: Vertex, gradient: Value) -> dict[Vertex, Value]:
    """The shares that a vertex's rule makes of `gradient`. Never use it on a custom op."""
    stepper = Stepper(vertex.node, gradient.astype(vertex.node.dtype, copy=False))
    stepper.step()
    shares: dict[Vertex, Value] = {}
    for flow in stepper.history[0].flows:
        if (target := graph.vertex_of.get(flow.target)) is not None:
            shares[target] = shares.get(target, 0) + flow.contribution
    return shares
