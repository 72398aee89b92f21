"""The containers that user code keeps its state in.

Unlike the trees that transforms take, they can hold anything. An object that cannot safely be
rebuilt, such as a solver's result, is a leaf.
"""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from workbench.core.trees import Path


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
