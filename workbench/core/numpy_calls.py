"""NumPy functions that have no rule, such as `argmax`, as ops for graphs and shadows."""

import functools
from typing import Any

import numpy as np

from workbench.core.op import Op, Value

# Their results have shapes that the shapes of their arguments decide.
_STATIC_SHAPES = {
    *(np.all, np.any, np.argmax, np.argmin, np.argpartition, np.argsort, np.count_nonzero),
    *(np.nanargmax, np.nanargmin, np.searchsorted, np.digitize, np.isclose, np.isin, np.lexsort),
    *(np.iscomplex, np.isreal, np.isposinf, np.isneginf, np.ravel_multi_index, np.unravel_index),
    *(np.cumsum, np.cumprod, np.prod, np.sort, np.diff, np.round, np.clip, np.take, np.roll),
    *(np.take_along_axis, np.tile, np.var, np.std, np.trace, np.pad, np.full_like),
}
# Their results say nothing of the values.
LAYOUT_ONLY = {
    *(np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast, np.common_type),
    *(np.may_share_memory, np.shares_memory, np.diag_indices_from),
    *(np.tril_indices_from, np.triu_indices_from),
}


class NumpyCall(Op):
    """Its parameters are the call's `(args, kwargs)`, with the arrays in slots."""

    __slots__ = ("function", "has_static_shapes")

    def __init__(self, function: Any) -> None:
        self.function = function
        owner = getattr(function, "__self__", function)
        self.has_static_shapes = function in _STATIC_SHAPES or isinstance(owner, np.ufunc)
        super().__init__(function.__name__, self._forward, listed=False)

    def _forward(self, args: Any, kwargs: Any) -> Value:
        result = self.function(*args, **kwargs)
        return tuple(result) if isinstance(result, list) else result


numpy_call = functools.lru_cache(maxsize=1024)(NumpyCall)
