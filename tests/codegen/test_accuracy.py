"""Generated arithmetic against NumPy's in a wider dtype, and on its special values."""

import itertools
import math

import numpy as np
import pytest
from codegen.natively import compiled
from numpy.testing import assert_array_equal

from workbench.core.op import OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
UNARY = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sin, np.cos, np.tan),
    *(np.sinh, np.cosh, np.tanh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh),
    *(np.arctanh, np.cbrt),
    *[lambda x, n=n: x**n for n in (3, 4, -1, -2, 1.5)],
]
BINARY = [np.arctan2, np.hypot, np.power]
UFUNCS = [op.forward for op in OPS.values() if op.scalar and op.forward.__name__ in dir(np)]


def special_values(dtype):
    if np.dtype(dtype).kind == "b":
        return np.array([False, True])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, 8, 31, 64, -1, -2, -7, limits.min, limits.max]
        return np.array([x for x in values if x >= limits.min], dtype)
    limits = np.finfo(dtype)
    values = [0, 0.5, 1, 2, 2.5, 8, 1000, limits.max, limits.smallest_subnormal, np.inf, np.nan]
    return np.array(values + [-x for x in values], dtype)


def arguments(dtype, seed, count=30_000):
    """Any bit pattern, and more of those near where functions change their method or overflow."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    parts = [rng.integers(0, 256, count * limits.bits // 8, np.uint8).view(dtype)]
    parts += [rng.uniform(-reach, reach, count) for reach in (0.5, 1, 3, 45, 110, 760, 1100, 2e6)]
    parts += [1 + rng.standard_normal(count) * 10 ** rng.uniform(-16, 0, count)]
    parts += [np.arange(count) * (np.pi / 2), rng.integers(0, 700_000, count) * (np.pi / 2)]
    return rng.permutation(np.concatenate([x.astype(dtype) for x in parts]))


def errors_in_ulp(found, exact):
    rounded = exact.astype(found.dtype)
    is_ordinary = np.isfinite(rounded) & (np.abs(rounded) < np.finfo(found.dtype).max)
    assert_array_equal(found[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    return np.abs(found - exact)[is_ordinary] / np.spacing(np.abs(rounded[is_ordinary]))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="needs a wider float")
@pytest.mark.parametrize(
    ("dtype", "wider"), [(np.float32, np.float64), (np.float64, np.longdouble)]
)
def test_functions_are_within_4_ulp(target, dtype, wider):
    def all_of(x, y):
        return [f(x) for f in UNARY] + [f(x, y) for f in BINARY]

    x, y = arguments(dtype, 0, 8000), arguments(dtype, 1, 8000)
    pairs = zip(compiled(all_of, x, y), all_of(x.astype(wider), y.astype(wider)), strict=True)
    worst = [float(errors_in_ulp(found, exact).max()) for found, exact in pairs]
    assert all(each <= 4 for each in worst), dict(zip(UNARY + BINARY, worst, strict=True))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"])
def test_every_scalar_form_on_special_values(target, dtype):
    x, y = np.array(list(itertools.product(special_values(dtype), repeat=2)), dtype).T.copy()
    expected = {}
    for ufunc in UFUNCS:
        try:
            result = ufunc(*(x, y)[: ufunc.nin])
        except (TypeError, ValueError):
            continue
        if result.dtype == dtype or result.dtype == bool:
            expected[ufunc] = result
    ufuncs = tuple(expected)
    lacking = ["floor_divide"] if x.dtype.kind == "f" else ["reciprocal", "power", "signbit"]
    found = compiled(lambda x, y: [f(*(x, y)[: f.nin]) for f in ufuncs], x, y, allow=lacking)
    for (ufunc, theirs), ours in zip(expected.items(), found, strict=True):
        if theirs.dtype.kind != "f":
            assert_array_equal(ours, theirs, ufunc.__name__, strict=True)
            continue
        limits = np.finfo(dtype)
        np.testing.assert_allclose(
            ours, theirs, 4 * limits.eps, limits.smallest_subnormal, err_msg=ufunc.__name__
        )
        # NumPy's own choice between two zeros depends on the processor.
        has_sign = ~np.isnan(theirs) & ((x != y) | (ufunc.__name__[-3:] not in "max min mum"))
        assert_array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]), ufunc.__name__)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_cases_are_exact(target, dtype):
    n = np.arange(10, dtype=dtype)
    found = compiled(lambda a, b, n: (np.log2(a), np.log10(b), np.exp2(n), 2**n), 2**n, 10**n, n)
    assert_array_equal(found, [n, n, 2**n, 2**n])
    assert_array_equal(compiled(lambda x: np.cbrt(x), -(n**3)), -n)
    assert_array_equal(compiled(np.hypot, 3 * n, 4 * n), 5 * n)
    whole = np.arange(2, 12, dtype=dtype)
    assert_array_equal(compiled(np.power, whole, n % 6), np.round(whole ** (n % 6)))
    assert_array_equal(compiled(lambda x: [np.cos(x), np.exp(x), np.cosh(x)], 0 * n), 1)


def test_arithmetic_is_not_reordered_or_contracted(target):
    def f(a, b, c):
        return a * b - c, (a + c) - c, a / 3, np.sqrt(a * a - a * a)

    a, b = np.random.default_rng(0).standard_normal((2, 101)).astype(np.float32)
    assert_array_equal(compiled(f, a, b, a * b), f(a, b, a * b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_long_sums_are_as_accurate_as_pairwise_ones(target, dtype, layout):
    count = 700_001
    x = np.full((count, 3), 0.1, dtype, order=layout)
    x[:, 1] = np.random.default_rng(0).uniform(0, 1, count)
    exact = np.array([math.fsum(column) for column in x.T.tolist()])
    whole, columns, product = compiled(
        lambda x: (x.sum(), x.sum(0), x.T @ np.ones((count, 2), dtype)), x
    )
    allowed = np.log2(count) * np.finfo(dtype).eps  # the bound on a pairwise sum
    assert abs(whole / exact.sum() - 1) <= abs(x.sum() / exact.sum() - 1) + 3 * np.finfo(dtype).eps
    assert np.abs(columns / exact - 1).max() < allowed
    assert np.abs(product[:, 0] / exact - 1).max() < 20 * allowed


def test_a_sum_keeps_infinities_and_nans(target):
    x = np.ones((4, 5000), np.float32)
    x[0, 7], x[1, 7], x[2, 7], x[2, 4000] = np.inf, np.nan, np.inf, -np.inf
    for name in ("sum", "max", "min", "mean", "argmax", "argmin"):
        assert_array_equal(compiled(lambda x, n: getattr(x, n)(1), x, name), getattr(x, name)(1))
