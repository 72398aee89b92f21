"""Following non-finite gradients from the variables up to the rules that made them."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from workbench.core.op import Kind, Value
from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.blame import (
    Mask,
    Origin,
    Trail,
    entry,
    first,
    narrowed,
    non_finite,
    pulled_back,
)
from workbench.inspect.diagnosis.graph import RESULT, Input, StepGraph, Vertex
from workbench.inspect.origins import any_impure

_SELECTIONS = ("where", "getitem", "setitem", "maximum", "minimum", "relu", "keep", "clip")


class Doubt(IntEnum):
    """A consumer is blamed only if no other is blamed with less doubt."""

    NONE = 0
    ZERO_GRADIENT = 1  # 0 * inf, unless the zero was a mask, which the tape does not keep
    CUSTOM = 2  # its backward is the user's code, which is not run again
    UNSELECTED = 3  # 0 * inf, where the zero very likely was a mask


class Suspect(NamedTuple):
    doubt: Doubt
    origin: Origin | None  # None if it only passed on what it was given


def trace_gradients(graph: StepGraph, trail: Trail) -> None:
    """Explain the entries that `trail` holds. Its origins end up in backward's order."""
    for vertex in graph.vertices:
        mask = trail.masks.pop(vertex, None)
        if mask is None:
            continue
        consumers = [each for each in vertex.consumers if each in graph.reached]
        # A write to this vertex takes over the mask, so it comes last.
        consumers.sort(key=lambda each: each.op == "setitem")
        suspects = [
            suspect
            for consumer in consumers
            if not consumer.node.released
            for suspect in _suspects(graph, trail, vertex, consumer, mask)
        ]
        if suspects:
            least = min(suspect.doubt for suspect in suspects)
            for doubt, origin in suspects:
                if origin is not None and doubt == least:
                    trail.origins.append(origin)
                    trail.link(origin.vertex, vertex)
        elif (left := mask & non_finite(gradient := vertex.node.grad)).any():
            trail.began(vertex, "sum" if consumers else "seed", gradient, left)
    trail.origins.sort(key=lambda origin: -origin.vertex.number)


def _suspects(
    graph: StepGraph, trail: Trail, vertex: Vertex, consumer: Vertex, mask: Mask
) -> Iterator[Suspect]:
    """What `consumer` has to do with the entries `mask` of the gradient of `vertex`."""
    if consumer.op == "setitem":
        yield from _through_write(graph, trail, vertex, consumer, mask)
        return
    gradient = consumer.node.grad
    inherited = non_finite(gradient)
    if consumer.op not in _SELECTIONS and inherited.size and inherited.all() and mask.all():
        pass  # the usual case far from the cause, which leaves nothing to narrow down
    elif consumer.op == RESULT:
        inherited = inherited & mask
    elif consumer.op == "getitem":
        inherited = inherited & mask[internals.index_of(consumer.node)]
    elif any_impure([consumer.node]) or consumer.node.is_cached_call:
        if not inherited.any():
            origin = _origin(vertex, consumer, vertex.node.grad, mask)
            yield Suspect(Doubt.CUSTOM, origin._replace(reason="custom"))
    elif consumer.kind is Kind.ELEMENTWISE:
        reaching = np.zeros(consumer.node.shape, bool)
        for position, operand in enumerate(consumer.node.operands):
            if graph.find(operand.node) is vertex:
                share = internals.elementwise_share(consumer.node, position)
                bad = non_finite(share) & mask
                reaching |= bad
                yield from _made_by_rule(vertex, consumer, share, bad & ~inherited)
        inherited = inherited & reaching
    else:
        share = pulled_back(graph, consumer, gradient).get(vertex)
        bad = non_finite(share) & mask
        if not bad.any():
            return
        if not inherited.any():
            yield Suspect(Doubt.NONE, _origin(vertex, consumer, share, bad))
    if inherited.any():
        trail.blame(consumer, inherited, vertex)
        yield Suspect(Doubt.NONE, None)


def _origin(vertex: Vertex, consumer: Vertex, share: Value, bad: Mask) -> Origin:
    element, receiver = first(bad), Input(vertex, vertex.node.name or vertex.node.op, None)
    count = int(np.count_nonzero(bad))
    return Origin(consumer, "op", entry(share, element), element, count, receiver)


def _made_by_rule(vertex: Vertex, consumer: Vertex, share: Value, bad: Mask) -> Iterator[Suspect]:
    if (certain := bad & (consumer.node.grad != 0)).any():
        yield Suspect(Doubt.NONE, _origin(vertex, consumer, share, certain))
    elif bad.any():
        unselected = all(each.op in _SELECTIONS for each in consumer.consumers)
        doubt = Doubt.UNSELECTED if unselected else Doubt.ZERO_GRADIENT
        yield Suspect(doubt, _origin(vertex, consumer, share, bad))


def _through_write(
    graph: StepGraph, trail: Trail, vertex: Vertex, write: Vertex, mask: Mask
) -> Iterator[Suspect]:
    index = internals.index_of(write.node)
    buffer, source = (graph.find(each.node) for each in write.node.operands)
    if source is vertex:
        shape = np.broadcast_to(False, write.node.shape)[index].shape
        trail.blame_at(
            write, index, narrowed(mask, mask.shape[max(mask.ndim - len(shape), 0) :]), vertex
        )
    if buffer is vertex:
        mask[index] = False
        trail.blame(write, mask, vertex)
    yield Suspect(Doubt.NONE, None)
