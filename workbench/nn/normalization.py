"""Layer normalization."""

import math
from typing import Any

import numpy as np

from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.nn.common import Axes, inner, real_floats, total, widened
from workbench.ops.declare import nowhere
from workbench.ops.reductions import count_along
from workbench.ops.shapes import as_shape


def _standardized(x: Value, axis: Axes, eps: Value) -> tuple[Value, Value, Value]:
    count = count_along(x, axis)
    centred = x - total(x, axis) / count
    variance = inner(centred, centred, axis) / count
    scale = 1 / np.sqrt(variance + eps)
    centred *= scale
    return centred, scale, variance


def _standardize(x: Value, axis: Axes, eps: float) -> tuple[Value, Value]:
    """`x` with mean 0 and variance 1, and the factor that took it there."""
    wide = widened(x)
    with np.errstate(over="ignore", invalid="ignore"):
        result, scale, variance = _standardized(wide, axis, eps)
    if x.size and not nowhere(overflowed := ~np.isfinite(variance)):
        unit = np.where(overflowed, abs(wide).max(axis, keepdims=True), 1)
        floor = np.finfo(wide.dtype).smallest_normal * overflowed
        result, scale, _ = _standardized(wide / unit, axis, eps / unit / unit + floor)
        scale /= unit
    return result.astype(x.dtype, copy=False), scale.astype(x.dtype, copy=False)


def _standardize_rule(
    g: dict[int, Value], out: tuple[Value, Value], _x: Value, axis: Axes, _eps: float
) -> Value:
    (result, scale), share = out, 1 / (count_along(_x, axis) or 1)
    by_result = g[0] if 0 in g else np.zeros_like(result)
    along_result = inner(by_result, result, axis)
    if 1 in g:  # only higher derivatives use the factor
        along_result = along_result + g[1] * scale
    return (by_result - result * (along_result * share) - total(by_result, axis) * share) * scale


STANDARDIZE = Op(
    "standardize",
    _standardize,
    _standardize_rule,
    formulas=("({g} − mean {g} − {out} · mean({g} · {out})) / std {x}",),
)


@one_call
def layer_norm(
    x: Any, normalized_shape: Any = None, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    """Bring the last axes of `x` to mean 0 and variance 1, then apply `weight` and `bias`.

    `normalized_shape` is the shape of those axes: by default the weight's, or the last axis.
    """
    x = real_floats(x)
    weight, bias = (None if each is None else real_floats(each) for each in (weight, bias))
    if normalized_shape is None:
        shape = x.shape[-1:] if weight is None else weight.shape
    elif as_array(normalized_shape).dtype.kind in "iu":
        shape = as_shape(normalized_shape)
    else:
        raise TypeError(
            "The second argument of layer_norm is a shape. Pass the others by name: "
            "layer_norm(x, weight=..., bias=...)."
        )
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"layer_norm over {shape} needs an array that ends in it, not {x.shape}.")
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.shape != shape:
            raise ShapeError(f"The {name} of layer_norm must have shape {shape}, not {each.shape}.")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be a small number that is not negative, not {eps!r}.")
    result = STANDARDIZE(x, tuple(range(x.ndim - len(shape), x.ndim)), float(eps))[0]
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias
