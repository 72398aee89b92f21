"""`cond` as a node of a graph.

Its parameters are `(then_graph, else_graph, keeps)`. The operands are the predicate, and then
what each branch captures.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.cached.pulling import Heads, Wanted
from workbench.control.base import ControlOp, Parameters, own_copy, tracked_outputs
from workbench.control.execution import Execution, rely_on_path, replay_step
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.op import Value
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import GraphNode, Spec
from workbench.graph.traced import concrete


def captured_by(branch: int, parameters: Parameters) -> slice:
    start = 1 + branch * len(parameters[0].inputs)
    return slice(start, start + len(parameters[branch].inputs))


class _Cond(ControlOp):
    is_loop = False

    def execute(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        if not execution.is_repeat:
            execution.path = 0 if operands[0] else 1
        branch = execution.path
        inputs = operands[captured_by(branch, execution.parameters)]
        return list(map(own_copy, execution.run(0, execution.parameters[branch], inputs)))

    def pretend(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        parameters = execution.parameters
        if parameters[0] in execution.traced:
            execution.pretend(1, parameters[0], operands[captured_by(0, parameters)])
        specs: list[Any] = self.specs((), parameters)
        return [devices.move(np.zeros(x.shape, x.dtype), execution.device)[()] for x in specs]

    def go_back(
        self, execution: Execution, operands: Sequence[Value], heads: Heads, wanted: Wanted
    ) -> list[Any]:
        shares, taken = [None] * len(operands), captured_by(execution.path, execution.parameters)
        shares[taken] = execution.steps.run_back(0, heads, wanted[taken])
        return shares

    def unroll(self, execution: Any, operands: list[Array]) -> list[Array]:
        taken = captured_by(rely_on_path(execution), concrete(execution).parameters)
        return replay_step(execution, 0, operands[taken])

    def tracked_results(self, tracked: Sequence[bool], parameters: Parameters) -> list[bool]:
        either = (
            tracked_outputs(parameters[x], tracked[captured_by(x, parameters)]) for x in (0, 1)
        )
        return list(map(any, zip(*either, strict=True)))

    def used_operands(self, parameters: Parameters) -> range:
        return range(1, captured_by(1, parameters).stop)

    def specs(self, _operands: Sequence[Spec], parameters: Parameters) -> list[Spec]:
        return [symbol.assumed or symbol.spec for symbol in parameters[0].outputs]

    def describe_path(self, path: int) -> str:
        return f"the result of {('then_func', 'else_func')[path]}"

    def infer(self, node: GraphNode, solver: Solver) -> None:
        for branch, body in enumerate(node.bodies):
            inputs, outputs = solver.body(body)
            given = solver.inputs[captured_by(branch, node.parameters)]
            for pair in zip([*given, *solver.outputs[:-1]], [*inputs, *outputs], strict=True):
                solver.same(*pair)


COND = _Cond("cond")
