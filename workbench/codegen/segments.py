"""Cutting a graph into the stretches that generated code runs, and the nodes between them."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

from workbench.codegen.eligibility import is_eligible, origins_in
from workbench.core.op import Op
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol


class Segment(Op):
    """The op of a node that stands for `graph`. `forward` takes its inputs one by one."""

    __slots__ = ("graph",)

    def __init__(self, graph: Graph, run: Callable[..., Any]) -> None:
        super().__init__("native", run, listed=False)
        self.graph = graph


def with_segments(graph: Graph, runner: Callable[[Graph], Callable[..., Any]]) -> Graph:
    """A graph with the same results, in which `runner` has taken over all that it can."""
    origins = origins_in(graph)
    # How many readers each value has, of the nodes that have no place yet.
    readers = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
    nodes: list[GraphNode] = []
    stretch: list[GraphNode] = []
    inside: set[Symbol] = set()

    def close() -> None:
        readers.subtract(x for node in stretch for x in node.inputs)
        nodes.extend(_as_segment(stretch, readers, origins, runner))
        stretch.clear()
        inside.clear()

    for node in graph.nodes:
        if is_eligible(node, origins):
            stretch.append(node)
            inside.update(node.outputs)
            continue
        # It may go ahead of the stretch, which then goes on. But a custom op may leave a mark.
        if not inside.isdisjoint(node.inputs) or (node.primitive.is_impure and node.arity):
            close()
        nodes.append(node)
    close()
    return dataclasses.replace(graph, nodes=nodes, regions=[])


def _as_segment(
    stretch: list[GraphNode],
    readers: Counter[Symbol],
    origins: dict[Symbol, GraphNode],
    runner: Callable[[Graph], Callable[..., Any]],
) -> list[GraphNode]:
    if all(node.primitive.view for node in stretch):
        return list(stretch)
    # A view that is wanted outside is taken there, since a segment's results are all new arrays.
    outside, used = set[Symbol](), set[Symbol]()
    inner, after, outputs = [], [], []
    for node in reversed(stretch):
        wanted = [x for x in node.outputs if readers[x] > 0 or x in outside or x.assumed]
        if node.primitive.view and wanted:
            after.append(node)
            outside.update(node.inputs)
            if used.isdisjoint(node.outputs):
                continue
        elif node.bodies and node.outputs[-1] in wanted:
            path = Symbol(Spec())
            after.append(_steps_from(node, path))
            outside.update(node.inputs)
            outputs += [*[(x, x) for x in wanted[:-1]], (node.outputs[-1], path)]
        else:
            outputs += [(x, x) for x in wanted]
        inner.append(node)
        used.update(node.inputs)

    inner.reverse()
    made = {symbol for node in inner for symbol in node.outputs}
    read = dict.fromkeys(x for node in inner for x in node.inputs)
    inputs = [x for x in read if x not in made and not x.is_constant]
    for symbol in inputs:
        symbol.steps_of = origins.get(symbol)
    graph = Graph(inputs, inner, [symbol for symbol, _outside in outputs], "segment")
    results = tuple([symbol for _inside, symbol in outputs])
    op = Segment(graph, runner(graph))
    phase = "backward" if any(node.phase == "backward" for node in inner) else "forward"
    segment = GraphNode(op, tuple(inputs), len(inputs), (), results, True, phase=phase)
    return [segment, *after[::-1]]


def _steps_from(node: GraphNode, path: Symbol) -> GraphNode:
    return GraphNode(_STEPS, (path, *node.inputs), 1 + len(node.inputs), (node,), node.outputs[-1:])


def _repeatable(values: list[Any], node: Any) -> Any:
    """Generated code keeps no steps that Python could open, so they are made again on demand."""
    path, *operands = values
    if hasattr(path, "path"):  # the segment declined, and NumPy ran it
        return path
    return node.primitive.repeatable(operands, node.parameters, int(path))


class _Steps(Op):
    """A class of its own keeps it out of the table of ops that graph files may name."""

    __slots__ = ()


_STEPS = _Steps("steps", _repeatable, joint=lambda *_: None, is_impure=True, listed=False)
