"""SVG and DOT for a graph, and for a cached op: its traced and optimised graphs side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Mapping, Sequence
from xml.etree.ElementTree import tostring

import graphviz

from workbench.cached.op import CachedOp
from workbench.core.errors import GraphError
from workbench.graph.ir import Graph
from workbench.inspect import dot
from workbench.inspect.folding import Folded
from workbench.inspect.labels import printable, shorten
from workbench.inspect.svg import FAINT_INK, FOOTER_LINE, PAPER, _add
from workbench.inspect.traced.drawing import draw_rows, new_svg, rows_of
from workbench.inspect.traced.names import Names, bytes_text, counted
from workbench.inspect.traced.parts import (
    PAGE_OPS,
    Part,
    latest_entry,
    op_of,
    parts_of_entry,
    why_no_graph,
)
from workbench.inspect.traced.reports import cache_lines
from workbench.inspect.traced.rows import MARGIN, OPS_LEFT, WIDTH, Rows
from workbench.inspect.traced.tiles import Tiling

MAX_SVG_OPS = 2_000
TITLE_HEIGHT = 24


def traced_svg(shown: object) -> str:
    if not isinstance(shown, Graph):
        return part_svg(_first_part(shown), op_of(shown))
    rows = rows_of(shown, shown.nodes[:MAX_SVG_OPS], Names(shown))
    notes = left_out(range(MAX_SVG_OPS), len(shown.nodes), [rows])
    return _side_by_side({_title(shown.name, len(shown.nodes)): rows}, notes)


def part_svg(part: Part, op: CachedOp | None, max_ops: int = MAX_SVG_OPS) -> str:
    """A part as traced and as optimised, with the plan's and the cache's figures beneath."""
    drawn = {node.id for node in part.nodes[:max_ops]}
    columns = {
        _title(label, len(part.nodes_in(graph))): rows_of(
            graph, [node for node in graph.nodes if node.id in drawn], part.names, part.result_count
        )
        for label, graph in (("Traced", part.plan.traced), ("Optimised", part.plan.graph))
    }
    before, _rewritten, after = part.peak_bytes
    notes = [
        f"{counted(len(part.rewrites), 'rewrite')}. "
        f"Peak memory: {bytes_text(before)} as traced, {bytes_text(after)} as planned.",
        *(cache_lines(op) if op else []),
        *left_out(range(max_ops), len(part.nodes), list(columns.values())),
    ]
    gone = drawn - {node.id for node in part.plan.graph.nodes}
    return _side_by_side(columns, ["Dashed ops were optimised away."] * bool(gone) + notes, gone)


def left_out(drawn: range, count: int, pictures: Sequence[Rows]) -> list[str]:
    """What is missing from pictures of the `drawn` ones among `count` traced ops."""
    notes = []
    if count > len(drawn):
        first, last = drawn.start + 1, min(count, drawn.stop)
        notes.append(f"Only ops {first:,} to {last:,} of the {count:,} traced are drawn.")
    if hidden := max(each.tiling.body_ops_left_out for each in pictures):
        notes.append(f"Open bodies show {PAGE_OPS} ops in all, which leaves out {hidden:,}.")
    if any(each.links_left_out for each in pictures):
        notes.append("Some long arrows are left out; each card names its operands.")
    return notes


def _side_by_side(
    columns: Mapping[str, Rows], notes: Sequence[str], gone: Container[int] = ()
) -> str:
    tiles = (tile for rows in columns.values() for tile in rows.tiling.tiles.values())
    if any(tile.node and tile.node.phase == "backward" for tile in tiles):
        notes = ["Orange ops are those of the backward pass.", *notes]
    width = WIDTH * len(columns)
    bottom = TITLE_HEIGHT + max(rows.height for rows in columns.values())
    lines = textwrap.wrap(" ".join(notes), width // 6)
    height = bottom + FOOTER_LINE * (len(lines) + 1)

    root = new_svg(width, height)
    _add(root, "rect", "", width=width, height=height, rx=6, fill=PAPER)
    for place, (title, rows) in enumerate(columns.items()):
        column = _add(root, "g", "", transform=f"translate({place * WIDTH},{TITLE_HEIGHT})")
        _add(column, "text", "", title, x=OPS_LEFT, y=0, font_size=13, font_weight="bold")
        draw_rows(column, rows, gone)
    for row, line in enumerate(lines, 1):
        _add(root, "text", "", line, x=MARGIN, y=bottom + FOOTER_LINE * row, fill=FAINT_INK)
    return tostring(root, encoding="unicode")


def write_traced(target: graphviz.Digraph, shown: object) -> None:
    """Every op and every arrow, however many."""
    if isinstance(shown, Graph):
        tiling = Tiling(Names(shown))
        tiling.add(shown, shown.nodes)
    else:
        part = _first_part(shown)
        tiling = Tiling(part.names)
        for title, graph in (("Traced", part.plan.traced), ("Optimised", part.plan.graph)):
            tiling.add(graph, graph.nodes, part.result_count, (tiling.new_frame(title),))
    labels = {
        card: dot._label("".join(tile.heading), tile.operands, f"{tile.spec} {tile.role}".strip())
        for card, tile in tiling.tiles.items()
    }
    folded = Folded(list(tiling.tiles), tiling.links + tiling.later_uses, 0)
    dot.write(target, folded, labels.__getitem__, lambda x: dot._label(x.name), lambda _: {})


def _first_part(shown: object) -> Part:
    op = op_of(shown)
    assert op is not None
    entry = latest_entry(op)
    if entry is None:
        raise GraphError(why_no_graph(op))
    return parts_of_entry(entry)[0]


def _title(label: str, count: int) -> str:
    return f"{shorten(printable(label), 40)} · {counted(count, 'op')}"
