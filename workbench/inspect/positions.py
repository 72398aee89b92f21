"""One op of a loop's body, with its values and gradients across the iterations."""

from typing import TYPE_CHECKING

import numpy as np

from workbench.core.node import Node
from workbench.core.op import Value
from workbench.inspect.nodes import TapeNode, TapeView, gradient_on_host, on_host
from workbench.inspect.norms import norms_of
from workbench.inspect.on_device import fetched, left_in_place
from workbench.inspect.opened_loops import LoopingCall

if TYPE_CHECKING:
    from workbench.inspect.loops import Loop


class PartOfLoop:
    """A loop or a position. In a cached call, its gradients are worked out on first use."""

    _bare_view: TapeView
    _call: LoopingCall | None  # the cached call that the loop is in

    @property
    def _view(self) -> TapeView:
        """With its gradients."""
        if self._call:
            self._call.run_backward()
        return self._bare_view


class Position(PartOfLoop):
    """One op of a loop's body, across the iterations."""

    def __init__(self, loop: "Loop", number: int, nodes: dict[int, Node]) -> None:
        self.number = number
        self._bare_view, self._length, self._nodes = loop._bare_view, len(loop), nodes
        self._call = loop._call

    def __repr__(self) -> str:
        return f"<Position {self.number}: {self.node.name or self.node.op}>"

    @property
    def node(self) -> TapeNode:
        """Stands for them all: the latest, whose inputs are those of the running loop."""
        return self._view.wrap(next(reversed(self._nodes.values())))

    def at(self, iteration: int) -> TapeNode | None:
        node = self._nodes.get(range(self._length)[iteration])
        return None if node is None else self._view.wrap(node)

    @property
    def present(self) -> Value:
        """For each iteration, whether this op ran in it."""
        return np.isin(np.arange(self._length), list(self._nodes))

    @property
    def ids(self) -> Value:
        """For each iteration the `id` of its node, or -1."""
        ids = np.full(self._length, -1)
        ids[list(self._nodes)] = [node.order for node in self._nodes.values()]
        return ids

    @left_in_place()
    def _arrays(self, of: str) -> list[Value]:
        if of not in ("value", "grad"):
            raise ValueError(f'Expected "value" or "grad", not {of!r}.')
        to_host = on_host if of == "value" else gradient_on_host
        if of == "grad" and self._call:
            self._call.run_backward()
        arrays: list[Value] = [None] * self._length
        for number, node in self._nodes.items():
            held = getattr(node, of, None)
            plain = type(held) is np.ndarray and held.dtype.kind == "f"
            arrays[number] = held if plain else to_host(held)
        return arrays

    def value_norms(self) -> Value:
        """By iteration. NaN where the op did not run, or its value was released."""
        return norms_of(self._arrays("value"))

    def grad_norms(self) -> Value:
        """By iteration. NaN where the op did not run, or no backward reached it."""
        return norms_of(self._arrays("grad"))

    def unit_map(self, of: str = "value", max_units: int = 256) -> Value:
        """An (iterations, units) array of the "value" or "grad", with NaN where there is none.

        Units lie along the last axis that is longer than 1. Over other axes, and over neighbouring
        units beyond `max_units`, each cell shows the entry of the largest magnitude.
        """
        rows = fetched([None if x is None else _units(x, max_units) for x in self._arrays(of)])
        table = np.full(
            (len(rows), max((len(r) for r in rows if r is not None), default=0)), np.nan
        )
        for number, row in enumerate(rows):
            if row is not None:
                table[number, : len(row)] = row
        return table


def _units(array: Value, max_units: int) -> Value:
    row = np.abs(array) if array.dtype.kind == "c" else array
    if row.ndim == 1 and len(row) <= max_units:
        return row
    row = np.atleast_1d(np.squeeze(row))
    if not row.size:
        return row.ravel()
    row = _largest(row.reshape(-1, row.shape[-1]))
    if len(row) > max_units:
        group = -(-len(row) // max_units)
        row = _largest(np.pad(row, (0, -len(row) % group)).reshape(-1, group).T)
    return row


def _largest(table: Value) -> Value:
    return table[np.abs(table).argmax(0), np.arange(table.shape[1])]
