"""All that one call of a custom op remembers between `forward` and `backward`.

It refers to no node and no `wb.Array` of the graph, so it is freed as soon as its holder lets go.
"""

from collections.abc import Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from workbench.core.node import Shaped
from workbench.core.op import Value
from workbench.core.sites import Source
from workbench.core.trees import Path, path_name
from workbench.custom.attributes import (
    INPUT,
    OUTPUT,
    Attributes,
    Present,
    Saved,
    leaves_by_path,
)

if TYPE_CHECKING:
    from workbench.custom.base import Custom

Arguments = tuple[Sequence[Any], dict[str, Any], int]


class CustomCall:
    """The state of one call, filled in by `run_forward`. Each kind of op has a subclass.

    Its inputs are the array arguments, which `positions` picks out from all positional ones.
    """

    kind: str
    cls: "type[Custom]"
    attributes: Attributes
    training: bool
    positions: Sequence[int]
    others: list[Any]  # the positional arguments, with None in place of each array
    options: dict[str, Any]
    device: str | None
    site: tuple[CodeType, int]
    input_specs: list[Shaped]
    output_specs: list[Shaped]
    kept: list[Saved]  # every value that backward can read
    several = False  # the outputs go to the caller as a tuple
    output_count = 1
    updated_aux: Sequence[Value] = ()  # new values for the last inputs, for the caller to store
    nbytes = 0  # the memory that the call holds besides its inputs and outputs
    reads_output = False
    is_foreign = False  # see `ForeignCall`
    is_flat = True  # `attributes.saved` has only arrays and numbers, alone or in tuples

    @staticmethod
    def arrange(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The positional arguments, the keyword-only ones, and how many are auxiliary states."""
        raise NotImplementedError

    def input_names(self) -> list[str]:
        raise NotImplementedError

    def output_names(self) -> list[str]:
        raise NotImplementedError

    def forward(self, own: Any, args: list[Any]) -> list[Any]:
        """Run the user's `forward` with `own` for `self`, and return a new list of its outputs."""
        raise NotImplementedError

    def backward(self, own: Any, gradients: list[Value], present: Present) -> list[Any]:
        """Run the user's `backward`, and return a new list of a gradient or None for each input."""
        raise NotImplementedError

    def saved_by_path(self) -> dict[Path, Saved]:
        """What backward can read, by where it finds it."""
        leaves = leaves_by_path(self.attributes.saved)
        return {path: leaf for path, leaf in leaves.items() if type(leaf) is Saved}

    def saved_by_name(self) -> dict[str, Any]:
        """The same values: inputs and outputs by port, and the rest by attribute."""
        names = {INPUT: self.input_names(), OUTPUT: self.output_names()}
        return {
            names[each.origin][each.index] if each.origin in names else path_name(path): each.value
            for path, each in self.saved_by_path().items()
        }

    @property
    def name(self) -> str:
        return self.cls.__name__

    def instance_with(self, attributes: dict[str, Any]) -> Any:
        instance = object.__new__(self.cls)
        instance.__dict__.update(attributes)
        return instance

    def instance_to_repeat(self) -> Any:
        """An instance on which to make this call again, leaving the user's own alone."""
        return self.instance_with(self.attributes.for_rerun())

    def arguments_with(self, inputs: Sequence[Value]) -> list[Any]:
        args = self.others.copy()
        for position, value in zip(self.positions, inputs, strict=True):
            args[position] = value
        return args

    def whereabouts(self, method: str) -> str:
        """The note that an exception from user code gets."""
        return f"Raised in {self.name}.{method}, for the call at {Source.at(*self.site)}"

    def in_full(self) -> "CustomCall":
        """The whole state of the call, which is this object."""
        return self

    def keep(self, origin: int, index: int, value: Any = None, shown: Any = None) -> Saved:
        """Keep a value for backward. `run_forward` fills in the value of an input or output."""
        saved = Saved()
        saved.origin, saved.index, saved.value, saved.shown = origin, index, value, shown
        self.kept.append(saved)
        return saved
