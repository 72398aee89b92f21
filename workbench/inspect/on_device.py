"""Looking at arrays on a GPU. They are reduced there, and the results come back together."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from workbench.core import devices
from workbench.core.op import Value

_AT_ONCE = 1 << 22  # entries, so that looking needs little memory
_BATCH_BYTES = 64 << 20


class _Reader(threading.local):
    reduces = False


_reader = _Reader()


@contextmanager
def left_in_place() -> Iterator[None]:
    """In here a node's value and gradient stay on their device, for code that only reduces them."""
    outer, _reader.reduces = _reader.reduces, True
    try:
        yield
    finally:
        _reader.reduces = outer


def for_reading(value: Value) -> Value:
    """A read-only host array, unless the reader has asked for it to be `left_in_place`."""
    return value if _reader.reduces and devices.on_gpu(value) else devices.host_view(value)


def batches(arrays: Iterable[Value]) -> Iterator[list[Value]]:
    """Runs that are worth a transfer. Arrays may be made on demand, so few are held at once."""
    batch, nbytes, waiting = [], 0, False
    for array in arrays:
        batch.append(array)
        nbytes += getattr(array, "nbytes", 0)
        waiting = waiting or devices.on_gpu(array)
        if not waiting or nbytes > _BATCH_BYTES:
            yield batch
            batch, nbytes, waiting = [], 0, False
    yield batch


def fetched(arrays: Sequence[Value]) -> list[Value]:
    """The arrays on the host, in one transfer for each device and dtype. Others pass through."""
    found, alike = list(arrays), dict[object, list[int]]()
    for at, array in enumerate(arrays):
        if devices.on_gpu(array):
            alike.setdefault((array.device, array.dtype), []).append(at)
    for batch in alike.values():
        whole = devices.move(np.concatenate([arrays[at].ravel() for at in batch]), "cpu")
        ends = np.cumsum([arrays[at].size for at in batch])
        for at, part in zip(batch, np.split(whole, ends[:-1]), strict=True):
            found[at] = part.reshape(arrays[at].shape)
    return found


def resident_norm(array: Value) -> Value:
    """The Euclidean norm as a number on the device, without overflow or underflow."""
    sizes = abs(array).astype(float)
    largest = sizes.max(initial=0)
    unit = np.where(np.isfinite(largest) & (largest > 0), largest, 1)
    return unit * np.sqrt(np.square(sizes / unit).sum())


class Digest(NamedTuple):
    """The first five cover the finite entries, and are NaN if there are none."""

    low: float
    high: float
    mean: float
    std: float
    norm: float
    finite: float  # counts from here on
    zeros: float
    nans: float
    below: float  # entries that are −∞
    above: float
    histogram: list[int]  # from `low` to `high`

    @property
    def whole_norm(self) -> float:
        """That of all entries, finite or not."""
        if self.nans or self.below or self.above:
            return math.nan if self.nans else math.inf
        return self.norm if self.finite else 0.0


def digests(arrays: Sequence[Value], bins: int = 0) -> list[Digest]:
    """One for each GPU array, in one transfer. Complex numbers count by their magnitude."""
    if not arrays:
        return []
    alike: dict[object, list[int]] = {}
    for at, array in enumerate(arrays):
        alike.setdefault((array.device, array.dtype, array.size), []).append(at)
    order, tables = [], []
    for group in alike.values():  # small arrays are stacked, and so share their kernels
        count = max(1, _AT_ONCE // max(arrays[group[0]].size, 1))
        for start in range(0, len(group), count):
            rows = [arrays[at].reshape(1, arrays[at].size) for at in group[start : start + count]]
            tables.append(_table(np.concatenate(rows) if len(rows) > 1 else rows[0], bins))
        order += group
    lines = [line for table in fetched(tables) for line in table.tolist()]
    by_position = dict(zip(order, lines, strict=True))
    return [_digest(by_position[at]) for at in range(len(arrays))]


def _digest(line: list[float]) -> Digest:
    moments, counts = line[:5] if line[5] else [math.nan] * 5, line[5:10]
    return Digest._make([*moments, *counts, list(map(int, line[10:]))])


def _pieces(rows: Value) -> Iterator[tuple[Value, Value]]:
    """The entries as float64, a few columns at a time, and which of them are finite."""
    for start in range(0, max(rows.shape[1], 1), _AT_ONCE):
        piece = rows[:, start : start + _AT_ONCE]
        piece = (abs(piece) if piece.dtype.kind == "c" else piece).astype(float, copy=False)
        yield piece, np.isfinite(piece)


def _table(rows: Value, bins: int) -> Value:
    """A line with the fields of a `Digest` for each row."""

    def total(x: Value, counted: Value = True) -> Value:
        return x.sum(1, keepdims=True, where=counted)

    low: Value = math.inf
    high: Value = -math.inf
    counts: Value = 0
    for x, finite in _pieces(rows):
        low = np.minimum(low, x.min(1, keepdims=True, where=finite, initial=math.inf))
        high = np.maximum(high, x.max(1, keepdims=True, where=finite, initial=-math.inf))
        counts += np.stack([finite, x == 0, x != x, x == -math.inf, x == math.inf], 1).sum(2)
    size, unit = np.maximum(counts[:, :1], 1), np.maximum(-low, high)
    unit = np.where(unit > 0, unit, 1)  # in these units, sums and squares stay in range
    mean = sum(total(x / unit, finite) for x, finite in _pieces(rows)) / size
    spread = sum(total(np.square(x / unit - mean), finite) for x, finite in _pieces(rows)) / size
    norm = np.sqrt(sum(total(np.square(x / unit), finite) for x, finite in _pieces(rows)))
    columns = [low, high, mean * unit, np.sqrt(spread) * unit, norm * unit, counts]
    if bins:
        columns.append(sum(_histogram(*each, low, high, unit, bins) for each in _pieces(rows)))
    return np.concatenate(columns, 1)


def _histogram(x: Value, finite: Value, low: Value, high: Value, unit: Value, bins: int) -> Value:
    span = high / unit - low / unit
    places = np.where(finite, np.where(span > 0, (x / unit - low / unit) / span, 0.5), 0)
    numbers: Value = np.minimum((places * bins).astype(np.intp), bins - 1)
    numbers.extent = (0, bins - 1)  # which spares the check, and its wait
    counts = np.zeros_like(x, shape=(len(x), bins))
    np.add.at(counts, (np.arange(len(x), like=x)[:, None], numbers), finite)
    return counts
