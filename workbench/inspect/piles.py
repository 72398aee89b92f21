"""Piles up the inputs that only one card uses, such as a model's weights, in a single column.

Side by side they would make the picture too wide to read. Graphviz sees a pile as one tall node.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from workbench.inspect.curves import Box
from workbench.inspect.folding import Card, Folded, Link

LEAST_PILE = 3
PILE_GAP = 8
BUS_WIDTH = 14  # Room on either side of a pile for the line that all its links join.


def pile_up(folded: Folded) -> tuple[Folded, dict[Link, list[Link]]]:
    """`folded` with each pile cut down to its first link and card, and the piles by that link."""
    uses = Counter(link.source for link in folded.links)
    private: dict[Card, list[Link]] = defaultdict(list)
    for link in folded.links:
        if link.source.kind in ("leaf", "repeat") and uses[link.source] == 1:
            private[link.target].append(link)
    piles = {links[0]: links for links in private.values() if len(links) >= LEAST_PILE}
    covered = {link.source for links in piles.values() for link in links[1:]}
    cards = [card for card in folded.cards if card not in covered]
    links = [link for link in folded.links if link.source not in covered]
    return Folded(cards, links, folded.ops_left_out), piles


def pile_size(widths: list[int], card_height: int) -> tuple[int, int]:
    return max(widths) + 2 * BUS_WIDTH, len(widths) * (card_height + PILE_GAP) - PILE_GAP


def spread(pile: Box, target: Box, card_height: int) -> tuple[list[Box], float]:
    """The places of a pile's cards, and the x of its bus, which is on the side of `target`."""
    on_left = target.centre[0] < pile.centre[0]
    tops = range(int(pile.y), int(pile.y + pile.height), card_height + PILE_GAP)
    boxes = [Box(pile.x + BUS_WIDTH, top, pile.width - 2 * BUS_WIDTH, card_height) for top in tops]
    return boxes, pile.x if on_left else pile.x + pile.width
