"""Devices: "cpu" holds NumPy arrays, "gpu:N" holds CuPy's, each inside a `GpuArray`."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.core.gpu import GpuArray, runtime
from workbench.core.gpu.array import adopt as adopt
from workbench.core.gpu.array import borrowed, is_foreign, upload
from workbench.core.op import Value


class _Default(threading.local):
    device: str | None = None


default = _Default()


def on_gpu(value: Value) -> bool:
    return isinstance(value, GpuArray) or is_foreign(value)


def device_of(value: Value) -> str:
    value = getattr(value, "concrete", value)  # of an array that is being traced
    return adopt(value).device if on_gpu(value) else "cpu"


def resolve(name: str) -> str:
    """The full name of a device, which must exist."""
    if name == "cpu":
        return name
    if not isinstance(name, str) or not re.fullmatch(r"gpu(:\d+)?", name):
        raise ValueError(f'Unknown device {name!r}. Devices are "cpu", "gpu" and "gpu:N".')
    return runtime.open_device(None if name == "gpu" else runtime.number_of(name))


def move(value: Value, target: str) -> Value:
    """`value` on the resolved device `target`, copied only if it is elsewhere."""
    value = adopt(value)
    if device_of(value) == target:
        return value
    if hasattr(value, "concrete"):  # while its trace runs, the move becomes part of the graph
        return value.to_device(target) if value.trace.is_open else move(value.concrete, target)
    return value.get() if target == "cpu" else upload(value, target)


def as_operand_on(value: Value, target: str) -> Value:
    """Like `move`, for a plain operand that is only read. Small ones are uploaded only once."""
    if target == "cpu" and on_gpu(value):
        raise runtime.mixed({target, device_of(value)})
    return value if target == "cpu" else borrowed(value, target)


def plain(value: Value) -> Value:
    """A raw value as the NumPy or CuPy array that user code expects, on the same memory."""
    return value.writable() if isinstance(value, GpuArray) else value


def exported(value: Value, arguments: list[Any]) -> Value:
    """A plain result of the caller's own. It is NumPy's if the arguments were all on the host."""
    if not isinstance(value, GpuArray):
        return value if isinstance(value, np.generic) else value.copy(order="K")
    if arguments and not any(map(on_gpu, arguments)):
        return value.get()
    return plain(value.copy(order="K"))


def host_view(value: Value) -> Value:
    """A NumPy array through which `value` cannot be changed."""
    array = value if type(value) is np.ndarray else np.asarray(move(value, "cpu"))
    # Going through a read-only buffer also stops `flags.writeable = True` and `.base[...] = 0`.
    return np.asarray(array.data.toreadonly())


def full(like: Value, shape: tuple[int, ...], fill: Any, dtype: Any) -> Value:
    """A new array on the device of `like`."""
    if not issubclass(type(like), (np.ndarray, np.generic)):
        return np.full_like(adopt(like), fill, dtype=dtype, shape=shape)
    array = np.zeros(shape, dtype)
    if fill:
        array.fill(fill)
    return array


def scalar(like: Value, number: Any) -> Value:
    """A scalar with the dtype and device of `like`."""
    value = like.dtype.type(number)
    return value if type(like) is type(value) else move(value, device_of(like))


@contextmanager
def device(name: str) -> Iterator[None]:
    """Make new arrays on this device unless they are told otherwise."""
    previous, default.device = default.device, resolve(name)
    try:
        yield
    finally:
        default.device = previous
