"""Stand-ins for NumPy's functions that let lists hold tracked values."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_array, contains_array
from workbench.core.modes import current_trace, state
from workbench.core.protocols import UFUNCS, one_call

Function = Callable[..., Any]

_SEQUENCES = frozenset({list, tuple})
# Their lists are collections of arrays, which need not have one shape.
_TAKE_COLLECTIONS = frozenset(
    {
        *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack),
        *(np.select, np.choose, np.piecewise, np.lexsort, np.ravel_multi_index),
        np.linalg.multi_dot,
    }
)
# Their lists are structure, or are only passed on.
_TAKE_NO_DATA_LISTS = frozenset(
    {np.block, np.apply_along_axis, np.fromfunction, np.histogramdd, np.histogram2d, np.iterable}
)


def wrapping() -> bool:
    """Whether `workbench.numpy` differs from NumPy at this moment."""
    return state.recording is not None or current_trace() is not None


def adopt(fresh: Any) -> Any:
    """A `wb.Array` around a numeric array that nobody else has. Anything else is returned as is."""
    if type(fresh) is not np.ndarray or fresh.dtype.kind not in "biufc":
        return fresh
    device = devices.default.device
    return Array.wrap(fresh if device is None else devices.move(fresh, device))


def adopt_unless_shared(result: Any, args: Any) -> Any:
    """Where NumPy returns its argument's memory, writes must go on reaching that argument."""
    if type(result) is not np.ndarray:
        return result
    for each in args:
        if isinstance(each, np.ndarray):
            if result is each or np.may_share_memory(result, each):
                return result
        elif not (each is None or np.isscalar(each) or isinstance(each, _NEVER_SHARED)):
            return result
    return adopt(result)


_NEVER_SHARED = (list, tuple, range, type, np.dtype)


def computed(result: Any, args: Any) -> Any:
    """Floats that NumPy made from plain arrays may become a buffer too. Indices stay plain."""
    is_buffer = type(result) is np.ndarray and result.dtype.kind in "fc" and result.flags.writeable
    return adopt_unless_shared(result, args) if is_buffer and wrapping() else result


class StandIn(functools.partial[Any]):
    """Runs `call`, and otherwise passes for `original`. A partial adds no Python frame."""

    __wrapped__: Any

    def __new__(cls, call: Function, original: Any, module: str, name: str) -> "StandIn":
        self = super().__new__(cls, call)
        vars(self).update(__wrapped__=original, __module__=module, _exported_as=name)
        self.__doc__ = original.__doc__
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, _instance: object, _owner: type | None = None) -> "StandIn":
        return self  # as a class attribute, it does not become a method

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc if type(self.__wrapped__) is np.ufunc else StandIn

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if type(other) is StandIn else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self._exported_as


def stacked(argument: Any) -> Any:
    """A list with `wb.Array`s inside as one array, since NumPy does not look into lists."""
    if type(argument) in _SEQUENCES and contains_array(argument):
        return as_array(argument)
    return argument


def _each_stacked(argument: Any) -> Any:
    return [stacked(item) for item in argument] if type(argument) in _SEQUENCES else argument


def accepting_lists(function: Function, convert: Function = stacked) -> Function:
    def converting(args: Any, kwargs: dict[str, Any]) -> Any:
        options = {key: each if key == "out" else convert(each) for key, each in kwargs.items()}
        return function(*map(convert, args), **options)

    owner = getattr(function, "__self__", None)
    prefix = f"{owner.__name__}." if isinstance(owner, np.ufunc) else ""
    as_one_node = one_call(converting, prefix + function.__name__)

    def call(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if type(argument) in _SEQUENCES and wrapping() and contains_array(argument):
                return as_one_node(args, kwargs)
        result = function(*args, **kwargs)
        if type(result) is not np.ndarray or "out" in kwargs:
            return result
        return computed(result, (*args, *kwargs.values()))

    return call


def _ufunc_call(ufunc: Any) -> Function:
    """The commonest calls go straight to the op, which more than pays for the stand-in."""
    general = accepting_lists(ufunc)

    def unary(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            (x,) = args
            if type(x) is Array:
                return UFUNCS[ufunc](x, 3)
            if type(x) not in _SEQUENCES:
                return computed(ufunc(x), ())
        return general(*args, **kwargs)

    return unary if ufunc.nin == 1 and ufunc in UFUNCS else general


def _ufunc_stand_in(ufunc: Any, module: str, name: str) -> StandIn:
    def at(target: Any, indices: Any, /, *values: Any) -> Any:
        return ufunc.at(target, indices, *(map(stacked, values) if wrapping() else values))

    stand_in = StandIn(_ufunc_call(ufunc), ufunc, module, name)
    methods = ("reduce", "accumulate", "reduceat", "outer")
    vars(stand_in).update({each: accepting_lists(getattr(ufunc, each)) for each in methods}, at=at)
    return stand_in


def mirror(
    source: ModuleType, module: str, replacements: Mapping[str, Function] = MappingProxyType({})
) -> dict[str, Any]:
    """The public names of one of NumPy's modules, but for its submodules."""
    names = {}
    for name in vars(source).keys() & set(source.__all__):
        member = vars(source)[name]
        if name in replacements:
            member = StandIn(replacements[name], member, module, name)
        elif isinstance(member, np.ufunc):
            member = _ufunc_stand_in(member, module, name)
        elif hasattr(member, "_implementation") and member not in _TAKE_NO_DATA_LISTS:
            convert = _each_stacked if member in _TAKE_COLLECTIONS else stacked
            member = StandIn(accepting_lists(member, convert), member, module, name)
        if not inspect.ismodule(member):
            names[name] = member
    return names
