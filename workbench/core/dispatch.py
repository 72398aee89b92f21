"""Running an op on arrays: unwrap the operands, compute, record, and wrap the result."""

from collections.abc import Sequence
from sys import _getframe
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, lost_history
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.gpu import runtime
from workbench.core.memory import bytes_in
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost, Node
from workbench.core.op import Kind, Op, Value
from workbench.core.recording import Recording
from workbench.core.shadows import DETACH, EXITS, cast_shadow, held_log, identity_of, note_exit
from workbench.core.shares import OutputShare
from workbench.core.sites import Call, user_frame
from workbench.core.trees import leaves
from workbench.core.versions import snapshot

ndarray = np.ndarray
# Not `complex`: Python itself would multiply one by a np.float64, and return another.
SCALARS = frozenset({bool, int, float, np.float32, np.float64, np.int64})
_ON_HOST = SCALARS | {ndarray}
_READY = (Array, np.number, np.bool, float, complex)
Parents = tuple[Node | None, ...]


def contains_array(data: Any) -> bool:
    """Whether `data` is a `wb.Array` or nested lists with one inside."""
    if isinstance(data, (list, tuple)):
        kinds = set(map(type, data))
        return Array in kinds or (not kinds <= _ON_HOST and any(map(contains_array, data)))
    return isinstance(data, Array)


def contains_traced_float(data: Any) -> bool:
    return state.trace is not None and any(hasattr(each, "traced") for each in leaves(data))


def dtype_kind(leaf: Any) -> str:
    """NumPy's letter for a number or array, such as "f", and "O" for anything else."""
    if isinstance(leaf, int | float | complex):
        return np.result_type(leaf).kind
    return str(getattr(getattr(leaf, "dtype", None), "kind", "O"))


def as_operand(data: Any) -> Value:
    """`data` as a `wb.Array`, a plain numeric array or a number. Lists keep their history."""
    if active_traces and state.trace is not None and hasattr(data, "symbol"):
        return Array.wrap(data)
    if type(data) in SCALARS or isinstance(data, _READY):
        return data
    if type(data) is ndarray and data.dtype.kind in "biufc":
        return data
    if contains_array(data) or (active_traces and contains_traced_float(data)):
        return np.stack([as_array(item) for item in data])
    if isinstance(data, np.matrix) or (isinstance(data, ndarray) and hasattr(data, "mask")):
        raise UnsupportedError(
            f"A {type(data).__name__} has its own arithmetic, which workbench does not follow. "
            "Convert it first, with np.asarray(matrix) or masked.filled(value)."
        )
    if hasattr(data, "tocsr"):
        raise UnsupportedError(
            "A sparse matrix works only on either side of `@`. Use .toarray() for a dense one."
        )
    plain = devices.adopt(data) if devices.on_gpu(data) else np.asarray(data)
    if plain.dtype.kind not in "biufc":
        raise UnsupportedError(
            f"Expected numbers, but got a {type(data).__name__} with dtype {plain.dtype}. Convert "
            "it to a numeric array first, for example with .astype(float)."
        )
    return plain


def as_array(data: Any) -> Value:
    """Like `as_operand`, but a Python number also gets a shape and a dtype."""
    if isinstance(data, Array):
        return data
    operand = as_operand(getattr(data, "traced", data) if active_traces else data)
    return operand if hasattr(operand, "dtype") else np.asarray(operand)


def unrecorded(parents: Sequence[Node | None]) -> Node | None:
    """The history of a result that is computed while recording is off."""
    if state.paused or not any(parents):
        return None
    for parent in parents:
        if type(parent) is Lost:
            return parent  # the line to blame is the first one
    frame = user_frame(_getframe(2))
    lost = Lost()
    lost.call, lost.offset = Call(frame.f_code), frame.f_lasti
    return lost


def usable(parents: Parents, recording: Recording) -> Parents:
    """The parents of a recorded op, none of which may have lost its history."""
    for parent in parents:
        if type(parent) is Lost:
            if not recording.private:
                raise lost_history(parent)
            # A transform differentiates only its own arguments, so anything older is a constant.
            return tuple(None if type(each) is Lost else each for each in parents)
    return parents


def saved_operands(
    op: Op, operands: Sequence[Value], values: Sequence[Value], parents: Parents, held: bool
) -> list[Value]:
    """The raw operands to keep. A plain array is copied, for its owner may write to it later."""
    saved = list(values)
    for index, operand in enumerate(operands):
        plain = not isinstance(operand, Array) and (
            type(operand) is ndarray or devices.on_gpu(operand)
        )
        uploaded = type(operand) is ndarray and values[index] is not operand  # so a copy already
        if plain and not uploaded and (held or op.operands_read(parents) >> index & 1):
            saved[index] = snapshot(values[index])
        elif type(operand) is _BooleanScalar:
            saved[index] = operand._identity
    return saved


def on_one_device(operands: Sequence[Value], values: list[Value]) -> list[Value]:
    """Plain operands follow the `wb.Array`s, which must agree."""
    if _ON_HOST.issuperset(map(type, values)):
        return values
    if state.trace is not None or not any(map(devices.on_gpu, values)):
        return values
    place = one_device(operands)
    if place is None:
        return values
    return [x if is_host_scalar(x) else devices.as_operand_on(x, place) for x in values]


def is_host_scalar(value: Value) -> bool:
    return np.isscalar(value) and not devices.on_gpu(value)


def one_device(operands: Sequence[Value]) -> str | None:
    """The device of the `wb.Array`s among `operands`, if there are any.

    A constant scalar on the host goes with any device, as the number that it stands for does.
    """
    arrays = [x for x in operands if isinstance(x, Array)]
    places = {x.device for x in arrays if x._node or x.ndim or not is_host_scalar(x._value)}
    if len(places) > 1:
        raise runtime.mixed(places)
    return next(iter(places), None)


def graph_device(operands: Sequence[Value]) -> str | None:
    """`one_device` for traces and replays, where plain operands have become `wb.Array`s too."""
    if not runtime.in_use:
        return None
    arrays = [x for x in operands if isinstance(x, Array)]
    return one_device([x for x in arrays if x._variable or x.device != "cpu" or _stays_put(x)])


def _stays_put(array: Array) -> bool:
    """Whether the trace knows that it is no plain operand. A captured one shows it once lifted."""
    if state.trace is None or isinstance(array._value, np.generic):
        return False
    return bool(state.trace.lift(array).stays_put)


def _with_tracked_uploads(operands: Sequence[Any]) -> Sequence[Any]:
    """A loop tracks even its plain inputs, so their gradients must find their way back."""
    if (place := graph_device(operands)) in (None, "cpu"):
        return operands
    return [x.to(place) if getattr(x, "_node", None) and x.device != place else x for x in operands]


def apply(op: Op, args: tuple[Any, ...]) -> Value:
    """Run `op`. With no `wb.Array` among its operands this is just its forward function."""
    if op.joint:
        operands, parameters = args[0], args[1:]
    else:
        operands, parameters = args[: len(op.rules)], args[len(op.rules) :]
    if active_traces and state.trace is not None:
        return state.trace.apply(op, _with_tracked_uploads(operands), parameters)
    for operand in operands:
        if isinstance(operand, Array):
            break
    else:
        if not contains_array(operands):
            return op.forward(*args)

    operands, values = list(operands), []
    for position, operand in enumerate(operands):
        if not isinstance(operand, Array):
            operand = operands[position] = as_operand(operand)
        values.append(operand._value if isinstance(operand, Array) else operand)
    values = on_one_device(operands, values)
    try:
        value = op.forward(values, *parameters) if op.joint else op.forward(*values, *parameters)
    except ValueError as error:
        explain_shapes(op, values, error)
        raise
    return finish(op, operands, values, parameters, value)


def finish(
    op: Op,
    operands: Sequence[Value],
    values: Sequence[Value],
    parameters: tuple[Any, ...],
    value: Value,
) -> Value:
    """Record an op that has been computed, and wrap its result."""
    nodes, nbytes, all_handles = [], 0, True
    for position, operand in enumerate(operands):
        is_handle = type(operand) is not _BooleanScalar and isinstance(operand, Array)
        has_rule = op.joint is not None or op.rules[position] is not None
        nodes.append(operand._node if is_handle and has_rule else None)
        all_handles = all_handles and (is_handle or type(operand) in SCALARS)
        nbytes += getattr(values[position], "nbytes", 0)
    parents = tuple(nodes)
    several = type(value) is not ndarray and isinstance(value, tuple)
    recording, node = state.recording, None
    if any(parents) and (
        any(map(is_differentiable, value)) if several else value.dtype.kind in "fc"
    ):
        if recording is None:
            node = unrecorded(parents)
        elif any(parents := usable(parents, recording)):
            held = recording.log.open is not None
            if held and None in op.rules:  # a replay must know where those operands came from
                for operand, rule in zip(operands, op.rules, strict=True):
                    if rule is None:
                        note_exit(DETACH, operand)
            if not all_handles:
                values = saved_operands(op, operands, values, parents, held)
            nbytes += bytes_in(value) if several else value.nbytes
            recorded = Outputs(value) if several else value
            node = recording.add(op, recorded, (*values, *parameters), parents, nbytes)
    result = wrap_outputs(value, node) if several else Array.wrap(value, node)
    if node is None or active_traces:
        return observed(op, operands, parameters, result)
    return result


class _BooleanScalar(Array):
    """NumPy has just one `True` and one `False`, so their identity cannot lead to a shadow."""

    __slots__ = ("_identity",)


def observed(op: Op, operands: Sequence[Any], parameters: tuple[Any, ...], result: Any) -> Any:
    """Show a finished op to the monitors, and to a held tape if it has no node there."""
    if active_traces:
        if state.trace is not None:
            return result
        if state.monitor is not None:
            state.monitor.forward(op, operands, parameters, result)
    if getattr(result, "_node", None) is None and (log := held_log()):
        if type(result) is Array and type(result._value) is np.bool:
            scalar, result = result._value, _BooleanScalar()
            result._value, result._node, result._storage = scalar, None, None
            result._identity = np.array(scalar)
        if isinstance(result, Array):
            cast_shadow(log, op, operands, parameters, (result._identity,))
            return result
        results = leaves(result)
        if all(isinstance(each, Array) and each._node is None for each in results):
            cast_shadow(log, op, operands, parameters, list(map(identity_of, results)))
        elif not any(getattr(each, "_node", None) for each in results):  # Python values
            for each in leaves((operands, parameters)):
                note_exit(EXITS["call"], each)
    return result


def is_differentiable(value: Value) -> bool:
    return value.dtype.kind in "fc"


class Outputs(tuple[Value, ...]):
    """The value of a node with several results. Each one is picked out by an `OUTPUT` node."""

    __slots__ = ()
    shape = dtype = None


OUTPUT = Op(
    "output",
    lambda outputs, index: outputs[index],
    lambda g, _out, _outputs, index: OutputShare(index, g),
    kind=Kind.SUBGRAPH,
    listed=False,
)


def wrap_outputs(values: tuple[Value, ...], node: Node | None) -> tuple[Array, ...]:
    recording = state.recording
    arrays = []
    for index, value in enumerate(values):
        history = node if is_differentiable(value) else None
        if history is not None and recording is not None:
            history = recording.add(OUTPUT, value, (node, index), (node,), value.nbytes)
        arrays.append(Array.wrap(value, history))
    return tuple(arrays)


def explain_shapes(op: Op, values: list[Value], error: ValueError) -> None:
    """Add the way out to NumPy's two most common complaints."""
    if op.kind is Kind.ELEMENTWISE and "broadcast" in str(error):
        advice = (
            "They could not be broadcast together: counted from the right, sizes must be equal "
            "or 1. Line them up with reshape, .T or x[:, None]."
        )
    elif op.name == "matmul":
        advice = (
            "Both need at least one axis, and the last size of the first must equal the "
            "second-to-last (or only) size of the second. Transpose or reshape one of them."
        )
    else:
        return
    shapes = " and ".join(str(np.shape(value)) for value in values)
    raise ShapeError(f"Shape mismatch in {op.name}: {shapes}. {advice}") from error
