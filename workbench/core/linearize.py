"""One recorded call of a function, ready to be differentiated. The transforms are built on it."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core import devices, trees
from workbench.core.array import Array, raw, without_history
from workbench.core.backward import differentiate
from workbench.core.dispatch import as_array, is_differentiable, unrecorded, usable
from workbench.core.modes import Scope, current_trace, state
from workbench.core.node import Leaf, Lost, Node, new_leaf, next_order
from workbench.core.op import Kind, Op, Value
from workbench.core.recording import Recording
from workbench.core.shadows import EXITS, note_exit
from workbench.core.sites import Call, user_frame

Argnums = int | Sequence[int]

# Gives a tracked argument a node of its own. Without it, `grad(lambda y: x * y)(x)` could not
# tell its `y` from the `x` around it.
ARGUMENT = Op(
    "argument",
    lambda x: x,
    lambda g, _out, _x: g,
    kind=Kind.MOVEMENT,
    formulas=("{g}",),
    listed=False,
)


class Linearized:
    """Runs `f` with the arguments at `argnums` tracked.

    If a recording is already on, the call joins it. It is `nested` if its results also depend on
    something tracked outside, and then their gradients must be recorded too.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Argnums,
        has_aux: bool,
        nested: bool | None = None,
    ) -> None:
        self._outer = state.recording
        self._start = next_order()
        self._leaves = trees.leaves((*args, kwargs))
        self._given = [each for each in self._leaves if isinstance(each, Array)]
        self._single = not isinstance(argnums, Sequence)
        positions = [
            _position(each, args)
            for each in (argnums if isinstance(argnums, Sequence) else [argnums])
        ]
        args = list(args)
        with Scope(self._outer or Recording(private=True)):
            if state.monitor is not None and self._outer is None:
                state.monitor.entering(None)
            for position in dict.fromkeys(positions):
                args[position] = trees.map_leaves(self._input, args[position])
            # Handles of our own, which `f` cannot rebind by writing to its arguments.
            self.arguments = trees.map_leaves(_handle, tuple([args[at] for at in positions]))
            output = f(*args, **kwargs)
            if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
                raise TypeError("With has_aux=True the function must return a pair (value, aux).")
            value = output[0] if has_aux else output
            self.aux: Any = output[1] if has_aux else None
            self.value = trees.map_leaves(_handle, value)
        self.inputs: list[Array] = trees.leaves(self.arguments)
        self.outputs: list[Array] = trees.leaves(self.value)
        if nested is None:
            nested = self._outer is not None and self._reaches_outside((self.value, self.aux))
        self.nested = nested

    def _input(self, data: Any) -> Array:
        if self._outer and isinstance(data, Array) and any(usable((data._node,), self._outer)):
            return ARGUMENT(data)  # type: ignore[no-any-return]
        note_exit(EXITS["call"], data)  # a replay cannot follow a value into a new leaf
        value = raw(data if isinstance(data, Array) else as_array(data).copy(order="K"))
        if not is_differentiable(value):
            value = value.astype(np.float64)
        if devices.default.device and not isinstance(data, Array) and not devices.on_gpu(value):
            value = devices.move(value, devices.default.device)
        if np.isscalar(data):
            value = value[()]  # immutable, like the number that it stands for
        frame = user_frame(sys._getframe())
        return Array.wrap(value, new_leaf(value, Call(frame.f_code), frame.f_lasti))

    def _reaches_outside(self, results: Any) -> bool:
        unseen = [each._node for each in trees.leaves(results) if isinstance(each, Array)]
        seen: set[Node] = set()
        while unseen:
            node = unseen.pop()
            if node is None or node in seen or type(node) is Lost:
                continue
            if node.order < self._start or (type(node) is Leaf and node.variable is not None):
                return True
            seen.add(node)
            unseen.extend(node.parents)
        return False

    def pull(self, heads: dict[int, Value], last: bool = False, only: Any = None) -> list[Value]:
        """The gradient of each input, given head gradients for the outputs at some positions.

        `last` says that the graph will not be needed again. `only` is the one entry of the head
        that counts, so that an infinite derivative of another cannot spoil it.
        """
        recording = state.recording
        pairs = [
            (self.outputs[position], head)
            for position, head in heads.items()
            if self._outer is not None or type(self.outputs[position]._node) is not Lost
        ]
        tracked = recording is not None and (
            self.nested or any(isinstance(head, Array) and head._node for head in heads.values())
        )
        for output, _head in () if tracked else pairs:
            note_exit(EXITS["call"], output)  # nor into a gradient that is not recorded
        free = last and not self.nested and not tracked
        return differentiate(pairs, self.inputs, tracked=tracked, free=free, only=only)

    def like_arguments(self, leaves: list[Any]) -> Any:
        rebuilt = trees.rebuild(self.arguments, leaves)
        return rebuilt[0] if self._single else rebuilt

    def export(self, results: Any, also_given: Sequence[Any] = ()) -> Any:
        """Results as the caller gets them: tracked, constant, or plain if plain came in."""
        extra = [each for each in also_given if isinstance(each, Array)]
        if state.recording is not None and (self.nested or any(each._node for each in extra)):
            return results
        given = self._given + extra
        lost = None if state.recording else unrecorded([each._node for each in given])

        def exported(result: Any) -> Any:
            if not isinstance(result, Array):
                return result
            value = result._value
            if given or current_trace():
                value = without_history(value) if state.paused else value
                value = value if given or value.ndim else value[()]  # as a plain result would be
                return Array.wrap(value, lost if is_differentiable(value) else None)
            return devices.exported(value if value.shape else value[()], self._leaves)

        return trees.map_leaves(exported, results)


def _position(argnum: Any, args: Sequence[Any]) -> int:
    position = operator.index(argnum)
    if not -len(args) <= position < len(args):
        raise TypeError(
            f"argnums asks for argument {position}, but the call has {len(args)} positional ones."
        )
    return position % len(args)


def _handle(data: Any) -> Array:
    """A new handle with the same value and history."""
    array = as_array(data)
    if isinstance(array, Array):
        return Array.wrap(array._value, array._node)
    return Array.wrap(array.copy() if array.shape else array[()])
