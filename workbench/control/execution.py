"""What one run of a loop or a branch leaves behind. In a graph it is the node's last result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.cached.program import Saved, program_of
from workbench.control.loop_state import Steps
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.errors import ShapeChanged
from workbench.core.modes import current_trace
from workbench.core.op import Op, Value
from workbench.graph.ir import Graph, Symbol
from workbench.graph.replay import replay
from workbench.graph.traced import Traced, concrete

if TYPE_CHECKING:
    from workbench.control.base import ControlOp


@dataclass(eq=False)
class Execution:
    op: "ControlOp"
    parameters: tuple[Any, ...]
    taken: Steps
    device: str
    path: int = 0  # how many steps a loop took, or the number of the branch that ran
    # What the impure nodes gave when a body was traced, so that its first step need not run them.
    traced: dict[Graph, Mapping[Symbol, Value]] = field(default_factory=dict)

    # Machine code keeps no steps. These are the operands from which to take them again.
    operands: Sequence[Value] | None = None
    is_repeat: bool = False  # which must take the same path, whatever NumPy's rounding says

    @property
    def steps(self) -> Steps:
        if (operands := self.operands) is not None:
            again = Execution(self.op, self.parameters, Steps(), self.device, self.path)
            again.is_repeat = True
            with np.errstate(all="ignore"):
                self.op.execute(again, operands)
            self.taken, self.operands = again.taken, None
        return self.taken

    @property
    def nbytes(self) -> int:
        return self.taken.nbytes

    def run(self, step: int, body: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        program = body.program or program_of(body, self.device)
        if self.traced and (kept := self.traced.pop(body, None)):
            outputs, saved = program.run_again(inputs, kept)
            if self.steps.keeps:
                self.steps.saved[step] = program, saved
            return outputs
        return self.steps.run(step, program, inputs)

    def test(self, condition: Graph, inputs: Sequence[Value]) -> bool:
        program = condition.program or program_of(condition, self.device)
        if self.traced and (kept := self.traced.pop(condition, None)):
            return bool(program.run_again(inputs, kept)[0][0])
        return bool(program.plan().run(*inputs)[0])

    def pretend(self, count: int, body: Graph, inputs: Sequence[Value]) -> None:
        """Fill in steps that are all like the one that was traced, without running any."""
        step = program_of(body, self.device), Saved(inputs, dict(self.traced[body]))
        self.steps.saved = dict.fromkeys(range(count), step)

    def marks(self) -> dict[str, tuple[Value, Value]]:
        """The value and the gradient of each mark in the body: for a loop, stacked."""
        rows = [program.marks(saved) for program, saved in self.steps.saved.values()]
        if not self.op.is_loop:
            return rows[0] if rows else {}
        marks = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            pairs = [row.get(name, (None, None)) for row in rows]
            values, grads = ([pair[part] for pair in pairs] for part in (0, 1))
            marks[name] = _stacked(values, np.nan), _stacked(grads, 0)
        return marks


def _stacked(rows: list[Any], missing: float) -> Value:
    """One array, or a list if the shapes differ, as they can for a `while_loop` in a loop."""
    present = [row for row in rows if row is not None]
    if not present:
        return None
    if any(type(row) is list or np.shape(row) != np.shape(present[0]) for row in present):
        return rows
    filler = np.full(np.shape(present[0]), missing, np.result_type(present[0].dtype, missing))
    return np.stack([filler if row is None else devices.host_view(row) for row in rows])


# Replaying the steps one by one. `execution` is a `Traced` if that is itself being traced.

_KEPT_VALUE = Op(
    "kept_value",
    lambda execution, step, position: _kept(execution, step)[position],
    None,
    is_impure=True,
    listed=False,
)


@dataclass(frozen=True)
class Nested:
    """An inner loop or branch that must be unrolled too. A graph that took its results as they
    were kept would not show what they depend on.
    """

    execution: Traced


def _kept(execution: Execution, step: int) -> list[Value]:
    program, saved = execution.steps.saved[step]
    return [saved.values[symbol] for symbol in program.kept]


def _same_path(execution: Execution, path: int) -> Value:
    if execution.path != path:
        describe = execution.op.describe_path
        where = SimpleNamespace(op=execution.op.name, source="its second derivative")
        raise ShapeChanged(describe(path), describe(execution.path), where)
    return np.True_


_SAME_PATH = Op("same_path", _same_path, None, is_impure=True, listed=False)


def rely_on_path(execution: Any) -> int:
    """The path that was taken. A graph that spells it out must check it at every call."""
    path: int = concrete(execution).path
    if type(execution) is Traced:
        current_trace().run(_SAME_PATH, [execution], (path,))
    return path


def replay_step(execution: Any, step: int, inputs: Sequence[Array]) -> list[Array]:
    """Repeat a step op by op, without its random draws and custom ops."""
    program, _saved = concrete(execution).steps.saved[step]
    kept = _kept(concrete(execution), step)
    if type(execution) is Traced:
        trace = current_trace()
        if program.has_custom_ops:
            trace.give_up("it takes a higher derivative of a loop or branch with a custom op")
        kept = [trace.run(_KEPT_VALUE, [execution], (step, at)) for at in range(len(kept))]
        kept = [Nested(each) if type(each.concrete) is Execution else each for each in kept]
    values = replay(program.graph, inputs, dict(zip(program.kept, kept, strict=True)), is_body=True)
    outputs = [values[symbol] for symbol in program.graph.outputs]
    return [each if isinstance(each, Array) else Array.wrap(each) for each in outputs]
