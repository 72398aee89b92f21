"""A quicker way to record the most common call: a `Function` of a few small real arrays.

For small arrays, copying everything costs less than working out what is safe to share. Anything
unusual goes on along the general path, from wherever it has got to: user code never runs twice.
"""

from sys import _getframe
from typing import Any

import numpy as np
from numpy import array, ndarray

from workbench.core.array import Array
from workbench.core.modes import pop, push, state
from workbench.core.node import Lost
from workbench.core.op import Value
from workbench.core.sites import user_frame
from workbench.custom.attributes import IMMUTABLE
from workbench.custom.call import CustomCall, Finished, run_forward, whereabouts
from workbench.custom.checks import checked_gradient

SMALL_BYTES = 2048
_DENSE = frozenset({ndarray, np.float32, np.float64})


class SmallCall:
    """The state of such a call. `own` is its `self`, which holds only read-only copies."""

    __slots__ = ("before", "nbytes", "output", "own", "site", "training", "values", "views")

    before: dict[str, Any]
    nbytes: int
    output: Value
    own: Any
    site: Any
    training: bool
    values: list[Value]
    views: list[Value]

    def in_full(self) -> CustomCall:
        """The state that the general path would have made."""
        instance = object.__new__(type(self.own))
        instance.__dict__.update(self.before)
        finished = Finished(self.output, self.own, self.views)
        call = run_forward(instance, self.values, self.training, finished=finished)[1]
        call.site = self.site
        return call

    def backward(self, g: Value, wanted: list[bool]) -> list[Value]:
        own = object.__new__(type(self.own))
        own.__dict__.update(self.own.__dict__)
        g = array(g)
        g.setflags(False)
        push(None, True, self.training)
        try:
            returned = own.backward(g)
            found = returned if type(returned) is tuple else (returned,)
            if len(found) == len(wanted):
                shares: list[Value] = []
                for at, value in enumerate(self.values):
                    share = found[at]
                    if share is None or not wanted[at]:
                        shares.append(None)
                    elif (
                        type(share) in _DENSE
                        and share.dtype is value.dtype
                        and share.shape == value.shape
                    ):
                        shares.append(share.copy())
                    else:
                        break
                else:
                    return shares
            return self._checked(returned, wanted)
        except Exception as error:
            error.add_note(whereabouts(type(own), "backward", self.site))
            raise
        finally:
            pop()

    def _checked(self, returned: Any, wanted: list[bool]) -> list[Value]:
        call = self.in_full()
        found = call.backward(Finished(returned), [], lambda saved, _path: saved.value)
        return [
            None if each is None or not wanted[at] else array(checked_gradient(call, at, each))
            for at, each in enumerate(found)
        ]


def record_small_call(instance: Any, args: tuple[Any, ...]) -> Array | Finished | None:
    """The recorded result; or how far the call got, which is None if forward has not run."""
    recording = state.recording
    if recording is None or recording.library_call is not None:
        return None
    values, views, parents, nbytes = [], [], [], 0
    for each in args:
        if type(each) is not Array or type(each._node) is Lost:
            return None
        value = each._value
        if type(value) not in _DENSE or value.nbytes > SMALL_BYTES or value.dtype.kind == "c":
            return None
        view: Value = array(value)
        view.setflags(False)
        values.append(value)
        views.append(view)
        parents.append(each._node)
        nbytes += value.nbytes
    before = instance.__dict__.copy()
    if not any(parents) or (before and not IMMUTABLE.issuperset(map(type, before.values()))):
        return None

    cls, training = type(instance), state.training
    own = object.__new__(cls)
    own.__dict__.update(before)
    push(None, False, training)
    try:
        returned = own.forward(*views)
    except Exception as error:
        frame = user_frame(_getframe())
        error.add_note(whereabouts(cls, "forward", (frame.f_code, frame.f_lasti)))
        raise
    finally:
        pop()
    if type(returned) not in _DENSE or returned.dtype.kind != "f" or returned.nbytes > SMALL_BYTES:
        return Finished(returned, own, views)

    call = SmallCall()
    call.before, call.own, call.training, call.nbytes = before, own, training, nbytes
    call.values, call.views, call.output = values, views, returned
    if own.__dict__ and not _freeze_attributes(call):
        return Finished(returned, own, views)
    output = returned.copy()
    nbytes += call.nbytes + output.nbytes
    call.site = recording.call.code, 0  # for a view that looks while the node is being added
    node = recording.add(cls._ops[True], output, (*values, call), tuple(parents), nbytes, 4)
    call.site = recording.call.code, node.offset
    return Array.wrap(output, node)


def _freeze_attributes(call: SmallCall) -> bool:
    """Swap the arrays on `self` for read-only copies. False if it holds anything more involved."""
    attributes, inputs = call.own.__dict__, list(map(id, call.views))
    copies: dict[int, Value] = {}
    for value in attributes.values():
        for leaf in value if type(value) is tuple else (value,):
            if id(leaf) in inputs or type(leaf) in IMMUTABLE:
                continue
            if type(leaf) is not ndarray or leaf.nbytes > SMALL_BYTES or leaf.dtype.hasobject:
                return False
            copies[id(leaf)] = leaf.copy()
            copies[id(leaf)].setflags(False)
            call.nbytes += leaf.nbytes
    if copies:
        call.output = copies.get(id(call.output), call.output)
        for name, value in list(attributes.items()):
            if type(value) is tuple:
                attributes[name] = tuple([copies.get(id(leaf), leaf) for leaf in value])
            else:
                attributes[name] = copies.get(id(value), value)
    return True
