"""`cupy` and `cupyx`. A member that is not written here is NumPy's, behind CuPy's signature."""

import contextlib
import functools
import inspect
import warnings

import cupy as real
import cupyx as real_cupyx
import cupyx.scipy.sparse
import cupyx.scipy.special
import numpy as np
import scipy.sparse
import scipy.special

from cupy_stand_in import arrays, kernels, streams
from cupy_stand_in.arrays import computed, ndarray
from cupy_stand_in.machine import Device, get_device_count, machine
from cupy_stand_in.signatures import as_numpy_takes_them, may_wait

_TAKE_SIZES = {"arange", "empty", "zeros", "ones", "full", "eye", "linspace", "tri"}
_VIEWS = {"broadcast_to", "broadcast_arrays", "expand_dims", "moveaxis", "real", "imag"}
# These wait in code that their own source only calls.
_WAIT_FURTHER_DOWN = {"nonzero", "flatnonzero", "argwhere", "unique", "nanargmax", "nanargmin"}


class Module:
    """Has only what `theirs` has. `own` members replace those that are derived from `numpys`."""

    def __init__(self, theirs, numpys=None, **own):
        self._real, self._numpys = theirs, numpys
        for name, member in own.items():
            getattr(theirs, name)
            setattr(self, name, member)

    def __getattr__(self, name):
        theirs, numpys = getattr(self._real, name), getattr(self._numpys, name)
        if theirs is numpys:
            member = numpys
        elif inspect.ismodule(theirs):
            member = Module(theirs, numpys)
        elif isinstance(theirs, real.ufunc):
            member = arrays.ufunc(theirs, numpys)
        else:
            member = _function(theirs, numpys, name)
        setattr(self, name, member)
        return member


def _function(theirs, numpys, name, waits=None):
    @functools.wraps(theirs)
    def call(*args, **kwargs):
        required, options = as_numpy_takes_them(theirs, args, kwargs)
        if name not in _TAKE_SIZES and name != "einsum":
            data = required[0] if name in ("concatenate", "stack", "select") else required[:1]
            if not all(hasattr(each, "__cuda_array_interface__") for each in data):
                raise TypeError(f"cupy.{name} takes CuPy arrays, not {type(data[0]).__name__}")
        if (name in _WAIT_FURTHER_DOWN or may_wait(theirs)) if waits is None else waits:
            machine.wait()
        if options.pop("subok", None) is not None:
            raise TypeError("subok is not supported yet")
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return computed(numpys, required, options, name in _VIEWS)

    return call


def _own(module, name, numpys, waits=False):
    return _function(getattr(module, name), numpys, name, waits)


def _uninitialised(x):
    """Memory from the pool holds whatever was there before."""
    x[...] = np.nan if x.dtype.kind in "fc" else 113
    return x


def _empty(shape, dtype=float, order="C"):
    machine.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(_uninitialised(np.empty(shape, dtype, order)))


def _as_strided(x, shape=None, strides=None):
    """The view must stay within the memory that `x` is a part of."""
    view = np.lib.stride_tricks.as_strided(x.host, shape, strides)
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (view, x.data.mem))
    assert first <= low and high <= last
    return x._view(view)


def _empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    if subok is not None:
        raise TypeError("subok is not supported yet")
    return ndarray(_uninitialised(np.empty_like(prototype.host, dtype, order, shape=shape)))


def _where(condition, x=None, y=None):
    if x is None:
        return cupy.nonzero(condition)
    return computed(
        lambda *each: np.asarray(np.where(*each), order="C"),
        (condition.astype(bool, copy=False), x, y),
        {},
    )


def _matmul(a, b, out=None):
    if not isinstance(a, ndarray) or not isinstance(b, ndarray):
        a, b = map(arrays._from_protocol, (a, b))
    return computed(np.matmul, (a, b), {} if out is None else {"out": out})


def _fft_convolve(a, v, mode="full"):
    """Like any FFT, it lets one entry that is not finite spoil all."""
    return np.convolve(a, v, mode) + 0 * (a.sum() + v.sum())


def _irfft(a, n=None, axis=-1, norm=None):
    """cuFFT's result is undefined for a spectrum that no real signal has."""
    first = np.take(a, 0, axis)
    return np.fft.irfft(a, n, axis, norm) * (np.nan if np.nan_to_num(first.imag).any() else 1)


def _solver(name, numpys=None):
    """A failure passes silently, with NaN, unless `cupyx.errstate(linalg="raise")` is set."""
    numpys = numpys or getattr(np.linalg, name)

    def solve(a, *args, **options):
        if machine.thread.solvers_raise and name not in ("det", "slogdet"):
            machine.wait()
        try:
            return numpys(a, *args, **options)
        except np.linalg.LinAlgError as error:
            if machine.thread.solvers_raise or not any(
                w in str(error) for w in ("ingular", "definite")
            ):
                raise
            return np.full_like(args[0] if name == "solve" else a, np.nan)

    return _own(real.linalg, name, solve)


def _solve(a, b):
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return np.linalg.solve(a, b)


def _complex_eig(a):
    return tuple(x.astype(np.promote_types(a.dtype, np.complex64)) for x in np.linalg.eig(a))


@contextlib.contextmanager
def _errstate(*, linalg=None):
    outer, machine.thread.solvers_raise = machine.thread.solvers_raise, linalg == "raise"
    try:
        yield
    finally:
        machine.thread.solvers_raise = outer


class RandomState:
    """Its numbers are not those of NumPy's generator with the same seed."""

    def __init__(self, seed=None, method=None):
        self.seed(seed)

    def seed(self, seed=None):
        self._source = np.random.Generator(np.random.Philox(seed))

    def _draw(self, method, size=None, dtype=float):
        machine.launch()
        return ndarray(getattr(self._source, method)(size, dtype))

    random_sample = functools.partialmethod(_draw, "random")
    standard_normal = functools.partialmethod(_draw, "standard_normal")


class csr_matrix:
    def __init__(self, matrix, is_upload=True):
        if matrix.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        if is_upload:
            machine.upload(matrix.data.nbytes)
        self._host, self.shape, self.dtype = (
            scipy.sparse.csr_matrix(matrix),
            matrix.shape,
            matrix.dtype,
        )
        self.data, self.indices, self.indptr = (
            ndarray(getattr(self._host, name)) for name in ("data", "indices", "indptr")
        )

    T = property(lambda self: self._derived(self._host.T))

    def _derived(self, host):
        machine.launch(self.data)
        return csr_matrix(host, is_upload=False)

    def tocsr(self):
        return self

    def copy(self):
        return self._derived(self._host.copy())

    def astype(self, dtype):
        return self._derived(self._host.astype(dtype))

    def get(self):
        machine.download(self.data.nbytes)
        return self._host.copy()

    def toarray(self):
        return computed(lambda _data: self._host.toarray(), (self.data,), {})

    def __matmul__(self, other):
        if not isinstance(other, ndarray):
            return NotImplemented
        return computed(lambda _data, x: self._host @ x, (self.data, other), {})


cuda = Module(
    real.cuda,
    Device=Device,
    Stream=streams.Stream,
    Event=streams.Event,
    Module=kernels.Module,
    get_current_stream=streams.get_current_stream,
    get_elapsed_time=streams.get_elapsed_time,
    nvrtc=Module(real.cuda.nvrtc, **kernels.NVRTC),
    driver=Module(real.cuda.driver, CUDADriverError=real.cuda.driver.CUDADriverError),
    is_available=lambda: machine.has_driver and machine.device_count > 0,
    memory=Module(real.cuda.memory, OutOfMemoryError=real.cuda.memory.OutOfMemoryError),
    runtime=Module(
        real.cuda.runtime,
        CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
        getDevice=lambda: machine.thread.device,
        getDeviceCount=get_device_count,
        deviceSynchronize=machine.wait,
        streamPerThread=real.cuda.runtime.streamPerThread,
    ),
)
cupy = Module(
    real,
    np,
    cuda=cuda,
    ndarray=ndarray,
    ufunc=arrays.ufunc,
    array=arrays.array,
    asarray=functools.partial(arrays.array, copy=False),
    asnumpy=lambda x: x.get(),
    copy=lambda a, order="K": a.copy(order),
    empty=_empty,
    empty_like=_empty_like,
    lib=Module(
        real.lib,
        np.lib,
        stride_tricks=Module(real.lib.stride_tricks, np.lib.stride_tricks, as_strided=_as_strided),
    ),
    matmul=_matmul,
    where=_where,
    convolve=_own(real, "convolve", _fft_convolve),
    take=_own(real, "take", functools.partial(np.take, mode="wrap")),
    fft=Module(real.fft, np.fft, irfft=_own(real.fft, "irfft", _irfft)),
    random=Module(real.random, RandomState=RandomState),
    linalg=Module(
        real.linalg,
        np.linalg,
        solve=_solver("solve", _solve),
        eig=_solver("eig", _complex_eig),
        **{name: _solver(name) for name in ("inv", "cholesky", "det", "slogdet", "svd", "eigh")},
    ),
)
cupyx = Module(real_cupyx, errstate=_errstate)
special = Module(real_cupyx.scipy.special, scipy.special)
sparse = Module(
    real_cupyx.scipy.sparse, csr_matrix=csr_matrix, issparse=lambda x: isinstance(x, csr_matrix)
)
