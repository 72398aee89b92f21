"""What the browser is sent of a traced graph. `static/cached.d.ts` describes the same data."""

from __future__ import annotations

from typing import Any
from xml.etree.ElementTree import SubElement, tostring

from workbench.graph.ir import Spec
from workbench.inspect.traced.drawing import draw_rows, new_svg
from workbench.inspect.traced.lifetimes import memory_chart
from workbench.inspect.traced.parts import Part
from workbench.inspect.traced.reports import code_listing, rewrite_steps, source_outline
from workbench.inspect.traced.rows import WIDTH, Rows
from workbench.inspect.traced.tiles import Tile

MAX_SOURCES = 4


def plan(part: Part) -> dict[str, Any]:
    """All that stays the same while the slider moves."""
    return {
        "rewrites": rewrite_steps(part),
        "memory": memory_chart(part),
        "code": code_listing(part),
        "phases": sorted({node.phase for node in part.nodes}, reverse=True),
        "isNative": bool(part.plan.runners),
    }


def picture(rows: Rows, op_count: int, position: int) -> dict[str, Any]:
    """Cards and links are listed in the order in which the SVG has them."""
    tiles = rows.tiling.tiles
    root = new_svg(WIDTH, rows.height)
    draw_rows(SubElement(root, "g", {"class": "wb-world"}), rows)
    return {
        "svg": tostring(root, encoding="unicode"),
        "width": WIDTH,
        "height": rows.height,
        "opCount": op_count,
        "position": position,
        "cards": [_card(tiles[card]) | {"box": box} for card, box in rows.cards.items()],
        "links": [[tiles[link.source].key, tiles[link.target].key] for link in rows.curves],
    }


def _card(tile: Tile) -> dict[str, Any]:
    node = tile.node
    return {
        "node": tile.key,
        "heading": tile.heading,
        "operands": tile.operands if node else None,
        "facts": [
            str(tile.spec.dtype or "?"),
            _shape(tile.spec),
            node.phase if node else tile.operands,
        ],
        "reads": tile.reads,
        "hasBody": bool(node and node.bodies),
        "sources": [source_outline(each) for each in node.sources[:MAX_SOURCES]] if node else [],
    }


def _shape(spec: Spec) -> str:
    """As Python writes it."""
    if spec.shape is None:
        return "unknown shape"
    return str(spec.shape).replace("None", "?") if spec.shape else "scalar"
