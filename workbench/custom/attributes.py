"""The attributes of `self`, kept so that each call's `backward` sees what its `forward` left.

Unlike the trees that transforms take, their containers can hold anything. An object that cannot
safely be rebuilt, such as a solver's result, is a leaf.
"""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from workbench.core.trees import Path
from workbench.core.versions import snapshot
from workbench.custom.buffers import is_array, same_bits

# Values that cannot change, and through which no derivative can pass.
DISCRETE = frozenset({type(None), bool, int, str, bytes, slice, range, type(...)})
IMMUTABLE = DISCRETE | {float, complex}
# A list of these is a log, which calls may share.
_LABELS = frozenset({type(None), bool, str})

# Where a saved value came from, which decides its derivative.
INPUT, OUTPUT, OTHER = range(3)


class Saved:
    """A value that `backward` can read. It has no `__init__`, since filling slots is faster."""

    __slots__ = ("index", "origin", "shown", "value")

    origin: int
    index: int  # among the values of that origin
    value: Any
    shown: Any  # what backward gets for a first derivative, or None if that is made each time


# Gives `backward` a saved value. The path says where it was saved.
Present = Callable[[Saved, Path], Any]


def rebuilt(function: Callable[[Any, Path], Any], tree: Any, path: Path = ()) -> Any:
    """New containers like those of `tree`, around `function(leaf, path)` for each leaf."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([rebuilt(function, item, (*path, key)) for key, item in enumerate(tree)])
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = rebuilt(function, item, (*path, key))
        return mapped
    if kind is SimpleNamespace:
        return SimpleNamespace(**rebuilt(function, vars(tree), path))
    if isinstance(tree, tuple) and hasattr(tree, "_make"):  # a named tuple
        return tree._make(rebuilt(function, list(tree), path))
    return function(tree, path)


def leaves_by_path(tree: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    rebuilt(lambda leaf, path: found.setdefault(path, leaf), tree)
    return found


def copied(tree: Any) -> Any:
    """New containers around the same leaves."""
    return rebuilt(lambda leaf, _path: leaf, tree)


class Setting:
    """An attribute that can be changed in place, such as an array or a dict, as it once was."""

    __slots__ = ("containers", "leaves", "live", "snapshots")

    def __init__(self, live: Any) -> None:
        self.live = live
        self.snapshots: dict[Path, Any]
        if is_array(live):  # the commonest kind needs no walk
            self.containers, self.leaves, self.snapshots = live, {(): live}, {(): snapshot(live)}
            return
        self.containers = copied(live)
        self.leaves = _content(live)
        self.snapshots = {
            path: snapshot(leaf) for path, leaf in self.leaves.items() if is_array(leaf)
        }

    def is_intact(self, may_grow: bool) -> bool:
        if () in self.snapshots:
            return same_bits(self.live, self.snapshots[()])
        now = _content(self.live)
        return (
            (may_grow or len(now) == len(self.leaves))
            and all(now.get(path) is leaf for path, leaf in self.leaves.items())
            and all(same_bits(now[path], earlier) for path, earlier in self.snapshots.items())
        )

    def as_it_was(self) -> Any:
        def restored(leaf: Any, path: Path) -> Any:
            return self.snapshots[path].copy() if path in self.snapshots else leaf

        return rebuilt(restored, self.containers)


def _content(tree: Any) -> dict[Path, Any]:
    return {path: leaf for path, leaf in leaves_by_path(tree).items() if type(leaf) not in _LABELS}


def is_fixed(value: Any) -> bool:
    """Whether `value` is a number, a string or the like, or a tuple of them."""
    return type(value) in IMMUTABLE or (
        type(value) is tuple and IMMUTABLE.issuperset(map(type, value))
    )


class Attributes:
    """An instance's attributes before one call of `forward`, and what that call made of them."""

    __slots__ = ("before", "saved", "settings")

    before: dict[str, Any]
    settings: dict[str, Setting]  # those of `before` that can be changed in place
    saved: dict[str, Any]  # what forward set, with `Saved` in place of all but discrete leaves

    def for_backward(self, present: Present) -> dict[str, Any]:
        """The attributes as `forward` left them, with each saved value passed through `present`."""

        def restored(leaf: Any, path: Path) -> Any:
            value = present(leaf, path) if type(leaf) is Saved else leaf
            # A scratch buffer from the constructor is there to be written to.
            return value.copy() if path[0] in self.settings and is_array(value) else value

        attributes = self.before.copy()
        for name, setting in self.settings.items():
            if name not in self.saved and not setting.is_intact(may_grow=True):
                attributes[name] = setting.as_it_was()
        for name, tree in self.saved.items():
            attributes[name] = rebuilt(restored, tree, (name,))
        return attributes

    def for_rerun(self) -> dict[str, Any]:
        """Copies of the attributes as `forward` found them."""
        return self.before | {name: each.as_it_was() for name, each in self.settings.items()}
