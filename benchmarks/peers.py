"""Forward plus backward of a workload in each library, the way that its users would write it."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

Run = Callable[[], list[Any]]  # returns the gradients
_SHARED = ("tanh", "exp", "log", "sin", "stack", "swapaxes", "where")


def _while_in_python(test: Any, step: Any, states: Any, _most_steps: int) -> Any:
    while test(*states):
        states = step(*states)
    return states


def _functions(module: Any, **layers: Any) -> SimpleNamespace:
    return SimpleNamespace(
        **{name: getattr(module, name) for name in _SHARED},
        **layers,
        scan=lambda step, states, xs: functools.reduce(step, xs, states),
        loop_while=_while_in_python,
    )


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


def workbench_compiled(workload: Workload, **flags: Any) -> Run:
    import workbench as wb

    loss, parameters, data = workload
    lib = _workbench_functions()
    lib.scan = lambda step, states, xs: wb.foreach(lambda x, s: (None, step(s, x)), xs, states)[1]
    lib.loop_while = lambda test, step, states, _most_steps: wb.while_loop(
        test, lambda *each: (None, step(*each)), states
    )[1]
    both = wb.cached(wb.value_and_grad(functools.partial(loss, lib)), **flags)
    return lambda: both(parameters, data)[1]


def jax_jit(workload: Workload) -> Run:
    """Its arrays are on its device beforehand, and it waits for each result."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    def scan(step: Any, states: Any, xs: Any) -> Any:
        return lax.scan(lambda s, x: (step(s, x), None), states, xs)[0]

    def loop_while(test: Any, step: Any, states: Any, most_steps: int) -> Any:
        """`lax.while_loop` has no gradient, so it is given the count of steps for a scan."""

        def masked(before: Any, _number: Any) -> Any:
            pairs = zip(step(*before), before, strict=True)
            return tuple(jnp.where(test(*before), new, old) for new, old in pairs)

        return scan(masked, states, jnp.arange(most_steps))

    def max_pool2d(x: Any, size: int) -> Any:
        window = (1, 1, size, size)
        return lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")

    lib = _functions(
        jnp,
        relu=jax.nn.relu,
        softmax=jax.nn.softmax,
        layer_norm=lambda x: jax.nn.standardize(x, epsilon=1e-5),
        conv2d=lambda x, kernel: lax.conv(x, kernel, (1, 1), "VALID"),
        max_pool2d=max_pool2d,
    )
    lib.scan, lib.loop_while = scan, loop_while
    jax.config.update("jax_enable_x64", True)
    loss, *arrays = workload
    parameters, data = jax.block_until_ready(jax.device_put(arrays))
    both = jax.jit(jax.value_and_grad(functools.partial(loss, lib)))

    def run() -> list[Any]:
        value, gradients = both(parameters, data)
        value.block_until_ready()  # all the results of one call are ready together
        return gradients

    return run


def pytorch(workload: Workload, compiled: bool = False) -> Run:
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
    loss = torch.compile(loss) if compiled else loss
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
