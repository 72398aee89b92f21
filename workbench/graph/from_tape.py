"""The graph between some recorded arrays, made from a tape's nodes and shadows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from workbench.core.array import history_of
from workbench.core.dispatch import OUTPUT
from workbench.core.errors import GraphError
from workbench.core.node import Leaf, Node
from workbench.core.numpy_calls import NumpyCall
from workbench.core.op import Value
from workbench.core.shadows import DETACH, PART, Shadow, is_exit, parts_of
from workbench.core.sites import Source
from workbench.core.sparse import is_sparse
from workbench.core.tape import Tape
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import restored
from workbench.custom.recording import CustomOp
from workbench.graph import trace
from workbench.graph.custom_nodes import CustomForward, CustomSetup
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol, constant_symbol
from workbench.inspect.index import name_of
from workbench.inspect.what_if import in_order


def graph_between(tape: Tape, inputs: Any, outputs: Any) -> Graph:
    """What the outputs use besides the inputs, other variables too, is taken as it was recorded."""
    builder = _Builder()
    for array in leaves(inputs):
        builder.add_input(tape.node_of(array)._node)
    heads = [history_of(array) for array in leaves(outputs)]
    newest = max((head.order for head in heads), default=0)
    for node in in_order(tape):
        if node.order <= newest:
            builder.add(node)
    results = [
        builder.symbol_for(head, array._value)
        for head, array in zip(heads, leaves(outputs), strict=True)
    ]
    needed, nodes = set(results), []
    for each in reversed(builder.nodes):
        if not needed.isdisjoint(each.outputs):
            nodes.append(each)
            needed.update(each.inputs)
    positions = iter(range(len(results)))
    structure = map_leaves(lambda _array: next(positions), outputs)
    return Graph(builder.inputs, nodes[::-1], results, "recorded", structure=structure)


class _Builder:
    def __init__(self) -> None:
        self.inputs: list[Symbol] = []
        self.nodes: list[GraphNode] = []
        # Only what depends on an input has a symbol. A node with several results has a tuple.
        self._symbols: dict[Any, Any] = {}
        self._shadows: dict[int, Symbol] = {}
        self._constants: dict[int, Symbol] = {}
        self._leaky_call: Node | None = None  # the tape does not follow all of its results

    def add_input(self, node: Node) -> None:
        symbol = Symbol(Spec(node.shape, node.dtype, "dense"), name_of(node))
        self.inputs.append(symbol)
        self._symbols[node] = symbol

    def _known(self, parent: Node | None, value: Value) -> Any:
        return self._shadows.get(id(value)) if parent is None else self._symbols.get(parent)

    def symbol_for(self, parent: Node | None, value: Value) -> Symbol:
        if known := self._known(parent, value):
            return known  # type: ignore[no-any-return]
        if parent is not None and type(parent) is not Leaf and value is parent:
            value = restored(parent.value)  # a buffer that was being filled
        if id(value) not in self._constants:
            self._constants[id(value)] = constant_symbol(value)
        return self._constants[id(value)]

    def add(self, node: Node) -> None:
        if node in self._symbols:  # an input, so what came before it does not matter
            return
        operands, parameters = parts_of(node)
        inputs = list(zip(node.parents, node.args or (), strict=False))
        among_parameters = {id(value): parent for parent, value in inputs[len(operands) :]}
        sources = inputs + [(None, each) for each in leaves(parameters)]
        if not any(self._known(*each) for each in sources):
            return
        if self._leaky_call is not None and node.op is not OUTPUT:
            raise GraphError(
                f"The cached call at {Source.at(*self._leaky_call.site)} also gives a result with "
                "no gradient that depends on the inputs, and a graph cannot follow it into later "
                "ops. Compute that result outside the call."
            )
        if is_exit(node):
            raise GraphError(
                f"Python took a value that depends on the inputs at {Source.at(*node.site)}, and "
                "a graph cannot follow what it did with it. Use np.where or wb.cond in place of a "
                "branch, and keep .item() and .numpy() for after the outputs."
            )
        if node.op is OUTPUT or node.op is PART:
            self._define(node, self._symbols[node.parents[0]][parameters[0]])
            return

        symbols = [self.symbol_for(*each) for each in inputs[: len(operands)]]
        if hasattr(node.op, "open"):
            self._add_cached(node, symbols, parameters[1])
            return
        if type(node) is Shadow and node.op is not DETACH and (node.op.joint or any(node.op.rules)):
            # It has a rule and still no gradient, so it ran under `pause()`.
            symbols = [self._detached(node, symbol) for symbol in symbols]

        def slotted(leaf: Any) -> Any:
            known = self._known(among_parameters.get(id(leaf)), leaf)
            if not (known or is_sparse(leaf) or (hasattr(type(leaf), "ndim") and leaf.ndim)):
                return leaf
            symbols.append(known or self.symbol_for(None, leaf))
            return Slot(len(symbols) - 1)

        op, values = trace.DETACH if node.op is DETACH else node.op, restored(node.value)
        if isinstance(op, CustomOp):
            op, parameters, values = _custom_parts(op, parameters[0], values)
        else:
            parameters = map_leaves(slotted, parameters)
        several = isinstance(values, tuple)
        outputs = [
            Symbol(Spec.of(each), name_of(node)) for each in (values if several else [values])
        ]
        if len(symbols) > len(operands) or isinstance(op, NumpyCall):
            for symbol in outputs:  # the data may decide its shape, and later ops assume this one
                symbol.assumed = symbol.spec
        self._append(
            node, GraphNode(op, tuple(symbols), len(operands), parameters, tuple(outputs), several)
        )
        self._define(node, outputs if isinstance(node.value, tuple) else outputs[0])

    def _append(self, node: Node, made: GraphNode) -> None:
        site = (node.user_call, node.offset)
        self.nodes.append(dataclasses.replace(made, sources=(Source.at(*node.site),), site=site))

    def _define(self, node: Node, symbol: Any) -> None:
        self._symbols[node] = symbol
        if type(node) is Shadow:
            self._shadows[id(node.value)] = symbol

    def _detached(self, node: Node, symbol: Symbol) -> Symbol:
        if symbol.is_constant or symbol.spec.dtype.kind not in "fc":
            return symbol
        result = Symbol(symbol.spec)
        self._append(node, GraphNode(trace.DETACH, (symbol,), 1, (), (result,)))
        return result

    def _add_cached(self, node: Node, symbols: list[Symbol], tracked: Sequence[int]) -> None:
        graph: Graph = node.op.program.graph  # type: ignore[attr-defined]
        renamed = dict(zip(graph.inputs, symbols, strict=True))
        varying = {own for own, given in renamed.items() if not given.is_constant}
        for inner in graph.nodes:
            if not varying.isdisjoint(inner.inputs):
                varying.update(inner.outputs)
            inputs = tuple([renamed.get(symbol, symbol) for symbol in inner.inputs])
            outputs = tuple(map(dataclasses.replace, inner.outputs))
            renamed.update(zip(inner.outputs, outputs, strict=True))
            parts = (
                inner.arity,
                inner.parameters,
                outputs,
                inner.several,
                inner.sources,
                inner.site,
            )
            self.nodes.append(GraphNode(inner.primitive, inputs, *parts))
        if any(each in varying for at, each in enumerate(graph.outputs) if at not in tracked):
            self._leaky_call = node
        results = [renamed.get(graph.outputs[at], graph.outputs[at]) for at in tracked]
        self._define(node, results if len(results) > 1 else results[0])


def _custom_parts(op: CustomOp, call: Any, values: Value) -> tuple[Any, tuple[Any, ...], Value]:
    """The op, parameters and results of a custom call as a graph has them."""
    call = call.in_full()
    instance = call.instance_with(call.attributes.for_rerun())
    aux_count = len(call.updated_aux)
    setup = CustomSetup(
        instance, call.others, call.options, call.positions, aux_count, call.training
    )
    results = values if isinstance(values, tuple) else (values,)
    return CustomForward(op.name), (setup,), (*results, *call.updated_aux, call)
