"""An array whose operations are written down as statements, and not computed.

It offers the part of NumPy that the ops' forward functions use, so that they need not be written
a second time. Whatever else they try raises, and that op is then left to NumPy.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from workbench.codegen import scalar
from workbench.codegen.builder import Builder, load
from workbench.codegen.scalar import Scalar, Unsupported, as_scalar
from workbench.codegen.statements import Assign, Guard
from workbench.codegen.views import Shape, View, dense_strides

_WORTH_TRANSPOSING = 1 << 14  # entries, so that all operands can be read along their rows

# NumPy's functions, and indexing, as other modules of this package define them for tensors.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def defines(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(definition: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, definition))
        return definition

    return register


def _method(function: Any) -> Any:
    return lambda *args, **options: FUNCTIONS[function](*args, **options)


class Tensor(NDArrayOperatorsMixin):
    __slots__ = ("builder", "view")

    def __init__(self, builder: Builder, view: View) -> None:
        self.builder, self.view = builder, view

    shape = property(lambda self: self.view.shape)
    dtype = property(lambda self: self.view.dtype)
    ndim = property(lambda self: len(self.view.shape))
    size = property(lambda self: self.view.size)
    itemsize = property(lambda self: self.dtype.itemsize)
    strides = property(lambda self: tuple([x * self.itemsize for x in self.view.strides]))
    T = property(lambda self: self.transpose(range(self.ndim)[::-1]))
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(lambda self: self)

    __getitem__, __setitem__ = _method("getitem"), _method("setitem")
    sum, prod, max, min, any, all = map(_method, (np.sum, np.prod, np.max, np.min, np.any, np.all))
    mean, var, std, cumsum = map(_method, (np.mean, np.var, np.std, np.cumsum))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __bool__(self) -> bool:
        raise Unsupported("it branches on a value")

    def __array__(self, *_args: Any, **_options: Any) -> Any:
        raise Unsupported("it needs a real array")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options or ufunc.nout > 1:
            raise Unsupported(f"it calls {ufunc.__name__} in an unusual way")
        if ufunc in FUNCTIONS:
            result = FUNCTIONS[ufunc](*inputs)
        else:
            result = self.entrywise(functools.partial(scalar.apply, ufunc), *inputs)
        return result if out is None else out.store(result)

    def __array_function__(self, function: Any, _types: Any, args: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            raise Unsupported(f"there is no generated code for {function.__name__}")
        return FUNCTIONS[function](*args, **options)

    # New values

    def showing(self, view: View) -> "Tensor":
        return Tensor(self.builder, view)

    def lift(self, value: Any) -> "Tensor":
        """A tensor of the same program, for any array or number."""
        return value if type(value) is Tensor else self.showing(self.builder.constant(value))

    def empty(self, shape: Shape, dtype: Any = None, order: Any = None) -> "Tensor":
        return self.showing(self.builder.allocate(shape, dtype or self.dtype, order))

    def entrywise(self, compute: Callable[..., Scalar], *inputs: Any) -> "Tensor":
        """`compute` on an entry of each input. The result is laid out as the largest of them is."""
        inputs = tuple([self.lift(x) if np.ndarray is type(x) else x for x in inputs])
        views = [x.view for x in inputs if type(x) is Tensor]
        shapes = {view.shape for view in views}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        full = [x for x in views if x.shape == shape and 0 not in x.squeezed().strides]
        order = full[0].order if full and len(shape) > 1 else None

        def entry(x: Tensor) -> Scalar:
            is_across = x.size >= _WORTH_TRANSPOSING and x.view in full[1:]
            if is_across and x.view.squeezed().order[-1] != full[0].squeezed().order[-1]:
                x = x.empty(shape, order=order).store(x)
            return load(x.view, shape)

        value = compute(*[entry(x) if type(x) is Tensor else x for x in inputs])
        return self.empty(shape, value.dtype, order).assign(value)

    def assign(self, value: Scalar, combine: Any = None, identity: Any = None) -> "Tensor":
        if self.view.buffer.kind in ("input", "constant"):
            raise Unsupported("it writes to an operand")
        if self.size:
            value = as_scalar(value, self.dtype)
            self.builder.add(Assign(self.view.squeezed(), value, combine, identity))
        return self

    def store(self, value: Any, combine: Any = None) -> "Tensor":
        """`self[...] = value`"""
        if type(value) is not Tensor:
            value = self.lift(np.array(value, self.dtype))
        if value.view == self.view and combine is None:
            return self
        if value.view.may_overlap(self.view) or value.dtype != self.dtype:
            value = value.astype(self.dtype)
        return self.assign(load(value.view, self.shape), combine)

    def copy(self, order: str = "K") -> "Tensor":
        if order == "K":
            return self.entrywise(lambda x: x, self)
        return self.T.copy("C").T if order == "F" else self.empty(self.shape).store(self)

    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        dtype = np.dtype(dtype)
        # Only the processor knows what overflows. A GPU has no other answer that is worth a wait.
        if self.dtype.kind == "f" and dtype.kind in "iu" and self.builder.device == "cpu":
            limits = np.iinfo(dtype)
            (~((self > float(limits.min - 1)) & (self < float(limits.max + 1)))).decline_if_any()
        if dtype == self.dtype and not copy:
            return self
        return self.entrywise(lambda x: x.astype(dtype), self)

    def reduce(self, ufunc: Any, identity: Any, axis: Any, keepdims: bool, dtype: Any) -> "Tensor":
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        kept = tuple([1 if each in axes else size for each, size in enumerate(self.shape)])
        result = self.empty(kept, dtype, self.view.order if all(self.view.strides) else None)
        start = result.dtype.type(identity)
        if not self.size:
            raise Unsupported("it reduces nothing")
        if kept == self.shape:
            ufunc = start = None
        target = self.showing(result.view.broadcast_to(self.shape))
        target.assign(load(self.view, self.shape), ufunc, start)
        return result if keepdims else result.squeeze(tuple(axes))

    def decline_if_any(self) -> None:
        failed = self.any() if self.size > 1 else self
        self.builder.add(Guard(failed.view))

    # Views

    def through(self, take_view: Callable[[Any], Any]) -> "Tensor":
        return self.showing(self.view.through(take_view))

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        return self.showing(self.view.permuted(axes))

    def swapaxes(self, one: int, other: int) -> "Tensor":
        return self.through(lambda x: x.swapaxes(one, other))

    def squeeze(self, axis: Any = None) -> "Tensor":
        return self.through(lambda x: x.squeeze(axis))

    def diagonal(self, *args: int) -> "Tensor":
        return self.through(lambda x: x.diagonal(*args))

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        return self.showing(self.view.broadcast_to(tuple(shape)))

    def reshaped_view(self, shape: Any) -> "Tensor | None":
        try:
            return self.through(lambda x: x.reshape(shape, copy=False))
        except ValueError:
            return None

    def reshape(self, *shape: Any) -> "Tensor":
        wanted = shape[0] if len(shape) == 1 else shape
        found = self.reshaped_view(wanted)
        return self.copy("C").through(lambda x: x.reshape(wanted)) if found is None else found

    def contiguous(self) -> "Tensor":
        dense = self.view._replace(strides=dense_strides(self.shape))
        return self if dense.squeezed() == self.view.squeezed() else self.copy("C")

    def row(self, index: "Tensor", axis: int = 0) -> "Tensor":
        """The part at `index` along an axis. `index` is a fresh int64 that is known to be valid."""
        shifts = (*self.view.shifts, (index.view.buffer, self.view.strides[axis]))
        others = [each for each in range(self.ndim) if each != axis]
        return self.showing(self.view.permuted(others)._replace(shifts=shifts))


def count_along(x: Tensor, axis: Any) -> int:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return int(math.prod([x.shape[each] for each in axes]))
