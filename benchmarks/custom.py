"""What one call of a custom op costs, forward plus backward, next to `torch.autograd.Function`.

Run it with `python -m benchmarks.custom`. Each op squares float32 values, so that most of the time
is overhead. Each library runs in a process of its own, and the processes take turns.
"""

import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CHAIN = 50  # calls in one graph, which share the fixed cost of starting a backward pass
ROUNDS = 3
SIZES = {"16 values": 16, "4,096 values": 4096, "65,536 values": 65536}

Step = Callable[[int], Any]
Variants = dict[str, tuple[Callable[[Any], Any], int]]  # an op and the size of its input


def variants(square: Any, pair: Any, scaled: Any, from_output: Any) -> Variants:
    return {
        **{label: (square, size) for label, size in SIZES.items()},
        "two results": (lambda x: pair(x)[0], 16),
        "other arguments": (lambda x: scaled(x, 1.0, "label"), 16),
        "saved output": (from_output, 16),
    }


def workbench_steps() -> dict[str, Step]:
    import workbench as wb

    class Square(wb.Function):
        def forward(self, x: Any) -> Any:
            self.save_for_backward(x)
            return x * x

        def backward(self, dy: Any) -> Any:
            (x,) = self.saved_tensors
            return 2 * x * dy

    class Pair(wb.Function):
        def forward(self, x: Any) -> Any:
            self.save_for_backward(x)
            return x * x, x + x

        def backward(self, dy: Any, dz: Any) -> Any:
            (x,) = self.saved_tensors
            return 2 * (x * dy + dz)

    class Scaled(wb.Function):
        def forward(self, x: Any, gain: float, _label: str) -> Any:
            self.save_for_backward(x)
            self.gain = gain
            return gain * x * x

        def backward(self, dy: Any) -> Any:
            (x,) = self.saved_tensors
            return 2 * self.gain * x * dy, None, None

    class FromOutput(wb.Function):
        def forward(self, x: Any) -> Any:
            y = x * x
            self.save_for_backward(y)
            return y

        def backward(self, dy: Any) -> Any:
            (y,) = self.saved_tensors
            return 2 * np.sqrt(y) * dy

    class SquareOperator(wb.Operator):
        def forward(self, in_data: Any, out_data: Any, _aux: Any) -> None:
            out_data[0][...] = in_data[0] * in_data[0]

        def backward(self, out_grad: Any, in_data: Any, _out: Any, in_grad: Any, _aux: Any) -> None:
            in_grad[0][...] = 2 * in_data[0] * out_grad[0]

    def stepper(op: Any, size: int) -> Step:
        x = wb.variable(np.ones(size, np.float32))

        def step(calls: int) -> Any:
            with wb.record():
                y = x
                for _ in range(calls):
                    y = op(y)
            y.backward()
            return x.grad.numpy()

        return step

    functions = variants(Square(), Pair(), Scaled(), FromOutput())
    steps = {f"wb.Function, {label}": stepper(*each) for label, each in functions.items()}
    return steps | {
        f"wb.Operator, {label}": stepper(SquareOperator(), size) for label, size in SIZES.items()
    }


def torch_steps() -> dict[str, Step]:
    import torch

    torch.set_num_threads(1)  # as NumPy has, so that the thread's clock sees all the work

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            (x,) = ctx.saved_tensors
            return 2 * x * dy

    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(x)
            return x * x, x + x

        @staticmethod
        def backward(ctx: Any, dy: Any, dz: Any) -> Any:
            (x,) = ctx.saved_tensors
            return 2 * (x * dy + dz)

    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, gain: float, _label: str) -> Any:
            ctx.save_for_backward(x)
            ctx.gain = gain
            return gain * x * x

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            (x,) = ctx.saved_tensors
            return 2 * ctx.gain * x * dy, None, None

    class FromOutput(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            y = x * x
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            (y,) = ctx.saved_tensors
            return 2 * torch.sqrt(y) * dy

    def stepper(op: Any, size: int) -> Step:
        x = torch.ones(size, requires_grad=True)

        def step(calls: int) -> Any:
            x.grad = None
            y = x
            for _ in range(calls):
                y = op(y)
            y.backward(torch.ones_like(y))
            return x.grad.numpy()

        return step

    functions = variants(Square.apply, Pair.apply, Scaled.apply, FromOutput.apply)
    return {
        f"torch.autograd.Function, {label}": stepper(*each) for label, each in functions.items()
    }


LIBRARIES = {"workbench": workbench_steps, "torch": torch_steps}


def time_of(step: Step) -> dict[str, float]:
    times = {}
    for label, calls in (("alone", 1), ("chained", CHAIN)):
        np.testing.assert_array_equal(step(calls), 2.0**calls)
        number = 100 // calls
        timer = timeit.Timer(lambda calls=calls: step(calls), timer=time.thread_time)
        times[label] = min(timer.repeat(30, number)) / (number * calls) * 1e6
    return times


def measure() -> dict[str, dict[str, float]]:
    """Microseconds per call for each variant: "alone" in its graph, and "chained" with others."""
    best: dict[str, dict[str, float]] = {}
    for _ in range(ROUNDS):
        for library in LIBRARIES:
            command = [sys.executable, "-m", "benchmarks.custom", library]
            output = subprocess.check_output(command, cwd=Path(__file__).parent.parent)
            for name, times in json.loads(output).items():
                earlier = best.get(name, times)
                best[name] = {label: min(times[label], earlier[label]) for label in times}
    return best


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({name: time_of(step) for name, step in LIBRARIES[sys.argv[1]]().items()}))
    else:
        for variant, found in measure().items():
            print(f"{variant:42} {found['alone']:6.1f} µs alone {found['chained']:6.1f} µs chained")
