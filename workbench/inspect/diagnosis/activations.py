"""Recognising activations, however they were written, and telling which entries are flat."""

from typing import Literal, NamedTuple

import numpy as np

from workbench.core.op import Value
from workbench.inspect.diagnosis.graph import WRITES, Vertex
from workbench.inspect.origins import origin_of

Family = Literal["ReLU", "tanh", "sigmoid", "softmax"]
FLAT = 0.02  # of the steepest slope

_BY_OP: dict[str, Family] = {
    "relu": "ReLU",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "expit": "sigmoid",
    "softmax": "softmax",
}
_MAY_RECTIFY = ("maximum", "fmax", "clip", "where", "multiply", "setitem")


class Activation(NamedTuple):
    family: Family
    vertex: Vertex
    argument: Vertex


def activation_at(vertex: Vertex) -> Activation | None:
    if not vertex.inputs or vertex.node.dtype.kind != "f" or vertex.node.released:
        return None
    if vertex.op in _BY_OP:
        return Activation(_BY_OP[vertex.op], vertex, vertex.inputs[0])
    if vertex.op in ("divide", "reciprocal", "power") and (found := _quotient(vertex)):
        return found
    if vertex.op in ("divide", "multiply") and (found := _mean_with_magnitude(vertex)):
        return found
    argument = vertex.inputs[0]
    if len(vertex.inputs) > 1 or argument.node.shape != vertex.node.shape:
        return None
    if vertex.op in _MAY_RECTIFY or origin_of(vertex.node) in ("Function", "Operator"):
        return Activation("ReLU", vertex, argument) if _rectifies(vertex, argument) else None
    return None


def _quotient(vertex: Vertex) -> Activation | None:
    """`1 / (1 + exp(-x))`, `exp(x) / (1 + exp(x))` or `exp(x) / sum(exp(x))`."""
    below = vertex.inputs[-1]
    if below.op == "getitem" or (below.op == "reshape" and below.inputs):  # as in `[:, None]`
        below = below.inputs[0] if below.inputs else below
    if len(below.inputs) != 1 or below.inputs[0].op != "exp" or not below.inputs[0].inputs:
        return None
    exponent = below.inputs[0].inputs[0]
    if below.op == "sum" and vertex.inputs[0].op == "exp":
        return Activation("softmax", vertex, exponent)
    if below.op == "add" and any(each.label == "1" for each in below.node.operands):
        above = vertex.node.operands[0]
        if vertex.op != "divide" or above.label == "1" or vertex.inputs[0].op == "exp":
            return Activation("sigmoid", vertex, exponent)
    return None


def _mean_with_magnitude(vertex: Vertex) -> Activation | None:
    """`(x + abs(x)) / 2`."""
    total = vertex.inputs[0]
    if len(vertex.inputs) == 1 and total.op == "add" and len(total.inputs) == 2:
        x, magnitude = sorted(total.inputs, key=lambda each: each.number)
        if magnitude.op in ("absolute", "fabs") and magnitude.inputs == [x]:
            return Activation("ReLU", vertex, x)
    return None


def _rectifies(vertex: Vertex, argument: Vertex) -> bool:
    """By its values, so that `where(x > 0, x, 0)` and `x * (x > 0)` count, and dropout does not."""
    if argument.op in WRITES or argument.node.released:
        return False
    if vertex.op == "setitem" and any(each.op in WRITES for each in vertex.consumers):
        return False
    x = argument.node.value
    if vertex.op == "multiply":
        masks = [each.value for each in vertex.node.operands if each.node is None]
        if not masks or np.shape(masks[0]) != x.shape:
            return False
    value = vertex.node.value
    ceiling = value.max(initial=0) if vertex.op == "clip" else 0  # as in `np.clip(x, 0, 6)`
    return bool(np.array_equal(value, np.clip(x, 0, ceiling or None)))


def softmax_rows(probabilities: Value, array: Value) -> Value | None:
    """`array` with one row for each distribution in `probabilities`."""
    for axis in reversed(range(probabilities.ndim)):
        if probabilities.shape[axis] > 1 and np.allclose(probabilities.sum(axis), 1, atol=0.01):
            return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
    return None


def flat_entries(family: Family, value: Value) -> Value:
    """Where hardly any gradient passes. For softmax there is one entry for each distribution."""
    if family == "ReLU":
        return value == 0
    if family == "softmax":
        rows = softmax_rows(value, value)
        return np.zeros(0, bool) if rows is None else rows.max(1) > 1 - FLAT / 2
    centred = value if family == "tanh" else 2 * value - 1
    return 1 - centred**2 < FLAT


def pull_to_the_middle(family: Family, value: Value, gradient: Value) -> Value:
    """How hard the loss pulls each of the `flat_entries` back from the extreme that it is at."""
    if family != "softmax":
        return gradient * np.sign(value if family == "tanh" else value - 0.5)
    rows, pulls = softmax_rows(value, value), softmax_rows(value, gradient)
    if rows is None or pulls is None:
        return np.zeros(0)
    return pulls[np.arange(len(rows)), rows.argmax(1)] - pulls.min(1)
