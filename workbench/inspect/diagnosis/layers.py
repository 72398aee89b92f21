"""The layers of a network, told from its graph: which ops apply weights, and what follows them."""

import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from workbench.core.op import Kind
from workbench.inspect.diagnosis import internals
from workbench.inspect.diagnosis.graph import StepGraph, Vertex

_PRODUCTS = frozenset(
    {"matmul", "dot", "einsum", "tensordot", "inner", "matvec", "vecmat", "sparse_matmul"}
    | {"conv2d", "convolve", "correlate", "linear", "addmm", "mm", "multiply"}
    | {"bmm", "mv", "conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d"}
)
# What may stand between a layer's product and its activation.
_ADJUSTMENTS = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "where", "keep", "dropout"}
    | {"layer_norm", "standardize", "max_pool2d", "split", "exp", "absolute"}
    | {"batch_norm", "group_norm", "instance_norm", "rms_norm"}
)


class Weight(NamedTuple):
    """A variable, or a part of one such as `Ws[3]`."""

    variable: Vertex
    part: str = ""

    @property
    def key(self) -> Hashable:
        """The same in every training step."""
        return internals.variable_of(self.variable.node), self.part


class Layers:
    def __init__(self, graph: StepGraph) -> None:
        self.weights: dict[Vertex, Weight] = {}  # variables, and rearrangements of them
        self.applies: dict[Vertex, Weight] = {}  # the ops that multiply by a weight
        self.product_behind: dict[Vertex, Vertex] = {}  # the latest, with no activation since
        for vertex in graph.vertices:
            self._classify(vertex)
        self.feeds_a_layer: set[Vertex] = set()
        for vertex in reversed(graph.vertices):
            if vertex in self.feeds_a_layer or self.is_matrix_layer(vertex):
                self.feeds_a_layer.update(vertex.inputs)

    def _classify(self, vertex: Vertex) -> None:
        inputs, weights, behind = vertex.inputs, self.weights, self.product_behind
        if vertex.is_variable:
            weights[vertex] = Weight(vertex)
        elif vertex.kind is Kind.MOVEMENT and len(inputs) == 1 and inputs[0] in weights:
            variable, part = weights[inputs[0]]
            detail = vertex.node.detail if vertex.op == "getitem" else ""
            weights[vertex] = Weight(variable, part + detail if len(part) < 64 else part)
        else:
            applied = [weights[each] for each in inputs if each in weights]
            # A cached call that stays closed, or a custom op, may well be a layer.
            if applied and (vertex.op in _PRODUCTS or vertex.kind is Kind.SUBGRAPH):
                self.applies[vertex] = max(applied, key=lambda each: len(each.variable.node.shape))
            products = [behind[each] for each in inputs if each in behind]
            if self.is_matrix_layer(vertex) and not (vertex.op == "multiply" and products):
                behind[vertex] = vertex
            elif products and (
                vertex.kind is Kind.MOVEMENT or vertex.op in _ADJUSTMENTS or vertex.op in _PRODUCTS
            ):
                behind[vertex] = max(products, key=lambda each: each.number)

    def is_matrix_layer(self, vertex: Vertex) -> bool:
        """Multiplying by a single number, such as a spring's stiffness, makes no layer of units."""
        weight = self.applies.get(vertex)
        return weight is not None and math.prod(weight.variable.node.shape) > 1

    def unit_axis(self, product: Vertex, shape: tuple[int, ...]) -> int:
        """The axis along which the units lie, in an array of `shape` that follows `product`."""
        if spatial := re.fullmatch(r"conv(?:_transpose)?(\d)d", product.op):
            return -1 - int(spatial[1]) if len(shape) > int(spatial[1]) else -1
        if product.op in ("matmul", "dot") and len(shape) > 1 and shape == product.node.shape:
            left = product.node.operands[0].node
            on_the_left = left is not None and product.inputs[0] in self.weights
            if on_the_left and not (len(product.inputs) > 1 and product.inputs[1] in self.weights):
                return -2
        return -1
