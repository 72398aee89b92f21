"""The state of the pretend hardware: devices, memory, and what has crossed to and from them."""

import threading
from collections import Counter
from contextlib import contextmanager

import cupy as real


class _PerThread(threading.local):
    device = 0
    solvers_raise = False
    streams = ()  # that it has entered, each with its device


class Machine:
    def __init__(self):
        self.thread = _PerThread()
        self.reset()

    def reset(self):
        self.device_count = 2
        self.has_driver = True
        self.total_bytes = 16 << 30
        self.largest_allocation = self.total_bytes
        self.counts = Counter()

    @contextmanager
    def counting(self):
        """Counts "uploads", "downloads", their "bytes_up" and "bytes_down", "waits" and "launches".

        Every download is also a wait. Of generated code it counts the "kernels" that ran, the
        "graphs", and the launches "on stream N". A graph is one launch.
        """
        outer, self.counts = self.counts, Counter()
        try:
            yield self.counts
        finally:
            self.counts = outer + self.counts

    def current_stream(self):
        """None for the default one."""
        entered = reversed(self.thread.streams)
        return next((stream for device, stream in entered if device == self.thread.device), None)

    def _refuse_capture(self):
        """Of CuPy's own work, products and waits cannot be captured. Here none of it can."""
        if self.thread.streams and (stream := self.current_stream()):
            stream.refuse_if_capturing()

    def launch(self, *arrays):
        """A kernel runs on the current device, and cannot reach the memory of another."""
        self._refuse_capture()
        self.counts["launches"] += 1
        for each in arrays:
            if each.number != self.thread.device:
                raise ValueError(
                    f"The device where the array resides ({each.number}) is different from the "
                    f"current device ({self.thread.device}). Peer access is unavailable."
                )

    def allocate(self, nbytes):
        if nbytes > self.largest_allocation:
            raise real.cuda.memory.OutOfMemoryError(nbytes, 0)

    def upload(self, nbytes):
        self.counts.update(uploads=1, bytes_up=nbytes)

    def download(self, nbytes):
        self._refuse_capture()
        self.counts.update(downloads=1, bytes_down=nbytes, waits=1)

    def wait(self):
        self.counts["waits"] += 1


machine = Machine()


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = machine.thread.device if device is None else device

    @property
    def mem_info(self):
        return machine.total_bytes, machine.total_bytes

    def __enter__(self):
        if not 0 <= self.id < machine.device_count:
            raise real.cuda.runtime.CUDARuntimeError(101)  # invalid device ordinal
        self._outer, machine.thread.device = machine.thread.device, self.id
        return self

    def __exit__(self, *exception):
        machine.thread.device = self._outer

    def synchronize(self):
        machine.wait()


def get_device_count():
    if not machine.has_driver:
        raise real.cuda.runtime.CUDARuntimeError(35)  # insufficient driver
    return machine.device_count
