"""Lists the pictures of a tape that a reader can reach, those that matter most first."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from workbench.inspect.window import ShownLoop, Viewpoint
from workbench_jupyter.drawing import Drawing

T = TypeVar("T")
FEW_CALLS = 3  # Up to this many are saved open in every combination, and more one at a time.


def reachable(
    starts: list[Viewpoint], draw: Callable[[Viewpoint], Drawing]
) -> Iterator[tuple[dict[str, int], Drawing]]:
    """Breadth first: each drawing, with the choices that lead to it."""
    asked: set[object] = set()
    drawn: set[object] = set()
    queue: deque[tuple[Iterable[Viewpoint], Drawing | None]] = deque([(starts, None)])
    while queue:
        viewpoints, before = queue.popleft()
        for viewpoint in viewpoints:
            question = frozenset(viewpoint.toggled), frozenset(viewpoint.iterations.items())
            if question in asked:
                continue
            asked.add(question)
            drawing = draw(viewpoint)
            at = choices(viewpoint, drawing)
            if frozenset(at.items()) not in drawn:
                drawn.add(frozenset(at.items()))
                yield at, drawing
                queue.append((_neighbours(viewpoint, drawing, before), drawing))


def choices(viewpoint: Viewpoint, drawing: Drawing) -> dict[str, int]:
    """`static/saved-tape.js` looks a picture up by these."""
    loops = {f"loop {key}": shown.current.number for key, shown in drawing.loops.items()}
    return {f"call {key}": 1 for key in viewpoint.toggled} | loops


def _neighbours(
    viewpoint: Viewpoint, drawing: Drawing, before: Drawing | None
) -> Iterator[Viewpoint]:
    """One click away. What the picture `before` offered too is not combined with it again."""
    calls = _calls(drawing)
    if before is not None and len(calls) > FEW_CALLS:
        calls = [key for key in calls if key not in _calls(before)]
    for key in calls:
        yield replace(viewpoint, toggled=viewpoint.toggled ^ {key})
    loops = list(drawing.loops.values())
    if before is not None and _was_scrubbed(drawing, before):
        offered = {shown.run for shown in before.loops.values()}
        loops = [shown for shown in loops if shown.run not in offered]
    for turn in zip_longest(*(_iterations(viewpoint, shown) for shown in loops)):
        yield from filter(None, turn)


def _was_scrubbed(drawing: Drawing, before: Drawing) -> bool:
    return any(
        key in before.loops and before.loops[key].current is not shown.current
        for key, shown in drawing.loops.items()
    )


def _calls(drawing: Drawing) -> list[int]:
    cards = drawing.data["picture"]["cards"] if drawing.svg else []
    keys = (key for card in cards for key in (card["call"], *card["frames"]))
    return [key for key in dict.fromkeys(keys) if key is not None]


def _iterations(viewpoint: Viewpoint, shown: ShownLoop) -> Iterator[Viewpoint]:
    for iteration in _coarse_to_fine(shown.run.iterations):
        yield viewpoint.at(shown.run.key, iteration.number)


def _coarse_to_fine(items: Sequence[T]) -> Iterator[T]:
    """The ends, then ever closer between them, so that stopping early leaves an even spread."""
    yield from (items[0], items[-1])
    gaps = deque([(0, len(items) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            middle = (low + high) // 2
            yield items[middle]
            gaps += [(low, middle), (middle, high)]
