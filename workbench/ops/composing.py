"""What the functions that are composed from other ops have in common."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.dispatch import as_array, as_operand
from workbench.core.op import Value
from workbench.core.protocols import Function, call_numpy, implements
from workbench.core.trees import leaves, map_leaves
from workbench.ops.declare import axes_of


def is_float_array(value: Any) -> bool:
    return isinstance(value, Array) and value.dtype.kind in "fc"


def for_floats(numpy_function: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but NumPy's own where no argument could have a gradient."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (args and is_float_array(args[0])) or any(map(is_float_array, leaves((args, kwargs)))):
            return function(*args, **kwargs)
        return call_numpy(numpy_function, args, kwargs)

    return call


def implements_for_floats(*numpy_functions: Any) -> Callable[[Function], Function]:
    """Like `implements`, but calls on integer and boolean arrays alone are left to NumPy."""

    def declare(function: Function) -> Function:
        for numpy_function in numpy_functions:
            implements(numpy_function)(for_floats(numpy_function, function))
        return function

    return declare


def without_gradient(numpy_function: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy's own result, as a constant."""
    args, kwargs = map_leaves(lambda x: x.detach() if isinstance(x, Array) else x, (args, kwargs))
    return call_numpy(numpy_function, args, kwargs)


def moving_with(value: Value, source: Value) -> Value:
    """The constant `value`, with the gradient that `source` would have in its place."""
    if not is_float_array(source):
        return value
    finite: Value = np.where(np.isfinite(source), source, 0)
    return value + (finite - finite.detach())


def beside(like: Value, data: Any) -> Value:
    """`data` as a `wb.Array` on the device of `like`, so that a `wb.Array` can index it."""
    data = as_array(data)
    if isinstance(data, Array):
        return data
    place = devices.device_of(data if devices.on_gpu(data) else raw(like))
    return Array.wrap(devices.as_operand_on(np.copy(data), place))


def numbered(like: Value, *shape: int) -> Value:
    """0, 1, 2, ... in `shape`. Run on these, a NumPy function shows where it puts each entry."""
    return beside(like, np.arange(math.prod(shape)).reshape(shape))


def common_dtype(values: Any) -> Any:
    """The dtype that NumPy promotes `values` to, in which Python numbers are weak."""
    return np.result_type(*[getattr(each, "dtype", each) for each in map(as_operand, values)])


def resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def lying_along(vector: Value, axis: int, ndim: int) -> Value:
    """A vector that broadcasts along one axis of an array with `ndim` axes."""
    return vector.reshape(resized((1,) * ndim, axis, vector.size))


def kept_shape(x: Value, axes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a reduction of `x` with `keepdims`."""
    return tuple([1 if each in axes else size for each, size in enumerate(x.shape)])


def merged_first(x: Value, axis: Any) -> Value:
    """`x` with the axes that a reduction covers merged into axis 0."""
    axes = axes_of(x, axis)
    others = [each for each in range(x.ndim) if each not in axes]
    count = math.prod([x.shape[each] for each in axes])
    return x.transpose(*axes, *others).reshape(count, *[x.shape[each] for each in others])
