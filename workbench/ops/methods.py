"""The methods and attributes of `ndarray` on `wb.Array`. Most are NumPy's function of that name."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, history_of, layout_of, raw
from workbench.core.backward import backward_from, seed_for
from workbench.core.creation import array, variable
from workbench.core.modes import state
from workbench.core.op import Value
from workbench.core.protocols import array_function, one_call
from workbench.core.views import View
from workbench.core.writes import is_scalar
from workbench.ops import operators  # noqa: F401
from workbench.ops.shapes import COPY, TO_DEVICE


def _method(function: Any) -> Callable[..., Value]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Value:
        return array_function(self, function, (), (self, *args), kwargs, 3)

    method.__name__, method.__doc__ = function.__name__, f"See `np.{function.__name__}`."
    return method


for _function in (
    *(np.all, np.any, np.argmax, np.argmin, np.argpartition, np.argsort, np.choose),
    *(np.cumprod, np.cumsum, np.diagonal, np.dot, np.max, np.mean, np.min, np.nonzero, np.prod),
    *(np.put, np.ravel, np.repeat, np.round, np.searchsorted, np.squeeze, np.std, np.sum),
    *(np.swapaxes, np.take, np.trace, np.var),
):
    setattr(Array, _function.__name__, _method(_function))


def _real_layout(self: Array) -> Value:
    """A raw array with the strides that NumPy's would have."""
    return self.of(layout_of(self._root)) if type(self) is View else layout_of(self)


def _restore(value: Value, name: str | None, grad_req: str | None, grad: Value) -> Array:
    device = devices.device_of(value)
    if grad_req is None:
        return Array.wrap(value) if isinstance(value, np.generic) else array(value, device=device)
    restored = variable(value, device=device, name=name, grad_req=grad_req)
    restored.grad = grad
    return restored


class _Methods:
    """Everything in this class becomes a member of `wb.Array`."""

    def backward(self: Any, head_grad: Any = None, *, retain_graph: bool = False) -> None:
        """Fill `.grad` of every variable that this array depends on. See `wb.backward`."""
        backward_from([(history_of(self), seed_for(self, head_grad))], retain_graph)

    @one_call
    def to(self: Any, device: str) -> Value:
        """This array on another device. Gradients flow back across."""
        device = devices.resolve(device)
        return self if device == self.device else TO_DEVICE(self, self.device, device)

    to_device = to  # the array API's name

    def reshape(self: Any, *shape: Any, **options: Any) -> Value:
        shape = shape[0] if len(shape) == 1 else shape
        return array_function(self, np.reshape, (), (self, shape), options, 3)

    def transpose(self: Any, *axes: Any) -> Value:
        order = axes[0] if len(axes) == 1 else axes or None
        return array_function(self, np.transpose, (), (self, order), {}, 3)

    def astype(
        self: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> Value:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"Cannot cast {self.dtype} to {np.dtype(dtype)} by rule {casting!r}.")
        return np.astype(self if order == "K" else self.copy(order), dtype, copy=copy)

    @one_call
    def copy(self: Any, order: str = "C") -> Value:
        return COPY(self, order)[()] if is_scalar(self) else COPY(self, order)

    @one_call
    def flatten(self: Any, order: Any = "C") -> Value:
        return COPY(np.ravel(self, order), "C")

    def view(self: Any, dtype: Any = None) -> Value:
        if dtype is not None and np.dtype(dtype) != self.dtype:
            if self.device != "cpu":
                value = self._exit("A view with another dtype", "Take it of x.detach().")
                return Array.wrap(value.view(dtype).copy())
            return Array.wrap(np.asarray(self).view(dtype).copy())
        return self[...]

    def clip(self: Any, min: Any = None, max: Any = None, *out: Any, **options: Any) -> Value:
        return array_function(self, np.clip, (), (self, min, max, *out), options, 3)

    def compress(self: Any, condition: Any, axis: int | None = None) -> Value:
        return np.compress(condition, self, axis)

    def conjugate(self: Any) -> Value:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        self[...] = np.sort(self, axis, **options)

    def partition(self: Any, kth: Any, axis: int = -1, **options: Any) -> None:
        self[...] = np.partition(self, kth, axis, **options)

    def tobytes(self: Any, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    T = property(transpose)
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    flat = property(lambda self: _Flat(self))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    strides = property(lambda self: _real_layout(self).strides)
    flags = property(lambda self: _real_layout(self)[...].view().flags)
    base = property(lambda self: self._root if type(self) is View else None)

    @property
    def real(self: Any) -> Value:
        return np.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        self[...] = value + 1j * self.imag if self.dtype.kind == "c" else value

    @property
    def imag(self: Any) -> Value:
        return np.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("A real array has no imaginary part to set.")
        self[...] = self.real + 1j * value

    def __copy__(self: Any) -> Value:
        """Outside a recording a variable's copy is a new variable. Inside, it keeps the history."""
        if self._variable is None or (state.recording is not None and self._node is not None):
            return self.copy("K")
        rebuild, parts = self.__reduce__()
        return rebuild(*parts)

    def __deepcopy__(self: Any, _memo: Any) -> Value:
        return copy.copy(self)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """A pickle holds the value, and a variable's name, `grad_req` and gradient. No history."""
        record = self._variable
        if record is None:
            value = self._exit("Pickling", "Pickle x.detach() instead.")
            return _restore, (value, None, None, None)
        return _restore, (raw(self), record.display_name(), record.grad_req, raw(self.grad))


class _Flat:
    """`x.flat`: the entries of an array in C order, to read and to write."""

    def __init__(self, whole: Array) -> None:
        self._whole = whole

    def _positions(self) -> Value:
        return np.arange(self._whole.size, like=layout_of(self._whole)[...])

    def _index(self, index: Any) -> Any:
        size, shape = self._whole.size, self._whole.shape
        flat = range(size)[index] if isinstance(index, int) else self._positions()[raw(index)]
        return np.unravel_index(flat, shape)

    def __len__(self) -> int:
        return int(self._whole.size)

    def __iter__(self) -> Any:
        return (self._whole[index] for index in np.ndindex(self._whole.shape))

    def __getitem__(self, index: Any) -> Value:
        return self._whole[self._index(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        index = self._index(index)
        self._whole[index] = np.resize(value, np.shape(index[0])) if np.size(value) > 1 else value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self._whole, dtype).ravel()


for _name, _member in vars(_Methods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Array, _name, _member)
