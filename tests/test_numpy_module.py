"""Course code under `from workbench import numpy as np`, against the same code under NumPy."""

import inspect
import pickle

import numpy
import pytest
from numeric import numeric_gradients
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import numpy as np


def character_rnn(np, Wxh, Whh, Why):
    inputs, targets = [0, 2, 1, 1], [2, 1, 1, 0]
    xs, hs, ps = {}, {-1: np.copy(numpy.zeros((2, 1)))}, {}
    loss = 0
    for t in range(len(inputs)):
        xs[t] = np.zeros((3, 1))
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(np.dot(Wxh, xs[t]) + np.dot(Whh, hs[t - 1]))
        y = np.dot(Why, hs[t])
        ps[t] = np.exp(y) / np.sum(np.exp(y))
        loss += -np.log(ps[t][targets[t], 0])
    return loss


def sampling(np, W):
    np.random.seed(3)
    rng = np.random.default_rng(4)
    table, x, scores = numpy.arange(3.0), np.eye(3)[0], []
    for t in np.arange(6):
        p = np.exp(x.dot(W))
        p /= p.sum()
        choice = np.random.choice(range(3), p=p.ravel()) if t % 2 else rng.choice(3, p=p)
        x = np.random.randn(3)
        x += p * table[t % 3]
        scores.append(np.log(p[choice]))
    return np.mean(scores)


def pendulum(np, length, start):
    times = np.linspace(0, 1, 12)
    states = np.empty((len(times), 2))
    states[0] = start
    energy = np.zeros_like(numpy.ones(12))
    for i in range(1, len(times)):
        angle, speed = states[i - 1]
        states[i] = states[i - 1] + times[1] * np.array([speed, -9.8 / length * np.sin(angle)])
        energy[i] = np.linalg.norm([angle, speed])
    return np.sum([energy.max(), np.exp([angle, speed])[0]])


def kalman_filter(np, dt, noise):
    F, H = np.array([[1, dt], [0, 1]]), np.array([[1, 0]])
    x, P, total = np.zeros(2), np.identity(2), np.zeros(1)
    for z in np.asarray([0.9, 2.1, 2.8]):
        x, P = F.dot(x), F @ P @ F.T + np.diag([noise**2, 0.1]) + np.full((2, 2), noise**2 / 9)
        S = H @ P @ H.T + 0.5
        K = P @ H.T @ np.linalg.inv(S)
        residual = z - H @ x
        x += K @ residual
        P = (np.eye(2) - K @ H) @ P
        total += residual**2 / S[0] + np.log(S[0])
    return total[0]


def noisy(np, loc, scale):
    np.random.seed(0)
    total = 0
    for source in (np.random, np.random.default_rng(1)):
        draws = [
            source.normal(loc, scale**2, size=(3, 2)).ravel(),
            source.uniform(low=loc, high=5),
            source.laplace(loc, scale=scale**2),
            [source.exponential(scale**2), source.lognormal(sigma=scale**2), source.choice(loc)],
            source.permutation(loc) * source.binomial(5, 1 / (1 + scale**2)),
        ]
        joined = np.concatenate(draws)
        source.shuffle(joined)
        total = total + joined @ np.arange(len(joined))
    return total


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (character_rnn, [(2, 3), (2, 2), (3, 2)]),
        (sampling, [(3, 3)]),
        (pendulum, [(), (2,)]),
        (kalman_filter, [(), ()]),
        (noisy, [(2,), ()]),
    ],
)
def test_programs(program, shapes):
    inputs = [numpy.random.default_rng(len(s)).uniform(0.5, 1.5, s) for s in shapes]
    variables = wb.variables(inputs)
    with wb.record() as tape:
        loss = program(np, *variables)
    loss.backward()
    assert loss.item() == pytest.approx(program(numpy, *inputs), rel=1e-12)
    assert program(np, *inputs) == program(numpy, *inputs)
    expected = numeric_gradients(lambda *xs: program(numpy, *xs), inputs)
    for variable, gradient in zip(variables, expected, strict=True):
        assert_allclose(variable.grad, gradient, rtol=1e-6, atol=1e-8)
    assert {node.source.file for node in tape.nodes} == {__file__}


PLAIN = numpy.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda np: np.zeros((2, 3), dtype=np.float32, order="F"),
        lambda np: np.full(2, 7),
        lambda np: np.full_like(PLAIN, 2.5, dtype=int),
        lambda np: np.ones_like([1, 2]),
        lambda np: np.arange(np.array(2), 9, step=3),
        lambda np: np.linspace(0, 1, 3, retstep=True)[0],
        lambda np: np.meshgrid([1, 2], PLAIN[0])[1],
        lambda np: np.array(object=PLAIN, ndmin=3),
        lambda np: np.array([np.ones(2), [1, 2]], np.float32, ndmin=3),
        lambda np: np.array([np.ones(2).sum(), 1j]),
        lambda np: np.array([]),
        lambda np: np.asarray(PLAIN, int),
        lambda np: np.ascontiguousarray(np.eye(2, 3).T),
        lambda np: np.asarray(np.ones(2).sum()),
        lambda np: np.random.default_rng(0).choice(5, 3, replace=False),
    ],
)
def test_constructors(make):
    assert type(make(np)) is numpy.ndarray
    with wb.record():
        made = make(np)
        assert isinstance(made, wb.Array) and isinstance(made, np.ndarray)
    assert_array_equal(made.numpy(), make(numpy), strict=True)


def test_copies_and_aliases_are_numpys():
    with wb.record():
        plain, ours = numpy.zeros(2), np.zeros(2)
        for source in (plain, ours):
            assert np.asarray(source) is source and np.array(source, copy=False) is source
            np.array(source)[0] = 1
            np.atleast_2d(source)[0, 1] = 2
            assert source.tolist() == [0, 2]


def test_other_dtypes_stay_numpys():
    x = wb.variable(1.0)
    with wb.record():
        others = [np.array(["a"]), np.empty(2, object), np.zeros(2, "f4,i4"), np.full(2, None)]
        assert all(type(each) is numpy.ndarray for each in others)
        assert np.isscalar(x * 2) and not isinstance(x * 2, np.ndarray)


def test_it_passes_for_numpy():
    import workbench.numpy.linalg
    from workbench.numpy import zeros
    from workbench.numpy.random import default_rng

    assert all(hasattr(np, name) for name in numpy.__all__ if name in vars(numpy))
    assert np.ndarray is numpy.ndarray and np.float32 is numpy.float32 and np.ma is numpy.ma
    assert np.linalg is workbench.numpy.linalg and np.linalg.LinAlgError is numpy.linalg.LinAlgError
    assert isinstance(np.add, np.ufunc) and np.add.nin == 2 and np.add.__name__ == "add"
    assert {numpy.sum: 1}[np.sum] and np.sum.__doc__ == numpy.sum.__doc__
    assert inspect.signature(np.sum) == inspect.signature(numpy.sum)
    for each in (zeros, np.abs, np.fft.fft, np.random.rand):
        assert pickle.loads(pickle.dumps(each)) is each
    rng = pickle.loads(pickle.dumps(default_rng(1)))
    assert isinstance(rng, numpy.random.Generator)
    assert isinstance(numpy.random.default_rng(), np.random.Generator)
    assert rng.random() == numpy.random.default_rng(1).random()


def test_ufunc_methods_and_out():
    x = wb.variable([1.0, 3.0])
    with wb.record():
        a, b = x
        counts, out = np.zeros((2, 2)), np.zeros(2)
        np.add.at(counts, (np.array([0, 0]), np.array([1, 1])), [a, b])
        np.multiply([a, b], 2, out=(out,))
        peaks = np.maximum.accumulate([b, a])
        wb.backward([counts, out, peaks])
    assert counts.tolist() == [[0, 4], [0, 0]] and x.grad.tolist() == [3, 5]


def test_no_gradient_is_dropped():
    x = wb.variable(2.0)
    with wb.record():
        for call in (np.random.gamma, np.random.default_rng().gamma, np.arange):
            with pytest.raises(wb.ConversionError):
                call(x)


def test_names_and_lines_are_the_users():
    x = wb.variable(1.0)
    with wb.record() as tape:
        h = np.tanh(x)
        pair = np.array([h, x])
        total = np.sum([pair, pair])
    assert [(node.name, node.op) for node in tape.nodes[1:]] == [
        ("h", "tanh"),
        ("pair", "array"),
        ("total", "sum"),
    ]
    assert total.item() == pytest.approx(2 + 2 * numpy.tanh(1))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_array_of_scalars():
    def f(x):
        return np.array([x[0] * x[1], 2, np.sqrt(x[2]), True, x[0]])[[0, 1, 4]] ** 2

    assert wb.gradcheck(f, numpy.array([0.5, 2, -1]), order=2)
    lost = wb.variable(1.0) * 2
    with wb.record(), pytest.raises(wb.GraphError, match="recording was off"):
        np.array([lost, 1.0])


def added_to(buffer, x):
    buffer += x.sum()
    return buffer


COURSE_LINES = [
    lambda np, x: np.r_[x, 1, 0:2, [x[0], 5]],
    lambda np, x: np.r_["0,2", x, x * x],
    lambda np, x: np.c_[x, np.ones(3), x * x],
    lambda np, x: np.vectorize(lambda z, k: z * k if z > 1 else -z)(x, k=[[1], [2]]),
    lambda np, x: np.vectorize(lambda z: (z * x[0], z))([1.0, 2.0])[0],
    lambda np, x: np.float64(x) * np.double([x[0]]) * np.int32(x),
    lambda np, x: np.fromiter((z * z for z in x), float, 2),
    lambda np, x: np.fromfunction(lambda i: added_to(i, x), (3,)),
    lambda np, x: np.apply_along_axis(lambda row: row * x, 0, numpy.ones((3, 2))),
    lambda np, x: np.piecewise(numpy.arange(2.0), [numpy.arange(2) > 0], [lambda t: t * x[0], 1]),
    lambda np, x: sum(i * z for (i,), z in np.ndenumerate(x)),
    lambda np, x: np.polynomial.polynomial.polyval(x, x),
    lambda np, x: np.polynomial.polynomial.polyder(x),
    lambda np, x: np.polynomial.polynomial.polyvander(x, 2),
    lambda np, x: np.polynomial.legendre.legval(0.2, x),
    lambda np, x: np.random.RandomState(0).normal(x, x[1]),
    lambda np, x: np.random.RandomState(0).rayleigh(x),
    lambda np, x: added_to(np.random.RandomState(0).randn(3), x),
    lambda np, x: added_to(np.mgrid[0:3.0], x),
    lambda np, x: added_to(np.ogrid[0:3.0, 0:2.0][0], x),
    lambda np, x: added_to(np.block([[1.0, 2.0]]), x) * np.bool_(x[0]),
    lambda np, x: added_to(np.hanning(3), x),
    lambda np, x: added_to(np.exp(numpy.ones(2)), x),
    lambda np, x: added_to(np.concatenate([[1.0], [2.0]]), x),
    lambda np, x: added_to(np.linalg.inv(numpy.eye(2)), x),
]


@pytest.mark.parametrize("line", COURSE_LINES)
def test_other_ways_to_build_an_array(line):
    x = numpy.array([0.3, 1.2, 2.5])
    value, slope = wb.value_and_grad(lambda x: np.sum(line(np, x) ** 2))(x)

    def plain(x):
        return numpy.sum(line(numpy, x) ** 2)

    assert_allclose(value, plain(x))
    assert_allclose(
        slope, [(plain(x + h) - plain(x - h)) / 2e-6 for h in 1e-6 * numpy.eye(3)], atol=1e-5
    )


def test_number_types_convert_and_are_still_types():
    def f(x):
        y = np.float32(x)
        assert y.dtype == np.float32 and y.dtype.type == np.float32 != np.float64
        assert np.zeros(1, np.float32).dtype.type is type(np.float32(1)) is numpy.float32
        assert isinstance(numpy.float32(1), np.float32) and np.issubdtype(y.dtype, np.float32)
        assert np.finfo(np.float32).bits == 32 and np.sum(x, dtype=np.float32).dtype == "f4"
        return y * y

    cached = wb.cached(lambda x: x.astype(np.float32) * np.float32(x))
    assert [wb.grad(f)(3.0), wb.grad(cached)(3.0), wb.grad(cached)(4.0)] == [6, 6, 8]


def test_random_state_keeps_numpys_stream():
    ours, theirs = np.random.RandomState(1), numpy.random.RandomState(1)
    assert isinstance(theirs, np.random.RandomState) and ours.randn() == theirs.randn()
    assert pickle.loads(pickle.dumps(ours)).randn() == theirs.randn()
    ours.seed(2)
    assert ours.randn() == numpy.random.RandomState(2).randn()
