"""Specs through custom ops. Their `forward` and `backward` never run for this."""

import copy
from typing import Any

from workbench.custom.operator import Operator
from workbench.custom.ports import port_names
from workbench.graph.inference.fallback import as_traced
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import GraphNode


def forward(node: GraphNode, solver: Solver) -> None:
    """The node's inputs are arguments and auxiliary states. Outputs end with those and a state."""
    as_traced(solver)
    (setup,) = node.parameters
    if not isinstance(setup.instance, Operator):
        return
    own = copy.copy(setup.instance)
    names = port_names(own)
    facts = dict(zip([*names.arguments, *names.aux], solver.inputs, strict=True))
    for name, fact in zip([*names.outputs, *names.aux], solver.outputs, strict=False):
        solver.same(facts.setdefault(name, fact), fact)
    arguments = {name: facts[name] for name in names.arguments}

    for method, known, learn, same in (
        (
            "infer_shape",
            {k: x.sizes for k, x in arguments.items()},
            solver.shape,
            solver.same_shape,
        ),
        (
            "infer_type",
            {k: x.spec.dtype for k, x in arguments.items()},
            solver.dtype,
            solver.same_dtype,
        ),
    ):
        if getattr(type(own), method) is getattr(Operator, method) and arguments:
            for name in names.outputs:  # the default, which holds for partial specs too
                same(facts[name], solver.inputs[0])
            continue
        for name, answer in _answers(own, method, known).items():
            learn(facts[name], answer)


def _answers(own: Operator, method: str, known: dict[str, Any]) -> dict[str, Any]:
    try:
        groups = getattr(own, method)(list(known.values()))
    except Exception:
        # As in `data[-1:]`, a method may count on an argument that is not known yet.
        if all(each is not None for each in known.values()):
            raise
        return {}
    pairs = zip(port_names(own), groups, strict=False)  # the auxiliary states may be left out
    return {name: each for names, group in pairs for name, each in zip(names, group, strict=True)}


def backward(node: GraphNode, solver: Solver) -> None:
    """Each gradient has the shape of its input in the call whose state is the first operand."""
    call, (_given, wanted) = solver.inputs[0].maker, node.parameters
    if call is None or not call.node.primitive.is_impure or call.node.bodies:
        return
    inputs = [fact for fact, want in zip(call.inputs, wanted, strict=False) if want]
    for fact, gradient in zip(inputs, solver.outputs, strict=True):
        solver.watch(fact)
        solver.same_shape(gradient, fact)
        solver.same_dtype(gradient, fact)
