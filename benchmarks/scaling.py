"""How time and memory grow with long programs, and what a cache hit and a first call cost."""

import time
import timeit

import numpy as np
import psutil

import workbench as wb
from benchmarks.peers import workbench_cached
from benchmarks.timing import in_own_process
from benchmarks.workloads import SMALL, chain

GAIN = 2


def resident() -> int:
    return int(psutil.Process().memory_info().rss)


def long_chain(ops: int, held: bool) -> tuple[float, float]:
    """Microseconds and bytes for each op, its one-entry value included."""
    x, tape = wb.variable([0.0]), wb.record() if held else None
    before, start = resident(), time.perf_counter()
    with tape or wb.record():
        y = x
        for _ in range(ops):
            y = y + 1
    grown = resident() - before
    y.backward()
    return 1e6 * (time.perf_counter() - start) / ops, grown / ops


def long_training(limit: int | None) -> float:
    """Megabytes gained over 10,000 steps that keep every loss, under one held tape if `limit`."""
    w, x = wb.variable(np.full((64, 64), 0.01)), np.ones((64, 64))
    wb.set_memory_limit(limit)
    tape, losses, before = wb.record() if limit else None, [], resident()
    for _ in range(10_000):
        with tape or wb.record():
            losses.append(np.mean(np.tanh(x @ w) ** 2))
        losses[-1].backward()
        w -= 0.01 * w.grad
    return (resident() - before) / 1e6


def cache_hits() -> dict[str, float]:
    """Microseconds for a whole call, less those of its NumPy ops."""
    w, x = wb.variable(np.ones(4)), np.ones(4)
    one, three = wb.cached(lambda x: x * GAIN), wb.cached(lambda x, y, t: x * w + y * t)
    calls = {
        "an array and a global": (lambda: one(x), lambda: x * GAIN),
        "two arrays, a float and a captured variable": (
            lambda: three(x, x, 0.5),
            lambda: x * x + x * 0.5,
        ),
    }
    return {
        name: 1e3 * (min(timeit.repeat(ours, number=1000)) - min(timeit.repeat(ops, number=1000)))
        for name, (ours, ops) in calls.items()
    }


def first_calls() -> dict[str, float]:
    """Milliseconds to trace and compile programs whose Python loops are unrolled."""
    warm_up = workbench_cached(chain(3, 2), native=True)
    warm_up(), warm_up()  # imports
    times = {}
    for name, workload in SMALL.items():
        run, start = workbench_cached(workload(), native=True), time.perf_counter()
        run()
        run()
        times[name] = 1e3 * (time.perf_counter() - start)
    return times


def report() -> None:
    print("\nA chain of additions:")
    for held in (False, True):
        for ops in (100_000, 1_000_000):
            microseconds, nbytes = in_own_process(long_chain, ops, held)
            label = f"{ops:,} ops{', held' * held}"
            print(f"  {label}: {microseconds:.2f} µs and {nbytes:.0f} bytes an op")
    print("\n10,000 training steps that keep every loss:")
    print(f"  no tape: {in_own_process(long_training, None):.0f} MB")
    print(f"  one held tape, limit 100 MB: {in_own_process(long_training, 100_000_000):.0f} MB")
    print("\nA cache hit with guards on, beyond the NumPy ops themselves:")
    for name, microseconds in in_own_process(cache_hits).items():
        print(f"  {name}: {microseconds:.1f} µs")
    print("\nThe first two calls of a cached gradient:")
    for name, milliseconds in in_own_process(first_calls).items():
        print(f"  {name}: {milliseconds:.0f} ms")
