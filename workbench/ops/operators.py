"""Python's operators on `wb.Array`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core import protocols, writes
from workbench.core.array import Array, layout_of, raw
from workbench.core.dispatch import as_operand
from workbench.core.indexing import getitem
from workbench.core.op import Value
from workbench.core.operator_names import ARITHMETIC, ORDERINGS, UNARY
from workbench.core.protocols import UFUNCS
from workbench.core.shortcuts import binary
from workbench.ops import complex_parts, logic, products  # noqa: F401  (they fill UFUNCS first)
from workbench.ops.arithmetic import POWER

Method = Callable[..., Value]


def _reflected(call: Method) -> Method:
    return lambda self, other: call(other, self, 3)


def _in_place(call: Method) -> Method:
    def update(self: Array, other: Any) -> Array:
        if writes.is_scalar(self):
            return call(self, other, 3)  # type: ignore[no-any-return]
        if writes.is_variable_memory(self):  # never differentiated, so nothing to record
            other = as_operand(other)
            result = call(
                *[Array.wrap(raw(x)) if isinstance(x, Array) else x for x in (self, other)]
            )
        else:
            result = call(self, other, 3)
        writes.overwrite(self, result)
        return self

    return update


def _equality(call: Method, otherwise: bool) -> Method:
    """Comparing with something that is no number is not an error."""

    def compare(self: Array, other: Any) -> Value:
        if other is None or isinstance(other, str):
            return Array.wrap(np.full_like(layout_of(self), otherwise, dtype=bool)[()])
        return call(self, other)

    return compare


for _name, _ufunc in ARITHMETIC.items():
    # NumPy's `x ** 2` and `x ** 0.5` are its square and sqrt, and not quite np.power.
    _call = binary(POWER, operator.pow) if _ufunc is np.power else UFUNCS[_ufunc]
    setattr(Array, f"__{_name}__", _call)
    setattr(Array, f"__r{_name}__", _reflected(_call))
    setattr(Array, f"__i{_name}__", _in_place(_call))

_OTHERS: dict[str, Method] = {
    **{name: UFUNCS[ufunc] for name, ufunc in (UNARY | ORDERINGS).items()},
    "eq": _equality(UFUNCS[np.equal], otherwise=False),
    "ne": _equality(UFUNCS[np.not_equal], otherwise=True),
    "divmod": lambda self, other: (self // other, self % other),
    "rdivmod": lambda self, other: (other // self, other % self),
    "round": lambda self, digits=None: (
        round(self.item()) if digits is None else np.round(self, digits)
    ),
    "floor": lambda self: math.floor(self.item()),
    "ceil": lambda self: math.ceil(self.item()),
    "trunc": lambda self: int(self),
    "contains": lambda self, item: bool((self == item).any()),
    "getitem": getitem,
    "setitem": writes.setitem,
    "array_ufunc": protocols.array_ufunc,
    "array_function": protocols.array_function,
}
for _name, _call in _OTHERS.items():
    setattr(Array, f"__{_name}__", _call)
