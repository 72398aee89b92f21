"""Smooth links between cards in neighbouring rows, where Graphviz would draw shallow slants."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

ELBOW_INSET = 28
LEAST_GUTTER, WIDE_GUTTER = 24, 100
OFF_CENTRE = 6
TURN = 12
ROUNDING = 2  # Cards that are meant to line up can be this far out.

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2


Rows = Mapping[float, list[Box]]  # The boxes whose centres are at each y.


def short_curve(source: Box, target: Box, rows: Rows) -> list[Point]:
    """A Bézier curve that misses the other cards."""
    side = 1 if source.centre[0] > target.centre[0] else -1
    near = source.centre[0] - side * source.width / 2  # The two sides that face each other.
    end = target.centre[0] + side * target.width / 2
    upper, lower = source.centre[1], target.centre[1]

    if side * (near - end) > LEAST_GUTTER:
        drop = near + side * ELBOW_INSET
        can_drop = _is_clear(rows, target, drop + side * LEAST_GUTTER / 2, end)
        can_cross = _is_clear(rows, source, near, end) and _is_clear(rows, target, near, end)
        if can_cross and not (can_drop and side * (near - end) > WIDE_GUTTER):
            # Out of one side and into the other, off centre so that such links do not seem joined.
            middle, out, into = (near + end) / 2, upper + OFF_CENTRE, lower - OFF_CENTRE
            turn_down, turn_in = (middle, out), (middle, into)
            halfway = (middle, (out + into) / 2)
            return [(near, out), turn_down, turn_down, halfway, turn_in, turn_in, (end, into)]
        if can_drop:  # Down, then in from the side.
            return [(drop, source.y + source.height), (drop, lower), (drop, lower), (end, lower)]
    return _downward(source, target)


def bus_curve(source: Box, bus: float, pile: Box, target: Box, rows: Rows) -> list[Point]:
    """A link out of the side of a card in `pile`, down the line x = `bus`, and on to `target`."""
    start = (min(max(bus, source.x), source.x + source.width), source.centre[1])
    corner, turned = (bus, start[1]), (bus, start[1] + TURN)
    foot = (bus, pile.y + pile.height)
    curve = [start, corner, corner, turned, turned, foot, foot]
    side, level = min(max(bus, target.x), target.x + target.width), target.centre[1]
    if abs(bus - side) >= TURN and _is_clear(rows, target, bus, side):
        return [*curve, (bus, level), (bus, level), (side, level)]
    end = min(max(bus, target.x + TURN), target.x + target.width - TURN)
    return [*curve, (bus, target.y), (end, foot[1]), (end, target.y)]


def return_curve(
    source: Box, target: Box, lane: float, boxes: Collection[Box], gap: float
) -> list[Point]:
    """A link from `source` up the line x = `lane` to `target`.

    It leaves and arrives at the cards' sides or, where another card is in the way, `gap` below the
    one and above the other.
    """

    def way_to_lane(box: Box, edge: float, level: float, lower: float) -> list[Point]:
        side, middle = min(max(lane, box.x), box.x + box.width), box.centre[1]
        row = [each for each in boxes if each.y <= middle <= each.y + each.height]
        if _is_clear({middle: row}, box, side, lane):
            return [(side, middle + lower), (lane, middle + lower)]
        x = side + math.copysign(ELBOW_INSET, side - lane)
        return [(x, edge), (x, level), (lane, level)]

    bottom = source.y + source.height
    out = way_to_lane(source, bottom, bottom + gap, 2 * OFF_CENTRE)  # Under any other link.
    return _rounded([*out, *reversed(way_to_lane(target, target.y, target.y - gap, -OFF_CENTRE))])


def _rounded(corners: list[Point]) -> list[Point]:
    """Bézier segments along straight lines, with round corners."""

    def towards(start: Point, end: Point) -> Point:
        part = min(0.5, TURN / (math.dist(start, end) or 1))
        return start[0] + part * (end[0] - start[0]), start[1] + part * (end[1] - start[1])

    curve = corners[:1]
    for (before, corner), (_, after) in pairwise(pairwise(corners)):
        enter = towards(corner, before)
        curve += [curve[-1], enter, enter, corner, corner, towards(corner, after)]
    return [*curve, curve[-1], curve[-1], corners[-1]]


def _is_clear(rows: Rows, owner: Box, start: float, end: float) -> bool:
    """Whether `owner`'s row has no other box between two values of x."""
    left, right = min(start, end) + ROUNDING, max(start, end) - ROUNDING
    others = (box for box in rows[owner.centre[1]] if box != owner)
    return not any(box.x < right and box.x + box.width > left for box in others)


def _downward(source: Box, target: Box) -> list[Point]:
    """A link that leaves and arrives vertically, each end leaning towards the other card."""
    start, end = source.centre[0], target.centre[0]
    lean = max(-0.36, min(0.36, (end - start) / (source.width + target.width)))
    start, end = start + lean * source.width, end - lean * target.width
    top, bottom = source.y + source.height, target.y
    bend = 0.8 * (bottom - top)
    return [(start, top), (start, top + bend), (end, bottom - bend), (end, bottom)]
