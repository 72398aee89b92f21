"""Diagonals and triangles of matrices."""

import operator
from typing import Any

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.core.shares import Scattered
from workbench.ops.composing import implements_for_floats


def _diagonal_index(length: int, offset: int) -> tuple[Any, ...]:
    steps = np.arange(length)
    return (..., steps + max(-offset, 0), steps + max(offset, 0))


DIAGONAL = Op(
    "diagonal",
    lambda x, offset: x.diagonal(offset, -2, -1),
    lambda g, _out, _x, offset: Scattered(_diagonal_index(g.shape[-1], offset), g),
    kind=Kind.MOVEMENT,
    formulas=("{g} on the diagonal, 0 elsewhere",),
    view="read-only",
)


@implements(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim != 2 or (axis1, axis2) != (0, 1):
        a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    return DIAGONAL(a, operator.index(offset))


@implements(np.trace)
def trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Value:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"np.diag needs a vector or a matrix, not shape {v.shape}.")
    matrix = np.zeros_like(v, shape=(v.size + abs(k),) * 2)
    matrix[_diagonal_index(v.size, k)] = v
    return matrix


@implements(np.diagflat)
def diagflat(v: Value, k: int = 0) -> Value:
    return diag(np.ravel(v), k)


@implements_for_floats(np.tril)
def tril(m: Value, k: int = 0) -> Value:
    return np.where(_on_or_below(m, k), m, 0)


@implements_for_floats(np.triu)
def triu(m: Value, k: int = 0) -> Value:
    return np.where(_on_or_below(m, k - 1), 0, m)


def _on_or_below(m: Value, k: int) -> Value:
    rows, columns = (m.shape * 2)[-2:]  # a vector stands for each row of a square matrix
    return np.tri(rows, columns, k, dtype=bool)
