"""Running a graph op by op on `wb.Array`s, so that it is recorded like the code it came from."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from workbench.core.array import Array, raw, storage_of
from workbench.core.creation import mark
from workbench.core.dispatch import apply, graph_device
from workbench.core.errors import ShapeChanged
from workbench.core.indexing import GETITEM, IN_PLACE
from workbench.core.laps import invocation_of, new_lap, within_of
from workbench.core.modes import state
from workbench.core.numpy_calls import NumpyCall
from workbench.core.op import Value
from workbench.core.recording import Site
from workbench.core.sites import Call
from workbench.core.trees import leaves
from workbench.core.writes import write
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.graph.traced import Traced

Environment = dict[Symbol, Any]


def impure_results(graph: Graph) -> list[Symbol]:
    """What a replay cannot compute again: random draws, and the results of custom ops."""
    return [symbol for node in graph.nodes if node.primitive.is_impure for symbol in node.outputs]


def replay(
    graph: Graph, inputs: Sequence[Array], kept: Mapping[Symbol, Value], is_body: bool = False
) -> Environment:
    """Every symbol's array, but for the earlier states of a buffer that is filled bit by bit.

    An impure node runs only if its results are not among those `kept`.
    """
    place = _fresh_calls() if is_body else lambda site: site
    values: Environment = dict(zip(graph.inputs, inputs, strict=True))
    for symbol in graph.constants:
        constant = symbol.constant
        values[symbol] = Array.wrap(constant) if hasattr(constant, "strides") else constant
    marked = {symbol: name for name, symbol in graph.marks.items()}
    buffers = _buffers_being_filled(graph)
    for node in graph.nodes:
        with _at(node.site and place(node.site)):
            inputs = [values[symbol] for symbol in node.inputs]
            if node.inputs and node.inputs[0] in buffers:
                results = _run_on_buffer(node, inputs)
                if node.primitive in IN_PLACE:
                    del values[node.inputs[0]]
            else:
                results = _run(node, inputs, kept)
            for symbol, result in zip(node.outputs, results, strict=True):
                values[symbol] = result
                if symbol.assumed is not None and Spec.of(result) != symbol.assumed:
                    raise ShapeChanged(symbol.assumed, Spec.of(result), node)
                name = marked.get(symbol, symbol.name if symbol.is_marked else None)
                if name is not None and isinstance(result, Array):
                    mark(result, name)
    return values


def _buffers_being_filled(graph: Graph) -> set[Symbol]:
    """The results of writes that are only indexed, and last of all written to again."""
    buffers = {node.outputs[0] for node in graph.nodes if node.primitive in IN_PLACE}
    buffers -= {*graph.outputs, *graph.marks.values(), *graph.mark_grads.values()}
    written: set[Symbol] = set()
    for node in graph.nodes:
        is_a_part = node.primitive is GETITEM or node.primitive in IN_PLACE
        buffers.difference_update(node.inputs[is_a_part:], written.intersection(node.inputs[:1]))
        if node.primitive in IN_PLACE:
            written.add(node.inputs[0])
    return {symbol for symbol in buffers & written if not symbol.is_marked}


def _run_on_buffer(node: GraphNode, inputs: list[Any]) -> Sequence[Any]:
    """Read or write as eager code does, at the cost of the part and not of the whole."""
    buffer = inputs[0]
    (index,) = node.bound_parameters([*inputs[: node.arity], *map(raw, inputs[node.arity :])])
    if node.primitive is not GETITEM:
        write(node.primitive, buffer, index, inputs[1])
        return [buffer]
    storage_of(buffer).piecewise = True
    part = buffer[index]
    return [Array.wrap(part._value, part._node)]  # no view, which would follow the next write


def _run(node: GraphNode, inputs: list[Any], kept: Mapping[Symbol, Value]) -> Sequence[Any]:
    op = node.primitive
    if isinstance(op, NumpyCall):  # through NumPy, which raises if a gradient would be dropped
        if graph_device(inputs) not in (None, "cpu"):  # those on the host were plain operands
            inputs = [raw(x) if x.device == "cpu" and not x._node else x for x in inputs]
        args, kwargs = node.bound_parameters(inputs)
        return leaves(op.function(*args, **kwargs))
    operands = inputs[: node.arity]
    values = [*operands, *map(raw, inputs[node.arity :])]
    results = [kept[symbol] for symbol in node.outputs] if node.outputs[0] in kept else None
    if hasattr(op, "replay"):
        parameters = node.bound_parameters(values)
        if results is None and op.is_impure and not getattr(op, "can_keep_steps", False):
            results = list(_computed(node, list(map(raw, values))))
        return op.replay(operands, parameters, results)  # type: ignore[no-any-return]
    if results is None:
        if op.name == "detach":
            return [operands[0].detach()]
        results = apply(op, node.arguments(values))
        results = results if node.several else [results]
    pairs = zip(results, node.outputs, strict=True)
    return [x if isinstance(x, Array) or y.spec.dtype is None else Array.wrap(x) for x, y in pairs]


def _computed(node: GraphNode, values: list[Value]) -> tuple[Value, ...]:
    trace = state.trace
    if trace is None:
        return node.evaluate(values)
    results = trace.run(node.primitive, values[: node.arity], node.bound_parameters(values))
    return (results,) if type(results) is Traced else tuple(results)


def _fresh_calls() -> Callable[[Site], Site]:
    """A body was traced once, but each replay of it is a call of its own, in its own iteration."""
    recording = state.recording
    if recording is None or recording.fixed_site is None or recording.log.open is None:
        return lambda site: site
    here, offset = recording.site(0)
    depth, twins, invocations = _depth(here), dict[Call, Call](), dict[Call, Call]()

    def twin(call: Call) -> Call:
        if call not in twins:
            if call.code is here.code and _depth(call) in (0, depth):
                return here
            lap = twins[call] = new_lap(call, getattr(call, "counts", ()), within_of(here))
            lap.caller, lap.offset = (
                (twin(call.caller), call.offset) if call.caller else (here, offset)
            )
            fresh = Call(call.code, lap.caller, lap.offset)
            lap.invocation = invocations.setdefault(invocation_of(call), fresh)
        return twins[call]

    return lambda site: (twin(site[0]), site[1])


def _depth(call: Call) -> int:
    depth = 0
    while call.caller is not None:
        call, depth = call.caller, depth + 1
    return depth


@contextlib.contextmanager
def _at(site: Site | None) -> Iterator[None]:
    recording, trace = state.recording, state.trace
    with trace.at(site) if trace and site else contextlib.nullcontext():
        if recording is None:
            yield
            return
        outer, recording.fixed_site = recording.fixed_site, site or recording.fixed_site
        try:
            yield
        finally:
            recording.fixed_site = outer
