"""Completing partial shapes, dtypes and storage, forwards and backwards through a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.numpy_calls import NumpyCall
from workbench.graph.custom_nodes import CustomBackward, CustomForward
from workbench.graph.inference import custom, numpy_calls
from workbench.graph.inference.dtypes import infer_dtypes
from workbench.graph.inference.fallback import from_known_inputs
from workbench.graph.inference.shapes import shape_rule
from workbench.graph.inference.solver import Fact, Solver
from workbench.graph.ir import Graph, GraphNode, Spec

Given = Sequence[Spec | None] | None


def infer(
    graph: Graph, inputs: Given = None, outputs: Given = None
) -> tuple[list[Spec], list[Spec]]:
    """All that follows for the inputs, less the captured ones, and for the outputs."""
    graph.check()
    solver = Solver(_apply_rules)
    all_inputs, results = solver.body(graph)
    arguments = all_inputs[: len(all_inputs) - len(graph.captured)]
    _seed(solver, "input", arguments, inputs)
    _seed(solver, "output", results, outputs)
    solver.solve()
    return [fact.spec for fact in arguments], [fact.spec for fact in results]


def _seed(solver: Solver, role: str, facts: list[Fact], given: Given) -> None:
    if given is None:
        return
    if not isinstance(given, list | tuple):
        raise TypeError(f"{role}s must be a list of wb.Spec or None, not {given!r}.")
    if len(given) != len(facts):
        names = ", ".join(fact.label for fact in facts)
        raise ValueError(
            f"The graph has {len(facts)} {role}s ({names}), but got {len(given)} specs. Pass None "
            "for those of which nothing is known."
        )
    for position, (fact, spec) in enumerate(zip(facts, given, strict=True)):
        if spec is None:
            continue
        if not isinstance(spec, Spec):
            raise TypeError(f"{role}s[{position}] must be a wb.Spec or None, not {spec!r}.")
        if not all(map(_is_size, spec.shape or ())):
            raise ValueError(
                f"{role}s[{position}] has shape {spec.shape}. Each size must be a whole number "
                "from 0 up, or None for unknown."
            )
        if spec.dtype is not None and spec.dtype.kind not in "biufc":
            raise ValueError(f"{role}s[{position}] has dtype {spec.dtype}, which is not numeric.")
        solver.assume(fact, spec, f"the spec given for {role} {position}")


def _is_size(size: Any) -> bool:
    return size is None or (isinstance(size, int | np.integer) and int(size) >= 0)


def _apply_rules(node: GraphNode, solver: Solver) -> None:
    op = node.primitive
    if hasattr(op, "infer"):
        op.infer(node, solver)
        return
    # Dense and CSR arrays go to different ops, so the op settles the storage.
    for fact in (*solver.inputs, *solver.outputs):
        solver.storage(fact, fact.symbol.spec.storage)
    if isinstance(op, CustomForward):
        custom.forward(node, solver)
    elif isinstance(op, CustomBackward):
        custom.backward(node, solver)
    elif isinstance(op, NumpyCall):
        numpy_calls.call(node, solver)
    else:
        infer_dtypes(node, solver)
        (shape_rule(op) or from_known_inputs)(node, solver)
