"""Noticing that a trace used the clock or random numbers, which its graph would keep for ever."""

import os
import random
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

import workbench

_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")},
    os.path.dirname(workbench.__file__),
    "<frozen",
)
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time", "now", "today"}
_CLOCKS |= {f"{name}_ns" for name in _CLOCKS} | {"utcnow", "localtime", "gmtime"}
# Code that mentions none of these need not be watched call by call.
SUSPECTS = _CLOCKS | {
    "urandom",
    "default_rng",
    "RandomState",
    "Generator",
    "SeedSequence",
    "Random",
}
SUSPECTS |= {"SystemRandom", "PCG64", "secrets", "uuid1", "uuid4", "rvs"}


def is_library_file(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARY_FOLDERS)


def _global_generators() -> tuple[Any, ...]:
    _name, keys, *position = np.random.get_state()
    return np.asarray(keys).tobytes(), position, random.getstate()


@contextmanager
def watching_for_chance(give_up: Callable[[str], None], closely: bool) -> Iterator[None]:
    """`closely` tells a seeded generator from an unseeded one by watching for calls to the OS."""

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ == "urandom":
            give_up("it draws from an unseeded generator; wb.random can be cached")
        elif (
            event == "c_call"
            and function.__name__ in _CLOCKS
            and not is_library_file(frame.f_code.co_filename)
        ):
            give_up("it reads the clock")

    before, hook = _global_generators(), closely and sys.getprofile() is None
    if closely and not hook:
        give_up("it may use the clock or a random generator, and a profiler hides whether it does")
    try:
        if hook:
            sys.setprofile(on_call)
        yield
    finally:
        if hook:
            sys.setprofile(None)
    if _global_generators() != before:
        give_up("it draws from np.random or random; wb.random can be cached")
