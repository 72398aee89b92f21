"""Optimizers over nested variables, with PyTorch's update rules.

All that changes from step to step is kept in `wb.Array`s and updated in place.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.core import devices, trees
from workbench.core.array import Array
from workbench.core.creation import array
from workbench.core.errors import GraphError
from workbench.core.modes import pause
from workbench.core.op import Value

__all__ = ["SGD", "Adam", "Optimizer"]


class Optimizer(ABC):
    """Updates the variables in nested tuples, lists and dicts. `lr` may be changed at any time."""

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        if isinstance(params, Iterable) and not isinstance(params, Array | dict | np.ndarray):
            params = list(params)  # such as `model.values()`
        found = trees.leaves(params)
        if not found:
            raise ValueError("An optimizer needs at least one variable.")
        for each in found:
            if not (isinstance(each, Array) and each._variable):
                raise TypeError(
                    f"An optimizer updates variables, but this {type(each).__name__} is not one. "
                    "Make them with wb.variable or wb.variables, and pass those themselves."
                )
        # A variable that is shared between layers is updated once.
        self.params: list[Value] = list({id(each): each for each in found}.values())
        self.lr = _checked("lr", lr)
        self.weight_decay = _checked("weight_decay", weight_decay)

    def zero_grad(self) -> None:
        """Clear every gradient. Only variables with grad_req="add" need it."""
        for param in self.params:
            param.zero_grad()

    def step(self) -> None:
        """Update each variable. A gradient that is missing, or was used before, counts as zero."""
        grads = [param._variable.unspent_grad() for param in self.params]
        if all(grad is None for grad in grads):
            raise GraphError(
                "No variable has a new gradient. Call backward() before each step(), on a loss "
                "that was computed from these variables inside `with wb.record():`."
            )
        with pause():
            shared = self._begin_step()
            for position, grad in enumerate(grads):
                param = self.params[position]
                if param.grad_req == "null":  # frozen
                    continue
                grad = np.zeros_like(param) if grad is None else grad
                if self.weight_decay:
                    grad = grad + self.weight_decay * param
                param -= self._descent(position, grad, shared)

    def _begin_step(self) -> Any:  # noqa: B027
        """What is worked out once for all variables, and passed to `_descent` as `shared`."""

    @abstractmethod
    def _descent(self, position: int, grad: Value, shared: Any, /) -> Value:
        """What to subtract from the variable at `position`."""


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + grad`, then `W -= lr * velocity`."""

    def __init__(
        self, params: Any, lr: float = 1e-3, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr, weight_decay)
        self._momentum = _checked("momentum", momentum)
        self.velocities = [_zero_state(param) for param in self.params] if momentum else []

    def _descent(self, position: int, grad: Value, _shared: None) -> Value:
        if not self._momentum:
            return self.lr * grad
        velocity = self.velocities[position]
        velocity *= self._momentum
        velocity += grad
        return self.lr * velocity


class Adam(Optimizer):
    """Descent along the running mean of the gradient, divided by its running root mean square."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, weight_decay)
        first, second = betas
        self.betas = (_checked("betas[0]", first, 1), _checked("betas[1]", second, 1))
        self.eps = _checked("eps", eps)
        self.steps: Value = array(0.0, device="cpu")
        self.means = [_zero_state(param) for param in self.params]
        self.mean_squares = [_zero_state(param, real=True) for param in self.params]

    def _begin_step(self) -> Any:
        self.steps += 1
        # The means start at zero, and dividing by 1 - beta ** steps makes up for that.
        first, second = (1 - beta**self.steps for beta in self.betas)
        root = np.sqrt(second)
        rate, eps = self.lr * root / first, self.eps * root
        return {
            (dtype, device): (rate.astype(dtype).to(device), eps.astype(dtype).to(device))
            for dtype, device in {(each.dtype, each.device) for each in self.mean_squares}
        }

    def _descent(self, position: int, grad: Value, shared: Any, /) -> Value:
        mean, mean_square = self.means[position], self.mean_squares[position]
        first, second = self.betas
        if grad.dtype != mean.dtype:
            grad = grad.astype(mean.dtype)
        size = abs(grad) if grad.dtype.kind == "c" else grad
        mean += (1 - first) * (grad - mean)
        mean_square += (1 - second) * (size * size - mean_square)
        rate, eps = shared[mean_square.dtype, mean_square.device]
        return rate * mean / (np.sqrt(mean_square) + eps)


def _zero_state(param: Value, real: bool = False) -> Value:
    """At least float32, since squares of small gradients vanish in float16."""
    dtype = np.promote_types(param.dtype, np.float32)
    dtype = np.finfo(dtype).dtype if real else dtype
    return Array.wrap(devices.full(param._value, param.shape, 0, dtype))


def _checked(name: str, value: float, below: float = math.inf) -> float:
    if not 0 <= value < below:
        bound = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be at least 0 and {bound}, not {value!r}.")
    return float(value)
