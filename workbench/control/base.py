"""What the graph nodes of loops and branches share: being recorded, and differentiated.

A node's parameters are its bodies, some counts, and last whether it keeps its steps. Its results
end with an `Execution`. To a graph it is impure, so it is never merged, folded or run twice.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from workbench.cached.pulling import Heads, Wanted, are_tracked, flattened, pull_back, shares_from
from workbench.control import native
from workbench.control.eager import unreached
from workbench.control.execution import Execution, Nested
from workbench.control.loop_state import Steps
from workbench.core import devices
from workbench.core.array import Array, layout_of, raw
from workbench.core.dispatch import OUTPUT, Outputs, Parents, unrecorded, usable
from workbench.core.errors import GraphError
from workbench.core.modes import current_trace, state
from workbench.core.node import CONSTANT, new_leaf
from workbench.core.op import UNLISTED, Kind, Op, Value
from workbench.core.shares import Selected
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.graph.traced import Traced, concrete

Parameters = tuple[Any, ...]


def tracked_outputs(graph: Graph, tracked_inputs: Sequence[bool]) -> list[bool]:
    """Which outputs a gradient can flow back from, to the inputs that are tracked."""
    tracked = {symbol for symbol, flag in zip(graph.inputs, tracked_inputs, strict=True) if flag}
    for node in graph.nodes:
        op, operands = node.primitive, [x in tracked for x in node.inputs[: node.arity]]
        if isinstance(op, ControlOp):
            flags = op.tracked_results(operands, node.parameters)
        else:
            flows = any(
                operands if op.joint else (x and r for x, r in zip(operands, op.rules, strict=True))
            )
            flags = [flows] * len(node.outputs)
        pairs = zip(node.outputs, flags, strict=False)
        tracked.update(symbol for symbol, flag in pairs if flag and is_inexact(symbol))
    return [symbol in tracked for symbol in graph.outputs]


def is_inexact(symbol: Symbol) -> bool:
    return symbol.spec.dtype is not None and symbol.spec.dtype.kind in "fc"


def own_copy(value: Value) -> Value:
    """A result of a body may be one of its inputs or constants, or another result."""
    return (
        value.copy(order="K") if isinstance(value, np.ndarray) or devices.on_gpu(value) else value
    )


def _place_of(operands: Sequence[Value]) -> str:
    return max(map(devices.device_of, operands), default="cpu")


def _only_on_tape(_g: Value, _out: Value, _operands: Any, _wanted: Any, *_parameters: Any) -> Any:
    raise GraphError("The node of a loop or a branch is differentiated through its replay.")


class ControlOp(Op):
    is_loop: ClassVar[bool]
    can_keep_steps = True  # how plans and replays tell a loop or a branch

    def __init__(self, name: str) -> None:
        super().__init__(name, self._forward, joint=_only_on_tape, is_impure=True, listed=False)
        UNLISTED[name] = [self]
        self._on_tape = Op(
            name,
            _repeat,
            joint=_rule,
            kind=Kind.SUBGRAPH,
            formulas=("{g} sent back through its body",),
            may_skip=True,
            listed=False,
        )
        UNLISTED[name].remove(self._on_tape)

    # What each kind defines

    def execute(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        """Run on raw operands."""
        raise NotImplementedError

    def pretend(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        """Results of the right shapes, for a place in a trace that does not really run."""
        raise NotImplementedError

    def go_back(
        self, execution: Execution, operands: Sequence[Value], heads: Heads, wanted: Wanted
    ) -> list[Any]:
        """A raw share, `Selected` share or None for each operand."""
        raise NotImplementedError

    def unroll(self, execution: Any, operands: list[Array]) -> list[Array]:
        """Repeat a run op by op."""
        raise NotImplementedError

    def tracked_results(self, tracked: Sequence[bool], parameters: Parameters) -> list[bool]:
        raise NotImplementedError

    def used_operands(self, parameters: Parameters) -> range:
        """The positions of the operands that a gradient can reach."""
        raise NotImplementedError

    def specs(self, operands: Sequence[Spec], parameters: Parameters, /) -> list[Spec]:
        raise NotImplementedError

    def describe_path(self, path: int) -> str:
        raise NotImplementedError

    # What they share

    def _begin(self, operands: Sequence[Value], parameters: Parameters) -> Execution:
        return Execution(self, parameters, Steps(parameters[-1]), _place_of(operands))

    def _forward(self, operands: list[Value], *parameters: Any) -> tuple[Any, ...]:
        execution = self._begin(operands, parameters)
        return (*self.execute(execution, operands), execution)

    def repeatable(self, operands: Sequence[Value], parameters: Parameters, path: int) -> Execution:
        """For a run in machine code. Its steps are taken again if anything asks for them."""
        return Execution(self, parameters, Steps(), _place_of(operands), path, operands=operands)

    def run_in_trace(
        self, execution: Execution, _draft: GraphNode, operands: Any, /
    ) -> Sequence[Any]:
        """The node's results, where machine code is allowed."""
        return (*self.execute(execution, operands), execution)

    def add_to_trace(
        self,
        operands: Sequence[Array],
        parameters: Parameters,
        traced: Mapping[Graph, Mapping[Symbol, Value]],
    ) -> tuple[Traced, ...]:
        """Run, and add the node. `traced` has the impure results of each body's trace."""
        trace = current_trace()
        bodies = [each for each in parameters if isinstance(each, Graph)]
        marks = [name for body in bodies for name in body.marks]
        parameters = (*parameters[:-1], bool(parameters[-1] or marks or state.recording))
        inputs = trace.lift_all(operands)
        values = list(map(concrete, inputs))
        execution = self._begin(values, parameters)
        execution.traced = dict(traced)
        symbols = tuple([each.symbol for each in inputs])
        draft = GraphNode(self, symbols, len(symbols), parameters, ())
        with trace.suspended():
            if trace.native and not trace.is_rehearsal:
                results = tuple(self.run_in_trace(execution, draft, values))
            else:
                run = self.pretend if trace.is_rehearsal else self.execute
                results = (*run(execution, values), execution)
        execution.traced = {}
        *outputs, token = trace.add(draft, inputs, results)
        specs = self.specs([symbol.spec for symbol in symbols], parameters)
        for output, spec in zip(outputs, specs, strict=True):
            output.symbol.spec = spec
        token.symbol.name = "steps"
        trace.marks.update(dict.fromkeys(marks, token.symbol))
        return (*outputs, token)

    def replay(self, operands: list[Array], parameters: Parameters, results: Any) -> list[Any]:
        """Record a run on `operands`: op by op if someone may look at it, and otherwise whole."""
        trace, recording = current_trace(), state.recording
        if results is None and trace:
            results = self.add_to_trace(operands, parameters, {})
        elif results is None:
            results = self._forward(list(map(raw, operands)), *parameters[:-1], True)
        *values, execution = results
        if type(execution) is Nested:
            return [*self.unroll(execution.execution, operands), execution.execution]

        used = self.used_operands(parameters)
        parents: Parents = tuple([x._node if at in used else None for at, x in enumerate(operands)])
        if recording is not None:
            parents = usable(parents, recording)
        flags = self.tracked_results([each is not None for each in parents], parameters)
        tracked = [at for at, flag in enumerate(flags) if flag]
        arrays = list(map(Array.wrap, values))
        if state.monitor is not None and state.monitor.is_listening and not trace:
            arrays = self.unroll(execution, operands)
        elif recording is None or not tracked:
            for at in tracked:
                arrays[at]._node = unrecorded(parents)
        elif recording.log.open is not None and not trace and execution.steps.saved:
            arrays = self.unroll(execution, operands)
        else:
            args = (*map(raw, operands), execution, tracked)
            whole = Outputs([values[at] for at in tracked])
            node = recording.add(self._on_tape, whole, args, parents, execution.nbytes)
            for index, at in enumerate(tracked):
                # Reading the shape of the traced value would tie the graph to one count of steps.
                value = concrete(values[at])
                arrays[at]._node = recording.add(OUTPUT, value, (node, index), (node,), 0)
        return [*arrays, execution]


def _repeat(operands: list[Value], execution: Execution, tracked: list[int]) -> tuple[Value, ...]:
    results = execution.op.unroll(execution, list(map(Array.wrap, operands)))
    return tuple([raw(results[at]) for at in tracked])


def _rule(
    g: Any, out: Any, operands: Any, wanted: Any, execution: Any, tracked: list[int]
) -> list[Any]:
    heads = {tracked[at]: g[at] for at in sorted(g)}
    for at in g:
        layout_of(out[at])  # its gradient was made for this shape, which a graph must then check
    wants = tuple([2 * want for want in wanted])
    if are_tracked(heads):
        return _tracked_shares(execution, operands, heads, wants)
    layout = tuple([1 + (type(head) is Selected) for head in heads.values()])
    parameters = tuple(heads), layout, wants
    if trace := current_trace():
        flat = trace.run(BACKWARD, [execution, *operands, *flattened(heads)], parameters)
        return shares_from(flat, list(wants))
    flat = BACKWARD.forward([execution, *operands, *flattened(heads)], *parameters)
    return shares_from(flat, list(wants))


def _tracked_shares(execution: Any, operands: Any, heads: Heads, wanted: Wanted) -> list[Any]:
    """For a higher derivative, the engine goes back through the unrolled steps."""
    op = concrete(execution).op
    return pull_back(lambda arrays: op.unroll(execution, arrays), operands, heads, wanted)


class _Backward(Op):
    """The gradients of a loop's or a branch's operands, each followed by its mask.

    Its operands are the `Execution`, the forward operands, and the gradients of the results
    `given`. For each of those `layout` has 1, or 2 if a mask follows it.
    """

    def __init__(self) -> None:
        name = "control_backward"
        super().__init__(name, self._forward, joint=_only_on_tape, is_impure=True, listed=False)
        UNLISTED[name] = [self]

    def _forward(self, values: list[Value], given: Any, layout: Any, wanted: Wanted) -> Any:
        execution, operands, heads = _parts(values, given, layout, wanted)
        if execution.operands is not None and all(map(np.size, values[1:])):
            plan = native.backward_plan(self, execution, values, (given, layout, wanted))
            if plan is not None:
                return plan.run(*values)
        return _with_masks(
            execution.op.go_back(execution, operands, heads, wanted), operands, wanted
        )

    def example(self, values: list[Value], _given: Any, _layout: Any, wanted: Wanted) -> Any:
        return _with_masks([None] * len(wanted), values[1 : len(wanted) + 1], wanted)

    def replay(self, arrays: list[Any], parameters: Parameters, results: Any) -> list[Array]:
        """If a graph that holds it is differentiated, this becomes a higher derivative."""
        outputs = list(map(Array.wrap, results))
        execution, operands, heads = _parts(arrays, *parameters)
        if not any(each._node for each in arrays[1:]):
            return outputs
        if state.recording is None:
            for output in outputs[::2]:
                output._node = unrecorded([each._node for each in arrays[1:]])
            return outputs
        wanted = parameters[-1]
        # An operand that is wanted need not have a history of its own now.
        operands = [
            _with_a_history(x) if want else x for x, want in zip(operands, wanted, strict=True)
        ]
        shares = _tracked_shares(execution, operands, heads, wanted)
        for number, share in enumerate(x for x, want in zip(shares, wanted, strict=True) if want):
            if share is not None:
                outputs[2 * number] = share
        return outputs

    def infer(self, node: GraphNode, solver: Solver) -> None:
        operands = [
            x for x, want in zip(solver.inputs[1:], node.parameters[-1], strict=False) if want
        ]
        for operand, share, mask in zip(
            operands, solver.outputs[::2], solver.outputs[1::2], strict=True
        ):
            solver.same(share, operand)
            solver.same_shape(mask, operand)
            solver.learn(mask, Spec(None, bool, "dense"))


def _with_a_history(array: Array) -> Array:
    if array._node is not None or state.recording is None:
        return array
    return Array.wrap(array._value, new_leaf(array._value, state.recording.call, 0, CONSTANT))


def _parts(values: list[Any], given: Any, layout: Any, wanted: Wanted) -> tuple[Any, Any, Heads]:
    end = len(wanted) + 1
    return (
        values[0],
        values[1:end],
        dict(zip(given, shares_from(values[end:], layout), strict=True)),
    )


def _with_masks(shares: list[Any], operands: Sequence[Value], wanted: Wanted) -> tuple[Value, ...]:
    """Which entries a gradient reaches depends on the data, so a graph always has the mask."""
    flat = []
    for share, operand, want in zip(shares, operands, wanted, strict=True):
        if want:
            share = unreached(operand, operand) if share is None else share
            if type(share) is not Selected:
                share = Selected(devices.full(operand, operand.shape, True, bool), share)
            flat += [own_copy(share.g), share.mask]
    return tuple(flat)


BACKWARD = _Backward()
