"""Comparing the gradients that backward gives with finite differences."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.core import devices
from workbench.core.array import raw
from workbench.core.op import Value

Index = tuple[int, ...]
# Steps as multiples of the usual one. The others are tried only where the usual one disagrees.
_STEP_FACTORS = (1.0, 1e-1, 1e1, 1e-2, 1e2, 1e-3, 1e3)


@dataclass(frozen=True)
class OperandReport:
    """One input's gradient, found both ways. Entries that were not sampled are NaN in `numeric`."""

    position: int
    analytic: Value
    numeric: Value
    worst: Index  # the failing entry that is furthest off, or the one that came nearest to failing
    excess: float  # that entry's error divided by its tolerance

    @property
    def passed(self) -> bool:
        return self.excess <= 1


@dataclass(frozen=True)
class Report:
    """The gradients that follow from the gradients `heads` of the float results.

    The head of a lone scalar is 1. Others are fixed random weights, so errors cannot cancel.
    """

    heads: list[Value]
    operands: list[OperandReport]

    @property
    def passed(self) -> bool:
        return all(operand.passed for operand in self.operands)

    @property
    def worst(self) -> OperandReport | None:
        return max(self.operands, key=lambda operand: operand.excess, default=None)


@dataclass(frozen=True)
class Mismatch:
    """The derivative of one entry of one result, where the two ways disagree."""

    output: int
    entry: Index
    analytic: complex
    numeric: complex
    kink: bool  # the slopes to the left and to the right differ


def on_host(value: Value) -> Value:
    return devices.host_view(raw(value))


def in_double(value: Value) -> Value:
    return value.astype(np.result_type(value.dtype, np.float64))


def precision_of(dtypes: Sequence[Value]) -> float:
    """The rounding error of the coarsest of some dtypes."""
    floats = [dtype for dtype in dtypes if dtype is not None and dtype.kind in "fc"]
    return max(float(np.finfo(dtype).eps) for dtype in (np.float64, *floats))


class Comparison:
    """`evaluate(inputs)` gives a function's float results, and `pull(heads)` its gradients.

    `pull_precision` and `precision` are the rounding errors inside the two.
    """

    def __init__(
        self,
        evaluate: Callable[[list[Value]], list[Value]],
        pull: Callable[[list[Value]], list[Value]],
        inputs: list[Value],
        precision: float,
        pull_precision: float,
    ) -> None:
        self._evaluate, self._pull, self.inputs = evaluate, pull, inputs
        self._precision = precision
        self._coarsest = max(precision, pull_precision)
        self._rng = np.random.default_rng(0)
        self.outputs = self.results_at(inputs)
        self.heads = [self._weights(output) for output in self.outputs]

    def results_at(self, inputs: list[Value]) -> list[Value]:
        with np.errstate(all="ignore"):  # a step may leave the function's domain
            return [in_double(on_host(each)) for each in self._evaluate(inputs)]

    def _weights(self, output: Value) -> Value:
        weights = np.asarray(self._rng.uniform(0.5, 1.5, output.shape))
        if output.dtype.kind == "c":
            return np.asarray(weights * np.exp(1j * self._rng.uniform(0, 6, output.shape)))
        return weights

    def report(self, positions: Sequence[int], max_entries: int | None = None) -> Report:
        gradients = [in_double(on_host(each)) for each in self._pull(self.heads)]
        # Even a scalar gets a weight, to catch a rule that forgets the incoming gradient.
        lone = len(self.heads) == 1 and self.heads[0].size == 1 and self.heads[0].dtype.kind == "f"
        unit = self.heads[0].item() if lone else 1.0
        operands = []
        with np.errstate(all="ignore"):
            for at, analytic in enumerate(gradients):
                if analytic.size:
                    numeric, worst, excess = self._compare(at, analytic, max_entries)
                    found = (np.asarray(analytic / unit), np.asarray(numeric / unit))
                    operands.append(OperandReport(positions[at], *found, worst, excess))
        return Report([np.asarray(head / unit) for head in self.heads], operands)

    def _compare(self, at: int, analytic: Value, limit: int | None) -> tuple[Value, Index, float]:
        numeric, excess = np.full_like(analytic, np.nan), np.full(analytic.shape, -1.0)
        count = min(analytic.size, limit or analytic.size)
        largest = np.abs(analytic[np.isfinite(analytic)]).max(initial=0)
        floor = self._coarsest**0.75 * (1 + largest)
        for flat in self._rng.choice(analytic.size, count, replace=False):
            entry = _index(flat, analytic.shape)
            slope, tolerance = self._slope(at, entry, self.heads, analytic[entry], floor)
            numeric[entry] = slope
            excess[entry] = np.nan_to_num(abs(slope - analytic[entry]) / tolerance, nan=np.inf)
        error = np.nan_to_num(abs(numeric - analytic), nan=np.inf)
        worst = np.where(excess > 1, error, -1).argmax() if excess.max() > 1 else excess.argmax()
        return numeric, _index(worst, excess.shape), float(excess.flat[worst])

    def _slope(
        self, at: int, entry: Index, heads: list[Value], expected: complex, floor: float = 0.0
    ) -> tuple[complex, float]:
        """The numeric gradient of one entry, and how far a right answer may be from it."""
        relative = self._coarsest ** (1 / 3)
        estimates = []
        for step in self._steps(at, entry):
            slope, rounding = self._central(at, entry, heads, step)
            if abs(slope - expected) <= relative * abs(expected) + floor < np.inf:
                return slope, relative * abs(expected) + floor
            if np.isfinite(slope):
                estimates.append((step, slope, rounding))
        if len(estimates) < 2:
            return np.nan, 1.0
        # Trust the step whose estimate changes least when the step shrinks.
        estimates.sort(key=lambda estimate: -estimate[0])
        change, slope, rounding = min(
            (
                (abs(slope - finer), slope, rounding)
                for (_, slope, rounding), (_, finer, _) in itertools.pairwise(estimates)
            ),
            key=lambda candidate: candidate[0] + candidate[2],
        )
        noise = min(4 * change, relative * (1 + abs(slope)))
        return slope, relative * abs(slope) + noise + rounding + floor

    def _steps(self, at: int, entry: Index) -> list[float]:
        size = float(abs(self.inputs[at][entry]))
        usual = self._precision ** (1 / 3)
        scales = (1.0, size) if 0 < size < 1e-2 or 1e2 < size < np.inf else (1.0,)
        return [usual * factor * scale for factor in _STEP_FACTORS for scale in scales]

    def _moved(self, at: int, entry: Index, step: complex) -> tuple[list[Value], float]:
        """The results after a step, and the length of that step after rounding."""
        inputs = list(self.inputs)
        moved = np.copy(inputs[at])
        moved[entry] += step
        distance = float(abs(moved[entry] - inputs[at][entry]))
        inputs[at] = moved[()] if isinstance(inputs[at], np.generic) else moved
        return self.results_at(inputs), distance

    def _central(
        self, at: int, entry: Index, heads: list[Value], step: float
    ) -> tuple[complex, float]:
        slope, rounding = 0.0, 0.0
        for direction in (1, 1j) if self.inputs[at].dtype.kind == "c" else (1,):
            above, up = self._moved(at, entry, direction * step)
            below, down = self._moved(at, entry, -direction * step)
            rise, size = _rise(heads, above, below)
            slope += direction * rise / (up + down)
            rounding += 4 * self._precision * size / (up + down)
        return slope, rounding

    def locate(self, at: int, entry: Index) -> Mismatch:
        """Halve the results until one entry is left whose derivative by `entry` is off."""
        ends = np.cumsum([head.size for head in self.heads])

        def only(start: int, stop: int) -> list[Value]:
            flat = np.arange(ends[-1])
            parts = np.split((start <= flat) & (flat < stop), ends[:-1])
            return [h * part.reshape(h.shape) for h, part in zip(self.heads, parts, strict=True)]

        def both_ways(start: int, stop: int) -> tuple[complex, complex]:
            heads = only(start, stop)
            analytic = on_host(self._pull(heads)[at])[entry]
            return analytic, self._slope(at, entry, heads, analytic)[0]

        def error(span: tuple[int, int]) -> float:
            return float(np.nan_to_num(abs(np.subtract(*both_ways(*span))), nan=np.inf))

        with np.errstate(all="ignore"):
            start, stop = 0, int(ends[-1])
            while stop - start > 1:
                middle = (start + stop) // 2
                start, stop = max((start, middle), (middle, stop), key=error)
            output = int(np.searchsorted(ends, start, side="right"))
            head = self.heads[output]
            where = _index(start - ends[output] + head.size, head.shape)
            weight = head[where] if head.dtype.kind == "f" else abs(head[where])
            analytic, numeric = both_ways(start, stop)
            kink = self._is_kink(at, entry, only(start, stop))
        return Mismatch(output, where, analytic / weight, numeric / weight, kink)

    def _is_kink(self, at: int, entry: Index, heads: list[Value]) -> bool:
        """At a smooth point, the gap between the two one-sided slopes shrinks with the step."""

        def gap(step: float) -> float:
            above, below = (self._moved(at, entry, each)[0] for each in (step, -step))
            right, left = _rise(heads, above, self.outputs), _rise(heads, self.outputs, below)
            difference = abs(right[0] - left[0])
            return difference / step if difference > 1e-3 * abs(right[0]) else 0.0

        step = self._precision ** (1 / 3)
        return bool(gap(step) > 0.5 * gap(10 * step) > 0)


def _rise(heads: list[Value], above: list[Value], below: list[Value]) -> tuple[Value, Value]:
    """The weighted change of the results, and the size of those that changed."""
    rise = size = np.float64(0)
    for head, high, low in zip(heads, above, below, strict=True):
        # Results that stay put, even at infinity or NaN, take no part.
        changed = (high != low) & (head != 0) & ~(np.isnan(high) & np.isnan(low))
        rise += np.vdot(head[changed], high[changed] - low[changed]).real
        size += np.abs(high[changed]).sum()
    return rise, size


def _index(flat: Value, shape: Index) -> Index:
    return tuple(map(int, np.unravel_index(flat, shape)))
