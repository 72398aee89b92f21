"""Whole programs in machine code agree with NumPy and with eager gradients, on every processor."""

import zlib

import numpy as np
import pytest
from codegen.natively import AARCH64, TARGETS, assert_close, compiled, runners_of
from hypothesis import HealthCheck, given, settings
from numeric import plain, scalar_loss
from op_cases import CASES
from random_programs import START, programs, run
from traps import TRAPS

import workbench as wb
from workbench.codegen.cpu import machine, runtime
from workbench.codegen.cpu.listing import Listing
from workbench.codegen.program import lower

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_it_generates_for_aarch64(cached):
    for runner in runners_of(cached):
        lowered = lower(runner.graph, [None] * len(runner.graph.inputs))
        assert AARCH64.compile(Listing(lowered, AARCH64).source).startswith(b"\x7fELF")


def on_the_other_targets(function, args, monkeypatch):
    """Its results on each. The tests of cached functions cover the host."""
    cached = wb.cached(function)
    cached(*args)
    for name in TARGETS.keys() - {"host"} or ["host"]:
        monkeypatch.setattr(machine, "host", lambda name=name: TARGETS[name])
        cached.last_entry.program.free()
        yield cached(*args)
    assert_it_generates_for_aarch64(cached)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op(case, monkeypatch):
    dtype = [np.float32, np.float64][zlib.crc32(case.name.encode()) % 2]
    inputs = [draw(np.random.default_rng(at), dtype) for at, draw in enumerate(case.draws)]
    both = wb.value_and_grad(lambda xs: scalar_loss(case.function)(*xs))
    for found in on_the_other_targets(both, [inputs], monkeypatch):
        assert_close(found, both(inputs), 1e-4 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize("name", TRAPS)
def test_every_trap(name, monkeypatch):
    f, start, expected = TRAPS[name]
    gradient = wb.grad(lambda x: f(x).sum())
    for found in on_the_other_targets(gradient, [np.array(start, float)], monkeypatch):
        np.testing.assert_allclose(found, expected)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(programs)
def test_random_programs(monkeypatch, program):
    both = wb.value_and_grad(scalar_loss(lambda x: run(program, x)))
    for found in on_the_other_targets(both, [START], monkeypatch):
        assert_close(found, both(START), 1e-9)


def test_the_runtime_generates_for_aarch64():
    assert "in_parallel:" in AARCH64.compile(runtime.source_for(AARCH64), to_assembly=True)


def laid_out(rng, shape, dtype):
    """Random values, in a random order in memory, and perhaps with gaps or backwards."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    whole = 3 * rng.standard_normal([shape[x] * abs(steps[x]) for x in order])
    whole = whole.astype(dtype).transpose(np.argsort(order))
    return whole[tuple(slice(None, None, step) for step in steps)]


def some_axes(rng, x):
    return tuple(np.flatnonzero(rng.random(x.ndim) < 0.5).tolist())


def shifted(x, y, _rng):
    x = x.copy()
    x[..., 1:] = x[..., :-1]
    x[:1] += y.mean().astype(x.dtype)
    return x


STEPS = [
    lambda x, y, _rng: x * y + 1,
    lambda x, y, _rng: np.where(x > y, x, y * 2),
    lambda x, _y, _rng: np.tanh(x.astype(np.float32)),
    lambda x, y, rng: x - y.sum(some_axes(rng, y), keepdims=True),
    lambda x, y, rng: x * (y == y.max(some_axes(rng, y), keepdims=True)),
    lambda x, y, rng: x + (y > 0).all(some_axes(rng, y), keepdims=True),
    lambda x, y, rng: np.roll(x, 3, rng.integers(x.ndim)) - y[::-1],
    lambda x, y, rng: x[rng.integers(len(x), size=len(x))] + y,
    lambda x, y, rng: x[..., rng.integers(x.shape[-1], size=x.shape[-1])] + y,
    lambda x, y, _rng: np.concatenate([x, y], -1)[..., ::2],
    lambda x, y, _rng: x.T.reshape(x.shape) + y,
    shifted,
]


def random_regions(seed, stretch):
    """A program and its inputs. For every third seed, one axis is `stretch` times as long."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 5, 8, 17, 32, 67], rng.integers(1, 4)).tolist()
    shape[rng.integers(len(shape))] *= stretch if seed % 3 == 0 else 1
    inputs = [laid_out(rng, shape, rng.choice(["f4", "f8", "i4", "f4"])) for _ in range(2)]
    choices = rng.integers(100, size=(8, 3)).tolist()

    def program(*values):
        values, rng = list(values), np.random.default_rng(seed)
        for step, x, y in choices:
            pair = values[x % len(values)], values[y % len(values)]
            values.append(STEPS[step % len(STEPS)](*pair, rng))
        return [values[-1], values[-3], *[x.sum(some_axes(rng, x)) for x in values[2::3]]]

    return program, inputs


@pytest.mark.parametrize("seed", range(25))
def test_regions_of_any_shape_and_layout(target, seed):
    program, inputs = random_regions(seed, stretch=41)  # enough for several threads
    assert_close(compiled(program, *inputs), program(*inputs), 2e-4)


@pytest.mark.parametrize("seed", range(25))
def test_products_of_any_shape_and_layout(target, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 2, 3, 7, 16, 25, 64, 131], 3).tolist()
    k, dtype = k * (97 if seed % 5 == 0 else 1), rng.choice(["f4", "f8"])
    batches = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))][seed // 5]
    a, b = laid_out(rng, (*batches[0], m, k), dtype), laid_out(rng, (*batches[1], k, n), dtype)

    def products(a, b):
        return a @ b, b.mT @ a.mT, a @ b.reshape(-1)[:k], np.einsum("...mk,...kn->n...m", a, b)

    assert_close(compiled(products, a, b), products(a, b))


def test_a_large_product_goes_to_blas(monkeypatch):
    monkeypatch.setattr("workbench.codegen.products.BLAS_FROM", 1000)
    a = np.random.default_rng(0).standard_normal((20, 30))
    with pytest.raises(AssertionError, match="matmul"):
        compiled(lambda a: np.tanh(a @ a.T), a)
    assert_close(
        compiled(lambda a: np.tanh(a[::-1] @ a.T), a, allow=["matmul"]), np.tanh(a[::-1] @ a.T)
    )


INDICES = [
    lambda i, j: i,
    lambda i, j: (i, j),
    lambda i, j: (i[:, None], j),
    lambda i, j: (slice(1, None), i),
    lambda i, j: (i, slice(None, None, -2), j),
    lambda i, j: (..., i, None, 2),
    lambda i, j: (None, 1, ..., j),
    lambda i, j: (i[0], slice(None), j[1]),
    lambda i, j: (slice(None), np.arange(6) % 2 == 0, j[2]),
]


@pytest.mark.parametrize("index", INDICES)
def test_indices_from_data(target, index):
    def f(x, i, j):
        picked, written, added = x[index(i, j)], x.copy(), x.copy()
        numbered = picked + np.arange(picked.size).reshape(picked.shape)
        written[index(i, j)] = numbered
        np.add.at(added, index(i, j), numbered)
        return picked, written, added

    rng = np.random.default_rng(0)
    args = rng.standard_normal((5, 6, 19)), rng.integers(-5, 5, 21), rng.integers(-5, 5, 21, "i1")
    assert_close(compiled(f, *args), f(*args))


def with_halves_added(x):
    x = x.astype(np.int16)
    np.add.at(x, [0, 1, 1], 0.5)
    return x


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (with_halves_added, [-3.0, -4.0]),
        (lambda x: 1 / x[:, None].sum(1), [-0.0, 2.0]),
        (lambda x: np.float_power(x, 0.5), [-np.inf, 4.0]),
        (lambda x: np.clip(x > 0, 0, x.astype(np.float32)), [0.5, 2.0]),
    ],
)
def test_corners_of_numpys_arithmetic(function, x):
    x = np.array(x)
    assert_close(compiled(function, x, allow=["add_at"]), function(x))


def test_the_transposed_gradient_of_a_product_with_sliding_windows(target):
    def loss(w, xs):
        def step(x, total):
            return None, total + np.sin(
                w.T @ np.lib.stride_tricks.sliding_window_view(x, 4).T
            ).sum()

        return wb.foreach(step, xs, 0.0)[1]

    rng = np.random.default_rng(0)
    args = rng.standard_normal((4, 4)), rng.standard_normal((2, 300))
    assert_close(compiled(wb.grad(loss), *args), wb.grad(loss)(*args), 1e-9)


def test_layers_are_wholly_native(target):
    def loss(parameters, x, labels):
        kernel, w, gain = parameters
        x = wb.nn.max_pool2d(wb.nn.relu(wb.nn.conv2d(x, kernel, padding=1)), 3, 2)
        x = wb.nn.gelu(wb.nn.layer_norm(x.reshape(len(x), -1) @ w, weight=gain))
        scores = np.where(np.tri(len(x), k=-1), x @ x.T, -np.inf)  # the first row is all masked
        x = wb.nn.softmax(scores) @ wb.nn.sigmoid(x)
        return wb.nn.cross_entropy(x, labels) + wb.nn.logsumexp(x) + x.std()

    rng = np.random.default_rng(0)
    *parameters, x = map(rng.standard_normal, [(3, 2, 3, 3), (27, 5), 5, (9, 2, 7, 7)])
    args = parameters, x, rng.integers(5, size=9)
    assert_close(compiled(wb.value_and_grad(loss), *args), wb.value_and_grad(loss)(*args), 1e-9)


def test_other_ops_run_through_numpy_in_the_same_program():
    def f(a):
        return np.sort(np.linalg.solve(a @ a.T + np.eye(4), np.tanh(a))[::-1] * 2, 0) + 1

    a = np.random.default_rng(0).standard_normal((4, 4))
    cached = wb.cached(f)
    assert_close([cached(a), cached(a)], [f(a)] * 2)
    assert len(runners_of(cached)) == 1 and not runners_of(cached)[0].declined
    assert_close(
        plain(compiled(lambda a: abs(np.fft.fft(a * 2)) + 1, a, allow=["fft", "absolute"])),
        abs(np.fft.fft(a * 2)) + 1,
    )


def unrolled(w, xs):
    h = xs[0]
    for x in xs:
        h = np.sort(np.tanh(h @ w + x))
    return h.sum()


def test_a_long_program_is_cut_into_functions():
    def in_a_loop(w, xs):
        return wb.foreach(lambda x, total: (None, total + unrolled(w * total, x)), xs, w[0, 0])[1]

    rng = np.random.default_rng(0)
    w, xs = rng.standard_normal((4, 4)) / 9, rng.standard_normal((3, 30, 2, 4))
    both = wb.value_and_grad(in_a_loop)
    assert_close(compiled(both, w, xs, allow=["argsort"]), both(w, xs), 1e-9)


def test_a_long_program_that_often_needs_numpy_is_not_compiled(monkeypatch):
    monkeypatch.setattr("workbench.codegen.cpu.executable._LONG_GRAPH", 200)
    cached, args = wb.cached(unrolled), (np.eye(4), np.linspace(1, 0, 240).reshape(60, 4))
    assert_close([cached(*args), cached(*args)], [unrolled(*args)] * 2)
    assert "often need NumPy" in runners_of(cached)[0].why_not
