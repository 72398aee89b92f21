"""What a picture is of: one training step of a tape, or all that leads to an array."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from workbench import Array, Stepper, Tape
from workbench.core.tape import as_recorded
from workbench.inspect.loops import Loop
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import left_in_place
from workbench.inspect.structure import Structure


@dataclass(frozen=True)
class Subject:
    tape: Tape
    nodes: list[TapeNode]  # In execution order.
    heads: list[TapeNode]  # Where a backward pass over these nodes starts.
    step: int = 0
    step_count: int = 1

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.tape, self.nodes)

    @cached_property
    def _by_id(self) -> dict[int, TapeNode]:
        return {node.id: node for node in self.nodes}

    def node(self, node_id: int) -> TapeNode:
        """One of the nodes, or of their inputs, which may belong to an earlier step."""
        if node_id in self._by_id:
            return self._by_id[node_id]
        for source in (source for node in self.nodes for source in node.inputs):
            if source.id == node_id:
                return source
        raise LookupError("This node is no longer in the graph.")

    def stepper(self) -> Stepper:
        """A backward pass that starts from the gradients that the heads were recorded with."""
        latest = {head.id for head in self.tape.heads}  # A stepper finds these ones' itself.
        return Stepper(
            self.heads, [None if head.id in latest else head.grad for head in self.heads]
        )


def subject_of(shown: object, step: int | None = None) -> Subject:
    """What to draw for `shown`. Of a tape, that is training step `step`, or else the latest."""
    if isinstance(shown, Tape):
        return _training_step(shown, step)
    if isinstance(shown, Loop):
        last = last_node(shown)
        steps = (number for number, nodes in enumerate(shown.tape.steps) if last in nodes)
        return _training_step(shown.tape, next(steps, None) if step is None else step)
    if isinstance(shown, Stepper):
        return _leading_to(shown.tape, list(shown.heads))
    if isinstance(shown := as_recorded(shown), Array):
        tape = Tape.of(shown)
        return _leading_to(tape, [tape.node_of(shown)])
    raise TypeError(
        f"Cannot draw an object of type {type(shown).__name__}. Pass a Stepper, a loop, a tape "
        "from `with wb.record() as tape:`, or an array that such a tape recorded."
    )


def last_node(loop: Loop) -> TapeNode | None:
    return next((node for at in reversed(range(len(loop))) for node in loop.nodes(at)[-1:]), None)


def _training_step(tape: Tape, step: int | None) -> Subject:
    steps = tape.steps
    if not steps:
        return Subject(tape, [], [])
    step = len(steps) - 1 if step is None else min(step, len(steps) - 1)
    nodes = steps[step]
    ids = {node.id for node in nodes}
    heads = [head for head in tape.heads if head.id in ids] or _own_heads(nodes)
    return Subject(tape, nodes, heads, step, len(steps))


@left_in_place()
def _own_heads(nodes: list[TapeNode]) -> list[TapeNode]:
    """Where an earlier step's backward began: the nodes whose gradient came from no other."""
    reached = [node for node in nodes if node.inputs and node.grad is not None]
    consumed = {source.id for node in reached for source in node.inputs}
    return [node for node in reached if node.id not in consumed] or nodes[-1:]


def _leading_to(tape: Tape, heads: list[TapeNode]) -> Subject:
    needed = {head.id for head in heads}
    nodes = []
    for node in reversed(tape.nodes):
        if node.id in needed:
            nodes.append(node)
            needed.update(source.id for source in node.inputs)
    return Subject(tape, nodes[::-1], heads)
