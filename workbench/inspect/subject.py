"""What a picture is of: one training step of a tape, or all that leads to an array."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from workbench import Array, Stepper, Tape
from workbench.inspect.nodes import TapeNode


@dataclass(frozen=True)
class Subject:
    tape: Tape
    nodes: list[TapeNode]  # In execution order.
    heads: list[TapeNode]  # Where a backward pass over these nodes starts.
    step: int = 0
    step_count: int = 1

    def node(self, node_id: int) -> TapeNode:
        """One of the nodes, or of their inputs, which may belong to an earlier step."""
        inputs = (source for node in reversed(self.nodes) for source in node.inputs)
        for node in chain(reversed(self.nodes), inputs):
            if node.id == node_id:
                return node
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
    if isinstance(shown, Stepper):
        return _leading_to(shown.tape, list(shown.heads))
    if isinstance(shown, Array):
        tape = Tape.of(shown)
        return _leading_to(tape, [tape.node_of(shown)])
    raise TypeError(
        f"Cannot draw an object of type {type(shown).__name__}. Pass a Stepper, a tape from "
        "`with wb.record() as tape:`, or an array that such a tape recorded."
    )


def _training_step(tape: Tape, step: int | None) -> Subject:
    steps = tape.steps
    if not steps:
        return Subject(tape, [], [])
    step = len(steps) - 1 if step is None else min(step, len(steps) - 1)
    nodes = steps[step]
    ids = {node.id for node in nodes}
    heads = [head for head in tape.heads if head.id in ids] or _own_heads(nodes)
    return Subject(tape, nodes, heads, step, len(steps))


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
