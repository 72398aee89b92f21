"""The shapes of the ops behind `wb.nn`. A window holds the size of its image."""

import math

from workbench.graph.inference.broadcasting import axes
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import GraphNode


def _patches(node: GraphNode, solver: Solver) -> None:
    pair, (window,) = (solver.inputs[0], solver.outputs[0]), node.parameters
    images, patches = pair if node.op == "unfold" else pair[::-1]
    for fact in solver.inputs:  # `conv2d` goes on to reshape by the sizes that it saw
        solver.shape(fact, fact.symbol.spec.shape)
    solver.shape(images, (None, None, *window.image))
    solver.shape(patches, (None, math.prod(window.kernel), *window.places, None))
    solver.same_size((images, 0), (patches, -1))
    solver.same_size((images, 1), (patches, 0))


def _max_pool(node: GraphNode, solver: Solver) -> None:
    (x,), (result,), (window,) = solver.inputs, solver.outputs, node.parameters
    solver.at_least(x, 2)
    solver.same_rank(x, result)
    for source, target in zip(axes(x, 2), axes(result, 2), strict=True):
        solver.same_size(source, target)
    for number in (-2, -1):
        solver.size((x, number), window.image[number])
        solver.size((result, number), window.places[number])


def _cross_entropy(node: GraphNode, solver: Solver) -> None:
    (logits, labels), (result,), (axis, reduction) = solver.inputs, solver.outputs, node.parameters
    solver.rank(logits, len(logits.symbol.spec.shape or ()))  # `axis` is counted from the front
    solver.same_rank(logits, labels, 1)
    examples = axes(logits)
    del examples[axis]
    for source, target in zip(examples, axes(labels), strict=True):
        solver.same_size(source, target)
    if reduction == "none":
        solver.same_shape(result, labels)
    else:
        solver.rank(result, 0)


RULES = {
    "unfold": _patches,
    "fold": _patches,
    "max_pool2d": _max_pool,
    "cross_entropy": _cross_entropy,
}
