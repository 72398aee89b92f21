"""The reader's changes to the leaves of a picture, and the copy of it that they lead to."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.inspect.labels import short_name
from workbench.inspect.nodes import TapeNode
from workbench.inspect.structure import is_leaf
from workbench.inspect.subject import Subject

MAX_CELLS, MAX_SIDE = 40, 10


def is_editable(node: TapeNode) -> bool:
    return (
        is_leaf(node)
        and len(node.shape) <= 2
        and 0 < math.prod(node.shape) <= MAX_CELLS
        and max(node.shape, default=1) <= MAX_SIDE
        and node.dtype.kind == "f"
        and not node.released
    )


@dataclass(frozen=True)
class Edits:
    original: Subject
    # By node id, and then by place in the flattened array.
    entries: dict[int, dict[int, float]] = field(default_factory=dict)

    def including(self, changes: Iterable[tuple[int, int, float]]) -> Edits:
        entries = dict(self.entries)
        for node_id, place, number in changes:
            entries[node_id] = entries.get(node_id, {}) | {place: number}
        return Edits(self.original, entries)

    def replayed(self) -> Subject:
        """The same nodes, with the same ids, on a new tape."""
        original, changes = self.original, {}
        for node_id, entries in self.entries.items():
            node = original.node(node_id)
            changes[node] = np.array(node.value)
            changes[node].flat[list(entries)] = list(entries.values())
        tape = original.tape.replay(changes)
        twins = {node.id: node for node in tape.nodes}
        nodes, heads = ([twins[x.id] for x in each] for each in (original.nodes, original.heads))
        return replace(original, tape=tape, nodes=nodes, heads=heads)

    def leaves(self, drawn: Iterable[TapeNode]) -> list[dict[str, Any]]:
        """Those that are drawn and can be edited, and those that have been, as recorded."""
        # A marked NumPy array is a copy that no op reads, so changing it would do nothing.
        unused = {node.id for node in self.original.structure.unused}
        editable = (node.id for node in drawn if is_editable(node) and node.id not in unused)
        ids = dict.fromkeys([*editable, *self.entries])
        return [
            {
                "node": node.id,
                "name": short_name(node),
                "shape": node.shape,
                # Through text, so that a float32's 0.1 is not shown as 0.10000000149.
                "recorded": [float(str(x)) if np.isfinite(x) else None for x in node.value.flat],
                "entries": self.entries.get(node.id, {}),
            }
            for node in map(self.original.node, ids)
        ]
