"""What a variable has besides its value: a gradient, and the training step that it is in."""

import threading
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.modes import active_traces, state
from workbench.core.names import assigned_name
from workbench.core.node import Leaf, new_leaf, next_order
from workbench.core.op import Value
from workbench.core.sites import Call

if TYPE_CHECKING:
    from workbench.core.array import Array


class Step:
    """The time between two updates of a variable."""

    __slots__ = ("differentiated", "ended_at")

    latest_end = -1  # over all variables: graphs younger than this need no checking

    def __init__(self) -> None:
        self.differentiated = False
        self.ended_at: int | None = None


class _Passes(threading.local):
    def __init__(self) -> None:
        # In a list, so that a variable can watch one thread's count from any thread.
        self.count = [0]


backward_passes = _Passes()


class Variable:
    __slots__ = ("born", "call", "grad", "grad_req", "name", "offset", "spent_at", "step")

    def __init__(self, name: str | None, grad_req: str, call: Call, offset: int) -> None:
        self.name = name
        self.call, self.offset = call, offset
        self.born = next_order()
        self.step = Step()
        self.grad: Array | None = None
        self.spent_at: tuple[list[int], int] | None = None  # when an update used up `grad`
        self.request(grad_req)

    def request(self, grad_req: str) -> None:
        if grad_req not in ("write", "add", "null"):
            raise ValueError(f'grad_req must be "write", "add" or "null", not {grad_req!r}.')
        self.grad_req = grad_req
        if grad_req == "null":
            self.grad = self.spent_at = None

    def display_name(self) -> str | None:
        return self.name or assigned_name(self.call.code, self.offset)

    def leaf(self, value: Value) -> Leaf | None:
        """The graph's handle on the variable's present value."""
        if self.grad_req == "null":
            return None
        leaf = new_leaf(value, self.call, self.offset)
        leaf.variable, leaf.step = self, self.step
        return leaf

    def note(self, event: str) -> None:
        """Tell a running trace, whose later calls must do the same to the variable."""
        if active_traces and state.trace is not None:
            state.trace.note_variable(event, self)

    def differentiated(self) -> None:
        self.step.differentiated = True

    def written(self) -> None:
        """A write that follows a backward is an update, and ends the step."""
        self.note("written")
        if self.step.differentiated:
            Step.latest_end = self.step.ended_at = next_order()
            self.step = Step()
        if self.spent_at is None:
            self.spent_at = (backward_passes.count, backward_passes.count[0])

    def set_grad(self, grad: "Array | None") -> None:
        if active_traces:
            self.note("set_grad")
        self.grad, self.spent_at = grad, None

    def unspent_grad(self) -> "Array | None":
        grad = self.current_grad()
        return grad if self.spent_at is None else None

    def current_grad(self) -> "Array | None":
        """A spent gradient turns to zeros once a later backward has gone by without renewing it."""
        if self.grad is not None and self.spent_at is not None and self.grad_req == "write":
            passes, passes_then = self.spent_at
            if passes[0] > passes_then:
                old = self.grad._value
                self.grad = type(self.grad).wrap(np.zeros_like(getattr(old, "layout", old)))
                self.spent_at = (passes, passes[0])
        if active_traces:
            self.note("read")
        return self.grad
