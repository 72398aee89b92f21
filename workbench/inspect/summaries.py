"""Boils arrays down to what a view shows: a reading, statistics, or one plane of numbers."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core import devices
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import Digest, batches, digests, fetched, left_in_place

HostArray = NDArray[Any]

HISTOGRAM_BINS = 24
OUTLIER_DECADES = 8
MAX_TABLE_ROWS, MAX_TABLE_COLUMNS = 8, 5
MAX_HEAT_MAP_SIDE = 128
CHUNK = 1 << 16  # Large arrays are read in pieces, so that looking needs little memory.


class Reading(NamedTuple):
    """An array in a few characters."""

    text: str
    magnitude: float | None = None  # log10 of its size, for colour. None if zero or not finite.
    broken: bool = False  # Whether it holds a NaN or an infinity.


def format_number(number: Any, digits: int = 4) -> str:
    if isinstance(number, bool | np.bool_ | int | np.integer):
        return str(number).replace("-", "−")
    if isinstance(number, complex | np.complexfloating):
        imaginary = format_number(number.imag, digits)
        sign = "" if imaginary.startswith("−") else "+"
        return f"{format_number(number.real, digits)}{sign}{imaginary}j"
    if math.isnan(number):
        return "NaN"
    mantissa, _, exponent = f"{float(number) + 0.0:.{digits}g}".partition("e")
    text = f"{mantissa}e{int(exponent)}" if exponent else mantissa
    return text.replace("inf", "∞").replace("-", "−")


def readings_of(node: TapeNode) -> tuple[Reading, Reading | None]:
    """A node's value and, if it has one, its gradient."""
    return readings_of_all([node])[0]


@left_in_place()
def readings_of_all(nodes: Sequence[TapeNode]) -> list[tuple[Reading, Reading | None]]:
    """For nodes on a GPU, all the numbers come back together."""
    values = _reduced_where_they_are(node.value for node in nodes)
    of_values = [Reading("released") if x is None else value_reading(x, d) for x, d in values]
    return list(zip(of_values, gradient_readings(node.grad for node in nodes), strict=True))


@left_in_place()
def gradient_readings(gradients: Iterable[HostArray | None]) -> list[Reading | None]:
    found = _reduced_where_they_are(gradients)
    return [None if x is None else gradient_reading(x, digest) for x, digest in found]


def _reduced_where_they_are(arrays: Iterable[Any]) -> Iterator[tuple[Any, Digest | None]]:
    """Of the arrays on a GPU, single numbers are fetched, and the others get a digest."""
    for batch in batches(arrays):
        large = {at: x for at, x in enumerate(batch) if devices.on_gpu(x) and x.size > 1}
        found = dict(zip(large, digests([*large.values()]), strict=True))
        small = fetched([None if at in large else x for at, x in enumerate(batch)])
        yield from ((large.get(at, x), found.get(at)) for at, x in enumerate(small))


def value_reading(array: HostArray, digest: Digest | None = None) -> Reading:
    """A scalar's number, or an array's range."""
    if array.size == 0:
        return Reading("empty")
    if array.size == 1:
        return _number_reading(array, "")
    if digest is None:
        ends: Any = [(chunk.min(), chunk.max()) for chunk in _real_chunks(array)]
    else:
        counted = {-math.inf: digest.below, math.inf: digest.above, math.nan: digest.nans}
        ends = [end for end, count in counted.items() if count]
        ends += [digest.low, digest.high] if digest.finite else []
    low, high = float(np.min(ends)), float(np.max(ends))
    if math.isnan(low):
        return Reading("has NaN", broken=True)
    if np.iscomplexobj(array):
        return _reading(f"|z| ≤ {format_number(high, 3)}", high)
    if low == high:
        return _reading(f"all {format_number(low, 3)}", abs(low))
    return _reading(f"{format_number(low, 3)} … {format_number(high, 3)}", max(-low, high))


def gradient_reading(array: HostArray, digest: Digest | None = None) -> Reading:
    """A scalar's gradient, or the Euclidean norm of an array's."""
    if array.size == 1:
        return _number_reading(array, "∇ ")
    length = norm(array) if digest is None else digest.whole_norm
    return _reading(f"‖∇‖ {format_number(length, 3)}", length)


def _number_reading(array: HostArray, prefix: str) -> Reading:
    number = array.item()
    digits = 2 if isinstance(number, complex) else 4
    return _reading(prefix + format_number(number, digits), math.hypot(number.real, number.imag))


def _reading(text: str, size: float) -> Reading:
    if not math.isfinite(size):
        return Reading(text, broken=True)
    return Reading(text, round(math.log10(size), 3) if size else None)


def colour_scale(readings: Iterable[Reading | None]) -> tuple[int, int] | None:
    """The powers of ten between which the readings' sizes lie."""
    sizes = sorted(each.magnitude for each in readings if each and each.magnitude is not None)
    if not sizes:
        return None
    # A gradient that cancels to rounding error would otherwise give all the rest one colour.
    for index in range(len(sizes) // 4, 0, -1):
        if sizes[index] - sizes[index - 1] > OUTLIER_DECADES:
            sizes = sizes[index:]
            break
    high = math.ceil(sizes[-1])
    return min(math.floor(sizes[0]), high - 1), high


@np.errstate(all="ignore")
def norm(array: HostArray) -> float:
    """The Euclidean norm, right even where the squares would overflow or vanish."""
    parts = []
    for chunk in _real_chunks(array):
        largest = float(np.abs(chunk).max())
        if math.isnan(largest):
            return largest
        in_range = 0 < largest < math.inf
        parts.append(largest * float(np.linalg.norm(chunk / largest)) if in_range else largest)
    return math.hypot(*parts)


def _real_chunks(array: HostArray) -> Iterator[NDArray[np.float64]]:
    """All elements as float64, a piece at a time. Complex numbers give their magnitudes."""
    if array.size <= CHUNK:
        return iter([_real(array).reshape(-1)] if array.size else [])
    # Unlike `array.flat`, this reads a transposed array in the order that it has in memory.
    chunks: Any = np.nditer(array, ["external_loop", "buffered"], buffersize=CHUNK)
    return map(_real, chunks)


def _real(array: HostArray) -> NDArray[np.float64]:
    return np.asarray(np.abs(array) if np.iscomplexobj(array) else array, dtype=np.float64)


def statistics(array: HostArray) -> dict[str, Any]:
    """Labelled statistics, and a histogram, of the finite elements. The others are counted."""
    found = digests([array], HISTOGRAM_BINS)[0] if devices.on_gpu(array) else _digest_of(array)
    rows: dict[str, Any] = {}
    if found.finite:
        rows = {"min": found.low, "max": found.high, "mean": found.mean, "std": found.std}
        rows["norm"] = found.whole_norm
    rows |= {"zeros": int(found.zeros), "NaN": int(found.nans)}
    if infinities := int(found.below + found.above):
        rows["infinite"] = infinities
    return {
        "rows": {label: format_number(number) for label, number in rows.items()},
        "histogram": found.histogram if found.finite else [],
    }


@np.errstate(all="ignore")
def _digest_of(array: HostArray) -> Digest:
    """On the host, where picking out the finite elements costs no wait."""
    count = nans = zeros = below = 0
    low, high = math.inf, -math.inf
    for chunk in _real_chunks(array):
        finite = chunk[np.isfinite(chunk)]
        count += finite.size
        nans += int(np.isnan(chunk).sum())
        below += int(np.count_nonzero(chunk == -math.inf)) if finite.size < chunk.size else 0
        zeros += finite.size - int(np.count_nonzero(finite))
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
    tallies = count, zeros, nans, below, array.size - count - nans - below
    if not count:
        return Digest._make([*[math.nan] * 5, *tallies, []])
    unit = max(-low, high) or 1.0  # Working in these units keeps sums and squares in range.
    start, span = low / unit, high / unit - low / unit
    means, spreads, sizes = [], [], []
    counts = np.zeros(HISTOGRAM_BINS, dtype=np.intp)
    for chunk in _real_chunks(array):
        scaled = (chunk if count == array.size else chunk[np.isfinite(chunk)]) / unit
        if scaled.size:
            means.append(scaled.mean())
            spreads.append(scaled.var())
            sizes.append(scaled.size)
            places = (scaled - start) / span if span else np.full(scaled.size, 0.5)
            bins = np.minimum((places * HISTOGRAM_BINS).astype(np.intp), HISTOGRAM_BINS - 1)
            counts += np.bincount(bins, minlength=HISTOGRAM_BINS)
    mean = float(np.average(means, weights=sizes))
    variance = float(np.average(np.square(np.subtract(means, mean)) + spreads, weights=sizes))
    length = unit * math.sqrt(count * (variance + mean * mean))
    moments = low, high, mean * unit, math.sqrt(variance) * unit, length
    return Digest(*moments, *tallies, counts.tolist())


def plane(array: HostArray, index: Sequence[int] = ()) -> dict[str, Any]:
    """The last two axes at `index` into the others, or at zeros: as text, or for a heat map."""
    if array.size == 0:
        return {"columns": 1, "numbers": ["empty"]}
    matrix = array[(*index, *[0] * (array.ndim - 2 - len(index)))]
    matrix = matrix.reshape((1, 1, *matrix.shape)[-2:])
    rows, columns = matrix.shape
    table_columns = 2 if np.iscomplexobj(array) else MAX_TABLE_COLUMNS
    short_vector = array.ndim == 1 and columns <= 2 * table_columns
    if short_vector or (rows <= MAX_TABLE_ROWS and columns <= table_columns):
        digits = 6 if matrix.size == 1 else 4
        return {
            "columns": min(columns, table_columns),
            "numbers": [format_number(number, digits) for number in devices.host_view(matrix).flat],
        }
    strides = [-(-side // MAX_HEAT_MAP_SIDE) for side in matrix.shape]
    sample = _real(devices.host_view(matrix[:: strides[0], :: strides[1]]))
    return {
        "columns": sample.shape[1],
        "strides": strides,
        "float64": base64.b64encode(sample.astype("<f8").tobytes()).decode(),
    }
