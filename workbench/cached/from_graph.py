"""A graph as a Python function, so that `wb.CachedOp(graph)` is cached like any other."""

import inspect
from typing import Any

from workbench.core import trees
from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.graph.floats import TracedFloat
from workbench.graph.ir import Graph, Spec
from workbench.graph.replay import replay


class GraphFunction:
    """Takes one array for each input of the graph but the captured ones, nested in any way."""

    def __init__(self, graph: Graph) -> None:
        graph.check()
        self.graph = graph
        self.__name__ = graph.name
        self.__signature__ = inspect.Signature()

    def __call__(self, *args: Any) -> Any:
        graph = self.graph
        symbols = graph.inputs[: len(graph.inputs) - len(graph.captured)]
        given = args if len(args) == len(symbols) else trees.leaves(args)
        if len(given) != len(symbols):
            names = ", ".join(symbol.name or "?" for symbol in symbols)
            raise TypeError(
                f"{graph.name} takes {len(symbols)} arrays ({names}), not {len(given)}."
            )
        inputs = []
        for symbol, each in zip(symbols, given, strict=True):
            array = Array.wrap(each.traced) if type(each) is TracedFloat else as_array(each)
            found = Spec.of(array)
            if (found.shape, found.dtype) != (symbol.spec.shape, symbol.spec.dtype):
                raise ShapeError(
                    f"Input `{symbol.name}` of {graph.name} must be {symbol.spec}, as when it was "
                    f"traced, but is {found}. Convert it, or trace the function for this input."
                )
            inputs.append(array if isinstance(array, Array) else Array.wrap(array.copy()))
        values = replay(graph, [*inputs, *map(Array.wrap, graph.captured)], {})
        outputs = [values[symbol] for symbol in graph.outputs]
        if graph.structure is not None:
            return trees.map_leaves(outputs.__getitem__, graph.structure)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
