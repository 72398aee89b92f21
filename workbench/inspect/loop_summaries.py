"""A loop's charts as plain data, of a size that does not grow with the loop's length."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from workbench.inspect.labels import short_name
from workbench.inspect.loops import Loop
from workbench.inspect.norms import norms_of
from workbench.inspect.on_device import fetched, left_in_place
from workbench.inspect.positions import Position
from workbench.inspect.summaries import HostArray, format_number

MAX_POINTS, MAX_UNITS = 400, 64
MAX_LINES, MAX_CHOICES = 4, 32
LEVELS = 127  # A heat map's cells are signed bytes, and -128 is a cell with no finite number.


@left_in_place()
def norm_lines(loop: Loop) -> dict[str, Any]:
    """The norms of the first few states. Before any backward pass, those are of their values."""
    positions = charted(loop)
    drawn = positions[: max(1, min(len(_states(loop)), MAX_LINES))]
    norms, of = [position.grad_norms() for position in drawn], "gradient"
    if all(node.grad is None for each in drawn for node in (each.node, each.at(0)) if node) and all(
        np.isnan(each).all() for each in norms
    ):
        norms, of = [position.value_norms() for position in drawn], "value"
    return {
        "of": of,
        "stride": _stride(len(loop)),
        "lines": [_logs(each) for each in norms],
        "names": [short_name(position.node) for position in positions],
        "weights": [short_name(weight) for weight in loop.weights[:MAX_CHOICES]],
    }


def _states(loop: Loop) -> list[Position]:
    """A running total, such as a loss, says nothing about the flow of the gradient."""
    states = [each for each in loop.states if each.number not in loop._body.totals] or loop.states
    by_name: dict[object, list[Position]] = {}
    for state in states:
        by_name.setdefault(state.node.name or state, []).append(state)
    # Branches that assign one name make one line between them.
    return [
        loop[name] if isinstance(name, str) and len(all_) > 1 else all_[0]
        for name, all_ in by_name.items()
    ]


def charted(loop: Loop) -> list[Position]:
    """What a chart can be of: the states, then the other named ops, the last first."""
    states = _states(loop)
    taken = {state.node.name for state in states} | {None}
    named = [position for position in reversed(loop.body) if position.node.name not in taken]
    return ([*states, *named] or loop.body[-1:])[:MAX_CHOICES]


@np.errstate(all="ignore")
def heat_map(loop: Loop, choice: int, of: str) -> dict[str, Any]:
    """Units by iterations. Gradients span many powers of ten, so theirs is a log scale."""
    table = _pooled(charted(loop)[choice].unit_map("value" if of == "value" else "grad", MAX_UNITS))
    finite = np.isfinite(table)
    sizes = np.abs(table[finite & (table != 0)])
    levels, ends = np.zeros(table.shape), []
    if sizes.size and of == "value":
        levels = table / sizes.max() * LEVELS
        ends = [format_number(each, 2) for each in (-sizes.max(), sizes.max())]
    elif sizes.size:
        # A few cells near zero must not take up the scale, so it starts a little under the
        # smallest of the iterations' largest.
        peaks = np.where(finite, np.abs(table), 0).max(1)
        low = math.log10(peaks[peaks > 0].min()) - 1
        high = math.log10(sizes.max())
        levels = np.clip((np.log10(np.abs(table)) - low) / (high - low), 0, 1) * LEVELS
        ends = [format_number(each, 1) for each in (10**low, sizes.max())]
    cells = np.where(finite, np.round(levels), -128).astype(np.int8).T
    return {
        "of": of,
        "units": table.shape[1] if finite.any() else 0,
        "ends": ends,
        "cells": base64.b64encode(cells.tobytes()).decode(),
    }


def share_lines(loop: Loop) -> list[dict[str, Any]]:
    """For each shared weight, the norms of each iteration's share and of their running sum."""
    return [
        {"shares": _logs(each.norms), "running": _logs(each.running_norms)}
        for each in loop.shares(loop.weights[:MAX_CHOICES])
    ]


@np.errstate(all="ignore")
@left_in_place()
def truncation_lines(loop: Loop, choice: int) -> dict[str, Any]:
    """How the weight's gradient after k steps differs from the whole one, for each k."""
    weight = loop.weights[choice]
    rows = loop.truncation(weight, None if len(loop) <= MAX_POINTS else _affordable(loop))
    whole = rows[-1] if len(rows) == len(loop) else weight.grad
    if whole is None:
        raise ValueError("No backward pass has reached this weight.")
    sizes, size = norms_of(list(rows)), norms_of([whole])[0]
    cosines = [
        np.vdot(row / each, whole / size).real for row, each in zip(rows, sizes, strict=True)
    ]
    return {
        "errors": [_log(each / size) for each in norms_of(list(rows - whole))],
        "norms": [format_number(each, 3) for each in sizes],
        "whole": format_number(size, 3),
        "cosines": [format_number(each, 3) for each in fetched(cosines)],
    }


def _affordable(loop: Loop) -> int:
    """Steps to follow in a long loop, where a gradient may enter at every iteration."""
    return min(MAX_POINTS, max(10, 100_000 // len(loop)))


def _stride(length: int) -> int:
    return -(-length // MAX_POINTS)


def _pooled(table: HostArray) -> HostArray:
    """The largest of each run of `_stride` rows, so that no spike is lost."""
    stride = _stride(len(table))
    padding = np.full((-len(table) % stride, *table.shape[1:]), np.nan)
    runs = np.concatenate([table, padding])
    runs = runs.reshape(len(runs) // stride, stride, *table.shape[1:])
    largest = np.nan_to_num(np.abs(runs), nan=-1).argmax(1, keepdims=True)
    return np.take_along_axis(runs, largest, 1)[:, 0]


def _logs(norms: HostArray) -> list[float | str | None]:
    return [_log(each) for each in _pooled(norms).tolist()]


def _log(size: float) -> float | str | None:
    """JSON has no infinities, so zero and overflow are words. None is no number at all."""
    if math.isnan(size):
        return None
    return "zero" if size == 0 else "infinite" if size == math.inf else round(math.log10(size), 5)
