"""Turns the ops that are shown into the cards, frames and links that a picture has.

A call to one of the user's functions is a single card while it is closed, and a frame around its
ops while it is open. A loop is a frame around one iteration, or around a few.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from workbench.inspect.nodes import TapeNode
from workbench.inspect.structure import is_leaf
from workbench.inspect.window import Frame as Frame
from workbench.inspect.window import Shown, Use, Window

# Long edges make Graphviz very slow and pictures unreadable. So a much used leaf is repeated beside
# each use, and so is any result that is used again far below its first use.
MAX_SHARED_USES = 3
MAX_LINK_ROWS = 10


@dataclass(eq=False)
class Card:
    """One box in the picture. It shows the value and gradient of its last node."""

    kind: Literal["op", "leaf", "call", "repeat", "carried"]
    nodes: list[TapeNode]
    frames: tuple[Frame, ...]  # The open calls and loops around it, outermost first.
    call: Frame | None = None  # The closed call that it stands for.
    arrival: str = ""  # Where a carried value comes from.

    @property
    def node(self) -> TapeNode:
        return self.nodes[-1]


@dataclass(eq=False)
class Link:
    """An arrow. Between closed calls, one can stand for several (input, consumer) id pairs."""

    source: Card
    target: Card
    uses: list[tuple[int, int]] = field(default_factory=list)
    elsewhere: bool = False  # It holds for another iteration than the one that is drawn.
    loop: Frame | None = None  # The loop whose next iteration it leads to.


@dataclass(frozen=True)
class Folded:
    cards: list[Card]
    links: list[Link]
    ops_left_out: int
    returns: list[Link] = field(default_factory=list)  # These alone point upwards.


def fold(window: Window, max_cards: int | None = None) -> Folded:
    """Only the last `max_cards` ops and closed calls are kept."""
    members: dict[Card, list[Shown]] = {}
    closed: dict[Frame, Card] = {}
    for shown in window.shown:
        if shown.closed is None:
            kind: Literal["carried", "op"] = "carried" if shown.arrival else "op"
            card = Card(kind, [], shown.frames, arrival=shown.arrival)
        else:
            card = closed.setdefault(shown.closed, Card("call", [], shown.frames, shown.closed))
        card.nodes.append(shown.node)
        members[card] = members.pop(card, [])  # A call comes after all that is carried into it.
        members[card].append(shown)

    cards = list(members)
    cut = 0 if max_cards is None else max(0, len(cards) - max_cards)
    home = {shown: card for card in cards[cut:] for shown in members[card]}
    links = _without_inner_parameters(_links(home))
    unused = [Card("leaf", [node], ()) for node in window.structure.unused]
    feeding: dict[Card, list[Card]] = defaultdict(list)
    for link in links:
        feeding[link.target].append(link.source)
    ordered = dict.fromkeys(each for card in cards[cut:] for each in (*feeding[card], card))
    left_out = sum(len(card.nodes) for card in cards[:cut])
    return Folded([*unused, *ordered], links, left_out, _returns(window, home, links))


def _links(home: dict[Shown, Card]) -> list[Link]:
    """Link cards to their inputs, making a card for each input that has none within reach."""
    uses: dict[Shown | TapeNode, dict[Card, list[tuple[Use, int]]]] = {}
    rows_below = dict.fromkeys(home.values(), 0)  # The longest path from each card to the bottom.
    for shown, card in reversed(home.items()):
        for use in shown.uses:
            origin = home.get(use.source) if isinstance(use.source, Shown) else None
            if origin is not card:
                uses.setdefault(use.source, {}).setdefault(card, []).append((use, shown.node.id))
                if origin is not None:
                    rows_below[origin] = max(rows_below[origin], rows_below[card] + 1)

    links: dict[tuple[Card, Card], Link] = {}
    for source, consumers in uses.items():
        node, shared = (
            (source.node, home.get(source)) if isinstance(source, Shown) else (source, None)
        )
        beside: Literal["leaf", "repeat"] = "leaf" if is_leaf(node) else "repeat"
        highest = max(consumers, key=rows_below.__getitem__)
        if shared is None and len(consumers) <= MAX_SHARED_USES and not _unrolled(list(consumers)):
            frames = _common_frames(list(consumers))
            # A loop's first state is made before the loop.
            shared = Card(beside, [node], frames[:-1] if highest.kind == "carried" else frames)
        for card, pairs in consumers.items():
            near = rows_below[highest] - rows_below[card] <= MAX_LINK_ROWS
            origin = shared if shared and near else Card(beside, [node], card.frames)
            link = links.setdefault((origin, card), Link(origin, card, elsewhere=True))
            link.uses += [(use.node_id, consumer) for use, consumer in pairs]
            link.elsewhere &= all(use.elsewhere for use, _ in pairs)

    return list(links.values())


def _without_inner_parameters(links: list[Link]) -> list[Link]:
    """The parameters that only one closed call reads join that call's card."""
    readers = Counter(link.source.node for link in links)
    kept = []
    for link in links:
        node = link.source.node
        if link.target.call and readers[node] == 1 and node.is_parameter:
            link.target.nodes.insert(0, node)
        else:
            kept.append(link)
    return kept


def _returns(window: Window, home: dict[Shown, Card], links: list[Link]) -> list[Link]:
    returns: dict[tuple[Card, Card], Link] = {}
    for loop in window.loops.values():
        for start, end in loop.returns():
            if start in home and end in home:
                source, target = home[start], home[end]
                # The gradient goes round once it has reached the carried value.
                onward = [link for link in links if link.source is target and end.arrival]
                uses = [use for link in onward for use in link.uses]
                returns[source, target] = Link(source, target, uses, loop=loop.frame)
    return list(returns.values())


def _unrolled(cards: list[Card]) -> bool:
    """Whether the cards are in several iterations, each of which should have the same shape."""
    return len({tuple(f for f in card.frames if f.kind == "iteration") for card in cards}) > 1


def _common_frames(cards: list[Card]) -> tuple[Frame, ...]:
    levels = zip(*(card.frames for card in cards), strict=False)
    return tuple(level[0] for level in levels if len(set(level)) == 1)
