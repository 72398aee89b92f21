"""Devices: "cpu" holds NumPy arrays, "gpu:N" holds CuPy arrays."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.core.errors import DeviceError
from workbench.core.op import Value


class _Default(threading.local):
    device: str | None = None


default = _Default()


def on_gpu(value: Value) -> bool:
    return hasattr(type(value), "__cuda_array_interface__")


def device_of(value: Value) -> str:
    value = getattr(value, "concrete", value)  # of an array that is being traced
    return f"gpu:{value.device.id}" if on_gpu(value) else "cpu"


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "A GPU device needs CuPy. Install the build for your driver, such as "
            '`pip install "cupy-cuda13x[ctk]"`, or use device="cpu".'
        ) from error
    return cupy


def resolve(name: str) -> str:
    """The full name of a device, which must exist."""
    if name == "cpu":
        return name
    if not isinstance(name, str) or not re.fullmatch(r"gpu(:\d+)?", name):
        raise ValueError(f'Unknown device {name!r}. Devices are "cpu", "gpu" and "gpu:N".')
    cuda = _cupy().cuda
    count = cuda.runtime.getDeviceCount() if cuda.is_available() else 0
    number = name.partition(":")[2]
    if int(number or 0) >= count:
        raise DeviceError(f'There is no device {name!r}: CuPy sees {count} GPUs. Use device="cpu".')
    return f"gpu:{int(number or cuda.runtime.getDevice())}"


def move(value: Value, target: str) -> Value:
    """`value` on the resolved device `target`, copied only if it is elsewhere."""
    if device_of(value) == target:
        return value
    if target == "cpu":
        return value.get()
    with _cupy().cuda.Device(int(target.partition(":")[2])):
        return _cupy().asarray(value)


def host_view(value: Value) -> Value:
    """A NumPy array through which `value` cannot be changed."""
    array = value if type(value) is np.ndarray else np.asarray(move(value, "cpu"))
    # Going through a read-only buffer also stops `flags.writeable = True` and `.base[...] = 0`.
    return np.asarray(array.data.toreadonly())


def full(like: Value, shape: tuple[int, ...], fill: Any, dtype: Any) -> Value:
    """A new array on the device of `like`."""
    if not issubclass(type(like), (np.ndarray, np.generic)):
        return np.full_like(like, fill, dtype=dtype, shape=shape)
    array = np.zeros(shape, dtype)
    if fill:
        array.fill(fill)
    return array


@contextmanager
def device(name: str) -> Iterator[None]:
    """Make new arrays on this device unless they are told otherwise."""
    previous, default.device = default.device, resolve(name)
    try:
        yield
    finally:
        default.device = previous
