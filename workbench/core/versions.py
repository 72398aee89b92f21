"""Keeping values as they were, cheaply: snapshots of plain arrays, and undo logs of buffers."""

import weakref
from typing import Any

import numpy as np

from workbench.core.gpu.array import adopt
from workbench.core.op import Value

# Below this size, copying again is quicker than looking for an earlier copy.
_SHARE_FROM_BYTES = 4096

_snapshots: "weakref.WeakValueDictionary[object, Any]" = weakref.WeakValueDictionary()


def snapshot(plain: Value) -> Value:
    """A private copy of an array that its owner may overwrite. Unchanged arrays share one."""
    if type(plain) is not np.ndarray:
        return adopt(plain).copy("K")
    if plain.nbytes < _SHARE_FROM_BYTES:
        return plain.copy("K")
    if plain.flags.f_contiguous and not plain.flags.c_contiguous:
        return snapshot(plain.T).T
    owner = plain if plain.base is None else plain.base
    address = id(owner) if getattr(owner, "nbytes", 0) == plain.nbytes else plain.ctypes.data
    place = (address, plain.shape, plain.strides, plain.dtype)
    plain = np.ascontiguousarray(plain)
    copy = _snapshots.get(place)
    # Snapshots live in `bytes`, whose `startswith` compares bit for bit and allocates nothing.
    if copy is None or not copy.base.startswith(plain):
        copy = _snapshots[place] = np.ndarray(plain.shape, plain.dtype, plain.tobytes())
    return copy


class Version:
    """One state of a buffer that goes on being changed in place.

    The newest version is the buffer itself. Each older one holds only the entries that were
    overwritten next, so keeping every state of a buffer filled row by row costs only the rows.
    """

    __slots__ = ("array", "index", "newer")

    def __init__(self, array: Value) -> None:
        self.array = array
        self.index: Any = None
        self.newer: Version | None = None

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    def before_write(self, index: Any) -> "Version":
        """Call before changing `buffer[index]`. Returns the version that will show the change."""
        newer = Version(self.array)
        self.array, self.index, self.newer = self.array[index].copy(), index, newer
        return newer

    def restore(self) -> Value:
        undo, version = [], self
        while version.newer is not None:
            undo.append(version)
            version = version.newer
        array = version.array.copy()
        for version in reversed(undo):
            array[version.index] = version.array
        return array


def restored(value: Value) -> Value:
    return value.restore() if type(value) is Version else value
