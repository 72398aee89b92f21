"""Describes a plan's rewrites and code, and a cached op's entries, as plain data."""

from __future__ import annotations

from typing import Any

from workbench.cached.buffers import is_native
from workbench.cached.entry import Entry
from workbench.cached.op import CachedOp
from workbench.cached.reasons import describe
from workbench.cached.signature import Same
from workbench.core.sites import Source
from workbench.graph.ir import GraphNode
from workbench.inspect.labels import printable, shorten
from workbench.inspect.traced.names import bytes_text, counted
from workbench.inspect.traced.parts import Part, entries_of

MAX_CODE_LINES = 1_000
MAX_REASONS = 50
MAX_TEXT = 200


def rewrite_steps(part: Part) -> list[dict[str, Any]]:
    """For each rewrite: the nodes that it met, what it did to them, and what stands in for them."""
    traced, names = part.plan.traced, part.names
    keys = {symbol: node.id for node in traced.nodes for symbol in node.outputs}
    keys.update({symbol: names.key_of_input(symbol) for symbol in traced.inputs})
    steps = []
    for _place, rewrite in part.rewrites:
        before = rewrite.before
        met = names.statement(before[0]) if len(before) == 1 else counted(len(before), "op")
        if rewrite.rule == "fusion":
            effect, outcome = "fused", f"one region of {len(before):,}"
        elif rewrite.after:
            effect, outcome = "changed", names.statement(rewrite.after[0])
        elif rewrite.replaced:
            effect, outcome = "replaced", ", ".join(map(names, rewrite.replaced.values()))
        else:
            effect, outcome = "removed", "nothing"
        steps.append(
            {
                "rule": rewrite.rule,
                "explanation": rewrite.explanation,
                "effect": effect,
                "met": shorten(met, MAX_TEXT),
                "outcome": shorten(outcome, MAX_TEXT),
                "nodes": [node.id for node in before if node.id in part.page_of],
                "heirs": [keys[symbol] for symbol in rewrite.replaced.values() if symbol in keys],
            }
        )
    return steps


def code_listing(part: Part) -> dict[str, Any]:
    """The generated source. Its names are only numbers, so each op's line gets its meaning."""
    lines = part.plan.source.splitlines()
    rows = [
        {
            "text": shorten(text, MAX_TEXT),
            **_meaning(part.plan.lines.get(number), part),
        }
        for number, text in enumerate(lines[:MAX_CODE_LINES], 1)
    ]
    return {"lines": rows, "leftOut": len(lines) - len(rows)}


def _meaning(node: GraphNode | None, part: Part) -> dict[str, Any]:
    if node is None:
        return {"node": None, "meaning": ""}
    if is_native(node):
        inside = node.primitive.graph.nodes  # type: ignore[attr-defined]
        return {"node": inside[0].id, "meaning": f"{counted(len(inside), 'op')} in machine code"}
    return {"node": node.id, "meaning": shorten(part.names.statement(node), MAX_TEXT)}


def source_outline(source: Source) -> dict[str, Any]:
    return {"label": source.label, "text": source.text, "span": source.span}


def cache_lines(op: CachedOp) -> list[str]:
    info = op.cache_info()
    counts = f"{counted(info.hits, 'hit')}, {counted(info.misses, 'miss', 'misses')}."
    return [counts, *[f"Last miss: {printable(reason)}." for reason in info.reasons[-1:]]]


def cache_report(op: CachedOp, shown: Entry | None) -> dict[str, Any]:
    """Comparisons by content are timed now, for the `shown` entry."""
    info = op.cache_info()
    # The first run warms the processor's caches, as a loop of calls would.
    costs = [shown.guards.content_costs() for _ in range(2)][-1] if shown else []
    return {
        "hits": info.hits,
        "misses": info.misses,
        "reasons": info.reasons[-MAX_REASONS:],
        "reasonCount": len(info.reasons),
        "entries": [
            {
                "id": id(entry),
                "shown": entry is shown,
                "arguments": _arguments(signature, entry),
                "stale": entry.guards.first_change(),
                "ops": len(entry.graph.nodes),
                "guards": len(entry.guards),
                "hits": entry.hits,
            }
            for signature, entry in entries_of(op)
        ],
        "comparisons": [
            {"path": path, "size": bytes_text(size), "microseconds": seconds * 1e6}
            for path, size, seconds in sorted(costs, key=lambda cost: -cost[2])
        ],
    }


def _arguments(signature: tuple[Any, ...], entry: Entry) -> list[str]:
    """What a call must have to use this entry."""
    graph = entry.graph
    _count, (recording, _private, training, _device), *parts = signature
    arrays = graph.inputs[: len(graph.inputs) - len(graph.captured)]
    texts = [f"{symbol.name}: {symbol.spec}" for symbol in arrays]
    texts += [describe(part) for part in parts if part[0] in (Same, bool, int, str)]
    return texts + ["recording"] * recording + ["training"] * training
