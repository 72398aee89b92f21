"""Guards: the checks that what a trace relied on is still as it was."""

import functools
import pickle
import time
import types
from collections.abc import Callable
from dataclasses import dataclass
from operator import is_
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.versions import snapshot
from workbench.custom.buffers import same_bits

MISSING: Any = type("Missing", (), {"__repr__": lambda _self: "undefined"})()
_PLAIN_VALUES = (bool, int, float, complex, str, bytes, np.number, np.bool)
Read = Callable[[Any, Any], Any]


def entry(namespace: dict[str, Any], name: str) -> Any:
    return namespace.get(name, MISSING)


def cell_contents(cell: types.CellType, _key: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return MISSING


def own_attribute(owner: Any, name: str) -> Any:
    """What an object itself stores under a name. Runs no property, and ignores its class."""
    if isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        return getattr(owner, name, MISSING)
    return getattr(owner, "__dict__", {}).get(name, MISSING)


def same(old: Any, new: Any) -> bool:
    """The same object, or a number or string that nothing could tell from it."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if type(old) is tuple:
        return len(old) == len(new) and all(map(same, old, new))
    return isinstance(old, _PLAIN_VALUES) and repr(old) == repr(new)


def describe_change(path: str, old: Any, new: Any) -> str:
    if all(
        each is None or each is MISSING or isinstance(each, _PLAIN_VALUES) for each in (old, new)
    ):
        return f"`{path}` changed from {repr(old)[:40]} to {repr(new)[:40]}"
    return f"`{path}` was {'redefined' if callable(old) else 'replaced'}"


@dataclass(frozen=True)
class _Identity:
    path: str
    read: Read
    holder: Any
    key: Any
    expected: Any

    def change(self) -> str | None:
        found = self.read(self.holder, self.key)
        return (
            None if same(self.expected, found) else describe_change(self.path, self.expected, found)
        )

    def test(self, name: Callable[[Any], str]) -> str:
        holder, key, expected = name(self.holder), name(self.key), name(self.expected)
        if self.expected is not MISSING:  # these raise if it has gone, which counts as a failure
            if self.read is entry:
                return f"{holder}[{key}] is {expected}"
            if self.read is cell_contents:
                return f"{holder}.cell_contents is {expected}"
        elif self.read is entry:
            return f"{key} not in {holder}"
        if self.read is own_attribute and self.key in getattr(self.holder, "__dict__", ()):
            return f"{holder}.__dict__[{key}] is {expected}"
        if self.read is own_attribute and hasattr(self.holder, "__dict__"):
            slot = isinstance(
                getattr(type(self.holder), self.key, None), types.MemberDescriptorType
            )
            if not slot:
                return f"{key} not in {holder}.__dict__"
        return f"{name(self.read)}({holder}, {key}) is {expected}"


@dataclass(frozen=True)
class _Items:
    path: str
    container: Any
    items: Callable[[Any], tuple[Any, ...]]
    expected: tuple[Any, ...]
    keys: list[Any] | None

    def holds(self) -> bool:
        found = self.items(self.container)
        return len(found) == len(self.expected) and all(map(is_, found, self.expected))

    def change(self) -> str | None:
        found = self.items(self.container)
        if len(found) != len(self.expected):
            return f"`{self.path}` went from {len(self.expected)} to {len(found)} items"
        for position, (old, new) in enumerate(zip(self.expected, found, strict=True)):
            if not same(old, new):
                key = position if self.keys is None else self.keys[position]
                return describe_change(f"{self.path}[{key!r}]", old, new)
        return None

    def test(self, name: Callable[[Any], str]) -> str:
        return f"{name(self.holds)}()"


@dataclass(frozen=True)
class _Content:
    path: str
    value: Any
    read: Callable[[Any], Any]
    expected: Any
    nbytes: int

    def holds(self) -> bool:
        return bool(self.expected == self.read(self.value))

    def change(self) -> str | None:
        return None if self.holds() else f"the contents of `{self.path}` changed"

    def test(self, name: Callable[[Any], str]) -> str:
        return f"{name(self.holds)}()"


class _Unchanged:
    """Equal to a contiguous array for as long as that has the same bits. Entries share the copy."""

    def __init__(self, array: Any) -> None:
        self._copy = snapshot(array)
        self._data = self._copy.base or array.tobytes()

    def __eq__(self, array: Any) -> bool:
        same_layout = array.shape == self._copy.shape and array.dtype == self._copy.dtype
        return bool(same_layout and self._data.startswith(array))  # which allocates nothing


def _contents(array: Any) -> tuple[Any, ...]:
    mask = np.ma.getmask(array).tobytes() if hasattr(array, "mask") else b""
    return array.shape, array.dtype, array.tobytes() + mask


class Guards:
    """`hold()` is the quick test. It goes by identity, so ask `first_change()` when it fails."""

    def __init__(self) -> None:
        self._guards: list[_Identity | _Items | _Content] = []
        self.plain_arrays: list[Any] = []
        self.hold: Callable[[], bool] = lambda: False

    def __len__(self) -> int:
        return len(self._guards)

    def watch(self, path: str, read: Read, holder: Any, key: Any) -> Any:
        value = read(holder, key)
        self._guards.append(_Identity(path, read, holder, key, value))
        return value

    def watch_items(
        self, path: str, container: Any, items: Any, keys: Any = None
    ) -> tuple[Any, ...]:
        found: tuple[Any, ...] = items(container)
        self._guards.append(_Items(path, container, items, found, keys))
        return found

    def watch_content(self, path: str, array: Any) -> None:
        self.plain_arrays.append(array)
        if type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.kind in "biufc":
            guard = _Content(path, array, lambda same: same, _Unchanged(array), array.nbytes)
        elif devices.on_gpu(array):  # compared there, so that only the verdict comes back
            is_unchanged = functools.partial(same_bits, earlier=snapshot(array))
            guard = _Content(path, array, is_unchanged, True, array.nbytes)
        else:
            guard = _Content(path, array, _contents, _contents(array), array.nbytes)
        self._guards.append(guard)

    def watch_pickle(self, path: str, value: Any) -> None:
        """For a data frame, a sparse matrix or a tensor, whose arrays are hidden inside."""
        data = _pickled(value)
        self._guards.append(_Content(path, value, _pickled, data, len(data)))

    def first_change(self) -> str | None:
        return next(filter(None, (guard.change() for guard in self._guards)), None)

    def compile(self) -> None:
        """Build `hold` as one expression. Only generated names appear in its source."""
        namespace: dict[str, Any] = {}

        def name(value: Any) -> str:
            namespace[key := f"k{len(namespace)}"] = value
            return key

        tests = " and ".join(guard.test(name) for guard in self._guards) or "True"
        source = f"def hold():\n try: return {tests}\n except Exception: return False"
        exec(compile(source, "<cached guards>", "exec"), namespace)
        self.hold = namespace.pop("hold")

    def content_costs(self) -> list[tuple[str, int, float]]:
        """The path, bytes and measured seconds of each comparison by content."""
        costs = []
        for guard in self._guards:
            if isinstance(guard, _Content):
                start = time.perf_counter()
                guard.holds()
                costs.append((guard.path, guard.nbytes, time.perf_counter() - start))
        return costs


def _pickled(value: Any) -> bytes:
    if hasattr(value, "detach"):  # a tensor's pickle names the address of its storage
        value = value.detach().cpu().numpy()
    elif hasattr(value, "state_dict"):
        value = [_pickled(each) for each in value.state_dict().values()]
    return pickle.dumps(value)
