"""Random numbers that are made on the GPU, with the methods of NumPy's `Generator` that we use."""

import math
import threading
from typing import Any

import numpy as np

from workbench.core.gpu.array import GpuArray
from workbench.core.gpu.runtime import modules, run
from workbench.core.op import Value

_PHILOX = 161  # cuRAND's CURAND_RNG_PSEUDO_PHILOX4_32_10, a counter that is cheap to restart
_lock = threading.Lock()
states: dict[str, Any] = {}  # by device


class DeviceGenerator:
    """Each draw starts from a key that `host` gives, so `host` alone says where the stream is."""

    def __init__(self, host: np.random.Generator, device: str) -> None:
        self._host, self._device = host, device

    def _draw(self, method: str, size: Any, dtype: Any) -> Value:
        def draw() -> Any:
            if self._device not in states:
                states[self._device] = modules.cupy.random.RandomState(0, _PHILOX)
            states[self._device].seed(int(self._host.integers(1 << 63)))
            return getattr(states[self._device], method)(size, dtype)

        with _lock:
            return GpuArray(run(self._device, draw), self._device)

    def random(self, size: Any, dtype: Any = np.float64) -> Value:
        return self._draw("random_sample", size, dtype)

    def standard_normal(self, size: Any, dtype: Any) -> Value:
        return self._draw("standard_normal", size, dtype)

    def gumbel(self, size: Any) -> Value:
        return -np.log(-np.log(np.maximum(self.random(size), 2.0**-64)))

    def permutation(self, count: int) -> Value:
        return np.argsort(self._bits((count,)))

    def _bits(self, size: Any) -> Value:
        halves = (self.random((2, *size)) * 2.0**32).astype(np.uint64)
        return halves[0] << np.uint64(32) | halves[1]

    def integers(self, low: int, high: int, size: Any, dtype: Any = np.int64) -> Value:
        """CuPy's own waits for the device, to learn whether it has to draw again."""
        np.random.default_rng(0).integers(low, high, dtype=dtype)  # checks the bounds
        bits, width = self._bits(size), high - low
        if leftover := (1 << 64) % width:
            # The lowest values would come up too often. Redraw until that is too rare to matter.
            for _ in range(math.ceil(40 / (64 - math.log2(leftover))) - 1):
                bits = np.where(bits < np.uint64(leftover), self._bits(size), bits)
        bits = bits % np.uint64(width) if width < 1 << 64 else bits
        drawn = np.copy((bits + np.uint64(low % (1 << 64))).astype(dtype))
        drawn.extent = (low, high - 1)  # type: ignore[attr-defined]
        return drawn
