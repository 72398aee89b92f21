import base64
import json
import math
import tracemalloc

import numpy as np
import pytest

from workbench.inspect import summaries
from workbench.inspect.summaries import (
    format_number,
    gradient_reading,
    plane,
    statistics,
    value_reading,
)


def parse(text):
    return float(text.replace("−", "-"))


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (0.25, "0.25"),
        (-0.0, "0"),
        (-1.23456e-7, "−1.235e−7"),
        (np.float32(1e20), "1e20"),
        (math.nan, "NaN"),
        (-math.inf, "−∞"),
        (np.int64(-123456789), "−123456789"),
        (np.True_, "True"),
        (1 - 2j, "1−2j"),
    ],
)
def test_format_number(number, text):
    assert format_number(number) == text


@pytest.mark.parametrize(
    ("array", "reading"),
    [
        (np.array(100.0), ("100", 2, False)),
        (np.array([-1000.0, 2]), ("−1e3 … 2", 3, False)),
        (np.zeros(3), ("all 0", None, False)),
        (np.zeros((0, 3)), ("empty", None, False)),
        (np.array([1, np.nan]), ("has NaN", None, True)),
        (np.array([1, np.inf]), ("1 … ∞", None, True)),
        (np.array([True, False]), ("0 … 1", 0, False)),
        (np.array([6 + 8j, 1]), ("|z| ≤ 10", 1, False)),
    ],
)
def test_value_reading(array, reading):
    assert value_reading(array) == reading


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_gradient_norm_neither_vanishes_nor_overflows(unit):
    reading = gradient_reading(np.array([3.0, -4.0]) * unit)
    assert parse(reading.text.split()[-1]) == pytest.approx(5 * unit, rel=1e-9, abs=0)


def test_statistics_agree_with_numpy_across_chunks(monkeypatch):
    monkeypatch.setattr(summaries, "CHUNK", 100)
    array = np.random.default_rng(0).normal(3, 2, (40, 30)).T
    array[0, :3], array[5, 5], array[7, :2] = np.nan, -np.inf, 0
    finite = array[np.isfinite(array)]
    result = statistics(array)
    rows = result["rows"]
    for name in ("min", "max", "mean", "std"):
        assert parse(rows[name]) == pytest.approx(getattr(np, name)(finite), rel=1e-3)
    assert (rows["NaN"], rows["infinite"], rows["zeros"]) == ("3", "1", "2")
    assert result["histogram"] == np.histogram(finite, 24)[0].tolist()


@pytest.mark.parametrize(
    "array",
    [np.full(4, np.nan), np.ones(5), np.array([-1.7e308, 1.7e308]), np.array([0, 5e-324])],
)
def test_statistics_of_awkward_arrays(array):
    with np.errstate(all="raise"):
        result = statistics(array)
    assert sum(result["histogram"]) == np.isfinite(array).sum()
    json.dumps(result, allow_nan=False)


def test_looking_at_a_large_array_needs_little_memory():
    array = np.broadcast_to(np.arange(2000, dtype=np.float32), (4000, 2000))
    tracemalloc.start()
    statistics(array), value_reading(array), plane(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 2


def test_rounding_error_does_not_stretch_the_colour_scale_but_a_steady_decay_does():
    def scale(*sizes):
        return summaries.colour_scale(gradient_reading(np.array(size)) for size in sizes)

    assert scale(0, 1e-17, 0.02, 0.1, 0.3, 1) == (-2, 0)
    assert scale(*np.logspace(-29.5, 0, 30)) == (-30, 0)
    assert scale(0, np.nan) is None


def test_small_planes_are_numbers():
    array = np.arange(24).reshape(2, 2, 2, 3)
    numbers = ["12", "13", "14", "15", "16", "17"]
    assert plane(array, [1, 0]) == {"columns": 3, "numbers": numbers}


def test_large_planes_are_sampled_and_say_so():
    array = np.arange(300.0 * 20).reshape(300, 20)
    result = plane(array)
    assert result["strides"] == [3, 1]
    sent = np.frombuffer(base64.b64decode(result["float64"])).reshape(-1, result["columns"])
    np.testing.assert_array_equal(sent, array[::3])
