"""Keeping workspaces apart by stream, and keeping code loaded until its streams have run it."""

import threading
from dataclasses import dataclass, field
from typing import Any

from workbench.codegen.cuda.workspace import Workspace
from workbench.core.gpu.runtime import modules

MOST_STREAMS = 8


@dataclass
class _Used:
    stream: Any  # held, so that no other can get its handle
    device: Any
    is_per_thread: bool  # one handle stands for each thread's own default stream
    idle: list[Workspace] = field(default_factory=list)

    def wait(self) -> None:
        with self.device:
            if self.is_per_thread:
                self.device.synchronize()
            elif not self.stream.done:
                self.stream.synchronize()


class Streams:
    """Work on one stream is ordered, so the next call there can use the same memory at once.

    `needed` is what queued kernels rely on. It is held for as long as this is.
    """

    def __init__(self, needed: Any) -> None:
        self._needed, self._lock = needed, threading.Lock()
        self._used: dict[Any, _Used] = {}

    def idle_here(self) -> list[Workspace]:
        """The workspaces of the current stream that no call is using."""
        stream = modules.cupy.cuda.get_current_stream()
        is_per_thread = stream.ptr == modules.cupy.cuda.runtime.streamPerThread
        key = stream.ptr, is_per_thread and threading.current_thread()
        with self._lock:
            if key not in self._used:
                if len(self._used) >= MOST_STREAMS:
                    self._used.pop(next(iter(self._used))).wait()
                self._used[key] = _Used(stream, modules.cupy.cuda.Device(), is_per_thread)
            return self._used[key].idle

    def wait(self) -> None:
        for each in self._used.values():
            each.wait()
