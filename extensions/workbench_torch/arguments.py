"""A call's arguments with the arrays taken out, so that it can be made on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from workbench.core.trees import map_leaves
from workbench_torch.tensors import ORDINARY

_NO_SLOT = frozenset({bool, int, float, str})


class Slot:
    """The place of operand number `index`."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index

    def __repr__(self) -> str:
        return "·"


slot = lru_cache(maxsize=256)(Slot)  # finding one is quicker than making one


@dataclass(slots=True)
class Template:
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def filled(self, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        args = []
        for each in self.args:
            args.append(operands[each.index] if type(each) is Slot else filled(each, operands))
        kwargs = {}
        for key, each in self.kwargs.items():
            kwargs[key] = each if type(each) in _NO_SLOT else filled(each, operands)
        return args, kwargs


@lru_cache(maxsize=256)
def in_order(count: int) -> Template:
    """That of a call with nothing but its operands."""
    return Template(tuple(map(Slot, range(count))), {})


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The bounds of a slice are leaves too."""

    def mapped(leaf: Any) -> Any:
        if type(leaf) is slice:
            return slice(function(leaf.start), function(leaf.stop), function(leaf.step))
        return function(leaf)

    return map_leaves(mapped, tree)


def filled(tree: Any, operands: Sequence[Any]) -> Any:
    return _mapped(lambda leaf: operands[leaf.index] if type(leaf) is Slot else leaf, tree)


def take_out(args: Sequence[Any], kwargs: Any, with_numbers: bool) -> tuple[Template, list[Any]]:
    """The tensors in a Torch call, and `with_numbers` its Python numbers too, and what is left."""
    if not kwargs and ORDINARY.issuperset(map(type, args)):
        return in_order(len(args)), [*args]
    operands: list[Any] = []
    taken = []
    for each in args:
        if isinstance(each, Tensor) or (with_numbers and type(each) in (int, float)):
            taken.append(slot(len(operands)))
            operands.append(each)
        else:
            taken.append(_without_tensors(each, operands))
    return Template(taken, kwargs and _without_tensors(kwargs, operands)), operands


def _without_tensors(tree: Any, operands: list[Any]) -> Any:
    def slot_for(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            operands.append(leaf)
            return Slot(len(operands) - 1)
        return leaf.copy() if type(leaf) is np.ndarray else leaf

    return _mapped(slot_for, tree)
