"""Constant CSR matrices, for either side of `@`."""

import sys
from typing import Any, cast

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_array, one_device
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.gpu import runtime
from workbench.core.gpu.linalg import sparse_on, sparse_product
from workbench.core.modes import state
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call


def is_sparse(data: Any) -> bool:
    if not hasattr(type(data), "toarray"):  # the quick answer for nearly everything
        return False
    libraries = [sys.modules["scipy.sparse"]] if "scipy.sparse" in sys.modules else []
    libraries += [runtime.modules.sparse] if "cupyx.scipy.sparse" in sys.modules else []
    return isinstance(data, SparseArray) or any(library.issparse(data) for library in libraries)


SPARSE_MATMUL: Op = Op(
    "sparse_matmul",
    lambda x, matrix: sparse_product(matrix, x) if devices.on_gpu(matrix.data) else matrix @ x,
    lambda g, _out, _x, matrix: SPARSE_MATMUL(g, matrix.T),
    formulas=("(sparse matrix)ᵀ @ {g}",),
)


class SparseArray(Array):
    """What `wb.array` makes of a sparse matrix."""

    __slots__ = ("_matrix",)

    storage = "csr"

    def __init__(self, matrix: Any, dtype: Any = None, device: str | None = None) -> None:
        matrix = matrix._matrix if isinstance(matrix, SparseArray) else matrix
        self._matrix: Any = matrix.tocsr().astype(dtype or matrix.dtype).copy()
        self._node = self._storage = None
        device = device or devices.default.device
        if device and (device := devices.resolve(device)) != self.device:
            on_host = self._matrix if self.device == "cpu" else self._matrix.get()
            self._matrix = on_host if device == "cpu" else sparse_on(device, on_host)

    @property
    def _value(self) -> Value:
        raise UnsupportedError(
            "A CSR array works only on either side of `@`. Use .toarray() for a dense one."
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._matrix.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self._matrix.dtype

    @property
    def device(self) -> str:
        return devices.device_of(self._matrix.data)

    @property
    def T(self) -> "SparseArray":
        return SparseArray(self._matrix.T, device=self.device)

    def toarray(self) -> Array:
        return Array.wrap(devices.adopt(self._matrix.toarray()))

    def to(self, device: str) -> "SparseArray":
        return SparseArray(self, device=device)

    def numpy(self) -> Value:
        return self.toarray().numpy()

    def detach(self) -> "SparseArray":
        return self

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseArray, (self._matrix,)

    def __repr__(self) -> str:
        return f"wb.array({self._matrix!r})"

    __str__ = __repr__


@one_call
def matmul(a: Any, b: Any) -> Value:
    """`a @ b`, where one of the two is sparse."""
    on_the_left = is_sparse(a)
    sparse, dense = (a, b) if on_the_left else (b, a)
    if is_sparse(dense):
        raise UnsupportedError("Multiply two sparse matrices with SciPy, then use wb.array.")
    dense = as_array(dense)
    if not isinstance(sparse, SparseArray):
        sparse = SparseArray(sparse, device=dense.device if isinstance(dense, Array) else None)
    if not isinstance(dense, Array):  # safe to borrow: a constant product is not recorded
        dense = Array.wrap(devices.as_operand_on(dense, sparse.device))
    if state.trace is None:
        one_device((sparse, dense))
    matrix = sparse._matrix
    # Bring the axis that is summed over to the front, and fold the others into one.
    matrix, axis = (matrix, max(dense.ndim - 2, 0)) if on_the_left else (matrix.T, dense.ndim - 1)
    if not dense.ndim or dense.shape[axis] != matrix.shape[1]:
        raise ShapeError(
            f"Shape mismatch in matmul: {np.shape(a)} and {np.shape(b)}. The last size of the "
            "first must equal the second-to-last (or only) size of the second."
        )
    if on_the_left and dense.ndim == 2:  # the usual case stays one op, which shows its formula
        return SPARSE_MATMUL(dense, matrix)
    columns: Value = np.moveaxis(cast(Value, dense), axis, 0)
    others = columns.shape[1:]
    product = SPARSE_MATMUL(columns.reshape(len(columns), int(np.prod(others))), matrix)
    return np.moveaxis(product.reshape(matrix.shape[0], *others), 0, axis)
