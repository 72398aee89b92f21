"""Forward plus backward of a workload in each library, the way that its users would write it."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

Run = Callable[[], list[Any]]  # returns the gradients
_SHARED = ("tanh", "exp", "log", "sin", "stack", "swapaxes", "where")


def _functions(module: Any, **layers: Any) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in _SHARED}, **layers)


def _workbench_functions() -> SimpleNamespace:
    import workbench as wb

    layers = ("relu", "softmax", "layer_norm", "conv2d", "max_pool2d")
    return _functions(np, **{name: getattr(wb.nn, name) for name in layers})


def workbench(workload: Workload, hold_tape: bool = False) -> Run:
    import workbench as wb

    loss, parameters, data = workload
    lib, variables = _workbench_functions(), wb.variables(parameters)

    def run() -> list[Any]:
        if hold_tape:
            with wb.record() as _tape:
                value = loss(lib, variables, data)
        else:
            with wb.record():
                value = loss(lib, variables, data)
        value.backward()
        return [each.grad for each in variables]

    return run


def workbench_cached(workload: Workload, native: bool) -> Run:
    import workbench as wb

    loss, parameters, data = workload
    lib = _workbench_functions()
    gradient = wb.cached(
        wb.grad(lambda parameters, data: loss(lib, parameters, data)), native=native
    )
    return lambda: gradient(parameters, data)


def pytorch(workload: Workload) -> Run:
    import torch
    from torch.nn import functional

    lib = _functions(
        torch,
        relu=torch.relu,
        softmax=lambda x: torch.softmax(x, -1),
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
        conv2d=functional.conv2d,
        max_pool2d=functional.max_pool2d,
    )
    loss, parameters, data = workload
    variables = [torch.tensor(each, requires_grad=True) for each in parameters]
    tensors = [torch.tensor(each) for each in data]

    def run() -> list[Any]:
        for each in variables:
            each.grad = None
        loss(lib, variables, tensors).backward()
        return [each.grad for each in variables]

    return run


def hips(workload: Workload) -> Run:
    import autograd
    import autograd.numpy as anp

    def softmax(x: Any) -> Any:
        weights = anp.exp(x - anp.max(x, axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def layer_norm(x: Any) -> Any:
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / anp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)

    def conv2d(x: Any, kernel: Any) -> Any:
        """Patches and one product, which is several times faster than its own `convolve`."""
        size = kernel.shape[-1]
        side = x.shape[-1] - size + 1
        shifts = [x[:, :, i : i + side, j : j + side] for i, j in np.ndindex(size, size)]
        patches = anp.stack(shifts, axis=2).reshape(len(x), -1, side * side)
        return (kernel.reshape(len(kernel), -1) @ patches).reshape(len(x), -1, side, side)

    def max_pool2d(x: Any, size: int) -> Any:
        side = x.shape[-1] // size
        return anp.max(x.reshape(*x.shape[:2], side, size, side, size), axis=(3, 5))

    lib = _functions(
        anp,
        relu=lambda x: anp.maximum(x, 0),
        softmax=softmax,
        layer_norm=layer_norm,
        conv2d=conv2d,
        max_pool2d=max_pool2d,
    )
    loss, parameters, data = workload
    gradient = autograd.grad(lambda parameters: loss(lib, parameters, data))
    return lambda: gradient(parameters)


PEERS: dict[str, Callable[[Workload], Run]] = {
    "workbench": workbench,
    "held tape": lambda workload: workbench(workload, hold_tape=True),
    "cached": lambda workload: workbench_cached(workload, native=False),
    "PyTorch": pytorch,
    "HIPS": hips,
}
