"""Zeros, ties, NaNs, views and errors in NumPy's array routines."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench.core.errors import ConversionError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def gradient(function, x):
    return wb.grad(lambda x: np.sum(function(x)))(np.array(x, float))


def product_derivatives(x, order, length):
    """The derivatives of `x[0] * ... * x[length - 1]`: the factors that are left, or 0."""
    found = np.zeros((len(x),) * order)
    for removed in itertools.permutations(range(length), order):
        found[removed] = np.prod(np.delete(x[:length], removed))
    return found


@pytest.mark.parametrize("x", [[2, 0, 5, 3], [0, 0, 5, 3], [0, 2, 0, 0], [0] * 4, [1, 2, 3, 4]])
def test_products_are_exact_at_zeros_to_third_order(x):
    x = np.array(x, float)
    whole, running = np.prod, lambda x: np.cumprod(x).sum()
    for order in (1, 2, 3):
        whole, running = wb.jacobian(whole), wb.jacobian(running)
        assert_array_equal(whole(x), product_derivatives(x, order, 4))
        assert_allclose(running(x), sum(product_derivatives(x, order, n) for n in range(1, 5)))


def test_a_product_that_underflows_keeps_its_gradient():
    assert_allclose(gradient(np.prod, [1e-200, 1e-200]), [1e-200, 1e-200])
    assert gradient(np.prod, 0) == 1


@pytest.mark.parametrize("std", [np.std, np.nanstd, lambda x: np.std(x, where=x > 0)])
@pytest.mark.parametrize("value", [2.0, 0.1])  # the mean of 0.1s is off by a rounding error
def test_std_of_constant_data_is_flat(std, value):
    assert_array_equal(gradient(std, [value] * 3), [0, 0, 0])


def test_var_of_constant_data_still_curves():
    assert_allclose(wb.hessian(np.var)(np.ones(2)), [[0.5, -0.5], [-0.5, 0.5]])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (np.nansum, [0, 0.25, 0.125]),
        (np.nan_to_num, [0, 0.25, 0.125]),
        (np.nanmean, [0, 0.125, 0.0625]),
        (np.nanmedian, [0, 0.125, 0.0625]),
        (lambda y: np.nanquantile(y, 0.5), [0, 0.125, 0.0625]),
        (np.nanmax, [0, 0, 0.125]),
        (np.nanprod, [0, 1, 0.25]),
        (np.nanvar, [0, -0.25, 0.125]),
        (np.nanstd, [0, -0.125, 0.0625]),
        (lambda y: np.triu(y, 1), [0, 0.25, 0.25]),
        (lambda y: np.take(y, [1, 1]), [0, 0.5, 0]),
        (lambda y: np.sort(y)[:2], [0, 0.25, 0.125]),
        (lambda y: np.select([y > 3, y > 0], [y, 2 * y]), [0, 0.5, 0.125]),
        (lambda y: np.choose([1, 0, 0], [y, 1.0]), [0, 0.25, 0.125]),
        (lambda y: np.split(y, [1])[1], [0, 0.25, 0.125]),
        (lambda y: np.roll(y, 1)[0], [0, 0, 0.125]),
        (lambda y: np.cumsum(np.flip(y))[1], [0, 0.25, 0.125]),
        (lambda y: np.pad(y, 1)[2:], [0, 0.25, 0.125]),
        (lambda y: sliding_window_view(y, 2)[1], [0, 0.25, 0.125]),
        (lambda y: np.diagonal(np.stack([y, y]), 1), [0, 0.25, 0.125]),
        (lambda y: np.bincount([0, 1, 1], y)[1], [0, 0.25, 0.125]),
    ],
)
def test_entries_that_are_left_out_get_exact_zeros(function, expected):
    assert_array_equal(gradient(lambda x: function(np.sqrt(x)), [-1, 4, 16]), expected)


def test_ties():
    assert_array_equal(gradient(np.nanmax, [2, np.nan, 2]), [0.5, 0, 0.5])
    assert_array_equal(gradient(lambda x: np.sort(x) * [1, 2, 3], [5, 5, 0]), [2, 3, 1])
    assert_array_equal(gradient(np.unique, [5, 5, 0]), [1, 0, 1])


def test_partition_arranges_long_arrays_as_numpy_does():
    x = np.random.default_rng(0).normal(size=1000).round(1)
    assert_array_equal(np.partition(wb.array(x), 300), np.partition(x, 300))


@pytest.mark.parametrize(
    "view", [np.flip, np.rot90, np.atleast_3d, lambda y: np.split(y, 2)[1], np.matrix_transpose]
)
def test_writes_go_through_views(view):
    def tripled(x):
        y = x * 1
        view(y)[0] *= 3
        return y

    assert_array_equal(gradient(tripled, np.ones((2, 2))), tripled(np.ones((2, 2))))


@pytest.mark.parametrize("view", [np.diagonal, lambda y: sliding_window_view(y, (1, 2))])
def test_read_only_views_follow_their_array(view):
    def seen(x):
        y = x * 1
        taken = view(y)
        y[0, 0] = 5 * x[1, 0]
        with pytest.raises(ValueError, match="read-only"):
            taken[0] = 0
        return taken

    expected = [seen(unit.reshape(2, 2)).sum() for unit in np.eye(4)]
    assert_array_equal(gradient(seen, np.ones((2, 2))).ravel(), expected)


@pytest.mark.parametrize(
    "copy", [lambda y: np.take(y, 0, 0), lambda y: np.tile(y, 1), lambda y: np.repeat(y, 1)]
)
def test_copies_are_independent(copy):
    y = wb.array(np.ones((2, 2)))
    copy(y)[...] = 0
    assert_array_equal(y, np.ones((2, 2)))


@pytest.mark.parametrize(
    "write",
    [
        np.copyto,
        lambda a, v: np.put(a, [0, 1], v),
        lambda a, v: np.putmask(a, [True, True], v),
        lambda a, v: np.place(a, [True, True], v),
        lambda a, v: np.put_along_axis(a, np.arange(2), v, 0),
        lambda a, v: np.add.at(a, [0, 1], v),
        lambda a, v: np.maximum.at(a, [0, 1], v),
    ],
)
def test_a_plain_array_takes_only_untracked_values(write):
    plain, x = np.zeros(2), wb.variable([3.0, 4.0])
    with wb.record(), pytest.raises(ConversionError, match="plain"):
        write(plain, x)
    assert_array_equal(plain, [0, 0])
    write(plain, x)
    assert_array_equal(plain, [3, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.pad(x, 1, lambda *_: None),
        lambda x: np.quantile(x, 0.5, weights=[1, 2], method="inverted_cdf"),
        lambda x: np.histogram([0, 1], weights=x),
        lambda x: sliding_window_view(x, 1, writeable=True),
    ],
)
def test_options_without_a_gradient_are_refused(call):
    with pytest.raises(UnsupportedError):
        gradient(call, [1, 2])


@pytest.mark.parametrize(
    "function",
    [
        *(np.argmax, np.argsort, np.nonzero, np.count_nonzero, np.any, np.all, np.size),
        *(np.result_type, np.array2string, np.nanargmin),
        lambda x: np.allclose(x, 1),
        lambda x: np.isclose(x, 1),
        lambda x: np.array_equal(x, x),
        lambda x: np.searchsorted([0, 2], x),
        lambda x: np.histogram(x, 2)[0],
    ],
)
def test_functions_without_a_gradient_take_tracked_arrays(function):
    x = np.array([3.0, 0.0, 1.0])
    with wb.record():
        found = function(wb.variable(x) * 1)
    assert_array_equal(found, function(x))


def test_numpy_testing_takes_variables():
    assert_allclose(wb.variable([1.0, 2.0]) * 2, [2, 4])
    with pytest.raises(AssertionError, match="Mismatched"):
        assert_allclose(wb.variable([1.0, 2.0]), [2, 4])
