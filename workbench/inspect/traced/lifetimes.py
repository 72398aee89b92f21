"""A plan's use of memory as a chart: when each value is live, and where it is kept."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.cached.buffers import Lifetime, MemoryPlan
from workbench.inspect.traced.names import bytes_text
from workbench.inspect.traced.parts import Part

LARGEST_ROWS, SAMPLED_ROWS = 10, 20  # Of buffers, and as many again of other values.
BARS_ACROSS = 150  # Values that are too brief to see at this scale share a bar.
MAX_CURVE_POINTS = 400


def memory_chart(part: Part) -> dict[str, Any]:
    """Positions count the ops of the optimised graph."""
    memory, nodes = part.memory, part.plan.graph.nodes
    in_buffer = defaultdict(list)
    for life in memory.lifetimes:
        in_buffer[life.buffer].append(life)
    lanes = _lanes(in_buffer.pop(None, []))

    def row(label: str, lives: list[Lifetime]) -> dict[str, Any]:
        bars = [
            {
                "node": nodes[run[0].first].id,
                "name": part.names(run[0].symbol) if len(run) == 1 else f"{len(run):,} values",
                "size": bytes_text(_largest(run)),
                "phase": nodes[run[0].first].phase,
                "span": [run[0].first, run[-1].last],
            }
            for run in _runs(lives, len(nodes) // BARS_ACROSS)
        ]
        return {"label": label, "size": bytes_text(_largest(lives)), "bars": bars}

    buffers = [row(f"b{lives[0].buffer}", lives) for lives in _chosen(in_buffer.values())]
    others = [row("", lane) for lane in _chosen(lanes)]
    kept, planned = _curves(MemoryPlan(part.plan.graph, reuse=False), memory, len(nodes))
    return {
        "opCount": len(nodes),
        "peaks": [{"bytes": each, "text": bytes_text(each)} for each in part.peak_bytes],
        "kept": kept,
        "planned": planned,
        "buffers": buffers,
        "others": others,
        "countsSteps": any(x.bodies for each in part.plan.runners for x in each.graph.nodes),
        "rowCount": len(in_buffer) + len(lanes),
    }


def _largest(lives: list[Lifetime]) -> int:
    return max(life.symbol.spec.nbytes for life in lives)


def _chosen(rows: Iterable[list[Lifetime]]) -> list[list[Lifetime]]:
    """The largest rows, and an even sample of the rest."""
    ordered = sorted(rows, key=_largest, reverse=True)
    rest = ordered[LARGEST_ROWS:]
    return ordered[:LARGEST_ROWS] + rest[:: math.ceil(len(rest) / SAMPLED_ROWS) or 1]


def _runs(lives: list[Lifetime], brief: int) -> list[list[Lifetime]]:
    """Join values that follow one another, where each ends within `brief` ops of the last."""
    runs: list[list[Lifetime]] = []
    for life in lives:
        previous = runs[-1][-1] if runs else None
        if previous and max(previous.last - previous.first, life.last - previous.last) < brief:
            runs[-1].append(life)
        else:
            runs.append([life])
    return runs


def _lanes(lives: list[Lifetime]) -> list[list[Lifetime]]:
    """Rows in which no two lifetimes overlap."""
    lanes: list[list[Lifetime]] = []
    ends: list[tuple[int, int]] = []
    for life in lives:
        if ends and ends[0][0] <= life.first:
            _end, lane = heapq.heappop(ends)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(life)
        heapq.heappush(ends, (max(life.last, life.first + 1), lane))
    return lanes


def _curves(
    unplanned: MemoryPlan, memory: MemoryPlan, op_count: int
) -> tuple[list[int], list[int]]:
    """The bytes held at each op, if every value were kept, and under the plan."""
    kept, planned = np.zeros((2, op_count + 2), np.int64)
    planned[0] = sum(spec.nbytes for spec in memory.buffers)
    for life in unplanned.lifetimes:
        kept[life.first] += life.symbol.spec.nbytes
    for life in memory.lifetimes:
        size = life.symbol.spec.nbytes
        if life.buffer is None:
            planned[life.first] += size
            planned[life.last + 1] -= size
    # A long graph has several ops to a point, which takes their maximum so that no peak is lost.
    starts = np.linspace(0, op_count + 1, min(op_count + 1, MAX_CURVE_POINTS), endpoint=False)
    curves = np.maximum.reduceat(np.cumsum([kept, planned], axis=1)[:, :-1], starts.astype(int), 1)
    return curves[0].tolist(), curves[1].tolist()
