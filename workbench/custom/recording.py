"""Calling a custom op on `wb.Array`s, and recording the call as one node."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices, modes
from workbench.core.array import Array, raw
from workbench.core.dispatch import (
    Outputs,
    Parents,
    is_differentiable,
    on_one_device,
    unrecorded,
    usable,
    wrap_outputs,
)
from workbench.core.modes import active_traces, current_trace, state
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.core.recording import Recording
from workbench.core.shadows import EXITS, note_exit
from workbench.core.sparse import SparseArray
from workbench.core.trees import Path
from workbench.core.versions import snapshot
from workbench.custom.buffers import Origin, is_array, read_only, same_bits
from workbench.custom.call import CustomCall, run_backward, run_forward
from workbench.custom.containers import copied, leaves_by_path, rebuilt
from workbench.custom.second_order import tracked_backward
from workbench.custom.shortcut import SmallCall, record_small_call

if TYPE_CHECKING:
    from workbench.custom.base import Custom


def _rule(g: Any, out: Any, _operands: Any, wanted: list[bool], call: Any) -> list[Value]:
    """The joint rule of every custom op. The values that it reads are in `call`."""
    trace = current_trace()
    if type(call) is SmallCall:
        if not isinstance(g, Array) and not trace:
            return call.backward(g, wanted)
        call = call.in_full()
    gradients = [g.get(at) for at in range(call.output_count)] if call.several else [g]
    if any(isinstance(each, Array) for each in gradients):
        if trace:
            trace.give_up(f"it differentiates {call.name}.backward, which may read any state")
        return tracked_backward(call, gradients, wanted, _operands, out if call.several else [out])
    if trace:
        return trace.custom_backward(call, gradients, wanted)  # type: ignore[no-any-return]
    return run_backward(call, gradients, wanted)


def _repeat(operands: Sequence[Value], call: CustomCall) -> Value:
    """Make a recorded call again on other operands, and leave its instance and aux alone."""
    call = call.in_full()
    count = len(operands) - len(call.updated_aux)
    inputs = [each if isinstance(each, Array) else np.copy(each) for each in operands[:count]]
    if any(each.dtype in (np.float16, np.float32, np.complex64) for each in call.output_specs):
        # A checker offers doubles, which a kernel written for single precision would misread.
        inputs = [x.astype(spec.dtype) for x, spec in zip(inputs, call.input_specs, strict=False)]
    aux = [np.copy(raw(each)) for each in operands[count:]]
    instance = call.instance_with(call.attributes.for_rerun())
    args, options = copied((tuple(call.arguments_with(inputs + aux)), call.options))
    with modes.Scope(None, call.training):
        return invoke(instance, args, options)


class CustomOp(Op):
    """The op of a custom class. Its one parameter is the `CustomCall` that a node recorded."""

    __slots__ = ("cls", "record_several")

    def __init__(self, cls: "type[Custom]", reads_result: bool) -> None:
        self.cls, name = cls, cls.__name__
        super().__init__(name, _repeat, joint=_rule, formulas=("backward({g})",), listed=False)
        self.reads_result = reads_result
        self.record_several = one_call(_record_several, name)

    def __call__(self, *args: Any) -> Value:
        return _repeat(*args)  # not through `apply`, for each call needs a state of its own


def invoke(instance: "Custom", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Every call of a custom op starts here. With no `wb.Array` given, the results are plain."""
    if not active_traces:
        return _invoke(instance, args, kwargs)
    if state.trace is not None:
        return state.trace.call_custom(instance, args, kwargs)
    if (monitor := state.monitor) and monitor.is_listening:
        name = type(instance).__name__
        return monitor.as_one(name, (args, kwargs), _invoke, instance, args, kwargs)
    return _invoke(instance, args, kwargs)


def _invoke(instance: "Custom", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    finished = None
    if not kwargs and instance._call_type.kind == "Function":
        result = record_small_call(instance, args)
        if isinstance(result, Array):
            return result
        finished = result
    arguments, options, aux_count = instance._call_type.arrange(instance, args, kwargs)
    positions = [at for at, each in enumerate(arguments) if is_operand(each)]
    operands = [arguments[at] for at in positions]
    values = list(map(raw, operands))
    wraps = any(isinstance(each, Array) for each in operands)
    if wraps:
        values = on_one_device(operands, values)
    parents: Parents = tuple([getattr(each, "_node", None) for each in operands])
    if aux_count:
        parents = parents[:-aux_count] + (None,) * aux_count

    recording = state.recording
    if recording is not None:
        parents = usable(parents, recording)
    tracked = any(parents)
    if tracked and recording is not None:
        values = [
            value if isinstance(operand, Array) else snapshot(value)
            for operand, value in zip(operands, values, strict=True)
        ]
    raw_args = list(arguments)
    for at, value in zip(positions, values, strict=True):
        raw_args[at] = value
    if options or len(positions) < len(raw_args):
        raw_args = [
            x if at in positions else _constant(instance, x) for at, x in enumerate(raw_args)
        ]
        options = {name: _constant(instance, each) for name, each in options.items()}

    outputs, call = run_forward(instance, raw_args, state.training, options, positions, finished)
    if aux_count:
        _store_aux(operands[-aux_count:], values[-aux_count:], call.updated_aux)
    if not wraps:
        return tuple(outputs) if call.several else outputs[0]

    node = None
    if tracked and any(map(is_differentiable, outputs)):
        if recording is None:
            node = unrecorded(parents)
        else:
            return record(recording, call, values, outputs, parents)
    for operand in operands:
        note_exit(EXITS["call"], operand)
    return wrap_outputs(tuple(outputs), node) if call.several else Array.wrap(outputs[0], node)


def is_operand(value: Any) -> bool:
    return type(value) is not SparseArray if isinstance(value, Array) else is_array(value)


def _constant(instance: "Custom", argument: Any) -> Any:
    """An argument that is not an array. Any arrays inside it become read-only constants."""
    leaves = leaves_by_path(argument).values()
    if not any(isinstance(leaf, Array) or is_array(leaf) for leaf in leaves):
        return argument

    def constant(leaf: Any, _path: Path) -> Any:
        if isinstance(leaf, SparseArray):
            return leaf._matrix.copy()
        if not isinstance(leaf, Array):
            return read_only(snapshot(leaf)) if is_array(leaf) else leaf
        value = leaf._exit(
            f"Passing it to {type(instance).__name__} in a container or a keyword-only argument",
            "Make it a positional argument of its own, as in f(*arrays), or .detach() it.",
        )
        return read_only(value)

    return rebuilt(constant, argument)


def _store_aux(states: list[Value], before: list[Value], after: Sequence[Value]) -> None:
    with modes.pause():
        for aux, old, new in zip(states, before, after, strict=True):
            if not same_bits(new, old):
                aux[...] = devices.move(new, devices.device_of(raw(aux)))


def record(
    recording: Recording,
    call: CustomCall,
    values: list[Value],
    outputs: list[Value],
    parents: Parents,
) -> Any:
    read = [each.index for each in call.kept if each.origin is Origin.OUTPUT]
    op = call.cls._ops[bool(read)]
    nbytes = sum([each.nbytes for each in (call, *values, *outputs)])
    if not call.several:
        node = recording.add(op, outputs[0], (*values, call), parents, nbytes, 4)
        return Array.wrap(outputs[0], node)
    kept = outputs
    if read and recording.log.open is None:  # do not hold one output for the sake of another
        kept = [
            each if at in read else np.broadcast_to(np.zeros_like(each, shape=()), each.shape)
            for at, each in enumerate(outputs)
        ]
    return op.record_several(
        recording, outputs, op, Outputs(kept), (*values, call), parents, nbytes
    )


def _record_several(recording: Recording, outputs: list[Value], *entry: Any) -> tuple[Array, ...]:
    return wrap_outputs(tuple(outputs), recording.add(*entry))
