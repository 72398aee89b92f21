"""What is sent ahead to the browser, so that it can hover, search and step on its own.

`static/types.d.ts` describes the same data from the other side.
"""

from __future__ import annotations

from typing import Any

from workbench.inspect.details import outline
from workbench.inspect.folding import Card
from workbench.inspect.scene import Scene
from workbench.inspect.svg import STRONGEST_TINT, WEAKEST_TINT, arrow


def picture(scene: Scene, svg: str) -> dict[str, Any]:
    """Cards and links are listed in the order in which `svg` has them."""
    layout = scene.layout
    return {
        "svg": svg,
        "width": layout.width,
        "height": layout.height,
        "cards": [
            {
                "node": card.node.id,
                "nodes": [] if card.kind == "repeat" else [node.id for node in card.nodes],
                "call": card.call.id if card.call else None,
                "frames": [frame.id for frame in card.frames],
                "heading": scene.captions[card].heading,
                "words": _search_words(card, "".join(scene.captions[card].heading)),
                "outline": outline(card.node),
                "box": box,
            }
            for card, box in layout.cards.items()
        ],
        "links": [
            {"uses": link.uses, "forward": arrow(curve), "backward": arrow(curve[::-1])}
            for link, curve in layout.curves.items()
        ],
        "readings": {"value": scene.values, "gradient": scene.gradients},
        "scales": {"value": scene.value_scale, "gradient": scene.gradient_scale},
        "tints": [WEAKEST_TINT, STRONGEST_TINT],
    }


def _search_words(card: Card, title: str) -> str:
    """A closed call is found by anything inside it."""
    words = dict.fromkeys([title])
    for node in card.nodes:
        inner_calls = (call.name for call in node.calls[len(card.frames) :] if card.call)
        words.update(dict.fromkeys([node.name or "", node.op, *inner_calls]))
    return "\n".join(words).lower()
