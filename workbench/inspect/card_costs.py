"""The time and memory behind each card: of all the ops in a box, and in every iteration."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

from workbench.inspect.costs import cost_of
from workbench.inspect.folding import Card
from workbench.inspect.nodes import TapeNode
from workbench.inspect.structure import code_key, is_leaf
from workbench.inspect.subject import Subject
from workbench.inspect.summaries import Reading

TIME_UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
MEMORY_UNITS = {"B": 1.0, "kB": 1e3, "MB": 1e6, "GB": 1e9}
UNITS = {"forward": TIME_UNITS, "backward": TIME_UNITS, "nbytes": MEMORY_UNITS}


class CardCosts:
    """Making one runs every op of `subject` again."""

    def __init__(self, subject: Subject) -> None:
        self._part_of = _parts(subject)
        self._sums: dict[str, dict[Hashable, float]] = {name: defaultdict(float) for name in UNITS}
        for node, part in self._part_of.items():
            cost = cost_of(node)
            for measure, sums in self._sums.items():
                if (amount := getattr(cost, measure)) is not None:
                    sums[part] += amount

    def of_cards(self, cards: Iterable[Card]) -> dict[str, Any]:
        """By measure: a reading or None for each card, their colour scale, and the total."""
        parts = [
            {self._part_of.get(node) for node in card.nodes}
            if card.kind not in ("repeat", "carried")
            else set()
            for card in cards
        ]
        return {measure: self._measured(measure, parts) for measure in UNITS}

    def _measured(self, measure: str, parts: list[set[Hashable]]) -> dict[str, Any]:
        sums, units = self._sums[measure], UNITS[measure]
        known = [[sums[part] for part in each if part in sums] for each in parts]
        readings = [_reading(sum(amounts), units) if amounts else None for amounts in known]
        sizes = [each.magnitude for each in readings if each and each.magnitude is not None]
        high = math.ceil(max(sizes, default=0))
        scale = [min(math.floor(min(sizes)), high - 1), high] if sizes else None
        return {
            "readings": readings,
            "scale": scale,
            "ends": [_reading(10.0**power, units).text for power in scale or ()],
            "total": _reading(sum(sums.values()), units).text,
        }


def _parts(subject: Subject) -> dict[TapeNode, Hashable]:
    """What each node has in common with its likes in the other iterations of its loops."""
    structure, key_of = subject.structure, cache(code_key)
    parts: dict[TapeNode, Hashable] = {}
    seen: Counter[Hashable] = Counter()
    for node in subject.nodes:
        if is_leaf(node) or not (around := structure.index.iterations_around(node._node)):
            parts[node] = node.id
            continue
        place = key_of(node._node.user_call), node._node.offset, node.op
        seen[around[-1], place] += 1
        loops = tuple(structure.runs[each.loop].key for each in around)
        parts[node] = loops, place, seen[around[-1], place]
    return parts


def _reading(amount: float, units: dict[str, float]) -> Reading:
    amount = float(f"{amount:.3g}")
    unit = next((name for name in reversed(units) if amount >= units[name]), next(iter(units)))
    return Reading(f"{amount / units[unit]:g} {unit}", math.log10(amount) if amount else None)
