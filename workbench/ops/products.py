"""The matrix product, and the products that are made of it."""

from typing import Any

import numpy as np

from workbench.core import sparse
from workbench.core.array import Array
from workbench.core.dispatch import apply, as_array
from workbench.core.op import Op, Value
from workbench.core.protocols import UFUNCS, implements
from workbench.core.shortcuts import binary


def _matmul(a: Value, b: Value) -> Value:
    """For small matrices and vectors, `dot` gives the same result in half the time."""
    if type(a) is type(b) is np.ndarray and 0 < a.ndim < 3 and 0 < b.ndim < 3 and a.size < 8192:
        return a.dot(b)
    return a @ b


def _matmul_by_left(g: Value, _out: Value, _a: Value, b: Value) -> Value:
    if b.ndim == 2:
        return _matmul(g, b.T) if g.ndim <= 2 else _rows_times(g, b.T)
    if b.ndim == 1:
        return g[..., None] * b
    if _a.ndim == 1:
        return (b @ g[..., None])[..., 0]
    return g @ b.swapaxes(-1, -2)


def _matmul_by_right(g: Value, _out: Value, a: Value, _b: Value) -> Value:
    if a.ndim == 2 == g.ndim:
        return _matmul(a.T, g)
    if a.ndim == 1:
        return a * g if _b.ndim == 1 else a[:, None] * g[..., None, :]
    if a.ndim > 2 and _b.ndim <= 2 and a.size:
        # One large product sums over the batch, where a product for each item would be stored.
        a = a.reshape(-1, a.shape[-1])
        g = g.reshape(len(a), *_b.shape[1:])
    if _b.ndim == 1:
        return g @ a if a.ndim == 2 else g[..., None] * a
    return a.swapaxes(-1, -2) @ g


def _rows_times(rows: Value, matrix: Value) -> Value:
    if not rows.size:
        return rows @ matrix
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])


MATMUL = Op(
    "matmul", _matmul, _matmul_by_left, _matmul_by_right, formulas=("{g} @ {b}ᵀ", "{a}ᵀ @ {g}")
)


def _dense_or_sparse(op: Op, operands: tuple[Any, ...]) -> Value:
    if any(map(sparse.is_sparse, operands)):
        return sparse.matmul(*operands)
    return apply(op, operands)


UFUNCS[np.matmul] = binary(MATMUL, _matmul, _dense_or_sparse)


@implements(np.dot)
def dot(a: Any, b: Any) -> Value:
    if type(a) is not Array or type(b) is not Array:
        if sparse.is_sparse(a) or sparse.is_sparse(b):
            return sparse.matmul(a, b)
        a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if b.ndim <= 2 or a.ndim == 1 else np.tensordot(a, b, (-1, -2))
