"""Nested tuples, lists and dicts, the containers that parameters and results come in."""

import copy
from collections.abc import Callable
from typing import Any

Path = tuple[Any, ...]
_CONTAINERS = (tuple, list, dict)


def map_with_path(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """The same containers, with each leaf replaced by `function(path, leaf)`. None stays None."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # keeps the type, and a defaultdict's factory
        for key, item in tree.items():
            mapped[key] = map_with_path(function, item, (*path, key))
        return mapped
    if isinstance(tree, (tuple, list)):
        keys = getattr(tree, "_fields", range(len(tree)))
        items = [
            map_with_path(function, item, (*path, key))
            for key, item in zip(keys, tree, strict=True)
        ]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(path, tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) is tuple or type(tree) is list:  # by far the most common, and needing no paths
        return type(tree)([map_leaves(function, item) for item in tree])
    if isinstance(tree, _CONTAINERS):
        return map_with_path(lambda _path, leaf: function(leaf), tree)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _CONTAINERS):
        return [] if tree is None else [tree]
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if issubclass(type(item), _CONTAINERS):
            found += leaves(item)
        elif item is not None:
            found.append(item)
    return found


def rebuild(tree: Any, new_leaves: list[Any]) -> Any:
    """The containers of `tree` around other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _leaf: next(remaining), tree)


def path_name(path: Path) -> str:
    """Such as "layers[0].W" for ("layers", 0, "W")."""
    parts = (f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    return "".join(parts).removeprefix(".")
