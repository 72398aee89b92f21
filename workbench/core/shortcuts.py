"""`apply`, specialised for the one- and two-operand ops that make up most of a program.

On small arrays these few lines are the whole cost of recording. Anything unusual, errors
included, goes to `apply`.
"""

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from workbench.core.array import Array
from workbench.core.dispatch import SCALARS, apply, unrecorded
from workbench.core.modes import state
from workbench.core.node import Lost
from workbench.core.op import Kind, Op, Value
from workbench.core.versions import snapshot
from workbench.core.views import View

# In both functions `depth` counts the frames from `Recording.add` up to the user's.


def unary(op: Op) -> Callable[..., Value]:
    forward, flat = op.forward, not any(op.rules)

    def call(a: Array, depth: int = 2) -> Value:
        x = a._value
        parent = None if flat else a._node
        recording = state.recording
        if type(parent) is Lost and recording is not None:
            return apply(op, (a,))
        result = Array()
        value = result._value = forward(x)
        result._storage = None
        if parent is None:
            result._node = None
        elif recording is None:
            result._node = unrecorded((parent,))
        else:
            result._node = recording.add(op, value, (x,), (parent,), 3 * value.nbytes, depth)
        return result

    return call


def binary(
    op: Op,
    forward: Callable[[Value, Value], Value],
    general: Callable[[Op, tuple[Any, ...]], Value] = apply,
) -> Callable[..., Value]:
    """`forward` is the op's own, or the Python operator that NumPy runs in its place."""
    elementwise = op.kind is Kind.ELEMENTWISE
    flat = not any(op.rules)  # such as a comparison
    first_is_read, second_is_read = (False, False) if flat else (op.reads[1][0], op.reads[0][1])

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
        elif recording is None:
            result._node = unrecorded((p, q))
        elif type(p) is Lost or type(q) is Lost:
            return general(op, (a, b))
        else:
            if first is ndarray and (first_is_read or recording.log.open):
                x = snapshot(x)
            elif second is ndarray and (second_is_read or recording.log.open):
                y = snapshot(y)
            nbytes = 3 * value.nbytes if elementwise else value.nbytes + x.nbytes + y.nbytes
            result._node = recording.add(op, value, (x, y), (p, q), nbytes, depth)
        return result

    return call
