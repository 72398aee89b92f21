import numpy as np
import pytest
from numpy.testing import assert_array_equal

import workbench as wb


@pytest.mark.parametrize("style", ["one tape", "a tape each", "no tape"])
def test_carrying_state_across_an_update_raises(style):
    w, state = wb.variable(0.5), 1.0
    tapes = [wb.record()] * 2 if style == "one tape" else [wb.record(), wb.record()]

    def step(number):
        nonlocal w, state
        with wb.record() if style == "no tape" else tapes[number]:
            state = np.tanh(w * state)
            loss = state * 2
        loss.backward()
        w -= 0.1 * w.grad

    step(0)
    before = w.grad
    with pytest.raises(wb.GraphError, match=r"(?s)`state`.*detach"):
        step(1)
    assert w.grad is before


def test_a_held_tape_still_shows_each_step():
    w = wb.variable(1.0)
    losses = []
    with wb.record() as tape:
        for _ in range(3):
            losses.append(w * w)
            losses[-1].backward()
            w -= 0.25 * w.grad
    assert [(step[0].value, step[0].grad) for step in tape.steps] == [(1, 2), (0.5, 1), (0.25, 0.5)]
    stepper = wb.Stepper(losses[1])
    stepper.run()
    assert stepper.grad(w) == 1
    losses[0].backward()
    assert w.grad == 2


def test_a_spent_gradient_becomes_zero_when_backward_misses_it():
    a, b = wb.variable([1.0]), wb.variable([2.0])
    with wb.record():
        (a * b).backward()
    b -= b.grad
    assert_array_equal(b.grad, [1])
    with wb.record():
        (a * 2).backward()
    assert_array_equal(b.grad, [0])


def test_a_frozen_part_may_be_shared_between_steps():
    frozen, w = wb.variable(2.0), wb.variable(1.0)
    with wb.record() as tape:
        features = frozen * frozen
        for _ in range(2):
            (features * w).backward()
            w += 1
    assert frozen.grad == 8
    assert len(tape.steps) == 2


def test_grad_req_can_change():
    w, x = wb.variable(2.0, grad_req="null"), wb.variable(3.0)
    w.grad_req = "write"
    x.grad_req = "null"
    with wb.record():
        (w * x).backward()
    assert (w.grad, x.grad) == (3, None)
