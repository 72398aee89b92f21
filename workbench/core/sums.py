"""Adding up the shares of one node's gradient."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.indexing import add_into
from workbench.core.modes import active_traces
from workbench.core.node import Node, Shaped
from workbench.core.op import Kind, Op, Value
from workbench.core.shares import Selected
from workbench.core.versions import Version
from workbench.core.writes import add_at

_ON_HOST = (np.ndarray, np.generic)
_BITS = {2: np.int16, 4: np.int32, 8: np.int64}


def _keep(g: Value, mask: Value) -> Value:
    if type(g) is np.ndarray and g.size > 512 and g.dtype.kind == "f" and g.itemsize in _BITS:
        # Multiplying the bits by 0 or 1 is as exact as `where`, and has no branch to mispredict.
        return (g.view(_BITS[g.itemsize]) * mask).view(g.dtype)
    return np.where(mask, g, _zero(g.dtype) if type(g) is np.ndarray else 0)


@lru_cache(maxsize=16)
def _zero(dtype: Any) -> Value:
    return np.zeros((), dtype)  # which `where` takes more quickly than a Python number


# `g` where `mask` holds, and exact zeros elsewhere, even where `g` is infinite or NaN.
KEEP = Op(
    "keep",
    _keep,
    lambda g, _out, _x, mask: Selected(mask, g),
    None,
    kind=Kind.ELEMENTWISE,
    formulas=("{g} where {mask}, 0 elsewhere",),
    linear=True,
)


def keep(g: Value, mask: Value) -> Value:
    if isinstance(g, Array):
        return KEEP(g, Array.wrap(mask))
    return KEEP(g, mask) if active_traces else _keep(g, mask)


def unbroadcast(share: Value, shape: tuple[int, ...]) -> Value:
    """Sum `share` over the axes along which an operand of `shape` was broadcast."""
    on_host = type(getattr(share, "concrete", share)) is np.ndarray
    if on_host and share.ndim == 2 and share.dtype.char in "fd":
        # A bias or a column, for which BLAS is several times faster than `sum`.
        rows, columns = share.shape
        if shape == (columns,):
            ones = _ones(rows, share.dtype)
            return ones.dot(share) if type(share) is np.ndarray else ones @ share
        if shape == (rows, 1):
            return share.dot(_ones(columns, share.dtype))[:, None]
    if not shape and share.dtype.char in "fd":
        return share.sum()
    if share.dtype.char == "e":  # float16, whose sums stop growing at 2,048 terms
        share = share.astype(np.float32)
    extra = share.ndim - len(shape)
    if extra < 0:  # a write may drop leading axes of size 1
        return unbroadcast(share.reshape((1,) * -extra + share.shape), shape)
    if share.shape[extra:] == shape:
        return share.sum(tuple(range(extra)))
    stretched = [extra + axis for axis, size in enumerate(shape) if size == 1]
    return share.sum((*range(extra), *stretched)).reshape(shape)


@lru_cache(maxsize=16)
def _ones(count: int, dtype: Any) -> Value:
    return np.ones(count, dtype)


def spread(g: Value, shape: tuple[int, ...], axis: tuple[int, ...], keepdims: bool) -> Value:
    """Repeat the result of a reduction along the axes that it reduced."""
    if not keepdims and g.shape:
        g = g.reshape([1 if each in axis else size for each, size in enumerate(shape)])
    if issubclass(type(g), _ON_HOST) and math.prod(shape) <= 4096:
        repeated = np.empty(shape, g.dtype)  # for few entries, quicker than a broadcast view
        repeated[...] = g
        return repeated
    return np.broadcast_to(g, shape)


def fit(share: Value, node: Shaped) -> Value:
    """Give a share the shape and dtype of the value that it is a gradient of."""
    if share.shape != node.shape:
        share = unbroadcast(share, node.shape)
    if share.dtype is not node.dtype and share.dtype != node.dtype:
        if share.dtype.kind == "c" and node.dtype.kind != "c":
            share = share.real
        share = share.astype(node.dtype)
    return share


def fit_mask(mask: Value, share_shape: tuple[int, ...], shape: tuple[int, ...]) -> Value:
    """An entry of an operand was reached if any of its broadcast copies was."""
    if mask.shape != share_shape:
        mask = np.broadcast_to(mask, share_shape)
    if share_shape != shape:
        mask = unbroadcast(mask, shape)
    return mask if mask.dtype.kind == "b" else mask != 0


def needs_mask(node: Node, lookahead: int = 3) -> bool:
    """Whether a rule that could turn a zero into NaN comes before the mask would end.

    Most often none does, as when `maximum` follows a bias and a matrix product.
    """
    op = node.op
    if not (op.linear and node.parents and lookahead):
        return op.carries_mask
    for parent in node.parents:
        if parent is not None and parent.op.carries_mask and needs_mask(parent, lookahead - 1):
            return True
    return False


class GradientSum:
    """A gradient that is being put together, in a buffer of the engine's own where that helps.

    `mask` says which entries any share has reached, and None means all. The others are exact
    zeros, which the rules that come next must not turn into NaN by multiplying with infinity.
    The same code serves raw arrays and, for higher derivatives, tracked ones.
    """

    __slots__ = ("mask", "owns_mask", "owns_value", "value", "version")

    def __init__(self, value: Value = None, mask: Value = None) -> None:
        self.value = value
        self.mask = mask
        self.owns_value = self.owns_mask = False
        self.version: Version | None = None

    def add(self, share: Value, mask: Value) -> None:
        if self.value is None:
            self.value, self.mask = share, mask
            return
        if self.owns_value and self.version is None and not isinstance(share, Array):
            self.value += share
        else:
            self.value = self.value + share
            self.owns_value, self.version = bool(share.shape), None
        if self.mask is not None:
            self.mask, self.owns_mask = None if mask is None else self.mask | mask, False

    def scatter(self, node: Node, index: Any, share: Value, mask: Value) -> None:
        """Add `share` at `index`, at a cost that does not depend on the size of the whole."""
        if self.value is None:
            zeros = devices.full(raw(share), node.shape, 0, node.dtype)
            self.value = Array.wrap(zeros) if isinstance(share, Array) else zeros
            self.owns_value = self.owns_mask = True
            if needs_mask(node):
                self.mask = devices.full(zeros, node.shape, 0, bool)
        elif not (self.owns_value and self.owns_mask and self.version is None):
            self._prepare_write(index)
        if isinstance(share, Array):
            add_at(self.value, index, share)
        else:
            add_into(self.value, index, share)
        if self.mask is not None:
            if mask is None:
                self.mask[index] = True
            else:
                add_into(self.mask, index, mask)

    def clear(self, index: Any) -> None:
        if self.mask is None:
            self.mask = devices.full(raw(self.value), self.value.shape, True, bool)
            self.owns_mask = True
        self._prepare_write(index)
        self.value[index] = 0
        self.mask[index] = False

    def _prepare_write(self, index: Any) -> None:
        if not self.owns_value:
            self.value, self.owns_value, self.version = np.copy(self.value), True, None
        elif self.version is not None:
            self.version = self.version.before_write(index)
        if self.mask is not None and not self.owns_mask:
            self.mask = np.copy(self.mask)
        self.owns_mask = True

    def frozen(self) -> Value:
        """The sum so far, in a form that later changes leave alone."""
        if not self.owns_value:
            return self.value
        if isinstance(self.value, Array):
            return Array.wrap(self.value._value, self.value._node)
        self.version = self.version or Version(self.value)
        return self.version
