"""The numbers that a `Monitor` keeps of one name, in bounded memory."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.core import devices
from workbench.core.op import Value
from workbench.inspect import summaries
from workbench.inspect.monitoring.events import Origin
from workbench.inspect.on_device import Digest, digests

MOST_SAMPLES = 512
BINS = 32
_BINNED = 1024  # entries, taken at even distances from a larger array
STATISTICS = ("mean", "std", "min", "max", "norm", "zeros", "nan", "inf")

Statistics = Mapping[str, Callable[[Any], Any]]


class Sample(NamedTuple):
    """One step's values or gradients of a name. The first five cover the finite entries."""

    step: int
    mean: float
    std: float
    min: float
    max: float
    norm: float
    zeros: float  # as a fraction
    nan: int
    inf: int
    size: int
    bins: bytes  # counts as uint16, from `min` to `max`
    extra: dict[str, float] | None


def summarise_all(pooled: list[tuple[int, list[Value]]], extra: Statistics) -> list[Sample]:
    """A sample for each step's arrays. Those on a GPU are reduced there, all in one transfer."""
    on_gpu = {at: _joined(x) for at, (_step, x) in enumerate(pooled) if devices.on_gpu(x[0])}
    found = dict(zip(on_gpu, digests([*on_gpu.values()], BINS), strict=True))
    return [
        _of_digest(step, found[at], on_gpu[at], extra)
        if at in found
        else summarise(step, arrays, extra)
        for at, (step, arrays) in enumerate(pooled)
    ]


def _joined(arrays: list[Value]) -> Value:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([devices.move(x, arrays[0].device).ravel() for x in arrays])


def _of_digest(step: int, found: Digest, whole: Value, extra: Statistics) -> Sample:
    own = None
    if extra:  # the user's own functions are promised host arrays
        shown = devices.host_view(whole)
        own = {name: float(function(shown)) for name, function in extra.items()}
    bins = b""
    if found.high > found.low:
        scale = min(1.0, _BINNED / found.finite)
        bins = np.ceil(np.multiply(found.histogram, scale)).astype(np.uint16).tobytes()
    moments = found.mean, found.std, found.low, found.high, found.norm
    counts = int(found.nans), int(found.below + found.above), whole.size
    return Sample(step, *moments, found.zeros / (whole.size or 1), *counts, bins, own)


def summarise(step: int, arrays: list[Value], extra: Statistics) -> Sample:
    """Call with floating-point warnings off. Complex numbers count by their magnitude."""
    flat = [(x if type(x) is np.ndarray else devices.host_view(x)).ravel("K") for x in arrays]
    whole = flat[0] if len(flat) == 1 else np.concatenate(flat)
    own = None
    if extra:
        shown = devices.host_view(arrays[0] if len(arrays) == 1 else whole)
        own = {name: float(function(shown)) for name, function in extra.items()}
    size = whole.size
    x = np.asarray(np.abs(whole) if whole.dtype.kind == "c" else whole, np.float64)
    if size == 1 and math.isfinite(only := float(x[0])):
        return Sample(step, only, 0.0, only, only, abs(only), float(not only), 0, 0, 1, b"", own)
    nan = inf = 0
    norm = math.sqrt(x.dot(x))
    if not 1e-150 < norm < math.inf:  # the squares are out of range, or not numbers at all
        nan, inf = int(np.isnan(x).sum()), int(np.isinf(x).sum())
        x = x[np.isfinite(x)]
        norm = summaries.norm(x) if x.size else math.nan
    if not x.size:
        return Sample(step, *[math.nan] * 5, 0.0, nan, inf, size, b"", own)  # type: ignore[call-arg, arg-type]
    low, high = float(x[x.argmin()]), float(x[x.argmax()])
    mean = float(np.add.reduce(x)) / x.size
    spread = 1 / x.size - (mean / (norm or 1.0)) ** 2  # the variance over norm ** 2
    if not spread * x.size > 1e-4:  # that difference has lost too many digits
        centred = (x - mean) / (norm or 1.0)
        spread = centred.dot(centred) / x.size
    std = norm * math.sqrt(spread)
    zeros = (x.size - int(np.count_nonzero(x))) / size
    return Sample(step, mean, std, low, high, norm, zeros, nan, inf, size, _bins(x, low, high), own)


def _bins(x: Any, low: float, high: float) -> bytes:
    scale = BINS * (1 - 1e-12) / (high - low) if high > low else 0.0
    if not 0 < scale < math.inf:
        return b""
    stride = -(-x.size // _BINNED)
    while math.gcd(stride, x.size) > 1:  # or it would meet the same few columns in every row
        stride += 1
    counts = np.bincount(((x[::stride] - low) * scale).astype(np.intp), minlength=BINS)
    return counts.astype(np.uint16).tobytes()


class Track:
    """Samples at even distances, and the newest. When it is full, every other one goes."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.stride = 1
        self._seen = 0

    def add(self, sample: Sample) -> None:
        if self._seen and (self._seen - 1) % self.stride:
            self.samples.pop()  # kept only for being the newest
        if len(self.samples) == MOST_SAMPLES:
            self.samples, self.stride = self.samples[::2], 2 * self.stride
        self.samples.append(sample)
        self._seen += 1


@dataclass(eq=False)
class Series:
    """One name at one line. Within a step, all its iterations and calls are pooled."""

    name: str
    origin: Origin  # the first one
    shape: tuple[int, ...]
    tracks: dict[str, Track] = field(
        default_factory=lambda: {"forward": Track(), "backward": Track()}
    )

    @property
    def is_variable(self) -> bool:
        return self.origin.op == "variable"

    def ratios(self) -> dict[int, float]:
        """By step, the norm of a variable's gradient over that of its value."""
        values = {each.step: each.norm for each in self.tracks["forward"].samples}
        return {
            each.step: each.norm / values[each.step]
            for each in self.tracks["backward"].samples
            if self.is_variable and values.get(each.step)
        }
