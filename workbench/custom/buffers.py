"""Passing arrays to and from user code, so that it can never overwrite a recorded value."""

from enum import Enum
from sys import getrefcount
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.op import Value
from workbench.core.versions import snapshot

ndarray = np.ndarray


def is_array(value: Any) -> bool:
    """Whether `value` is a plain NumPy or CuPy array of numbers."""
    return value.dtype.kind in "biufc" if type(value) is ndarray else devices.on_gpu(value)


def read_only(value: Value) -> Value:
    """A new array for user code to read. CuPy has no read-only flag, so there it is a copy."""
    return value.copy() if devices.on_gpu(value) else devices.host_view(value)


def same_bits(array: Value, earlier: Value) -> bool:
    """Whether an array is still as it was when the snapshot `earlier` was taken."""
    if array.shape != earlier.shape:
        return False
    return snapshot(array) is earlier or bool(array.tobytes() == earlier.tobytes())


class Origin(Enum):
    """Where a value that user code handed over came from, which decides its derivative."""

    INPUT = "an array argument"
    OUTPUT = "a result"
    CONSTANT = "a setting or another argument"
    COMPUTED = "worked out by user code, out of the tape's sight"


class Received:
    """A value from user code. `index` says which input or output it is."""

    __slots__ = ("index", "origin", "value")

    def __init__(self, value: Any, origin: Origin = Origin.COMPUTED, index: int = 0) -> None:
        self.value, self.origin, self.index = value, origin, index

    def secure(self) -> Value:
        """Copy the value, unless its reference count proves that nobody else can reach it."""
        if type(self.value) is ndarray:
            if _references(self) > _ALONE or not (self.value.base is None and _writable(self)):
                self.value = self.value.copy(order="K")
        elif isinstance(self.value, ndarray) or devices.on_gpu(self.value):
            self.value = self.value.copy()
        return self.value


def _writable(received: Received) -> bool:
    flags = received.value.flags
    return bool(flags.owndata and flags.writeable)


def _references(received: Received) -> int:
    return getrefcount(received.value)


_ALONE = _references(Received(np.zeros(1)))
