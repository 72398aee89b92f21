"""Places cards, frames and arrows. Lengths are pixels, from the top left."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import graphviz

from workbench.inspect import dot
from workbench.inspect.curves import Box, Point, bus_curve, return_curve, short_curve
from workbench.inspect.folding import Card, Folded, Frame, Link
from workbench.inspect.graphviz_process import PROCESS
from workbench.inspect.piles import pile_size, pile_up, spread

CARD_HEIGHT = 40
ROW_GAP = 18
COLUMN_GAP = 34
FRAME_HEADER = 12
MARGIN = 16
FRAME_MARGIN, LANE = 8, 7  # A loop's frame has a lane at its side for each value that it carries.
MAX_LANES = 3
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
    lanes = Counter(link.loop for link in folded.returns)
    rough = _place(piled, sizes, frame_width, lanes)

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
    curves |= _return_curves(folded.returns, cards, rough.frames)
    in_order = {card: cards[card] for card in folded.cards}
    return Layout(rough.width, rough.height, in_order, rough.frames, curves)


def _return_curves(
    returns: list[Link], cards: dict[Card, Box], frames: dict[Frame, Box]
) -> dict[Link, list[Point]]:
    """Each goes up the nearer side of its loop's frame. Longer ones take the outer lanes."""
    curves = {}
    taken: Counter[tuple[Frame, bool]] = Counter()
    for link in sorted(returns, key=lambda link: cards[link.target].y - cards[link.source].y):
        assert link.loop is not None
        source, target, frame = cards[link.source], cards[link.target], frames[link.loop]
        on_left = source.centre[0] + target.centre[0] < 2 * frame.centre[0] + 1
        lane = taken[link.loop, on_left] % MAX_LANES
        taken[link.loop, on_left] += 1
        inset = FRAME_MARGIN + LANE * lane
        x = frame.x + inset if on_left else frame.x + frame.width - inset
        curves[link] = return_curve(source, target, x, cards.values(), ROW_GAP / 2 + 3 - 3 * lane)
    return curves


def _place(
    folded: Folded,
    sizes: dict[Card, tuple[int, int]],
    frame_width: Callable[[Frame], int],
    lanes: Counter[Frame | None],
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
        lambda frame: {
            "label": _spacer(frame_width(frame), FRAME_HEADER),
            "margin": str(
                FRAME_MARGIN + LANE * min(lanes[frame] + (frame in lanes), MAX_LANES + 1)
            ),
        },
        # Heavy links stay straight, which lines the main path up and moves the rest to the side.
        lambda link: {"weight": "8"} if link in spine else {},
    )
    for above, below in [*_stacked_iterations(folded), *_below_loops(folded)]:
        graph.edge(str(above), str(below), style="invis")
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
    # It can fail to route a link, and the edges that only keep cards apart have no id.
    routed = (edge for edge in drawing.get("edges", []) if "pos" in edge and edge.get("id"))
    curves = {folded.links[int(edge["id"])]: points(edge["pos"]) for edge in routed}
    return Layout(width + 2 * MARGIN, height + 2 * MARGIN, cards, frames, curves)


@lru_cache(maxsize=16)
def _run(source: str) -> dict[str, Any]:
    """Cached, since another training step or iteration changes the numbers, not the shape."""
    return PROCESS.run(source)


def _stacked_iterations(folded: Folded) -> list[tuple[int, int]]:
    """Pairs of cards, by position, that put each unrolled iteration below the one before."""
    members: dict[Frame, list[int]] = defaultdict(list)
    of_loop: dict[Frame, dict[Frame, None]] = defaultdict(dict)
    for index, card in enumerate(folded.cards):
        for loop, frame in pairwise(card.frames):
            if frame.kind == "iteration":
                members[frame].append(index)
                of_loop[loop][frame] = None
    fed = {link.target for link in folded.links if link.source.frames == link.target.frames}
    return [
        (members[earlier][-1], index)
        for frames in of_loop.values()
        for earlier, later in pairwise(frames)
        for index in members[later]
        if folded.cards[index] not in fed
    ]


def _below_loops(folded: Folded) -> list[tuple[int, int]]:
    """Pairs that put the variables of the op after a loop under its frame, not far to the side."""
    order = {card: index for index, card in enumerate(folded.cards)}
    uses = Counter(link.source for link in folded.links)
    after = {
        link.target: link.source
        for link in folded.links
        if any(f.kind == "loop" and f not in link.target.frames for f in link.source.frames)
    }
    return [
        (order[after[link.target]], order[link.source])
        for link in folded.links
        if link.target in after and link.source.kind == "leaf" and uses[link.source] == 1
    ]


def _main_inputs(folded: Folded) -> set[Link]:
    """For each card, the link from the input with the longest history."""
    order = {card: index for index, card in enumerate(folded.cards)}
    depth = {card: len(order) if card.kind == "carried" else 0 for card in folded.cards}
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
