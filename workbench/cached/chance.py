"""Noticing that a trace used random numbers, the clock or a file, which its graph would keep."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from workbench.cached.mentions import is_library_file
from workbench.custom.foreign import without_repeated_draws

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time", "now", "today"}
_CLOCKS |= {f"{name}_ns" for name in _CLOCKS} | {"utcnow", "localtime", "gmtime"}
_ENTROPY = {"urandom", "default_rng", "RandomState", "Generator", "SeedSequence", "Random", "rvs"}
_ENTROPY |= {"SystemRandom", "PCG64", "secrets", "uuid1", "uuid4", "qmc"}
_ADVICE = "wb.random can be cached"


def is_suspect(name: str) -> bool:
    """Code that mentions no such name need not be watched call by call."""
    reads_files = name.startswith(("open", "read", "load")) or name in ("genfromtxt", "fromfile")
    return reads_files or name in _CLOCKS or name in _ENTROPY


def _states(generators: dict[str, Any]) -> dict[str, Any]:
    states: dict[str, Any] = {
        "np.random": pickle.dumps(np.random.get_state(legacy=False)),
        "random": random.getstate(),
    }
    if torch := sys.modules.get("torch"):
        states["torch"] = without_repeated_draws(torch.get_rng_state().numpy().tobytes())
    for path, generator in generators.items():
        is_system = isinstance(generator, random.SystemRandom)  # which has no state to compare
        states[path] = object() if is_system else pickle.dumps(generator)
    return states


@contextmanager
def watching_for_chance(
    give_up: Callable[[str], None], generators: dict[str, Any], closely: bool
) -> Iterator[None]:
    """`closely` watches for calls to the system, which tell an unseeded generator from a seeded."""

    def on_call(frame: FrameType, event: str, function: Any) -> None:
        name, file = function.__name__ if event == "c_call" else None, frame.f_code.co_filename
        if name == "urandom":
            give_up(f"it draws from an unseeded generator; {_ADVICE}")
        elif name in _CLOCKS and not is_library_file(file):
            give_up("it reads the clock")
        elif name == "open" and not file.endswith("tokenize.py"):  # which reads source lines for us
            give_up("it opens a file")

    before, hook = _states(generators), closely and sys.getprofile() is None
    if closely and not hook:
        give_up("a profiler hides whether it uses the clock, a file or a random generator")
    try:
        if hook:
            sys.setprofile(on_call)
        yield
    finally:
        if hook:
            sys.setprofile(None)
    for path, state in _states(generators).items():
        if state != before.get(path, state):
            give_up(f"it draws from `{path}`; {_ADVICE}")
