"""Compiling one loop by itself, where no plan does: during a trace, or for a dynamic graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from workbench.cached.plan import Plan
from workbench.cached.program import program_of
from workbench.core.op import Op, Value
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol

if TYPE_CHECKING:
    from workbench.control.execution import Execution

_OPS_WORTH_COMPILING = 15_000


def most_steps_in_python(body: Graph) -> int:
    """Past this many, compiling a loop and running that is quicker than running it."""
    return _OPS_WORTH_COMPILING // _ops_in(body)


def _ops_in(body: Graph) -> int:
    """Taking a step is like five ops, and we guess that an inner loop takes a hundred."""
    loops = (node.bodies[0] for node in body.nodes if node.bodies and node.op != "cond")
    return 5 + len(body.nodes) + sum(100 * _ops_in(each) for each in loops)


def node_alone(
    op: Op, inputs: Sequence[Spec], parameters: Any, outputs: Sequence[Spec]
) -> GraphNode:
    operands, results = tuple(map(Symbol, inputs)), tuple(map(Symbol, outputs))
    return GraphNode(op, operands, len(operands), parameters, results, several=True)


def plan_of(node: GraphNode, device: str) -> Plan:
    return Plan(Graph(list(node.inputs), [node], list(node.outputs)), False, device, native=True)


def backward_plan(
    op: Op, execution: "Execution", values: Sequence[Value], parameters: Any
) -> Plan | None:
    """For a run in machine code, if it was long or the one before had the same shapes."""
    body, wanted = execution.parameters[0], parameters[-1]
    program, specs = program_of(body, execution.device), list(map(Spec.of, values))
    key, plan = program.latest_alone
    if plan is None or key != (specs, parameters):
        is_worth_it = key == (specs, parameters) or execution.path > most_steps_in_python(body)
        shares = [x for x, want in zip(specs[1:], wanted, strict=False) if want]
        results = [y for x in shares for y in (x, Spec(x.shape, bool, "dense"))]
        node = node_alone(op, specs, parameters, results)
        operands = specs[1 : len(wanted) + 1]
        forward = [*execution.op.specs(operands, execution.parameters), Spec()]
        node.inputs[0].steps_of = node_alone(execution.op, operands, execution.parameters, forward)
        plan = plan_of(node, execution.device) if is_worth_it else None
        program.latest_alone = (specs, parameters), plan
    return plan
