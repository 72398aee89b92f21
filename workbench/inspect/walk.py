"""Summarises a whole backward pass, so that a view can step through it without the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench import Stepper
from workbench.inspect.labels import heading, short_name
from workbench.inspect.summaries import colour_scale, gradient_reading

MAX_WALK_NODES = 10_000


@contextmanager
def at_position(stepper: Stepper, position: int) -> Iterator[Stepper]:
    """Move `stepper`, which may be the user's own, and put it back afterwards."""
    before = stepper.position
    try:
        with np.errstate(all="ignore"):  # The user's own backward pass has given any warnings.
            stepper.seek(position)
            yield stepper
    finally:
        stepper.seek(before)


def summarise_walk(stepper: Stepper) -> dict[str, Any]:
    """The heads' own gradients, then for each step what flows to each input and the sum so far."""
    with at_position(stepper, 0):
        seeds = [(head, stepper.grad(head)) for head in stepper.heads]
        stepper.run()
        steps: list[dict[str, Any]] = [
            {
                "node": step.node.id,
                "heading": heading(step.node),
                "flows": [
                    {
                        "target": flow.target.id,
                        "name": short_name(flow.target),
                        "contribution": gradient_reading(flow.contribution),
                        "total": gradient_reading(flow.total),
                    }
                    for flow in step.flows
                ],
            }
            for step in stepper.history
        ]
    readings = {head.id: gradient_reading(seed) for head, seed in seeds if seed is not None}
    totals = [flow["total"] for step in steps for flow in step["flows"]]
    return {"seeds": readings, "steps": steps, "scale": colour_scale([*readings.values(), *totals])}
