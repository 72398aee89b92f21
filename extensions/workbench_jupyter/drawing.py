"""Turns a subject, seen from a viewpoint, into the scene that the browser shows."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import Any

from workbench.inspect.card_costs import CardCosts
from workbench.inspect.edits import Edits
from workbench.inspect.graphviz_process import LayoutError
from workbench.inspect.remarks import Remark, marks
from workbench.inspect.scene import build_scene
from workbench.inspect.subject import Subject
from workbench.inspect.svg import draw
from workbench.inspect.window import ShownLoop, Viewpoint, Window
from workbench_jupyter import payload


@dataclass
class Drawing:
    data: dict[str, Any]
    svg: str | None = None
    loops: dict[int, ShownLoop] = field(default_factory=dict)  # Those with a scrubber, by key.
    cards: set[int] = field(default_factory=set)  # The ids of the nodes whose numbers are shown.
    nodes: set[int] = field(default_factory=set)  # Those, and the ends of the links.


def loops_in_focus(window: Window) -> dict[int, ShownLoop]:
    return {run.key: shown for run, shown in window.loops.items() if shown.in_focus}


def drawing_of(
    subject: Subject,
    viewpoint: Viewpoint,
    facts: dict[str, Any],
    remarks: list[Remark],
    edits: Edits | None,
    costs: CardCosts | None,
) -> Drawing:
    """`facts` are the parts of the scene that do not depend on the viewpoint."""
    try:
        scene = build_scene(subject, viewpoint)
    except LayoutError as error:
        return Drawing({"picture": None, "notices": [str(error)], **facts})
    svg, cards = draw(scene), scene.layout.cards
    picture = payload.picture(scene, svg)
    picture |= {
        "remarks": marks(remarks, subject, scene),
        "leaves": edits.leaves(card.node for card in cards) if edits else [],
        "costs": costs.of_cards(cards) if costs else None,
    }
    for loop in picture["loops"]:
        rest = sorted(viewpoint.at(loop["key"], 0).iterations.items())
        context = facts, rest, sorted(viewpoint.toggled), viewpoint.spans, len(remarks), not costs
        loop["context"] = zlib.crc32(repr((loop["key"], context)).encode())
    return Drawing(
        {"picture": picture, "notices": scene.notices, **facts},
        svg,
        loops_in_focus(scene.window),
        set(scene.values),
        {end for link in scene.layout.curves for use in link.uses for end in use} | {*scene.values},
    )
