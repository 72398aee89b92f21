"""Shrinks the heat maps in a panel's data, so that those of every node fit in one file."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.inspect.summaries import MAX_HEAT_MAP_SIDE

BYTES_PER_CELL = 2.7  # Four digits as text, once compressed.
FEWEST_CELLS = 32


def cells_of(shape: Sequence[int]) -> int:
    """At most how many cells the live view draws for an array of this shape."""
    return math.prod(min(side, MAX_HEAT_MAP_SIDE) for side in shape[-2:])


def cell_limit(cell_counts: Sequence[int], room: float) -> int:
    """The most cells that one map may have, if all are to fit in `room` bytes."""
    limit = MAX_HEAT_MAP_SIDE**2
    while limit > FEWEST_CELLS and BYTES_PER_CELL * np.minimum(cell_counts, limit).sum() > room:
        limit //= 2
    return limit


def thinned(data: Any, limit: int) -> Any:
    """`data`, with each heat map in it sampled to `limit` cells of the digits that are shown."""
    if isinstance(data, list):
        return [thinned(each, limit) for each in data]
    if not isinstance(data, dict):
        return data
    if "float64" not in data:
        return {name: thinned(each, limit) for name, each in data.items()}
    cells = np.frombuffer(base64.b64decode(data["float64"]), "<f8").reshape(-1, data["columns"])
    rows, columns = data["strides"]
    while cells.size > limit:
        if len(cells) > cells.shape[1]:
            cells, rows = cells[::2], 2 * rows
        else:
            cells, columns = cells[:, ::2], 2 * columns
    digits = " ".join(f"{number:.4g}" for number in cells.ravel().tolist())
    return {
        "columns": cells.shape[1],
        "strides": [rows, columns],
        "digits": digits.replace("inf", "Infinity"),
    }
