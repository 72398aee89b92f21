"""Layers whose units are dead or saturated, and so pass no gradient."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from workbench.core.op import Kind, Value
from workbench.inspect.diagnosis.activations import (
    Activation,
    activation_at,
    flat_entries,
    pull_to_the_middle,
)
from workbench.inspect.diagnosis.findings import Finding, finding_at, titled
from workbench.inspect.diagnosis.graph import WRITES, StepGraph, Vertex
from workbench.inspect.diagnosis.layers import Layers
from workbench.inspect.formulas import number
from workbench.inspect.on_device import fetched

# docs/diagnosis.md gives the reasons for these.
MOST, HALF = 0.7, 0.5
FEWEST_SAMPLES, MANY_SAMPLES, ENOUGH_SAMPLES = 16, 64, 256
FEWEST_ZEROS, FEWEST_SATURATED = 8, 3
BY_CHANCE = 3.1  # standard deviations, or one time in a thousand
WRONG, STRONG_PULL = 0.2, 0.1
_COUNTED = ("always_flat", "never_flat", "flat", "pulled_back")

_REMEDIES = {
    "ReLU": (
        "Lower the learning rate, start the biases at zero and centre the inputs, or use a leaky "
        "ReLU, `np.maximum(x, 0.01 * x)`, or `wb.nn.gelu`."
    ),
    "softmax": (
        "Scale down its inputs, as attention does by `1 / sqrt(d)`. For class probabilities, give "
        "the logits to `wb.nn.cross_entropy`."
    ),
}
_SQUASHED = (
    "Standardise the inputs, give weights a standard deviation near `sqrt(1 / inputs)`, or add "
    "`wb.nn.layer_norm`."
)


@dataclass
class Tally:
    """One layer's activation over all the samples that it has seen, in any iteration or step."""

    graph: StepGraph
    activation: Activation
    is_output: bool
    always_flat: Value = True  # for each unit
    never_flat: Value = True
    samples: int = 0
    entries: int = 0
    flat: Value = 0  # these counts stay on the device until a verdict needs them
    pulled_back: Value = 0

    def add(self, vertex: Vertex, axis: int) -> None:
        family, value = self.activation.family, vertex.node.value
        flat = flat_entries(family, value)
        if not flat.size:
            return
        self.entries += flat.size
        self.flat += np.count_nonzero(flat)
        units = flat.shape[axis] if family == "ReLU" else 1
        self.samples += flat.size // units
        if family == "ReLU":
            by_sample = np.moveaxis(flat, axis, -1).reshape(-1, units)
            self.always_flat &= by_sample.all(0)
            self.never_flat &= ~by_sample.any(0)
        elif self.is_output and flat.any() and (gradient := vertex.node.grad) is not None:
            pull = pull_to_the_middle(family, value, gradient)
            strong = pull > STRONG_PULL * np.abs(gradient).max()
            self.pulled_back += np.count_nonzero(flat & strong)


def unit_findings(steps: Iterable[tuple[StepGraph, Layers]]) -> list[Finding]:
    """`steps` go from the latest backwards, and are read until every layer has enough samples."""
    tallies: dict[Hashable, Tally] = {}
    for age, (graph, layers) in enumerate(steps):
        wanting = {key for key, tally in tallies.items() if tally.samples < ENOUGH_SAMPLES}
        for vertex in graph.vertices:
            activation = _layer_activation(vertex, layers)
            if activation is None:
                continue
            product = layers.product_behind.get(activation.argument)
            weight = layers.applies[product] if product else layers.weights[activation.argument]
            axis = layers.unit_axis(product, vertex.node.shape) if product else -1
            key = (vertex.site, weight.key, vertex.node.shape[axis])
            if not age and key not in tallies:
                tallies[key] = Tally(graph, activation, vertex not in layers.feeds_a_layer)
            if not age or key in wanting:
                tallies[key].add(vertex, axis)
        if all(tally.samples >= ENOUGH_SAMPLES for tally in tallies.values()):
            break
    fields = [(each, name) for each in tallies.values() for name in _COUNTED]
    for field, value in zip(fields, fetched([getattr(*each) for each in fields]), strict=True):
        setattr(*field, value if np.ndim(value) else int(value))
    return [_finding(tally) for tally in tallies.values() if _is_stuck(tally)]


def _layer_activation(vertex: Vertex, layers: Layers) -> Activation | None:
    """Hinge losses, penalties and contact forces look like ReLUs, but are meant to be zero."""
    behind, weights = layers.product_behind, layers.weights
    follows_weights = any(each in behind or each in weights for each in vertex.inputs)
    if not (vertex.node.shape and (follows_weights or vertex.op == "divide")):
        return None
    activation = activation_at(vertex)
    if activation is None or not (activation.argument in behind or activation.argument in weights):
        return None
    is_output = activation.family == "ReLU" and vertex not in layers.feeds_a_layer
    return None if is_output and not _is_affine(activation.argument, layers) else activation


def _is_affine(vertex: Vertex, layers: Layers) -> bool:
    """Whether it is a variable, a layer's product, or that product with a bias."""
    if vertex.op == "subtract":
        left, right = vertex.node.operands
        if left.node is None or right.node is not None or np.ndim(right.value):
            return False
    elif vertex.op != "add" and vertex.kind is not Kind.MOVEMENT:
        return vertex.is_variable or layers.product_behind.get(vertex) is vertex
    computed = [each for each in vertex.inputs if each not in layers.weights]
    return bool(computed) and all(layers.product_behind.get(each) is each for each in computed)


def _is_stuck(tally: Tally) -> bool:
    if tally.activation.family != "ReLU":
        # An output that is confident and right is what training is for.
        if tally.is_output and tally.pulled_back < WRONG * tally.entries:
            return False
        mostly = tally.flat >= MOST * tally.entries and _outnumbers(
            tally.flat, tally.entries - tally.flat
        )
        return mostly or tally.flat == tally.entries >= FEWEST_SATURATED
    if tally.flat == tally.entries:
        return tally.entries >= FEWEST_ZEROS
    dead, always_on = int(np.sum(tally.always_flat)), int(np.sum(tally.never_flat))
    part = HALF if tally.samples >= MANY_SAMPLES else MOST
    # Fresh weights leave as many units always on as always off, however alike the samples are.
    return (
        tally.samples >= FEWEST_SAMPLES
        and dead >= part * np.size(tally.always_flat)
        and _outnumbers(dead, always_on)
    )


def _outnumbers(count: int, other: int) -> bool:
    """By more than coin tosses would explain."""
    return count - other > BY_CHANCE * math.sqrt(count + other)


def _finding(tally: Tally) -> Finding:
    family, vertex, argument = tally.activation
    title = titled(vertex.node)
    if family == "ReLU":
        dead, units = np.count_nonzero(tally.always_flat), np.size(tally.always_flat)
        summary = f"{dead:,} of the {units:,} ReLU units of {title} are dead."
        seen = "the one sample" if tally.samples == 1 else f"all {tally.samples:,} samples"
        details = [f"They give zero for {seen}, so no gradient reaches their weights."]
    else:
        parts = "rows" if family == "softmax" else "entries"
        summary = f"The {family} units of {title} are saturated."
        details = [
            f"{tally.flat / tally.entries:.0%} of {tally.entries:,} {parts} lie where the "
            f"{family} is flat, so hardly any gradient passes."
        ]
    if argument.op not in WRITES and not argument.node.released:
        given = argument.node.value
        if (given := given[np.isfinite(given)]).size:
            details[0] += f" The input runs from {number(given.min())} to {number(given.max())}."
    remedy = _REMEDIES.get(family, _SQUASHED)
    return finding_at(tally.graph, vertex, "dead", "forward", summary, details, remedy)
