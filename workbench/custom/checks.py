"""Checking what user code reads and hands back. Errors name the class, the port and both sides."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.errors import DeviceError, GraphError, ShapeError, UnsupportedError
from workbench.core.node import Shaped
from workbench.core.op import Value
from workbench.custom.buffers import is_array

if TYPE_CHECKING:
    from workbench.custom.call import CustomCall

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor"
_OTHER_USES = (
    "array array_ufunc array_function bool int index float complex round neg pos abs invert "
    "lt le gt ge eq ne call iter len contains getitem setitem"
)


class Withheld:
    """Has the shape and dtype of a value, if that has them. Any other use raises `reason`."""

    def __init__(self, reason: str, like: Any) -> None:
        self._reason, self._like = reason, like

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise GraphError(self._reason)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size") and hasattr(self._like, name):
            return getattr(self._like, name)
        if name.startswith("_"):  # a library that asks what kind of object this is
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return f"<withheld: {self._reason}>"


for _use in (
    *_OTHER_USES.split(),
    *(side + op for op in _ARITHMETIC.split() for side in ("", "r")),
):
    setattr(Withheld, f"__{_use}__", Withheld._refuse)


def mismatch(method: str, port: str, expected: object, received: object) -> str:
    return f"{method}, {port}: expected {expected}, received {received}."


def wrong_count(method: str, what: str, names: Sequence[str], count: int) -> ShapeError:
    expected = f"{len(names)} ({', '.join(names)})" if names else "none"
    return ShapeError(mismatch(method, f"number of {what}", expected, count))


def described(value: Any) -> str:
    if value is None:
        return "None"
    dtype = getattr(value, "dtype", None)
    return f"a {type(value).__name__}" + ("" if dtype is None else f" of dtype {dtype}")


def _as_numbers(value: Any) -> Value:
    """`value` with a shape and a numeric dtype, or None if it is something else."""
    if is_array(value) or isinstance(value, np.number | np.bool | Array):
        return value
    if isinstance(value, int | float | complex | Withheld):
        return _as_numbers(np.asarray(value)[()]) if np.asarray(value).dtype != object else None
    return None


def checked_output(call: "CustomCall", index: int, value: Any) -> Value:
    """A result of `forward`, as a raw value."""
    output = _as_numbers(value)
    if output is not None and not isinstance(output, Array):
        if call.device in (None, devices.device_of(output)):
            return output
    elif output is not None and output._node is None:
        return checked_output(call, index, output._value.copy())

    method, port = f"{call.name}.forward", f"output `{call.output_names()[index]}`"
    if output is None:
        raise UnsupportedError(
            mismatch(method, port, "a NumPy or CuPy array of numbers", described(value))
            + " Return one array, or a tuple with one for each output."
        )
    if isinstance(output, Array):
        raise GraphError(
            f"{method}, {port}: it depends on a variable that is not among the arguments, whose "
            "gradient would be lost. Pass the variable as an argument, or .detach() it."
        )
    raise _wrong_device(method, port, call.device, output)


def checked_gradient(call: "CustomCall", index: int, value: Any) -> Value:
    """A result of `backward`, raw or tracked. The engine casts between widths of float."""
    gradient, spec = _as_numbers(value), call.input_specs[index]
    if (
        gradient is not None
        and gradient.shape == spec.shape
        and gradient.dtype.kind in ("f", spec.dtype.kind)
        and devices.device_of(raw(gradient)) == call.device
    ):
        return gradient

    method, port = f"{call.name}.backward", f"gradient of `{call.input_names()[index]}`"
    if gradient is None:
        raise UnsupportedError(mismatch(method, port, "an array or None", described(value)))
    if devices.device_of(raw(gradient)) != call.device:
        raise _wrong_device(method, port, call.device, raw(gradient))
    raise wrong_layout(method, port, spec, gradient)


def wrong_layout(method: str, port: str, spec: Shaped, value: Value) -> Exception:
    """The error for a value whose shape or dtype is not that of `spec`."""
    if value.shape != spec.shape:
        return ShapeError(
            mismatch(method, port, f"shape {spec.shape}", f"shape {value.shape}")
            + " Reshape it, or sum it over the axes along which it was broadcast."
        )
    return UnsupportedError(
        mismatch(method, port, f"dtype {spec.dtype}", f"dtype {value.dtype}")
        + " Convert it with .astype(...) or .real."
    )


def _wrong_device(method: str, port: str, device: str | None, value: Value) -> DeviceError:
    return DeviceError(
        mismatch(method, port, f"an array on {device}", f"one on {devices.device_of(value)}")
        + " Results stay on the device of the inputs: move it with cupy.asarray or .get()."
    )
