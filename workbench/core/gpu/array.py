"""The raw value of a `wb.Array` on a GPU: a CuPy array with NumPy's behaviour.

This file has the type, its transfers, and the way into CuPy and back. Its neighbours attach the
methods, and make up for whatever CuPy lacks or does differently.
"""

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.errors import DeviceError, UnsupportedError
from workbench.core.gpu.runtime import mixed, modules, name_of, run
from workbench.core.op import Value

# Host operands up to this size are looked up by content, and so are uploaded only once.
_REMEMBERED_BYTES = 4096


class GpuArray:
    """As in NumPy, a view holds the array that owns its memory as its `base`.

    `extent` bounds the entries of an integer array where the host knows them, so that using it as
    an index needs no wait for the device. It is kept on the owner, and any write clears it.
    """

    __slots__ = ("__weakref__", "_array", "base", "device", "extent")

    def __init__(self, array: Any, device: str, base: "GpuArray | None" = None) -> None:
        self._array, self.device, self.base = array, device, base
        self.extent: tuple[int, int] | None = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...

    shape = property(operator.attrgetter("_array.shape"))
    dtype = property(operator.attrgetter("_array.dtype"))
    ndim = property(operator.attrgetter("_array.ndim"))
    size = property(operator.attrgetter("_array.size"))
    itemsize = property(operator.attrgetter("_array.itemsize"))
    nbytes = property(operator.attrgetter("_array.nbytes"))
    strides = property(operator.attrgetter("_array.strides"))
    flags = property(lambda self: phantom(self).flags)

    @property
    def owner(self) -> "GpuArray":
        return self if self.base is None else self.base

    def writable(self) -> Any:
        """The CuPy array itself, for code that may change it."""
        self.owner.extent = None
        return self._array

    # CuPy's kernels, and other libraries, take it as they take a CuPy array.
    __cupy_get_ndarray__ = writable
    __cuda_array_interface__ = property(lambda self: self.writable().__cuda_array_interface__)

    def __dlpack__(self, **options: Any) -> Any:
        return run(self.device, self.writable().__dlpack__, **options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, *_args: Any, **_options: Any) -> Value:
        raise DeviceError(
            f"An array on {self.device} was used where one on the cpu is needed. Move one of them "
            "with x.to(device)."
        )

    # Each of these waits for the device.

    def get(self) -> Value:
        """A copy on the host."""
        return run(self.device, self._array.get, order="A")

    def __bool__(self) -> bool:
        return bool(self.get() if self.size == 1 else phantom(self, strided=False))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self.get())

    def __repr__(self) -> str:
        return f"{self.get()!r} on {self.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.get(), self.device)


class GpuScalar(GpuArray):
    """Where NumPy gives an immutable scalar, CuPy gives a 0-d array. It shares no memory."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.generic)` tells scalars on every device."""
        return np.generic

    def get(self) -> Value:
        return super().get()[()]

    def __hash__(self) -> int:
        return hash(self.get())


def attach(**members: Any) -> None:
    """Give `GpuArray` methods that need what is built on it."""
    for name, member in members.items():
        setattr(GpuArray, name, member)


def _on_a_host_copy(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self.get(), *args)


for _convert in (int, float, complex, round, format, str):
    setattr(GpuArray, f"__{_convert.__name__}__", _on_a_host_copy(_convert))
for _name in ("item", "tolist", "tobytes"):
    setattr(GpuArray, _name, _on_a_host_copy(lambda x, *args, at=_name: getattr(x, at)(*args)))


def phantom(x: Any, strided: bool = True) -> Value:
    """A host array of the shape and dtype of `x`. With its strides too, it must not be read."""
    strides = x.strides if strided else (0,) * x.ndim
    return as_strided(np.zeros(1, x.dtype), x.shape, strides, writeable=strided)


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array on a GPU. PyTorch's answer one by one."""
    name = "__cuda_array_interface__"
    if not hasattr(type(value), name) or isinstance(value, GpuArray):
        return False
    return getattr(value, name, None) is not None


def adopt(value: Any) -> Any:
    """Another library's GPU array as a `GpuArray` on the same memory. All else stays as it is."""
    if not is_foreign(value):
        return value
    array = value
    if not isinstance(value, modules.cupy.ndarray):
        pointer = value.__cuda_array_interface__["data"][0]
        number = modules.cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else 0
        array = run(name_of(number), modules.cupy.asarray, value)
    return GpuArray(array, name_of(array.device.id))


def upload(value: Any, device: str) -> GpuArray:
    """A new array on `device`, from the host or from another GPU."""
    kind = GpuScalar if np.isscalar(value) else GpuArray
    if isinstance(value, GpuArray):
        source, extent = launch(modules.cupy.ascontiguousarray, value)._array, value.owner.extent
        # The copy is queued on the other GPU's stream, which knows nothing of this one's.
        run(value.device, modules.cupy.cuda.get_current_stream).synchronize()
        copy = run(device, modules.cupy.array, source).reshape(value.shape)
    else:
        host = np.asarray(value)
        if host.dtype.kind not in "biufc" or host.dtype.char in "gG":
            raise UnsupportedError(f"A GPU cannot hold {host.dtype}. Convert it with .astype.")
        extent = (
            (int(host.min()), int(host.max())) if host.dtype.kind in "iu" and host.size else None
        )
        copy = run(device, modules.cupy.array, host)
    array = kind(copy, device)
    array.extent = extent
    return array


def _unpickled(host: Value, device: str) -> GpuArray:
    from workbench.core.devices import resolve

    return upload(host, resolve(device))


@lru_cache(maxsize=1024)
def _remembered(content: bytes, dtype: Any, shape: Any, device: str, _stream: int) -> GpuArray:
    return upload(np.frombuffer(content, dtype).reshape(shape), device)


# The uploads of snapshots, which never change, for as long as each snapshot lives.
_of_snapshots: dict[tuple[int, str, int], GpuArray] = {}


def borrowed(value: Any, device: str) -> GpuArray:
    """Any operand as an array on `device` that may be read, but not written."""
    value = adopt(value)
    if isinstance(value, GpuArray):
        if value.device != device:
            raise mixed({value.device, device})
        return value
    host: Value = np.asarray(value)
    if host.dtype.kind not in "biufc" or np.isscalar(value):
        return upload(value, device)
    stream = run(device, modules.cupy.cuda.get_current_stream).ptr
    if host.nbytes <= _REMEMBERED_BYTES:
        return _remembered(host.tobytes(), host.dtype, host.shape, device, stream)
    if type(host.base) is not bytes:
        return upload(host, device)
    key = id(host), device, stream
    if key not in _of_snapshots:
        _of_snapshots[key] = upload(host, device)
        weakref.finalize(host, _of_snapshots.pop, key, None)
    return _of_snapshots[key]


def forget_uploads() -> None:
    _remembered.cache_clear()
    _of_snapshots.clear()


def device_among(values: Iterable[Any]) -> str:
    """That of the first `GpuArray`, looking into lists."""
    for value in values:
        if isinstance(value, GpuArray):
            return value.device
        if isinstance(value, (list, tuple)) and (device := device_among(value)):
            return device
    return ""


def launch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a CuPy function on `GpuArray`s and host arrays. A 0-d result stays an array."""
    device = device_among(args) or device_among(kwargs.values())
    sources: list[GpuArray] = []

    def unwrapped(value: Any) -> Any:
        if isinstance(value, (GpuArray, np.ndarray)) or is_foreign(value):
            sources.append(borrowed(value, device))
            return sources[-1]._array
        return type(value)(map(unwrapped, value)) if type(value) in (list, tuple) else value

    options = {name: unwrapped(each) for name, each in kwargs.items()}
    return _wrapped(run(device, function, *map(unwrapped, args), **options), device, sources)


def _wrapped(result: Any, device: str, sources: Sequence[GpuArray]) -> Any:
    if isinstance(result, (list, tuple)):
        parts = [_wrapped(each, device, sources) for each in result]
        return getattr(result, "_make", type(result))(parts)
    if not isinstance(result, modules.cupy.ndarray):
        return result
    memory = result.data.mem
    for source in sources:
        if source._array.data.mem is memory:
            if type(source) is GpuScalar:
                return GpuArray(run(device, result.copy), device)
            return GpuArray(result, device, source.owner)
    return GpuArray(result, device)


def scalar_if_0d(result: Any) -> Any:
    if type(result) is tuple:  # a named one holds arrays
        return tuple(map(scalar_if_0d, result))
    if type(result) is not GpuArray or result.ndim:
        return result
    array = result._array if result.base is None else run(result.device, result._array.copy)
    return with_extent_of(result, GpuScalar(array, result.device))


def with_extent_of(source: GpuArray, result: GpuArray) -> Any:
    """For a result whose entries are all among those of `source`."""
    if result.base is None and result.dtype == source.dtype:
        result.extent = source.owner.extent
    return result


def missing(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} cannot run on a GPU, because CuPy does not offer it. Compute it on the host, as "
        'in f(x.to("cpu")).to("gpu"). Gradients flow through both moves.'
    )
