"""Summing the gradient of an array that a loop's body captures, over the loop's steps.

A step's share is often a product, or one row of a large table. Forming it whole at each step would
cost more than the step does. So it is split into terms, each of which is added in its own way.
"""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codegen.indexing import add_at
from workbench.codegen.products import FEW_ROWS, multiply_into, over_steps
from workbench.codegen.steps import Steps
from workbench.codegen.tensor import Tensor
from workbench.core.indexing import ADD_AT, IN_PLACE
from workbench.graph.ir import Graph, GraphNode, Symbol

_SMALLEST_PRODUCT = 4  # rows and columns


@dataclass(frozen=True)
class Term:
    """One value, the two factors of a product, or the operands of the `write` into zeros."""

    symbols: tuple[Symbol, ...]
    write: GraphNode | None = None
    transposes: tuple[Any, ...] = ()  # what to do to the sum first


class Terms:
    def __init__(self, graph: Graph) -> None:
        uses = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
        self._makers = {x: node for node in graph.nodes for x in node.outputs if uses[x] == 1}

    def of(self, symbol: Symbol) -> list[Term]:
        node = self._makers.get(symbol)
        if node is None:
            return [] if _is_zeros(symbol) else [Term((symbol,))]
        if node.op == "add" and all(x.spec == symbol.spec for x in node.inputs):
            return [term for each in node.inputs for term in self.of(each)]
        if node.op == "transpose":
            back, terms = np.argsort(node.parameters[0]), self.of(node.inputs[0])
            return [dataclasses.replace(x, transposes=(back, *x.transposes)) for x in terms]
        if node.primitive is ADD_AT or (node.primitive in IN_PLACE and _writes_once(node)):
            return [*self.of(node.inputs[0]), Term(node.inputs[1:], node)]
        return [Term(_factors(node) or (symbol,))]


def _is_zeros(symbol: Symbol) -> bool:
    return symbol.is_constant and not np.any(symbol.constant)


def _writes_once(node: GraphNode) -> bool:
    return _is_zeros(node.inputs[0]) and not any(x.spec.shape for x in node.inputs[2:])


def _factors(node: GraphNode) -> tuple[Symbol, ...]:
    """Those of a matrix product, which may be a column times a row."""
    shape: Any = node.outputs[0].spec.shape
    same = all(x.spec.dtype == node.outputs[0].spec.dtype for x in node.inputs)
    if len(shape) != 2 or min(shape) < _SMALLEST_PRODUCT or not same:
        return ()
    if node.op == "matmul" and all(len(x.spec.shape or ()) == 2 for x in node.inputs):
        return node.inputs
    for column, row in (node.inputs, node.inputs[::-1]) if node.op == "multiply" else ():
        if column.spec.shape == (shape[0], 1) and row.spec.shape in ((1, shape[1]), shape[1:]):
            return column, row
    return ()


class Summation:
    """Make it ahead of the loop, `add` to it inside, and `finish` it afterwards."""

    def __init__(self, like: Tensor) -> None:
        self._total = like.empty(like.shape).store(0)
        self._everywhere = like.empty((), bool).store(False)
        self._mask: Any = like.empty(like.shape, bool).store(False)
        self._has_mask = False
        self._put_off: list[tuple[Tensor, Tensor, Tensor, Steps, int]] = []

    def reach(self, mask: Any) -> None:
        if mask is True:
            self._everywhere.store(True)
        else:
            self._mask |= mask
            self._has_mask = True

    def add(self, term: Term, values: list[Tensor], steps: Steps, settled: int) -> None:
        """Each of the loop's first `settled` steps adds this same term."""
        total: Any = self._total
        for axes in term.transposes:
            total = total.transpose(axes)
        if term.write is not None:
            add_at(total, term.write.bound_parameters([total, *values])[0], values[0])
        elif len(values) == 1:
            total += values[0]
        else:
            a, b = values[0], values[1].reshape(-1, total.shape[1])
            if settled > 1 and len(b) < FEW_ROWS:
                rows = (steps.keep(x, keeps_layout=False) for x in (a.T, b))
                self._put_off.append((total, *rows, steps, settled))  # type: ignore[arg-type]
            elif len(b) == 1:
                total += a * b
            else:
                multiply_into(total, a, b, accumulates=True)

    def finish(self, is_reached: bool) -> tuple[Tensor, Any]:
        """The sum and its mask. `is_reached` if it is known that all its entries were."""
        for total, *factors, steps, settled in self._put_off:
            with steps.changing([]):
                stacks: list[Any] = [over_steps(x, steps.loop, settled) for x in factors]
            a, b = (each.reshape(-1, each.shape[-1]) for each in stacks)
            multiply_into(total, a.T, b, accumulates=True)
        if is_reached or not self._has_mask:
            return self._total, is_reached or self._everywhere
        return self._total, self._mask | self._everywhere
