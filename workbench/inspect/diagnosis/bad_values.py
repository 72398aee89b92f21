"""Following non-finite values back, from where they do harm to the ops that made them."""

import numpy as np

from workbench.core.op import Kind, Value
from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.blame import Mask, Trail, narrowed, non_finite, pulled_back
from workbench.inspect.diagnosis.graph import RESULT, Input, StepGraph, Vertex


def trace_values(graph: StepGraph, trail: Trail) -> None:
    """Explain the entries that `trail` holds. Its origins end up earliest first."""
    for vertex in reversed(graph.vertices):
        mask = trail.masks.pop(vertex, None)
        if mask is None:
            continue
        if vertex.op == RESULT:
            trail.blame(vertex.inputs[0], mask, vertex)
        elif vertex.op == "setitem" and not vertex.node.released:
            _through_write(graph, trail, vertex, mask)
        else:
            value = vertex.node.value
            mask = mask & non_finite(value)
            if mask.any():
                _through_op(graph, trail, vertex, value, mask)
    trail.origins.reverse()


def _through_op(graph: StepGraph, trail: Trail, vertex: Vertex, value: Value, mask: Mask) -> None:
    if vertex.op in ("variable", "constant"):
        trail.began(vertex, "variable", value, mask)
    elif any(each.node.released for each in vertex.inputs):
        trail.began(vertex, "released", value, mask)
    elif _only_passes_nan_on(vertex, mask):
        trail.blame(vertex.inputs[0], mask, vertex)
    elif vertex.op == "getitem" and vertex.inputs:
        trail.blame_at(vertex.inputs[0], internals.index_of(vertex.node), mask, vertex)
    elif vertex.kind is Kind.ELEMENTWISE:
        _through_elementwise(graph, trail, vertex, value, mask)
    else:
        _through_mixing(graph, trail, vertex, value, mask)


def _only_passes_nan_on(vertex: Vertex, mask: Mask) -> bool:
    """The usual case far from the cause, which needs no look at constants."""
    if vertex.kind is not Kind.ELEMENTWISE or vertex.op == "where" or len(vertex.inputs) != 1:
        return False
    source = vertex.inputs[0].node
    return source.shape == mask.shape and bool(np.isnan(source.value[mask]).all())


def _pass_to(graph: StepGraph, trail: Trail, vertex: Vertex, operand: Input, mask: Mask) -> None:
    if operand.vertex is not None:
        trail.blame(operand.vertex, mask, vertex)
    elif not _through_cuts(graph, trail, vertex):
        trail.began(vertex, "constant", operand.value, mask, operand)


def _through_cuts(graph: StepGraph, trail: Trail, vertex: Vertex) -> bool:
    """Whether a bad constant was computed on the tape after all, and then detached or paused."""
    unseen = [each for each in internals.shadows_behind(vertex.node) if _is_bad(each.value)]
    explained = False
    while unseen:
        node = unseen.pop()
        if (source := graph.vertex_of.get(node)) is not None:
            trail.blame(source, non_finite(node.value), vertex)
        elif node not in trail.cuts_passed:
            trail.cuts_passed.add(node)
            if bad := [each for each in node.operands if _is_bad(each.value)]:
                unseen.extend(each.node for each in bad if each.node is not None)
                continue
            paused = Vertex(node, vertex.calls, vertex.number)
            trail.began(paused, "op", node.value, non_finite(node.value))
            trail.link(paused, vertex)
        explained = True
    return explained


def _is_bad(value: Value) -> bool:
    return bool(non_finite(value).any())


def _through_write(graph: StepGraph, trail: Trail, vertex: Vertex, mask: Mask) -> None:
    """Reads no state of the buffer, and hands its mask on, so it costs only the written entries."""
    buffer, source = vertex.node.operands
    index = internals.index_of(vertex.node)
    written = np.array(mask[index])
    if written.any():
        mask[index] = False
        operand = Input(graph.find(source.node), source.label, source.value)
        brought = narrowed(written, np.shape(operand.value)) & non_finite(operand.value)
        if brought.any():
            _pass_to(graph, trail, vertex, operand, brought)
        else:  # too large for the buffer's dtype
            value = vertex.node.value
            trail.began(vertex, "op", value, non_finite(value))
    if buffer.node in graph.vertex_of:
        trail.blame(graph.vertex_of[buffer.node], mask, vertex)
    elif (left := mask & non_finite(buffer.value)).any():
        _pass_to(graph, trail, vertex, Input(None, buffer.label, buffer.value), left)


def _through_elementwise(
    graph: StepGraph, trail: Trail, vertex: Vertex, value: Value, mask: Mask
) -> None:
    operands = graph.operands(vertex)
    suspects = [mask & non_finite(each.value) for each in operands]
    if vertex.op == "where":
        suspects[1] = suspects[1] & operands[0].value
        suspects[2] = suspects[2] & np.logical_not(operands[0].value)
    nans = [
        suspect & np.isnan(each.value) if suspect.any() else suspect
        for suspect, each in zip(suspects, operands, strict=True)
    ]
    # A NaN explains more than an infinity beside it, and a computed infinity more than a mask.
    tracked = [at for at, each in enumerate(operands) if each.vertex is not None]
    constants = [at for at in range(len(operands)) if at not in tracked]
    left = mask
    for entries, positions in (
        (nans, tracked + constants),
        (suspects, tracked),
        (suspects, constants),
    ):
        unexplained = left
        for at in positions:
            if (hit := entries[at] & unexplained).any():
                _pass_to(
                    graph, trail, vertex, operands[at], narrowed(hit, np.shape(operands[at].value))
                )
                left = left & ~hit
    if left.any():
        trail.began(vertex, "op", value, left)


def _through_mixing(
    graph: StepGraph, trail: Trail, vertex: Vertex, value: Value, mask: Mask
) -> None:
    """An op in which an entry of the result may come from any entry of an operand."""
    operands = graph.operands(vertex)
    # Functions such as `np.nanstd` skip the NaNs in their constants, and bring their own.
    if all(each.vertex is not None for each in operands) and not vertex.op.startswith("nan"):
        operands += [Input(None, "", each) for each in internals.hidden_constants(vertex.node)]
    operands += [Input(None, "matrix.data", each) for each in internals.sparse_entries(vertex.node)]
    suspects = [(each, non_finite(each.value)) for each in operands]
    if vertex.kind is Kind.REDUCTION:
        suspects = [(operands[0], suspects[0][1] & internals.before_reduction(vertex.node, mask))]
    elif vertex.kind is Kind.MOVEMENT and vertex.inputs:
        # The op's own rule tells where the entries that matter came from.
        reach = pulled_back(graph, vertex, mask)
        suspects = [
            (each, bad & (reach.get(each.vertex, 0) != 0) if each.vertex else bad)
            for each, bad in suspects
        ]
    suspects = [(each, bad) for each, bad in suspects if bad.any()]
    is_nan = np.isnan(value)[mask]
    # No op makes an infinity of a NaN, and a NaN going in is reason enough for one coming out.
    if not is_nan.any():
        suspects = [(each, bad & ~np.isnan(each.value)) for each, bad in suspects]
    elif is_nan.all() and any((bad & np.isnan(each.value)).any() for each, bad in suspects):
        suspects = [(each, bad & np.isnan(each.value)) for each, bad in suspects]
    suspects = [(each, bad) for each, bad in suspects if bad.any()]
    tracked = [(each, bad) for each, bad in suspects if each.vertex is not None]
    for operand, bad in tracked or suspects[:1]:
        _pass_to(graph, trail, vertex, operand, bad)
    if not suspects:
        trail.began(vertex, "op", value, mask)
