"""Tracing: running code as usual, while every op that it runs is added to a graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, public_gradient
from workbench.core.dispatch import as_array, as_operand, explain_shapes, finish
from workbench.core.errors import TraceError
from workbench.core.indexing import GETITEM
from workbench.core.modes import active_traces, state
from workbench.core.names import assigned_name
from workbench.core.node import Node, next_order
from workbench.core.op import Op, Value
from workbench.core.recording import Recording
from workbench.core.sites import Call, Source
from workbench.core.sparse import is_sparse
from workbench.core.trees import leaves, map_leaves
from workbench.core.variables import Variable
from workbench.core.versions import restored, snapshot
from workbench.graph.floats import TracedFloat, pinned
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol, constant_symbol
from workbench.graph.numpy_calls import LAYOUT_ONLY, NumpyCall, numpy_call
from workbench.graph.traced import Traced, concrete
from workbench.ops.shapes import ASTYPE

DETACH = Op("detach", lambda x: x, None, listed=False)
_NUMBERS = (bool, int, float, complex)


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not hasattr(value, "dtype")


def _is_array(value: Any) -> bool:
    return type(value) is Traced or isinstance(value, np.ndarray) or devices.on_gpu(value)


class Trace:
    """A graph in the making. The core calls it through `state.trace` while it is running.

    A trace with a `parent` is that of a loop body or a branch. What it uses from around it
    becomes further inputs, listed in `free`.
    """

    def __init__(self, parent: "Trace | None" = None) -> None:
        self.parent = parent
        self.is_open = True
        self.start = next_order()
        self.inputs: list[Symbol] = []
        self.nodes: list[GraphNode] = []
        self.marks: dict[str, Symbol] = {}
        self.mark_grads: dict[str, Symbol] = {}
        self.free: dict[Symbol, tuple[Traced, Traced]] = {}  # outer symbol -> (outer, inner)
        self.states: dict[int, Traced] = {}  # of the custom calls so far, by id
        self.why_not_cached: str | None = None
        self.blamed: Node | None = None  # the node whose derivative rule is running
        self._constants: dict[int, Traced] = {}
        self._sites: Recording = parent._sites if parent else Recording()
        self._places: dict[tuple[CodeType, int], tuple[Source, str | None]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        outer = state.trace
        active_traces.append(self)
        try:
            state.trace = self
            yield
        finally:
            state.trace = outer
            self.is_open = False
            active_traces.remove(self)

    def new_input(self, value: Value, name: str | None = None) -> Traced:
        self.inputs.append(Symbol(Spec.of(value), name))
        return Traced(self, self.inputs[-1], value, is_static=False)

    def graph(self, outputs: Sequence[Value], name: str) -> Graph:
        symbols = [self.lift(each).symbol for each in outputs]
        inputs = self.inputs + [inner.symbol for _outer, inner in self.free.values()]
        return Graph(
            inputs, self.nodes, symbols, name, marks=self.marks, mark_grads=self.mark_grads
        )

    def give_up(self, reason: str) -> None:
        """The code may run on, but its graph would not repeat all that it does."""
        self.why_not_cached = self.why_not_cached or reason
        if self.parent:
            self.parent.give_up(reason)

    # What a cached function's trace adds: arrays and variables from outside.

    def outside_value(self, value: Value, handle: Array | None) -> Traced | None:
        """The input that stands for an array from outside, or None if it is a constant."""
        return self.parent.outside_value(value, handle) if self.parent else None

    def note_variable(self, event: str, variable: Variable | None) -> None:
        if self.parent:
            self.parent.note_variable(event, variable)

    # Turning values into symbols

    def lift(self, operand: Value) -> Traced:
        """A `wb.Array` or a raw value as a value of this trace."""
        handle = operand if isinstance(operand, Array) else None
        value = operand if handle is None else handle._value
        if type(value) is Traced and not value.trace.is_open and value.trace is not self:
            value = value.concrete
        if type(value) is not Traced:
            outside = self.outside_value(value, handle)
            value = self._constant(value, handle is None) if outside is None else outside
        return value if value.trace is self else self._from_around(value)

    def _constant(self, value: Value, may_change: bool) -> Traced:
        known = self._constants.get(id(value))
        if known is None and may_change and _is_array(value):
            value = snapshot(value)
            known = self._constants.get(id(value))
        if known is None:
            known = self._constants[id(value)] = Traced(self, constant_symbol(value), value, True)
        # A twin, because the engine writes to the arrays that it makes.
        return Traced(self, known.symbol, value, is_static=True)

    def _from_around(self, value: Traced) -> Traced:
        if self.parent is None:
            raise TraceError(
                "An array from the trace of another call was used. Pass it as an argument."
            )
        outer = self.parent.lift(value)
        if outer.is_static:
            return self._constant(outer.concrete, may_change=False)
        if outer.symbol not in self.free:
            symbol = Symbol(Spec.of(outer.layout), outer.symbol.name)
            self.free[outer.symbol] = outer, Traced(self, symbol, outer.concrete, is_static=False)
        return self.free[outer.symbol][1]

    def lift_all(self, operands: Sequence[Value]) -> list[Value]:
        """Python numbers stay as they are, and a traced float is as weak as they are."""
        values = [x if _is_number(x) else self.lift(x) for x in operands]
        for position, value in enumerate(values):
            if type(value) is TracedFloat:
                dtype = np.result_type(*[x.dtype for x in values if type(x) is Traced], 1.0)
                values[position] = self.run(ASTYPE, [self.lift(value.traced)], (dtype,))
        return [self.detach(x) for x in values] if state.paused else values

    def detach(self, operand: Value) -> Value:
        if _is_number(operand):
            return operand
        value = self.lift(operand)
        flows = not value.is_static and value.dtype.kind in "fc"
        return self.run(DETACH, [value], ()) if flows else value

    # Adding nodes

    def apply(self, op: Op, operands: Sequence[Any], parameters: tuple[Any, ...]) -> Value:
        """`dispatch.apply` under this trace."""
        given = leaves((operands, parameters))
        if not op.is_impure and not any(type(x) is Traced or isinstance(x, Array) for x in given):
            operands = list(map(pinned, operands))
            return op.forward(
                *([operands] if op.joint else operands), *map_leaves(pinned, parameters)
            )
        operands = [x if type(x) is Traced else as_operand(x) for x in operands]
        values = self.lift_all(operands)
        value = self.run(op, values, parameters)
        if operands and not any(isinstance(each, Array) for each in given):
            return value
        # `values` are private already, so `finish` is shown no plain operand to copy.
        handles = [each if isinstance(each, Array) else None for each in operands]
        return finish(op, handles, values, self.lift_parameters(parameters), value)

    def lift_parameters(self, parameters: tuple[Any, ...]) -> tuple[Any, ...]:
        def lifted(leaf: Any) -> Any:
            is_array = isinstance(leaf, Array) or _is_array(leaf)
            return self.lift(leaf) if is_array else pinned(leaf)

        return tuple(map_leaves(lifted, parameters))

    def run(self, op: Op, operands: Sequence[Value], parameters: tuple[Any, ...]) -> Any:
        """Compute an op on raw values, and add its node. Returns a `Traced`, or a tuple of them."""
        inputs = [self.lift(each) for each in operands]

        def slotted(leaf: Any) -> Any:
            if type(leaf) is not Traced and not is_sparse(leaf):
                return leaf
            inputs.append(self.lift(leaf))
            return Slot(len(inputs) - 1)

        template = tuple(map_leaves(slotted, self.lift_parameters(parameters)))
        draft = GraphNode(op, tuple([each.symbol for each in inputs]), len(operands), template, ())
        values = [each.concrete for each in inputs]
        with self.suspended():
            try:
                result = op.forward(*draft.arguments(values))
            except ValueError as error:
                explain_shapes(op, values, error)
                raise
        return self.add(draft, inputs, result)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For the inside of an op, which is not part of the graph."""
        try:
            state.trace = None
            yield
        finally:
            state.trace = self

    def add(self, draft: GraphNode, inputs: Sequence[Traced], result: Any) -> Any:
        """Give a node that has been computed its outputs and its place in the source."""
        op, several = draft.primitive, isinstance(result, tuple)
        results = result if several else (result,)
        is_static = not op.is_impure and all(each.is_static for each in inputs)
        dynamic = not is_static and _has_dynamic_shapes(draft, inputs)
        site = self._site()
        source, name = self._place(site)
        name = None if self.blamed else name
        specs = map(Spec.of, results)
        outputs = tuple([Symbol(_unsized(spec) if dynamic else spec, name) for spec in specs])
        phase = "backward" if self.blamed else "forward"
        self.nodes.append(
            GraphNode(
                *(op, draft.inputs, draft.arity, draft.parameters, outputs),
                *(several, (source,), site, phase),
            )
        )
        traced = [Traced(self, *pair, is_static) for pair in zip(outputs, results, strict=True)]
        return tuple(traced) if several else traced[0]

    def _site(self) -> tuple[Call, int]:
        if self.blamed is not None:
            return self.blamed.user_call, self.blamed.offset
        recording = state.recording
        if recording is not None and recording.fixed_site is not None:
            return recording.fixed_site
        return self._sites.site(1)

    @contextmanager
    def at(self, site: tuple[Call, int] | None) -> Iterator[None]:
        """Attribute new nodes to this place in the source."""
        outer, self._sites.fixed_site = self._sites.fixed_site, site
        try:
            yield
        finally:
            self._sites.fixed_site = outer

    def _place(self, site: tuple[Call, int]) -> tuple[Source, str | None]:
        key = site[0].code, site[1]
        if key not in self._places:
            self._places[key] = Source.at(*key), assigned_name(*key)
        return self._places[key]

    def call_numpy(self, function: Any, args: Any, kwargs: Any, flat: bool) -> Any:
        """A NumPy function that has no rule, on `wb.Array`s. Returns raw values."""
        args, kwargs = self.lift_parameters((args, kwargs))
        inputs = [each for each in leaves((args, kwargs)) if type(each) is Traced]
        if flat or function in LAYOUT_ONLY or all(each.is_static for each in inputs):
            args, kwargs = map_leaves(
                lambda x: _read_only(x.layout) if type(x) is Traced else x, (args, kwargs)
            )
            return function(*args, **kwargs)
        with self.suspended():
            plain_args, plain_kwargs = map_leaves(lambda x: _read_only(concrete(x)), (args, kwargs))
            example = function(*plain_args, **plain_kwargs)
        parts = list(example) if isinstance(example, (tuple, list)) else [example]
        if not all(hasattr(each, "strides") and each.dtype.kind in "biufc" for each in parts):
            raise TraceError(
                f"np.{function.__name__} turns a traced array into a Python value, and a cached "
                "function would keep the first call's. Use a function that returns an array, such "
                "as np.isclose(a, b).all(), with wb.cond to branch on it."
            )
        result = self.run(numpy_call(function), [], (args, kwargs))
        if not isinstance(example, (tuple, list)):
            return result
        return example._make(result) if hasattr(example, "_make") else type(example)(result)

    def call_custom(self, instance: Any, args: Any, kwargs: Any) -> Any:
        from workbench.graph.custom_nodes import trace_forward

        return trace_forward(self, instance, args, kwargs)

    def custom_backward(self, call: Any, gradients: Any, wanted: Any) -> Any:
        from workbench.graph.custom_nodes import trace_backward

        return trace_backward(self, call, gradients, wanted)

    def blame(self, node: Node) -> None:
        """What follows is the derivative rule of `node`, and belongs to its line."""
        self.blamed = node
        if node.order < self.start:
            self.give_up("its backward goes through ops that were recorded before the call")

    def end_backward(self, gradients: dict[Node, Value]) -> None:
        self.blamed = None
        for node, gradient in gradients.items():
            if getattr(node, "name", None) in self.marks:
                self.mark_grads[node.name] = self.lift(public_gradient(restored(gradient))).symbol

    def mark(self, array: Value, name: str) -> None:
        symbol = self.marks[name] = self.lift(as_array(array)).symbol
        symbol.name = name


def _read_only(value: Value) -> Value:
    return devices.host_view(value) if type(value) is np.ndarray else value


def _unsized(spec: Spec) -> Spec:
    return Spec(spec.shape and (None,) * len(spec.shape), spec.dtype, spec.storage)


def _has_dynamic_shapes(node: GraphNode, inputs: Sequence[Traced]) -> bool:
    op = node.primitive
    if any(each.symbol.spec.shape and None in each.symbol.spec.shape for each in inputs):
        return True
    if isinstance(op, NumpyCall):
        return not op.has_static_shapes
    return op is GETITEM and any(x.dtype == bool and not x.is_static for x in inputs[1:])
