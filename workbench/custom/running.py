"""Running one call of a custom op on raw arrays: `run_forward` and `run_backward`.

Neither knows about tapes. Both run for every call, so they use plain loops and leave all they can
for whoever asks later.
"""

from collections.abc import Sequence
from sys import _getframe
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from workbench.core import devices
from workbench.core.array import public_gradient, raw
from workbench.core.modes import pop, push
from workbench.core.node import Shaped
from workbench.core.op import Value
from workbench.core.sites import user_frame
from workbench.core.trees import Path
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
    rebuilt,
)
from workbench.custom.buffers import is_array, read_only, secured
from workbench.custom.call import CustomCall
from workbench.custom.checks import checked_gradient, checked_output

if TYPE_CHECKING:
    from workbench.custom.base import Custom

_LEAVES = frozenset({ndarray, float, np.float32, np.float64})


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
