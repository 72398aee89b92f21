"""Running a custom `backward` on tracked arrays, so that it can be differentiated in turn."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from workbench.core import devices, modes
from workbench.core.array import Array, public_gradient, raw
from workbench.core.errors import ConversionError, GraphError, UnsupportedError
from workbench.core.node import Node
from workbench.core.op import Kind, Op, Value
from workbench.core.sites import Source
from workbench.core.trees import Path, path_name
from workbench.custom.attributes import INPUT, OTHER, OUTPUT, Present, Saved
from workbench.custom.buffers import is_array
from workbench.custom.call import CustomCall
from workbench.custom.checks import Withheld
from workbench.custom.probes import Probe, constant_ids
from workbench.custom.running import as_saved, shares_from, zeros_for


def _refuse(_g: Value, _out: Value, _inputs: Any, _wanted: Any, _value: Any, why: str) -> NoReturn:
    raise GraphError(why)


# A value that depends on a call's inputs in a way that nobody recorded. It raises only if a
# gradient has to pass through it, so `wb.jvp`, which needs no such gradient, still works.
UNRECORDED = Op(
    "saved_state",
    lambda _inputs, value, _why: value,
    joint=_refuse,
    formulas=("unknown, for forward did not record it",),
    listed=False,
)


def _checked(
    g: Value, _out: Value, _operands: Any, wanted: list[bool], probe: Probe, input_count: int
) -> list[Value]:
    if any(wanted[1 : 1 + input_count]):
        probe.require_no_hidden_state()
    elif any(wanted[1:]):  # for the gradients alone, which is how `wb.jvp` transposes a backward
        probe.require_linear()
    return [g] + [None] * (len(wanted) - 1)


# Hands on a result of `backward`. Its other operands are the call's tracked inputs and gradients,
# so it learns what that result is differentiated for, even where the recording shows no path.
CHECKED = Op(
    "checked_gradient",
    lambda operands, _probe, _input_count: operands[0],
    joint=_checked,
    kind=Kind.SUBGRAPH,
    formulas=("{g} for the gradient itself, once backward has passed its checks",),
    listed=False,
)


def histories_of(operands: Sequence[Any]) -> list[Node | None]:
    """An operand that was not kept has its node for a stand-in."""
    histories = [each._node if isinstance(each, Array) else each for each in operands]
    return [each if isinstance(each, Node) else None for each in histories]


def tracked_backward(
    call: CustomCall,
    gradients: Sequence[Value],
    wanted: Sequence[bool],
    operands: Sequence[Any],
    outputs: Sequence[Any],
) -> list[Value]:
    """Like `run_backward`, but recorded. `operands` and `outputs` are as the engine gives them."""
    recording = modes.state.recording
    assert recording is not None
    parents = histories_of(operands)
    inputs = tuple(filter(None, parents))
    constants = constant_ids(call)

    def present(saved: Saved, path: Path) -> Any:
        value = saved.value
        if saved.origin == INPUT and parents[saved.index] is not None:
            return Array.wrap(value, parents[saved.index])
        if saved.origin == OUTPUT and outputs[saved.index]._node is not None:
            return Array.wrap(value, outputs[saved.index]._node)
        if saved.origin != OTHER or saved.index in constants or _is_discrete(value):
            return as_saved(saved)
        why = _why_not(call, path)
        if isinstance(value, float | complex | np.inexact):
            value = devices.move(np.asarray(value), call.device or "cpu")
        elif not is_array(value):
            return Withheld(why, value)
        node = recording.add(UNRECORDED, value, (*inputs, value, why), inputs, value.nbytes)
        return Array.wrap(value, node)

    # Handles of its own, which `backward` cannot rebind for the engine by writing to them.
    given = [
        Array.wrap(zeros_for(call, spec) if g is None else raw(g), getattr(g, "_node", None))
        for g, spec in zip(gradients, call.output_specs, strict=True)
    ]
    sources = (*inputs, *filter(None, [g._node for g in given]))
    shares = _recorded_shares(call, list(map(public_gradient, given)), wanted, present)
    probe = Probe(
        call,
        [each._value if isinstance(each, Array) else None for each in operands],
        [each is not None for each in parents],
        list(map(raw, gradients)),
        list(map(raw, shares)),
    )

    def checked(share: Value) -> Array:
        value, node = raw(share), getattr(share, "_node", None)
        args = (value, *sources, probe, len(inputs))
        return Array.wrap(
            value, recording.add(CHECKED, value, args, (node, *sources), value.nbytes)
        )

    return [None if share is None else checked(share) for share in shares]


def _recorded_shares(
    call: CustomCall, gradients: list[Value], wanted: Sequence[bool], present: Present
) -> list[Value]:
    state, outer = modes.state, modes.state.exits_forbidden
    with modes.Scope(None, call.training):
        try:
            state.exits_forbidden = (
                f"{call.name}.backward cannot be differentiated, because .item() and .numpy() give "
                "values that have no history. Compute with the array itself, use int(...) for an "
                "index, or call .detach() first if no derivative should pass."
            )
            return shares_from(call, gradients, wanted, present, tracked=True)
        except (ConversionError, UnsupportedError) as error:
            error.add_note(
                f"For a higher derivative or wb.jvp, {call.name}.backward runs on tracked arrays. "
                "Write it in NumPy, and wrap any other library's call in a wb.Function of its own."
            )
            raise
        finally:
            state.exits_forbidden = outer


def _is_discrete(value: Any) -> bool:
    if is_array(value) or isinstance(value, np.generic):
        return value.dtype.kind not in "fc"
    return isinstance(value, int | str | type | np.dtype | np.ufunc)


def _why_not(call: CustomCall, path: Path) -> str:
    return (
        f"{call.name} has no second derivative, because its backward reads `{path_name(path)}`, "
        "which forward computed but is neither an input nor an output. Save the inputs or outputs "
        "themselves and recompute it from them in backward, or return it as one more output. The "
        f"call was made at {Source.at(*call.site)}"
    )
