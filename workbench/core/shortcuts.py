"""`apply`, specialised for the one- and two-operand ops that make up most of a program.

On small arrays these few lines are the whole cost of recording. Anything unusual, errors
included, goes to `apply`.
"""

from collections.abc import Callable
from functools import lru_cache
from math import copysign
from typing import Any

import numpy as np
from numpy import ndarray

from workbench.core.array import Array
from workbench.core.dispatch import SCALARS, apply, finish, observed, unrecorded
from workbench.core.gpu.runtime import in_use as gpus_in_use
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost
from workbench.core.op import Kind, Op, Value
from workbench.core.versions import snapshot
from workbench.core.views import View, take_view

_NUMBERS = frozenset({int, float})
_FLOATS = frozenset({ndarray, np.float32, np.float64})
_FLOAT_DTYPES = frozenset({np.dtype(np.float32), np.dtype(np.float64)})

# Below, `depth` counts the frames from `Recording.add` up to the user's.


def unary(op: Op) -> Callable[..., Value]:
    forward, flat = op.forward, not any(op.rules)

    def call(a: Array, depth: int = 2) -> Value:
        x = a._value
        parent = None if flat else a._node
        recording = state.recording
        if active_traces or (type(parent) is Lost and recording is not None):
            return apply(op, (a,))
        result = Array()
        value = result._value = forward(x)
        result._storage = None
        if parent is None or recording is None:
            result._node = parent and unrecorded((parent,))
            return observed(op, (a,), (), result)
        result._node = recording.add(op, value, (x,), (parent,), 3 * value.nbytes, depth)
        return result

    return call


def _dispatch(op: Op, args: tuple[Any, ...]) -> Value:
    """What calling an op does. Most that get here have one operand and some parameters."""
    array = args[0] if len(op.rules) == 1 and op.rules[0] else None
    if not isinstance(array, Array):
        return apply(op, args)
    if op.view:
        return take_view(op, array, args[1:])
    parent, recording = array._node, state.recording
    if recording is None or parent is None or type(parent) is Lost or active_traces:
        return apply(op, args)
    raw_args = (array._value, *args[1:])
    value = op.forward(*raw_args)
    if type(value) not in _FLOATS or value.dtype.kind != "f":
        return finish(op, (array,), raw_args[:1], args[1:], value)
    nbytes = value.nbytes + raw_args[0].nbytes
    return Array.wrap(value, recording.add(op, value, raw_args, (parent,), nbytes))


Op.dispatch = _dispatch


@lru_cache(maxsize=256)
def as_zero_dimensional(number: float, dtype: Any) -> Value:
    """NumPy takes longer to convert a Python number than to multiply a few dozen entries by it."""
    return np.array(number, dtype)


def _needs_a_move(a: Any, x: Value, b: Any, y: Value) -> bool:
    """Whether two operands are on different devices. Plain numbers go with any."""
    return type(a) not in SCALARS and type(b) not in SCALARS and x.device != y.device


def binary(
    op: Op,
    forward: Callable[[Value, Value], Value],
    general: Callable[[Op, tuple[Any, ...]], Value] = apply,
) -> Callable[..., Value]:
    """`forward` is the op's own, or the Python operator that NumPy runs in its place."""
    elementwise = op.kind is Kind.ELEMENTWISE
    converts_numbers = elementwise and "power" not in op.name  # whose rules look at the number
    flat = not any(op.rules)  # such as a comparison
    first_is_read, second_is_read = (0, 0) if flat else (op.reads[1] & 1, op.reads[0] & 2)

    def call(a: Any, b: Any, depth: int = 2) -> Value:
        first = type(a)
        if first is Array or first is View:
            x = a._value
            p = a._node
        elif first in SCALARS or (first is ndarray and not a.dtype.hasobject):
            x = a
            p = None
        else:
            return general(op, (a, b))
        second = type(b)
        if second is Array or second is View:
            y = b._value
            q = b._node
        elif second in SCALARS or (second is ndarray and not b.dtype.hasobject):
            y = b
            q = None
        else:
            return general(op, (a, b))
        if active_traces or (gpus_in_use and _needs_a_move(a, x, b, y)):
            return general(op, (a, b))

        if converts_numbers:
            # Not -0.0, which the cache could not tell from 0.0.
            if second in _NUMBERS:
                if type(x) is ndarray and (b or copysign(1, b) > 0) and x.dtype in _FLOAT_DTYPES:
                    y = as_zero_dimensional(b, x.dtype)
            elif (
                first in _NUMBERS
                and type(y) is ndarray
                and (a or copysign(1, a) > 0)
                and y.dtype in _FLOAT_DTYPES
            ):
                x = as_zero_dimensional(a, y.dtype)
        try:
            value = forward(x, y)
        except (TypeError, ValueError):
            value = None
        if value is None:
            return general(op, (a, b))

        result = Array()
        result._value = value
        result._storage = None
        recording = state.recording
        if flat or (p is None and q is None):
            result._node = None
            return observed(op, (a, b), (), result)
        if recording is None:
            result._node = unrecorded((p, q))
            return observed(op, (a, b), (), result)
        if type(p) is Lost or type(q) is Lost:
            return general(op, (a, b))
        if first is ndarray and (first_is_read or recording.log.open):
            x = snapshot(x)
        elif second is ndarray and (second_is_read or recording.log.open):
            y = snapshot(y)
        nbytes = 3 * value.nbytes if elementwise else value.nbytes + x.nbytes + y.nbytes
        result._node = recording.add(op, value, (x, y), (p, q), nbytes, depth)
        return result

    return call
