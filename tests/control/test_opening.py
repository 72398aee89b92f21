"""Looking at the loops inside a cached call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb

XS = np.linspace(-1, 1, 15).reshape(5, 3)


def cell(W, h, x):
    return np.tanh(W @ h + x)


def with_foreach(xs, W):
    def step(x, h):
        h = wb.mark(cell(W, h, x), "h")
        return h, h

    return np.sum(wb.foreach(step, xs, np.ones(3))[0] ** 2)


def with_while(xs, W):
    def step(t, h, loss):
        h = wb.mark(cell(W, h, xs[t]), "h")
        return None, (t + 1, h, loss + np.sum(h**2))

    return wb.while_loop(lambda t, *_: t < 5, step, (0, np.ones(3), 0.0))[1][2]


def with_for(xs, W):
    h, loss = np.ones(3), 0
    for x in xs:
        h = wb.mark(cell(W, h, x), "h")
        loss = loss + np.sum(h**2)
    return loss


def by_hand(W):
    """The states, their gradients, and each step's share of the weight's."""
    hs, grads, shares, carried = [np.ones(3)], [], [], 0
    for x in XS:
        hs.append(np.tanh(W @ hs[-1] + x))
    for before, h in zip(hs[-2::-1], hs[:0:-1], strict=True):
        grads.insert(0, 2 * h + carried)
        shares.insert(0, np.outer(grads[0] * (1 - h**2), before))
        carried = W.T @ (grads[0] * (1 - h**2))
    return hs[1:], grads, shares


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("function", [with_foreach, with_while, with_for])
def test_a_loop_in_a_cached_call(function, captured):
    W = wb.variable(np.arange(9.0).reshape(3, 3) / 9 - 0.4)
    f = wb.cached((lambda xs: function(xs, W)) if captured else function)
    hs, grads, shares = by_hand(W.numpy())
    for _ in range(3):
        with wb.record() as tape:
            loss = f(XS) if captured else f(XS, W)
        loss.backward()
        (loop,) = tape.loops
        assert len(loop) == 5 and not loop.inferred and loop.source.file == __file__
        assert_allclose(loop.values("h"), hs)
        assert_allclose(loop.grads("h"), grads)
        assert_allclose(loop.contributions(W), shares)
        assert_allclose(W.grad, sum(shares))
        steps = -1 if function is with_for else slice(None)
        assert_allclose(f.marks["h"].value, hs[steps])
        assert_allclose(f.marks["h"].grad, grads[steps])
    assert "<svg" in wb.to_svg(loop)


def test_nested_loops_keep_their_numbers_and_their_draws():
    @wb.cached
    def f(W):
        def step(x, h):
            for _ in range(2):
                h = cell(W, h, x)
            _, h = wb.foreach(lambda v, s: (None, s * v + wb.random.normal()), x, h)
            return h, h

        return wb.foreach(step, XS[:2], np.ones(3))[0]

    for _ in range(2):
        with wb.record() as tape:
            ys = f(wb.variable(np.eye(3)))
        (loop,) = tape.loops
        assert [(x.kind, len(x)) for x in loop.loops] == [("for", 2), ("foreach", 3)] * 2
        found = [node.iteration for node in loop.tape.nodes if node.op == "tanh"]
        assert found == [(0, 0), (0, 1), (1, 0), (1, 1)]
        assert_allclose(loop.tape.nodes[-1].value, ys.numpy())


def test_repeated_calls_are_no_loop():
    f = wb.cached(lambda W: cell(W, cell(W, np.ones(3), 0), 0))
    with wb.record() as tape:
        y = f(wb.variable(np.eye(3)))
    assert not y._node.op.has_loops and tape.loops == []


def test_marks_without_a_recording_and_with_an_inner_backward():
    W = np.eye(3) / 2
    hs, grads, _shares = by_hand(W)
    forward, both = wb.cached(with_foreach), wb.cached(wb.value_and_grad(with_foreach, 1))
    for _ in range(2):
        forward(XS, W), both(XS, W)
        assert_allclose(forward.marks["h"].value, hs)
        assert forward.marks["h"].grad is None
        assert_allclose(both.marks["h"].grad, grads)
