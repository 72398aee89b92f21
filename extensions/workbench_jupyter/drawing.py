"""Turns a subject, seen from a viewpoint, into the scene that the browser shows."""

from __future__ import annotations

import gc
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from workbench import Tape
from workbench.inspect.card_costs import CardCosts
from workbench.inspect.edits import Edits
from workbench.inspect.graphviz_process import LayoutError
from workbench.inspect.labels import heading
from workbench.inspect.loops import Loop
from workbench.inspect.nodes import TapeNode
from workbench.inspect.remarks import Remark, diagnosed, marks
from workbench.inspect.scene import build_scene
from workbench.inspect.structure import code_key
from workbench.inspect.subject import Subject, last_node, subject_of
from workbench.inspect.svg import draw
from workbench.inspect.window import ShownLoop, Viewpoint, Window
from workbench_jupyter import payload

# A tape up to these sizes is diagnosed unasked, once its picture is up.
DIAGNOSED_NODES, DIAGNOSED_BYTES = 10_000, 200_000_000

# From the tape, through the cached calls that are open, to what is drawn. Each has a title.
Trail = list[tuple[str, Subject]]


@dataclass
class Drawing:
    data: dict[str, Any]
    svg: str | None = None
    loops: dict[int, ShownLoop] = field(default_factory=dict)  # Those with a scrubber, by key.
    cards: set[int] = field(default_factory=set)  # The ids of the nodes whose numbers are shown.
    nodes: set[int] = field(default_factory=set)  # Those, and the ends of the links.


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading a tape makes objects that all stay. Searching them for garbage doubles the time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def inside(call: TapeNode, replay: Tape) -> tuple[str, Subject]:
    """The part of a trail for a cached call."""
    return "".join(heading(call)), subject_of(replay)


def focus_on(shown: object, subject: Subject, viewpoint: Viewpoint) -> int | None:
    """If `shown` is a loop, turn `viewpoint` to it and return its key."""
    if not isinstance(shown, Loop) or (last := last_node(shown)) is None:
        return None
    structure = subject.structure
    viewpoint.reveal(structure, last)
    for run in structure.runs.values():
        if last._node in run.loop._body.position_of and run.loop.source == shown.source:
            viewpoint.toggled = set(map(code_key, set(run.calls) - structure.open_at_first))
            return run.key
    return None


def is_quick_to_diagnose(tape: Tape) -> bool:
    return tape._view.count() <= DIAGNOSED_NODES and tape.nbytes <= DIAGNOSED_BYTES


def findings_on(shown: object, subject: Subject) -> list[Remark]:
    return diagnosed(subject, whole_tape=isinstance(shown, Tape | Loop))


def facts_of(trail: Trail, revision: int, focus: int | None) -> dict[str, Any]:
    """The parts of a scene that do not depend on the viewpoint."""
    root, subject = trail[0][1], trail[-1][1]
    return {
        "head": subject.heads[-1].id if subject.heads else None,
        "nodeCount": len(subject.nodes),
        "step": root.step,
        "stepCount": root.step_count,
        "revision": revision,
        "focus": focus,
        "pointer": (0, None),
        "changed": False,
        "trail": [title for title, _ in trail[1:]],
    }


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
