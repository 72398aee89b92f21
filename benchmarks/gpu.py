"""Timings on a GPU, against the targets: `python -m benchmarks.gpu`.

Each library runs in a process of its own, with its arrays on the device beforehand. One that is
not installed, or that cannot use the GPU, is left out and named.
"""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import peers, workloads
from benchmarks.timing import best_seconds, in_own_process, print_row
from benchmarks.workloads import Workload
from workbench.core.gpu import runtime

EAGER_TARGET, CACHED_TARGET, BANDWIDTH_TARGET = 1.0, 2.0, 0.8
BANDWIDTH_ENTRIES = 1 << 26  # far more than any cache holds

# For each workload: how to make it, and whether it is a small or a loop one.
WORKLOADS: dict[str, tuple[Callable[[], Workload], bool]] = {
    "300 elementwise ops on 16 values": (workloads.chain, True),
    "RNN, 100 steps, hidden 32": (workloads.rnn, True),
    "LSTM, 50 steps, hidden 128": (workloads.lstm, True),
    "Pendulum, 1,000 steps, 4 values": (workloads.pendulum, True),
    "MLP 2-32-1, batch 64": (lambda: workloads.mlp(2, 32, 1, 64), True),
    "MLP 784-512-10, batch 256": (lambda: workloads.mlp(784, 512, 10, 256), False),
    "GELU on 2 million values": (workloads.gelu, False),
    "300 elementwise ops on a million values": (lambda: workloads.chain(300, 1 << 20), False),
    "RNN, 100 steps, hidden 512": (lambda: workloads.rnn((100, 128, 256, 512)), True),
    "LSTM, 100 steps, hidden 1,024": (lambda: workloads.lstm((100, 128, 512, 1024)), True),
    "Pendulum, 1,000 steps, 65,536 values": (lambda: workloads.pendulum(1000, 1 << 16), True),
    "MLP 4096-4096-1000, batch 2,048": (lambda: workloads.mlp(4096, 4096, 1000, 2048), False),
    "GELU on 32 million values": (lambda: workloads.gelu(32_000_000), False),
}
OURS = {"eager": peers.workbench, "cached": peers.workbench_compiled}
THEIRS = {
    "PyTorch": ("torch", peers.pytorch),
    "torch.compile": ("torch", lambda workload: peers.pytorch(workload, compiled=True)),
    "jax.jit": ("jax", peers.jax_jit),
}
Results = dict[str, tuple[float, list[float]]]  # seconds, and the norms of the gradients


def _wait_for_cupy() -> None:
    runtime.modules.cupy.cuda.get_current_stream().synchronize()


def _seconds(run: Callable[[], Any], wait: Callable[[], Any], budget: float) -> float:
    """A GPU runs behind the host, so each timing lasts until its queue is empty."""
    return best_seconds(lambda: (run(), wait()), budget)


@contextlib.contextmanager
def _on_the_gpu(peer: str) -> Iterator[Callable[[], Any] | None]:
    """Make the GPU the peer's default. Gives its way to wait, or None if it has no GPU."""
    if peer in OURS:
        with wb.device("gpu"):
            yield _wait_for_cupy
    elif importlib.util.find_spec(THEIRS[peer][0]) is None:
        yield None
    elif peer == "jax.jit":
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")  # float32, as the others use
        yield (lambda: None) if jax.default_backend() == "gpu" else None  # each run waits itself
    else:
        import torch

        if torch.cuda.is_available():
            torch.set_default_device("cuda")
        yield torch.cuda.synchronize if torch.cuda.is_available() else None


def measure(peer: str, names: list[str], budget: float = 0.4) -> Results:
    results = {}
    with _on_the_gpu(peer) as wait:
        for name in names if wait else ():
            loss, *arrays = WORKLOADS[name][0]()
            if peer in OURS:
                run = OURS[peer]((loss, *[[wb.array(x) for x in each] for each in arrays]))
            else:
                run = THEIRS[peer][1]((loss, *arrays))
            norms = [float((each * each).sum()) ** 0.5 for each in run()]
            results[name] = _seconds(run, wait, budget), norms
    return results


def bandwidths(entries: int = BANDWIDTH_ENTRIES, budget: float = 0.4) -> tuple[float, float]:
    """Bytes a second of a copy, and of a cached elementwise region. Both read and write once."""
    x = wb.random.normal(size=entries, dtype=np.float32, device="gpu")
    region = wb.cached(lambda x: np.maximum(x * 1.01 + 0.1, 0) * x - 0.5)
    source = runtime.modules.cupy.asarray(x.copy()._value)
    target = runtime.modules.cupy.empty_like(source)
    copy = _seconds(lambda: runtime.modules.cupy.copyto(target, source), _wait_for_cupy, budget)
    fused = _seconds(lambda: region(x), _wait_for_cupy, budget)
    return 2 * x.nbytes / copy, 2 * x.nbytes / fused


def _verdict(ratio: float | None, target: float) -> str:
    return "no peer" if ratio is None else f"{ratio:.2f} {'met' if ratio >= target else 'MISSED'}"


def report(results: dict[str, Results], copy: float, fused: float) -> None:
    present = [peer for peer in results if results[peer]]
    if absent := [peer for peer in results if peer not in present]:
        print(f"Not installed, or without a GPU: {', '.join(absent)}.")
    print("Forward plus backward in milliseconds, and how many times faster than the peer.\n")
    targets = [f"eager (target {EAGER_TARGET:g})", f"cached (target {CACHED_TARGET:g})"]
    print_row(["Workload", *present, *targets])
    print_row(["---"] * (len(present) + 3))
    for name, (_seconds_eagerly, norms) in results["eager"].items():
        for peer in present:
            np.testing.assert_allclose(results[peer][name][1], norms, 0.01, 1e-9, err_msg=peer)
        times = {peer: results[peer][name][0] for peer in present}
        compilers = [times[peer] for peer in ("torch.compile", "jax.jit") if peer in times]
        eager = times["PyTorch"] / times["eager"] if "PyTorch" in times else None
        cached = min(compilers) / times["cached"] if compilers else None
        verdicts = [_verdict(eager, EAGER_TARGET), _verdict(cached, CACHED_TARGET)]
        if not WORKLOADS[name][1]:
            verdicts[1] = "no target" if cached is None else f"{cached:.2f}, no target"
        print_row([name, *[f"{1000 * each:.3g}" for each in times.values()], *verdicts])
    print(
        f"\nA copy moves {copy / 1e9:.3g} GB/s, and a cached elementwise region {fused / 1e9:.3g}. "
        f"Target {BANDWIDTH_TARGET}: {_verdict(fused / copy, BANDWIDTH_TARGET)}."
    )


def main() -> None:
    device = runtime.open_device(None)  # with no GPU, this says why
    properties = runtime.modules.cupy.cuda.runtime.getDeviceProperties(runtime.number_of(device))
    print(f"{properties['name'].decode()}, CuPy {runtime.modules.cupy.__version__}.")
    results = {peer: in_own_process(measure, peer, [*WORKLOADS]) for peer in (*OURS, *THEIRS)}
    report(results, *in_own_process(bandwidths))


if __name__ == "__main__":
    main()
