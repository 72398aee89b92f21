"""A graph as a Python function, so that `wb.CachedOp(graph)` is cached like any other."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.core import trees
from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.errors import GraphError, ShapeError
from workbench.graph.custom_nodes import CustomSetup
from workbench.graph.floats import TracedFloat
from workbench.graph.ir import Graph, Spec
from workbench.graph.replay import replay


@dataclass(frozen=True)
class Incomplete:
    """Stands for the structure of a graph that does not tell all that its function does."""

    reason: str


def require_complete(graph: Graph) -> None:
    graph.check()
    if isinstance(graph.structure, Incomplete):
        raise GraphError(
            f"The graph of {graph.name} cannot be saved or called by itself, because the function "
            f"{graph.structure.reason}."
        )


def _custom_instances(graph: Graph) -> list[Any]:
    parameters = (each for node in graph.nodes for each in node.parameters)
    own = [each.instance for each in parameters if isinstance(each, CustomSetup)]
    return own + [
        x for node in graph.nodes for body in node.bodies for x in _custom_instances(body)
    ]


def _unpickled(data: bytes, custom: list[type]) -> "GraphFunction":
    from workbench.graph.saving import load_graph

    with TemporaryDirectory() as folder:
        Path(folder, "graph").write_bytes(data)
        return GraphFunction(load_graph(Path(folder, "graph"), custom))


class GraphFunction:
    """Takes one array for each input of the graph but the captured ones, nested in any way."""

    def __init__(self, graph: Graph) -> None:
        require_complete(graph)
        self.graph = graph
        self.__name__ = graph.name
        self.__signature__ = inspect.Signature()

    def __reduce__(self) -> tuple[Any, ...]:
        """Through a graph file, since ops and source positions do not pickle."""
        with TemporaryDirectory() as folder:
            self.graph.save(Path(folder, "graph"))
            data = Path(folder, "graph").read_bytes()
        return _unpickled, (data, list(set(map(type, _custom_instances(self.graph)))))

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
