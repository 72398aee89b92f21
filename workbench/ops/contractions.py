"""Products of vectors and tensors, made of the matrix product and of multiplication."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.core.op import Value
from workbench.core.protocols import implements
from workbench.ops.complex_parts import conj


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    a, b = as_array(a), as_array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    summed = [a.shape[axis] for axis in of_a]
    if summed != [b.shape[axis] for axis in of_b]:
        raise ShapeError(
            f"Shape mismatch: axes {of_a} of {a.shape} are summed with axes {of_b} of {b.shape}, "
            "so their sizes must be equal."
        )
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in of_a), *of_a])
    b = b.transpose([*of_b, *(axis for axis in range(b.ndim) if axis not in of_b)])
    rows, columns = a.shape[: a.ndim - len(summed)], b.shape[len(summed) :]
    left = a.reshape(math.prod(rows), math.prod(summed))
    return (left @ b.reshape(math.prod(summed), math.prod(columns))).reshape(rows + columns)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Value:
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b.T if b.ndim <= 2 else tensordot(a, b, (-1, -1))


@implements(np.outer)
def outer(a: Any, b: Any) -> Value:
    return as_array(a).reshape(-1, 1) * as_array(b).reshape(-1)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Value:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"linalg.outer takes two vectors, not shapes {x1.shape} and {x2.shape}.")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    sizes = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    if not sizes:
        return a * b
    blocks = a.reshape([size for m, _n in sizes for size in (m, 1)])
    entries = b.reshape([size for _m, n in sizes for size in (1, n)])
    return (blocks * entries).reshape([m * n for m, n in sizes])


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Value:
    return conj(as_array(a).reshape(-1)) @ as_array(b).reshape(-1)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    x1, x2 = (np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"vecdot needs equal lengths, not {x1.shape[-1]} and {x2.shape[-1]}.")
    return np.einsum("...i,...i", conj(x1), x2)


def _require_matrix(matrix: Value, vector: Value) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ShapeError(f"Expected a matrix and a vector, not {matrix.shape} and {vector.shape}.")


if hasattr(np, "matvec"):  # since NumPy 2.2

    @implements(np.matvec)
    def matvec(x1: Any, x2: Any, /) -> Value:
        matrix, vector = as_array(x1), as_array(x2)
        _require_matrix(matrix, vector)
        return (matrix @ vector[..., None])[..., 0]

    @implements(np.vecmat)
    def vecmat(x1: Any, x2: Any, /) -> Value:
        vector, matrix = as_array(x1), as_array(x2)
        _require_matrix(matrix, vector)
        return (conj(vector)[..., None, :] @ matrix)[..., 0, :]


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, 0), np.moveaxis(as_array(b), axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise ShapeError(f"cross takes vectors of 2 or 3 entries, not {len(a)} and {len(b)}.")
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    (ax, ay, az), (bx, by, bz) = ([*v, np.zeros_like(v[0])][:3] for v in (a, b))
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ShapeError(f"linalg.cross takes vectors of 3 entries, not {x1.shape} and {x2.shape}.")
    return cross(x1, x2, axis=axis)


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Value:
    return np.matmul(x1, x2)


@implements(np.linalg.diagonal)
def diagonal(x: Value, /, *, offset: int = 0) -> Value:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Value, /, *, offset: int = 0, dtype: Any = None) -> Value:
    return np.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Value:
    chain = [as_array(each) for each in arrays]
    if len(chain) < 2:
        raise ValueError("multi_dot needs at least two arrays.")
    if len(chain) == 2:
        return np.dot(*chain)
    first, *middle, last = chain
    if any(each.ndim != 2 for each in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes matrices, with vectors only at the ends.")
    rows, columns = math.prod(first.shape[:-1]), math.prod(last.shape[1:])
    sizes = [rows, *(len(each) for each in chain[1:]), columns]

    # For each run of factors: the fewest multiplications, and where to split it to get them.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, end in enumerate(range(length, len(chain) + 1)):
            best[start, end] = min(
                (best[start, at][0] + best[at, end][0] + sizes[start] * sizes[at] * sizes[end], at)
                for at in range(start + 1, end)
            )

    def product(start: int, end: int) -> Value:
        split = best[start, end][1]
        return chain[start] if split == start else product(start, split) @ product(split, end)

    return product(0, len(chain))
