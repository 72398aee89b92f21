"""Draws a traced graph as SVG, in the style and with the classes of a tape's picture."""

from __future__ import annotations

from collections.abc import Container, Sequence
from xml.etree.ElementTree import Element

from workbench.graph.ir import Graph, GraphNode
from workbench.inspect import svg
from workbench.inspect.curves import Box
from workbench.inspect.folding import Frame
from workbench.inspect.labels import shorten
from workbench.inspect.scene import MAX_SHAPE, PADDING, TOGGLE_WIDTH
from workbench.inspect.svg import FAINT_INK, LINE, MONOSPACE, PAPER, _add, _draw_toggle
from workbench.inspect.traced.names import Names, sizes
from workbench.inspect.traced.parts import PAGE_OPS
from workbench.inspect.traced.rows import Rows
from workbench.inspect.traced.tiles import Tile, Tiling

FONT_SIZE, CHARACTER_WIDTH, DIGIT_WIDTH, BASELINE = 11.5, 6.95, 5.7, 16
MAX_FRAME_TITLE = 24
PHASE_TINTS = {"forward": (svg.TINTS["value"], 0.1), "backward": (svg.TINTS["gradient"], 0.18)}
REGION_INK, REGION_FILL = "#7543be", "#f6f2fd"


def rows_of(
    graph: Graph,
    nodes: Sequence[GraphNode],
    names: Names,
    result_count: int | None = None,
    opened: Container[int] | None = None,
) -> Rows:
    """Lay out some of a graph's nodes. The last two options are those of `Tiling`."""
    tiling = Tiling(names, opened, body_room=PAGE_OPS)
    tiling.add(graph, nodes, result_count)
    return Rows(tiling)


def new_svg(width: float, height: float) -> Element:
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg._set(root, width=width, height=height, font_family=svg.SANS_SERIF, font_size=11)
    root.set("fill", svg.INK)
    return root


def draw_rows(parent: Element, rows: Rows, gone: Container[int] = ()) -> None:
    """`gone` has the ids of ops that were optimised away. The live view marks those itself."""
    for frame, box in rows.frames.items():
        _draw_frame(parent, frame, box, frame in rows.tiling.regions)
    links = _add(parent, "g", "wb-links", fill="none", stroke=LINE, stroke_width=1.25)
    for curve in rows.curves.values():
        _add(links, "path", "wb-link", d=svg.arrow(curve))
    for card, box in rows.cards.items():
        tile = rows.tiling.tiles[card]
        _draw_tile(parent, tile, box, tile.key in gone)


def _draw_frame(parent: Element, frame: Frame, box: Box, is_region: bool) -> None:
    classes = "wb-frame wb-region" if is_region else "wb-frame"
    ink, fill = (REGION_INK, REGION_FILL) if is_region else (FAINT_INK, svg.FRAME)
    group = _add(parent, "g", classes, transform=f"translate({box.x},{box.y})")
    _add(group, "rect", "", width=box.width, height=box.height, rx=9, fill=fill, stroke=LINE)
    title = shorten(frame.name, MAX_FRAME_TITLE)
    _add(group, "text", "", title, x=PADDING, y=14, fill=ink, font_size=10.5)


def _draw_tile(parent: Element, tile: Tile, box: Box, is_gone: bool) -> None:
    node = tile.node
    classes = f"wb-card wb-{node.phase if node else 'leaf'}"
    group = _add(parent, "g", classes, transform=f"translate({box.x},{box.y})")
    outline = {"width": box.width, "height": box.height, "rx": 5 if node else box.height / 2}
    face = _add(group, "rect", "wb-body wb-face", fill=PAPER, stroke=LINE, **outline)
    left, right = PADDING, box.width - PADDING
    if is_gone:
        face.set("stroke-dasharray", "4 3")
    elif node:
        tint, strength = PHASE_TINTS[node.phase]
        _add(group, "rect", "wb-tint", fill=tint, fill_opacity=strength, **outline)
    if node and node.bodies:
        _draw_toggle(group, node.id, "M4,7h6" if tile.is_open else "M4,7h6M7,4v6")
        left += TOGGLE_WIDTH

    name, op = tile.heading
    shape = shorten("×".join(sizes(tile.spec)), MAX_SHAPE)
    room = int((right - left - DIGIT_WIDTH * (len(shape) + 0.5)) / CHARACTER_WIDTH)
    if not node and len(name) > room:  # An input's name matters more than its shape.
        shape, room = "", int((right - left) / CHARACTER_WIDTH)
    text = shorten(f"{name}{op}({tile.operands})" if node else name, room)
    written = text[: len(name)].partition("%")[0]  # The user wrote `h`, and `%3` tells it apart.
    title = _add(group, "text", "wb-title", x=left, y=BASELINE)
    svg._set(title, font_family=MONOSPACE, font_size=FONT_SIZE)
    _add(title, "tspan", "", written, font_weight="bold")
    number = _add(title, "tspan", "", text[len(written) : len(name)], fill_opacity=0.7)
    number.tail = text[len(name) : len(name + op)]
    _add(title, "tspan", "", text[len(name + op) :], fill_opacity=0.7)
    _add(group, "text", "wb-shape", shape, x=right, y=BASELINE, text_anchor="end", font_size=10)
    if tile.role and node:
        _add(group, "text", "wb-role", f"→ {tile.role}", x=box.width + 12, y=BASELINE)
