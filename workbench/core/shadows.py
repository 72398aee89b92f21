"""What a held tape notes besides its nodes: how recorded values went on without their gradient.

A mask, an `argmax` or a detached array is a constant to backward. To replay a tape, to make a
graph of it or to say what cut a variable off, one must still know where such constants came from.
"""

import operator
from collections.abc import Sequence
from typing import Any

from workbench.core.memory import NODE_BYTES, Log, budget
from workbench.core.modes import state
from workbench.core.node import Lost, Node, next_order
from workbench.core.op import Op, Value
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import snapshot


class Shadow(Node):
    """An op with no gradient. Its parents are nodes or shadows, and backward never sees it.

    `args` and `parents` list its `arity` operands, and then the arrays among its `parameters`.
    """

    __slots__ = ("arity", "parameters")

    arity: int
    parameters: tuple[Any, ...]


class Exit(Op):
    """Hands a value on as it is: to Python, as `item` does, or as a constant, as `detach` does."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, lambda x: x, None, listed=False)


DETACH, BRANCH = Exit("detach"), Exit("bool")
PART = Exit("part")  # picks one of several results
PART.forward = operator.getitem
EXITS = {name: Exit(name) for name in ("item", "numpy", "int", "write", "call")}


def is_exit(node: Node) -> bool:
    """Whether Python took the value, so that nobody knows what became of it."""
    return type(node.op) is Exit and node.op not in (DETACH, PART)


def held_log() -> Log | None:
    """The log of the held tape that is recording, or that a `pause()` has interrupted."""
    recording = state.suspended if state.paused else state.recording
    return recording.log if recording is not None and recording.log.open is not None else None


def identity_of(operand: Any) -> Value:
    """The raw value by whose identity a constant is traced back to its shadow."""
    return operand._identity if hasattr(operand, "_node") else operand


def _source_of(operand: Any, log: Log) -> Node | None:
    node = getattr(operand, "_node", None)
    if node is not None and type(node) is not Lost:
        return node  # type: ignore[no-any-return]
    return log.shadows.get(id(identity_of(operand)))


def _kept(operand: Any) -> Any:
    if hasattr(operand, "_node"):
        return operand._identity
    return snapshot(operand) if getattr(operand, "ndim", 0) else operand


def cast_shadow(
    log: Log, op: Op, operands: Sequence[Any], parameters: tuple[Any, ...], results: Sequence[Value]
) -> None:
    """Note an op if any of its inputs comes from the tape."""
    inputs = operands
    if parameters:
        inputs = [*operands, *[x for x in leaves(parameters) if hasattr(type(x), "nbytes")]]
    parents = tuple([_source_of(each, log) for each in inputs])
    if not any(parents):
        return
    args = tuple(map(_kept, inputs))
    whole = _add(log, op, args, parents, results[0] if len(results) == 1 else tuple(results))
    if parameters:
        kept = dict(zip(map(id, inputs), args, strict=True))
        whole.arity = len(operands)
        whole.parameters = map_leaves(lambda x: kept.get(id(x), x), parameters)
    if len(results) > 1:
        for index, result in enumerate(results):
            _add(log, PART, (whole.value,), (whole,), result).parameters = (index,)


def _add(log: Log, op: Op, args: tuple[Any, ...], parents: Any, value: Value) -> Shadow:
    recording, segment = state.recording or state.suspended, log.open
    assert recording is not None and segment is not None
    shadow = Shadow()
    shadow.op, shadow.args, shadow.parents, shadow.value = op, args, parents, value
    shadow.shape, shadow.dtype = getattr(value, "shape", None), getattr(value, "dtype", None)  # type: ignore[assignment]
    shadow.arity, shadow.parameters = len(args), ()
    shadow.order, shadow.holder = next_order(), segment
    shadow.call, shadow.offset = recording.site(1)
    segment.shadows.append(shadow)
    if not is_exit(shadow):
        log.shadows[id(value)] = shadow
    segment.estimate += NODE_BYTES
    for each in (*args, *value) if type(value) is tuple else (*args, value):
        segment.estimate += getattr(each, "nbytes", 0)
    if segment.estimate > budget.segment_bytes:
        log.close_segment()
    return shadow


def note_exit(op: Op, array: Any) -> None:
    """Call when the value of a `wb.Array` leaves the graph."""
    log = held_log()
    source = _source_of(array, log) if log and state.trace is None else None
    if log and source and not (op is DETACH and type(source) is Shadow):
        value = getattr(array, "_value", array)
        _add(log, op, (value,), (source,), value)


def parts_of(node: Node) -> tuple[list[Value], tuple[Any, ...]]:
    """The raw operands of a node or shadow, and its parameters."""
    args = node.args or ()
    count = node.arity if type(node) is Shadow else len(node.parents)
    return list(args[:count]), node.parameters if type(node) is Shadow else args[count:]
