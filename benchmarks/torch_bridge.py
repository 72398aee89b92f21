"""What the PyTorch bridge adds to Torch's own time: `python -m benchmarks.torch_bridge`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.timing import in_own_process

CALL_TARGET_MICROSECONDS = 15
RECORDING_TARGET_RATIO = 5
SIZES = (16, 10_000, 10_000_000)
STEPS, BATCH, INPUTS, HIDDEN = 50, 8, 16, 32


def _best_of_each(*functions: Callable[[], Any], budget: float = 0.6) -> list[float]:
    """They take turns, so that a busy moment slows all alike."""
    best, rounds = [np.inf] * len(functions), 0
    deadline = time.perf_counter() + budget
    while rounds < 7 or time.perf_counter() < deadline:
        rounds += 1
        for at, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def _added_by_calls() -> dict[str, list[tuple[float, float]]]:
    """For each kind of call and size, the microseconds added with recording off and on."""
    import torch

    torch.set_num_threads(1)
    softmax = torch.nn.functional.softmax

    def head(x: Any) -> Any:
        return x[:8].sum()

    def added(own: Any, bridged: Any, size: int, *rest: Any, **options: Any) -> tuple[float, float]:
        x = wb.variable(np.ones(size, np.float32))
        tensor = torch.ones(size, requires_grad=True)

        def repeated(function: Any, operand: Any, scope: Any) -> Callable[[], None]:
            def run() -> None:
                with scope():
                    for _ in range(100):
                        function(operand, *rest, **options)

            return run

        plain, off, tracked, on = _best_of_each(
            repeated(own, tensor, torch.no_grad),
            repeated(bridged, x, wb.predict_mode),
            repeated(own, tensor, torch.enable_grad),
            repeated(bridged, x, wb.record),
        )
        return (off - plain) * 1e4, (on - tracked) * 1e4

    # At large sizes a kernel's own jitter would hide microseconds, so those rows do little
    # arithmetic. They hand over the whole array all the same, and `flatten` hands it back.
    functional = wb.torch.nn.functional
    return {
        "tanh": [added(torch.tanh, wb.torch.tanh, SIZES[0])],
        "nn.functional.softmax": [added(softmax, functional.softmax, SIZES[0], dim=0)],
        "flatten": [added(torch.flatten, wb.torch.flatten, size) for size in SIZES],
        "wrap(lambda x: x[:8].sum())": [added(head, wb.torch.wrap(head), size) for size in SIZES],
    }


def _rnn_seconds(style: str) -> list[float]:
    """Forward and backward, plain and recorded. The recorded time includes dropping the tape."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    xs = torch.randn(STEPS, BATCH, INPUTS)
    cell, whole = nn.RNNCell(INPUTS, HIDDEN), nn.RNN(INPUTS, HIDDEN)
    from_input, from_state = nn.Linear(INPUTS, HIDDEN), nn.Linear(HIDDEN, HIDDEN)
    U, W, b = (
        (0.1 * torch.randn(shape)).requires_grad_()
        for shape in [(INPUTS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN,)]
    )

    def loss() -> Any:
        h = torch.zeros(BATCH, HIDDEN)
        if style == "nn.RNN":
            h = whole(xs)[0][-1]
        elif style == "nn.RNNCell":
            for x in xs:
                h = cell(x, h)
        elif style == "two nn.Linear":
            for x in xs:
                h = torch.tanh(from_input(x) + from_state(h))
        else:
            for x in xs:
                h = torch.tanh(x @ U + h @ W + b)
        return h.square().sum()

    def recorded() -> None:
        with wb.torch.record() as tape:
            result = loss()
        result.backward()
        assert tape.revision

    return _best_of_each(lambda: loss().backward(), recorded, budget=2)


def report() -> bool:
    """Print the figures, and say whether every target is met."""
    met = True
    print(f"\nMicroseconds that a bridged call adds (target: under {CALL_TARGET_MICROSECONDS})")
    print(f"{'call':30}{'entries':>12}{'not recording':>15}{'recording':>11}")
    for name, rows in in_own_process(_added_by_calls).items():
        for size, (off, on) in zip(SIZES, rows, strict=False):
            missed = max(off, on) >= CALL_TARGET_MICROSECONDS
            met &= not missed
            print(f"{name:30}{size:12,}{off:15.1f}{on:11.1f}{'  MISSED' * missed}")

    print(f"\nA {STEPS}-step PyTorch RNN in ms (target: at most {RECORDING_TARGET_RATIO} times)")
    print(f"{'written with':30}{'plain':>12}{'recorded':>15}{'ratio':>11}")
    for style in ("tensor ops", "two nn.Linear", "nn.RNNCell", "nn.RNN"):
        plain, recorded = in_own_process(_rnn_seconds, style)
        missed = recorded > RECORDING_TARGET_RATIO * plain
        met &= not missed
        figures = f"{plain * 1e3:12.2f}{recorded * 1e3:15.2f}{recorded / plain:11.1f}"
        print(f"{style:30}{figures}{'  MISSED' * missed}")
    return met


if __name__ == "__main__":
    report()
