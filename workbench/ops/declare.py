"""What the declarations of ops have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from workbench.core.op import Kind, Op, Rule, Value
from workbench.core.protocols import UFUNCS
from workbench.core.shortcuts import as_zero_dimensional, binary, unary


def elementwise(
    ufunc: Any,
    *derivatives: tuple[Rule, str],
    scalar: str | Callable[..., Value] | None = None,
    linear: bool = False,
    operator: Callable[[Value, Value], Value] | None = None,
) -> Op:
    """Declare a ufunc, with a (rule, formula) pair for each input, or none if it has no gradient.

    `operator` is a Python operator with the same results, which is faster on scalars.
    """
    rules: list[Any] = [rule for rule, _formula in derivatives]
    rules = rules or [None] * ufunc.nin
    formulas = tuple(formula for _rule, formula in derivatives)
    name, kind = ufunc.__name__, Kind.ELEMENTWISE
    op = Op(name, ufunc, *rules, kind=kind, formulas=formulas, scalar=scalar, linear=linear)
    if ufunc.nin == 1:
        UFUNCS[ufunc] = unary(op)
    elif ufunc.nin == 2:
        UFUNCS[ufunc] = binary(op, operator or ufunc)
    else:
        UFUNCS[ufunc] = lambda *inputs: op(*inputs[:-1])
    return op


def axes_of(x: Value, axis: Any) -> tuple[int, ...]:
    """NumPy's `axis` argument as a tuple of non-negative axes."""
    ndim = x.ndim
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return normalize_axis_tuple(axis, ndim)


def in_dtype_of(result: Value, operand: Value) -> Value:
    """An operand as the op saw it. Alone, an int8 or float32 one would be computed on as such."""
    if hasattr(operand, "astype"):
        return operand if operand.dtype == result.dtype else operand.astype(result.dtype)
    return result.dtype.type(operand)


def one_for(x: Value) -> Value:
    """The number 1 in the form that is quickest to compute on with `x`."""
    return as_zero_dimensional(1, x.dtype) if type(x) is np.ndarray else 1


def nowhere(mask: Value) -> bool:
    """True if `mask` is known to be all false without waiting for a device. For shortcuts only."""
    return issubclass(type(mask), (np.ndarray, np.generic)) and not np.count_nonzero(mask)
