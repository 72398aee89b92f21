"""NumPy's dispatch protocols: how `np.tanh(x)` and `np.sum(x)` find their way to ops."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, lost_history, raw
from workbench.core.dispatch import as_array, graph_device, observed, one_device, unrecorded
from workbench.core.errors import UnsupportedError
from workbench.core.gpu import runtime
from workbench.core.modes import active_traces, current_trace, state
from workbench.core.node import Lost
from workbench.core.numpy_calls import LAYOUT_ONLY, numpy_call
from workbench.core.op import Op, Value
from workbench.core.sites import LibraryCall
from workbench.core.trees import leaves, map_leaves
from workbench.core.views import new_view
from workbench.core.writes import overwrite

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's functions and their implementations here.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# Each ufunc's plain call, as `call(*inputs, depth)`, and its methods, keyed by (ufunc, "reduce").
UFUNCS: dict[Any, Callable[..., Any]] = {}
# Functions that declare more ufuncs once their library has been imported by the user.
LATE_UFUNCS: list[Callable[[], None]] = []


def _call_as_one(name: str, function: Any, args: Any, kwargs: Any, depth: int) -> Any:
    """`depth` is a guess at how far up the stack the user's frame is."""
    if active_traces and (monitor := state.monitor) and monitor.is_listening:
        return monitor.as_one(name, (args, kwargs), _call_as_one, name, function, args, kwargs, 1)
    recording = state.recording
    if recording is None or recording.library_call is not None:
        return function(*args, **kwargs)
    group = LibraryCall()
    group.caller, recording.library_offset = recording.site(depth)
    group.name, group.outputs = name, ()
    try:
        recording.library_call = group
        result = function(*args, **kwargs)
    finally:
        recording.library_call = None
    if isinstance(result, Array):
        if result._node is not None:
            group.outputs = (result._node.order,)
    else:
        nodes = [getattr(each, "_node", None) for each in leaves(result)]
        group.outputs = tuple([getattr(node, "order", -1) for node in nodes])
    if recording.log.watchers:
        recording.log.notify("op")
    return result


def one_call(function: Function, name: str | None = None) -> Function:
    """Make the ops that `function` records show as the one call that the user made."""
    shown = name or function.__name__

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_as_one(shown, function, args, kwargs, 2)

    return call  # type: ignore[return-value]


def implements(*numpy_functions: Any) -> Callable[[Function], Function]:
    """Declare a function to be what NumPy's functions, or ufuncs, do for `wb.Array`s.

    It takes NumPy's parameters under NumPy's names, but for `out`, which is handled here. For an
    option that it cannot differentiate, it raises NotImplementedError with the option's name.
    """

    def declare(function: Function) -> Function:
        for numpy_function in numpy_functions:
            if isinstance(numpy_function, np.ufunc):
                call = one_call(function, numpy_function.__name__)
                UFUNCS[numpy_function] = lambda *args, call=call: call(*args[:-1])
            else:
                FUNCTIONS[numpy_function] = function
        return function

    return declare


def array_function(
    _self: Array, function: Any, _types: Any, args: Any, kwargs: Any, depth: int = 2
) -> Any:
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        return call_numpy(function, args, kwargs)
    out = kwargs.pop("out", None) if kwargs else None
    if len(args) > 2 and (names := _parameters_from_out(function, len(args))):
        out, *later = args[-len(names) :]
        args, kwargs = args[: -len(names)], dict(zip(names[1:], later, strict=True), **kwargs)
    try:
        result = _call_as_one(function.__name__, implementation, args, kwargs, depth)
    except NotImplementedError as option:
        result = call_numpy(function, args, kwargs, f" with {option}")
    except TypeError:
        mismatch = _signature_mismatch(implementation, args, kwargs)
        if mismatch is None:
            raise
        result = call_numpy(function, args, kwargs, f" with these arguments ({mismatch})")
    return result if out is None else store(out, result)


@functools.cache
def _parameters_from_out(function: Any, count: int) -> tuple[str, ...]:
    """Of the first `count` parameters of a NumPy function, `out` and those after it."""
    parameters = list(inspect.signature(function).parameters.values())[:count]
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return tuple(names[names.index("out") :]) if "out" in names else ()


def _signature_mismatch(function: Callable[..., Any], args: Any, kwargs: Any) -> str | None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def array_ufunc(_self: Array, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if not kwargs and method == "__call__" and (call := UFUNCS.get(ufunc)):
        if len(inputs) == 1:
            return call(inputs[0], 3)  # Python runs calls without `*` much faster
        return call(inputs[0], inputs[1], 3) if len(inputs) == 2 else call(*inputs, 3)
    return _ufunc_with_options(ufunc, method, inputs, kwargs)


def _ufunc_with_options(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    if ufunc not in UFUNCS:
        for declare in LATE_UFUNCS:
            declare()
    outs = options.pop("out", ())
    casting = options.get("casting", "same_kind")
    where = options.pop("where", True) if method == "__call__" else True
    if not any(isinstance(each, Array) for each in inputs):
        first = devices.move(as_array(inputs[0]).copy(), one_device((*outs, where)) or "cpu")
        inputs = (Array.wrap(first), *inputs[1:])  # only `out` is ours

    if method == "outer" and ufunc.nin == 2:
        first, second = map(as_array, inputs)
        result = ufunc(first[(...,) + (None,) * second.ndim], second, **options)
    elif method == "__call__" and ufunc in UFUNCS and options.keys() <= {"dtype", "casting"}:
        if options.get("dtype") is not None and ufunc.types[-1][-1] != "?":
            inputs = [as_array(each).astype(options["dtype"], casting=casting) for each in inputs]
        # What `where` leaves out is computed too, so its warnings mean nothing.
        with np.errstate(all=None if where is True else "ignore"):
            result = UFUNCS[ufunc](*inputs, 2)
    elif (call := UFUNCS.get((ufunc, method))) and not _signature_mismatch(call, inputs, options):
        result = call(*inputs, **options)
    elif method == "at":
        # It pays no heed to a read-only flag, so it gets a copy.
        on_a_copy = functools.partial(at_on_a_copy, ufunc)
        on_a_copy.__name__ = f"{ufunc.__name__}.at"  # type: ignore[attr-defined]
        store(inputs[0], call_numpy(on_a_copy, inputs, options))
        return None
    else:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = call_numpy(function, inputs, options, f" with {[*options]}" if options else "")

    if not outs:
        return result if where is True else np.where(where, result, np.zeros_like(result))
    stored = []
    for out, each in zip(outs, result if ufunc.nout > 1 else (result,), strict=True):
        if out is not None and method == "__call__" and each.shape != out.shape:
            each = np.broadcast_to(each, np.broadcast_shapes(each.shape, out.shape))
        if out is not None and where is not True:
            each = np.where(where, each, out)
        stored.append(each if out is None else store(out, each, casting))
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def at_on_a_copy(ufunc: Any, target: Value, *rest: Any) -> Value:
    target = target.copy()
    ufunc.at(target, *rest)
    return target


def store(out: Value, result: Value, casting: Any = "same_kind") -> Value:
    """Put a result in the `out` array that the user gave."""
    if isinstance(out, Array):
        overwrite(out, result, casting)
        return out
    if isinstance(result, Array):
        result = result._exit(
            "Writing into a plain NumPy array, as `plain += x` and `out=plain` do,",
            "Write `total = total + x`, or make the buffer with wb.array(...) or "
            "`from workbench import numpy as np`.",
        )
    np.copyto(
        devices.adopt(out),
        result if devices.on_gpu(result) else np.asarray(result),
        casting=casting,
    )
    return out


def call_numpy(function: Any, args: Any, kwargs: Any, option: str = "", flat: bool = False) -> Any:
    """Run a NumPy function that has no rule, which is right as long as no gradient is at stake.

    That is so if its result is not a float, or if it is `flat`: independent of the values.
    """
    arrays = [each for each in leaves((args, kwargs)) if isinstance(each, Array)]
    parents = [] if flat else [each._node for each in arrays]
    if not arrays:  # hidden in a container that we do not look into
        function = getattr(function, "_implementation", function)
    if trace := current_trace():
        graph_device(arrays)
        plain_args, plain_kwargs = (), {}
        result = trace.call_numpy(function, args, kwargs, flat)
    else:
        if runtime.in_use:
            one_device(arrays)
        plain_args, plain_kwargs = map_leaves(_read_only, (args, kwargs))
        result = function(*plain_args, **plain_kwargs)

    recording = state.recording
    at_stake = result is None or any(map(_is_float, leaves(result)))
    if at_stake and recording is not None:
        for parent in filter(None, parents):
            if type(parent) is not Lost:
                raise UnsupportedError(
                    f"workbench cannot differentiate {_name(function)}{option}. Build it from the "
                    "functions in docs/functions.md, or give it a gradient with wb.Function. If "
                    "no gradient should pass through it, call it on x.detach()."
                )
            if not recording.private:
                raise lost_history(parent)
    history = unrecorded(parents) if recording is None else None
    inputs = [each for each in leaves((plain_args, plain_kwargs)) if hasattr(each, "strides")]

    def wrap(value: Any) -> Any:
        if getattr(getattr(value, "dtype", None), "kind", "O") not in "biufc" or not hasattr(
            value, "ndim"
        ):
            return value
        node = history if _is_float(value) else None
        if value.ndim and any(np.may_share_memory(value, each) for each in inputs):
            if value is result and args and args[0] is arrays[0] and len(arrays) == 1:
                rest = functools.partial(_call_on, function, plain_args[1:], plain_kwargs)
                op = _ViewWithNoRule(
                    _name(function), rest, _no_rule, view="read-only", listed=False
                )
                return new_view(arrays[0], op, (), value, node)
            value = value.copy()
        return Array.wrap(value, node)

    if not arrays:
        return result
    wrapped = map_leaves(wrap, result)
    if flat or function in LAYOUT_ONLY:
        return wrapped
    return observed(numpy_call(function), (), (args, kwargs), wrapped)


class _ViewWithNoRule(Op):
    __slots__ = ()


def _call_on(function: Any, args: Any, kwargs: Any, first: Value) -> Value:
    return function(first, *args, **kwargs)


def _no_rule(_g: Value, _out: Value, _x: Value) -> Value:
    raise UnsupportedError(
        "A view that workbench cannot differentiate was taken of an array that later received "
        "tracked values. Index the array instead."
    )


def _read_only(value: Any) -> Any:
    """Raw values that a function which works in place cannot change behind our back."""
    if isinstance(value, Array) and type(value._value) is np.ndarray:
        return devices.host_view(value._value)
    return raw(value)


def _is_float(value: Any) -> bool:
    if hasattr(value, "dtype") and isinstance(value.dtype, np.dtype):
        return value.dtype.kind in "fcO"
    return not isinstance(value, int | str | np.dtype | type)


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    module = getattr(function, "__module__", "").replace("functools", "np")
    return f"{module.replace('numpy', 'np')}.{function.__name__}" if module else function.__name__
