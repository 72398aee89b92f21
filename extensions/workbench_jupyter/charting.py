"""Answers the browser's requests for a loop's charts."""

from __future__ import annotations

from typing import Any

from workbench.inspect import loop_summaries
from workbench.inspect.loops import Loop
from workbench_jupyter.stepping import Stepping

# Charts that need a backward pass are drawn unasked up to this much work, counted in ops.
UNASKED_WORK, ELEMENTS_PER_OP = 40_000, 5_000
BACKWARD_CHARTS = ("shares", "truncation")


def chart(loop: Loop, request: dict[str, Any]) -> dict[str, Any]:
    match request:
        case {"ask": "heat", "choice": choice, "of": of}:
            return loop_summaries.heat_map(loop, choice, of)
        case {"ask": "shares"}:
            return {"weights": loop_summaries.share_lines(loop)}
        case {"ask": "truncation", "choice": choice}:
            return loop_summaries.truncation_lines(loop, choice)
    raise ValueError(f"Unknown request {request!r}")


def unasked_charts(loop: Loop, node_count: int, stepping: Stepping) -> list[str]:
    """Which of the charts that run a backward pass may do so without a click."""
    affordable = affordable_charts(loop, node_count, stepping)
    return affordable if affordable and stepping.is_harmless else []


def affordable_charts(loop: Loop, node_count: int, stepping: Stepping) -> list[str]:
    if node_count > UNASKED_WORK // 4:
        return []
    work = node_count + stepping.elements // ELEMENTS_PER_OP
    # For truncation, a gradient may have to be followed back from every iteration.
    costs = zip(BACKWARD_CHARTS, (4 * work, work * len(loop) // 2), strict=True)
    return [name for name, cost in costs if cost <= UNASKED_WORK]
