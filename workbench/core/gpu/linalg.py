"""`np.linalg`, `np.fft` and sparse products on `GpuArray`s."""

import operator
from typing import Any

import numpy as np

from workbench.core.gpu.array import GpuArray, adopt, borrowed, device_among, launch, scalar_if_0d
from workbench.core.gpu.functions import by_name, replaces
from workbench.core.gpu.runtime import modules, run
from workbench.core.op import Value


def _solved(function: Any, matrices: tuple[Any, ...], /, *args: Any, **options: Any) -> Any:
    """Run a solver as NumPy does: in double precision, and raising where it fails."""
    device = device_among((*matrices, *args))
    arrays = [borrowed(each, device) for each in matrices]
    if any(each.dtype == np.float16 for each in arrays):
        raise TypeError("array type float16 is unsupported in linalg")
    is_single = all(each.dtype.char in "fF" for each in arrays)
    doubles = [x.astype(np.promote_types(x.dtype, float), copy=False) for x in arrays]
    with modules.cupyx.errstate(linalg="raise"):
        result = launch(function, *doubles, *args, **options)

    def narrowed(x: GpuArray) -> Value:
        single = {"d": np.float32, "D": np.complex64}.get(x.dtype.char) if is_single else None
        return scalar_if_0d(x if single is None else x.astype(single))

    return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)


def _declare_solver(function: Any) -> None:
    @replaces(function)
    def solver(a: Any, *args: Any, **options: Any) -> Any:
        return _solved(getattr(modules.cupy.linalg, function.__name__), (a,), *args, **options)


for _name in ("inv", "det", "slogdet", "qr", "eigh", "eigvalsh", "pinv"):
    _declare_solver(getattr(np.linalg, _name))


def _adjoint(a: Value) -> Value:
    return np.conjugate(a.swapaxes(-1, -2))


@replaces(np.linalg.solve)
def _solve(a: Any, b: Any) -> Value:
    if a.ndim > 1 and b.ndim > 1:  # CuPy does not broadcast stacks of matrices
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return _solved(modules.cupy.linalg.solve, (a, b))


@replaces(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    return _solved(modules.cupy.linalg.lstsq, (a, b), rcond)


@replaces(np.linalg.cholesky)
def _cholesky(a: Value, *, upper: bool = False) -> Value:
    lower = _solved(modules.cupy.linalg.cholesky, (_adjoint(a) if upper else a,))
    return _adjoint(lower) if upper else lower


@replaces(np.linalg.svd)
def _svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:  # only the lower triangle is read
        below = np.tril(a, -1)
        a = below + _adjoint(below) + np.triu(np.tril(a)).real
    return _solved(modules.cupy.linalg.svd, (a,), full_matrices, compute_uv)


replaces(np.linalg.svdvals)(lambda x: _svd(x, False, False))


@replaces(np.linalg.eig)
def _eig(a: Value) -> tuple[Value, Value]:
    """NumPy's results are real if they can be. CuPy's are always complex."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
    values, vectors = _solved(modules.cupy.linalg.eig, (a,))
    is_real = a.dtype.kind != "c" and not values.imag.any()
    return (values.real.copy(), vectors.real.copy()) if is_real else (values, vectors)


replaces(np.linalg.eigvals)(lambda a: _eig(a)[0])


@replaces(np.fft.irfft)
def _irfft(a: Value, n: int | None = None, axis: int = -1, norm: Any = None) -> Value:
    """NumPy ignores the imaginary parts that a real signal cannot have. cuFFT may not."""
    length = 2 * (a.shape[axis] - 1) if n is None else n
    if a.dtype.kind == "c" and length > 0:
        a = a.copy()
        imaginary = a.imag.swapaxes(axis, 0)
        imaginary[:1] = 0
        if length % 2 == 0:
            imaginary[length // 2 :] = 0
    return by_name(np.fft.irfft, a, n, axis, norm)


def sparse_on(device: str, matrix: Any) -> Any:
    """A SciPy CSR matrix on a GPU. CuPy's hold no integers."""
    dtype = matrix.dtype if matrix.dtype.char in "?fdFD" else np.promote_types(matrix.dtype, "f")
    return run(device, modules.sparse.csr_matrix, matrix.astype(dtype))


def sparse_product(matrix: Any, x: Value) -> Value:
    return launch(operator.matmul, matrix, borrowed(x, adopt(matrix.data).device))
