"""What a held tape notes besides its nodes: how recorded values went on without their gradient.

A mask, an `argmax` or a detached array is a constant to backward. To replay a tape, to make a
graph of it or to say what cut a variable off, one must still know where such constants came from.
"""

from collections.abc import Sequence
from typing import Any

from workbench.core.memory import NODE_BYTES, Log, budget
from workbench.core.modes import state
from workbench.core.node import Lost, Node, next_order
from workbench.core.op import Op, Value
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import snapshot


class Shadow(Node):
    """An op with no gradient. Its parents are nodes or shadows, and backward never sees it."""

    __slots__ = ()


class Exit(Op):
    """Hands a value on as it is: to Python, as `item` does, or as a constant, as `detach` does."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, lambda x: x, None, listed=False)


DETACH, BRANCH = Exit("detach"), Exit("bool")
EXITS = {name: Exit(name) for name in ("item", "numpy", "int", "write", "call")}


def held_log() -> Log | None:
    """The log of the held tape that is recording, or that a `pause()` has interrupted."""
    recording = state.suspended if state.paused else state.recording
    return recording.log if recording is not None and recording.log.open is not None else None


def identity_of(operand: Any) -> Value:
    """The raw value by whose identity a constant is traced back to its shadow."""
    return getattr(operand, "_unique", getattr(operand, "_value", operand))


def _source_of(operand: Any, log: Log) -> Node | None:
    node = getattr(operand, "_node", None)
    if node is not None and type(node) is not Lost:
        return node  # type: ignore[no-any-return]
    return log.shadows.get(id(identity_of(operand)))


def _kept(operand: Any) -> Any:
    is_plain_array = hasattr(operand, "flags") and not hasattr(operand, "_value") and operand.ndim
    return snapshot(operand) if is_plain_array else identity_of(operand)


def cast_shadow(
    log: Log, op: Op, operands: Sequence[Any], parameters: tuple[Any, ...], results: Sequence[Value]
) -> bool:
    """Note an op if any of its inputs comes from the tape. Returns whether it did."""
    parents = tuple([_source_of(each, log) for each in operands])
    among_parameters = [(x, _source_of(x, log)) for x in leaves(parameters) if hasattr(x, "ndim")]
    if not any(parents) and not any(source for _x, source in among_parameters):
        return False
    for each, source in among_parameters:  # a tracked argument of a function such as `argmax`
        if source is not None and type(source) is not Shadow:
            _add(log, DETACH, (each._value,), (source,), each._value)
    args = (*map(_kept, operands), *map_leaves(_kept, parameters))
    if len(results) == 1:
        _add(log, op, args, parents, results[0])
        return True
    whole = _add(log, op, args, parents, tuple(results))
    for index, result in enumerate(results):
        _add(log, PART, (whole, index), (whole,), result)
    return True


PART = Exit("part")
PART.forward = lambda results, index: results[index]


def _add(log: Log, op: Op, args: tuple[Any, ...], parents: Any, value: Value) -> Shadow:
    recording, segment = state.recording or state.suspended, log.open
    assert recording is not None and segment is not None
    shadow = Shadow()
    shadow.op, shadow.args, shadow.parents, shadow.value = op, args, parents, value
    shadow.shape, shadow.dtype = getattr(value, "shape", None), getattr(value, "dtype", None)  # type: ignore[assignment]
    shadow.order, shadow.holder = next_order(), segment
    shadow.call, shadow.offset = recording.site(1)
    segment.shadows.append(shadow)
    if op is DETACH or type(op) is not Exit or op is PART:
        log.shadows[id(value)] = shadow
    sizes = [getattr(each, "nbytes", 0) for each in leaves((args, value))]
    segment.estimate += NODE_BYTES + sum(sizes)
    if segment.estimate > budget.segment_bytes:
        log.close_segment()
    return shadow


def note_exit(op: Op, array: Any) -> None:
    """Call when the value of a `wb.Array` leaves the graph."""
    if (log := held_log()) and state.trace is None and (source := _source_of(array, log)):
        if op is not DETACH or type(source) is not Shadow:
            value = getattr(array, "_value", array)
            _add(log, op, (value,), (source,), value)
