"""Optimising a graph with the rules, and keeping a log from which each stage can be rebuilt."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.core.op import Kind
from workbench.core.sites import Source
from workbench.graph.ir import Graph, GraphNode, Symbol
from workbench.graph.rules import RULES, Context

_CHECKS = ("cholesky",)  # often called only to see whether it raises


@dataclass(frozen=True)
class Rewrite:
    """One firing of a rule: the nodes `before` gave way to the nodes `after`, or to `replaced`."""

    rule: str
    explanation: str
    before: tuple[GraphNode, ...]
    after: tuple[GraphNode, ...] = ()
    replaced: Mapping[Symbol, Symbol] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[Source, ...]:
        return _distinct(source for node in self.before for source in node.sources)


def _distinct(sources: Iterable[Source]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(sources))


def _with_inputs(node: GraphNode, replaced: Mapping[Symbol, Symbol]) -> GraphNode:
    inputs = tuple([replaced.get(symbol, symbol) for symbol in node.inputs])
    return node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs)


def _rebuilt(graph: Graph, nodes: list[GraphNode], replaced: Mapping[Symbol, Symbol]) -> Graph:
    outputs = [replaced.get(symbol, symbol) for symbol in graph.outputs]
    return dataclasses.replace(graph, nodes=nodes, outputs=outputs, marks={}, mark_grads={})


def optimize(graph: Graph) -> tuple[Graph, list[Rewrite]]:
    """A graph with the same results, for running and not for differentiating, and the log."""
    log: list[Rewrite] = []
    graph = _without_dead_code(graph, log)
    graph = _without_dead_code(_simplified(graph, log), log)
    return _with_regions(graph, log), log


def _simplified(graph: Graph, log: list[Rewrite]) -> Graph:
    """One pass is enough, since each node meets inputs that are already simplified."""
    context = Context()
    replaced: dict[Symbol, Symbol] = {}
    nodes: dict[int, GraphNode] = {}
    inherited: dict[int, list[Source]] = {}  # the lines of the nodes that a node now stands for
    for original in graph.nodes:
        node: GraphNode | None = _with_inputs(original, replaced)
        while node is not None:
            fired = next(((rule, new) for rule in RULES if (new := rule(node, context))), None)
            if fired is None:
                nodes[node.id] = node
                context.producers.update(dict.fromkeys(node.outputs, node))
                break
            rule, new = fired
            name, explanation = rule.__name__.replace("_", " "), rule.__doc__ or ""
            if isinstance(new, GraphNode):
                log.append(Rewrite(name, explanation, (node,), (new,)))
                node = new
                continue
            change = dict(zip(node.outputs, new, strict=True))
            replaced.update(change)
            log.append(Rewrite(name, explanation, (node,), replaced=change))
            for old, symbol in change.items():
                symbol.assumed = symbol.assumed or old.assumed
            if heir := context.producers.get(new[0]):
                inherited.setdefault(heir.id, []).extend(node.sources)
            node = None
    for key, sources in inherited.items():
        nodes[key] = dataclasses.replace(
            nodes[key], sources=_distinct([*nodes[key].sources, *sources])
        )
    return _rebuilt(graph, list(nodes.values()), replaced)


def _without_dead_code(graph: Graph, log: list[Rewrite]) -> Graph:
    needed = set(graph.outputs)
    live, dead = [], []
    for node in reversed(graph.nodes):
        # A shape that Python code relied on must be checked, even if nothing reads the values.
        checked = any(symbol.assumed for symbol in node.outputs) or node.op in _CHECKS
        if node.primitive.is_impure or checked or not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(node.inputs)
        else:
            dead.append(node)
    if dead:
        log.append(Rewrite("dead code", "No result depends on these ops.", tuple(dead[::-1])))
    return _rebuilt(graph, live[::-1], {})


def _with_regions(graph: Graph, log: list[Rewrite]) -> Graph:
    """Gather elementwise ops of one shape. Other ops move ahead of a region where they can."""
    ordered: list[GraphNode] = []
    regions: list[tuple[GraphNode, ...]] = []
    region: list[GraphNode] = []
    inside: set[Symbol] = set()

    def close() -> None:
        ordered.extend(region)
        if len(region) > 1:
            regions.append(tuple(region))
            explanation = "These elementwise ops have one shape, so one loop can compute them."
            log.append(Rewrite("fusion", explanation, regions[-1], regions[-1]))
        region.clear()
        inside.clear()

    for node in graph.nodes:
        spec = node.outputs[0].spec if node.outputs else None
        fusable = node.primitive.kind is Kind.ELEMENTWISE and spec and spec.is_known
        joins = fusable and spec and region and spec.shape == region[0].outputs[0].spec.shape
        # A large operand that waits for the region would stay in memory for longer.
        if not joins and (fusable or not inside.isdisjoint(node.inputs) or _is_large(node)):
            close()
        if fusable:
            region.append(node)
            inside.update(node.outputs)
        else:
            ordered.append(node)
    close()
    return dataclasses.replace(graph, nodes=ordered, regions=regions)


def _is_large(node: GraphNode) -> bool:
    return not node.primitive.view and sum(each.spec.nbytes for each in node.outputs) > 1 << 16


def after_rewrites(graph: Graph, log: Sequence[Rewrite]) -> Graph:
    """The graph as it stood after the first few entries of its log."""
    nodes = {node.id: node for node in graph.nodes}
    replaced: dict[Symbol, Symbol] = {}
    regions = []
    for rewrite in log:
        replaced.update(rewrite.replaced)
        if rewrite.rule == "fusion":
            regions.append(rewrite.after)
        elif rewrite.after:
            nodes.update({node.id: node for node in rewrite.after})
        else:
            for node in rewrite.before:
                del nodes[node.id]
    rebuilt = _rebuilt(graph, [_with_inputs(node, replaced) for node in nodes.values()], replaced)
    return dataclasses.replace(rebuilt, regions=regions)
