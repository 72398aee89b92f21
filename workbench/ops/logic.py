"""Functions that have no gradient to give, or whose result does not depend on the values.

Any other NumPy function with a boolean or integer result works too, with no declaration.
"""

import functools
from typing import Any

import numpy as np

from workbench.core.protocols import FUNCTIONS, call_numpy
from workbench.ops.declare import elementwise

_SCALAR_FORMS: dict[Any, Any] = {
    np.equal: "==",
    np.not_equal: "!=",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.bitwise_and: "&",
    np.bitwise_or: "|",
    np.bitwise_xor: "^",
    np.left_shift: "<<",
    np.right_shift: ">>",
    np.invert: lambda x: x ^ ~x.dtype.type(0),
    np.logical_and: lambda x, y: x.astype(bool) & y.astype(bool),
    np.logical_or: lambda x, y: x.astype(bool) | y.astype(bool),
    np.logical_xor: lambda x, y: x.astype(bool) ^ y.astype(bool),
    np.logical_not: lambda x: ~x.astype(bool),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.signbit: lambda x: np.copysign(1, x) < 0,
}
for _ufunc, _form in _SCALAR_FORMS.items():
    elementwise(_ufunc, scalar=_form)


def _whatever_the_values(function: Any, *args: Any, **kwargs: Any) -> Any:
    return call_numpy(function, args, kwargs, flat=True)


for _function in (np.zeros_like, np.ones_like, np.empty_like):
    FUNCTIONS[_function] = functools.partial(_whatever_the_values, _function)

FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.ndim] = lambda a: a.ndim
