"""Passing arrays to and from user code, so that it can never overwrite a recorded value."""

from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

from workbench.core import devices
from workbench.core.op import Value
from workbench.core.versions import snapshot

# Up to this size, a copy costs less than finding out whether one is needed.
SMALL_BYTES = 4096
_REAL_SCALARS = frozenset({np.float32, np.float64})


def is_array(value: Any) -> bool:
    """Whether `value` is a plain NumPy or CuPy array of numbers."""
    return value.dtype.kind in "biufc" if type(value) is ndarray else devices.on_gpu(value)


def read_only(value: Value) -> Value:
    """A new array for user code to read. CuPy has no read-only flag, so there it is a copy."""
    if type(value) is ndarray:
        if value.nbytes > SMALL_BYTES:
            return np.asarray(value.data.toreadonly())  # as in `devices.host_view`
    elif type(value) not in _REAL_SCALARS:
        return devices.plain(value.copy()) if devices.on_gpu(value) else devices.host_view(value)
    copy: Value = value.copy("K") if type(value) is ndarray else np.array(value)
    copy.setflags(False)
    return copy


def secured(values: list[Any], at: int) -> Any:
    """`values[at]`, copied unless its reference count proves that only the list can reach it."""
    value = values[at]
    if type(value) is ndarray:
        if (
            value.nbytes > SMALL_BYTES
            and getrefcount(value) <= _ALONE
            and value.base is None
            and value.flags.owndata
            and value.flags.writeable
        ):
            return value
        return value.copy("K")
    value = devices.adopt(value)
    return value.copy() if isinstance(value, ndarray) or devices.on_gpu(value) else value


def _references(values: list[Any]) -> int:
    value = values[0]
    return getrefcount(value)


_ALONE = _references([np.zeros(1)])


def same_bits(array: Value, earlier: Value) -> bool:
    """Whether an array is still as it was when the snapshot `earlier` was taken."""
    if array.shape != earlier.shape:
        return False
    if devices.on_gpu(array):
        now, then = (devices.adopt(x).ravel().view(np.uint8) for x in (array, earlier))
        return bool(np.array_equal(now, then))
    if array.nbytes > SMALL_BYTES and snapshot(array) is earlier:
        return True
    return bool(array.tobytes() == earlier.tobytes())
