"""`LoopState`: one traced body for all the steps of a loop, and what each step has saved."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.cached.entry import exported
from workbench.cached.op import CachedOp
from workbench.cached.program import Program, Saved
from workbench.cached.pulling import Heads, Wanted
from workbench.control import checks
from workbench.core import devices
from workbench.core.array import Array, gradient_array, history_of, raw
from workbench.core.backward import seed_for
from workbench.core.dispatch import OUTPUT, as_array, is_differentiable
from workbench.core.errors import GraphError, ShapeError, TraceError
from workbench.core.modes import Scope, current_trace
from workbench.core.node import CONSTANT, Leaf, Node, new_leaf
from workbench.core.op import Value
from workbench.core.recording import Recording
from workbench.graph.ir import Spec


class Steps:
    """The part that works on raw arrays. Every loop and branch in a graph runs on it."""

    def __init__(self, keeps: bool = True) -> None:
        self.keeps = keeps  # False if no backward can follow
        self.saved: dict[int, tuple[Program, Saved]] = {}

    def run(self, step: int, program: Program, inputs: Sequence[Value]) -> Sequence[Value]:
        if not self.keeps:
            return program.plan().run(*inputs)
        outputs, saved = program.run_saving(inputs)
        self.saved[step] = program, saved
        return outputs

    def run_back(self, step: int, heads: Heads, wanted: Wanted) -> list[Any]:
        """A share, or None, for each input of the body."""
        program, saved = self.saved[step]
        saved.wanted, saved.heads = wanted, heads
        return program.backward(saved, heads, wanted) if heads else [None] * len(wanted)

    @property
    def nbytes(self) -> int:
        """An estimate, from one step."""
        last = next(reversed(self.saved.values()), None)
        return last[1].nbytes * len(self.saved) if last else 0


class LoopState(Steps):
    """Run a loop's steps, and go back through them, by hand.

    `body(*inputs)` returns a list of arrays, and is traced once. Each step is cut off from the
    others, so it is for the caller to hand a step's input gradients to the step before.
    """

    def __init__(self, body: Callable[..., Any]) -> None:
        checks.require_callable(body, "LoopState", "body")
        super().__init__()

        @functools.wraps(body)
        def step(*inputs: Any) -> list[Any]:
            for each in inputs if current_trace() else ():
                each._value.stays_put = False  # `forward` may have been given a plain array
            outputs = body(*inputs)
            outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
            return [as_array(each).copy() for each in outputs]  # each a result of its own

        self.op = CachedOp(step)  # shared by all the steps
        self._steps: dict[int, _Step] = {}

    def forward(self, i: int, inputs: Sequence[Any]) -> list[Any]:
        """Run step `i` and keep what its backward needs. The outputs are constants."""
        i = operator.index(i)
        if current_trace():
            raise TraceError("LoopState cannot be traced. Use wb.foreach or wb.while_loop.")
        _require_list(inputs, "inputs", i)
        recording = Recording(private=True)
        arrays = [_cut_off(each, recording) for each in inputs]
        self._require_like_the_other_steps(i, arrays)
        with Scope(recording):
            outputs = self.op(*arrays)
        if self.op.last_entry is None:
            reason = self.op.cache_info().reasons[-1].removeprefix("ran eagerly, because ")
            raise TraceError(f"LoopState traces its body once, which cannot be done: {reason}.")
        outputs = [each if isinstance(each, Array) else Array.wrap(each) for each in outputs]
        plain = not any(isinstance(each, Array) for each in inputs)
        step = self._steps[i] = _Step(arrays, outputs, plain)
        self.saved.pop(i, None)
        if step.call is not None and step.call.args is not None:
            self.saved[i] = step.call.op.program, step.call.args[-2]  # type: ignore[attr-defined]
        return [step.export(each.detach()) for each in outputs]

    def _require_like_the_other_steps(self, i: int, arrays: list[Array]) -> None:
        for other, step in self._steps.items():
            if other == i:
                continue
            if len(arrays) != len(step.inputs):
                raise ValueError(
                    f"Step {i} has {len(arrays)} inputs, but step {other} had {len(step.inputs)}."
                )
            for at, (now, before) in enumerate(zip(arrays, step.inputs, strict=True)):
                if (now.shape, now.dtype) != (before.shape, before.dtype):
                    raise ShapeError(
                        f"inputs[{at}] is {Spec.of(now)} at step {i}, but was {Spec.of(before)} at "
                        f"step {other}. All steps share one graph; call cleanup() to start afresh."
                    )
            return

    def backward(self, i: int, output_grads: Sequence[Any]) -> list[Any]:
        """The gradient of each input of step `i`, and None for integers.

        In `output_grads`, None means that no gradient reaches that output.
        """
        step = self._step(i)
        _require_list(output_grads, "output_grads", i)
        if len(output_grads) != len(step.outputs):
            raise ValueError(
                f"Step {i} has {len(step.outputs)} outputs, but got {len(output_grads)} gradients. "
                "Give one for each, with None where there is none."
            )
        heads = {}
        for at, (output, grad) in enumerate(zip(step.outputs, output_grads, strict=True)):
            if grad is not None and np.shape(grad) != output.shape:
                raise ShapeError(
                    f"output_grads[{at}] has shape {np.shape(grad)} at step {i}, but that output "
                    f"has shape {output.shape}."
                )
            if grad is not None and output._node is not None:
                heads[step.position_of(output)] = seed_for(output, grad)
        parents = step.call.parents if step.call is not None else ()
        wanted = tuple([int(parent is not None) for parent in parents])
        shares = self.run_back(i, heads, wanted) if heads else []
        step.shares = {}
        for parent, share in zip(parents, shares, strict=False):
            if parent is not None and share is not None:
                earlier = step.shares.get(key := _identity(parent))
                step.shares[key] = share if earlier is None else earlier + share
        return [
            None if x._node is None else step.export(_gradient([step.shares.get(x._node)], x))
            for x in step.inputs
        ]

    def captured_grad(self, array: Array, i: int | None = None) -> Array:
        """For an array that the body captures: step `i`'s share of its gradient, or the sum of
        those of all the steps that backward has been through.
        """
        key = _identity(history_of(array))
        steps = list(self._steps.values()) if i is None else [self._step(i)]
        if i is not None and steps[0].shares is None:
            raise GraphError(f"Step {i} has no gradients yet. Call backward({i}, ...) first.")
        if steps and not any(step.captures(key) for step in steps):
            raise ValueError(
                "No output of the body is computed from this array as a captured one. For an "
                "input, use the gradients that backward returns."
            )
        return _gradient([step.shares.get(key) for step in steps if step.shares], array)

    def cleanup(self) -> None:
        """Forget every step. The traced body stays."""
        self.saved.clear()
        self._steps.clear()

    def _step(self, i: int) -> "_Step":
        if i not in self._steps:
            raise GraphError(
                f"Step {i} has not run, or cleanup() has dropped it. Call forward({i}, ...) first."
            )
        return self._steps[i]

    def __repr__(self) -> str:
        return f"<LoopState of {self.op.name}, {len(self._steps)} steps>"


class _Step:
    """What a step that was run by hand has besides its `Saved`."""

    def __init__(self, inputs: list[Array], outputs: list[Array], plain: bool) -> None:
        self.inputs, self.outputs, self._plain = inputs, outputs, plain
        self.shares: dict[Any, Value] | None = None  # from its latest backward
        node = next((each._node for each in outputs if each._node is not None), None)
        self.call = node.parents[0] if node is not None and node.op is OUTPUT else node

    def position_of(self, output: Any) -> int:
        """Among the outputs of the graph."""
        node, tracked = output._node, self.call.args[-1]  # type: ignore[union-attr,index]
        return tracked[node.args[1] if node.op is OUTPUT else 0]  # type: ignore[no-any-return]

    def captures(self, key: Any) -> bool:
        parents = self.call.parents if self.call is not None else ()
        return any(parent is not None and _identity(parent) is key for parent in parents)

    def export(self, array: Array) -> Any:
        return exported(array, [x._value for x in self.inputs]) if self._plain else array


def _require_list(items: Any, part: str, step: int) -> None:
    if not isinstance(items, list | tuple):
        raise TypeError(f"{part} must be a list, but is a {type(items).__name__} at step {step}.")


def _cut_off(data: Any, recording: Recording) -> Array:
    value = raw(data) if isinstance(data, Array) else as_array(data).copy()
    value = value if value.shape else value[()]
    leaf = new_leaf(value, recording.call, 0, CONSTANT) if is_differentiable(value) else None
    return Array.wrap(value, leaf)


def _identity(node: Node) -> Any:
    """A variable gets a new leaf at each update."""
    return (type(node) is Leaf and node.variable) or node


def _gradient(shares: list[Value], array: Array) -> Array:
    zeros = devices.full(array._value, array.shape, 0, array.dtype)
    return gradient_array(sum([each for each in shares if each is not None], zeros), array._value)
