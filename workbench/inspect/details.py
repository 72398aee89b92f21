"""Describes one node in full, as plain data, for a view's side panel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.inspect.custom_details import custom_details
from workbench.inspect.labels import heading
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import left_in_place
from workbench.inspect.summaries import HostArray, plane, statistics

MAX_FORMULAS = 8
UNASKED_ELEMENTS = 20_000_000  # Statistics of more take seconds, so they wait for a click.


def outline(node: TapeNode) -> dict[str, Any]:
    """What is known of `node` without reading its arrays."""
    source = node.source
    return {
        "heading": heading(node),
        "shape": node.shape,
        "dtype": str(node.dtype),
        "device": str(node.device),
        "calls": [call.name for call in node.calls],
        "source": {"label": source.label, "text": source.text, "span": source.span},
    }


@left_in_place()
def details(
    node: TapeNode, gradient: HostArray | None, index: Sequence[int], *, stepping: bool = False
) -> dict[str, Any]:
    """All about `node`. While `stepping`, its `gradient` is what has arrived so far."""
    arrays = {"value": node.value, "gradient": gradient}
    derivatives = node.derivatives()
    return {
        "outline": outline(node),
        "released": node.released,
        "custom": custom_details(node),
        "cached": node.is_cached_call,
        "derivatives": [
            {
                "formula": each.formula,
                "numbers": each.numbers_for(gradient) if stepping else each.numbers,
            }
            for each in derivatives[:MAX_FORMULAS]
        ],
        "derivativeCount": len(derivatives),
        "statistics": {
            role: statistics(array) if array.size <= UNASKED_ELEMENTS else None
            for role, array in arrays.items()
            if array is not None and array.size > 1
        },
        "planes": planes(node, gradient, index),
    }


@left_in_place()
def planes(node: TapeNode, gradient: HostArray | None, index: Sequence[int]) -> dict[str, Any]:
    """The value and gradient at `index` into all but the last two axes."""
    arrays = {"value": node.value, "gradient": gradient}
    return {role: plane(array, index) for role, array in arrays.items() if array is not None}
