"""One call of a custom op, on raw arrays: `run_forward` and `run_backward`.

Neither knows about tapes. The `CustomCall` between them is all that a call remembers, and it
refers to no node and no `wb.Array` of the graph, so it is freed as soon as its holder lets go.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from sys import _getframe
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices, modes
from workbench.core.array import public_gradient, raw
from workbench.core.node import stand_in
from workbench.core.op import Value
from workbench.core.sites import Source, user_frame
from workbench.core.trees import Path, path_name
from workbench.custom.attributes import Attributes
from workbench.custom.buffers import Origin, Received, is_array, read_only
from workbench.custom.checks import checked_gradient, checked_output
from workbench.custom.containers import leaves_by_path

if TYPE_CHECKING:
    from workbench.custom.base import Custom

# Gives `backward` a value that `forward` saved. The path says where it was saved.
Present = Callable[[Received, Path], Any]
Arguments = tuple[Sequence[Any], dict[str, Any], int]


class CustomCall(ABC):
    """The state of one call. Subclasses speak to `Function`s and to `Operator`s.

    Its inputs are the array arguments, which `positions` picks out from all positional ones.
    """

    kind: str
    several = False  # the outputs go to the caller as a tuple
    output_count = 1
    updated_aux: Sequence[Value] = ()  # new values for the last inputs, for the caller to store

    def __init__(
        self,
        instance: "Custom",
        args: Sequence[Any],
        options: dict[str, Any],
        positions: Sequence[int],
        training: bool,
    ) -> None:
        self.cls = type(instance)
        self.attributes = Attributes(instance)
        self.training = training
        self.positions = positions
        self.options = options
        self.others = list(args)  # with None in place of each array
        self.input_specs = [stand_in(args[position]) for position in positions]
        for position in positions:
            self.others[position] = None
        self.device = devices.device_of(args[positions[0]]) if positions else None
        self.output_specs: list[Any] = []
        self.kept: list[Received] = []  # every value that backward can read
        frame = user_frame(_getframe(2))
        self.site = frame.f_code, frame.f_lasti

    @staticmethod
    @abstractmethod
    def arrange(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The positional arguments, the keyword-only ones, and how many are auxiliary states."""

    @abstractmethod
    def input_names(self) -> list[str]: ...

    @abstractmethod
    def output_names(self) -> list[str]: ...

    @abstractmethod
    def forward(self, own: Any, inputs: list[Value]) -> Sequence[Any]:
        """Run the user's `forward` with `own` for `self`, and return its outputs."""

    @abstractmethod
    def backward(self, own: Any, gradients: list[Value], present: Present) -> Sequence[Any]:
        """Run the user's `backward`, and return a gradient or None for each input."""

    def keep_dependencies(self, _inputs: list[Received], _outputs: list[Received]) -> None:  # noqa: B027
        """Add to `kept` what backward reads besides the attributes of `self`."""

    def saved_by_name(self) -> dict[str, Any]:
        """What backward can read: inputs and outputs by port, and the rest by attribute."""
        names = {Origin.INPUT: self.input_names(), Origin.OUTPUT: self.output_names()}
        return {
            names[leaf.origin][leaf.index] if leaf.origin in names else path_name(path): leaf.value
            for path, leaf in leaves_by_path(self.attributes.saved).items()
            if type(leaf) is Received
        }

    @property
    def name(self) -> str:
        return self.cls.__name__

    @property
    def nbytes(self) -> int:
        """The memory that the call holds besides its inputs and outputs."""
        own = [each for each in self.kept if each.origin not in (Origin.INPUT, Origin.OUTPUT)]
        return sum([each.value.nbytes for each in own if is_array(each.value)])

    def instance_with(self, attributes: dict[str, Any]) -> Any:
        instance = object.__new__(self.cls)
        instance.__dict__.update(attributes)
        return instance

    def arguments_with(self, inputs: Sequence[Value]) -> list[Any]:
        args = self.others.copy()
        for position, value in zip(self.positions, inputs, strict=True):
            args[position] = value
        return args

    def whereabouts(self, method: str) -> str:
        """The note that an exception from user code gets."""
        return whereabouts(self.cls, method, self.site)

    def in_full(self) -> "CustomCall":
        """Itself. A node may hold the shortcut's `SmallCall` instead, which has to be expanded."""
        return self


def whereabouts(cls: type, method: str, site: tuple[Any, int]) -> str:
    return f"Raised in {cls.__name__}.{method}, for the call at {Source.at(*site)}"


class Finished:
    """Stands in for a `Function` whose method has already run on `own`, and gives its result."""

    def __init__(self, returned: Any, own: Any = None, views: Sequence[Value] = ()) -> None:
        self.returned, self.own, self.views = returned, own, views

    def forward(self, *_args: Any) -> Any:
        return self.returned

    backward = forward


def run_forward(
    instance: "Custom",
    args: Sequence[Any],
    training: bool,
    options: dict[str, Any] | None = None,
    positions: Sequence[int] | None = None,
    finished: Finished | None = None,
) -> tuple[list[Value], CustomCall]:
    """Run `forward` once, and return its outputs with the state that `run_backward` needs.

    `args` and `options` are as `arrange` gives them, with raw arrays. The state may refer to
    those arrays and to the outputs, so nobody may write to them while it is in use.
    """
    if positions is None:
        positions = [at for at, x in enumerate(args) if is_array(x) or isinstance(x, np.number)]
    call = instance._call_type(instance, args, options or {}, positions, training)
    modes.push(None, False, training)
    try:
        outputs = _receive_outputs(call, [args[position] for position in positions], finished)
        # Only now are the user's own references gone, so that counting them proves something.
        values = [checked_output(call, at, each.secure()) for at, each in enumerate(outputs)]
    except Exception as error:
        error.add_note(call.whereabouts("forward"))
        raise
    finally:
        modes.pop()
    for output, value in zip(outputs, values, strict=True):
        output.value = value
    for each in call.kept:
        if each.origin is Origin.COMPUTED or each.origin is Origin.CONSTANT:
            each.secure()
    call.output_specs = list(map(stand_in, values))
    return values, call


def _receive_outputs(
    call: CustomCall, values: list[Value], finished: Finished | None
) -> list[Received]:
    attributes = call.attributes
    own = finished.own if finished else call.instance_with(attributes.before)
    views = list(finished.views if finished else map(read_only, values))
    returned = call.forward(finished or own, views)
    inputs = [Received(value, Origin.INPUT, at) for at, value in enumerate(values)]
    outputs = [Received(value, Origin.OUTPUT, at) for at, value in enumerate(returned)]
    if own.__dict__:
        ports = dict(zip(map(id, (*returned, *views)), (*outputs, *inputs), strict=True))
        has_others = call.options or len(call.others) > len(values)
        others = (call.others, call.options) if has_others else None
        attributes.capture(own.__dict__, ports, others, call.cls._rewritten_settings)
        call.kept += attributes.received.values()
    call.keep_dependencies(inputs, outputs)
    return outputs


def as_saved(saved: Received, _path: Path = ()) -> Any:
    """A saved value as `backward` gets it for a first derivative."""
    return read_only(saved.value) if is_array(saved.value) else saved.value


def run_backward(
    call: CustomCall, gradients: Sequence[Value], wanted: Sequence[bool] | None = None
) -> list[Value]:
    """Run `backward`: from a gradient or None for each output to the same for each input.

    Both are in the engine's convention for complex numbers. The call's state is left as it was.
    """
    given = [read_only(public_gradient(g)) for g in with_zeros(call, gradients)]
    modes.push(None, True, call.training)
    try:
        return list(map(raw, shares_from(call, given, wanted, as_saved)))
    finally:
        modes.pop()


def with_zeros(call: CustomCall, gradients: Sequence[Value]) -> list[Value]:
    return [
        zeros_for(call, spec) if g is None else g
        for g, spec in zip(gradients, call.output_specs, strict=True)
    ]


def zeros_for(call: CustomCall, spec: Any) -> Value:
    """New zeros of a port's shape and dtype, on the call's device."""
    if call.device == "cpu" or call.device is None:
        return np.zeros(spec.shape, spec.dtype)
    return devices.full(devices.move(np.empty(0), call.device), spec.shape, 0, spec.dtype)


def shares_from(
    call: CustomCall, gradients: list[Value], wanted: Sequence[bool] | None, present: Present
) -> list[Value]:
    """The checked results of the user's `backward`, for raw and for tracked arrays alike."""
    if wanted is None:
        wanted = [spec.dtype.kind in "fc" for spec in call.input_specs]
    try:
        attributes = call.attributes.for_backward(present)
        found = list(
            map(Received, call.backward(call.instance_with(attributes), gradients, present))
        )
        return [
            public_gradient(checked_gradient(call, at, each.secure()))
            if wanted[at] and each.value is not None
            else None
            for at, each in enumerate(found)
        ]
    except Exception as error:
        error.add_note(call.whereabouts("backward"))
        raise
