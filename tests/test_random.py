from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import random

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def test_distributions():
    normal, uniform = random.normal(2, 3, COUNT).numpy(), random.uniform(-1, 3, COUNT).numpy()
    assert_allclose([normal.mean(), normal.std(), uniform.mean()], [2, 3, 1], atol=0.06)
    assert -1 <= uniform.min() < -0.99 and 2.99 < uniform.max() < 3
    assert_allclose(random.bernoulli([0, 0.3, 1], (COUNT, 3)).mean(0), [0, 0.3, 1], atol=0.01)
    assert set(random.integers(2, 5, 100).tolist()) == {2, 3, 4}
    for options in ({"logits": [0, -np.inf, np.log(3)]}, {"probs": [1, 0, 3]}):
        counts = np.bincount(random.categorical(size=COUNT, **options).numpy())
        assert_allclose(counts / COUNT, [0.25, 0, 0.75], atol=0.01)
    assert_array_equal(random.categorical(99 * np.eye(3)[[2, 0]].T, axis=0), [2, 0])
    order = random.permutation(20).tolist()
    assert order != sorted(order) == list(range(20))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_dtypes(dtype):
    for draw in (random.normal, random.uniform):
        assert draw(size=2, dtype=dtype, device="cpu").dtype == dtype
        assert draw(np.zeros(2, dtype), 1).dtype == dtype
        assert isinstance(draw(), wb.Array) and draw().shape == ()
    assert random.uniform(size=COUNT, dtype=dtype).max() < 1


def test_gradients_reach_the_parameters():
    loc, scale, low, high, rows = wb.variables([1.0, 2.0, 1.0, 5.0, np.array([7.0, 8, 9])])
    with wb.record():
        x, u = random.normal(loc, scale, 4), random.uniform(low, high)
        first = random.permutation(rows)[0]
        wb.backward([x, u, first])
    fraction = (u.item() - 1) / 4
    found = [each.grad.item() for each in (loc, scale, low, high)]
    assert_allclose(found, [4, (x.numpy().sum() - 4) / 2, 1 - fraction, fraction])
    assert_array_equal(rows.grad, rows.numpy() == first.item())


def test_one_stream_for_all_threads_apart_from_numpys():
    alone = [random.normal().item() for _ in range(200)]
    random.seed(0)
    np.random.seed(1)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda _: random.normal().item(), range(200)))
    assert sorted(together) == sorted(alone)
    assert np.random.rand() == np.random.RandomState(1).rand()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.normal(0, wb.array(-1.0)), "scale must not be negative"),
        (lambda: random.normal(np.zeros(3), 1, 2), "do not fit"),
        (lambda: random.normal(dtype=int), "float64"),
        (lambda: random.uniform(2, 1), "high - low"),
        (lambda: random.bernoulli(1.5), "between 0 and 1"),
        (lambda: random.categorical(probs=[0, 0]), "at least one class"),
        (lambda: random.categorical(), "either"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
