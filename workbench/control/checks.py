"""The argument checks that the eager and the traced forms of loops and branches share."""

import operator
from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.core.trees import leaves, map_with_path, path_name


def named_leaves(tree: Any, part: str) -> dict[str, Any]:
    """Each leaf under a name such as "states[1]"."""
    named: dict[str, Any] = {}
    map_with_path(lambda path, leaf: named.setdefault(path_name((part, *path)), leaf), tree)
    return named


def require_callable(function: Any, operation: str, part: str) -> None:
    if not callable(function):
        raise TypeError(
            f"{operation} needs a function for `{part}`, but got a {type(function).__name__}. "
            "Pass the function itself, or a lambda, without calling it."
        )


def sequence_length(data: Any) -> int:
    """The length of axis 0, which all the arrays in `data` must share."""
    lengths: dict[str, int] = {}
    for name, leaf in named_leaves(data, "data").items():
        if not np.shape(leaf):
            raise ShapeError(
                f"foreach walks along axis 0, but {name} is a scalar. Lists count as containers "
                "of arrays, so make a list of numbers an array first."
            )
        lengths[name] = np.shape(leaf)[0]
    if not lengths:
        raise ValueError("foreach needs at least one array in `data` to walk along.")
    first, length = next(iter(lengths.items()))
    for name, other in lengths.items():
        if other != length:
            raise ShapeError(
                f"foreach needs data of one length, but {first} has {length} rows and {name} has "
                f"{other}. Cut or pad them to match."
            )
    return length


def iteration_limit(max_iterations: Any) -> int | None:
    if max_iterations is None:
        return None
    if not hasattr(max_iterations, "__index__"):
        raise TypeError(f"max_iterations must be an integer or None, not {max_iterations!r}.")
    if max_iterations < 0:
        raise ValueError(f"max_iterations cannot be negative, but is {max_iterations}.")
    return operator.index(max_iterations)


def as_arguments(loop_vars: Any) -> tuple[Any, ...]:
    """A tuple or list of loop variables is spread over a function's parameters."""
    return tuple(loop_vars) if isinstance(loop_vars, tuple | list) else (loop_vars,)


def require_scalar(predicate: Any, part: str) -> None:
    shape = np.shape(as_array(predicate)) if predicate is not None else None
    if shape is None or any(size != 1 for size in shape):
        found = "is None" if shape is None else f"has shape {shape}"
        raise ShapeError(
            f"{part} must be one truth value, but {found}. Reduce an array with .any() or .all(), "
            "or choose entry by entry with np.where."
        )


def split_result(result: Any, operation: str, where: str) -> tuple[Any, Any]:
    """A body's output and new states. `where` is such as "at iteration 3"."""
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], result[1]
    found = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
    raise TypeError(
        f"The body of {operation} must return a pair (output, states), but {where} it returned "
        f"{found}. With no output, return (None, states)."
    )


def structure(tree: Any) -> str:
    """Such as "(*, {'h': *})". Lists are like tuples, and the order of keys is ignored."""
    if isinstance(tree, dict):
        items = sorted(f"{key!r}: {structure(item)}" for key, item in tree.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(tree, tuple | list):
        return f"({', '.join(map(structure, tree))})"
    return "None" if tree is None else "*"


def leaves_like(model: Any, tree: Any, part: str, where: str) -> list[Any]:
    """The leaves of `tree`, which must be nested as `model` is, in the order of `model`'s."""
    if structure(tree) != structure(model):
        raise ValueError(
            f"The nesting of {part} must stay {structure(model)}, but {where} it is "
            f"{structure(tree)}. Return the same containers every time."
        )
    return leaves(_reordered(model, tree))


def _reordered(model: Any, tree: Any) -> Any:
    if isinstance(model, dict):
        return [_reordered(item, tree[key]) for key, item in model.items()]
    if isinstance(model, tuple | list):
        return [_reordered(*pair) for pair in zip(model, tree, strict=True)]
    return tree
