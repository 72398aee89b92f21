"""Streams, events and graphs. Work is done at once, unless its stream is capturing."""

import itertools
import time

import cupy as real

from cupy_stand_in.machine import machine

_handles = itertools.count(0x1000)


class Stream:
    done = True

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else real.cuda.runtime.streamPerThread if ptds else next(_handles)
        self.device_id = -1 if null or ptds else machine.thread.device
        self.captured, self.is_spoilt = None, False

    def __enter__(self):
        machine.thread.streams = (*machine.thread.streams, (machine.thread.device, self))
        return self

    def __exit__(self, *exception):
        machine.thread.streams = machine.thread.streams[:-1]

    def queue(self, work):
        assert self.device_id in (-1, machine.thread.device), "a stream belongs to one device"
        if self.captured is not None:
            self.captured.append(work)
            return
        machine.counts.update(["launches", f"on stream {self.ptr}"])
        work()

    def refuse_if_capturing(self):
        if self.captured is not None:
            self.is_spoilt = True
            raise real.cuda.runtime.CUDARuntimeError(900)  # not permitted during capture

    def synchronize(self):
        self.refuse_if_capturing()
        machine.wait()

    def begin_capture(self, mode=None):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        if self.captured is not None:
            raise real.cuda.runtime.CUDARuntimeError(401)  # illegal state
        self.captured, self.is_spoilt = [], False

    def end_capture(self):
        work, self.captured = self.captured, None
        if work is None or self.is_spoilt:
            raise real.cuda.runtime.CUDARuntimeError(401 if work is None else 901)
        return Graph(work)


class Graph:
    """Like a real one, it has its kernels' arguments by value, and keeps no array alive."""

    def __init__(self, work):
        self.work = work

    def launch(self, stream=None):
        machine.counts["graphs"] += 1
        (stream or get_current_stream()).queue(lambda: [each() for each in self.work])


class Event:
    def record(self, stream=None):
        self.time = time.perf_counter()

    def synchronize(self):
        machine.wait()


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)


_NULL = Stream(null=True)


def get_current_stream():
    return machine.current_stream() or _NULL
