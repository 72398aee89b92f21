"""What is sent ahead to the browser, so that it can hover, search and step on its own.

`static/types.d.ts` describes the same data from the other side.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any

from workbench.inspect.details import outline
from workbench.inspect.folding import Card
from workbench.inspect.labels import printable
from workbench.inspect.scene import Numbers, Scene
from workbench.inspect.svg import STRONGEST_TINT, WEAKEST_TINT, arrow
from workbench.inspect.window import ShownLoop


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
                "nodes": []
                if card.kind in ("repeat", "carried")
                else [node.id for node in card.nodes],
                "kind": "cached" if scene.captions[card].tag == "cached" else card.kind,
                "call": card.call.key if card.call else None,
                "frames": [frame.key for frame in card.frames if frame.kind == "call"],
                "op": card.node.op,
                "loops": [frame.key for frame in card.frames if frame.kind == "loop"],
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
        "loops": [_loop(loop) for loop in scene.window.loops.values() if loop.in_focus],
        **numbers(scene),
        "tints": [WEAKEST_TINT, STRONGEST_TINT],
    }


def numbers(read: Numbers) -> dict[str, Any]:
    return {
        "readings": {"value": read.values, "gradient": read.gradients},
        "scales": {"value": read.value_scale, "gradient": read.gradient_scale},
    }


def packed(scenes: Iterable[dict[str, Any]]) -> str:
    """One to a line, compressed. A loop's scenes are so alike that several cost little more."""
    return base64.b64encode(zlib.compress("\n".join(map(json.dumps, scenes)).encode())).decode()


def _loop(shown: ShownLoop) -> dict[str, Any]:
    run = shown.run
    # At first the view selects a state of the current iteration, or else its last op.
    ops = [each.node for alike in shown.ops.values() for each in alike]
    current = [node for node in ops if run.loop.iteration_of(node) == shown.current.number]
    current.sort(key=lambda node: node.id)
    parts = [part for _, part in shown.arrivals.values()]
    # Several ops may have a state's name, and the last of them is the one that is handed on.
    states = (node for part in parts for node in current[::-1] if run.alike(node, part))
    state = next(states, current[-1] if current else None)
    return {
        "key": run.key,
        "run": run.iterations[0].nodes[0].order,
        "header": printable(run.loop.header),
        "inferred": run.loop.inferred,
        "length": len(run.loop),
        "first": run.iterations[0].number,
        "last": run.iterations[-1].number,
        "current": shown.current.number,
        "span": len(shown.iterations),
        "depth": shown.depth,
        "carriesArray": any(part.shape for part in parts),
        "state": state.id if state else None,
    }


def _search_words(card: Card, title: str) -> str:
    """A closed call is found by anything inside it."""
    words = dict.fromkeys([title])
    open_calls = sum(frame.kind == "call" for frame in card.frames)
    for node in card.nodes:
        inner_calls = (call.name for call in node.calls[open_calls:]) if card.call else ()
        words.update(dict.fromkeys([node.name or "", node.op, *inner_calls]))
    return "\n".join(words).lower()
