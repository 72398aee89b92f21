"""Timing a function, and running one in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def best_seconds(function: Callable[[], Any], budget: float = 0.4) -> float:
    """The fastest of at least five calls, made for `budget` seconds with the collector on."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def in_own_process(function: Callable[..., Result], *args: Any) -> Result:
    """So that no library's thread pool, allocator or imports affect another's time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def print_row(cells: list[str]) -> None:
    """Of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)
