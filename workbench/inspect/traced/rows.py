"""Places a traced graph with one op to a row, in the order in which the ops run.

A layered layout of a training step is too wide to read beside another, and changes all over when
one op goes. Here the width is fixed, and a rewrite moves only the rows below it. Inputs stand on
the right, and a value that skips rows runs down a lane on the left.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from workbench.inspect.curves import Box, Point
from workbench.inspect.folding import Card, Frame, Link
from workbench.inspect.traced.tiles import Tiling

CARD_HEIGHT, ROW_GAP, INPUT_GAP = 24, 13, 5
FRAME_HEADER, FRAME_PADDING = 17, 5
LANE_COUNT, LANE_GAP, FIRST_LANE = 8, 9, 20
MARGIN, TURN, OFF_CENTRE = 14, 7, 4
OPS_LEFT = 6 + FIRST_LANE + LANE_GAP * LANE_COUNT
OP_WIDTH, INPUT_WIDTH = 290, 112
INPUTS_LEFT = OPS_LEFT + OP_WIDTH + 28
WIDTH = INPUTS_LEFT + INPUT_WIDTH + 8


class Rows:
    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.cards: dict[Card, Box] = {}
        self.frames: dict[Frame, Box] = {}
        self.curves: dict[Link, list[Point]] = {}  # As `svg.arrow` takes them.
        self.height = self._place() + MARGIN
        self._route()

    @property
    def links_left_out(self) -> int:
        return len(self.tiling.links) - len(self.curves)

    def _place(self) -> float:
        """Returns the bottom of the last row."""
        y: float = MARGIN
        side_free, pitch = y, CARD_HEIGHT + INPUT_GAP
        waiting: list[Card] = []  # The inputs that the next op is the first to use.
        tops: dict[Frame, float] = {}  # Of the frames around the latest op, outermost first.

        def close_frames(keep: tuple[Frame, ...]) -> None:
            nonlocal y
            for depth, frame in reversed(list(enumerate(tops))):
                if frame not in keep:
                    top, out = tops.pop(frame), max(2, 8 - 3 * depth)
                    y += FRAME_PADDING
                    height = y - ROW_GAP - top
                    self.frames[frame] = Box(OPS_LEFT - out, top, OP_WIDTH + 2 * out, height)

        for card, tile in self.tiling.tiles.items():
            if tile.node is None:
                waiting.append(card)
                continue
            close_frames(keep=card.frames)
            for frame in card.frames[len(tops) :]:
                if frame not in self.tiling.regions:  # A body's inputs stand beside the body.
                    side_free = max(side_free, y)
                tops[frame], y = y - 3, y + FRAME_HEADER
            # A word such as "result" takes the place beside the op, and the inputs go above it.
            above = len(waiting) - (not tile.role)
            y = max(y, side_free + above * pitch)
            for place, each in enumerate(waiting):
                top = y - (above - place) * pitch
                self.cards[each] = Box(INPUTS_LEFT, top, INPUT_WIDTH, CARD_HEIGHT)
            side_free = y + pitch if waiting or tile.role else side_free
            self.cards[card] = Box(OPS_LEFT, y, OP_WIDTH, CARD_HEIGHT)
            y, waiting = y + CARD_HEIGHT + ROW_GAP, []
        close_frames(keep=())
        for each in waiting:  # Handed straight back, by no op.
            self.cards[each] = Box(OPS_LEFT, y, OP_WIDTH, CARD_HEIGHT)
            y += CARD_HEIGHT + ROW_GAP
        self.frames = dict(reversed(self.frames.items()))  # Outer ones are drawn first.
        return max(y - ROW_GAP, MARGIN)

    def _route(self) -> None:
        ops = [card for card, tile in self.tiling.tiles.items() if tile.node]
        row = {card: place for place, card in enumerate(ops)}
        skipping: dict[Card, list[Link]] = defaultdict(list)
        for link in self.tiling.links:
            source, target = self.cards[link.source], self.cards[link.target]
            if link.source not in row:
                start, end = (source.x, source.centre[1]), (target.x + OP_WIDTH, target.centre[1])
                self.curves[link] = _elbows(start, source.x - 11, end)
            elif row[link.target] == row[link.source] + 1:
                x = source.centre[0]
                start, end = (x, source.y + CARD_HEIGHT), (x, target.y)
                self.curves[link] = [start, end, start, end]
            else:
                skipping[link.source].append(link)

        def span(card: Card) -> range:
            return range(row[card], row[skipping[card][-1].target])

        lanes: list[set[int]] = [set() for _ in range(LANE_COUNT)]
        for card in sorted(skipping, key=lambda card: len(span(card))):  # Short ones go inside.
            lane = next((at for at, used in enumerate(lanes) if used.isdisjoint(span(card))), None)
            if lane is None:
                continue
            lanes[lane].update(span(card))
            start = (OPS_LEFT, self.cards[card].centre[1] + OFF_CENTRE)
            for link in skipping[card]:
                end = (OPS_LEFT, self.cards[link.target].centre[1] - OFF_CENTRE)
                self.curves[link] = _elbows(start, OPS_LEFT - FIRST_LANE - lane * LANE_GAP, end)


def _elbows(start: Point, lane: float, end: Point) -> list[Point]:
    """Leftwards from `start` to x = `lane`, down, and across to `end`, with round corners."""
    if start[1] == end[1]:
        return [start, end, start, end]
    back = TURN if end[0] > lane else -TURN
    corners = {1: (lane, start[1]), 3: (lane, end[1])}
    stops = [start, (lane + TURN, start[1]), (lane, start[1] + TURN), (lane, end[1] - TURN)]
    stops += [(lane + back, end[1]), end]
    curve = [start]
    for leg, (here, there) in enumerate(pairwise(stops)):
        curve += [corners.get(leg, here), corners.get(leg, here), there]
    return curve
