"""Euclidean norms of many small arrays, such as one for each iteration of a loop."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.core import devices
from workbench.core.op import Value
from workbench.inspect.on_device import digests, resident_norm


def norms_of(arrays: Sequence[Value]) -> Value:
    """The Euclidean norm of each, without overflow or underflow. NaN for None."""
    norms = np.full(len(arrays), np.nan)
    on_gpu = {number: x for number, x in enumerate(arrays) if devices.on_gpu(x)}
    norms[[*on_gpu]] = [each.whole_norm for each in digests([*on_gpu.values()])]
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for number, array in enumerate(arrays):
        if array is not None and number not in on_gpu:
            by_shape.setdefault(array.shape, []).append(number)
    for shape, numbers in by_shape.items():
        size = math.prod(shape)
        at_once = max(1, (1 << 20) // max(size, 1))
        for start in range(0, len(numbers), at_once):
            chosen = numbers[start : start + at_once]
            rows = np.abs(np.array([arrays[each] for each in chosen])).astype(float)
            rows = rows.reshape(len(chosen), size)
            largest = rows.max(1, initial=0)
            scale = np.where(np.isfinite(largest) & (largest > 0), largest, 1)
            with np.errstate(all="ignore"):
                norms[chosen] = scale * np.linalg.norm(rows / scale[:, None], axis=1)
    return norms


def norm_in_place(array: Value) -> Value:
    """The norm of an array on a GPU stays there, so that many can be fetched together."""
    if devices.on_gpu(array):
        return resident_norm(array)
    squared = float(np.vdot(array, array).real)
    return math.sqrt(squared) if 1e-30 < squared < 1e30 else float(norms_of([array])[0])
