"""Splitting a call's arguments into the inputs of a graph and the key of a cache entry."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.node import Lost
from workbench.core.op import Value
from workbench.core.versions import snapshot
from workbench.core.views import View

_BY_VALUE = frozenset({bool, int, str, bytes, type(None), range, type(...)})
HISTORIES = ("a constant", "tracked", "computed outside a recording")


class Same:
    """An argument that counts by its identity. Guards watch what is inside it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.value is self.value


def history(array: Array) -> int:
    """An index into `HISTORIES`."""
    node = array._node
    return 0 if node is None else 2 if type(node) is Lost else 1


def is_input(leaf: Any) -> bool:
    if isinstance(leaf, Array):
        return leaf.storage == "dense"
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.dtype.kind in "biufc"
    return type(leaf) is float or devices.on_gpu(leaf)


def _attributes_of(container: Any) -> tuple[Same, ...]:
    """A subclass of list or dict may have some, on itself or on its class, for guards to watch."""
    if type(container) in (tuple, list, dict):
        return ()
    return (Same(container if getattr(container, "__dict__", None) else type(container)),)


def without_repeats(inputs: list[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """The distinct inputs, and which of them each of the given ones is. Floats are all distinct."""
    found: dict[object, tuple[int, Any]] = {}
    pattern = [
        found.setdefault(object() if type(each) is float else id(each), (len(found), each))[0]
        for each in inputs
    ]
    return [each for _position, each in found.values()], tuple(pattern)


def flatten(items: Iterable[Any], key: list[Any], inputs: list[Any]) -> None:
    """Add one entry to `key` for each container and leaf, and each array or float to `inputs`."""
    for item in items:
        kind = type(item)
        if kind is np.ndarray and (dtype := item.dtype).kind in "biufc":
            inputs.append(item)
            key.append((kind, item.shape, dtype, item.strides))
        elif kind is list or kind is tuple:
            key.append((kind, len(item)))
            flatten(item, key, inputs)
        elif kind is Array or kind is View or (isinstance(item, Array) and item.storage == "dense"):
            value, node, storage = item._value, item._node, item._storage
            is_variable = storage is not None and storage.variable is not None and kind is Array
            inputs.append(item)
            layout = (value.shape, value.dtype, value.strides, type(value), value.device)
            key.append((Array, layout, type(node) is Lost, node is None, is_variable))
        elif kind is float:
            inputs.append(item)
            key.append((kind,))
        elif kind in _BY_VALUE:
            key.append((kind, item))
        elif isinstance(item, (tuple, list)):
            key.append((kind, len(item), *_attributes_of(item)))
            flatten(item, key, inputs)
        elif isinstance(item, dict):
            key.append((kind, tuple(item), tuple(map(type, item)), *_attributes_of(item)))
            flatten(item.values(), key, inputs)
        elif is_input(item):
            inputs.append(item)
            key.append((kind, item.shape, item.dtype, item.strides, devices.device_of(item)))
        elif isinstance(item, (complex, slice, np.dtype, enum.Enum, np.str_)):
            key.append((kind, repr(item)))
        else:
            key.append((Same, Same(item)))


def private_values(given: Sequence[Any]) -> list[Value]:
    """Raw inputs that stay as they are, whatever the caller does to its own arrays."""
    return [
        x._value if isinstance(x, Array) else np.float64(x) if type(x) is float else _private(x)
        for x in given
    ]


def _private(plain: Value) -> Value:
    """A plain array goes to the default device, as the arrays that the function makes will."""
    if devices.default.device in (None, "cpu") or type(plain) is not np.ndarray:
        return snapshot(plain)
    return devices.move(plain, devices.default.device)
