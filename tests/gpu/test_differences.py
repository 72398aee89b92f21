"""Where CuPy is silently unlike NumPy, the result is NumPy's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TABLE = np.arange(12.0).reshape(3, 4)
EDGES = np.array([1, -1, 0.0, -0.0, 0.1, -0.3, 7.5, np.inf, -np.inf, np.nan])


def test_the_stand_in_has_the_faults_that_are_closed_here(machine):
    from cupy_stand_in.modules import cupy

    x = cupy.asarray([1.0, 2.0, 3.0])
    assert x[cupy.asarray([4])].tolist() == [2]
    x[[0, 0]] = cupy.asarray([5.0, 6.0])
    assert x[0].item() == 5
    assert np.isnan(cupy.linalg.inv(cupy.zeros((2, 2))).get()).all()
    assert (type(x.sum()), (cupy.ones(1) // 0.1).item()) == (cupy.ndarray, 10)
    assert (cupy.asarray(np.float32([1e-30])) * 1e-10).item() == 0
    for refused in (np.asarray, lambda x: x + np.ones(3), lambda x: np.sum(x, where=True)):
        with pytest.raises(TypeError):
            refused(x)


@pytest.mark.parametrize("index", [[0, 3], [-4], ([0, 1], [1, 4]), (..., [4]), (None, 0, [9])])
@pytest.mark.parametrize("on_device", [False, True])
def test_an_index_out_of_range_raises(gpu, index, on_device):
    parts = index if type(index) is tuple else (index,)
    if on_device:
        parts = tuple(wb.array(p, device=gpu) + 0 if type(p) is list else p for p in parts)
    x = wb.array(TABLE, device=gpu)
    for use in (x.__getitem__, lambda i: x.__setitem__(i, 1), lambda i: np.add.at(x, i, 1)):
        with pytest.raises(IndexError, match="out of bounds"):
            use(parts)
    assert_array_equal(x, TABLE)


def test_an_index_is_checked_again_after_a_write_and_in_every_cached_call(gpu):
    x, index = wb.array(TABLE, device=gpu), wb.array([0, 1], device=gpu)
    pick = wb.cached(lambda x, index: x[index])
    assert_array_equal(pick(x, index), TABLE[:2])
    index[1:] = 3
    for use in (lambda: x[index], lambda: pick(x, index), lambda: np.take(index, [2])):
        with pytest.raises(IndexError):
            use()


@pytest.mark.parametrize("seed", range(8))
def test_the_last_write_wins(gpu, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(-3, 3, 9), rng.integers(-4, 4, 9)
    for index in [(rows,), (rows, columns), (slice(None), columns), (rows[:, None], columns)]:
        expected, values = TABLE.copy(), rng.normal(size=TABLE[index].shape)
        expected[index] = values
        for place in (lambda i: i, lambda i: wb.array(i, device=gpu)):
            x = wb.array(TABLE, device=gpu)
            x[tuple(i if type(i) is slice else place(i) for i in index)] = values
            assert_array_equal(x, expected)


def test_solver_failures_raise(gpu):
    singular = wb.array(np.ones((2, 2)), device=gpu)
    for fail in (
        np.linalg.inv,
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: np.linalg.cholesky(-a),
    ):
        for run in (fail, wb.cached(fail)):
            with pytest.raises(np.linalg.LinAlgError):
                run(singular)


@pytest.mark.parametrize("function", [np.floor_divide, np.remainder])
def test_division_with_a_remainder(gpu, function):
    found, expected = (
        function(wb.array(EDGES[:, None], device=gpu), EDGES),
        function(EDGES[:, None], EDGES),
    )
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found)[expected == 0], np.signbit(expected)[expected == 0])


def overlapping_write(x):
    x[1:] = x[:-1]
    return x


def write_to_a_reshaped_result(x):
    y = x.T * 2  # in Fortran order, so this reshape is a copy
    y.reshape(-1)[0] = 99
    return y


def scalars_and_views(x):
    entry, total, row = x[0, 0], x.sum(), x[np.argmax(x[:, 0])]
    alias = total
    entry += 1
    alias += 1
    row += 1
    return x * total


def repeats_added_up(x):
    z, small = x * 1j, x.astype(np.int8)
    np.add.at(z, [0, 0], 1 + 2j)
    np.add.at(small, [0, 0], 3)
    return z + small


@pytest.mark.parametrize(
    "function",
    [
        *(overlapping_write, write_to_a_reshaped_result, scalars_and_views, repeats_added_up),
        lambda x: np.convolve(np.where(x == 0, np.nan, x).ravel(), [1, 2, 3], "same"),
        lambda x: np.fft.irfft(x + 1j),
        lambda x: np.linalg.eigvals(x[:, :3] + x[:, :3].T).max(),
        lambda x: np.linalg.solve(x[:, :3] + np.eye(3), np.stack([x, x])),
        lambda x: np.argmax(x, 1, keepdims=True) + np.isin(x, [1, 2]),
        lambda x: np.stack([f(n, x + 0.5) for f in (special.jv, special.ive) for n in (-3, 2, 6)]),
        lambda x: np.stack([f(n, x + 0.5) for f in (special.yv, special.kv) for n in (-1, 0, 4)]),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_numpys_result(gpu, function):
    found = function(wb.array(TABLE, device=gpu))
    assert found.device == gpu
    assert_allclose(found.numpy(), function(TABLE.copy()), rtol=1e-9, atol=1e-12, strict=True)


def test_negative_powers_of_integers_raise(gpu):
    with pytest.raises(ValueError, match="negative integer powers"):
        2 ** wb.array([1, -1], device=gpu)
