"""Special functions and interpolation at their awkward points."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import workbench as wb


def derivative(function, x, order=1):
    for _ in range(order):
        function = wb.grad(lambda x, f=function: f(x).sum())
    return function(np.array(x))


@pytest.mark.parametrize("order", range(1, 7))
def test_sinc_at_and_near_zero(order):
    points = [0, 1e-200, 1e-9, -1e-3, 0.3, 0.47, 0.65, 1.2, -1.3, 7.1]

    def from_integral(x):  # sinc x is the integral of cos(π x t) from 0 to 1
        def integrand(t):
            return (math.pi * t) ** order * math.cos(math.pi * (x * t + order / 2))

        return integrate.quad(integrand, 0, 1)[0]

    assert_allclose(
        derivative(np.sinc, points, order), list(map(from_integral, points)), atol=1e-11
    )


def test_i0_matches_scipy():
    x = [0, 1e-30, -0.5, 8, 40, 700]
    for order in (1, 2, 3):
        assert_allclose(derivative(np.i0, x[:-1], order), special.ivp(0, x[:-1], order), rtol=1e-12)
    assert_allclose(derivative(np.i0, x), special.i1(x), rtol=1e-12)


def test_tails():
    assert_allclose(derivative(special.log_ndtr, [-1e9, 50.0]), [1e9, 0])
    assert_allclose(derivative(special.log_ndtr, [-1e9, 50.0], 2), [-1, 0])
    assert_allclose(
        derivative(special.erfcx, [1e9, 0]), np.array([-1e-18, -2]) / math.sqrt(math.pi)
    )
    assert_allclose(derivative(special.expit, [-50.0, 50.0]), math.exp(-50))


def test_polygamma_chain():
    assert_allclose(derivative(special.gammaln, [0.5, 3], 4), special.polygamma(3, [0.5, 3]))


def test_zero_times_log_zero_is_flat():
    assert_allclose(derivative(lambda y: special.xlogy([0, 2], y), [0.0, 4]), [0, 0.5])


def test_order_of_a_bessel_function_is_refused():
    with pytest.raises(wb.UnsupportedError, match="jv by its order"):
        derivative(lambda v: special.jv(v, 1.0), [1.5])


@pytest.mark.parametrize(
    ("xp", "fp"),
    [([0, 1, 1, 2, 2], [1, 2, 5, 3, 7]), ([1], [4]), ([0, 1, 2], [-np.inf, 0, np.inf])],
)
def test_interp_at_knots_jumps_and_infinities(xp, fp):
    x = [-np.inf, -1, 0, 0.5, 1, 1.5, 2, 3, np.inf]
    np.testing.assert_array_equal(np.interp(wb.array(x), xp, fp).numpy(), np.interp(x, xp, fp))


def test_interp_slopes():
    slopes = derivative(lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]), [-1.0, 0, 1, 2, np.inf])
    assert_allclose(slopes, [0, 1, 3, 3, 0])
