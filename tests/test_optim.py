import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench.optim import SGD, Adam


def descend(optimizer, loss, steps=1):
    for _ in range(steps):
        with wb.record():
            value = loss()
        value.backward()
        optimizer.step()


def test_sgd_with_momentum_and_weight_decay():
    w = wb.variable(2.0)
    descend(SGD({"a": [w], "tied": w}, 0.1, momentum=0.9, weight_decay=0.01), lambda: w**2, 5)
    expected, velocity = 2.0, 0.0
    for _ in range(5):
        velocity = 0.9 * velocity + 2 * expected + 0.01 * expected
        expected -= 0.1 * velocity
    assert w.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-6), ("f2", 1e-2)])
def test_adam(dtype, tolerance):
    params = wb.variables({"w": np.array([2.0], dtype)})
    optimizer = Adam(params.values(), 0.1, eps=1e-2)
    state = [optimizer.steps, *optimizer.means]
    descend(optimizer, lambda: (params["w"] ** 2).sum(), 5)
    expected, mean, square = 2.0, 0.0, 0.0
    for t in range(1, 6):
        mean = 0.9 * mean + 0.1 * 2 * expected
        square = 0.999 * square + 0.001 * (2 * expected) ** 2
        expected -= 0.1 * mean / (1 - 0.9**t) / (math.sqrt(square / (1 - 0.999**t)) + 1e-2)
    assert params["w"].dtype == dtype
    assert_allclose(
        [params["w"].item(), *[x.item() for x in state]], [expected, 5, mean], tolerance
    )


def test_adam_descends_on_complex_variables():
    z = wb.variable(1 + 1j)
    descend(Adam(z, 0.05), lambda: abs(z + 2j) ** 2, 300)
    assert z.item() == pytest.approx(-2j, abs=1e-3)


def test_missing_and_spent_gradients_count_as_zero():
    a, b, unused = wb.variables([1.0, 1.0, 1.0])
    frozen = wb.variable(1.0, grad_req="null")
    optimizer = SGD([a, b, unused, frozen], 0.1, momentum=0.5)
    descend(optimizer, lambda: a + b + frozen)
    descend(optimizer, lambda: 1 * a)
    assert_allclose([x.item() for x in (a, b, unused, frozen)], [0.75, 0.85, 1, 1])
    with pytest.raises(wb.GraphError, match="new gradient"):
        optimizer.step()
    optimizer.zero_grad()
    assert a.grad is None


def test_steps_under_one_tape_with_clipped_gradients():
    w = wb.variable(3.0)
    optimizer = SGD(w, 0.5)
    with wb.record() as tape:
        for _ in range(3):
            (w * w).backward()
            w.grad = np.clip(w.grad, -1, 1)
            optimizer.step()
    assert w.item() == 1.5 and len(tape.steps) == 3


def test_bad_input():
    w = wb.variable([1.0, 2.0])
    for params in ([], [np.ones(2)], w[:1], wb.array(1.0)):
        with pytest.raises((TypeError, ValueError), match="variable"):
            SGD(params, 0.1)
    with pytest.raises(ValueError, match="lr"):
        SGD(w, -1)
    with pytest.raises(ValueError, match="betas"):
        Adam(w, betas=(0.9, 1))
