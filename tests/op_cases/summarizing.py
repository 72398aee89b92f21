"""Sorting, running results, statistics, ranges, rounding and the methods of ufuncs."""

import numpy as np

from op_cases import case, positive
from op_cases.arranging import after

SOME = np.array([True, False, True])
GAPS = np.array([[0, np.nan, 0, 0], [0, 0, 0, 0], [np.nan, 0, np.nan, 0]], np.float16)


def real_case(*args):
    case(*args, complex=False)


case("sort", lambda x: (np.sort(x), np.sort(x, 0), np.sort(x, None)), (2, 3))
real_case("partition", lambda x: (np.partition(x, 2), np.partition(x, [1, 4], None)), (2, 5))
real_case("ptp", lambda x: (np.ptp(x), np.ptp(x, 1, keepdims=True)), (2, 3))
real_case("unique", lambda x: np.unique(x[[0, 1, 0, 2]], True, True, True), (3,))
for function in (np.unique_all, np.unique_counts, np.unique_inverse):
    real_case(function.__name__, lambda x, f=function: f(x[[0, 1, 0, 2]]), (3,))
real_case("unique_values", lambda x: np.sort(np.unique_values(x)), (3,))
real_case("median", lambda x: (np.median(x), np.median(x, 1, keepdims=True)), (2, 3))
real_case("quantile", lambda x, q: np.quantile(x, q / 2.1, (0, 2)), (2, 2, 2), positive(2))
for method in ("linear", "lower", "higher", "nearest", "midpoint", "hazen", "inverted_cdf"):
    real_case(f"percentile {method}", lambda x, m=method: np.percentile(x, 37, method=m), (6,))
real_case("nanquantile", lambda x: np.nanquantile(x + GAPS, [0.3, 1], 1), (3, 4))
real_case("nanpercentile", lambda x: np.nanpercentile(x + GAPS, 40), (3, 4))

for function in (np.cumsum, np.cumprod):
    case(function.__name__, lambda x, f=function: (f(x), f(x, 0), f(x, -1)), (2, 3))
for function in (np.cumulative_sum, np.cumulative_prod):
    case(function.__name__, lambda x, f=function: f(x, axis=-1, include_initial=True), (2, 3))
case("prod", lambda x: (x.prod(), np.prod(x, (2, 0)), np.prod(x, 1, keepdims=True)), (2, 2, 2))
case("prod options", lambda x: np.prod(x, 1, initial=2, where=SOME), (2, 3))
case("diff", lambda x, s: (np.diff(x, 2), np.diff(x, axis=0, prepend=s, append=x)), (2, 3), ())
case("ediff1d", lambda x, s: np.ediff1d(x, s, [1, 2]), (2, 2), ())
case("gradient", lambda x, h: (np.gradient(x), np.gradient(x, h, edge_order=2)), (3, 3), positive())
case(
    "gradient at coordinates",
    lambda x, h: [np.gradient(x, np.cumsum(h), axis=1, edge_order=order) for order in (1, 2)],
    (2, 4),
    positive(4),
)
case("trapezoid", lambda y, x: (np.trapezoid(y, x), np.trapezoid(y, dx=2, axis=0)), (2, 3), (3,))
real_case("unwrap", lambda x: np.unwrap(x, period=2), (5,))

for function in (np.var, np.std):
    name = function.__name__
    case(name, lambda x, f=function: (f(x), f(x, (0, 2), ddof=1, keepdims=True)), (2, 2, 2))
    case(f"{name} where", lambda x, f=function: f(x, 1, where=SOME, correction=1), (2, 3))
    case(f"{name} about a mean", lambda x, m, f=function: f(x, 1, mean=m), (2, 3), (2, 1))
case(
    "average",
    lambda x, w: (np.average(x, 0, returned=True), np.average(x, 1, w, True)),
    (2, 3),
    positive(3),
)
real_case("bincount", lambda w: np.bincount([1, 3, 1], w, 5), (3,))
real_case("histogram", lambda x: np.histogram(x, 3), (5,))
for function in (
    *(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd),
    *(np.nanmax, np.nanmin, np.nanmedian),
):
    ordered = function in (np.nanmax, np.nanmin, np.nanmedian)
    case(
        function.__name__,
        lambda x, f=function: (f(x + GAPS), f(x + GAPS, 1)),
        (3, 4),
        complex=not ordered,
    )
case("nan_to_num", lambda x: np.nan_to_num(x + GAPS, nan=2), (3, 4))

case("linspace", lambda a, b: (np.linspace(a, b, 4, axis=1), np.linspace(a, 2, 3, 0, 1)), (), (2,))
case("logspace", lambda a, b, base: np.logspace(a, b, 3, base=base), (), (2,), positive())
case("geomspace", lambda a, b: np.geomspace(-a, -b, 4), positive(), positive(2))
case("round", lambda x: (np.round(x, 1), np.around(x), x.round(-1)), (3,))
real_case("fix", np.fix, (3,))
real_case("divmod", lambda x, y: (np.divmod(x, y), divmod(x, 0.7)), (3,), positive(3))
real_case("modf", np.modf, (4,))
real_case("frexp", np.frexp, (4,))
real_case("ldexp", lambda x: np.ldexp(x, [[1], [-2]]), (3,))

for ufunc in (
    *(np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin),
    *(np.logaddexp, np.logaddexp2, np.hypot),
):
    name = ufunc.__name__
    real_case(
        f"{name}.reduce",
        lambda x, f=ufunc: (f.reduce(x), f.reduce(x, 1, keepdims=True, initial=1, where=SOME)),
        positive(3, 3),
    )
    real_case(f"{name}.accumulate", lambda x, f=ufunc: f.accumulate(x, 1), positive(2, 5))
    at = after(lambda y, v, f=ufunc: f.at(y, [1, 0, 1, 1], v))
    real_case(f"{name}.at", at, positive(3, 2), positive(4, 1))
case("add.reduceat", lambda x: np.add.reduceat(x, [0, 3, 1, 2], 1), (2, 5))
