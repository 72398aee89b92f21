"""`wb.cached(wb.value_and_grad(f))` beside `jax.jit`. `make bench` runs it.

Alone: `python -m benchmarks.compiled [--torch-compile] [part of a workload's name ...]`.
"""

import argparse
import functools
import statistics
import time
import tracemalloc
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.timing import best_seconds, in_own_process, print_row
from benchmarks.workloads import COMPILED, pendulum

ROUNDS = 3
COMPILERS = {
    "ours": peers.workbench_compiled,
    "JAX": peers.jax_jit,
    "torch.compile": functools.partial(peers.pytorch, compiled=True),
}


class Figures(NamedTuple):
    call: float
    start: float  # the first two calls, since ours traces in one and compiles in the next
    norms: list[float]


def measure(compiler: str, names: Sequence[str]) -> dict[str, Figures]:
    warm_up = COMPILERS[compiler](pendulum(2, 1))  # imports are not counted, for any of them
    warm_up(), warm_up()
    results = {}
    for name in names:
        run, started = COMPILERS[compiler](COMPILED[name]()), time.perf_counter()
        run()
        gradients, start = run(), time.perf_counter() - started
        norms = [float(np.linalg.norm(np.asarray(each))) for each in gradients]
        results[name] = Figures(best_seconds(run, budget=0.3), start, norms)
    return results


def memory_ratios(names: Sequence[str]) -> dict[str, float]:
    """Peak bytes of a call, ours over eager. Without `static_alloc` our buffers count too."""

    def peak(run: peers.Run) -> int:
        run(), run()
        tracemalloc.start()
        run()
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    ours = functools.partial(peers.workbench_compiled, static_alloc=False)
    return {x: peak(ours(COMPILED[x]())) / peak(peers.workbench(COMPILED[x]())) for x in names}


def report(
    names: Sequence[str] = tuple(COMPILED), compilers: Sequence[str] = ("ours", "JAX")
) -> None:
    print(
        f"\nCompiled, with llvmlite {version('llvmlite')} and JAX {version('jax')}. Milliseconds.\n"
    )
    rounds = [{x: in_own_process(measure, x, names) for x in compilers} for _ in range(ROUNDS)]
    memory = in_own_process(memory_ratios, names)
    peer_names = compilers[1:]
    ratio_titles = [f"{peer} / ours{part}" for part in ("", ", start") for peer in peer_names]
    titles = [
        *compilers,
        *[f"{each}, start" for each in compilers],
        *ratio_titles,
        "memory / eager",
    ]
    print_row(["Workload", *titles])
    print_row(["---"] * (1 + len(titles)))
    ratios = {}
    for name in names:
        for peer in peer_names:
            norms = (rounds[0][each][name].norms for each in ("ours", peer))
            np.testing.assert_allclose(*norms, 0.01, 1e-12, err_msg=f"{peer}: {name}")
        times = [
            [min(x[each][name][part] for x in rounds) for each in compilers] for part in (0, 1)
        ]
        ratios[name] = [theirs / ours for ours, *others in times for theirs in others] + [
            memory[name]
        ]
        milliseconds = [f"{1000 * each:.3g}" for part in times for each in part]
        print_row([name, *milliseconds, *[f"{each:.2f}" for each in ratios[name]]])
    columns = list(zip(*ratios.values(), strict=True))
    means = list(map(statistics.geometric_mean, columns))
    print_row(["**Geometric mean**", *[""] * 2 * len(compilers), *[f"**{x:.2f}**" for x in means]])
    targets = {
        "3 times JAX's speed": means[0] >= 3,
        "at least 2 times": means[0] >= 2,
        "no workload under 0.8": min(columns[0]) >= 0.8,
        "a start 3 times sooner": means[len(peer_names)] >= 3,
        "no more memory than eager": max(columns[-1]) <= 1,
    }
    print("\n" + "; ".join(f"{x}: {'met' if met else 'MISSED'}" for x, met in targets.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-compile", action="store_true", help="needs a C++ compiler")
    parser.add_argument("parts", nargs="*", default=[""])
    asked = parser.parse_args()
    chosen = [name for name in COMPILED if any(part in name for part in asked.parts)]
    report(chosen, list(COMPILERS)[: 2 + asked.torch_compile])
