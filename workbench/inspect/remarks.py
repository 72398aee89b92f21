"""What a view points out on a tape: its findings, or where it differs from another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.inspect.comparison import Difference
from workbench.inspect.diagnosis import Finding, diagnose
from workbench.inspect.labels import short_name
from workbench.inspect.nodes import TapeNode
from workbench.inspect.scene import Scene
from workbench.inspect.subject import Subject

MAX_REMARKS = 6
LABELS = {"nan": "NaN", "inf": "infinity", "dead": "dead units", "disconnected": "cut off"}


@dataclass(frozen=True)
class Remark:
    kind: str
    label: str
    paragraphs: list[str]  # The summary first. Code is between backticks.
    node: TapeNode  # One that has a card: for a cut, the node that was cut off.
    outer: TapeNode | None = None  # The cached call that `node` is inside.
    spread: frozenset[TapeNode] = frozenset()

    @property
    def on_tape(self) -> TapeNode:
        return self.outer or self.node


def diagnosed(subject: Subject, whole_tape: bool) -> list[Remark]:
    """The first findings on the tape or, without `whole_tape`, among the subject's own nodes."""
    remarks = map(_of_finding, diagnose(subject.tape))
    return [each for each in remarks if whole_tape or each.on_tape in subject.nodes][:MAX_REMARKS]


def _of_finding(finding: Finding) -> Remark:
    node, label = finding.node, LABELS.get(finding.kind, finding.kind)
    if finding.kind in ("nan", "inf") and finding.phase == "backward":
        label += " in backward"
    node = next((cut.inputs[0] for cut in node._view.tape.cuts if cut.node is node), node)
    text = [finding.summary, f"At {finding.place}", *finding.details, f"Remedy: {finding.remedy}"]
    spread = frozenset([*finding.spread, *finding.inner_spread])
    return Remark(finding.kind, label, text, node, finding.outer, spread)


def of_difference(difference: Difference, side: int) -> list[Remark]:
    """A tape that ends before the difference has its last node marked."""
    if node := difference.nodes[side]:
        return [Remark("difference", f"{difference.kind} differs", [], node)]
    last = difference.tapes[side].nodes[-1:]
    return [Remark("difference", "ends here", [], node) for node in last]


def marks(remarks: list[Remark], subject: Subject, scene: Scene) -> list[dict[str, Any]]:
    """Each remark, with the card that gets its badge and the drawn part of its spread."""
    ends = (
        {end for link in scene.layout.curves for use in link.uses for end in use} if remarks else ()
    )
    described = []
    for remark in remarks:
        node = remark.node if remark.node._view.tape is subject.tape else remark.on_tape
        card, elsewhere = _card_for(node, scene)
        described.append(
            {
                "kind": remark.kind,
                "label": remark.label,
                "name": short_name(remark.node),
                "paragraphs": remark.paragraphs,
                "node": node.id,
                "card": card,
                "elsewhere": elsewhere,
                "spread": [each.id for each in remark.spread if each.id in ends],
            }
        )
    return described


def _card_for(node: TapeNode, scene: Scene) -> tuple[int | None, str]:
    """The place of the node's card, or else that of its like with the iteration that it is in."""
    places = {
        each: at
        for at, card in enumerate(scene.layout.cards)
        if card.kind not in ("repeat", "carried")
        for each in card.nodes
    }
    if node in places:
        return places[node], ""
    for loop in scene.window.loops.values():
        if loop.run.position_of(node) is not None and (like := loop.counterpart(node)):
            return places.get(like.node), f"iteration {', '.join(map(str, node.iteration))}"
    return None, ""
