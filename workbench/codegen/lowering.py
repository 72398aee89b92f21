"""Turning the nodes of a graph into statements."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from workbench.codegen import functions, indexing, products  # noqa: F401  (they define functions)
from workbench.codegen.builder import Builder
from workbench.codegen.layers import WITHOUT_BRANCHES
from workbench.codegen.scalar import Unsupported
from workbench.codegen.statements import Assign, Callback
from workbench.codegen.tensor import Tensor
from workbench.codegen.views import Buffer, Shape
from workbench.core.indexing import ADD_AT, IN_PLACE
from workbench.core.op import Kind
from workbench.graph.ir import Graph, GraphNode, Symbol

# What NumPy code raises on meeting a tensor that lacks something.
_LACKING = (Unsupported, TypeError, AttributeError, ValueError, KeyError)


class Lowering:
    """Of one graph, or one body. `values` holds a `Tensor` for each symbol so far.

    `spare` are the inputs that it may overwrite.
    """

    def __init__(
        self, builder: Builder, graph: Graph, inputs: Sequence[Any], spare: Sequence[Tensor] = ()
    ) -> None:
        self.builder, self.graph, self._depth = builder, graph, builder.depth
        self.values: dict[Symbol, Any] = {}
        self._last_read = {x: at for at, node in enumerate(graph.nodes) for x in node.inputs}
        self._last_read.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
        self._busy_until: dict[Buffer, int] = {}
        self._bind(graph.inputs, inputs)
        self._foreign = set(self._busy_until) - {each.view.buffer for each in spare}

    def results(self) -> list[Any]:
        outer = self.builder.node
        for position, node in enumerate(self.graph.nodes):
            self.builder.node = node
            if node.primitive.is_impure:
                control = importlib.import_module("workbench.codegen.control")
                self._bind(node.outputs, control.lower(self, node))
                continue
            # What is the same at every step of a loop is computed ahead of it.
            depths = [self.values[x].view.depth for x in node.inputs if not x.is_constant]
            with self.builder.hoisted_to(max(depths, default=0)):
                self._bind(node.outputs, self._lower(position, node))
        self.builder.node = outer
        return list(map(self.value_of, self.graph.outputs))

    def value_of(self, symbol: Symbol) -> Any:
        if symbol.is_constant:
            return Tensor(self.builder, self.builder.constant(symbol.constant))
        return self.values[symbol]

    def _bind(self, symbols: Sequence[Symbol], values: Sequence[Any]) -> None:
        for symbol, value in zip(symbols, values, strict=True):
            self.values[symbol] = value
            if type(value) is Tensor:
                until = self._busy_until.get(value.view.buffer, -1)
                self._busy_until[value.view.buffer] = max(until, self._last_read.get(symbol, -1))

    def _lower(self, position: int, node: GraphNode) -> Sequence[Tensor]:
        marks = [len(block) for block in self.builder.blocks]
        copies = dict(self.builder.copies)
        # Python's numbers stay as they are, since they yield to the dtypes of arrays.
        values = [
            x.constant if type(x.constant) in (bool, int, float) else self.value_of(x)
            for x in node.inputs
        ]
        try:
            results = self._generate(position, node, values)
            found = [(each.shape, each.dtype) for each in results]
            if found != [(x.spec.shape, x.spec.dtype) for x in node.outputs]:
                raise Unsupported("its dtype depends on the data")
        except _LACKING as lack:
            for block, mark in zip(self.builder.blocks, marks, strict=True):
                del block[mark:]
            self.builder.copies = copies
            why = str(lack) if type(lack) is Unsupported else "there is no generated code for it"
            return self._through_numpy(node, why)
        return self._without_copying(node, results, marks[-1])

    def _generate(self, position: int, node: GraphNode, values: list[Any]) -> Sequence[Tensor]:
        op, arguments = node.primitive, node.arguments(values)
        if op not in IN_PLACE:
            with np.errstate(all="ignore"):
                result = WITHOUT_BRANCHES.get(op, op.forward)(*arguments)
            return list(result) if node.several else [result]
        (target, value), index = arguments
        if not self._can_overwrite(target, position, values[1:]):
            target = target.copy()
        (indexing.add_at if op is ADD_AT else indexing.setitem)(target, index, value)
        return [target]

    def _can_overwrite(self, x: Tensor, position: int, others: list[Any]) -> bool:
        buffer = x.view.buffer
        return (
            buffer.kind == "scratch"
            and buffer.depth == self._depth  # one that was hoisted is read again at every step
            and self._busy_until[buffer] == position
            and not (buffer in self._foreign or buffer.is_needed_later)
            and all(each.view.buffer is not buffer for each in others if type(each) is Tensor)
            and x.view.is_whole
        )

    def _without_copying(
        self, node: GraphNode, results: Sequence[Tensor], mark: int
    ) -> Sequence[Tensor]:
        """An entrywise op may turn out to give a constant, or its operand as it is."""
        block, result = self.builder.blocks[-1], results[0]
        if len(block) != mark + 1 or node.primitive.kind is not Kind.ELEMENTWISE:
            return results
        value = block[-1].value if type(block[-1]) is Assign else None
        if value is None or value.op not in ("constant", "load"):
            return results
        block.pop()
        if value.op == "constant":
            return [result.lift(value.source).broadcast_to(result.shape)]
        return [result.showing(value.source).reshape(result.shape)]

    def _through_numpy(self, node: GraphNode, why: str) -> list[Tensor]:
        inputs = [self.values[x].view for x in node.inputs if not x.is_constant]
        specs = [(cast(Shape, x.spec.shape), x.spec.dtype) for x in node.outputs]
        outputs = [self.builder.allocate(*spec) for spec in specs]
        self.builder.add(Callback(functools.partial(_evaluate, node), inputs, outputs, why))
        return [Tensor(self.builder, view) for view in outputs]


def _evaluate(node: GraphNode, inputs: list[Any], outputs: list[Any]) -> None:
    given = iter(inputs)
    values = [x.constant if x.is_constant else next(given) for x in node.inputs]
    with np.errstate(all="ignore"):  # like the generated code around it
        results = node.evaluate(values)
    for output, result in zip(outputs, results, strict=True):
        if (result.shape, result.dtype) != (output.shape, output.dtype):
            raise Unsupported("the data has changed its dtype")
        output[...] = result
