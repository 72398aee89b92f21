"""Choosing between values. What is not chosen gets an exact zero, whatever came before it."""

from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements
from workbench.core.shares import Selected
from workbench.ops.declare import elementwise, nowhere

WHERE = Op(
    "where",
    np.where,
    None,
    lambda g, _out, condition, _x, _y: Selected(condition, g),
    lambda g, _out, condition, _x, _y: Selected(~condition, g),
    kind=Kind.ELEMENTWISE,
    formulas=("", "{g} where {condition}, else 0", "0 where {condition}, else {g}"),
)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    condition = as_array(condition)
    if len(choices) != 2:
        raise NotImplementedError("one argument")  # gives indices, so NumPy's own will do
    return WHERE(condition if condition.dtype == bool else condition != 0, *choices)


def _unless_beaten(g: Value, beaten: Value, tied: Value) -> Selected:
    """The winner takes the gradient, and a tie splits it."""
    return Selected(~beaten, g if nowhere(tied) else np.where(tied, 0.5 * g, g))


def _declare_extremum(ufunc: Any, loses: Any, word: str, nan_loses: bool) -> None:
    def share(g: Value, mine: Value, other: Value) -> Selected:
        beaten = loses(mine, other) | (mine != mine) if nan_loses else loses(mine, other)
        return _unless_beaten(g, beaten, mine == other)

    elementwise(
        ufunc,
        (lambda g, _out, x, y: share(g, x, y), f"{{g}} where {{x}} is {word} than {{y}}, else 0"),
        (lambda g, _out, x, y: share(g, y, x), f"{{g}} where {{y}} is {word} than {{x}}, else 0"),
        scalar=lambda x, y: np.where(loses(y, x) | (y != y if nan_loses else x != x), x, y),
    )


_declare_extremum(np.maximum, np.less, "larger", nan_loses=False)
_declare_extremum(np.minimum, np.greater, "smaller", nan_loses=False)
_declare_extremum(np.fmax, np.less, "larger", nan_loses=True)
_declare_extremum(np.fmin, np.greater, "smaller", nan_loses=True)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = as_array(a)
    if a.dtype.kind in "iu" and not any(isinstance(bound, Array) for bound in (low, high)):
        raise NotImplementedError("integers")  # NumPy lets their bounds exceed the dtype
    if a.dtype.kind in "biu" and low is not None and high is not None:  # all three promote at once
        bounds = [getattr(x, "dtype", x) for x in map(as_operand, (low, high))]
        a = a.astype(np.result_type(a.dtype, *bounds), copy=False)
    if low is not None:
        a = np.maximum(a, low)
    if high is not None:
        a = np.minimum(a, high)
    return np.copy(a) if low is None and high is None else a
