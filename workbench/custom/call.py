"""One call of a custom op, on raw arrays: `run_forward` and `run_backward`.

Neither knows about tapes. The `CustomCall` between them is all that a call remembers, and it
refers to no node and no `wb.Array` of the graph, so it is freed as soon as its holder lets go.
Both run for every call, so they use plain loops and leave all they can for whoever asks later.
"""

from collections.abc import Sequence
from sys import _getframe
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from workbench.core import devices
from workbench.core.array import public_gradient, raw
from workbench.core.modes import pop, push
from workbench.core.node import Shaped
from workbench.core.op import Value
from workbench.core.sites import Source, user_frame
from workbench.core.trees import Path, path_name
from workbench.custom.attributes import (
    DISCRETE,
    IMMUTABLE,
    INPUT,
    OTHER,
    OUTPUT,
    Attributes,
    Present,
    Saved,
    Setting,
    is_fixed,
    leaves_by_path,
    rebuilt,
)
from workbench.custom.buffers import is_array, read_only, secured
from workbench.custom.checks import checked_gradient, checked_output

if TYPE_CHECKING:
    from workbench.custom.base import Custom

Arguments = tuple[Sequence[Any], dict[str, Any], int]
_LEAVES = frozenset({ndarray, float, np.float32, np.float64})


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


def run_forward(
    instance: "Custom",
    args: Sequence[Any],
    training: bool,
    options: dict[str, Any] | None = None,
    positions: Sequence[int] | None = None,
    caller: FrameType | None = None,
) -> tuple[list[Value], CustomCall]:
    """Run `forward` once, and return its outputs with the state that `run_backward` needs.

    `args` and `options` are as `arrange` gives them, with raw arrays. The state may refer to
    those arrays and to the outputs, so nobody may write to them while it is in use. `caller` is
    the user's frame, if that is known.
    """
    if positions is None:
        positions = [at for at, x in enumerate(args) if is_array(x) or isinstance(x, np.number)]
    cls = type(instance)
    call = cls._call_type()
    call.cls, call.training, call.positions, call.options = cls, training, positions, options or {}
    caller = caller or user_frame(_getframe(1))
    call.site = caller.f_code, caller.f_lasti
    if call.is_foreign:
        return call.forward(instance, [*args]), call
    call.kept = []
    specs: list[Shaped] = []
    call.input_specs = specs
    call.others = others = [*args]
    given = [*args]
    ports: dict[int, Any] = {}  # the number of each input, by the `id` of what forward gets
    for position in positions:
        value = args[position]
        view = given[position] = read_only(value)
        others[position] = None
        ports[id(view)] = len(specs)
        spec = Shaped()
        spec.shape, spec.dtype = value.shape, value.dtype
        specs.append(spec)
    if not positions:
        call.device = None
    else:
        call.device = "cpu" if type(value) is ndarray else devices.device_of(value)

    attributes = call.attributes = Attributes()
    attributes.before, attributes.settings, attributes.saved = instance.__dict__.copy(), {}, {}
    own = object.__new__(cls)
    if attributes.before:
        own.__dict__.update(attributes.before)
        for name, value in attributes.before.items():
            if not is_fixed(value):
                attributes.settings[name] = Setting(value)

    push(None, False, training)
    try:
        outputs = call.forward(own, given)
        if own.__dict__:
            _capture(call, own.__dict__, ports, outputs)
        del own  # with the user's own references gone, counting them proves something
        call.output_specs = specs = []
        for at in range(call.output_count):
            value = outputs[at] = secured(outputs, at)
            if type(value) is not ndarray or value.dtype.kind != "f" or call.device != "cpu":
                value = outputs[at] = checked_output(call, at, value)
            spec = Shaped()
            spec.shape, spec.dtype = value.shape, value.dtype
            specs.append(spec)
    except Exception as error:
        error.add_note(call.whereabouts("forward"))
        raise
    finally:
        pop()

    for saved in call.kept:
        if saved.origin == INPUT:
            position = positions[saved.index]
            saved.value = args[position]
            if call.device == "cpu":
                saved.shown = given[position]
        elif saved.origin == OUTPUT:
            saved.value, call.reads_output = outputs[saved.index], True
        elif type(saved.value) in IMMUTABLE:
            saved.shown = saved.value
        else:
            alone, saved.value = [saved.value], None
            saved.value = secured(alone, 0)
            if is_array(saved.value):
                call.nbytes += saved.value.nbytes
    return outputs, call


def _capture(
    call: CustomCall, after: dict[str, Any], ports: dict[int, Any], outputs: list[Any]
) -> None:
    """Take what `forward` left on `self`."""
    attributes = call.attributes
    before, saved = attributes.before, attributes.saved
    # This is remembered, because a buffer that is refilled with the same values looks untouched.
    rewritten = call.cls._rewritten_settings
    for name, setting in attributes.settings.items():
        call.is_flat = False
        if name not in rewritten and not setting.is_intact(may_grow=False):
            rewritten.add(name)
    for name, value in after.items():
        if name in before and value is before[name] and name not in rewritten:
            continue
        items = []
        for item in value if type(value) is tuple else (value,):
            if type(item) in _LEAVES:
                item = _saved_leaf(call, item, ports, outputs)
            elif type(item) not in DISCRETE:
                item = _saved_tree(call, item, ports, outputs)
            items.append(item)
        saved[name] = tuple(items) if type(value) is tuple else items[0]


def _saved_tree(call: CustomCall, tree: Any, ports: dict[int, Any], outputs: list[Any]) -> Any:
    call.is_flat = False
    return rebuilt(
        lambda x, _path: x if type(x) in DISCRETE else _saved_leaf(call, x, ports, outputs), tree
    )


def _saved_leaf(call: CustomCall, value: Any, ports: dict[int, Any], outputs: list[Any]) -> Saved:
    """`ports` also collects the results, so that a value which is saved twice is kept once."""
    key = id(value)
    known = ports.get(key)
    if type(known) is Saved:
        return known
    if known is not None:
        saved = call.keep(INPUT, known)
    else:
        for at, output in enumerate(outputs):
            if output is value:
                saved = call.keep(OUTPUT, at)
                break
        else:
            saved = call.keep(OTHER, key, value)  # the `id` tells later whether it is a constant
    ports[key] = saved
    return saved


def as_saved(saved: Saved, _path: Path = ()) -> Any:
    """A saved value as `backward` gets it for a first derivative."""
    if saved.shown is not None:
        return saved.shown
    return read_only(saved.value) if is_array(saved.value) else saved.value


def run_backward(
    call: CustomCall,
    gradients: Sequence[Value],
    wanted: Sequence[bool] | None = None,
    present: Present = as_saved,
) -> list[Value]:
    """Run `backward`: from a gradient or None for each output to the same for each input.

    Both are in the engine's convention for complex numbers. The call's state is left as it was.
    """
    if call.is_foreign:
        return call.pull(gradients, wanted)  # type: ignore[attr-defined, no-any-return]
    given: list[Value] = []
    for g in gradients:
        if g is None:
            g = zeros_for(call, call.output_specs[len(given)])
        given.append(read_only(public_gradient(g) if g.dtype.kind == "c" else g))
    push(None, True, call.training)
    try:
        return shares_from(call, given, wanted, present, tracked=False)
    finally:
        pop()


def zeros_for(call: CustomCall, spec: Any) -> Value:
    """New zeros of a port's shape and dtype, on the call's device."""
    if call.device == "cpu" or call.device is None:
        return np.zeros(spec.shape, spec.dtype)
    return devices.full(devices.move(np.empty(0), call.device), spec.shape, 0, spec.dtype)


def shares_from(
    call: CustomCall,
    gradients: list[Value],
    wanted: Sequence[bool] | None,
    present: Present,
    tracked: bool,
) -> list[Value]:
    """The checked results of the user's `backward`, for raw and for tracked arrays alike."""
    if wanted is None:
        wanted = [spec.dtype.kind in "fc" for spec in call.input_specs]
    own = object.__new__(call.cls)
    restored, attributes = own.__dict__, call.attributes
    try:
        if call.is_flat and present is as_saved:  # `for_backward`, with nothing to walk
            restored.update(attributes.before)
            for name, value in attributes.saved.items():
                if type(value) is tuple:
                    items = []
                    for item in value:
                        items.append(as_saved(item) if type(item) is Saved else item)
                    restored[name] = tuple(items)
                else:
                    restored[name] = as_saved(value) if type(value) is Saved else value
        else:
            restored.update(attributes.for_backward(present))
        shares = call.backward(own, gradients, present)
        del own, restored
        for at, spec in enumerate(call.input_specs):
            if not wanted[at] or shares[at] is None:
                shares[at] = None
                continue
            share = shares[at] = secured(shares, at)
            if not (
                type(share) is ndarray
                and share.dtype is spec.dtype
                and share.shape == spec.shape
                and share.dtype.kind == "f"
                and call.device == "cpu"
            ):
                share = public_gradient(checked_gradient(call, at, share))
                shares[at] = share if tracked else raw(share)
    except Exception as error:
        error.add_note(call.whereabouts("backward"))
        raise
    return shares
