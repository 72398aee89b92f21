"""Joining arrays."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.dispatch import SCALARS, as_array
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to one (non-negative) axis."""
    return (*[slice(None)] * axis, index)


def _concatenate_rule(g: Value, _out: Value, _parts: Any, wanted: Any, axis: int) -> list[Value]:
    ends = itertools.accumulate(part.shape[axis] for part in _parts)
    return [
        g[along(axis, slice(end - part.shape[axis], end))] if want else None
        for part, end, want in zip(_parts, ends, wanted, strict=True)
    ]


def _stack_rule(g: Value, _out: Value, _parts: Any, wanted: Any, axis: int) -> list[Value]:
    rows = np.moveaxis(g, axis, 0) if axis else g
    return [rows[position] if want else None for position, want in enumerate(wanted)]


def _stack(parts: list[Value], axis: int) -> Value:
    if axis == 0 and SCALARS.issuperset(map(type, parts)):
        return np.array(parts)  # as in `np.array([dx, dy])`, where np.stack takes far longer
    return np.stack(parts, axis)


CONCATENATE = Op(
    "concatenate",
    np.concatenate,
    joint=_concatenate_rule,
    kind=Kind.MOVEMENT,
    formulas=("its own part of {g}",),
)
STACK = Op(
    "stack", _stack, joint=_stack_rule, kind=Kind.MOVEMENT, formulas=("its own slice of {g}",)
)


def _parts(arrays: Any, dtype: Any, casting: Any) -> list[Value]:
    parts = [as_array(each) for each in arrays]
    return parts if dtype is None else [part.astype(dtype, casting=casting) for part in parts]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Value:
    parts = _parts(arrays, dtype, casting)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    return CONCATENATE(parts, normalize_axis_index(axis, parts[0].ndim or 1))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Value:
    parts = _parts(arrays, dtype, casting)
    return STACK(parts, normalize_axis_index(axis, parts[0].ndim + 1))
