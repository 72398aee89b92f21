"""A monitor's dashboard as plain data, of bounded size. The widget and the still both draw it."""

import base64
import math
from typing import Any

import numpy as np

from workbench.inspect.monitoring.history import Sample, Series
from workbench.inspect.monitoring.plots import TITLES, curves
from workbench.inspect.monitoring.training import MOST_SERIES, Monitor
from workbench.inspect.summaries import format_number

MOST_LINES, MOST_POINTS, MOST_EVENTS = 40, 128, 200
ROWS, COLUMNS = 48, 128  # of a histogram over time


def report(
    monitor: Monitor, query: str = "", chosen: str = "", log: bool = False
) -> dict[str, Any]:
    """The names that contain each word of `query`, with the histograms of the `chosen` one."""
    words = query.lower().split()
    with monitor.reading(whole_steps=True) as everything:
        matching = [each for each in everything if _has(words, each.name, each.origin.op)]
        shown = matching[:MOST_LINES]
        arrays = [each for each in shown if each.shape] or shown
        focus = next((each for each in shown if each.name == chosen), arrays[0] if arrays else None)
        last = max(monitor.step, 1)
        lines = [_line(each, everything.index(each)) for each in shown]
        return {
            "steps": monitor.step,
            "interval": monitor.interval,
            "x": axis([0, last], whole=True),
            "charts": {
                kind: {"title": title, "y": _axis_of_lines([line[kind] for line in lines])}
                for kind, title in TITLES.items()
            },
            "lines": lines,
            "chosen": focus and focus.name,
            "histograms": [histogram(track.samples, last) for track in focus.tracks.values()]
            if focus
            else [],
            "events": _events(monitor, words) if log else [],
            "alarm": _alarm(monitor),
            "notices": _notices(monitor, len(matching)),
        }


def _has(words: list[str], *texts: str) -> bool:
    text = " ".join(texts).lower()
    return all(word in text for word in words)


def _line(series: Series, colour: int) -> dict[str, Any]:
    described = {
        "name": series.name,
        "op": series.origin.op,
        "shape": series.shape,
        "source": str(series.origin.place.site.source),
        "colour": colour,
    }
    return described | {kind: _points(curve) for kind, curve in curves(series).items()}


def _points(curve: dict[int, float]) -> list[tuple[int, float | None]]:
    """None stands for a number that is not finite. The newest point is always among them."""
    points = list(curve.items())
    kept = points[: -1 : math.ceil(len(points) / MOST_POINTS) or 1] + points[-1:]
    return [(step, float(f"{y:.4g}") if abs(y) < 1e308 else None) for step, y in kept]


def _axis_of_lines(lines: list[list[tuple[int, float | None]]]) -> dict[str, Any] | None:
    if not any(lines):
        return None
    numbers = [y for line in lines for _step, y in line if y is not None] or [0.0]
    powers = [math.log10(y) for y in numbers if y > 0]
    if min(numbers) < 0 or not powers or max(powers) - min(powers) < 1:
        return axis(numbers)
    return axis([math.floor(min(powers)), math.ceil(max(powers))], whole=True) | {"log": True}


def axis(numbers: list[float], whole: bool = False) -> dict[str, Any]:
    """A range around the numbers, with a few round ticks in it."""
    low, high = max(min(numbers), -1e300), min(max(numbers), 1e300)
    if not high - low > max(1e-6 * abs(high), 1e-300):
        margin = abs(high) / 10 if abs(high) > 1e-290 else 1
        low, high = high - margin, high + margin
    least = max((high - low) / 5, whole)
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least)
    ticks = [step * each for each in range(math.ceil(low / step), math.floor(high / step) + 1)]
    labelled = [(at, format_number(round(at) if whole else at)) for at in ticks]
    return {"low": low, "high": high, "ticks": labelled, "log": False}


def histogram(samples: list[Sample], last_step: int) -> dict[str, Any] | None:
    """Each sample has its own bins. These are spread over one range, a column for each step."""
    finite = [each for each in samples if math.isfinite(each.max - each.min)]
    if not finite:
        return None
    y = axis([min(each.min for each in finite), max(each.max for each in finite)])
    edges = np.linspace(y["low"], y["high"], ROWS + 1)
    steps = np.array([each.step for each in samples])
    middles = (np.arange(COLUMNS) + 0.5) * last_step / COLUMNS
    nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, middles)
    columns = {at: _column(samples[at], edges) for at in set(nearest.tolist())}
    cells = np.array([columns[at] for at in nearest.tolist()])
    reach = max(np.diff(steps).max(initial=1), last_step / COLUMNS)
    cells[abs(steps[nearest] - middles) > reach] = 0  # the name was not seen there
    return {"y": y, "rows": ROWS, "cells": base64.b64encode(cells.T[::-1].tobytes()).decode()}


def _column(sample: Sample, edges: Any) -> Any:
    """Levels from 0 to 255, by the square root of the count, so that thin tails show."""
    shares = np.zeros(ROWS)
    if sample.bins:
        below = np.concatenate([[0], np.frombuffer(sample.bins, np.uint16).cumsum()])
        own_edges = np.linspace(sample.min, sample.max, len(below))
        shares = np.diff(np.interp(edges, own_edges, below)).clip(0)
    elif math.isfinite(sample.min):
        shares[np.searchsorted(edges[1:-1], sample.min)] = 1
    return (255 * np.sqrt(shares / (shares.max() or 1))).astype(np.uint8)


def _events(monitor: Monitor, words: list[str]) -> list[dict[str, Any]]:
    """The newest first."""
    events = []
    for series, phase, sample in reversed(monitor.log):
        counts = ((sample.nan, "NaN"), (sample.inf, "inf"))
        trouble = ", ".join(f"{count} {what}" for count, what in counts if count)
        if _has(words, series.name, series.origin.op, phase, trouble):
            numbers = (sample.min, sample.max, sample.mean, sample.std, sample.norm)
            texts = ["–" if math.isnan(each) else format_number(each, 3) for each in numbers]
            labels = {"step": sample.step, "name": series.name, "op": series.origin.op}
            zeros = f"{sample.zeros:.0%}"
            events.append(labels | {"phase": phase, "numbers": [*texts, zeros], "trouble": trouble})
            if len(events) == MOST_EVENTS:
                break
    return events


def _alarm(monitor: Monitor) -> dict[str, Any] | None:
    if (alarm := monitor.alarm) is None:
        return None
    source = alarm.event.source
    return {
        "message": str(alarm),
        "step": alarm.step,
        "source": {"label": source.label, "text": source.text, "span": source.span},
        "hasTape": monitor.tape is not None,
        "isSampled": monitor.interval > 1 and monitor.stop_on is None,
    }


def _notices(monitor: Monitor, matching: int) -> list[str]:
    notices = []
    if matching > MOST_LINES:
        notices.append(
            f"The first {MOST_LINES} of {matching} names are drawn. Filter to see others."
        )
    if monitor.is_full:
        notices.append(f"Only {MOST_SERIES} names are kept. Choose them with `pattern`.")
    return notices
