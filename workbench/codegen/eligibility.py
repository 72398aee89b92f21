"""Which nodes generated code can run, if need be by calling NumPy for some."""

from collections.abc import Mapping

from workbench.codegen.scalar import DTYPES
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.ops.shapes import TO_DEVICE


def _is_fixed(spec: Spec) -> bool:
    return spec.is_known and spec.storage == "dense" and spec.dtype in DTYPES and all(spec.shape)  # type: ignore[arg-type]


def _all_fixed(symbols: tuple[Symbol, ...] | list[Symbol]) -> bool:
    return all(_is_fixed(symbol.spec) for symbol in symbols)


def origins_in(graph: Graph) -> dict[Symbol, GraphNode]:
    """The loop or branch behind each value that stands for the steps of one."""
    origins = {symbol: symbol.steps_of for symbol in graph.inputs if symbol.steps_of}
    return origins | {node.outputs[-1]: node for node in graph.nodes if node.bodies}


def is_eligible(node: GraphNode, origins: Mapping[Symbol, GraphNode]) -> bool:
    if node.op == "control_backward":
        origin = origins.get(node.inputs[0])
        return origin is not None and is_eligible(origin, {}) and _all_fixed(node.inputs[1:])
    if node.bodies:
        # Only the outputs of a `while_loop` can differ from the body's, in their count of rows.
        parts = (_all_fixed(body.outputs) and is_wholly_eligible(body) for body in node.bodies)
        is_marked = any(body.marks for body in node.bodies)  # their gradients are kept step by step
        return not is_marked and _all_fixed(node.inputs) and all(parts)
    stays = not node.primitive.is_impure and (node.op != "to" or is_upload(node))
    return stays and _all_fixed(node.inputs + node.outputs)


def is_upload(node: GraphNode) -> bool:
    """A kernel gets all its operands on its GPU anyway."""
    return node.primitive is TO_DEVICE and node.parameters[0] == "cpu" != node.parameters[1]


def is_wholly_eligible(graph: Graph) -> bool:
    origins = origins_in(graph)
    return not graph.is_dynamic and all(is_eligible(node, origins) for node in graph.nodes)
