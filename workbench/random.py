"""Random `wb.Array`s, differentiable in their locations, scales and bounds.

All threads draw from one stream, which is separate from `np.random`'s. A GPU makes its numbers
itself from a key in that stream, so a seed repeats them, but they are not the CPU's.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.creation import array
from workbench.core.dispatch import as_array, as_operand, one_device
from workbench.core.errors import ShapeError
from workbench.core.gpu.draws import DeviceGenerator
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.ops.shapes import as_shape

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "seed", "uniform"]

Shape = tuple[int, ...]

_generator = np.random.default_rng()  # it locks itself for each draw


def _restart(seed: int | None) -> Value:
    global _generator
    _generator = np.random.default_rng(seed)
    return np.True_  # an op must have a result


# An op, so that a cached function restarts the stream at every call too.
_SEED = Op("random_seed", _restart, is_impure=True, listed=False)


def seed(seed: int | None = None) -> None:
    """Restart the stream. With no seed, it starts from the system's entropy."""
    _SEED(None if seed is None else operator.index(seed))


def position() -> Any:
    """Where the stream stands, for `rewind`."""
    return _generator.bit_generator.state


def rewind(position: Any) -> None:
    _generator.bit_generator.state = position


def _declare(name: str, draw: Callable[..., Value]) -> Callable[..., Any]:
    def forward(shape: Shape, dtype: Any, device: str, *parameters: int) -> Value:
        source = _generator if device == "cpu" else DeviceGenerator(_generator, device)
        return draw(source, shape, dtype, *parameters).astype(dtype, copy=False)

    op = Op(name, forward, is_impure=True, listed=False)

    def drawn(*parameters: Any) -> Array:
        result = op(*parameters)
        return result if isinstance(result, Array) else Array.wrap(result)

    return drawn


def _unit_interval(source: Any, shape: Shape, dtype: Any) -> Value:
    if dtype == np.float16:  # rounding a finer draw could give 1
        return (source.integers(0, 2048, shape) / 2048)[...]
    return source.random(shape, dtype)


_normal = _declare(
    "random_normal",
    lambda source, shape, dtype: source.standard_normal(shape, np.promote_types(dtype, np.float32)),
)
_uniform = _declare("random_uniform", _unit_interval)
_gumbel = _declare("random_gumbel", lambda source, shape, _dtype: source.gumbel(size=shape)[...])
_integers = _declare(
    "random_integers",
    lambda source, shape, dtype, low, high: source.integers(low, high, shape, dtype),
)
_permutation = _declare(
    "random_permutation", lambda source, shape, _dtype: source.permutation(*shape)
)


def _requirement(name: str, is_met: Callable[[Value], Value], wording: str) -> Op:
    """An op that passes its operand on, or raises. As an op, it also runs in cached functions."""

    def forward(x: Value, what: str) -> Value:
        if not np.all(is_met(x)):
            raise ValueError(f"{what} must {wording}.")
        return x

    return Op(name, forward, lambda g, _out, _x, _what: g, kind=Kind.ELEMENTWISE, listed=False)


NOT_NEGATIVE = _requirement(
    "check_not_negative", lambda x: np.logical_not(x < 0), "not be negative"
)
_PROBABILITY = _requirement(
    "check_probability", lambda p: (p >= 0) & (p <= 1), "be between 0 and 1"
)
_POSSIBLE = _requirement(
    "check_finite", np.isfinite, "allow at least one class, and not be NaN or infinitely likely"
)


def shape_of_draw(size: Any, *parameters: Value) -> Shape:
    """`size` as a shape that the parameters fit into, or their own shape if it is None."""
    own = np.broadcast_shapes(*map(np.shape, parameters))
    if size is None:
        return own
    shape = as_shape(size)
    pairs = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ShapeError(
            f"Parameters of shape {own} do not fit size={shape}. Give the whole shape of the "
            "result as size, or leave it out."
        )
    return shape


def _device(device: str | None, *parameters: Value) -> str:
    if device is not None:
        return devices.resolve(device)
    return one_device(parameters) or devices.default.device or "cpu"


def _float_dtype(dtype: Any, *parameters: Value) -> Any:
    if dtype is None:
        dtype = np.result_type(*[getattr(each, "dtype", each) for each in parameters], 1.0)
    if np.dtype(dtype) not in (np.float16, np.float32, np.float64):
        raise TypeError(f"This draw gives float16, float32 or float64, not {np.dtype(dtype)}.")
    return np.dtype(dtype)


@one_call
def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Array:
    """Draws with mean `loc` and standard deviation `scale`."""
    loc, scale = as_operand(loc), NOT_NEGATIVE(as_operand(scale), "scale")
    dtype = _float_dtype(dtype, loc, scale)
    noise = _normal(shape_of_draw(size, loc, scale), dtype, _device(device, loc, scale))
    return (loc + scale * noise).astype(dtype, copy=False)  # type: ignore[no-any-return]


@one_call
def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Array:
    """Draws spread evenly from `low` to `high`."""
    low, high = as_operand(low), as_operand(high)
    dtype = _float_dtype(dtype, low, high)
    fraction = _uniform(shape_of_draw(size, low, high), dtype, _device(device, low, high))
    width = NOT_NEGATIVE(high - low, "high - low")
    return (low + width * fraction).astype(dtype, copy=False)  # type: ignore[no-any-return]


@one_call
def bernoulli(
    p: Any = 0.5, size: Any = None, *, dtype: Any = bool, device: str | None = None
) -> Array:
    """True with probability `p`. No gradient passes to `p`."""
    p = _PROBABILITY(as_operand(p), "p")
    fraction = _uniform(shape_of_draw(size, p), np.dtype(np.float64), _device(device, p))
    return (fraction < p).astype(dtype, copy=False)  # type: ignore[no-any-return]


def integers(
    low: int,
    high: int | None = None,
    size: Any = None,
    *,
    dtype: Any = np.int64,
    device: str | None = None,
) -> Array:
    """Whole numbers from `low` up to but not including `high`, or from 0 up to `low`."""
    bounds = map(operator.index, (0, low) if high is None else (low, high))
    drawn = _integers(shape_of_draw(size), np.dtype(dtype), _device(device), *bounds)
    return drawn if drawn.shape else drawn[()]  # type: ignore[no-any-return]


@one_call
def categorical(
    logits: Any = None,
    size: Any = None,
    *,
    probs: Any = None,
    axis: int = -1,
    dtype: Any = np.int64,
    device: str | None = None,
) -> Array:
    """Class numbers along `axis`, drawn from `softmax(logits)` or in proportion to `probs`."""
    if (logits is None) == (probs is None):
        raise TypeError("Give either logits or probs=, one entry for each class.")
    if logits is None:
        with np.errstate(divide="ignore"):
            logits = np.log(NOT_NEGATIVE(as_array(probs), "probs"))
    logits = np.moveaxis(as_array(logits), axis, -1)
    peak = _POSSIBLE(logits.max(-1), "Each distribution")
    shape = (*shape_of_draw(size, peak), logits.shape[-1])
    # With Gumbel noise added, each class comes out on top as often as its probability says.
    noise = _gumbel(shape, np.dtype(np.float64), _device(device, logits))
    winners = (logits - peak[..., None] + noise).argmax(-1)
    return winners.astype(dtype, copy=False)  # type: ignore[no-any-return]


@one_call
def permutation(x: Any, *, dtype: Any = None, device: str | None = None) -> Array:
    """The rows of `x` in random order, or the numbers below `x` if it is an integer."""
    x = as_array(x)
    count = len(x) if x.shape else NOT_NEGATIVE(operator.index(x), "The length")
    order = _permutation((count,), np.dtype(np.int64), _device(device, x))
    if x.shape:
        order = (x if isinstance(x, Array) else array(x, device=order.device))[order]
    return order if dtype is None else order.astype(dtype, copy=False)  # type: ignore[no-any-return]
