"""Gathers all that a picture of a graph needs: what is in it, where, and with what numbers."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from workbench.inspect.folding import Card, Frame, fold
from workbench.inspect.graphviz_process import PROCESS, LayoutError
from workbench.inspect.labels import card_heading, printable, shape_text, shorten
from workbench.inspect.layout import Layout, lay_out
from workbench.inspect.nodes import TapeNode
from workbench.inspect.origins import origin_of
from workbench.inspect.structure import Structure
from workbench.inspect.subject import Subject
from workbench.inspect.summaries import Reading, colour_scale
from workbench.inspect.window import MAX_OPS, Viewpoint, Window

MAX_CARDS = 500
MAX_CARDS_WITH_INPUTS = 2_000

# Titles are set in a monospaced font, so their widths are known without measuring.
CHARACTER_WIDTH = 7.25
SMALL_CHARACTER_WIDTH = 6.2
PADDING = 9
TOGGLE_WIDTH = 20
MAX_NAME, MAX_TITLE, MAX_SHAPE = 18, 32, 16
MAX_HEADER = 44
NOTE_WIDTH = 100  # Room for any iteration's number.
# Widths leave room for any numbers, so that new numbers never need a new layout.
SCALAR_WIDTH, ARRAY_WIDTH = 150, 196


class Caption(NamedTuple):
    """The first line of a card."""

    heading: tuple[str, str]  # In full. `name` and `rest` are its two parts, cut to fit.
    name: str
    rest: str
    shape: str
    width: int
    tag: str  # What sets it apart, such as "Function" or "shared".


@dataclass(frozen=True)
class Numbers:
    values: dict[int, Reading]  # By node id, like the gradients.
    gradients: dict[int, Reading]
    value_scale: tuple[int, int] | None
    gradient_scale: tuple[int, int] | None


@dataclass(frozen=True)
class Scene(Numbers):
    layout: Layout
    captions: dict[Card, Caption]
    notices: list[str]
    window: Window


def read_numbers(structure: Structure, nodes: Iterable[TapeNode]) -> Numbers:
    values, gradients = {}, {}
    nodes = list(nodes)
    for node, (value, gradient) in zip(nodes, structure.readings(nodes), strict=True):
        values[node.id] = value
        if gradient is not None:
            gradients[node.id] = gradient
    return Numbers(
        values,
        gradients,
        colour_scale([*values.values(), *(value for value, _ in structure.samples)]),
        colour_scale([*gradients.values(), *(gradient for _, gradient in structure.samples)]),
    )


def build_scene(subject: Subject, viewpoint: Viewpoint | None = None) -> Scene:
    """Fold, summarise and lay out `subject`."""
    PROCESS.start()
    window = Window(subject.structure, viewpoint or Viewpoint())
    folded = fold(window, MAX_CARDS)
    if len(folded.cards) > MAX_CARDS_WITH_INPUTS:
        raise LayoutError(
            f"With their inputs, these ops need {len(folded.cards):,} cards, and a picture holds "
            f"up to {MAX_CARDS_WITH_INPUTS:,}. Keep many small variables in one array, or show "
            "only what leads to one array with wb.show(array)."
        )
    captions = {card: _caption(card, _tag(card, window)) for card in folded.cards}
    numbers = read_numbers(subject.structure, (card.node for card in folded.cards))

    notices = [subject.tape.notice] if subject.tape.notice else []
    if not subject.nodes and not notices:
        notices.append("Nothing to draw yet. Ops on a wb.variable appear here once recorded.")
    if folded.ops_left_out or window.is_cut:
        notices.append(
            f"Only the end of this graph of {len(subject.nodes):,} nodes is drawn: a picture holds "
            f"up to {MAX_CARDS:,} ops or boxes, standing for up to {MAX_OPS:,} nodes. Loops and "
            "calls to your functions fold, and wb.show(array) draws what leads to one array."
        )
    layout = lay_out(folded, lambda card: captions[card].width, _frame_width)
    return Scene(**vars(numbers), layout=layout, captions=captions, notices=notices, window=window)


def frame_title(frame: Frame) -> str:
    if frame.kind == "call":
        return shorten(printable(frame.name), MAX_TITLE) + "()"
    header, times, count = printable(frame.name).rpartition("  ×")
    return shorten(header, MAX_HEADER) + times + count


def _frame_width(frame: Frame) -> int:
    if frame.kind == "iteration":
        return NOTE_WIDTH
    title = math.ceil(_columns(frame_title(frame)) * CHARACTER_WIDTH) + TOGGLE_WIDTH
    return title + (NOTE_WIDTH if frame.note else 0)


def _tag(card: Card, window: Window) -> str:
    if card.kind == "op":
        return origin_of(card.node)
    loops = (loop for loop in window.loops.values() if loop.frame in card.frames)
    shared = card.kind == "leaf" and any(card.node.id in loop.run.shared for loop in loops)
    return "shared" if shared else ""


def _caption(card: Card, tag: str) -> Caption:
    name, rest = heading = card_heading(card)
    name = shorten(name, MAX_NAME if rest else MAX_TITLE)
    rest = shorten(rest, MAX_TITLE - len(name))
    shape = shorten(shape_text(card.node.shape), MAX_SHAPE)
    width = _columns(name + rest) * CHARACTER_WIDTH + 2 * PADDING
    width += (len(shape) + 1) * SMALL_CHARACTER_WIDTH if shape else 0
    width += TOGGLE_WIDTH if card.call or tag == "cached" else 0
    least = SCALAR_WIDTH if math.prod(card.node.shape) == 1 else ARRAY_WIDTH
    return Caption(heading, name, rest, shape, 2 * math.ceil(max(width, least) / 2), tag)


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
