"""Running a graph op by op on `wb.Array`s, so that it is recorded like the code it came from."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.core.array import Array, raw
from workbench.core.creation import mark
from workbench.core.dispatch import apply
from workbench.core.errors import ShapeChanged
from workbench.core.modes import state
from workbench.core.op import Value
from workbench.core.trees import leaves
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.graph.numpy_calls import NumpyCall
from workbench.graph.traced import Traced

Environment = dict[Symbol, Any]


def impure_results(graph: Graph) -> list[Symbol]:
    """What a replay cannot compute again: random draws, and the results of custom ops."""
    return [symbol for node in graph.nodes if node.primitive.is_impure for symbol in node.outputs]


def replay(graph: Graph, inputs: Sequence[Array], kept: Mapping[Symbol, Value]) -> Environment:
    """Every symbol's array. An impure node runs only if its results are not among those `kept`."""
    values: Environment = dict(zip(graph.inputs, inputs, strict=True))
    for symbol in graph.constants:
        constant = symbol.constant
        values[symbol] = Array.wrap(constant) if hasattr(constant, "strides") else constant
    marked = {symbol: name for name, symbol in graph.marks.items()}
    for node in graph.nodes:
        with _at_the_source_of(node):
            results = _run(node, [values[symbol] for symbol in node.inputs], kept)
            for symbol, result in zip(node.outputs, results, strict=True):
                values[symbol] = result
                if symbol.assumed is not None and Spec.of(result) != symbol.assumed:
                    raise ShapeChanged(symbol.assumed, Spec.of(result), node)
                if symbol in marked:
                    mark(result, marked[symbol])
    return values


def _run(node: GraphNode, inputs: list[Any], kept: Mapping[Symbol, Value]) -> Sequence[Any]:
    op = node.primitive
    if isinstance(op, NumpyCall):  # through NumPy, which raises if a gradient would be dropped
        args, kwargs = node.bound_parameters(inputs)
        return leaves(op.function(*args, **kwargs))
    operands = inputs[: node.arity]
    values = [*operands, *map(raw, inputs[node.arity :])]
    results = [kept[symbol] for symbol in node.outputs] if node.outputs[0] in kept else None
    if hasattr(op, "replay"):
        parameters = node.bound_parameters(values)
        if results is None and op.is_impure:
            results = list(_computed(node, list(map(raw, values))))
        return op.replay(operands, parameters, results)  # type: ignore[no-any-return]
    if results is None:
        if op.name == "detach":
            return [operands[0].detach()]
        results = apply(op, node.arguments(values))
        results = results if node.several else [results]
    return [
        x if isinstance(x, Array) or not hasattr(x, "dtype") else Array.wrap(x) for x in results
    ]


def _computed(node: GraphNode, values: list[Value]) -> tuple[Value, ...]:
    trace = state.trace
    if trace is None:
        return node.evaluate(values)
    results = trace.run(node.primitive, values[: node.arity], node.bound_parameters(values))
    return (results,) if type(results) is Traced else tuple(results)


@contextlib.contextmanager
def _at_the_source_of(node: GraphNode) -> Iterator[None]:
    recording, trace = state.recording, state.trace
    with trace.at(node.site) if trace else contextlib.nullcontext():
        if recording is None:
            yield
            return
        outer, recording.fixed_site = recording.fixed_site, node.site or recording.fixed_site
        try:
            yield
        finally:
            recording.fixed_site = outer
