"""What monitoring costs a small training loop. Run as `python -m benchmarks.monitor`."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import workbench as wb

STEPS, ROUNDS, INTERVAL = 1000, 5, 50
TARGET_PERCENT = 10
EVERY_OP = ("interval=1", "empty callback")


def training_step(cached: str) -> Callable[[], None]:
    """One step of a 64-32-10 network on a batch of 64, the size of the digits example."""
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(64, 64)), rng.integers(10, size=64)
    shapes = {"W1": (64, 32), "b1": (32,), "W2": (32, 10), "b2": (10,)}
    params = wb.variables({name: 0.1 * rng.normal(size=shape) for name, shape in shapes.items()})
    optimizer = wb.optim.SGD(params, lr=0.01)

    def model(X: Any, labels: Any) -> Any:
        h = np.tanh(X @ params["W1"] + params["b1"])
        logits = h @ params["W2"] + params["b2"]
        return wb.nn.cross_entropy(logits, labels)

    forward = wb.cached(model) if cached == "model" else model

    def step(X: Any, labels: Any) -> None:
        with wb.record():
            loss = forward(X, labels)
        loss.backward()
        optimizer.step()

    whole = wb.cached(step) if cached == "step" else step
    return lambda: whole(X, labels)


def step_seconds(step: Callable[[], None], settings: dict[str, Any]) -> dict[str, float]:
    """The best round under each setting. They take turns, so that noise hits them all alike."""
    best = dict.fromkeys(settings, np.inf)
    for _ in range(ROUNDS):
        for name, setting in settings.items():
            steps = STEPS // 10 if name in EVERY_OP else STEPS
            start = time.thread_time()
            with setting:  # leaving it is timed too, for that may finish the statistics
                for _ in range(steps):
                    step()
            best[name] = min(best[name], (time.thread_time() - start) / steps)
    return best


def report() -> None:
    print(f"Monitoring, µs a step. The target for interval={INTERVAL} is under {TARGET_PERCENT}%.")
    for label, cached in (("eager", ""), ("cached model", "model"), ("cached step", "step")):
        step = training_step(cached)
        # Timed before any monitor has seen this step, and again among them, with none attached.
        never = step_seconds(step, {"never": contextlib.nullcontext()})["never"]
        settings = {
            "detached": contextlib.nullcontext(),
            f"interval={INTERVAL}": wb.Monitor(interval=INTERVAL),
            "interval=1": wb.Monitor(),
            "empty callback": wb.monitor(lambda _event: None),
        }
        times = step_seconds(step, settings)
        detached = times.pop("detached")
        print(f"{label}: never monitored {never * 1e6:.1f}, detached {detached * 1e6:.1f}")
        for name, seconds in times.items():
            print(f"  {name:<16}{seconds * 1e6:8.1f}{seconds / detached - 1:+8.1%}")


if __name__ == "__main__":
    report()
