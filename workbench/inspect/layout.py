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
from workbench.inspect.curves import Box, Point, bus_curve, short_curve
from workbench.inspect.folding import Card, Folded, Frame, Link
from workbench.inspect.graphviz_process import PROCESS
from workbench.inspect.piles import pile_size, pile_up, spread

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
    """Graphviz places everything, and then the short links are redrawn."""
    piled, piles = pile_up(folded)
    sizes = {card: (card_width(card), CARD_HEIGHT) for card in piled.cards}
    for first, links in piles.items():
        sizes[first.source] = pile_size([card_width(link.source) for link in links], CARD_HEIGHT)
    rough = _place(piled, sizes, frame_width)

    rows = defaultdict(list)
    for box in rough.cards.values():
        rows[box.centre[1]].append(box)
    cards, curves = dict(rough.cards), dict(rough.curves)
    for link in piled.links:
        source, target = rough.cards[link.source], rough.cards[link.target]
        if link in piles:
            boxes, bus = spread(source, target, CARD_HEIGHT)
            for each, box in zip(piles[link], boxes, strict=True):
                cards[each.source], curves[each] = box, bus_curve(box, bus, source, target, rows)
        elif 0 < target.y - source.y < 2 * (CARD_HEIGHT + ROW_GAP) or link not in curves:
            curves[link] = short_curve(source, target, rows)
    in_order = {card: cards[card] for card in folded.cards}
    return Layout(rough.width, rough.height, in_order, rough.frames, curves)


def _place(
    folded: Folded, sizes: dict[Card, tuple[int, int]], frame_width: Callable[[Frame], int]
) -> Layout:
    """Graphviz's layout. It is given sizes only, so no font or text of the user's is involved."""
    graph = graphviz.Digraph(
        graph_attr={"ranksep": _inches(ROW_GAP), "nodesep": _inches(COLUMN_GAP), "labeljust": "l"},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowhead": "none"},
    )
    spine = _main_inputs(folded)
    dot.write(
        graph,
        folded,
        lambda card: {"width": _inches(sizes[card][0]), "height": _inches(sizes[card][1])},
        lambda frame: {"label": _spacer(frame_width(frame), FRAME_HEADER)},
        # Heavy links stay straight, which lines the main path up and moves the rest to the side.
        lambda link: {"weight": "8"} if link in spine else {},
    )
    drawing = _run(graph.source)
    _, _, width, height = (math.ceil(float(number)) for number in drawing["bb"].split(","))
    placed = {each["name"]: each for each in drawing.get("objects", [])}

    def points(text: str) -> list[Point]:
        numbers = [float(number) for number in text.replace(",", " ").split()]
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [(x + MARGIN, height - y + MARGIN) for x, y in pairs]

    cards, frames = {}, {}
    for index, card in enumerate(folded.cards):
        [(x, y)], (across, down) = points(placed[str(index)]["pos"]), sizes[card]
        cards[card] = Box(round(x) - across // 2, round(y) - down // 2, across, down)
    for frame in dict.fromkeys(frame for card in folded.cards for frame in card.frames):
        (left, bottom), (right, top) = points(placed[f"cluster_{frame.id}"]["bb"])
        frames[frame] = Box(round(left), round(top), round(right - left), round(bottom - top))
    routed = (edge for edge in drawing.get("edges", []) if "pos" in edge)  # It can fail to route.
    curves = {folded.links[int(edge["id"])]: points(edge["pos"]) for edge in routed}
    return Layout(width + 2 * MARGIN, height + 2 * MARGIN, cards, frames, curves)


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
