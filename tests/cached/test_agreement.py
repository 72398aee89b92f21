"""Cached calls give what eager code gives: on the traced call, and on later ones with new data."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from mxnet_values import CASES as MXNET_CASES
from mxnet_values import check
from numeric import plain, results_of, scalar_loss
from numpy.testing import assert_allclose, assert_array_equal
from op_cases import CASES
from random_programs import START, programs, run
from traps import TRAPS

import workbench as wb

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("error::workbench.NotCachedWarning"),
]
FLAGS = [
    {},
    {"static_alloc": False},
    {"inline_limit": 1000},
    {"is_dynamic": True},
    {"native": False},
]


def assert_same(found, expected, inputs_dtype=np.float64):
    """A result is only as exact as the inputs, even if its own dtype is wider."""
    for ours, theirs in zip(results_of(found), results_of(expected), strict=True):
        itemsize = min(np.asarray(plain(theirs)).real.itemsize, np.finfo(inputs_dtype).bits // 8)
        tolerance = {2: 2e-2, 4: 1e-4}.get(itemsize, 1e-9)
        assert_allclose(plain(ours), plain(theirs), rtol=tolerance, atol=tolerance, strict=True)


def recorded_gradients(loss, inputs, grad_reqs=None):
    variables = [
        wb.variable(x, grad_req=grad_reqs[at] if grad_reqs else "write")
        for at, x in enumerate(inputs)
    ]
    for _ in range(2):
        with wb.record():
            value = loss(*variables)
        if isinstance(value, wb.Array) and value._node:
            value.backward()
    return [value, *[x.grad for x in variables if x.grad is not None]]


def other_inputs(case, dtype, seed):
    rng = np.random.default_rng(seed)
    return [draw(rng, dtype) for draw in case.draws]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op(case):
    forward = wb.cached(case.function)
    loss = scalar_loss(case.function)
    dtype = case.dtypes[-1] if case.complex else np.float32
    both = wb.value_and_grad(lambda xs: loss(*xs))
    cached_both = wb.cached(both)
    for seed in range(2):
        inputs = other_inputs(case, dtype, seed)
        assert_same(forward(*inputs), case.function(*map(wb.array, inputs)), dtype)
        assert_same(cached_both(inputs), both(inputs), dtype)
    inputs = other_inputs(case, np.float64, 2)
    assert_same(recorded_gradients(scalar_loss(forward), inputs), recorded_gradients(loss, inputs))
    forward.graph().check()
    forward.optimized_graph().check()


@pytest.mark.parametrize("name", TRAPS)
def test_every_trap(name):
    f, start, expected = TRAPS[name]
    start = np.array(start, float)
    cached, inside = wb.cached(f), wb.cached(wb.grad(lambda x: f(x).sum()))
    decoy = np.arange(1.0, len(start) + 1)[::-1].copy()
    for x in (decoy, start, start):
        assert_allclose(cached(x), f(x.copy()))
        gradients = [inside(x), recorded_gradients(cached, [x])[1]]
    for gradient in gradients:
        assert_allclose(gradient, expected)
    assert cached.cache_info().hits


@settings(max_examples=60)
@given(programs, strategies.sampled_from(FLAGS), strategies.sampled_from(["write", "add"]))
def test_random_programs(program, flags, grad_req):
    def f(x):
        return run(program, x)

    cached = wb.cached(f, **flags)
    whole = wb.cached(wb.value_and_grad(scalar_loss(f)), **flags)
    for x in (START, np.cos(3 * START)):
        assert_same(cached(x), f(x))
        assert_same(whole(x), wb.value_and_grad(scalar_loss(f))(x))
        found, expected = (recorded_gradients(scalar_loss(g), [x], [grad_req]) for g in (cached, f))
        assert_same(found, expected)
    assert_same(wb.hvp(scalar_loss(cached))(x, START), wb.hvp(scalar_loss(f))(x, START))
    assert whole.cache_info().hits == 1


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("grad_reqs", [("write", "null"), ("null", "add"), ("add", "write")])
def test_flags_and_grad_reqs(flags, grad_reqs):
    def f(a, b):
        return np.tanh(a @ b) * a.detach().sum()

    inputs = [START, START.T]
    found = recorded_gradients(wb.cached(f, **flags), inputs, grad_reqs)
    assert_same(found, recorded_gradients(f, inputs, grad_reqs))


def test_mxnet_values():
    @wb.cached
    def mlp(x, W1, b1, W2, b2):
        z = x @ W1.T + b1
        return (z * (z > 0)) @ W2.T + b2

    case = MXNET_CASES["cached_mlp"]
    for _ in range(2):
        variables = {name: wb.variable(value) for name, value in case["inputs"].items()}
        with wb.record():
            y = mlp(**variables)
        y.backward(case["head_grads"]["y"])
        check(case["expected"]["outputs"], y=y)
        check(case["expected"]["grads"], **{name: x.grad for name, x in variables.items()})


def test_masks_cross_the_edge_of_a_call():
    root = wb.cached(lambda x: (np.sqrt(x), x * 2))
    choose = wb.cached(lambda x, y: np.where(x > 0, y, 0))
    for _ in range(3):
        x = np.array([-1.0, 4.0])
        assert_array_equal(wb.grad(lambda x: np.where(x > 0, root(x)[0], 0).sum())(x), [0, 0.25])
        assert_array_equal(wb.grad(lambda x: choose(x, np.sqrt(x)).sum())(x), [0, 0.25])
        assert_array_equal(wb.grad(lambda x: root(x)[1].sum())(x), [2, 2])


def test_unsafe_algebra_is_left_alone():
    f = wb.cached(lambda x: (x * 0, 1 / (x + 0.0), x - x, np.isnan(x / x), x * 1, x - 0.0))
    x = np.array([np.inf, np.nan, 2, -0.0])
    for _ in range(2):
        for found, expected in zip(f(x), f.__wrapped__(x), strict=True):
            assert found.tobytes() == expected.tobytes()
            assert not np.shares_memory(found, x)


def test_higher_derivatives():
    f = wb.cached(lambda x: np.sin(x) * x)
    third = wb.grad(wb.grad(wb.grad(f)))
    for x in (0.5, 1.5):
        assert_allclose(third(x), -3 * np.sin(x) - x * np.cos(x))
        assert_allclose(wb.cached(third)(x), -3 * np.sin(x) - x * np.cos(x))
        assert_allclose(wb.jvp(f, (x,), (2.0,))[1], 2 * (np.sin(x) + x * np.cos(x)))


def test_what_is_constant_stays_constant_in_a_graph():
    def f(x):
        with wb.pause():
            c = x * x
        return c * x + x.detach() * x

    cached = wb.cached(f)
    for g in (cached, cached, wb.CachedOp(cached.graph(np.array(1.0)))):
        assert wb.grad(g)(np.array(3.0)) == 12
