"""`exp`, `log`, `sin` and their relatives in plain arithmetic, which vectorises.

Each brings its argument into a small range, and sums a Taylor series there. All are within 4 units
in the last place, with or without fused multiply-add, and give NumPy's NaNs, infinities and signed
zeros. Arguments that are rare and hard go to the C library, as do functions that are not here.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.codegen.scalar import Scalar, as_scalar

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033327")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def _is_single(x: Scalar) -> bool:
    return bool(x.dtype.itemsize == 4)


def _bits(x: Any) -> Any:
    return x.view(f"i{x.dtype.itemsize}")


def _fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, with one rounding where the processor can."""
    return x.call("fma", y, z)


def _unless(is_hard: Any, function: str, result: Any, *arguments: Any) -> Any:
    """`result`, but where `is_hard` the C library's."""
    return Scalar("unless", result.dtype, (is_hard, result, *arguments), function)


def _polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """Lowest power first. Estrin's scheme has a short chain of steps that wait on each other."""
    terms = [as_scalar(each, x.dtype) for each in coefficients]
    while len(terms) > 1:
        pairs = [_fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _pieces(number: Fraction, count: int, bits: int) -> list[float]:
    """Floats that add up to `number`. All but the last have so few bits that their products with
    small integers are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        pieces.append(round(number / unit) * unit)
        number -= pieces[-1]
    return [float(each) for each in (*pieces, number)]


def _nearest(x: Any, scale: float) -> tuple[Any, Any]:
    """The integer nearest to `x * scale`, as a float and as an integer."""
    shifter = x.dtype.type(1.5 * 2 ** np.finfo(x.dtype).nmant)  # pushes the fraction's bits out
    shifted = _fma(x, scale, shifter)
    return shifted - shifter, _bits(shifted) - _bits(shifter)


def _less_multiple(x: Any, n: Any, pieces: Sequence[float]) -> Any:
    for piece in pieces:
        x = _fma(n, -piece, x)
    return x


def _at_most(x: Any, limit: float) -> Any:
    return np.where(x > limit, limit, x)  # which keeps NaN


def _within(x: Any, low: float, high: float) -> Any:
    return _at_most(np.where(x < low, low, x), high)


# Exponentials


def _ln2_pieces(x: Scalar) -> list[float]:
    return _pieces(_LN2, 2, 14 if _is_single(x) else 40)


def _power_of_two(k: Any, like: Scalar) -> Any:
    limits = np.finfo(like.dtype)
    return ((k + (limits.maxexp - 1)) << limits.nmant).view(like.dtype)


def _ldexp(x: Any, k: Any) -> Any:
    """`x * 2**k`, in two halves because the factor itself may be out of range."""
    half = k >> 1
    return x * _power_of_two(half, x) * _power_of_two(k - half, x)


def _expm1_near_zero(r: Any) -> Any:
    powers = range(2, 8 if _is_single(r) else 14)
    return _fma(r * r, _polynomial(r, [1 / math.factorial(n) for n in powers]), r)


def _split_exponential(x: Any) -> tuple[Any, Any]:
    """`k` and `e` such that `exp(x)` is `2**k * (1 + e)`."""
    n, k = _nearest(x, 1 / math.log(2))
    return k, _expm1_near_zero(_less_multiple(x, n, _ln2_pieces(x)))


def _exp(x: Any, halved: bool = False) -> Any:
    limit = 110 if _is_single(x) else 760
    k, e = _split_exponential(_within(x, -limit, limit))
    return Scalar("ldexp", x.dtype, (e + 1, k - 1 if halved else k))


def _exp2(x: Any) -> Any:
    limit = 160 if _is_single(x) else 1100
    x = _within(x, -limit, limit)
    n, k = _nearest(x, 1)
    return Scalar("ldexp", x.dtype, (_expm1_near_zero((x - n) * math.log(2)) + 1, k))


def _moderate_expm1(x: Any) -> Any:
    k, e = _split_exponential(x)
    scale = _power_of_two(k, x)
    return _fma(scale, e, scale - 1)


def _expm1(x: Any) -> Any:
    return np.copysign(np.where(x > 40, _exp(x), _moderate_expm1(_within(x, -40, 40))), x)


def _tanh(x: Any) -> Any:
    e = _moderate_expm1(_at_most(abs(x + x), 40))
    return np.copysign(e / (e + 2), x)


def _sinh(x: Any) -> Any:
    e = _moderate_expm1(_at_most(abs(x), 40))
    return np.copysign(np.where(abs(x) > 40, _exp(abs(x), True), 0.5 * (e + e / (e + 1))), x)


def _cosh(x: Any) -> Any:
    half = _exp(abs(x), halved=True)
    return half + 0.25 / half


# Logarithms


def _split_off_exponent(x: Any) -> tuple[Any, Any]:
    """`n` and `f` such that `x` is `2**n * (1 + f)`, with `1 + f` within a factor √2 of 1."""
    limits = np.finfo(x.dtype)
    is_tiny, root_half = x < limits.smallest_normal, _bits(x.dtype.type(math.sqrt(0.5)))
    bits = _bits(np.where(is_tiny, x * 2.0**64, x))
    k = (bits - root_half) >> limits.nmant
    n = k.astype(np.int32).astype(x.dtype)
    return np.where(is_tiny, n - 64, n), (bits - (k << limits.nmant)).view(x.dtype) - 1


def _artanh_series(s: Any) -> Any:
    """`log(1 + f)` is `2 artanh(s)` for `s = f / (2 + f)`, which is `2s` plus `s³` times this."""
    return _polynomial(s * s, [2 / n for n in range(3, 11 if _is_single(s) else 25, 2)])


def _split_logarithm(x: Any) -> tuple[Any, Any]:
    """`n` and `y` such that `log(x)` is `n * log(2) + y`, for positive, finite `x`."""
    n, f = _split_off_exponent(x)
    s = f / (f + 2)  # and 2s is f - fs, which leaves the largest term exact
    return n, _fma(s, _fma(s * s, _artanh_series(s), -f), f)


def _with_edges(result: Any, x: Any) -> Any:
    edge = np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x))
    return np.where((x > 0) & (x < np.inf), result, edge)


def _log(x: Any, correction: Any = None) -> Any:
    (n, y), (high, low) = _split_logarithm(x), _ln2_pieces(x)
    small = _fma(n, low, y) if correction is None else y + _fma(n, low, correction)
    return _with_edges(_fma(n, high, small), x)


def _log2(x: Any) -> Any:
    n, y = _split_logarithm(x)
    return _with_edges(_fma(y, 1 / math.log(2), n), x)


def _log10(x: Any) -> Any:
    (n, y), (high, low) = _split_logarithm(x), _pieces(_LN2 / _LN10, 2, 14 if _is_single(x) else 40)
    return _with_edges(_fma(n, high, _fma(y, 1 / math.log(10), n * low)), x)


def _log1p(x: Any) -> Any:
    u = x + 1
    return np.copysign(_log(u, (x - (u - 1)) / u), x)  # with what rounding took from `u`


def _upper_half(x: Any) -> Any:
    """Rounded to half its bits, so that the product of two such numbers is exact."""
    scaled = x * (2.0 ** (np.finfo(x.dtype).nmant // 2 + 1) + 1)
    return scaled - (scaled - x)


def _long_logarithm(x: Any) -> tuple[Any, Any]:
    """An upper half, and the rest to some bits more than a float has."""
    (n, f), (ln2, ln2_rest) = _split_off_exponent(x), _ln2_pieces(x)
    s = f / (f + 2)
    s_high, f_high = _upper_half(s), _upper_half(f)
    s_low = ((f - 2 * s_high) - s_high * f_high - s_high * (f - f_high)) / (f + 2)
    small = 2 * s_low + s * (s * s) * _artanh_series(s) + n * ln2_rest
    high = _upper_half(n * ln2 + 2 * s_high + small)
    return high, ((n * ln2 - high) + 2 * s_high) + small


def _pow(x: Any, y: Any) -> Any:
    """`exp` magnifies the error of `y * log(x)`, so that needs more bits than the result."""
    is_usual = (x > 0) & (x < np.inf)
    if _is_single(x):
        result = _exp(y.astype(np.float64) * _log(x.astype(np.float64))).astype(x.dtype)
    else:
        (high, low), y_high = _long_logarithm(x), _upper_half(y)
        large, small = y_high * high, (y - y_high) * high + y * low
        power = _exp(large + small)
        result = _fma(power, (large - (large + small)) + small, power)
        must_be_exact = (np.floor(x) == x) & (np.floor(y) == y)
        is_usual = is_usual & (abs(y) <= 32) & ~must_be_exact
    is_zero = (_bits(x) == 0) & (y > 0)  # as after a ReLU
    is_hard = ~(is_zero | (is_usual & (result < np.inf)))
    return _unless(is_hard, "pow", np.where(is_zero, 0, result), x, y)


def _cbrt(x: Any) -> Any:
    """One step of Halley's method triples the bits of a guess, and keeps one that is exact."""
    guess = _upper_half(_exp2(_log2(abs(x)) * (1 / 3)))
    other = abs(x) / (guess * guess)
    root = _fma(guess, (other - guess) / (guess + guess + other), guess)
    return np.where(root == root, np.copysign(root, x), x)


def _hypot(x: Any, y: Any) -> Any:
    square, limits = _fma(x, x, y * y), np.finfo(x.dtype)
    is_hard = ~((square > limits.smallest_normal / limits.eps) & (square < np.inf))
    return _unless(is_hard & ((x != 0) | (y != 0)), "hypot", np.sqrt(square), x, y)


def _asinh(x: Any) -> Any:
    result = np.copysign(_log1p(abs(x) + x * x / (1 + np.sqrt(_fma(x, x, 1)))), x)
    return _unless(abs(x) > 1e18, "asinh", result, x)


def _acosh(x: Any) -> Any:
    t = x - 1
    return _unless((x > 1e18) | (x < 1), "acosh", _log1p(t + np.sqrt(_fma(t, t, t + t))), x)


def _atanh(x: Any) -> Any:
    return np.copysign(0.5 * _log1p(abs(x + x) / (1 - abs(x))), x)


# Angles


def _by_quadrant(name: str, combine: Callable[..., Any]) -> Callable[[Any], Any]:
    """`combine(quadrant, sin r, cos r)`, where `x` is `r` plus whole quarter turns."""

    def function(x: Any) -> Any:
        bits, limit, terms = (11, 12_000, 5) if _is_single(x) else (33, 1e6, 9)
        n, quadrant = _nearest(x, 2 / math.pi)
        r = _less_multiple(x, n, _pieces(_HALF_PI, 4, bits))
        series = [
            _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(1, terms)])
            for odd in (0, 1)
        ]
        sine = np.where(x == 0, x, _fma(r * (r * r), series[1], r))
        result = combine(quadrant, sine, _fma(r * r, series[0], 1))
        return _unless(abs(x) > limit, name, result, x)

    return function


def _sine(quadrant: Any, sine: Any, cosine: Any) -> Any:
    sign = (quadrant >> 1) << (8 * sine.dtype.itemsize - 1)
    return (_bits(np.where((quadrant & 1) == 0, sine, cosine)) ^ sign).view(sine.dtype)


def _tangent(quadrant: Any, sine: Any, cosine: Any) -> Any:
    is_even = (quadrant & 1) == 0
    return np.where(is_even, sine, -cosine) / np.where(is_even, cosine, sine)


def _angle_of(y: Any, x: Any) -> Any:
    """Of a point with `y >= 0`: whole eighths of a turn, and the arctangent of the rest."""
    small, large = np.where(y > abs(x), abs(x), y), np.where(y > abs(x), y, abs(x))
    is_far = small > 0.5 * large
    t = np.where(is_far, small - large, small) / np.where(is_far, small + large, large)
    powers = range(3, 23 if _is_single(x) else 51, 2)
    rest = _fma(t * (t * t), _polynomial(t * t, [(-1) ** (n // 2) / n for n in powers]), t)
    eighths = is_far.astype(x.dtype)
    for is_mirrored, mirror in ((y > abs(x), 2), (x < 0, 4)):
        eighths, rest = (
            np.where(is_mirrored, mirror - eighths, eighths),
            np.where(is_mirrored, -rest, rest),
        )
    high, low = _pieces(_HALF_PI / 2, 2, 20 if _is_single(x) else 48)
    return _fma(eighths, high, _fma(eighths, low, rest))


def _atan2(y: Any, x: Any) -> Any:
    size = abs(x) + abs(y)
    is_hard = ~((size > 1e-30) & (size < np.inf))
    return _unless(is_hard, "atan2", np.copysign(_angle_of(abs(y), x), y), y, x)


def _other_side(x: Any) -> Any:
    return np.sqrt((1 - x) * (1 + x))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ldexp": _ldexp,
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "tanh": _tanh,
    "sinh": _sinh,
    "cosh": _cosh,
    "log": _log,
    "log2": _log2,
    "log10": _log10,
    "log1p": _log1p,
    "pow": _pow,
    "cbrt": _cbrt,
    "hypot": _hypot,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "sin": _by_quadrant("sin", _sine),
    "cos": _by_quadrant("cos", lambda quadrant, *waves: _sine(quadrant + 1, *waves)),
    "tan": _by_quadrant("tan", _tangent),
    "atan2": _atan2,
    "atan": lambda x: np.copysign(_angle_of(abs(x), as_scalar(1, x.dtype)), x),
    "asin": lambda x: np.copysign(_angle_of(abs(x), _other_side(x)), x),
    "acos": lambda x: _angle_of(_other_side(x), x),
}
