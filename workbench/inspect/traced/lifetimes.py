"""A plan's use of memory as a chart: when each value is live, and where it is kept."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Any

import numpy as np

from workbench.cached.buffers import Lifetime, MemoryPlan
from workbench.inspect.traced.names import bytes_text
from workbench.inspect.traced.parts import Part

MAX_ROWS = 40  # Of buffers, and as many again of other values.
MAX_BARS_IN_ROW = 100
MAX_CURVE_POINTS = 400


def memory_chart(part: Part) -> dict[str, Any]:
    """Positions count the ops of the optimised graph."""
    memory, nodes = part.plan.memory, part.plan.graph.nodes
    in_buffer = defaultdict(list)
    for life in memory.lifetimes:
        in_buffer[life.buffer].append(life)
    lanes = _lanes(in_buffer.pop(None, []))

    def row(label: str, lives: list[Lifetime]) -> dict[str, Any]:
        bars = [
            {
                "node": nodes[life.first].id,
                "name": part.names(life.symbol),
                "size": bytes_text(life.symbol.spec.nbytes),
                "phase": nodes[life.first].phase,
                "span": [life.first, life.last],
            }
            for life in lives[:MAX_BARS_IN_ROW]
        ]
        return {"label": label, "size": bytes_text(_largest(lives)), "bars": bars}

    largest = sorted(in_buffer, key=lambda buffer: -_largest(in_buffer[buffer]))[:MAX_ROWS]
    buffers = [row(f"b{buffer}", in_buffer[buffer]) for buffer in largest]
    others = [row("", lane) for lane in sorted(lanes, key=_largest, reverse=True)[:MAX_ROWS]]
    kept, planned = _curves(memory, len(nodes))
    return {
        "opCount": len(nodes),
        "peaks": [{"bytes": each, "text": bytes_text(each)} for each in part.peak_bytes],
        "kept": kept,
        "planned": planned,
        "buffers": buffers,
        "others": others,
        "valueCount": len(memory.lifetimes),
        "leftOut": len(memory.lifetimes) - sum(len(each["bars"]) for each in buffers + others),
    }


def _largest(lives: list[Lifetime]) -> int:
    return max(life.symbol.spec.nbytes for life in lives)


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


def _curves(memory: MemoryPlan, op_count: int) -> tuple[list[int], list[int]]:
    """The bytes held at each op, if every value were kept, and under the plan."""
    kept, planned = np.zeros((2, op_count + 2), np.int64)
    planned[0] = sum(spec.nbytes for spec in memory.buffers)
    for life in memory.lifetimes:
        size = life.symbol.spec.nbytes
        kept[life.first] += size
        if life.buffer is None:
            planned[life.first] += size
            planned[life.last + 1] -= size
    # A long graph has several ops to a point, which takes their maximum so that no peak is lost.
    starts = np.linspace(0, op_count + 1, min(op_count + 1, MAX_CURVE_POINTS), endpoint=False)
    curves = np.maximum.reduceat(np.cumsum([kept, planned], axis=1)[:, :-1], starts.astype(int), 1)
    return curves[0].tolist(), curves[1].tolist()
