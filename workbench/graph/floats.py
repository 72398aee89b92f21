"""A Python float argument during a trace.

It is an input of the graph, so a new value needs no new trace. If Python code does need its
value, it gets it, and the trace is then good for that value alone.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.modes import state
from workbench.core.op import Op, Value
from workbench.core.trees import leaves, map_leaves
from workbench.graph.traced import COMPARISONS, Traced

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


def _python_arithmetic(a: Value, b: Value, name: str) -> Value:
    """Python's own, which raises where NumPy's would give infinity."""
    if name not in _ARITHMETIC:
        raise ValueError(f"Unknown operator {name!r}.")
    result = getattr(operator, name)(np.asarray(a).item(), np.asarray(b).item())
    if isinstance(result, complex):
        raise ValueError(f"{a} ** {b} is complex. Pass a complex argument to allow that.")
    return np.float64(result)


FLOAT_ARITHMETIC = Op("float_arithmetic", _python_arithmetic, None, None, listed=False)


class TracedFloat:
    __slots__ = ("_pinned", "sources", "traced")

    __array_priority__ = 100

    def __init__(self, traced: Traced, sources: frozenset[int], pinned: set[int]) -> None:
        self.traced = traced
        self.sources = sources  # the positions of the inputs that it was computed from
        self._pinned = pinned  # the inputs whose values the trace has come to depend on

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        self._pinned |= self.sources
        return float(self.traced.concrete)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(name)
        return getattr(float(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(float(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    def __neg__(self) -> Any:
        return self._compute("mul", self, -1.0)

    def __pos__(self) -> Any:
        return self

    def _compute(self, name: str, a: Any, b: Any) -> Any:
        function, trace = getattr(operator, name), state.trace
        other = b if a is self else a
        if trace is not None and self.traced.trace.is_open:
            if isinstance(other, Array):
                return NotImplemented
            if type(other) is Traced or isinstance(other, (np.ndarray, np.number)):
                result = function(*[Array.wrap(trace.lift(x)) if x is other else x for x in (a, b)])
                return result._value if type(other) is Traced else result
            numbers = [x.traced.concrete.item() if type(x) is TracedFloat else x for x in (a, b)]
            if type(other) in (int, float, bool, TracedFloat) and _gives_a_float(function, numbers):
                operands = [x.traced if type(x) is TracedFloat else x for x in (a, b)]
                sources = self.sources | getattr(other, "sources", frozenset())
                result = trace.run(FLOAT_ARITHMETIC, operands, (name,))
                return TracedFloat(result, sources, self._pinned)
        return function(pinned(a), pinned(b))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Array) for each in inputs):
            return NotImplemented
        trace = state.trace
        if trace is None or not self.traced.trace.is_open or options or method != "__call__":
            return getattr(ufunc, method)(*map(pinned, inputs), **options)
        is_array = [type(x) is Traced or isinstance(x, (np.ndarray, np.generic)) for x in inputs]
        if not any(is_array):
            return ufunc(*[Array.wrap(x.traced) if x is self else x for x in inputs])
        pairs = zip(inputs, is_array, strict=True)
        return ufunc(*[Array.wrap(trace.lift(x)) if array else x for x, array in pairs])

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.result_type:
            return function(*[1.0 if type(each) is TracedFloat else each for each in args])
        if function in (np.shape, np.ndim, np.size):
            return function(1.0)
        if any(isinstance(each, Array) for each in leaves((args, kwargs))):
            return NotImplemented
        args, kwargs = map_leaves(pinned, (args, kwargs))
        return function(*args, **kwargs)


def _gives_a_float(function: Callable[..., Any], numbers: list[Any]) -> bool:
    try:
        return type(function(*numbers)) is float
    except ArithmeticError:  # it is raised again for the pinned value, which the code may handle
        return False


def pinned(value: Any) -> Any:
    """A traced float as a real one. Anything else as it is."""
    return float(value) if type(value) is TracedFloat else value


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(pinned, args))


for _name in _ARITHMETIC:
    setattr(TracedFloat, f"__{_name}__", lambda x, y, name=_name: x._compute(name, x, y))
    setattr(TracedFloat, f"__r{_name}__", lambda y, x, name=_name: y._compute(name, x, y))


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    by_value = _by_value(function)
    return lambda x, y: NotImplemented if isinstance(y, Array) else by_value(x, y)


for _name in COMPARISONS:
    setattr(TracedFloat, f"__{_name}__", _comparison(getattr(operator, _name)))
_NEED_THE_VALUE: tuple[Any, ...] = (
    *(abs, bool, complex, divmod, format, hash, int, repr, round, str),
    *(math.ceil, math.floor, math.trunc),
)
for _function in _NEED_THE_VALUE:
    setattr(TracedFloat, f"__{_function.__name__}__", _by_value(_function))
