"""Functions that have no gradient to give, or whose result does not depend on the values.

Any other NumPy function with a boolean or integer result works too, with no declaration.
"""

import functools
from typing import Any

import numpy as np

from workbench.core.protocols import FUNCTIONS, call_numpy
from workbench.ops.declare import elementwise

for _ufunc in (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
):
    elementwise(_ufunc)


def _whatever_the_values(function: Any, *args: Any, **kwargs: Any) -> Any:
    return call_numpy(function, args, kwargs, flat=True)


for _function in (np.zeros_like, np.ones_like, np.empty_like):
    FUNCTIONS[_function] = functools.partial(_whatever_the_values, _function)

FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.ndim] = lambda a: a.ndim
