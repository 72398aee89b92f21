"""Forward plus backward beside PyTorch and HIPS autograd. Run it with `make bench`.

Each library runs in a process of its own, with default settings and source lines recorded. The
rounds take turns, so that a slow moment of the machine does not fall on one library alone.
"""

import platform
import statistics
from importlib.metadata import version

import numpy as np

from benchmarks import compiled, custom, monitor, scaling, torch_bridge
from benchmarks.peers import PEERS
from benchmarks.timing import best_seconds, in_own_process, print_row
from benchmarks.workloads import LARGE, SELECTING, SMALL

ROUNDS = 3
WORKLOADS = SMALL | SELECTING | LARGE
# Each column is the time of the first, divided by that of the second.
RATIOS = {
    "PyTorch / ours": ("PyTorch", "workbench"),
    "HIPS / ours": ("HIPS", "workbench"),
    "held / unheld": ("held tape", "workbench"),
    "eager / cached": ("workbench", "cached"),
}


def measure(peer: str) -> dict[str, tuple[float, list[float]]]:
    """For each workload, the best time and the norms of the gradients."""
    results = {}
    for name, workload in WORKLOADS.items():
        run = PEERS[peer](workload())
        norms = [float(np.linalg.norm(np.asarray(gradient))) for gradient in run()]
        results[name] = best_seconds(run, budget=0.3), norms
    return results


def main() -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "autograd"))
    print(f"Python {platform.python_version()}, {libraries}. Milliseconds, best of many runs.\n")
    times = {peer: dict.fromkeys(WORKLOADS, np.inf) for peer in PEERS}
    expected: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        for peer in PEERS:
            for name, (seconds, norms) in in_own_process(measure, peer).items():
                times[peer][name] = min(times[peer][name], seconds)
                agreed = expected.setdefault(name, norms)
                np.testing.assert_allclose(norms, agreed, 0.01, 1e-12, err_msg=f"{peer}: {name}")

    print_row(["Workload", *PEERS, *RATIOS])
    print_row(["---"] * (1 + len(PEERS) + len(RATIOS)))
    for title, group in (("small", SMALL), ("selecting", SELECTING), ("large", LARGE)):
        ratios = {x: [times[a][x] / times[b][x] for a, b in RATIOS.values()] for x in group}
        for name in group:
            milliseconds = [f"{1000 * times[peer][name]:.3g}" for peer in PEERS]
            print_row([name, *milliseconds, *[f"{ratio:.2f}" for ratio in ratios[name]]])
        means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
        print_row(
            [f"**Geometric mean, {title}**", *[""] * len(PEERS), *[f"**{x:.2f}**" for x in means]]
        )

    print("\nOne custom call, forward plus backward, in microseconds:")
    for contender, figures in custom.measure().items():
        print(f"  {contender}: {', '.join(f'{x:.1f} {how}' for how, x in figures.items())}")
    compiled.report()
    scaling.report()
    monitor.report()
    torch_bridge.report()


if __name__ == "__main__":
    main()
