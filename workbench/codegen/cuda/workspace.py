"""The device memory that one call at a time works in, on one stream."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cuda.listing import Listing
from workbench.codegen.cuda.writer import MOST_ARGUMENTS
from workbench.codegen.statements import Reserve
from workbench.codegen.views import Buffer, View
from workbench.core.gpu.runtime import modules


class Workspace:
    """Its arrays are CuPy's own. `kernels` and `constants` are shared with other workspaces."""

    def __init__(
        self, listing: Listing, kernels: Mapping[str, Any], constants: Mapping[Buffer, Any]
    ) -> None:
        self.listing, self.kernels = listing, kernels
        self.memory = modules.cupy.empty(listing.header_bytes + listing.arena.nbytes, np.uint8)
        self.replays: dict[tuple[int, ...], Any] = {}  # by the paths among the inputs
        self.given: dict[Buffer, Any] = {}  # the inputs and outputs of the call in progress
        self._own = dict(constants)  # and the growing buffers
        self._rows: dict[Reserve, int] = {}

    def begin(self, arrays: Sequence[Any]) -> None:
        """Queue the filling of the header. The values travel as a kernel's arguments."""
        buffers = list(self.listing.slots)[1:]
        self.given, words = {}, [np.uint64(0)]
        for buffer, array in zip(buffers, arrays, strict=True):
            if buffer in self.listing.moving:
                self.given[buffer] = array
                words.append(np.uint64(array.data.ptr))
            else:
                words.append(np.uint64(array.view(f"u{array.itemsize}")))
        for number, (name, _text) in enumerate(self.listing.slot_fillers):
            first = number * MOST_ARGUMENTS
            slots = np.uint64(self.memory.data.ptr + 8 * first)
            self.kernels[name]((1,), (1,), (slots, *words[first : first + MOST_ARGUMENTS]))

    def slot_of(self, buffer: Buffer) -> int:
        return int(self.memory.data.ptr) + 8 * self.listing.slots[buffer]

    def address_of(self, buffer: Buffer) -> int:
        """Of one that is not moving."""
        if buffer in self._own:
            return int(self._own[buffer].data.ptr)
        return int(self.memory.data.ptr) + self._start_of(buffer)

    def _start_of(self, buffer: Buffer) -> int:
        listing = self.listing
        if buffer in listing.slots:
            return 8 * listing.slots[buffer]
        return listing.header_bytes + listing.arena.offsets[buffer]

    def entries_of(self, buffer: Buffer) -> Any:
        if buffer in self._own:
            return self._own[buffer]
        if buffer in self.given:
            return strided(self.given[buffer], (buffer.size,), (1,))
        start = self._start_of(buffer)
        return self.memory[start : start + buffer.nbytes].view(buffer.dtype)

    def array_of(self, view: View) -> Any:
        """For a view with no shifts."""
        entries = self.entries_of(view.buffer)
        if not view.shape:
            return entries[view.offset]
        pairs = zip(view.shape, view.strides, strict=True)
        lowest = view.offset + sum([(size - 1) * stride for size, stride in pairs if stride < 0])
        forwards = strided(entries[lowest:], view.shape, list(map(abs, view.strides)))
        return forwards[tuple([slice(None, None, -1 if x < 0 else 1) for x in view.strides])]

    def reserve(self, reserve: Reserve, needed: int) -> None:
        if needed <= self._rows.get(reserve, 0):
            return
        rows = max(needed * 3 // 2, 8)
        for buffer in reserve.buffers:
            larger = modules.cupy.empty(rows * (buffer.size // 2), buffer.dtype)
            if (old := self._own.get(buffer)) is not None:
                larger[: old.size] = old
            self._own[buffer] = larger
        self._rows[reserve] = rows


def strided(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    in_bytes = [stride * array.itemsize for stride in strides]
    return modules.cupy.lib.stride_tricks.as_strided(array, shape, in_bytes)
