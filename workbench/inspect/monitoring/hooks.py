"""Hooks on a cached function. While it is watched it runs op by op, so that nothing is hidden."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.modes import attached_hooks
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.trees import leaves, map_leaves
from workbench.inspect.monitoring.events import Event, Origin
from workbench.inspect.monitoring.listener import Callback, Listener, checked
from workbench.inspect.monitoring.observer import Observer

if TYPE_CHECKING:
    from workbench.cached.op import CachedOp


class Hook:
    """The handle that `register_op_hook` returns."""

    def __init__(self, op: "CachedOp", callback: Callback, monitor_all: bool) -> None:
        self._callback, self.monitor_all = callback, monitor_all
        self._op = weakref.ref(op)
        attached_hooks.add(id(self))
        self._detach = weakref.finalize(self, attached_hooks.discard, id(self))

    def tell(self, event: Event) -> None:
        if self._detach.alive:
            self._callback(event)

    def remove(self) -> None:
        """Stop all its events, also those of calls that await their backward pass."""
        self._detach()
        if (op := self._op()) is not None:
            op.hooks = [each for each in op.hooks if each is not self]


class _HookedCall(Listener):
    follows_its_nodes = True

    def variable(self, _leaf: Node, _origin: Origin, _g: Value) -> None:
        """A variable is no op of the function."""


def hook_on(op: "CachedOp", callback: Callback, monitor_all: bool = False) -> Hook:
    hook = Hook(op, checked(callback), monitor_all)
    op.hooks = [*op.hooks, hook]
    return hook


def call_watched(op: "CachedOp", args: Any, kwargs: Any) -> Any:
    observer = Observer.of_thread()
    heard = [each.owner for each in observer.listeners]  # as in a recursive call
    hooks = [hook for hook in op.hooks if hook not in heard]
    lifted = _Lifted()
    op._last_saved = None  # or `marks` would go on showing an earlier call
    for hook in hooks:
        observer.add(_HookedCall(hook.tell, hook.monitor_all), owner=hook)
    try:
        result = op.call_eagerly(*lifted.lift((args, kwargs)))
    finally:
        for hook in hooks:
            observer.remove(owner=hook)
        observer.settle()
        lifted.write_back()
    return op._exported(result, (args, kwargs))


class _Lifted:
    """Plain arguments as `wb.Array`s, as tracing makes them. NumPy alone would fire no events."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[Value, Value, Array]] = {}  # original, copy, handle
        self._containers: list[tuple[Any, Any, list[Any]]] = []  # original, copy, its leaves

    def lift(self, data: Any) -> Any:
        if _is_plain(data):
            if id(data) not in self._arrays:
                copy = devices.adopt(data).copy("K")  # holding it makes any write replace it
                self._arrays[id(data)] = data, copy, Array.wrap(copy)
            return self._arrays[id(data)][2]
        if not isinstance(data, tuple | list | dict) or not any(map(_is_plain, leaves(data))):
            return data
        if type(data) is tuple:
            return tuple(map(self.lift, data))
        if type(data) is list:
            lifted: Any = list(map(self.lift, data))
        elif type(data) is dict:
            lifted = {key: self.lift(item) for key, item in data.items()}
        else:
            return map_leaves(self.lift, data)
        self._containers.append((data, lifted, leaves(lifted)))
        return lifted

    def write_back(self) -> None:
        """Do to the caller's arrays, lists and dicts what the function did to their copies."""
        originals = {}
        for original, copy, handle in self._arrays.values():
            originals[id(handle)] = original
            if handle._value is not copy:
                value = handle._exit("Writing into a plain argument", "Pass a wb.array.")
                np.copyto(devices.adopt(original), value)
        for original, lifted, before in self._containers:
            if list(map(id, leaves(lifted))) != list(map(id, before)):
                changed = map_leaves(lambda leaf: originals.get(id(leaf), leaf), lifted)
                original.clear()
                (original.update if type(original) is dict else original.extend)(changed)


def _is_plain(data: Any) -> bool:
    if isinstance(data, Array):
        return False
    return (type(data) is np.ndarray or devices.on_gpu(data)) and data.dtype.kind in "biufc"
