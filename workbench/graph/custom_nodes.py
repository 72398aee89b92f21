"""Custom functions and operators in a graph. They may be impure, so they always really run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.dispatch import Parents, graph_device, is_differentiable, unrecorded, usable
from workbench.core.errors import TraceError
from workbench.core.modes import pause, state
from workbench.core.op import Op, Value
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import snapshot
from workbench.custom import recording as custom
from workbench.custom.call import CustomCall
from workbench.custom.running import run_backward, run_forward
from workbench.graph.floats import pinned
from workbench.graph.trace import Trace
from workbench.graph.traced import Traced

if TYPE_CHECKING:
    from workbench.custom.base import Custom


@dataclass(frozen=True, eq=False)
class CustomSetup:
    """All that a custom call is given besides its arrays."""

    instance: "Custom"
    others: list[Any]  # the positional arguments, with None in place of each array
    options: dict[str, Any]
    positions: Sequence[int]
    aux_count: int
    training: bool

    def arguments(self, arrays: Sequence[Value]) -> list[Any]:
        arguments = self.others.copy()
        for position, array in zip(self.positions, arrays, strict=True):
            arguments[position] = array
        return arguments

    def __repr__(self) -> str:
        return f"{type(self.instance).__name__}()"


def _forward(values: list[Value], setup: CustomSetup) -> tuple[Any, ...]:
    """The outputs, then the new auxiliary states, then the call's state for backward."""
    arguments = setup.arguments(values)
    outputs, call = run_forward(
        setup.instance, arguments, setup.training, setup.options, setup.positions
    )
    return (*outputs, *call.updated_aux, call)


def _backward(values: list[Value], given: tuple[int, ...], wanted: tuple[bool, ...]) -> Any:
    """From the state and the gradients of the outputs `given`, to those of the inputs `wanted`."""
    call, found = values[0], dict(zip(given, values[1:], strict=True))
    shares = run_backward(call, [found.get(at) for at in range(call.output_count)], wanted)
    return tuple(
        devices.full(values[1], spec.shape, 0, spec.dtype) if share is None else share
        for share, spec, want in zip(shares, call.input_specs, wanted, strict=False)
        if want
    )


def _no_rule(_g: Value, _out: Value, _operands: Any, _wanted: Any, *_parameters: Any) -> Any:
    raise TraceError(
        "This graph holds a custom function's backward, which cannot be differentiated from the "
        "graph. Take the higher derivative of the Python function instead."
    )


class CustomForward(Op):
    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, _forward, joint=_no_rule, is_impure=True, listed=False)

    def replay(self, arrays: list[Array], parameters: Any, results: Sequence[Any]) -> list[Any]:
        """Record a call that has run before, as if it had just run on `arrays`."""
        (setup,), (*values, call) = parameters, results
        count = len(values) - setup.aux_count
        parents: Parents = tuple([each._node for each in arrays[: len(arrays) - setup.aux_count]])
        parents += (None,) * setup.aux_count
        if type(call) is Traced:
            call.trace.states[id(call.concrete)] = call
        real_call = call.concrete if type(call) is Traced else call
        recording, outputs = state.recording, values[:count]
        if recording is not None and any(parents := usable(parents, recording)):
            wrapped = leaves(
                custom.record(recording, real_call, list(map(raw, arrays)), outputs, parents)
            )
        else:
            lost = unrecorded(parents)
            wrapped = [Array.wrap(x, lost if is_differentiable(x) else None) for x in outputs]
        return [*wrapped, *map(Array.wrap, values[count:]), call]


class CustomBackward(Op):
    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name}.backward", _backward, joint=_no_rule, is_impure=True, listed=False
        )


def trace_forward(trace: Trace, instance: "Custom", args: Any, kwargs: Any) -> Any:
    """`custom.invoke` under a trace."""
    for setting in leaves(vars(instance)):
        if isinstance(setting, Array) or type(setting) is Traced:
            trace.give_up(f"{type(instance).__name__} keeps a wb.Array in an attribute")
        pinned(setting)
    arguments, options, aux_count = instance._call_type.arrange(instance, args, kwargs)
    positions = [at for at, each in enumerate(arguments) if custom.is_operand(each)]
    operands = [arguments[position] for position in positions]
    arrays = [x if isinstance(x, Array) else Array.wrap(trace.lift(x)) for x in operands]
    others = [None if at in positions else each for at, each in enumerate(arguments)]
    others, options = map_leaves(lambda leaf: _settled(leaf, trace), (others, options))
    setup = CustomSetup(instance, others, options, positions, aux_count, state.training)

    op = CustomForward(type(instance).__name__)
    graph_device(arrays)
    results = trace.run(op, trace.lift_all(arrays), (setup,))
    *outputs, call = op.replay(arrays, (setup,), results)
    with pause():
        for aux in reversed(operands[len(operands) - aux_count :]):
            aux[...] = outputs.pop()
    return tuple(outputs) if call.concrete.several else outputs[0]


def _settled(leaf: Any, trace: Trace) -> Any:
    """An argument that is not an operand, as it must then be at every call."""
    if isinstance(leaf, Array) and leaf.storage == "dense":
        return snapshot(trace.lift(leaf).__array__())
    return pinned(leaf)


def trace_backward(
    trace: Trace, call: CustomCall, gradients: Sequence[Value], wanted: Sequence[Any]
) -> list[Value]:
    if id(call) not in trace.states:
        raise TraceError(
            f"A backward inside a cached function reached a call of {call.name} that was made "
            "outside it. Move one of the two."
        )
    given = tuple(at for at, g in enumerate(gradients) if g is not None)
    operands = [trace.states[id(call)], *[gradients[at] for at in given]]
    shares = iter(trace.run(CustomBackward(call.name), operands, (given, tuple(map(bool, wanted)))))
    return [next(shares) if want else None for want in wanted]
