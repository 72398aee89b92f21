"""The rule for ops that have none of their own. It works forwards, from fully known inputs."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.op import Value
from workbench.graph.inference.solver import Fact, Solver
from workbench.graph.ir import GraphNode, Spec

_MOST_ENTRIES = 1024  # of an operand that an op is really run on


def from_known_inputs(node: GraphNode, solver: Solver) -> None:
    if as_traced(solver) or node.primitive.is_impure:
        return
    if not all(fact.spec.is_known and fact.storage == "dense" for fact in solver.inputs):
        return
    is_small = all(
        math.prod(max(n, 1) for n in x.sizes or ()) <= _MOST_ENTRIES for x in solver.inputs
    )
    if is_small or node.primitive.view:  # a view costs nothing at any size
        results = attempt(node, list(map(_stand_in, solver.inputs)), node.parameters)
        # An error may be due to the made-up values, so it proves nothing.
        if not isinstance(results, Exception) and len(results) == len(solver.outputs):
            for fact, result in zip(solver.outputs, results, strict=True):
                solver.learn(fact, Spec.of(result))


def as_traced(solver: Solver) -> bool:
    """If the inputs are as in the trace, then so are the outputs: a cached call checks them."""
    if not all(fact.spec.is_known and fact.spec == fact.symbol.spec for fact in solver.inputs):
        return False
    for fact in solver.outputs:
        solver.learn(fact, fact.symbol.spec)
    return True


def _stand_in(fact: Fact) -> Value:
    if fact.symbol.is_constant:
        return fact.symbol.constant
    return np.broadcast_to(np.zeros((), fact.spec.dtype), fact.sizes or ())


def attempt(
    node: GraphNode, values: Sequence[Value], parameters: tuple[Any, ...]
) -> tuple[Value, ...] | Exception:
    """The results of a node on made-up values, or the error that it raises."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return dataclasses.replace(node, parameters=parameters).evaluate(values)
        except Exception as error:
            return error
