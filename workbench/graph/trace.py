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
from workbench.core.indexing import GETITEM, IN_PLACE
from workbench.core.modes import active_traces, state
from workbench.core.names import assigned_name
from workbench.core.node import Node, next_order
from workbench.core.numpy_calls import LAYOUT_ONLY, NumpyCall, numpy_call
from workbench.core.op import Kind, Op, Value
from workbench.core.recording import Recording, site_finder
from workbench.core.sites import Call, Source
from workbench.core.sparse import is_sparse
from workbench.core.trees import leaves, map_leaves
from workbench.core.variables import Variable
from workbench.core.versions import restored, snapshot
from workbench.graph.floats import TracedFloat, pinned
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol, constant_symbol
from workbench.graph.traced import Traced, concrete
from workbench.ops.shapes import ASTYPE, TO_DEVICE

DETACH = Op("detach", lambda x: x, None, listed=False)
_NUMBERS = (bool, int, float, complex)
# On Python numbers these give Python numbers.
_OPERATORS = {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"}
_OPERATORS |= {"negative", "positive", "absolute"}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not hasattr(value, "dtype")


def _is_array(value: Any) -> bool:
    return type(value) is Traced or isinstance(value, np.ndarray) or devices.on_gpu(value)


class Trace:
    """A graph in the making. The core calls it through `state.trace` while it is running.

    A trace with a `parent` is that of a loop body or a branch. What it uses from around it
    becomes further inputs, listed in `free`.
    """

    is_rehearsal = False  # True for a body that eager code would not be running now
    native = False  # whether a long loop may be compiled to get through the trace sooner

    def __init__(self, parent: "Trace | None" = None) -> None:
        self.parent = parent
        self.is_open = True
        self._in_place = False
        self.start = next_order()
        self.inputs: list[Symbol] = []
        self.nodes: list[GraphNode] = []
        self.marks: dict[str, Symbol] = {}
        self.mark_grads: dict[str, Symbol] = {}
        # (outer symbol, its history) -> (outer value, inner value)
        self.free: dict[tuple[Symbol, Node | None], tuple[Traced, Traced]] = {}
        # Loop states that would be Python numbers in eager code, and so yield to other dtypes.
        self.weak: set[Symbol] = parent.weak if parent else set()
        self.states: dict[int, Traced] = {}  # of the custom calls so far, by id
        self.why_not_cached: str | None = None
        self.blamed: Node | None = None  # the node whose derivative rule is running
        self._constants: dict[int, Traced] = {}
        self._sites: Recording = parent._sites if parent else site_finder()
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

    def outside_value(self, _value: Value, _handle: Array | None, /) -> Traced | None:
        """The input that stands for an array from outside, or None if it is a constant."""
        return None

    def note_variable(self, event: str, variable: Variable | None) -> None:
        if self.parent:
            self.parent.note_variable(event, variable)

    # Turning values into symbols

    def lift(self, operand: Value) -> Traced:
        """A `wb.Array` or a raw value as a value of this trace."""
        handle = operand if isinstance(operand, Array) else None
        value = operand if handle is None else handle._value
        if type(value) is Traced and value.trace is self:
            return value
        if self.parent is not None:
            return self._from_around(self.parent.lift(operand), getattr(handle, "_node", None))
        if type(value) is Traced:
            if value.trace.is_open:
                raise TraceError(
                    "An array from the trace of another call was used. Pass it as an argument."
                )
            if value.trace._sites is self._sites:
                raise TraceError(
                    "An array that was computed inside a loop body or a branch is used outside it. "
                    "Return it as an output or a state."
                )
            value = value.concrete
        outside = self.outside_value(value, handle)
        return self._constant(value, handle is None) if outside is None else outside

    def _constant(self, value: Value, may_change: bool) -> Traced:
        known = self._constants.get(id(value))
        if known is None and may_change and _is_array(value):
            value = snapshot(value)
            known = self._constants.get(id(value))
        if known is None:
            known = self._constants[id(value)] = Traced(self, constant_symbol(value), value, True)
        # A twin, because the engine writes to the arrays that it makes.
        return Traced(self, known.symbol, value, is_static=True)

    def _from_around(self, outer: Traced, history: Node | None) -> Traced:
        if getattr(history, "order", self.start) > self.start:
            history = None  # it began in this body, and so ends here
        if outer.is_static and history is None:
            return self._constant(outer.concrete, may_change=False)
        key = outer.symbol, history
        if key not in self.free:
            symbol = Symbol(Spec.of(outer.layout), outer.symbol.name)
            self.free[key] = outer, Traced(self, symbol, outer.concrete, is_static=False)
            self.free[key][1].stays_put = outer.stays_put
            if outer.symbol in self.weak:
                self.weak.add(symbol)
        return self.free[key][1]

    def lift_all(self, operands: Sequence[Value]) -> list[Value]:
        """Python numbers stay as they are, and a traced float is as weak as they are."""
        values = [x if _is_number(x) else self.lift(x) for x in operands]
        for position, value in enumerate(values):
            if type(value) is TracedFloat:
                dtype = np.result_type(*[x.dtype for x in values if type(x) is Traced], 1.0)
                values[position] = self.run(ASTYPE, [self.lift(value.traced)], (dtype,))
        if (place := max(map(devices.device_of, values), default="cpu")) != "cpu":
            values = [self._uploaded(x, place) for x in values]
        return [self.detach(x) for x in values] if state.paused else values

    def _uploaded(self, value: Value, device: str) -> Value:
        """A plain operand's move is a node too, so that the arrays of an op are on one device."""
        if type(value) is not Traced or type(value.concrete) is not np.ndarray:
            return value
        return self.run(TO_DEVICE, [value], ("cpu", device))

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
        if self.weak and op.kind is Kind.ELEMENTWISE:
            value = self._run_with_numbers(
                op, list(map(self.is_weak, operands)), values, parameters
            )
        else:
            value = self.run(op, values, parameters)
        if operands and not any(isinstance(each, Array) for each in given):
            return value
        # `values` are private already, so `finish` is shown no plain operand to copy.
        handles = [each if isinstance(each, Array) else None for each in operands]
        return finish(op, handles, values, self.lift_parameters(parameters), value)

    def is_weak(self, operand: Any) -> bool:
        """Whether eager code would have a Python number here."""
        value = operand._value if isinstance(operand, Array) else operand
        return value.symbol in self.weak if type(value) is Traced else _is_number(value)

    def _run_with_numbers(
        self, op: Op, weak: list[bool], values: list[Value], parameters: tuple[Any, ...]
    ) -> Any:
        """Run an elementwise op with NumPy's promotion, where some operands stand for numbers."""
        strong = [x.dtype for x, is_weak in zip(values, weak, strict=True) if not is_weak]
        for at, value in enumerate(values):
            if strong and weak[at] and type(value) is Traced:
                dtype = np.result_type(*strong, value.concrete.item())
                compared_exactly = op.name in _COMPARISONS and dtype.kind in "iu"
                if dtype != value.dtype and not compared_exactly:
                    values[at] = self.run(ASTYPE, [value], (dtype,))
        result = self.run(op, values, parameters)
        if not strong and op.name in _OPERATORS:
            self.weak.add(result.symbol)
        return result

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
        with self.suspended():
            try:
                result = self.compute(draft, inputs)
            except ValueError as error:
                explain_shapes(op, list(map(concrete, inputs)), error)
                raise
        return self.add(draft, inputs, result)

    def compute(self, draft: GraphNode, inputs: Sequence[Traced]) -> Any:
        arguments = draft.arguments([each.concrete for each in inputs])
        if not self._in_place:
            return draft.primitive.forward(*arguments)
        (buffer, value), index = arguments
        IN_PLACE[draft.primitive](buffer, index, value)
        return buffer

    def write(self, op: Op, root: Array, value: Value, index: Any, in_place: bool) -> Any:
        """Add a write. `in_place` spares the copy, which would make filling a buffer quadratic."""
        operands = [self.lift(root), self.lift(value)]
        try:
            self._in_place = in_place and operands[0] is root._value
            return self.run(op, operands, (index,))
        finally:
            self._in_place = False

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
        if not op.is_impure and any(each.stays_put for each in inputs[: draft.arity]):
            for each in traced:
                each.stays_put = True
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
        symbol.name, symbol.is_marked = name, True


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
