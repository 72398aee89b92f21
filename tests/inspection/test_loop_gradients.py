"""An RNN's gradients by iteration, against backpropagation through time written out by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.control import eager

RNG = np.random.default_rng(0)
W0, XS = RNG.normal(size=(3, 3)), RNG.normal(size=(6, 3))


def by_hand(steps):
    """The states, and each iteration's share when each loss term goes back `steps` iterations."""
    hs = [np.ones(3)]
    for x in XS:
        hs.append(np.tanh(W0 @ hs[-1] + x))
    shares = np.zeros((6, 3, 3))
    for origin in range(6):
        g = 2 * hs[origin + 1]
        for t in range(origin, max(origin - steps, -1), -1):
            g = g * (1 - hs[t + 1] ** 2)
            shares[t] += np.outer(g, hs[t])
            g = W0.T @ g
    return np.array(hs[1:]), shares


def running_total(W):
    h, loss = np.ones(3), 0
    for t in range(6):
        h = np.tanh(W @ h + XS[t])
        loss = loss + np.sum(h**2)
    return loss


def transposed_before(W):
    h, hs, turned = np.ones(3), [], W.T[:]
    for x in XS:
        h = np.tanh(h @ turned + x)
        hs.append(h)
    return np.sum(np.stack(hs) ** 2)


def buffer(W):
    h = wb.array(np.ones((7, 3)))
    for t in range(6):
        h[t + 1] = np.tanh(W @ h[t] + XS[t])
    return np.sum(h**2)


def with_foreach(W):
    def body(x, h):
        h = np.tanh(W @ h + x)
        return h, h

    return np.sum(eager.foreach(body, XS, np.ones(3))[0] ** 2)


def recorded(model):
    W = wb.variable(W0)
    with wb.record() as tape:
        loss = model(W) + np.sum(3 * W)
    loss.backward()
    return W, loss, tape.loops[0]


@pytest.mark.parametrize("model", [running_total, transposed_before, buffer, with_foreach])
def test_contributions_and_truncation(model):
    W, _, loop = recorded(model)
    shares = by_hand(6)[1]
    assert_allclose(loop.contributions(W), shares, atol=1e-12)
    assert_allclose(shares.sum(0) + 3, W.grad)
    assert_allclose(loop.truncation(W), [by_hand(k)[1].sum(0) + 3 for k in range(1, 7)])
    assert_allclose(loop.truncated("W", 2), by_hand(2)[1].sum(0) + 3)
    (norms,) = loop.shares()
    assert_allclose(norms.norms, np.linalg.norm(shares, axis=(1, 2)))
    assert_allclose(norms.running_norms[0], np.linalg.norm(shares.sum(0)))


def test_the_body():
    _, _, loop = recorded(running_total)
    hs = by_hand(6)[0]
    assert [p.node.op for p in loop.body] == ["matmul", "add", "tanh", "power", "sum", "add"]
    assert [p.node.name for p in loop.states] == ["h", "loss"]
    assert {(edge.source.number, edge.target.number) for edge in loop.carried} == {(2, 0), (5, 5)}
    assert_allclose(loop.values("h"), hs)
    assert_allclose(loop["h"].unit_map(), hs)
    assert_allclose(loop.grads("h")[-1], 2 * hs[-1])
    assert_allclose(loop["h"].grad_norms(), np.linalg.norm(loop.grads("h"), axis=1))
    with pytest.raises(KeyError, match="It has: h, loss"):
        loop.values("c")


def test_an_unselected_branch_adds_no_nan():
    w = wb.variable([0.0, 4.0])
    with wb.record() as tape:
        root, total = np.sqrt(w), 0
        for t in range(2):
            total = total + np.where(w > 0, root * t, 0)
    total.backward()
    assert_allclose(tape.loops[0].contributions(w), [[0, 0], [0, 0.25]])


def test_a_loop_of_an_earlier_training_step():
    W, grads = wb.variable(W0), []
    with wb.record() as tape:
        for _ in range(2):
            running_total(W).backward()
            grads.append(W.grad.numpy())
            W -= 0.1 * W.grad
    for loop, grad in zip(tape.loops[0].loops, grads, strict=True):
        assert_allclose(loop.contributions(W).sum(0), grad)


def test_stepping_by_iteration():
    W, loss, _ = recorded(running_total)
    stepper, shares = wb.Stepper(loss), by_hand(6)[1]
    stepper.step_iteration()
    for t in (5, 4):
        assert stepper.node.iteration == (t,)
        stepper.step_iteration()
        assert_allclose(stepper.grad(W), 3 + shares[t:].sum(0))
    assert stepper.back_iteration().iteration == (4,)
    assert_allclose(stepper.grad(W), 3 + shares[5])


def test_the_charts_show_the_loop():
    _, _, loop = recorded(running_total)
    norms, heat, shares, truncation = loop.plot().axes[:4]
    assert norms.get_yscale() == "log"
    assert_allclose(heat.images[0].get_array(), by_hand(6)[0].T)
    assert_allclose(shares.lines[0].get_ydata(), np.linalg.norm(by_hand(6)[1], axis=(1, 2)))
    assert_allclose(truncation.lines[0].get_ydata()[0], np.linalg.norm(by_hand(1)[1].sum(0) + 3))


def test_looking_into_a_cached_loop_runs_a_custom_backward_only_for_gradients():
    heads = []

    class Double(wb.Function):
        def forward(self, x):
            return 2 * x

        def backward(self, dy):
            heads.append(dy)
            return 2 * dy

    def step(_x, h):
        h = Double()(h)
        return None, h

    run = wb.cached(lambda h: wb.foreach(step, np.zeros(3), h)[1])
    with wb.record() as tape:
        loss = run(wb.variable(1.0))
    loss.backward()
    heads.clear()
    (loop,) = tape.loops
    assert (len(loop), loop.loops, loop.values("h").tolist(), heads) == (3, [], [2, 4, 8], [])
    assert loop.grads("h").tolist() == [4, 2, 1]
    assert [loop["h"].at(t).grad for t in range(3)] == [4, 2, 1]
    assert len(heads) == 3


@pytest.mark.parametrize("prepare", [lambda W: W, lambda W: 2 * W.T])
@pytest.mark.parametrize("steps", [1, 2])
def test_a_cached_loop_splits_gradients_as_an_eager_one_does(prepare, steps):
    def rnn(U, h):
        for x in np.linspace(0, 1, 4):
            h = np.tanh(U @ h + x)
        return h, h.sum()

    found = []
    for run in (rnn, wb.cached(rnn)):
        W = wb.variable([[0.5, -0.2], [0.1, 0.4]], name="W")
        with wb.record() as tape:
            for _ in range(steps):
                h, total = run(prepare(W), W[0])
                (total * h[0] + np.sum(W**2)).backward()
                whole = W.grad
                W -= 0.1 * whole
        loops = tape.loops[0].loops
        assert np.allclose(loops[-1].truncated(W, 4), whole)
        found.append([loops[0].contributions(W), loops[0].truncation("W")])
        assert np.allclose(loops[0].shares([W])[0].norms, np.linalg.norm(found[0][0], axis=(1, 2)))
    assert np.allclose(*found)


def test_a_state_that_is_only_added_to_is_cut_if_its_path_is_used():
    speed = wb.variable(2.0)
    with wb.record() as tape:
        position, path = 0, []
        for _ in range(3):
            position = position + 0.5 * speed
            path.append(position)
        loss = np.stack(path).sum()
    loss.backward()
    # The three positions reach 1 + 1 + 1, 1 + 2 + 2 and 1 + 2 + 3 steps back.
    assert tape.loops[0].truncation(speed).tolist() == [1.5, 2.5, 3]
