"""The raw array of a trace: a real value, with the symbol that stands for it in the graph.

To the rest of the library it is one more kind of device array. So tapes, views, writes and the
backward engine run on it unchanged, and whatever they compute ends up in the graph.
"""

import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core.array import Array
from workbench.core.errors import TraceError
from workbench.core.modes import state
from workbench.core.op import Value
from workbench.core.trees import leaves, map_leaves
from workbench.graph.ir import Spec, Symbol

if TYPE_CHECKING:
    from workbench.graph.trace import Trace

BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Traced:
    __slots__ = ("concrete", "is_static", "stays_put", "symbol", "trace")

    def __init__(self, trace: "Trace", symbol: Symbol, concrete: Value, is_static: bool) -> None:
        self.trace = trace
        self.symbol = symbol
        self.concrete = concrete
        self.is_static = is_static  # made from constants alone, so the same at every call
        self.stays_put = False  # known to be a `wb.Array` in eager code too, and so never uploaded

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.generic)` still tells scalars, which are immutable."""
        return self.concrete.__class__ if isinstance(self.concrete, np.generic) else Traced

    @property
    def layout(self) -> Value:
        """The real value, for code that reads only its shape. The graph then relies on that."""
        if not self.symbol.spec.is_known:
            self.symbol.assumed = Spec.of(self.concrete)
        return self.concrete

    shape = property(lambda self: self.layout.shape)
    size = property(lambda self: self.layout.size)
    strides = property(lambda self: self.layout.strides)
    flags = property(lambda self: self.layout.flags)
    dtype = property(lambda self: self.concrete.dtype)
    ndim = property(lambda self: self.concrete.ndim)
    nbytes = property(lambda self: self.concrete.nbytes)
    base = property(lambda self: self.concrete.base)

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Any:
        return (_as_arrays(operator.getitem, (self, row), {}) for row in range(len(self)))

    def _value_for(self, attempt: str, way_out: str) -> Value:
        if self.is_static or _is_just_its_value(self):
            return self.concrete
        refusal = _outermost(self.trace).refusal = TraceError(
            f"{attempt} needs the value of an array that is being traced, and a cached function "
            f"would keep the first call's. {way_out}"
        )
        raise refusal

    def _as_number(self) -> Value:
        return self._value_for(
            "Converting to a Python number",
            "Use NumPy's functions on the array itself, or return it and convert it outside. Pass "
            "sizes and slice bounds as Python ints, and use wb.while_loop to loop on data.",
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        value = self._value_for(
            "Converting to a plain NumPy array",
            "Use `from workbench import numpy as np`, make buffers and lookup tables with "
            "wb.array(...), and wrap calls to other libraries in a wb.Function.",
        )
        return np.asarray(value, dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        way_out = "Use wb.cond(pred, then_func, else_func), wb.while_loop or np.where."
        return bool(self._value_for("A Python `if` or `while`", way_out))

    def __format__(self, specification: str) -> str:
        if not self.is_static:
            self.trace.give_up("it prints or formats an array")
        return format(self.concrete, specification)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Traced({self.symbol.spec})"

    def __hash__(self) -> int:
        return hash(self._as_number())

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __setitem__(self, index: Any, value: Value) -> None:
        self._change(operator.setitem, index, value)

    def _change(self, write: Callable[..., None], *args: Any) -> None:
        """A write in place, which the graph sees as a new symbol."""
        handle = Array.wrap(Traced(self.trace, self.symbol, self.concrete, self.is_static))
        args = map_leaves(_wrapped, args)
        try:
            self.concrete = None  # so that the write may see that nobody else has the buffer
            write(handle, *args)
        finally:
            self.concrete = concrete(handle._value)
        changed = handle._value
        if type(changed) is Traced:
            self.symbol, self.is_static = changed.symbol, changed.is_static

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at" and inputs[0] is self:
            return self._change(ufunc.at, *inputs[1:])
        return _as_arrays(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.arange:  # called with `like=`
            return function(*args, **kwargs)
        return _as_arrays(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """The other methods and attributes are those of `wb.Array`."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not callable(getattr(np.ndarray, name)):
            return _as_arrays(operator.attrgetter(name), (self,), {})
        return lambda *args, **kwargs: _as_arrays(
            lambda x, *rest, **options: getattr(x, name)(*rest, **options), (self, *args), kwargs
        )


def concrete(value: Value) -> Value:
    return value.concrete if type(value) is Traced else value


def _outermost(trace: Any) -> Any:
    return trace if trace.parent is None else _outermost(trace.parent)


def _is_just_its_value(value: Traced) -> bool:
    """It has outlived its trace, or another thread is reading a variable that the trace updated."""
    here = threading.get_ident()
    return not value.trace.is_open or getattr(_outermost(value.trace), "thread", here) != here


def _wrapped(value: Value) -> Value:
    if type(value) is not Traced:
        return value
    if _is_just_its_value(value):
        return value.concrete
    if state.trace is None:
        raise TraceError(
            "An array that is being traced was used inside a custom function. Pass it to the "
            "custom function as an argument."
        )
    return Array.wrap(value)


def _as_arrays(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Run a NumPy call on raw traced arrays as that call on `wb.Array` constants."""
    keep_handles = any(isinstance(each, Array) for each in leaves((args, kwargs)))
    args, kwargs = map_leaves(_wrapped, (args, kwargs))
    result = function(*args, **kwargs)
    if keep_handles or state.trace is None:
        return result
    return map_leaves(lambda x: x._seen() if isinstance(x, Array) else x, result)


def _forwarding(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: _as_arrays(function, args[::-1] if reflected else args, {})


def _exit(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self._as_number(), *args)


for _name in (*BINARY, *COMPARISONS, "neg", "pos", "abs", "invert", "getitem"):
    setattr(Traced, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
for _name in BINARY:
    setattr(Traced, f"__r{_name}__", _forwarding(getattr(operator, f"__{_name}__"), True))
_EXITS: dict[str, Callable[..., Any]] = {
    "__float__": float,
    "__int__": int,
    "__complex__": complex,
    "__round__": round,
    "item": lambda value, *index: value.item(*index),
    "tolist": lambda value: value.tolist(),
    "__reduce_ex__": lambda value, protocol: value.__reduce_ex__(protocol),
}
for _name, _convert in _EXITS.items():
    setattr(Traced, _name, _exit(_convert))
# NumPy tries every index as an integer first, and must be told that an array is none.
Traced.__index__ = lambda self: operator.index(  # type: ignore[attr-defined]
    self._as_number() if self.ndim == 0 and self.dtype.kind in "iu" else self.concrete
)
