"""Variables that were used but got no gradient, and the op that cut each off."""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from typing import NamedTuple

from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.findings import Finding, finding_at, listed, sentence, titled
from workbench.inspect.diagnosis.graph import StepGraph, Vertex
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import fetched

_FLAT_OPS = ("floor", "ceil", "rint", "round", "trunc", "sign", "floor_divide", "heaviside")
_EXITS = ("item", "numpy", "int", "bool", "write", "call")
_FREEZE = ' To freeze a variable on purpose, give it `grad_req="null"`.'


class Way(IntEnum):
    """How a path ends. Of several, the highest is reported: an exit may be just for a log."""

    UNUSED = 0
    EXIT = 1
    DISCRETE = 2
    PAUSED = 3
    DETACHED = 4
    FLAT = 5


_WORDS = {
    Way.UNUSED: (
        "the path ends at {op}, which never reaches the loss",
        "Use this result in the loss, or remove it. Check whether a later line overwrites it.",
    ),
    Way.EXIT: (
        "{op} takes the value out of the graph",
        "Go on computing with the array itself, and keep `.item()` and `.numpy()` for logging.",
    ),
    Way.DISCRETE: (
        "{op} gives booleans or integers, which have no slope",
        "Train with a smooth stand-in: `wb.nn.sigmoid` for a comparison, `wb.nn.softmax` for "
        "`argmax`, or interpolation for an index.",
    ),
    Way.PAUSED: (
        "{op} ran under `wb.pause()`, so its result is a constant",
        "Move the line out of the `wb.pause()` block." + _FREEZE,
    ),
    Way.DETACHED: ("{op} makes the value a constant", "Remove the `detach()`." + _FREEZE),
    Way.FLAT: (
        "the slope of {op} is zero everywhere",
        "Use a smooth stand-in, or pass the gradient straight through, as in "
        "`x + (np.round(x) - x).detach()`.",
    ),
}


class Ending(NamedTuple):
    way: Way
    order: int
    vertex: Vertex


def disconnected_findings(graph: StepGraph, steps: Sequence[StepGraph]) -> list[Finding]:
    """A variable that any of the `steps` trains is left alone, for models may take turns."""
    if any(each.node.released for each in graph.vertices if not each.inputs or not each.consumers):
        return []
    live = _live(graph)
    trained = {internals.variable_of(each.node) for each in graph.variables if each in live}
    others = [x for step in steps for x in step.variables if x not in live and x in step.reached]
    moves = fetched([each.node.grad.any() for each in others])
    trained |= {
        internals.variable_of(x.node) for x, moved in zip(others, moves, strict=True) if moved
    }
    cuts = _cuts(graph)
    endings: dict[Vertex, Ending] = {}
    for vertex in reversed(graph.vertices):
        if vertex in live and vertex.op in _FLAT_OPS:
            endings[vertex] = Ending(Way.FLAT, vertex.node.id, vertex)
        elif vertex not in live:
            onward = [endings[each] for each in vertex.consumers if each in endings]
            unused = Ending(Way.UNUSED, vertex.node.id, vertex)
            endings[vertex] = _likeliest([*onward, *cuts.get(vertex.node, ())] or [unused])

    starts = [(each.node, endings[each]) for each in graph.variables if each not in live]
    last_head = graph.heads[-1].node.id
    for node, found in cuts.items():  # a variable that went straight into a cut has no vertex
        in_time = [each for each in found if each.vertex.calls or each.order < last_head]
        if node.op == "variable" and node not in graph.vertex_of and in_time:
            starts.append((node, _likeliest(in_time)))

    by_variable: dict[Hashable, tuple[TapeNode, Ending]] = {}
    for node, ending in sorted(starts, key=lambda start: start[1][:2]):
        if internals.is_users_variable(node) and internals.variable_of(node) not in trained:
            by_variable[internals.variable_of(node)] = node, ending
    by_site: dict[Hashable, list[tuple[TapeNode, Ending]]] = {}
    for node, ending in sorted(by_variable.values(), key=lambda start: start[1].order):
        by_site.setdefault(ending.vertex.site, []).append((node, ending))
    return [_finding(graph, [node for node, _ in each], each[0][1]) for each in by_site.values()]


def _likeliest(endings: Sequence[Ending]) -> Ending:
    return max(endings, key=lambda each: (each.way, each.order))


def _live(graph: StepGraph) -> set[Vertex]:
    """The vertices with a path to a head along which a gradient can be other than zero."""
    live = set(graph.heads)
    for vertex in reversed(graph.vertices):
        if vertex in live and vertex.op not in _FLAT_OPS:
            live.update(each for each in vertex.inputs if each in graph.reached)
    return live


def _cuts(graph: StepGraph) -> dict[TapeNode, list[Ending]]:
    """For each node, the places where its value left the graph."""
    found: dict[TapeNode, list[Ending]] = {}
    for tape, calls in graph.tapes.items():
        for cut in tape.cuts:
            if cut.op.endswith("_like"):  # takes only the shape
                continue
            ending = Ending(_way_of(cut.node), cut.node.id, Vertex(cut.node, calls, -1))
            for node in cut.inputs:
                vertex = graph.vertex_of.get(node)
                found.setdefault(vertex.node if vertex else node, []).append(ending)
    return found


def _way_of(cut: TapeNode) -> Way:
    if cut.op == "detach":
        return Way.DETACHED
    if cut.op in _EXITS:
        return Way.EXIT
    return Way.PAUSED if getattr(cut.dtype, "kind", "") in ("f", "c") else Way.DISCRETE


def _finding(graph: StepGraph, variables: list[TapeNode], ending: Ending) -> Finding:
    reason, remedy = _WORDS[ending.way]
    verb = "was" if len(variables) == 1 else "were"
    summary = sentence(f"{listed(variables)} {verb} used but got no gradient.")
    details = [sentence(reason.format(op=titled(ending.vertex.node))) + "."]
    return finding_at(graph, ending.vertex, "disconnected", "backward", summary, details, remedy)
