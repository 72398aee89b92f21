"""A whole graph as fused statements, with its inputs and results. Back ends start from this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from workbench.codegen.builder import Builder
from workbench.codegen.fusion import fuse
from workbench.codegen.lowering import Lowering
from workbench.codegen.statements import Block
from workbench.codegen.steps import Rows, Run
from workbench.codegen.tensor import Tensor
from workbench.codegen.views import Buffer, Shape, View, dense_strides
from workbench.graph.ir import Graph, Symbol


@dataclass
class Lowered:
    """The steps of a loop or a branch go in and out as one integer, their `path`."""

    block: Block
    inputs: list[View]
    outputs: list[View]  # each of the whole of a buffer, in some order of its axes
    growing: dict[int, View]  # for the outputs that are only the count of these rows
    values: dict[Symbol, View]  # where each value of the graph was put, before fusion


def lower(graph: Graph, strides: Sequence[Shape | None], device: str = "cpu") -> Lowered:
    """`strides` are those of each input, in entries and not negative. None means contiguous."""
    builder = Builder(device)
    inputs = [_input(*pair) for pair in zip(graph.inputs, strides, strict=True)]
    given: list[Any] = [Tensor(builder, view) for view in inputs]
    given = [
        Run(y.steps_of, x) if y.steps_of else x for x, y in zip(given, graph.inputs, strict=True)
    ]
    lowering = Lowering(builder, graph, given)
    outputs, growing = [], {}
    for position, result in enumerate(lowering.results()):
        if type(result) is Rows:
            growing[position], result = result.stack.view, result.count
        tensor = result.path if type(result) is Run else result
        if tensor.view.buffer.kind != "scratch" or not tensor.view.is_whole:
            tensor = tensor.copy()
        tensor.view.buffer.kind = "output"
        outputs.append(tensor.view)
    fuse(builder.blocks[0], [view.buffer for view in (*outputs, *growing.values())])
    values = {symbol: x.view for symbol, x in lowering.values.items() if type(x) is Tensor}
    return Lowered(builder.blocks[0], inputs, outputs, growing, values)


def _input(symbol: Symbol, strides: Shape | None) -> View:
    shape = () if symbol.steps_of else cast(Shape, symbol.spec.shape)
    dtype = np.dtype(np.int64) if symbol.steps_of else symbol.spec.dtype
    strides = dense_strides(shape) if strides is None else strides
    span = 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])
    return View(Buffer(span, dtype, "input"), shape, strides)
