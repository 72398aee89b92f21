"""A cache key in words: the names of its parts, and what differs between two keys."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workbench.cached.guards import describe_change
from workbench.cached.signature import HISTORIES, Same
from workbench.core import trees
from workbench.core.array import Array

# A key is ((number of positional arguments, which are repeats), modes, *one part for each item).
_MODES = ("recording", "a transform's own recording", "the training mode", "the default device")


def argument_names(function: Callable[..., Any], count: int, kwargs: Iterable[str]) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(ValueError):  # some built-in functions have no signature
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"arg{position}" for position in range(len(names), count)]
    return [*names[:count], *kwargs]


def part_names(function: Callable[..., Any], args: Any, kwargs: Any) -> list[str]:
    items = [*args, kwargs] if kwargs else args
    names = argument_names(function, len(args), ["kwargs"] * bool(kwargs))
    return [path.removeprefix("kwargs.") for path in paths(names, items)]


def difference(old: tuple[Any, ...], new: tuple[Any, ...], names: list[str]) -> str:
    if old == new:
        return "its entry had been dropped from the cache"
    for mode, was, now in zip(_MODES, old[1], new[1], strict=True):
        if was != now:
            return describe_change(mode, was, now).replace("`", "")
    if old[0][0] != new[0][0]:
        return "the number of arguments changed"
    for name, was, now in zip(names, old[2:], new[2:], strict=False):
        if was != now:
            before, after = describe(was), describe(now)
            layout = " in another memory layout" * (before == after)
            return f"argument `{name}` changed from {before} to {after}{layout}"
    if old[0] != new[0]:
        return "which of its arguments are the same array changed"
    return "the keyword arguments changed"


def paths(names: list[str], items: Iterable[Any]) -> Iterator[str]:
    """The name of each container and leaf, in the order of `flatten`."""

    def walk(path: trees.Path, item: Any) -> Iterator[str]:
        yield trees.path_name(path)
        if isinstance(item, (tuple, list, dict)):
            for key, child in item.items() if isinstance(item, dict) else enumerate(item):
                yield from walk((*path, key), child)

    for name, item in zip(names, items, strict=True):
        yield from walk((name,), item)


def describe(part: tuple[Any, ...]) -> str:
    """One entry of a key, in words."""
    kind, *rest = part
    if kind is Array:
        (shape, dtype, *_), lost, constant, is_variable = rest
        role = "variable" if is_variable else "wb.Array"
        return f"a {dtype} {role} of shape {shape} that is {HISTORIES[2 if lost else not constant]}"
    if kind is Same:
        return f"a {type(rest[0].value).__name__} at {id(rest[0].value):#x}"
    if issubclass(kind, dict):
        return f"a {kind.__name__} with keys {list(rest[0])}"
    if issubclass(kind, (tuple, list)):
        return f"a {kind.__name__} of {rest[0]}"
    if len(rest) > 1:
        return f"a {rest[1]} array of shape {rest[0]}"
    return f"{kind.__name__} {rest[0]!r}"[:60] if rest else "a float"
