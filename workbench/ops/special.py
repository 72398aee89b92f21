"""NumPy's own special functions. Each op computes a derivative of any order, and its rule is the
same op one order higher, so no quotient has to be differentiated where it is 0 / 0.
"""

import math
from collections.abc import Callable

import numpy as np

from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import implements


def _sinc_derivative(x: Value, order: int) -> Value:
    y = math.pi * x
    near = np.abs(y) < 1 + order / 2  # where the recurrence would cancel
    small, large = np.where(near, y, 0), np.where(near, 1, y)

    series, squared = np.zeros_like(y), small * small
    for power in reversed(range(order % 2, 22 + 2 * order, 2)):
        sign = -1 if (order + power) % 4 else 1
        series = series * squared + sign / (math.factorial(power) * (order + power + 1))

    # Differentiating y · f = sin y n times gives y · f⁽ⁿ⁾ + n · f⁽ⁿ⁻¹⁾ = sin⁽ⁿ⁾ y.
    waves, recurred = (np.sin(large), np.cos(large)), 0
    for n in range(order + 1):
        recurred = ((-1) ** (n // 2) * waves[n % 2] - n * recurred) / large
    return math.pi**order * np.where(near, series * small if order % 2 else series, recurred)


def _i0_derivative(x: Value, order: int) -> Value:
    """I₀(x) is the mean of exp(x cos θ) around the circle, and each derivative adds a cos θ."""
    points = 64  # in a quarter turn: exact to rounding for every x at which I₀ is finite
    cosines = [math.cos((point + 0.5) * math.pi / 2 / points) for point in range(points)]
    both_halves = np.sinh if order % 2 else np.cosh
    return sum(cosine**order / points * both_halves(cosine * x) for cosine in cosines)


def _declare(
    function: Callable[[Value], Value], derivative: Callable[[Value, int], Value], formula: str
) -> None:
    def forward(x: Value, order: int) -> Value:
        return derivative(x.astype(np.promote_types(x.dtype, float)), order).astype(x.dtype)

    name = function.__name__
    higher: Op = Op(
        f"{name}_derivative",
        forward,
        lambda g, _out, x, order: g * higher(x, order + 1),
        kind=Kind.ELEMENTWISE,
        formulas=(f"{{g}} · the next derivative of {name} at {{x}}",),
    )
    op = Op(
        name,
        function,
        lambda g, _out, x: g * higher(x, 1),
        kind=Kind.ELEMENTWISE,
        formulas=(formula,),
    )

    @implements(function)
    def call(x: Value) -> Value:
        return op(x)


_declare(np.sinc, _sinc_derivative, "{g} · (cos(π · {x}) − {out}) / {x}, and 0 at 0")
_declare(np.i0, _i0_derivative, "{g} · I₁({x})")
