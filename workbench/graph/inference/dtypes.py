"""Dtypes both ways, by trying an op on arrays of one entry in each dtype that is still possible.

Promotion has no inverse: `tanh` gives float32 for int16 too. So each value has a set of possible
dtypes, and one is claimed only when no other is left.
"""

import itertools
import math
from typing import Any

import numpy as np

from workbench.core.op import Kind
from workbench.graph.inference.fallback import attempt
from workbench.graph.inference.shapes import DRAWS
from workbench.graph.inference.solver import ALL_DTYPES, Fact, Solver
from workbench.graph.ir import GraphNode

_MOST_TRIALS = len(ALL_DTYPES) ** 2  # two operands of which nothing is known

_PROMOTING_MOVES = ("concatenate", "stack", "array", "cumsum")
_KEEPING = ("unfold", "fold", "max_pool2d", "unpool", "pick_peaks", "detach", "flat", "refuse")
_FIXED = {
    "pool_choices": bool,
    "last_writes": bool,
    "bincount": np.float64,
    "float_arithmetic": np.float64,
}
_FOURIER = ("fft", "ifft", "rfft", "irfft")

Outcome = tuple[frozenset[Any], ...] | None  # the dtypes that each result may have; None if refused


def infer_dtypes(node: GraphNode, solver: Solver) -> None:
    name, result = node.op, solver.outputs[0]
    if name in _FIXED:
        solver.dtype(result, _FIXED[name])
    elif name == "astype" or name in DRAWS:
        solver.dtype(result, node.parameters[name in DRAWS])
    elif name in _KEEPING or (
        node.primitive.kind is Kind.MOVEMENT and name not in _PROMOTING_MOVES
    ):
        solver.same_dtype(result, solver.inputs[0])
    elif name == "sparse_matmul" or (
        len(node.inputs) == node.arity and not node.primitive.is_impure
    ):
        _narrow(node, solver)


def _narrow(node: GraphNode, solver: Solver) -> None:
    """Keep, for each operand and result, the dtypes that occur in some possible combination."""
    operands = list(dict.fromkeys(solver.inputs))
    if math.prod(len(fact.dtypes) for fact in operands) > _MOST_TRIALS:
        return
    facts, places = [*operands, *solver.outputs], {fact: at for at, fact in enumerate(operands)}
    forms = tuple((places[fact], _form(fact)) for fact in solver.inputs)
    call = (node.primitive, repr(node.parameters), forms)
    key = (call, *[fact.dtypes for fact in facts])
    if key not in solver.memo:
        outcomes = solver.memo.setdefault(call, {})
        possible: list[set[Any]] = [set() for _ in facts]
        for dtypes in itertools.product(*[fact.dtypes for fact in operands]):
            if dtypes not in outcomes:
                outcomes[dtypes] = _trial(node, [dtypes[place] for place, _ in forms])
            if outcomes[dtypes] is None:
                continue
            found = [a & b.dtypes for a, b in zip(outcomes[dtypes], solver.outputs, strict=True)]
            if all(found):
                for kept, more in zip(possible, [*zip(dtypes), *found], strict=True):
                    kept.update(more)
        solver.memo[key] = list(map(frozenset, possible))
    if not all(solver.memo[key]):
        solver.conflict("the op cannot have these dtypes", *[(fact, "dtype") for fact in facts])
    for fact, allowed in zip(facts, solver.memo[key], strict=True):
        solver.dtype_among(fact, allowed)


def _is_weak(constant: Any) -> bool:
    return type(constant) in (bool, int, float, complex)


def _form(fact: Fact) -> Any:
    """All that a trial uses of an operand besides its dtype. Only an int can be out of range."""
    constant = fact.symbol.constant
    if _is_weak(constant):
        return type(constant), constant if type(constant) is int else None
    return len(fact.symbol.spec.shape or ())


def _trial(node: GraphNode, dtypes: list[Any]) -> Outcome:
    if node.op == "sparse_matmul":  # SciPy computes float16 as float32
        found = np.result_type(*dtypes)
        return (frozenset([np.dtype(np.float32) if found == np.float16 else found]),)
    parameters = (2, *node.parameters[1:]) if node.op in _FOURIER else node.parameters
    for fill in (1, 0):  # 0 is the only label or position that one entry allows
        operands = [
            x.constant
            if _is_weak(x.constant)
            else np.full([1] * len(x.spec.shape or ()), fill, dtype)
            for x, dtype in zip(node.inputs, dtypes, strict=True)
        ]
        results = attempt(node, operands, parameters)
        if isinstance(results, TypeError | OverflowError):
            return None
        if not isinstance(results, Exception):
            found_dtypes = [np.asarray(each).dtype for each in results]
            if node.op in (
                "eig",
                "eigvals",
                "real_if_close",
            ):  # complex or not, as the values have it
                return tuple(frozenset([x, np.result_type(x, 1j)]) for x in found_dtypes)
            return tuple(frozenset([each]) for each in found_dtypes)
    return (ALL_DTYPES,) * len(node.outputs)
