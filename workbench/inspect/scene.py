"""Gathers all that a picture of a graph needs: what is in it, where, and with what numbers."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from workbench.inspect.folding import Card, Frame, fold
from workbench.inspect.graphviz_process import PROCESS, LayoutError
from workbench.inspect.labels import card_heading, printable, shape_text, shorten
from workbench.inspect.layout import Layout, lay_out
from workbench.inspect.subject import Subject
from workbench.inspect.summaries import Reading, colour_scale, readings_of

MAX_CARDS = 500
MAX_CARDS_WITH_INPUTS = 2_000
MAX_NODES = 50_000

# Titles are set in a monospaced font, so their widths are known without measuring.
CHARACTER_WIDTH = 7.25
SMALL_CHARACTER_WIDTH = 6.2
PADDING = 9
TOGGLE_WIDTH = 20
MAX_NAME, MAX_TITLE, MAX_SHAPE = 18, 32, 16
# Widths leave room for any numbers, so that new numbers never need a new layout.
SCALAR_WIDTH, ARRAY_WIDTH = 150, 196


class Caption(NamedTuple):
    """The first line of a card."""

    heading: tuple[str, str]  # In full. `name` and `rest` are its two parts, cut to fit.
    name: str
    rest: str
    shape: str
    width: int


@dataclass(frozen=True)
class Scene:
    layout: Layout
    captions: dict[Card, Caption]
    values: dict[int, Reading]  # By node id, like the gradients.
    gradients: dict[int, Reading]
    notices: list[str]

    @property
    def value_scale(self) -> tuple[int, int] | None:
        return colour_scale(self.values.values())

    @property
    def gradient_scale(self) -> tuple[int, int] | None:
        return colour_scale(self.gradients.values())


def build_scene(subject: Subject, *, toggled: Container[int] = (), open_all: bool = False) -> Scene:
    """Fold, summarise and lay out `subject`. The options are those of `fold`."""
    PROCESS.start()
    nodes = subject.nodes[-MAX_NODES:]
    folded = fold(nodes, toggled=toggled, open_all=open_all, max_cards=MAX_CARDS)
    if len(folded.cards) > MAX_CARDS_WITH_INPUTS:
        raise LayoutError(
            f"With their inputs, these ops need {len(folded.cards):,} cards, and a picture holds "
            f"up to {MAX_CARDS_WITH_INPUTS:,}. Keep many small variables in one array, or show "
            "only what leads to one array with wb.show(array)."
        )
    captions = {card: _caption(card) for card in folded.cards}
    values, gradients = {}, {}
    for node in {card.node.id: card.node for card in folded.cards}.values():
        values[node.id], gradient = readings_of(node)
        if gradient is not None:
            gradients[node.id] = gradient

    notices = [subject.tape.notice] if subject.tape.notice else []
    if not nodes and not notices:
        notices.append("Nothing to draw yet. Ops on a wb.variable appear here once recorded.")
    if folded.ops_left_out or len(nodes) < len(subject.nodes):
        notices.append(
            f"Only the end of this graph of {len(subject.nodes):,} nodes is drawn: a picture holds "
            f"up to {MAX_CARDS:,} ops or boxes, standing for up to {MAX_NODES:,} nodes. Calls to "
            "your functions fold into boxes, and wb.show(array) draws what leads to one array."
        )
    layout = lay_out(folded, lambda card: captions[card].width, _frame_width)
    return Scene(layout, captions, values, gradients, notices)


def frame_title(frame: Frame) -> str:
    return shorten(printable(frame.name), MAX_TITLE) + "()"


def _frame_width(frame: Frame) -> int:
    return math.ceil(_columns(frame_title(frame)) * CHARACTER_WIDTH) + TOGGLE_WIDTH


def _caption(card: Card) -> Caption:
    name, rest = heading = card_heading(card)
    name = shorten(name, MAX_NAME if rest else MAX_TITLE)
    rest = shorten(rest, MAX_TITLE - len(name))
    shape = shorten(shape_text(card.node.shape), MAX_SHAPE)
    width = _columns(name + rest) * CHARACTER_WIDTH + 2 * PADDING
    width += (len(shape) + 1) * SMALL_CHARACTER_WIDTH if shape else 0
    width += TOGGLE_WIDTH if card.call else 0
    least = SCALAR_WIDTH if math.prod(card.node.shape) == 1 else ARRAY_WIDTH
    return Caption(heading, name, rest, shape, 2 * math.ceil(max(width, least) / 2))


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
