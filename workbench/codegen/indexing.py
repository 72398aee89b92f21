"""Reading and writing `x[index]` on tensors. Indices that come from data are checked."""

from typing import Any

import numpy as np

from workbench.codegen.scalar import Scalar, Unsupported
from workbench.codegen.tensor import Tensor, defines
from workbench.codegen.views import View


def _is_array(part: Any) -> bool:
    return isinstance(part, Tensor | np.ndarray)


def _spelled_out(index: Any) -> list[Any]:
    """The parts of an index, with one `...`, and with fixed masks as the positions they choose."""
    parts: list[Any] = []
    for part in index if type(index) is tuple else (index,):
        if type(part) is Tensor and part.view.buffer.kind == "constant" and not part.view.shifts:
            part = np.broadcast_to(_constant_of(part.view), part.shape)
        if type(part) is not bool and getattr(part, "dtype", None) != np.dtype(bool):
            parts.append(part)
        elif type(part) is np.ndarray and part.ndim:
            parts += part.nonzero()
        else:
            raise Unsupported("the data decides how many entries it picks")
    return parts if any(part is ... for part in parts) else [*parts, ...]


def _constant_of(view: View) -> Any:
    stored = np.asarray(view.buffer.constant)
    strides = [stride * stored.itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, stored, view.offset * stored.itemsize, strides)


def _checked(x: Tensor, index: Any, size: int) -> Any:
    """Positions from 0. Those out of range become 0, so that reading them is safe."""
    if type(index) is not Tensor:
        return x.lift(np.arange(size)[index])
    if index.dtype == np.uint64:
        raise Unsupported("its indices are uint64")
    index = index.astype(np.int64, copy=False)
    outside = (index < -size) | (index >= size)
    outside.decline_if_any()
    return np.where(outside, 0, np.where(index < 0, index + size, index))


def _locate(x: Tensor, index: Any) -> Tensor:
    """The entries that `index` picks. If it holds arrays, the view has a lookup."""
    parts = _spelled_out(index)
    if not any(map(_is_array, parts)):
        return x.through(lambda stand_in: stand_in[tuple(parts)])
    # Beside an array, a plain integer counts as one too.
    picking = [at for at, part in enumerate(parts) if _is_array(part) or _is_integer(part)]
    basic = [slice(None) if at in picking else part for at, part in enumerate(parts)]
    view = x.view.through(lambda stand_in: stand_in[tuple(basic)])
    dots = next(at for at, part in enumerate(parts) if part is ...)
    axes = [at if at < dots else at + len(view.shape) - len(parts) for at in picking]
    rest = view.permuted([axis for axis in range(len(view.shape)) if axis not in axes])

    offsets: Any = 0
    for at, axis in zip(picking, axes, strict=True):
        offsets = _checked(x, parts[at], view.shape[axis]) * view.strides[axis] + offsets
    # NumPy puts the picked axes in their place if they were neighbours, and otherwise first.
    place = axes[0] if picking[-1] - picking[0] < len(picking) else 0
    shape = (*rest.shape[:place], *offsets.shape, *rest.shape[place:])
    strides = (*rest.strides[:place], *[0] * offsets.ndim, *rest.strides[place:])
    picked = rest._replace(shape=shape, strides=strides)
    if offsets.size == 1:
        return x.showing(picked._replace(shifts=(*picked.shifts, (offsets.view.buffer, 1))))
    lookup = offsets[(..., *[None] * (len(rest.shape) - place))].view.broadcast_to(shape)
    return x.showing(picked._replace(lookup=lookup))


def _is_integer(part: Any) -> bool:
    return isinstance(part, int | np.integer)


@defines("getitem")
def getitem(x: Tensor, index: Any) -> Any:
    picked = _locate(x, index)
    if picked.view.lookup is None or isinstance(x.view.buffer.constant, np.generic):
        return x.showing(picked.view._replace(lookup=None))
    return x.empty(picked.shape).assign(Scalar("load", x.dtype, source=picked.view.squeezed()))


@defines("setitem")
def setitem(x: Tensor, index: Any, value: Any) -> None:
    if type(index) is Tensor and index.dtype == bool and not x.lift(value).ndim:
        mask = index[(..., *[None] * (x.ndim - index.ndim))]
        x.store(np.where(mask, x.empty(()).store(value), x))
    else:
        _locate(x, index).store(value)


def add_at(x: Tensor, index: Any, value: Any) -> None:
    picked = _locate(x, index)
    if type(value) is Tensor and np.result_type(value.dtype, x.dtype) != x.dtype:
        raise Unsupported("it adds in a wider dtype")
    if type(value) is not Tensor and np.result_type(type(value), x.dtype).kind != x.dtype.kind:
        raise Unsupported("it adds another kind of number")
    if picked.view.lookup is None:
        picked += value
    else:
        picked.store(value, np.add)


@defines(np.take_along_axis)
def take_along_axis(x: Tensor, indices: Any, axis: int) -> Any:
    index: list[Any] = list(np.ix_(*map(range, x.shape)))
    index[axis] = indices
    return x[tuple(index)]
