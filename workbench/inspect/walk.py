"""Summarises a backward pass for a view: all of it, or the steps that touch one picture."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from workbench import Stepper
from workbench.inspect.labels import heading, short_name
from workbench.inspect.nodes import TapeNode
from workbench.inspect.summaries import Reading, colour_scale, gradient_reading, gradient_readings

REMEMBERED = 4096
LISTED = 8  # The panel lists this many of a step's flows, and of a node's partial sums.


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


class Walk:
    """One whole backward pass. Step `position` is the one that leads to that position."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        with at_position(stepper, 0):
            seeds = [(head.id, stepper.grad(head)) for head in stepper.heads]
            stepper.run()
        self._seeds = {head: gradient_reading(seed) for head, seed in seeds if seed is not None}
        self.length = len(stepper.history)
        self._applied_at = {step.node.id: at for at, step in enumerate(stepper.history, 1)}
        # For each node, the position and the number within that step of each flow to it.
        self._arrivals: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for position, step in enumerate(stepper.history, 1):
            for number, flow in enumerate(step.flows):
                self._arrivals[flow.target.id].append((position, number))
        self._readings: dict[Any, list[Reading | None]] = {}  # of its contribution, and the total
        self._heading = lru_cache(REMEMBERED)(heading)

    def node_before(self, position: int) -> TapeNode:
        """The node whose rule was applied last, or the head."""
        return self.stepper.history[position - 1].node if position else self.stepper.heads[-1]

    def position_after(self, node: TapeNode) -> int:
        """Where its rule has just been applied or, for a leaf, its gradient is complete."""
        if node.id in self._applied_at:
            return self._applied_at[node.id]
        if arrivals := self._arrivals.get(node.id):
            return arrivals[-1][0]
        raise LookupError(f"The backward pass never reaches {short_name(node)}.")

    def arrival_positions(self, node: int) -> list[int]:
        """Where the gradient of the node with this id changes. A head's begins at 0."""
        arrivals = (position for position, _ in self._arrivals.get(node, ()))
        return list(dict.fromkeys([*[0] * (node in self._seeds), *arrivals]))

    def whole(self) -> dict[str, Any]:
        flows = {at: range(len(step.flows)) for at, step in enumerate(self.stepper.history, 1)}
        return self._summary(flows, complete=True)

    def excerpt(self, nodes: Collection[int], position: int) -> dict[str, Any]:
        """All that a picture of `nodes` and its panel show at `position`."""
        flows: dict[int, set[int]] = defaultdict(set)
        if position:
            flows[position].update(range(len(self.stepper.history[position - 1].flows))[:LISTED])
        for node in nodes:
            if node in self._applied_at:
                flows.setdefault(self._applied_at[node], set())
            arrivals = self._arrivals.get(node, [])
            arrived = bisect.bisect(arrivals, position, key=lambda each: each[0])
            for at, number in arrivals[max(0, arrived - LISTED) : max(arrived + 1, LISTED)]:
                flows[at].add(number)
        return self._summary(dict(flows), complete=False)

    @np.errstate(all="ignore")
    def _summary(self, flows: dict[int, Any], complete: bool) -> dict[str, Any]:
        # In order, since a stepper recomputes the steps that it no longer remembers.
        listed = {at: sorted(flows[at]) for at in sorted(flows)}
        self._read([self.stepper.history[at - 1].flows[n] for at in listed for n in listed[at]])
        steps = {at: self._step(at, numbers) for at, numbers in listed.items()}
        totals = [flow["total"] for step in steps.values() for flow in step["flows"]]
        return {
            "complete": complete,
            "length": self.length,
            "seeds": self._seeds,
            "steps": steps,
            "scale": colour_scale([*self._seeds.values(), *totals]),
        }

    def _read(self, flows: list[Any]) -> None:
        if len(self._readings) > REMEMBERED:
            self._readings.clear()
        new = [flow for flow in flows if flow not in self._readings]
        found = gradient_readings(x for flow in new for x in (flow.contribution, flow.total))
        self._readings |= {flow: found[2 * at : 2 * at + 2] for at, flow in enumerate(new)}

    def _step(self, position: int, numbers: list[int]) -> dict[str, Any]:
        step = self.stepper.history[position - 1]
        flows = []
        for number in numbers:
            flow = step.flows[number]
            arrivals = self._arrivals[flow.target.id]
            contribution, total = self._readings[flow]
            flows.append(
                {
                    "target": flow.target.id,
                    "name": short_name(flow.target),
                    "contribution": contribution,
                    "total": total,
                    "rank": bisect.bisect(arrivals, (position, number)),
                    "of": len(arrivals),
                }
            )
        title = self._heading(step.node)
        return {"node": step.node.id, "heading": title, "flows": flows, "count": len(step.flows)}
