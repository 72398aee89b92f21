"""Calling a custom op on `wb.Array`s, and recording the call as one node."""

from collections.abc import Sequence
from sys import _getframe
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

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
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.core.recording import Recording
from workbench.core.shadows import EXITS, note_exit
from workbench.core.sparse import SparseArray
from workbench.core.trees import Path
from workbench.core.versions import snapshot
from workbench.custom import attributes
from workbench.custom.attributes import IMMUTABLE, copied, is_fixed, leaves_by_path, rebuilt
from workbench.custom.buffers import SMALL_BYTES, is_array, read_only, same_bits
from workbench.custom.call import CustomCall
from workbench.custom.foreign import ForeignCall
from workbench.custom.running import run_backward, run_forward
from workbench.custom.second_order import histories_of, tracked_backward

if TYPE_CHECKING:
    from workbench.custom.base import Custom

_ON_HOST = frozenset({ndarray, np.float32, np.float64})


def _rule(g: Any, out: Any, _operands: Any, wanted: list[bool], call: CustomCall) -> list[Value]:
    """The joint rule of every custom op. The values that it reads are in `call`."""
    trace = state.trace if active_traces else None
    gradients = list(map(g.get, range(call.output_count))) if call.several else [g]
    for each in gradients:
        if isinstance(each, Array):
            if trace:
                trace.give_up(f"it differentiates {call.name}.backward, which may read any state")
            if isinstance(call, ForeignCall):
                return call.pull_tracked(gradients, wanted, histories_of(_operands))
            outputs = out if call.several else [out]
            return tracked_backward(call, gradients, wanted, _operands, outputs)
    if trace:
        return trace.custom_backward(call, gradients, wanted)  # type: ignore[no-any-return]
    return run_backward(call, gradients, wanted)


def _repeat(operands: Sequence[Value], call: CustomCall) -> Value:
    """Make a recorded call again on other operands, and leave its instance and aux alone."""
    count = len(operands) - len(call.updated_aux)
    inputs = [each if isinstance(each, Array) else np.copy(each) for each in operands[:count]]
    if any(each.dtype in (np.float16, np.float32, np.complex64) for each in call.output_specs):
        # A checker offers doubles, which a kernel written for single precision would misread.
        inputs = [x.astype(spec.dtype) for x, spec in zip(inputs, call.input_specs, strict=False)]
    aux = [np.copy(raw(each)) for each in operands[count:]]
    instance = call.instance_to_repeat()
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
    arguments, options, aux_count = instance._call_type.arrange(instance, args, kwargs)
    raw_args, positions, values, nodes = [*arguments], [], [], []
    usual = not aux_count  # only `wb.Array`s on the host, none of which has lost its history
    for at, each in enumerate(arguments):
        if type(each) in IMMUTABLE:
            continue
        if type(each) is Array or is_operand(each):
            node = getattr(each, "_node", None)
            value = raw_args[at] = getattr(each, "_value", each)
            if value is each or type(value) not in _ON_HOST or type(node) is Lost:
                usual = False
            positions.append(at)
            values.append(value)
            nodes.append(node)
        elif not is_fixed(each):
            raw_args[at] = _constant(instance, each)
    if options:
        options = _constant(instance, options)
    recording, parents, wraps = state.recording, tuple(nodes), bool(positions)
    if not usual:
        operands = list(map(arguments.__getitem__, positions))
        wraps, values, parents = _settled(operands, values, parents, aux_count)
        for at, value in zip(positions, values, strict=True):
            raw_args[at] = value

    caller = recording.frame if recording is not None else None
    if active_traces or caller is not _getframe(3):
        caller = None  # it is not the frame of the latest op, so it has to be looked for
    outputs, call = run_forward(instance, raw_args, state.training, options, positions, caller)
    if aux_count:
        _store_aux(operands[-aux_count:], values[-aux_count:], call.updated_aux)
    if not wraps:
        return tuple(outputs) if call.several else outputs[0]

    node = None
    if any(parents) and (outputs[0].dtype.kind == "f" or any(map(is_differentiable, outputs))):
        if recording is not None:
            return record(recording, call, values, outputs, parents)
        node = unrecorded(parents)
    for at in positions:
        note_exit(EXITS["call"], arguments[at])
    return wrap_outputs(tuple(outputs), node) if call.several else Array.wrap(outputs[0], node)


def _settled(
    operands: list[Value], values: list[Value], parents: Parents, aux_count: int
) -> tuple[bool, list[Value], Parents]:
    """Whether any operand is a `wb.Array`, and the values and parents to record."""
    wraps = any([isinstance(each, Array) for each in operands])  # noqa: C419
    if wraps:
        values = on_one_device(operands, values)
    if aux_count:
        parents = parents[:-aux_count] + (None,) * aux_count
    recording = state.recording
    if recording is not None and any(parents := usable(parents, recording)):
        for at, operand in enumerate(operands):
            if not isinstance(operand, Array):
                values[at] = snapshot(values[at])
    return wraps, values, parents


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
            if devices.on_gpu(new) or not same_bits(new, old):  # on a GPU, looking means waiting
                aux[...] = devices.move(new, devices.device_of(raw(aux)))


def record(
    recording: Recording,
    call: CustomCall,
    values: list[Value],
    outputs: list[Value],
    parents: Parents,
) -> Any:
    op, nbytes = call.cls._ops[call.reads_output], call.nbytes
    for each in values + outputs:
        nbytes += each.nbytes
    if not call.several:
        node = recording.add(op, outputs[0], (*values, call), parents, nbytes, 5)
        return Array.wrap(outputs[0], node)
    kept = outputs
    if call.reads_output and recording.log.open is None:
        kept = _only_those_read(call, outputs)
    return op.record_several(
        recording, outputs, op, Outputs(kept), (*values, call), parents, nbytes
    )


def _only_those_read(call: CustomCall, outputs: list[Value]) -> list[Value]:
    """Do not hold one large output for the sake of another."""
    read = [each.index for each in call.kept if each.origin == attributes.OUTPUT]
    return [
        each
        if at in read or each.nbytes <= SMALL_BYTES
        else np.broadcast_to(np.zeros_like(each, shape=()), each.shape)
        for at, each in enumerate(outputs)
    ]


def _record_several(recording: Recording, outputs: list[Value], *entry: Any) -> tuple[Array, ...]:
    return wrap_outputs(tuple(outputs), recording.add(*entry))
