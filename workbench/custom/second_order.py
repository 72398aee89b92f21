"""Running a custom `backward` on tracked arrays, so that it can be differentiated in turn."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from workbench.core import devices, modes
from workbench.core.array import Array, public_gradient, raw
from workbench.core.errors import ConversionError, GraphError, UnsupportedError
from workbench.core.node import Node
from workbench.core.op import Op, Value
from workbench.core.sites import Source
from workbench.core.trees import Path, path_name
from workbench.custom.buffers import Origin, Received, is_array
from workbench.custom.call import CustomCall, as_saved, shares_from, with_zeros
from workbench.custom.withheld import Withheld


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
    if "item" in getattr(getattr(call.cls.backward, "__code__", None), "co_names", ()):
        raise UnsupportedError(
            f"{call.name}.backward cannot be differentiated, because .item() makes a number that "
            "has no history. Compute with the array itself, or use int(...) for an index."
        )
    # An operand that was not kept has its node for a stand-in.
    histories = [each._node if isinstance(each, Array) else each for each in operands]
    parents = tuple([each if isinstance(each, Node) else None for each in histories])

    def present(saved: Received, path: Path) -> Any:
        value = saved.value
        if saved.origin is Origin.INPUT and parents[saved.index] is not None:
            return Array.wrap(value, parents[saved.index])
        if saved.origin is Origin.OUTPUT and outputs[saved.index]._node is not None:
            return Array.wrap(value, outputs[saved.index]._node)
        if saved.origin is not Origin.COMPUTED or _is_discrete(value):
            return as_saved(saved)
        why = _why_not(call, path)
        if isinstance(value, float | complex | np.inexact):
            value = devices.move(np.asarray(value), call.device or "cpu")
        elif not is_array(value):
            return Withheld(why, value)
        args = [parent or spec for parent, spec in zip(parents, call.input_specs, strict=True)]
        node = recording.add(UNRECORDED, value, (*args, value, why), parents, value.nbytes)
        return Array.wrap(value, node)

    # Handles of its own, which `backward` cannot rebind for the engine by writing to them.
    given = [
        public_gradient(Array.wrap(raw(g), getattr(g, "_node", None)))
        for g in with_zeros(call, gradients)
    ]
    with modes.Scope(None, call.training):
        try:
            shares = shares_from(call, given, wanted, present)
        except (ConversionError, UnsupportedError) as error:
            error.add_note(
                f"For a higher derivative or wb.jvp, {call.name}.backward runs on tracked arrays. "
                "Write it in NumPy, and wrap any other library's call in a wb.Function of its own."
            )
            raise
    return [Array.wrap(x._value, x._node) if isinstance(x, Array) else x for x in shares]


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
