"""Loops and branches run whole in machine code, and give what Python's loops give eagerly."""

import _thread
import threading

import numpy as np
import pytest
from codegen.natively import assert_close, compiled, runners_of
from codegen.test_programs import assert_it_generates_for_aarch64

import workbench as wb
from workbench.codegen.statements import Loop, Product, walk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
W, XS, TOKENS = (
    0.4 * RNG.standard_normal((5, 5)),
    RNG.standard_normal((7, 3, 5)),
    RNG.integers(5, size=7),
)


def scan(step, xs, states):
    return wb.foreach(lambda x, s: (None, step(x, s)), xs, states)[1]


def recurrent(w, xs):
    def step(x, h):
        h = np.tanh(x @ w.T + h @ w + w[0])
        return h, h

    hs, h = wb.foreach(step, xs, xs[0])
    return (hs[2:] ** 2).sum() + h.max()


def on_vectors(w, xs):
    return scan(lambda x, h: np.sin(w @ h + w.T @ x), xs[:, 0], w[1]).sum()


def gated(w, xs):
    def step(x, states):
        h, c = states
        z = np.concatenate([x @ w, h @ w], 1)
        c = wb.nn.sigmoid(z[:, :5]) * c + np.maximum(z[:, 5:], 0)
        return np.tanh(c), c

    return scan(step, xs, (xs[0], xs[1]))[0].sum()


def rotating(w, xs):
    """The gradient visits each state in turn, and never settles."""
    return scan(lambda x, s: (s[1], s[2] @ w, np.sin(s[0]) * x), xs, tuple(xs[:3]))[0].sum()


def unused_infinity(w, xs):
    """The last step's second state is NaN, and must not reach the gradient."""
    poisoned = np.where(np.arange(7)[:, None, None] == 6, np.nan, xs)
    return scan(lambda x, s: (s[0] + s[1], np.tanh(x @ w)), poisoned, (xs[0], xs[1]))[0].sum()


def embedded(w, xs):
    def step(token, h):
        h = np.tanh(w[token] + h @ w)
        return wb.nn.log_softmax(h)[:, token], h

    return wb.foreach(step, wb.array(TOKENS), xs[0])[0].sum()


def until_large(w, xs):
    def step(i, h):
        return None, (i + 1, 1.3 * h + np.tanh(h @ w) * xs[i % 7])

    return (wb.while_loop(lambda _i, h: (h * h).sum() < 900, step, (0, xs[0]), 50)[1][1] ** 2).sum()


def filling(w, xs):
    def step(i, rows):
        rows = rows.copy()
        rows[i] = np.tanh(rows[i - 1] @ w)
        return None, (i + 1, rows)

    return (wb.while_loop(lambda i, _rows: i < 6, step, (1, wb.array(xs)))[1][1] ** 2).sum()


def never_entered(w, xs):
    h = np.sqrt(xs[0] * 0)
    return wb.while_loop(
        lambda a, _b: a.sum() > 99, lambda a, b: (None, (a @ w + b, b)), (xs[1], h)
    )[1][0].sum()


def branching(w, xs):
    def step(x, h):
        return wb.cond(x[0, 0] > 0, lambda: np.tanh(h @ w) * np.sqrt(x[0, 0]), lambda: h - x)

    return scan(step, xs, xs[0]).sum()


def nested(w, xs):
    def step(x, h):
        h = scan(lambda row, g: np.tanh(g @ w + row), x, h)
        return wb.while_loop(
            lambda g: abs(g).max() > 0.2, lambda g: (None, (g * 0.7 + 0.01 * x[0],)), (h,)
        )[1][0]

    return scan(step, xs, xs[0, 0]).sum()


def descending(w, xs):
    """A gradient inside a body, which is itself differentiated."""
    slope = wb.grad(lambda h, x: np.tanh(h @ w - x).sum())
    return (scan(lambda x, h: h - 0.1 * slope(h, x), xs, xs[0]) ** 2).sum()


def filtering(w, xs):
    def step(x, p):
        return 0.5 * p + np.linalg.solve(p @ p.T + np.eye(5), x.T @ x @ w)

    return scan(step, xs, w).sum()


def rewriting_an_invariant(w, xs):
    """The write can be made ahead of the loop, but each step first reads what it overwrites."""

    def step(x, h):
        doubled = w * 2
        h = np.tanh(h @ doubled.T + x * doubled[0])
        doubled[0] = 1
        return h @ doubled.T

    return scan(step, xs, xs[0]).sum()


LOSSES = [recurrent, on_vectors, gated, rotating, unused_infinity, embedded, until_large, filling]
LOSSES += [never_entered, branching, nested, descending, filtering, rewriting_an_invariant]


@pytest.mark.parametrize("loss", LOSSES)
def test_value_and_gradients(target, loss):
    both = wb.value_and_grad(loss, (0, 1))
    assert_close(compiled(both, W, XS, allow=["solve"]), both(W, XS), 1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_recorded_calls_and_new_data(loss):
    cached, whole = wb.cached(loss), wb.cached(wb.grad(loss, (0, 1)))
    for xs in (XS, XS[::-1].copy(), 0.3 * XS, -XS):
        expected = wb.grad(loss, (0, 1))(W, xs)
        assert_close(wb.grad(cached, (0, 1))(W, xs), expected, 1e-9)
        assert_close(whole(W, xs), expected, 1e-9)
    for backward in cached.last_entry.program.backwards.values():
        assert [x.declined for x in backward.plan.runners if x.latest] == [0]
    assert_close(wb.hvp(lambda w: cached(w, XS))(W, W), wb.hvp(lambda w: loss(w, XS))(W, W), 1e-8)
    assert_it_generates_for_aarch64(whole)


@pytest.mark.parametrize("length", [1, 2, 3, 4])
@pytest.mark.parametrize("loss", [gated, rotating])
def test_loops_shorter_than_their_phases(loss, length):
    both = wb.value_and_grad(lambda w, xs: loss(w, np.tile(xs, (3, 1, 1))[: length + 2]), (0, 1))
    assert_close(compiled(both, W, XS), both(W, XS), 1e-9)


def test_only_the_recurrent_products_stay_in_the_loops():
    cached = wb.cached(
        wb.grad(lambda u, w: scan(lambda x, h: np.tanh(x @ u + h @ w), XS, XS[0]).sum(), (0, 1))
    )
    cached(W, W + 1), cached(W, W + 1)
    block = runners_of(cached)[0].latest.lowered.block
    loops = [each for each in block if type(each) is Loop]
    assert [sum(type(x) is Product for x in walk(loop.body)) for loop in loops] == [1, 1]


def test_the_memory_of_a_long_loop_does_not_grow_with_its_products():
    def f(w, xs):
        return scan(lambda x, h: h * 0.5 + x @ w, xs, w[0])

    cached, args = wb.cached(f), (np.ones((2, 1000)), np.ones((5000, 2)))
    cached(*args)
    assert_close(cached(*args), np.full(1000, 4.0))
    assert runners_of(cached)[0].latest.listing.arena.nbytes < 100_000


def test_outputs_of_a_while_loop_grow():
    halving = wb.cached(
        lambda x: wb.while_loop(lambda x: x[0] > 1, lambda x: (x, (x / 2,)), (x,))[0]
    )
    for power in (3, 3, 500, 0, 20):
        expected = 2.0 ** np.arange(power, 0, -1)[:, None] * [1, 3]
        assert_close(halving(2.0**power * np.array([1, 3])), expected)
    assert not runners_of(halving)[0].declined


def test_the_first_call_of_a_long_loop_is_compiled_too(monkeypatch):
    steps, run = [], wb.LoopState.__mro__[1].run
    monkeypatch.setattr(
        "workbench.control.loop_state.Steps.run", lambda *x: steps.append(1) or run(*x)
    )

    def decay(rate, xs):
        return scan(lambda x, h: h * rate + x, xs, rate * 0)

    xs = np.cos(np.arange(200_000.0))
    value, slope = wb.cached(wb.value_and_grad(decay))(np.array(0.5), xs)
    powers = np.arange(100)
    assert_close(
        [value, slope], [xs[:-101:-1] @ 0.5**powers, xs[:-101:-1] @ (powers * 0.5 ** (powers - 1))]
    )
    assert not steps


def test_an_endless_loop_can_be_interrupted():
    f = wb.cached(
        lambda x, end: wb.while_loop(lambda x: x < end, lambda x: (None, (x + 1,)), (x,))[1][0]
    )
    start = np.array(0.0)
    assert f(start, np.array(3.0)) == f(start, np.array(2.5)) == 3
    threading.Timer(0.1, _thread.interrupt_main).start()  # which also needs the GIL to be free
    with pytest.raises(KeyboardInterrupt):
        f(start, np.array(np.inf))
    assert f(start, np.array(7.0)) == 7 and f.cache_info().hits == 2
