"""NaN and infinity. Only those that reach a result or a variable's gradient have causes."""

from collections.abc import Hashable
from itertools import chain

import numpy as np

from workbench.core.op import Kind, Value
from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.bad_gradients import trace_gradients
from workbench.inspect.diagnosis.bad_values import trace_values
from workbench.inspect.diagnosis.blame import Origin, Trail, is_dense, narrowed, non_finite
from workbench.inspect.diagnosis.findings import (
    Finding,
    FindingKind,
    Phase,
    finding_at,
    listed,
    sentence,
    titled,
)
from workbench.inspect.diagnosis.graph import WRITES, Input, StepGraph, Vertex
from workbench.inspect.diagnosis.remedies import remedy_for
from workbench.inspect.formulas import number
from workbench.inspect.on_device import fetched
from workbench.inspect.origins import origin_of

_MOST_OPERANDS = 4
_LOG_DET = ["log", "det"]


def is_spoiled(graph: StepGraph) -> bool:
    values = (each.node.value for each in graph.results)
    arrays = filter(is_dense, chain(values, (each.node.grad for each in graph.variables)))
    return not all(fetched([np.isfinite(each).all() for each in arrays]))


def non_finite_findings(graph: StepGraph) -> list[Finding]:
    gradients, values = Trail(), Trail()
    for variable in graph.variables:
        if (mask := non_finite(variable.node.grad)).any():
            gradients.blame(variable, mask, None)
    trace_gradients(graph, gradients)
    for result in graph.results:
        if (mask := non_finite(result.node.value)).any():
            values.blame(result, mask, None)

    # A rule that was given a non-finite value is a victim. The cause lies in the forward pass.
    victims, culprits = set(), []
    for origin in gradients.origins:
        if origin.reason in ("op", "custom") and _blame_what_it_read(graph, values, origin):
            victims.add(origin.vertex)
        else:
            culprits.append(origin)
    trace_values(graph, values)

    findings = []
    for origin, repeats in _first_at_each_site(values.origins):
        spread = values.spread(origin.vertex)
        effects = _effects_of_value(graph, origin, spread)
        if not effects and (victim := next((v for v in spread if v in victims), None)):
            onward = gradients.spread(victim)
            effects = [
                f"The loss is finite, but the backward of {titled(victim.node)} at "
                f"{victim.node.source.label} uses this value.",
                *_effects_of_gradient(onward),
            ]
            spread = list(dict.fromkeys(spread + onward))
        findings.append(_finding(graph, origin, "forward", effects, repeats, spread))
    for origin, repeats in _first_at_each_site(culprits):
        spread = gradients.spread(origin.vertex)
        effects = _effects_of_gradient(spread)
        findings.append(_finding(graph, origin, "backward", effects, repeats, spread))
    return findings


def _blame_what_it_read(graph: StepGraph, values: Trail, origin: Origin) -> bool:
    vertex = origin.vertex
    relevant = np.ones((), bool)
    if vertex.kind is Kind.ELEMENTWISE:
        relevant = np.zeros(vertex.node.shape, bool)
        relevant[origin.element] = True
    if (mask := non_finite(vertex.node.value) & relevant).any():
        values.blame(vertex, mask, None)
        return True
    found = False
    for operand in graph.operands(vertex):
        mask = non_finite(operand.value)
        if relevant.shape and mask.any():
            mask = mask & narrowed(relevant, mask.shape)
        if mask.any():
            found = True
            if operand.vertex is None:
                values.began(vertex, "constant", operand.value, mask, operand)
            else:
                values.blame(operand.vertex, mask, vertex)
    return found


def _first_at_each_site(origins: list[Origin]) -> list[tuple[Origin, int]]:
    """With the number of other times that the same code did the same."""
    by_site: dict[Hashable, dict[Vertex, Origin]] = {}
    for origin in origins:
        by_site.setdefault(origin.vertex.site, {}).setdefault(origin.vertex, origin)
    return [(next(iter(found.values())), len(found) - 1) for found in by_site.values()]


def _effects_of_value(graph: StepGraph, origin: Origin, spread: list[Vertex]) -> list[str]:
    results = set(graph.results)
    reached = next((each for each in spread if each in results), None)
    if reached is None:
        return []
    effects = []
    if not np.isnan(origin.value):
        readable = (each for each in spread if each.op not in WRITES and not each.node.released)
        turned = next((each for each in readable if np.isnan(each.node.value).any()), None)
        if turned is not None:
            effects.append(
                f"It becomes NaN in {titled(turned.node)} at {turned.node.source.label}."
            )
    return [*effects, f"It reaches {titled(reached.node)} at {reached.node.source.label}."]


def _effects_of_gradient(spread: list[Vertex]) -> list[str]:
    variables = [each.node for each in spread if each.is_variable]
    return [f"It spoils the gradient of {listed(variables)}."] if variables else []


def _finding(
    graph: StepGraph,
    origin: Origin,
    phase: Phase,
    effects: list[str],
    repeats: int,
    spread: list[Vertex],
) -> Finding:
    vertex = origin.vertex
    kind: FindingKind = "nan" if np.isnan(origin.value) else "inf"
    details = [_evidence(graph, origin, phase), " ".join(effects)]
    if repeats:
        details.append(f"The same code does it {repeats:,} more time{'s' * (repeats > 1)}.")
    remedy = remedy_for(internals.numpy_name(vertex.node), origin.reason)
    if origin.reason == "op" and phase == "backward" and _got_a_huge_gradient(vertex):
        remedy = "The gradient was already huge when it got here. Find where it explodes."
    elif origin.reason == "op" and origin_of(vertex.node) in ("Function", "Operator"):
        remedy = "Check its `forward` at these inputs."
    elif origin.reason == "op" and [vertex.op, *(each.op for each in vertex.inputs)] == _LOG_DET:
        remedy = "Use `np.linalg.slogdet`, which neither underflows nor overflows."
    summary = sentence(_summary(origin, phase, "NaN" if kind == "nan" else "infinity"))
    details = [each for each in details if each]
    return finding_at(graph, vertex, kind, phase, summary, details, remedy, origin.element, spread)


def _got_a_huge_gradient(vertex: Vertex) -> bool:
    return bool(np.abs(vertex.node.grad).max() > np.finfo(vertex.node.dtype).max ** 0.75)


def _summary(origin: Origin, phase: Phase, what: str) -> str:
    title = titled(origin.vertex.node)
    match origin.reason:
        case "op" if phase == "forward":
            return f"{title} turned finite inputs into {what}."
        case "op":
            return f"the backward of {title} turned a finite gradient into {what}."
        case "variable":
            return f"{title} already held {what} when it was used."
        case "constant":
            return f"{what} came in from outside, through a constant operand of {title}."
        case "released":
            return f"{title} holds {what}, and the values that it was made from were released."
        case "custom":
            return f"the backward of {title} is the likely source of {what}: no other op gives it."
        case "sum":
            return f"the shares of the gradient of {title} are finite, but their sum overflows."
        case "seed":
            return f"the head gradient of {title} holds {what}."


def _evidence(graph: StepGraph, origin: Origin, phase: Phase) -> str:
    """The first bad entry, and the inputs that it was computed from."""
    if origin.operand is None:
        whose = "the value" if phase == "forward" else "the gradient"
    else:
        whose = "the gradient for " * (phase == "backward") + _label(origin.operand)
    entry = f"element {list(origin.element)} of " if origin.element else ""
    text = sentence(f"{entry}{whose} is {number(origin.value)}")
    if origin.reason in ("op", "custom") and (inputs := _inputs(graph, origin, phase)):
        text += f", where {' and '.join(inputs)}"
    if origin.entries > 1:
        text += f". It is one of {origin.entries:,} such entries"
    return text + "."


def _inputs(graph: StepGraph, origin: Origin, phase: Phase) -> list[str]:
    """Their entries at the origin's element if the op is elementwise, and else their ranges."""
    vertex = origin.vertex
    operands = graph.operands(vertex)[:_MOST_OPERANDS]
    values = [(_label(each), each.value) for each in operands if is_dense(each.value)]
    if phase == "backward":
        values.append(("the incoming gradient", vertex.node.grad))
    if vertex.kind is Kind.ELEMENTWISE:
        shape = vertex.node.shape
        values = [(label, np.broadcast_to(each, shape)[origin.element]) for label, each in values]
    return [_described(*each) for each in values]


def _label(operand: Input) -> str:
    if operand.vertex is not None:
        return f"{'the result of ' * (operand.vertex.node.name is None)}`{operand.label}`"
    is_a_number = np.size(operand.value) == 1 and operand.label == number(operand.value)
    unnamed = is_a_number or operand.label.split()[:1] in ([], ["const"])
    return "the constant" if unnamed else f"`{operand.label}`"


def _described(label: str, value: Value) -> str:
    if np.size(value) == 1:
        return f"{label} is {number(value)}"
    if not np.size(value):
        return f"{label} is empty"
    entries = np.abs(value) if np.iscomplexobj(value) else value
    if entries.min() == entries.max():
        return f"{label} is {number(value.flat[0])} throughout"
    return f"{label} runs from {number(entries.min())} to {number(entries.max())}"
