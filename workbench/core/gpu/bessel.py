"""Bessel functions of any whole order, from the orders 0 and 1 that CuPy has.

The derivatives of `j1`, `y1`, `i1`, `i1e` and `k1` are made of these.
"""

import math
from typing import Any

import numpy as np

from workbench.core.gpu.array import missing
from workbench.core.op import Value

# Each family's two lowest orders, and the (a, b) in f[n + 1] = a · 2n/x · f[n] + b · f[n - 1].
FAMILIES = {
    "jv": ("j0", "j1", 1, -1),
    "yv": ("y0", "y1", 1, -1),
    "iv": ("i0", "i1", -1, 1),
    "ive": ("i0e", "i1e", -1, 1),
    "kv": ("k0", "k1", 1, 1),
}
_HIGHEST_ORDER = 6  # beyond it the recurrence loses too many digits
_SERIES_BELOW, _TERMS = 6.0, 24


def of_whole_order(name: str, order: Any, x: Value) -> Value:
    from scipy import special

    is_number = type(order) is np.ndarray or type(order) in (np.float32, np.float64)
    if not is_number or order.ndim or order not in range(-_HIGHEST_ORDER, _HIGHEST_ORDER + 1):
        raise missing(f"scipy.special.{name}, but for a whole order up to {_HIGHEST_ORDER},")
    zeroth, first, a, b = FAMILIES[name]
    count, wide = abs(int(order)), x.astype(np.promote_types(x.dtype, float))
    lower, value = getattr(special, zeroth)(wide), getattr(special, first)(wide)
    for n in range(1, count):
        lower, value = value, a * 2 * n / wide * value + b * lower
    if count > 1 and name[0] in "ji":  # near 0, where these vanish, the recurrence cancels
        series = _series(count, wide, b) * (np.exp(-abs(wide)) if name == "ive" else 1)
        value = np.where(abs(wide) < _SERIES_BELOW, series, value)[()]
    result = value if count else lower
    return (result * b**count if order < 0 else result).astype(x.dtype)


def _series(order: int, x: Value, sign: int) -> Value:
    step, total = sign * x * x / 4, 0.0
    for k in reversed(range(_TERMS)):
        total = total * step + 1 / (math.factorial(k) * math.factorial(k + order))
    return total * (x / 2) ** order
