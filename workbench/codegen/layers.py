"""Ops whose forward function looks at its values, in versions that leave rare cases to NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.codegen.scalar import Unsupported
from workbench.codegen.tensor import Tensor
from workbench.core.op import Op
from workbench.nn.common import Axes
from workbench.nn.normalization import STANDARDIZE, _standardized
from workbench.nn.probabilities import CROSS_ENTROPY, LOG_SOFTMAX
from workbench.ops.shapes import TO_DEVICE


def _standardize(x: Tensor, axis: Axes, eps: float) -> tuple[Tensor, Tensor]:
    if x.builder.device != "cpu":  # to decline it would have to wait, so it takes the long way
        return STANDARDIZE.forward(x, axis, eps)  # type: ignore[no-any-return]
    result, scale, variance = _standardized(x, axis, eps)
    (~np.isfinite(variance)).decline_if_any()
    return result, scale


def _cross_entropy(logits: Any, labels: Any, axis: int, reduction: str) -> Any:
    some = logits if type(logits) is Tensor else labels
    logits, labels = some.lift(logits), some.lift(labels)
    (labels < 0).decline_if_any()  # those that are too large fail as indices
    logs = LOG_SOFTMAX.forward(logits, (axis,))
    losses = 0 - np.take_along_axis(logs, np.expand_dims(labels, axis), axis).squeeze(axis)
    return losses if reduction == "none" else getattr(losses, reduction)()


def _upload(x: Tensor, _origin: str, device: str) -> Tensor:
    if device != x.builder.device:
        raise Unsupported("it moves an array to another device")
    return x


WITHOUT_BRANCHES: dict[Op, Callable[..., Any]] = {
    STANDARDIZE: _standardize,
    CROSS_ENTROPY: _cross_entropy,
    TO_DEVICE: _upload,
}
