"""A graph as text, one line for each node."""

from collections import Counter
from typing import Any

import numpy as np

from workbench.core.op import Kind
from workbench.graph.ir import Graph, GraphNode, Slot, Symbol


class Labels:
    """A distinct, readable label for each symbol, in order of first mention."""

    def __init__(self) -> None:
        self._labels: dict[Symbol, str] = {}
        self._uses: Counter[str] = Counter()

    def __call__(self, symbol: Symbol) -> str:
        if symbol.is_constant and symbol.spec.shape == ():
            return str(symbol.constant)
        if symbol not in self._labels:
            stem = symbol.name or ("const" if symbol.is_constant else "")
            count = self._uses[stem]
            self._uses[stem] += 1
            self._labels[symbol] = stem if stem and not count else f"{stem}%{count}"
        return self._labels[symbol]


def parameter_text(value: Any, node: GraphNode, label: Labels) -> str:
    if type(value) is Slot:
        return label(node.inputs[value.position])
    if isinstance(value, (tuple, list)):
        items = ", ".join(parameter_text(each, node, label) for each in value)
        return f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return ", ".join(f"{key}={parameter_text(x, node, label)}" for key, x in value.items())
    if isinstance(value, slice):
        bounds = (value.start, value.stop, *[value.step] * (value.step is not None))
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    if isinstance(value, Graph):
        return value.name
    return "..." if value is ... else str(value) if isinstance(value, np.dtype) else repr(value)


def parameter_texts(node: GraphNode, label: Labels) -> list[str]:
    """A reduction's are named, and left out where they are at their defaults."""
    if node.primitive.kind is not Kind.REDUCTION:
        return [parameter_text(each, node, label) for each in node.parameters]
    axis, keepdims, *others = node.parameters
    texts = [f"axis={axis[0] if len(axis) == 1 else axis}"] * (
        len(axis) != len(node.inputs[0].spec.shape or ())
    )
    rest = [parameter_text(each, node, label) for each in others if each is not None]
    return [*texts, *["keepdims"] * keepdims, *rest]


def node_text(node: GraphNode, label: Labels) -> str:
    arguments = [label(symbol) for symbol in node.inputs[: node.arity]]
    arguments += parameter_texts(node, label)
    results = ", ".join(f"{label(symbol)}: {symbol.spec}" for symbol in node.outputs)
    return f"{results} = {node.op}({', '.join(filter(None, arguments))})"


def graph_text(graph: Graph, indent: str = "") -> str:
    label = Labels()
    inputs = ", ".join(f"{label(symbol)}: {symbol.spec}" for symbol in graph.inputs)
    lines = [f"{indent}graph {graph.name}({inputs}):"]
    for node in graph.nodes:
        where = "; ".join(dict.fromkeys(source.label for source in node.sources))
        lines.append(f"{indent}    {node_text(node, label)}{f'  # {where}' if where else ''}")
        lines += [graph_text(body, indent + " " * 8) for body in node.bodies]
    lines.append(f"{indent}    return {', '.join(map(label, graph.outputs))}")
    return "\n".join(lines)
