"""The short texts for a graph's values and ops."""

from __future__ import annotations

import numpy as np

from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.graph.printing import Labels, parameter_texts
from workbench.inspect.labels import printable


class Names(Labels):
    """Labels that are numbered once, on the traced graph, and so hold through every rewrite."""

    def __init__(self, traced: Graph) -> None:
        super().__init__()
        self._input_keys: dict[Symbol, int] = {}
        for symbol in traced.inputs:
            self(symbol)
        for node in traced.nodes:
            for symbol in node.inputs + node.outputs:
                self(symbol)

    def __call__(self, symbol: Symbol) -> str:
        if isinstance(symbol.constant, (float, np.floating)):
            return f"{symbol.constant:.4g}"
        return printable(super().__call__(symbol))

    def key_of_input(self, symbol: Symbol) -> int:
        """Negative, so that it is no node's id."""
        return self._input_keys.setdefault(symbol, -1 - len(self._input_keys))

    def results(self, node: GraphNode) -> str:
        return ", ".join(map(self, node.outputs))

    def operands(self, node: GraphNode) -> str:
        texts = [self(symbol) for symbol in node.inputs[: node.arity]]
        texts += parameter_texts(node, self)
        return printable(", ".join(filter(None, texts)))

    def statement(self, node: GraphNode) -> str:
        return f"{self.results(node)} = {printable(node.op)}({self.operands(node)})"


def sizes(spec: Spec) -> list[str]:
    return ["?" if size is None else str(size) for size in spec.shape or ()]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def bytes_text(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} GB"
