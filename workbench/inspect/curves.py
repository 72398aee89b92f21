"""Smooth links between cards in neighbouring rows, where Graphviz would draw shallow slants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

ELBOW_INSET = 28
LEAST_GUTTER = 24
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


def short_curve(source: Box, target: Box, rows: Mapping[float, list[Box]]) -> list[Point]:
    """One cubic Bézier segment that misses the other cards. `rows` has the cards at each `y`."""
    side = 1 if source.centre[0] > target.centre[0] else -1
    near = source.centre[0] - side * source.width / 2  # The two sides that face each other.
    end = target.centre[0] + side * target.width / 2
    upper, lower = source.centre[1], target.centre[1]

    def is_clear(owner: Box, start: float) -> bool:
        left, right = min(start, end) + ROUNDING, max(start, end) - ROUNDING
        others = (box for box in rows[owner.y] if box != owner)
        return not any(box.x < right and box.x + box.width > left for box in others)

    if side * (near - end) > LEAST_GUTTER:
        if is_clear(source, near) and is_clear(target, near):  # From side to side.
            bend = 0.75 * (near - end)
            return [(near, upper), (near - bend, upper), (end + bend, lower), (end, lower)]
        drop = near + side * ELBOW_INSET
        if is_clear(target, drop + side * LEAST_GUTTER / 2):  # Down, then in from the side.
            return [(drop, source.y + source.height), (drop, lower), (drop, lower), (end, lower)]
    return _downward(source, target)


def _downward(source: Box, target: Box) -> list[Point]:
    """A link that leaves and arrives vertically, each end leaning towards the other card."""
    start, end = source.centre[0], target.centre[0]
    lean = max(-0.36, min(0.36, (end - start) / (source.width + target.width)))
    start, end = start + lean * source.width, end - lean * target.width
    top, bottom = source.y + source.height, target.y
    bend = 0.8 * (bottom - top)
    return [(start, top), (start, top + bend), (end, bottom - bend), (end, bottom)]
