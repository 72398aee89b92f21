"""NumPy's constructors, returning `wb.Array`s while recording so that tracked values fit in."""

import itertools
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.dispatch import SCALARS, as_array, contains_array
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.numpy._adapters import (
    Function,
    accepting_lists,
    adopt,
    adopt_unless_shared,
    wrapping,
)


def _fresh(function: Function) -> Function:
    """For constructors whose result is always new memory."""
    with_lists = accepting_lists(function)

    def construct(*args: Any, **kwargs: Any) -> Any:
        if not wrapping():
            return function(*args, **kwargs)
        result = with_lists(*args, **kwargs)
        return tuple(map(adopt, result)) if type(result) is tuple else adopt(result)

    return construct


def _from_sizes(function: Function) -> Function:
    """For constructors that take no data, or find the tracked values in it themselves."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return adopt(result) if wrapping() else result

    return construct


def _maybe_shared(function: Function) -> Function:
    with_lists = accepting_lists(function)

    def construct(*args: Any, **kwargs: Any) -> Any:
        if not wrapping():
            return function(*args, **kwargs)
        result, given = with_lists(*args, **kwargs), (*args, *kwargs.values())
        if type(result) is tuple:
            return tuple([adopt_unless_shared(each, given) for each in result])
        return adopt_unless_shared(result, given)

    return construct


def _is_numeric(dtype: Any) -> bool:
    return dtype is None or np.dtype(dtype).kind in "biufc"


def _converted(
    data: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: bool | None = None,
    ndmin: int = 0,
    subok: bool = False,  # noqa: ARG001
    device: Any = None,  # noqa: ARG001
) -> Value:
    """`np.asarray` and its relatives, for a `wb.Array` or a list with some inside."""
    result = as_array(data)
    if dtype is not None:
        result = result.astype(dtype, copy=False)
    misplaced = order in ("C", "F") and not result.flags[order]
    if misplaced or isinstance(raw(result), np.generic) or (copy and result is data):
        result = np.copy(result, order or "K")
    if copy is False and result is not data:
        raise ValueError("Unable to avoid a copy. Pass copy=None to allow one where it is needed.")
    return result[(None,) * (ndmin - result.ndim)] if result.ndim < ndmin else result


def _converter(function: Function, **defaults: Any) -> Function:
    convert = one_call(_converted, function.__name__)
    plain = _from_sizes(function) if defaults.get("copy") else None

    def construct(*args: Any, **kwargs: Any) -> Any:
        if not wrapping():
            return function(*args, **kwargs)
        if not args and (key := "object" if "object" in kwargs else "a") in kwargs:
            args = (kwargs.pop(key),)
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if args and contains_array(args[0]) and _is_numeric(dtype):
            return convert(*args, **(defaults | kwargs))
        if plain and kwargs.get("copy", True):
            return plain(*args, **kwargs)
        return adopt_unless_shared(function(*args, **kwargs), args[:1])

    return construct


_general_array = _converter(np.array, copy=True)

# `np.array([dx, dy])`, the inner line of many a simulation, gets a shortcut past `apply`.
OF_SCALARS = Op(
    "array",
    np.array,
    joint=lambda g, _out, _items, _wanted: g,
    kind=Kind.MOVEMENT,
    formulas=("its own entry of {g}",),
    listed=False,
)


def _of_scalars(items: list[Any]) -> Array | None:
    """None unless all items are scalars, and some are tracked."""
    values, parents = [], []
    for item in items:
        value, parent = (item._value, item._node) if type(item) is Array else (item, None)
        if type(value) not in SCALARS or type(parent) is Lost:
            return None
        values.append(value)
        parents.append(parent)
    recording = state.recording
    if recording is None or not any(parents) or active_traces:
        return None
    result = np.array(values)
    node = recording.add(OF_SCALARS, result, tuple(values), tuple(parents), 2 * result.nbytes, 3)
    return Array.wrap(result, node)


def array(*args: Any, **kwargs: Any) -> Any:
    if not wrapping():
        return np.array(*args, **kwargs)
    if len(args) == 1 and not kwargs and type(args[0]) is list:
        result = _of_scalars(args[0])
        if result is not None:
            return result
    return _general_array(*args, **kwargs)


def _filled(template: Value, fill_value: Any) -> Value:
    filled = adopt(template)
    filled[...] = fill_value
    return filled


@one_call
def full(shape: Any, fill_value: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if not wrapping():
        return np.full(shape, fill_value, dtype, *args, **kwargs)
    if not contains_array(fill_value):
        return adopt(np.full(shape, fill_value, dtype, *args, **kwargs))
    fill_value = as_array(fill_value)
    dtype = fill_value.dtype if dtype is None else dtype
    return _filled(np.zeros(shape, dtype, *args, **kwargs), fill_value)


@one_call
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    if wrapping() and contains_array(fill_value):
        return _filled(REPLACEMENTS["zeros_like"](a, *args, **kwargs), fill_value)
    return _plain_full_like(a, fill_value, *args, **kwargs)


_plain_full_like = _fresh(np.full_like)


def arange(*args: Any, **kwargs: Any) -> Any:
    if not wrapping():
        return np.arange(*args, **kwargs)

    def number(bound: Any) -> Any:
        if not isinstance(bound, Array):
            return bound
        value = bound._exit("np.arange", "Write `start + step * np.arange(count)`.")
        return devices.move(value, "cpu")

    return adopt(np.arange(*map(number, args), **{k: number(v) for k, v in kwargs.items()}))


def fromiter(iter: Any, dtype: Any, count: int = -1, **options: Any) -> Any:
    if not wrapping():
        return np.fromiter(iter, dtype, count, **options)
    items = list(itertools.islice(iter, None if count < 0 else count))
    if contains_array(items) and len(items) >= count and _is_numeric(np.dtype(dtype).base):
        return array(items, np.dtype(dtype).base)
    return adopt(np.fromiter(items, dtype, count, **options))


def isscalar(element: Any) -> bool:
    return np.isscalar(raw(element) if wrapping() else element)


class _ArrayCheck(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is not AnyArray:
            return super().__instancecheck__(instance)
        if isinstance(instance, Array):
            return not isinstance(raw(instance), np.generic)
        return isinstance(instance, np.ndarray)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not AnyArray:
            return super().__call__(*args, **kwargs)
        return adopt_unless_shared(np.ndarray(*args, **kwargs), (*args, *kwargs.values()))


class AnyArray(np.ndarray[Any, Any], metaclass=_ArrayCheck):
    """`np.ndarray` while recording, so that `isinstance(np.zeros(3), np.ndarray)` stays true."""


def _each(adapter: Function, names: str) -> dict[str, Function]:
    return {name: adapter(getattr(np, name)) for name in names.split()}


_WRITTEN_OUT: list[Any] = [array, arange, fromiter, full, full_like, isscalar]
REPLACEMENTS: dict[str, Function] = {
    **_each(_from_sizes, "zeros ones empty eye identity tri indices block"),
    **_each(_from_sizes, "bartlett blackman hamming hanning kaiser loadtxt genfromtxt fromstring"),
    **_each(_fresh, "zeros_like ones_like empty_like copy linspace logspace geomspace"),
    **_each(_fresh, "diagflat tril triu vander tile repeat"),
    **_each(_maybe_shared, "diag meshgrid atleast_1d atleast_2d atleast_3d"),
    **_each(_converter, "asarray asanyarray"),
    "ascontiguousarray": _converter(np.ascontiguousarray, order="C", ndmin=1),
    "asfortranarray": _converter(np.asfortranarray, order="F", ndmin=1),
    **{function.__name__: function for function in _WRITTEN_OUT},
}
