"""Places cards, frames and arrows. Lengths are pixels, from the top left."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import graphviz

from workbench.inspect import dot
from workbench.inspect.curves import Box, Point, short_curve
from workbench.inspect.folding import Card, Folded, Frame, Link
from workbench.inspect.graphviz_process import PROCESS

CARD_HEIGHT = 40
ROW_GAP = 18
COLUMN_GAP = 34
FRAME_HEADER = 12
MARGIN = 16
POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    cards: dict[Card, Box]
    frames: dict[Frame, Box]
    curves: dict[Link, list[Point]]  # A start, then three points for each cubic Bézier segment.


def lay_out(
    folded: Folded, card_width: Callable[[Card], int], frame_width: Callable[[Frame], int]
) -> Layout:
    """Graphviz is given sizes only, so no text of the user's, and no font, is involved."""
    graph = graphviz.Digraph(
        graph_attr={"ranksep": _inches(ROW_GAP), "nodesep": _inches(COLUMN_GAP), "labeljust": "l"},
        node_attr={
            "shape": "box",
            "fixedsize": "true",
            "label": "",
            "height": _inches(CARD_HEIGHT),
        },
        edge_attr={"arrowhead": "none"},
    )
    spine = _main_inputs(folded)
    dot.write(
        graph,
        folded,
        lambda card: {"width": _inches(card_width(card))},
        lambda frame: {"label": _spacer(frame_width(frame), FRAME_HEADER)},
        # Heavy links stay straight, which lines the main path up and moves the rest to the side.
        lambda link: {"weight": "8"} if link in spine else {},
    )
    drawing = _run(graph.source)
    _, _, width, height = map(float, drawing["bb"].split(","))
    placed = {each["name"]: each for each in drawing.get("objects", [])}

    def points(text: str) -> list[Point]:
        numbers = [float(number) for number in text.replace(",", " ").split()]
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [(x + MARGIN, height - y + MARGIN) for x, y in pairs]

    cards, frames = {}, {}
    for index, card in enumerate(folded.cards):
        [(x, y)], across = points(placed[str(index)]["pos"]), card_width(card)
        cards[card] = Box(round(x - across / 2), round(y - CARD_HEIGHT / 2), across, CARD_HEIGHT)
    for frame in dict.fromkeys(frame for card in folded.cards for frame in card.frames):
        (left, bottom), (right, top) = points(placed[f"cluster_{frame.id}"]["bb"])
        frames[frame] = Box(round(left), round(top), round(right - left), round(bottom - top))
    rows = defaultdict(list)
    for box in cards.values():
        rows[box.y].append(box)
    curves = {}
    for edge in drawing.get("edges", []):
        link = folded.links[int(edge["id"])]
        source, target = cards[link.source], cards[link.target]
        next_row = 0 < target.y - source.y < 2 * (CARD_HEIGHT + ROW_GAP)
        if next_row or "pos" not in edge:  # Graphviz leaves out an edge that it could not route.
            curves[link] = short_curve(source, target, rows)
        else:
            curves[link] = points(edge["pos"])
    return Layout(
        math.ceil(width) + 2 * MARGIN, math.ceil(height) + 2 * MARGIN, cards, frames, curves
    )


@lru_cache(maxsize=4)
def _run(source: str) -> dict[str, Any]:
    """Cached, since a backward pass or a new training step changes the numbers, not the shape."""
    return PROCESS.run(source)


def _main_inputs(folded: Folded) -> set[Link]:
    """For each card, the link from the input with the longest history."""
    order = {card: index for index, card in enumerate(folded.cards)}
    depth = dict.fromkeys(folded.cards, 0)
    main: dict[Card, Link] = {}
    for link in sorted(folded.links, key=lambda link: order[link.target]):
        if depth[link.source] >= depth[link.target]:
            depth[link.target], main[link.target] = depth[link.source] + 1, link
    return set(main.values())


def _inches(pixels: float) -> str:
    return f"{pixels / POINTS_PER_INCH:.4f}"


def _spacer(width: int, height: int) -> str:
    size = f'FIXEDSIZE="TRUE" WIDTH="{width}" HEIGHT="{height}"'
    return f'<<TABLE BORDER="0" {size}><TR><TD></TD></TR></TABLE>>'
