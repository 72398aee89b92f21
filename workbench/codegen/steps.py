"""What the lowerings of loops and branches share: bodies, and the values kept of each step."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.cached.program import Backward, program_of
from workbench.cached.pulling import Wanted
from workbench.codegen.builder import Builder
from workbench.codegen.eligibility import is_wholly_eligible
from workbench.codegen.lowering import Lowering
from workbench.codegen.products import over_steps
from workbench.codegen.scalar import Unsupported
from workbench.codegen.statements import Loop, Reserve
from workbench.codegen.tensor import Tensor
from workbench.codegen.views import View
from workbench.graph.ir import Graph, GraphNode, Symbol
from workbench.graph.rewriting import optimize


@dataclass
class Run:
    """Stands for an `Execution`. `path` is how many steps were taken, or which branch.

    A loop whose backward pass is in the same program also leaves what that reads, as views that
    move with `counter`. Any other backward pass first runs its loop again.
    """

    node: GraphNode
    path: Tensor
    counter: View | None = None
    saved: dict[Symbol, Any] | None = None


@dataclass
class Rows:
    """The outputs of a `while_loop`: the first `count` rows of a growing buffer."""

    stack: Tensor
    count: Tensor


def backward_of(body: Graph, heads: Mapping[int, int], wanted: Wanted) -> Backward:
    try:
        backward = program_of(body, "cpu").backward_for(heads, wanted)
    except Exception as error:  # which matters only if the data takes this way
        raise Unsupported(f"its backward raised {type(error).__name__}") from error
    if not is_wholly_eligible(backward.plan.graph):
        raise Unsupported("its backward has an op that needs Python")
    return backward


def run_body(
    builder: Builder,
    body: Graph,
    inputs: Sequence[Any],
    reads: Sequence[Symbol] = (),
    spare: Sequence[Tensor] = (),
) -> tuple[list[Tensor], dict[Symbol, Any]]:
    """Its outputs, and the values of `reads`."""
    graph = optimize(dataclasses.replace(body, outputs=[*body.outputs, *reads]))[0]
    results, count = Lowering(builder, graph, inputs, spare).results(), len(body.outputs)
    return results[:count], dict(zip(reads, results[count:], strict=True))


def assign_together(pairs: Sequence[tuple[Tensor, Any]]) -> None:
    """`a, b = b, a`: a value that is about to be overwritten is copied first."""

    def safe(target: Tensor, value: Any) -> Any:
        if type(value) is not Tensor or value.view == target.view:
            return value
        return value.copy() if any(value.view.may_overlap(x.view) for x, _ in pairs) else value

    for target, value in [(target, safe(target, value)) for target, value in pairs]:
        target.store(value)


class Steps:
    """A loop in the making, and the stacks in which it keeps a row for each step."""

    def __init__(self, builder: Builder, loop: Loop) -> None:
        self.builder, self.loop = builder, loop
        self.counter = Tensor(builder, loop.counter)
        self.length = loop.count if type(loop.count) is int and not loop.condition else None
        self.reserve = Reserve(loop.counter)
        self._depth = builder.depth
        self._rows: dict[View, Tensor] = {}  # where each value has been stored already

    @contextmanager
    def changing(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """While the loop is being built, nothing that reads these may be moved out of it."""
        buffers = [each.view.buffer for each in (self.counter, *tensors)]
        for buffer in buffers:
            buffer.depth = self._depth + 1
        try:
            yield
        finally:
            for buffer in buffers:
                buffer.depth = self._depth

    def stack(self, like: Tensor, extra: int = 0, keeps_layout: bool = False) -> Tensor:
        rows = 2 if self.length is None else self.length + extra
        order = [0, *[axis + 1 for axis in like.view.order]] if keeps_layout else None
        stack = like.empty((rows, *like.shape), order=order)
        buffer = stack.view.buffer
        buffer.depth = self._depth
        if self.length is None:
            buffer.kind = "growing"
            self.reserve.buffers.append(buffer)
        return stack

    def note(self, value: Tensor, row: Tensor) -> None:
        """`row` has `value`, now and after the loop."""
        self._rows.setdefault(value.view, row)

    def keep(self, value: Any, keeps_layout: bool = True) -> Any:
        """`value` as a view that shows it again whenever the counter comes back to this step."""
        if type(value) is Run:
            return Run(value.node, self.keep(value.path))
        if value.view not in self._rows:
            is_there = over_steps(value, self.loop, 1) is not None
            stack = None if is_there else self.stack(value, keeps_layout=keeps_layout)
            self.note(value, value if stack is None else stack.row(self.counter).store(value))
        row = self._rows[value.view]
        row.view.buffer.is_needed_later = True
        return row


def with_mask(value: Any, mask: Any, like: Tensor) -> list[Tensor]:
    """A gradient and its mask as a graph has them. Either may be given as one number."""
    pairs = ((value, like.dtype), (mask, bool))
    tensors = (x if type(x) is Tensor else like.lift(np.array(x, dtype)) for x, dtype in pairs)
    return [each.broadcast_to(like.shape) for each in tensors]


def pairs_from(flat: Sequence[Any], layout: Sequence[int]) -> list[tuple[Any, Any]]:
    """The value and the mask of each gradient. One that is missing is 0, and reaches nothing."""
    rest = iter(flat)
    return [(next(rest), kind == 1 or next(rest)) if kind else (0, False) for kind in layout]
