"""Which part of a segment runs on which device. As in eager code, that follows from the inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.codegen.eligibility import is_upload
from workbench.codegen.scalar import Unsupported
from workbench.control.branches import COND, captured_by
from workbench.core import devices
from workbench.graph.ir import Graph, GraphNode, Symbol


class OnTheHost(Unsupported):
    """No op of the segment has an operand on a GPU."""


class _Places(dict[Symbol, str]):
    """The device that eager code has each value on, also inside bodies."""

    def __missing__(self, constant: Symbol) -> str:
        return self.setdefault(constant, devices.device_of(constant.constant))

    def follow(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        """Returns the places of its outputs."""
        self.update(zip(graph.inputs, inputs, strict=False))
        for node in graph.nodes:
            self.update(zip(node.outputs, self._results(node), strict=True))
        return [self[symbol] for symbol in graph.outputs]

    def _results(self, node: GraphNode) -> list[str]:
        operands = [self[symbol] for symbol in node.inputs]
        if not node.bodies:
            place = node.parameters[1] if is_upload(node) else max(operands, default="cpu")
            return [place] * len(node.outputs)
        given = operands[captured_by(0, node.parameters)] if node.primitive is COND else operands
        results = self.follow(node.bodies[0], given)
        return [*results, max(operands + results)]


class Placement:
    """Ops on host values alone, such as the decay of a learning rate, stay there and go first.

    `on_gpu` has the others. Its inputs are the values that it reads from outside and from them.
    """

    def __init__(
        self, graph: Graph, places: Sequence[str], by_numpy: Callable[[Graph], Callable[..., Any]]
    ) -> None:
        where, made = _Places(), set[Symbol]()
        where.follow(graph, places)
        host_nodes: list[GraphNode] = []
        gpu_nodes: list[GraphNode] = []
        for node in graph.nodes:
            if made.isdisjoint(node.inputs) and where[node.outputs[-1]] == "cpu":
                host_nodes.append(node)
            else:
                gpu_nodes.append(node)
                made.update(node.outputs)
        gpus = set(where.values()) - {"cpu"}
        if not gpu_nodes:
            raise OnTheHost("their operands are on the host")
        if len(gpus) > 1:
            raise Unsupported("they are on several GPUs")
        if any(node.primitive.is_impure for node in host_nodes):
            raise Unsupported("a loop or branch among them is on the host")
        self.device, self._graph, self.on_gpu = gpus.pop(), graph, graph
        # A loop on a GPU also carries those of its states that belong on the host.
        self._fetched = [x for x in graph.outputs if x in made and where[x] == "cpu"]
        self._from_host: list[Symbol] = []
        self._on_host: Callable[..., Any] = lambda *_inputs: ()
        if host_nodes:
            read = [x for node in gpu_nodes for x in node.inputs if not x.is_constant]
            inputs = [x for x in dict.fromkeys(read) if x not in made]
            self.on_gpu = Graph(inputs, gpu_nodes, [x for x in graph.outputs if x in made])
            wanted = {*inputs, *graph.outputs}
            self._from_host = [x for node in host_nodes for x in node.outputs if x in wanted]
            self._on_host = by_numpy(Graph(graph.inputs, host_nodes, self._from_host))

    def run(self, inputs: list[Any], on_gpu: Callable[["Placement", list[Any]], Any]) -> Any:
        if self.on_gpu is self._graph and not self._fetched:
            return on_gpu(self, inputs)
        values: dict[Symbol, Any] = dict(zip(self._graph.inputs, inputs, strict=True))
        values.update(zip(self._from_host, self._on_host(*inputs), strict=True))
        results = on_gpu(self, [values[x] for x in self.on_gpu.inputs])
        values.update(zip(self.on_gpu.outputs, results, strict=True))
        values.update({x: devices.move(values[x], "cpu") for x in self._fetched})
        return [values[x] for x in self._graph.outputs]
