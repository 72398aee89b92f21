"""Gradients that shrink or grow, step after step, on their way through a loop or many layers."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.core.op import Value
from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.findings import Finding, FindingKind, finding_at, titled
from workbench.inspect.diagnosis.graph import WRITES, StepGraph, Vertex
from workbench.inspect.diagnosis.layers import Layers, Weight
from workbench.inspect.loops import Loop
from workbench.inspect.norms import norms_of
from workbench.inspect.positions import Position

# docs/diagnosis.md gives the reasons for these.
LOOP_SHRINKAGE, DEPTH_SHRINKAGE, GROWTH = 1e6, 1e4, 1e3
SMALL, LARGE = 1e-4, 10.0  # as multiples of the head gradient
LATE_GROWTH = 0.2  # the part of the growth, in logarithms, that its second half must bring
SETTLED = 1e-3
_ACTIVATIONS = ("tanh", "sigmoid", "expit", "relu", "gelu")

_REMEDIES = {
    ("vanishing", "loop"): (
        "The early iterations hardly affect the loss, so nothing is learnt from them. Start the "
        "recurrent weights near an orthogonal matrix, add gates (LSTM, GRU) or a skip connection, "
        "or shorten the loop."
    ),
    ("exploding", "loop"): (
        "Clip the gradient's norm, scale down the recurrent weights or the time step, or cut the "
        "loop into shorter pieces with `detach()`."
    ),
    ("vanishing", "depth"): (
        "The first layers hardly learn. Give weights a standard deviation near "
        "`sqrt(2 / inputs)`, prefer ReLU to sigmoid, or add skip connections or normalisation."
    ),
    ("exploding", "depth"): (
        "Give weights a standard deviation near `sqrt(1 / inputs)`, add normalisation, or clip "
        "the gradient's norm."
    ),
}


class Trend(NamedTuple):
    """A change of the gradient between two places of a profile. Backward passes `start` first."""

    kind: FindingKind
    start: int
    end: int


def _trend(norms: Value, head: float, shrinkage: float) -> Trend | None:
    """`norms` are in backward's order. Zeros and gaps are left out: those are cuts, not trends."""
    places = np.flatnonzero(np.isfinite(norms) & (norms > 0))
    if len(places) < 3:
        return None
    logs = np.log(norms[places])
    peak = int(logs.argmax())
    rise = logs[: peak + 1]
    if _steady_rise(rise) >= math.log(GROWTH) and norms[places[peak]] >= LARGE * head:
        # A power of the time, as in any simulation with momentum, has most of its growth early.
        onset = int(np.flatnonzero(rise <= rise[0] + math.log(2))[-1])
        if rise[-1] - rise[(onset + peak) // 2] >= LATE_GROWTH * (rise[-1] - rise[0]):
            return Trend("exploding", places[0], places[peak])
    if _steady_rise(-logs[peak:]) >= math.log(shrinkage) and norms[places[-1]] <= SMALL * head:
        return Trend("vanishing", places[peak], places[-1])
    return None


def _steady_rise(logs: Value) -> float:
    """The whole rise, with the largest step cut down to the next. One jump is a change of units."""
    steps = np.sort(np.diff(logs))
    return float(steps[:-1].sum() + steps[-2]) if len(steps) > 1 else 0.0


def flow_findings(graph: StepGraph, layers: Layers) -> list[Finding]:
    head = float(norms_of([each.node.grad for each in graph.heads]).max())
    found: dict[Hashable, Finding] = {}
    for tape in graph.tapes:
        for loop in internals.own_loops(tape):
            if len(loop) >= 3 and (finding := _along_loop(graph, loop, head)):
                found[finding.kind, loop.source] = finding
    kinds = {finding.kind for finding in found.values()}
    deep = [each for each in _along_depth(graph, layers, head) if each.kind not in kinds]
    return [*found.values(), *deep]


def _state_vertices(graph: StepGraph, loop: Loop, state: Position) -> list[Vertex | None]:
    """By iteration. For a buffer that is filled as the loop goes, what is written to it."""
    nodes = map(state.at, range(len(loop)))
    vertices = [graph.find(node) for node in nodes]
    for number, vertex in enumerate(vertices):
        if vertex is not None and vertex.op in WRITES:
            written = vertex.node.operands[1].node
            vertices[number] = graph.find(written)
    return [None if each is None or each.op in WRITES else each for each in vertices]


def _along_loop(graph: StepGraph, loop: Loop, head: float) -> Finding | None:
    ends = (loop.nodes(0) or loop.nodes(1))[-1:] + (loop.nodes(-1) or loop.nodes(-2))[-1:]
    if not all(node in graph.vertex_of for node in ends):  # another step's, or the training loop
        return None
    states, rows = [], []
    for state in loop.states:
        vertices = _state_vertices(graph, loop, state)[::-1]
        norms = np.nan_to_num(norms_of([each and each.node.grad for each in vertices]), posinf=0)
        if len(set(norms[norms > 0])) > 1:  # a running total's gradient never changes
            states.append(vertices)
            rows.append(norms)
    if not rows:
        return None
    profile, strongest = np.max(rows, 0), np.argmax(rows, 0)
    trend = _trend(profile, head, LOOP_SHRINKAGE)
    if trend is None or (trend.kind == "vanishing" and _is_a_solver(loop, states)):
        return None
    vertex = states[strongest[trend.end]][trend.end]
    assert vertex is not None
    start, end = (f"iteration {len(loop) - 1 - at}" for at in (trend.start, trend.end))
    summary = (
        f"The gradient of {titled(vertex.node)} {_verb(trend)} along the loop `{loop.header}`."
    )
    details = [_in_numbers(profile, trend, start, end, "iteration")]
    remedy = _REMEDIES[trend.kind, "loop"]
    return finding_at(graph, vertex, trend.kind, "backward", summary, details, remedy)


def _is_a_solver(loop: Loop, states: list[list[Vertex | None]]) -> bool:
    """Whether the loop settles, as Newton's method does, and so is meant to forget its start."""
    if any(position.node.op in _ACTIVATIONS for position in loop.body):
        return False
    for vertices in states:
        values = [each.node.value for each in vertices if each and not each.node.released]
        if len(values) > 1 and values[0].shape == values[1].shape:
            change, size = norms_of([values[0] - values[1], values[0]])
            if change < SETTLED * size:
                return True
    return False


def _along_depth(graph: StepGraph, layers: Layers, head: float) -> Iterator[Finding]:
    """A layer's depth is the largest number of layers between it and the loss."""
    depths: dict[Vertex, int] = {}
    levels: list[list[Vertex]] = []
    applied_later = set()
    for vertex in reversed(graph.vertices):
        if vertex not in graph.reached:
            continue
        depth = depths.get(vertex, 0)
        weight = layers.applies.get(vertex)
        # A weight that a loop applies again and again is one layer, and is judged with the loop.
        if weight is not None and not (weight in applied_later and vertex.iteration):
            applied_later.add(weight)
            if depth == len(levels):
                levels.append([])
            levels[depth].append(vertex)
            depth += 1
        for each in vertex.inputs:
            depths[each] = max(depths.get(each, 0), depth)
    norms = [np.nan_to_num(norms_of([v.node.grad for v in level]), posinf=0) for level in levels]
    profile = np.array([level.max() for level in norms])
    if trend := _trend(profile, head, DEPTH_SHRINKAGE):
        near, far = (levels[at][int(norms[at].argmax())] for at in (trend.start, trend.end))
        start = _layer_title(layers.applies[near], len(levels) - trend.start)
        end = _layer_title(layers.applies[far], len(levels) - trend.end)
        summary = (
            f"The gradient {_verb(trend)} on its way through {trend.end - trend.start} layers."
        )
        details = [_in_numbers(profile, trend, start, end, "layer")]
        remedy = _REMEDIES[trend.kind, "depth"]
        yield finding_at(graph, far, trend.kind, "backward", summary, details, remedy)


def _layer_title(weight: Weight, number: int) -> str:
    name = weight.variable.node.name
    return f"layer {number}" + (f" (`{name}{weight.part}`)" if name else "")


def _verb(trend: Trend) -> str:
    return "vanishes" if trend.kind == "vanishing" else "explodes"


def _in_numbers(profile: Value, trend: Trend, start: str, end: str, unit: str) -> str:
    before, after = profile[trend.start], profile[trend.end]
    factor = np.exp((np.log(after) - np.log(before)) / (trend.end - trend.start))
    return (
        f"Its norm goes from {before:.3g} at {start} to {after:.3g} at {end}, a factor of "
        f"{factor:.4g} for each {unit}."
    )
