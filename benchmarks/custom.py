"""What one call of a custom op costs, forward plus backward, next to `torch.autograd.Function`.

Run it with `python -m benchmarks.custom`. The op squares 16 float32 values, so nearly all of the
time is overhead. Each library runs in a process of its own, and the processes take turns.
"""

import json
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CHAIN = 50  # calls in one graph, which share the fixed cost of starting a backward pass
ROUNDS = 3
DATA = np.ones(16, np.float32)


def workbench_steps(op: Any) -> Callable[[int], Any]:
    import workbench as wb

    x = wb.variable(DATA)

    def step(calls: int) -> Any:
        with wb.record():
            y = x
            for _ in range(calls):
                y = op(y)
        y.backward()
        return x.grad.numpy()

    return step


def with_function() -> Callable[[int], Any]:
    import workbench as wb

    class Square(wb.Function):
        def forward(self, x: Any) -> Any:
            self.save_for_backward(x)
            return x * x

        def backward(self, dy: Any) -> Any:
            (x,) = self.saved_tensors
            return 2 * x * dy

    return workbench_steps(Square())


def with_operator() -> Callable[[int], Any]:
    import workbench as wb

    class Square(wb.Operator):
        def forward(self, in_data: Any, out_data: Any, _aux: Any) -> None:
            out_data[0][...] = in_data[0] * in_data[0]

        def backward(self, out_grad: Any, in_data: Any, _out: Any, in_grad: Any, _aux: Any) -> None:
            in_grad[0][...] = 2 * in_data[0] * out_grad[0]

    return workbench_steps(Square())


def with_torch() -> Callable[[int], Any]:
    import torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            (x,) = ctx.saved_tensors
            return 2 * x * dy

    x = torch.tensor(DATA, requires_grad=True)

    def step(calls: int) -> Any:
        x.grad = None
        y = x
        for _ in range(calls):
            y = Square.apply(y)
        y.backward(torch.ones_like(y))
        return x.grad.numpy()

    return step


CONTENDERS = {
    "wb.Function": with_function,
    "wb.Operator": with_operator,
    "torch.autograd.Function": with_torch,
}


def time_here(name: str) -> dict[str, float]:
    step = CONTENDERS[name]()
    times = {}
    for label, calls in (("alone", 1), ("chained", CHAIN)):
        np.testing.assert_array_equal(step(calls), 2.0**calls * DATA)
        number = 200 // calls
        best = min(timeit.repeat(lambda calls=calls: step(calls), number=number, repeat=40))
        times[label] = best / (number * calls) * 1e6
    return times


def measure() -> dict[str, dict[str, float]]:
    """Microseconds per call for each contender: "alone" in its graph, and "chained" with others."""
    best: dict[str, dict[str, float]] = {name: {} for name in CONTENDERS}
    for _ in range(ROUNDS):
        for name, times in best.items():
            command = [sys.executable, "-m", "benchmarks.custom", name]
            output = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
            for label, time in json.loads(output).items():
                times[label] = min(time, times.get(label, time))
    return best


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(time_here(sys.argv[1])))
    else:
        for contender, found in measure().items():
            print(
                f"{contender:24} {found['alone']:6.1f} µs alone {found['chained']:6.1f} µs chained"
            )
