"""Measuring each piece of a segment. A second copy is compiled for it, so calls pay nothing."""

import ctypes
import functools
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.codegen.cpu import machine
from workbench.codegen.cpu.executable import Executable, Workspace
from workbench.codegen.cpu.listing import DECLINED
from workbench.codegen.runner import Timed, filler
from workbench.codegen.views import Shape, View
from workbench.graph.ir import Graph

_LARGEST_KEPT_BYTES = 1 << 16
_LONGEST_SECONDS = 2.0
_RUNS, _ENOUGH_SECONDS = 20, 0.05


def _filler(view: View) -> Any:
    strides = [stride * view.dtype.itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, filler(view), 0, strides)


def example(array: Any, given: Any) -> Any:
    """An input to time on later. A small one may decide a path. A large one is not kept alive."""
    if array.nbytes <= _LARGEST_KEPT_BYTES and (
        array.flags.c_contiguous or array.flags.f_contiguous
    ):
        return array.copy("K")
    is_as_given = given.ctypes.data == array.ctypes.data and given.dtype is array.dtype
    return weakref.ref(given if is_as_given else array)


def measure(graph: Graph, layout: Sequence[Shape], examples: list[Any]) -> list[Timed]:
    """The best of several runs. A loop that takes too long is cut short."""
    timed = Executable(graph, layout, keeps_memory=True, is_timed=True)
    listing, space = timed.listing, Workspace(timed.listing)
    inputs = [each() if type(each) is weakref.ref else each for each in examples]
    pairs = zip(inputs, timed.lowered.inputs, strict=True)
    inputs = [_filler(view) if each is None else each for each, view in pairs]
    counters = space.header[listing.first_timer :][: 2 * len(listing.pieces)].reshape(-1, 2)
    best, began = np.full(len(counters), np.inf), time.perf_counter()
    space.on_poll = lambda: DECLINED * (time.perf_counter() > began + _LONGEST_SECONDS)
    timed.idle.append(space)
    for run in range(_RUNS):
        counters[:] = 0
        timed.run(inputs)
        best = np.minimum(best, counters[:, 0] * _seconds_of_a_tick())
        if run and time.perf_counter() > began + _ENOUGH_SECONDS:
            break
    return list(map(Timed, best.tolist(), counters[:, 1].tolist()))


@functools.cache
def _seconds_of_a_tick() -> float:
    source = "define i64 @now() {\n  %now = call i64 @llvm.readcyclecounter()\n  ret i64 %now\n}"
    code = machine.load(source, machine.host(), {}, "now")
    now = ctypes.PYFUNCTYPE(ctypes.c_uint64)(code["now"])
    ticks, started = now(), time.perf_counter()
    time.sleep(0.01)
    return float((time.perf_counter() - started) / (now() - ticks))
