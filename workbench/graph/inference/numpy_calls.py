"""Specs through NumPy functions that have no derivative, such as `argmax`."""

import inspect
from typing import Any

import numpy as np

from workbench.graph.inference.fallback import as_traced, from_known_inputs
from workbench.graph.inference.shapes import reduce_axes
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import GraphNode, Slot

_REDUCTIONS: dict[Any, Any] = {
    **dict.fromkeys((np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.count_nonzero), np.intp),
    **dict.fromkeys((np.all, np.any), np.bool_),
}


def call(node: GraphNode, solver: Solver) -> None:
    op: Any = node.primitive
    if op.function in _REDUCTIONS or op.function is np.argsort:
        args, kwargs = node.parameters
        bound = inspect.signature(op.function).bind(*args, **kwargs).arguments
        axis = bound.get("axis", -1 if op.function is np.argsort else None)
        # NumPy lets axis 0 stand for a scalar's only entry.
        if len(node.inputs) == 1 and bound["a"] == Slot(0) and node.inputs[0].spec.shape:
            solver.dtype(solver.outputs[0], _REDUCTIONS.get(op.function, np.intp))
            if op.function in _REDUCTIONS:
                reduce_axes(
                    solver, solver.inputs[0], solver.outputs[0], axis, bool(bound.get("keepdims"))
                )
            elif axis is not None:
                solver.same_shape(solver.outputs[0], solver.inputs[0])
    if op.has_static_shapes:
        from_known_inputs(node, solver)
    else:
        as_traced(solver)
