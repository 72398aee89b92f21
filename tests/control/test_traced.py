"""Loops and branches in cached functions give what plain Python loops give."""

import _thread
import threading
import types

import numpy as np
import pytest
from control.cases import CONTROL_CASES
from mxnet_values import CASES, check, inputs_of
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench.control.loop_state import Steps
from workbench.core.errors import ShapeError, TraceError

pytestmark = pytest.mark.filterwarnings("error", "ignore:invalid value encountered in sqrt")
FLAGS = [{}, {"static_alloc": False}, {"inline_limit": 1000}, {"is_dynamic": True}]


def python_foreach(body, data, states):
    outputs = []
    for row in data:
        output, states = body(row, states)
        outputs.append(output)
    return None if outputs[0] is None else np.stack(outputs), states


def python_while(cond, func, states, limit=1000):
    outputs = []
    while len(outputs) < limit and cond(*states):
        output, states = func(*states)
        outputs.append(output)
    return None if outputs[0] is None else np.stack(outputs), states


PYTHON = types.SimpleNamespace(
    foreach=python_foreach, while_loop=python_while, cond=lambda p, a, b: a() if p else b()
)


@pytest.mark.parametrize("flags", [*FLAGS, "loaded"], ids=str)
@pytest.mark.parametrize("name", CONTROL_CASES)
def test_mxnet_values(name, flags, tmp_path):
    case, given = CASES[name], vars(inputs_of(name))
    f = wb.cached(lambda xs: CONTROL_CASES[name](wb, **xs), **({} if flags == "loaded" else flags))
    if flags == "loaded":
        f.graph(given).save(tmp_path / "f.wb")
        loaded = wb.load(tmp_path / "f.wb")
        f = lambda xs: loaded(*xs.values())  # noqa: E731
    heads, grads = case["head_grads"], case["expected"]["grads"]

    def loss(xs):
        return sum(np.sum(y * np.array(heads[key])) for key, y in f(xs).items())

    inside = wb.cached(wb.grad(loss))
    for held in (False, False, False, True):
        check(case["expected"]["outputs"], **f(given))
        inputs = wb.variables(given)
        with (tape := wb.record()) if held else wb.record():
            outputs = f(inputs)
        wb.backward(list(outputs.values()), [np.array(heads[key]) for key in outputs])
        check(grads, **{key: inputs[key].grad for key in grads})
        found = inside(given)
        check(grads, **{key: found[key] for key in grads})
    assert tape.nodes


class Double(wb.Function):
    calls = []  # noqa: RUF012

    def forward(self, x):
        self.calls.append("forward")
        return 2 * x

    def backward(self, dy):
        return 2 * dy


def nested(lib, xs, w):
    def row(x, h):
        def entry(value, total):
            new = lib.cond(value > 0, lambda: total * np.sin(value * w[0]), lambda: total + h[1])
            return new, new

        partial, _ = lib.foreach(entry, x, h[0])
        return partial * w, np.tanh(partial + h * w)

    ys, h = lib.foreach(row, xs, w * w)
    return (ys**2).sum() + h.sum()


def while_in_foreach(lib, xs, w):
    def row(x, total):
        _, (v, count) = lib.while_loop(
            lambda v, _: (v * v).sum() > 0.1,
            lambda v, i: (None, (0.6 * v * np.cos(w), i + 1)),
            (x, 0),
        )
        return v * count, total + v.prod()

    ys, total = lib.foreach(row, xs + 3, 0.0)
    return np.sin(ys).sum() + total


def constant_start(lib, xs, w):
    step = lambda i, a, b: (a, (i + 1, b * a, b * w[0] + xs[i, 0]))  # noqa: E731
    ys, (_, a, _) = lib.while_loop(lambda i, *_: i < 4, step, (0, 1, 1.0))
    return a + ys.sum()


def unselected(lib, xs, w):
    roots = np.sqrt(xs * w * w)
    ys, _ = lib.foreach(lambda x, s: (x * x * x, s), roots, ())
    last = lib.cond(xs.min() > 0, lambda: roots.sum(), lambda: w.sum())
    return np.where(xs > 0, ys, 0).sum() + last


def writes_to_its_state(lib, xs, w):
    def step(x, states):
        i, buffer = states
        buffer[i % 3] = (x * w).sum() * buffer[0]
        buffer *= w
        return None, (i + 1, buffer)

    return lib.foreach(step, xs, (0, w + 1))[1][1].sum()


def grad_in_body(lib, xs, w):
    def step(x, v):
        return None, v - 0.1 * wb.grad(lambda u: np.sum(np.sin(u * w) * x))(v)

    return (lib.foreach(step, xs, w * 2)[1] ** 2).sum()


def custom_op(lib, xs, w):
    return lib.foreach(lambda x, h: (None, np.tanh(Double()(h * x) + w)), xs, w)[1].sum()


PROGRAMS = [nested, while_in_foreach, constant_start, unselected, writes_to_its_state, grad_in_body]


def draws(count=3):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(4, 3)), rng.normal(size=3)) for _ in range(count)]


@pytest.mark.parametrize("program", [*PROGRAMS, custom_op])
def test_values_and_gradients(program, tmp_path):
    def both(f):
        return wb.value_and_grad(f, (0, 1))

    f = wb.cached(lambda xs, w: program(wb, xs, w))
    inside = wb.cached(both(lambda xs, w: program(wb, xs, w)))
    inside.graph(*draws()[0]).save(tmp_path / "f.wb")
    loaded = wb.load(tmp_path / "f.wb", custom=[Double])
    for args in draws():
        value, grads = both(lambda xs, w: program(PYTHON, xs, w))(*args)
        assert np.isfinite(value) and all(np.isfinite(g).all() for g in grads)
        assert_allclose(f(*args), value)
        for found in (both(f), inside, loaded, both(lambda xs, w: program(wb, xs, w))):
            ours, our_grads = found(*args)
            assert_allclose(ours, value)
            for one, other in zip(our_grads, grads, strict=True):
                assert_allclose(one, other, atol=1e-12)
    assert inside.cache_info().misses == 1 and f.cache_info().misses == 2


@pytest.mark.parametrize("program", PROGRAMS)
def test_second_derivatives(program):
    def second(f):
        return wb.grad(lambda xs, w: np.sum(wb.grad(f, 1)(xs, w) ** 2), (0, 1))

    f = wb.cached(lambda xs, w: program(wb, xs, w))
    first = wb.cached(wb.grad(lambda xs, w: program(wb, xs, w), 1))
    between = wb.grad(lambda xs, w: np.sum(first(xs, w) ** 2), (0, 1))
    inside = wb.cached(second(lambda xs, w: program(wb, xs, w)))
    for args in draws(2):
        expected = second(lambda xs, w: program(PYTHON, xs, w))(*args)
        for found in (second(f), between, inside):
            for one, other in zip(found(*args), expected, strict=True):
                assert_allclose(one, other, atol=1e-10)


def test_a_saved_gradient_can_be_differentiated():
    power = wb.cached(wb.grad(lambda w: wb.foreach(lambda x, s: (None, s * w), np.ones(3), 1.0)[1]))
    assert wb.grad(wb.CachedOp(power.graph(np.float64(5))))(np.float64(2)) == 12


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_captured_variables_and_empty_loops(flags):
    w = wb.variable(2.0)
    emit = wb.cached(lambda ts: wb.foreach(lambda t, _: (w * t, None), ts, None)[0], **flags)
    cube = wb.cached(
        lambda: wb.while_loop(lambda s: True, lambda s: (None, s * w), 1, 3)[1], **flags
    )
    total = wb.cached(lambda xs, s: wb.foreach(lambda x, s: (s + w / x,) * 2, xs, s), **flags)
    for _ in range(3):
        with wb.record() as tape:
            ys, s = emit(np.array([1.0, 2, 3])), cube()
            none, same = total(np.zeros((0, 3)), np.arange(3.0))
        assert [wb.gradients(each, w)[0] for each in (ys, s)] == [6, 12]
        wb.backward([none, same])
        assert none.shape == (0, 3) and w.grad == 0 and tape.nodes
        assert_array_equal(same, [0, 1, 2])


def rnn(xs, W):
    def step(x, h):
        h = np.tanh(W @ h + x)
        return h, h

    return np.sum(wb.foreach(step, xs, np.ones(3))[0] ** 2)


def test_the_graph_does_not_grow_with_the_length():
    f = wb.cached(wb.value_and_grad(rnn, 1))
    short, long = (f.graph(np.ones((length, 3)), np.eye(3)) for length in (2, 300))
    assert [node.op for node in short.nodes] == [node.op for node in long.nodes]
    assert {"foreach", "control_backward"} <= {node.op for node in long.nodes}
    (body,) = (body for node in long.nodes for body in node.bodies)
    assert [node.op for node in body.nodes] == ["matmul", "add", "tanh"]
    assert body.program.backwards


def test_nothing_is_kept_without_a_recording(monkeypatch):
    made = []
    monkeypatch.setattr("workbench.control.base.Steps", lambda x: made.append(Steps(x)) or made[-1])
    f, W = wb.cached(rnn, native=False), wb.variable(np.eye(3))
    for _ in range(2):
        f(np.ones((5, 3)), W)
        with wb.record():
            f(np.ones((5, 3)), W)
    assert [len(steps.saved) for steps in made] == [0, 5, 0, 5]


def test_numbers_stay_weak_and_floats_stay_inputs():
    def f(x, rate):
        step = lambda i, t, h: (h * t, (i + 1, t + rate, h * i + rate))  # noqa: E731
        ys, (i, t, h) = wb.while_loop(lambda i, *_: i < 3, step, (0, 0.0, x))
        total = wb.foreach(lambda y, s: (None, s + y.sum()), ys, 0)[1]
        return ys, h * i * t, total, wb.cond(total > 1, lambda: 0.0, lambda: total)

    cached, x = wb.cached(f), np.float32([1, 2])
    for rate in (0.1, 0.5):
        for ours, theirs in zip(cached(x, rate), f(x, rate), strict=True):
            assert ours.dtype == np.float32
            assert_allclose(ours, theirs, rtol=1e-6)
    assert cached.cache_info().misses == 1


def test_draws_and_custom_ops_run_as_often_as_in_eager_code():
    def f(xs):
        def step(x, s):
            noise = wb.cond(x > 0, lambda: wb.random.normal() * x, lambda: wb.random.uniform() * s)
            return noise, s + Double()(noise)

        wb.foreach(lambda x, s: (wb.random.normal(), s), xs[:0], ())
        ys, total = wb.foreach(step, xs, 1)
        return total + ys.sum() + wb.random.normal()

    xs, results = np.array([1.0, -2, 3]), []
    for function in (wb.cached(wb.value_and_grad(f)), wb.value_and_grad(wb.cached(f))):
        wb.random.seed(1)
        results.append([function(xs) for _ in range(3)])
    wb.random.seed(1)
    for first, second in zip(*results, strict=True):
        value, grad = wb.value_and_grad(f)(xs)
        assert_allclose([first[0], *first[1], second[0], *second[1]], [value, *grad] * 2)

    Double.calls.clear()
    wb.cached(wb.grad(lambda xs, w: custom_op(wb, xs, w)))(*draws()[0])
    assert len(Double.calls) == 4


def test_an_untaken_branch_leaves_no_mark():
    @wb.cached
    def f(a, i):
        def risky():
            endless = wb.while_loop(lambda s: s < 0, lambda s: (None, s - 1), a[0, 0])[1]
            return np.linalg.cholesky(a)[i, 0] + np.log(a[0, 0]) + endless

        return wb.cond(a[0, 0] > 0, risky, lambda: a[0, 0])

    assert f(-np.eye(2), np.int64(7)) == -1
    assert_allclose(f(4 * np.eye(2), np.int64(0)), 6 + np.log(4))
    assert f.cache_info().misses == 1


def appends(xs):
    seen = []
    return wb.foreach(lambda x, s: (seen.append(x), s), xs, ())


def writes_outside(xs):
    total = xs[0] * 0
    return wb.foreach(lambda x, s: (total.__setitem__(0, x[0]), s), xs, ())


def backward_through_steps(xs):
    with wb.record():
        w = wb.variable(np.ones(2))
        return wb.foreach(lambda x, s: (wb.gradients(s * w, w)[0], s * w), xs, w)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (appends, TraceError, "changes Python state .*`seen`"),
        (writes_outside, TraceError, "writes to `total`"),
        (backward_through_steps, TraceError, "earlier steps"),
        (lambda xs: wb.foreach(lambda x, s: (x.__imul__(2), s), xs, ()), TraceError, "to data"),
        (
            lambda xs: wb.foreach(lambda x, s: (np.random.rand(), s), xs, ()),
            TraceError,
            "np.random",
        ),
        (
            lambda xs: wb.foreach(lambda x, s: (x, [x]), xs, [0.0]),
            ShapeError,
            r"states\[0\].*iteration 0",
        ),
        (
            lambda xs: wb.foreach(lambda x, s: (x, x), xs, xs[0] > 0),
            ShapeError,
            "bool.* to float64",
        ),
        (lambda xs: wb.foreach(lambda x, s: (x, (x, x)), xs, xs[0]), ValueError, "nesting"),
        (
            lambda xs: wb.foreach(lambda x, s: (x, s), [xs, xs[1:]], ()),
            ShapeError,
            r"data\[1\] has 2",
        ),
        (lambda xs: wb.cond(xs[0, 0], lambda: [xs], lambda: [xs[0]]), ShapeError, r"result\[0\]"),
        (lambda xs: wb.cond(xs[0, 0], lambda: [xs], lambda: xs), TraceError, "must agree"),
        (lambda xs: wb.cond(xs[0], lambda: xs, lambda: xs), ShapeError, "one truth value"),
        (lambda xs: wb.while_loop(lambda s: s > 0, lambda s: (s, s), xs), ShapeError, "condition"),
    ],
)
def test_what_one_trace_cannot_repeat_is_refused(f, error, message):
    with pytest.raises(error, match=message):
        wb.cached(f)(np.ones((3, 2)))
    assert wb.cached(rnn)(np.zeros((1, 3)), np.zeros((3, 3))) == 0


def test_an_error_names_its_iteration():
    f = wb.cached(lambda ids, table: wb.foreach(lambda i, s: (table[i], s), ids, ())[0])
    with pytest.raises(IndexError, match="At iteration 2 of foreach"):
        f(np.array([0, 1, 9]), np.ones(2))


def test_an_endless_loop_can_be_interrupted():
    f = wb.cached(lambda x: wb.while_loop(lambda s: s > 0, lambda s: (None, s + 1), x)[1])
    assert f(np.float64(-1)) == -1
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        f(np.float64(1))
    assert f(np.float64(-2)) == -2


def test_inference_passes_both_ways_through_bodies():
    def f(xs, h, W):
        step = lambda x, h: (h, wb.cond(x.sum() > 0, lambda: W @ h, lambda: np.tanh(h)))  # noqa: E731
        ys, h = wb.foreach(step, xs, h)
        return ys, wb.while_loop(lambda v: v.sum() > 1, lambda v: (None, v / 2), h)[1]

    graph = wb.cached(f).graph(np.ones(4), np.ones(3), np.eye(3))
    inputs, outputs = graph.infer(
        [wb.Spec((None,)), None, wb.Spec((None, None))], [wb.Spec((9, 5)), None]
    )
    assert [spec.shape for spec in inputs + outputs] == [(9,), (5,), (5, 5), (9, 5), (5,)]


@pytest.mark.parametrize(
    "handing_on",
    [
        lambda x, y: wb.cond(x[0] > 0, lambda: y, lambda: -y),
        lambda _x, y: wb.cond(True, lambda: y[:], lambda: -y),
        lambda x, y: wb.foreach(lambda _row, _state: (None, y), x, x)[1],
        lambda x, y: wb.while_loop(lambda s: s[0] < 2, lambda _s: (None, (y,)), (x,))[1][0],
        lambda _x, y: wb.while_loop(lambda s: s[0] < 2, lambda s: (None, (s,)), (y,))[1][0],
    ],
)
def test_a_later_write_does_not_reach_a_result(handing_on):
    def f(x):
        y = x * 3
        result = handing_on(x, y)
        y *= 10
        return (result + y).sum()

    cached, x = wb.cached(wb.value_and_grad(f)), np.array([1.0, 2.0])
    assert f(x) == 99
    for value, gradient in (wb.value_and_grad(f)(x), cached(x), cached(x)):
        assert (value, *gradient.tolist()) == (99, 33, 33)


def behind_a_product(x):
    """NaN at a negative entry, and through an op at which masks end."""
    return np.sqrt(x) @ np.eye(2)


def skipping_branch(x, y):
    return wb.cond(x[0] > 0, lambda: y.sum(), lambda: x.sum())


def skipping_loop(x, y):
    return wb.foreach(lambda row, s: (None, (s[0] + row, s[1] * 2)), x, (x[0] * 0, y))[1][0]


def skipping_state(x, _y):
    """Each step prepares a state that the next one reads only if it is valid."""

    def step(row, states):
        total, prepared = states
        total = total + wb.cond(prepared[0] > 0, lambda: prepared.sum(), lambda: row)
        return None, (total, behind_a_product(x))

    return wb.foreach(step, x, (x[0] * 0, -np.ones(2)))[1][0]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("f", [skipping_branch, skipping_loop, skipping_state])
def test_what_is_skipped_sends_no_nan_through_a_product(f, native):
    def through(g):
        return lambda x: g(x, behind_a_product(x))

    part, whole = wb.cached(f, native=native), wb.cached(through(f), native=native)
    gradients = [
        wb.cached(wb.grad(through(f)), native=native),
        wb.grad(whole),
        wb.grad(through(part)),
    ]
    for x in np.array([[-1.0, 2.0], [4.0, 1.0], [-1.0, 2.0], [-3.0, 1.0]]):
        expected = [1, 1] if x[0] < 0 else wb.grad(through(f))(x)
        for gradient in gradients:
            assert_allclose(gradient(x), expected)
