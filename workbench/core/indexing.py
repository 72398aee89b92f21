"""Reading `x[index]`, and the ops that a write to `x[index]` is recorded as."""

import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.dispatch import as_array, contains_array
from workbench.core.op import Kind, Op, Value
from workbench.core.shares import Passed, Scattered, Selected
from workbench.core.versions import snapshot
from workbench.core.views import take_view

_BASIC = frozenset({int, slice, NoneType, EllipsisType, np.int64})
_BOUNDS = frozenset({int, NoneType, np.int64})


def frozen_index(index: Any) -> Any:
    """An index that means the same later: arrays and lists in it are copied."""
    if not isinstance(index, tuple):
        return index if type(index) is int else _frozen_part(index)
    for part in index:
        if type(part) is not int and not _is_frozen(part):
            return tuple(map(_frozen_part, index))
    return index


def _is_frozen(part: Any) -> bool:
    if type(part) is slice:
        return type(part.start) in _BOUNDS and type(part.stop) in _BOUNDS and part.step is None
    return type(part) in _BASIC


def _frozen_part(part: Any) -> Any:
    if _is_frozen(part) or isinstance(part, (np.generic, bool)):
        return part
    if isinstance(part, Array) or hasattr(part, "symbol"):
        return raw(part)
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(part, np.ndarray) or devices.on_gpu(part):
        return snapshot(part)
    if contains_array(part):
        return raw(as_array(part))
    array = np.array(part)
    return array if array.size else array.astype(np.intp)


def may_repeat(index: Any) -> bool:
    """Whether `index` could name one entry twice, which takes an array of integers."""
    for part in index if type(index) is tuple else (index,):
        if type(part) not in _BASIC and getattr(part, "ndim", None) and part.dtype.kind != "b":
            return True
    return False


GETITEM = Op(
    "getitem",
    operator.getitem,
    lambda g, _out, _x, index: Scattered(index, g),
    kind=Kind.MOVEMENT,
    formulas=("{g} at the indexed positions, 0 elsewhere",),
    view="writable",
)


def getitem(array: Array, index: Any) -> Array:
    return take_view(GETITEM, array, (index if type(index) is int else frozen_index(index),), 3)


def _last_writes(picked: Value, index: Any, shape: tuple[int, ...]) -> Value:
    """Which of the writes to `index` in an array of `shape` were not overwritten by a later one."""
    tickets = np.arange(picked.size, like=picked).reshape(picked.shape)
    holders = np.empty_like(tickets, shape=shape)
    holders[index] = tickets
    return holders[index] == tickets


LAST_WRITES = Op("last_writes", _last_writes, None, listed=False)


def _setitem_rule(g: Value, _out: Value, _operands: Any, wanted: Any, index: Any) -> list[Any]:
    written = None
    if wanted[1]:
        written = g[index].copy()  # `g` is about to be cleared in place
        if may_repeat(index):
            written = Selected(LAST_WRITES(written, index, g.shape), written)
    return [Passed(cleared=index), written]


def _add_at_rule(g: Value, _out: Value, _operands: Any, wanted: Any, index: Any) -> list[Any]:
    return [Passed(), g[index].copy() if wanted[1] else None]


def add_into(buffer: Value, index: Any, values: Value) -> None:
    """`buffer[index] += values`, counting every repeat of an index."""
    if type(index) is int or not may_repeat(index):
        buffer[index] += values
    elif (
        type(index) is type(buffer) is np.ndarray and buffer.ndim == 2 and buffer.flags.c_contiguous
    ):
        # Whole rows, as in an embedding. `add.at` is several times faster on flat positions.
        rows, width = buffer.shape
        buffer[index, :0]  # raises if a row is out of range
        positions = (index.astype(np.intp) % (rows or 1))[..., None] * width + np.arange(width)
        np.add.at(
            buffer.ravel(), positions.ravel(), np.broadcast_to(values, positions.shape).ravel()
        )
    else:
        np.add.at(buffer, index, values)


def _on_a_copy(change: Any) -> Any:
    def forward(operands: list[Value], index: Any) -> Value:
        buffer = np.copy(operands[0])
        change(buffer, index, operands[1])
        return buffer

    return forward


SETITEM = Op(
    "setitem",
    _on_a_copy(operator.setitem),
    joint=_setitem_rule,
    kind=Kind.MOVEMENT,
    formulas=("{g}, with 0 at the overwritten positions", "{g} at the written positions"),
)
ADD_AT = Op(
    "add_at",
    _on_a_copy(add_into),
    joint=_add_at_rule,
    kind=Kind.MOVEMENT,
    formulas=("{g}", "{g} at the indexed positions"),
)
IN_PLACE: dict[Op, Any] = {SETITEM: operator.setitem, ADD_AT: add_into}
