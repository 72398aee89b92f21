"""Turns recorded nodes into the cards, frames and links that a picture has.

A call to one of the user's functions is a single card while it is closed, and a frame around its
ops while it is open.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Literal

from workbench.inspect.nodes import TapeNode

# Long edges make Graphviz very slow and pictures unreadable. So a much used leaf is repeated beside
# each use, and so is any result that is used again far below its first use.
MAX_SHARED_USES = 3
MAX_LINK_ROWS = 10


@dataclass(frozen=True)
class Frame:
    """One call to a user's function."""

    id: int
    name: str


@dataclass(eq=False)
class Card:
    """One box in the picture. It shows the value and gradient of its last node."""

    kind: Literal["op", "leaf", "call", "repeat"]
    nodes: list[TapeNode]
    frames: tuple[Frame, ...]  # The open calls around it, outermost first.
    call: Frame | None = None  # The closed call that it stands for.

    @property
    def node(self) -> TapeNode:
        return self.nodes[-1]


@dataclass(eq=False)
class Link:
    """An arrow. Between closed calls, one can stand for several (input, consumer) id pairs."""

    source: Card
    target: Card
    uses: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Folded:
    cards: list[Card]
    links: list[Link]
    ops_left_out: int


def fold(
    nodes: Sequence[TapeNode],
    *,
    toggled: Container[int] = (),
    open_all: bool = False,
    max_cards: int | None = None,
) -> Folded:
    """Fold `nodes`, given in execution order.

    A call is closed unless it holds every op, or `open_all` is set. `toggled` has the ids of calls
    to treat the other way. Only the last `max_cards` ops and closed calls are kept.
    """
    ops = [node for node in nodes if not is_leaf(node)]
    outermost = {call.id for call in ops[0].calls} if ops else set()
    outermost.intersection_update(call.id for node in ops[-1:] for call in node.calls)

    cards: list[Card] = []
    closed: dict[int, Card] = {}
    for node in ops:
        frames: list[Frame] = []
        for call in node.calls:
            if (open_all or call.id in outermost) != (call.id in toggled):
                frames.append(Frame(call.id, call.name))
                continue
            if call.id not in closed:
                closed[call.id] = Card("call", [], tuple(frames), Frame(call.id, call.name))
                cards.append(closed[call.id])
            closed[call.id].nodes.append(node)
            break
        else:
            cards.append(Card("op", [node], tuple(frames)))

    cut = 0 if max_cards is None else max(0, len(cards) - max_cards)
    links = _links(cards[cut:])
    used = {source.id for node in ops for source in node.inputs}
    unused = [Card("leaf", [node], ()) for node in nodes if is_leaf(node) and node.id not in used]
    feeding: dict[Card, list[Card]] = defaultdict(list)
    for link in links:
        feeding[link.target].append(link.source)
    ordered = dict.fromkeys(each for card in cards[cut:] for each in (*feeding[card], card))
    return Folded([*unused, *ordered], links, sum(len(card.nodes) for card in cards[:cut]))


def is_leaf(node: TapeNode) -> bool:
    return node.op in ("variable", "constant")


def _links(cards: list[Card]) -> list[Link]:
    """Link `cards` to their inputs, making a card for each input that has none within reach."""
    home = {node.id: card for card in cards for node in card.nodes}
    sources: dict[int, TapeNode] = {}
    uses: dict[int, dict[Card, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    rows_below = dict.fromkeys(cards, 0)  # The longest path from each card to the bottom.
    for card in reversed(cards):
        for node in card.nodes:
            for source in node.inputs:
                origin = home.get(source.id)
                if origin is not card:
                    sources[source.id] = source
                    uses[source.id][card].append((source.id, node.id))
                    if origin is not None:
                        rows_below[origin] = max(rows_below[origin], rows_below[card] + 1)

    links: dict[tuple[Card, Card], Link] = {}
    for source_id, consumers in uses.items():
        source = sources[source_id]
        beside: Literal["leaf", "repeat"] = "leaf" if is_leaf(source) else "repeat"
        highest = max(consumers, key=rows_below.__getitem__)
        shared = home.get(source_id)
        if shared is None and len(consumers) <= MAX_SHARED_USES:
            shared = Card(beside, [source], _common_frames(list(consumers)))
        for card, pairs in consumers.items():
            near = rows_below[highest] - rows_below[card] <= MAX_LINK_ROWS
            origin = shared if shared and near else Card(beside, [source], card.frames)
            links.setdefault((origin, card), Link(origin, card)).uses.extend(pairs)

    return list(links.values())


def _common_frames(cards: list[Card]) -> tuple[Frame, ...]:
    levels = zip(*(card.frames for card in cards), strict=False)
    return tuple(level[0] for level in levels if len(set(level)) == 1)
