"""Which part of a segment runs on which device. As in eager code, that follows from the inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.codegen.scalar import Unsupported
from workbench.core import devices
from workbench.graph.ir import Graph, GraphNode, Symbol


class OnTheHost(Unsupported):
    """No op of the segment has an operand on a GPU."""


def _constants_of(node: GraphNode) -> set[str]:
    """The devices that they are on, with those in its bodies."""
    symbols = [*node.inputs, *[x for body in node.bodies for x in body.outputs]]
    places = {devices.device_of(x.constant) for x in symbols if x.is_constant}
    return places.union(*[_constants_of(x) for body in node.bodies for x in body.nodes])


class Placement:
    """Ops on host values alone, such as the decay of a learning rate, stay there and go first.

    `on_gpu` has the others. Its inputs are the values that it reads from outside and from them.
    """

    def __init__(
        self, graph: Graph, places: Sequence[str], by_numpy: Callable[[Graph], Callable[..., Any]]
    ) -> None:
        where = dict(zip(graph.inputs, places, strict=True))
        host_nodes: list[GraphNode] = []
        gpu_nodes: list[GraphNode] = []
        for node in graph.nodes:
            found = {where[x] for x in node.inputs if not x.is_constant} | _constants_of(node)
            place = max(found, default="cpu")
            where.update(dict.fromkeys(node.outputs, place))
            (host_nodes if place == "cpu" else gpu_nodes).append(node)
        gpus = set(where.values()) - {"cpu"}
        if not gpu_nodes:
            raise OnTheHost("their operands are on the host")
        if len(gpus) > 1:
            raise Unsupported("they are on several GPUs")
        if any(node.primitive.is_impure for node in host_nodes):
            raise Unsupported("a loop or branch among them is on the host")
        self.device, self._graph, self.on_gpu = gpus.pop(), graph, graph
        self._on_host: Callable[..., Any] | None = None
        if host_nodes:
            read = [x for node in gpu_nodes for x in node.inputs if not x.is_constant]
            made = {x for node in gpu_nodes for x in node.outputs}
            inputs = [x for x in dict.fromkeys(read) if x not in made]
            self.on_gpu = Graph(inputs, gpu_nodes, [x for x in graph.outputs if x in made])
            wanted = {*inputs, *graph.outputs}
            self._from_host = [x for node in host_nodes for x in node.outputs if x in wanted]
            self._on_host = by_numpy(Graph(graph.inputs, host_nodes, self._from_host))

    def run(self, inputs: list[Any], on_gpu: Callable[["Placement", list[Any]], Any]) -> Any:
        if self._on_host is None:
            return on_gpu(self, inputs)
        values: dict[Symbol, Any] = dict(zip(self._graph.inputs, inputs, strict=True))
        values.update(zip(self._from_host, self._on_host(*inputs), strict=True))
        results = on_gpu(self, [values[x] for x in self.on_gpu.inputs])
        values.update(zip(self.on_gpu.outputs, results, strict=True))
        return [values[x] for x in self._graph.outputs]
