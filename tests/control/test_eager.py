import numpy as np
import pytest
from control.cases import CONTROL_CASES
from mxnet_values import CASES, check, inputs_of
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench.control import eager


@pytest.mark.parametrize("name", CONTROL_CASES)
def test_mxnet_values(name):
    case, given = CASES[name], vars(inputs_of(name))
    plain = CONTROL_CASES[name](eager, **given)
    assert all(type(each) is np.ndarray for each in plain.values())
    check(case["expected"]["outputs"], **plain)

    inputs = wb.variables(given)
    with wb.record():
        outputs = CONTROL_CASES[name](eager, **inputs)
    wb.backward(list(outputs.values()), [np.array(case["head_grads"][key]) for key in outputs])
    grads = case["expected"]["grads"]
    check(grads, **{key: inputs[key].grad for key in grads})


def test_captured_variables_and_constant_states():
    w = wb.variable(2.0)
    with wb.record():
        ys, _ = eager.foreach(lambda t, _: (w * t, None), np.array([1.0, 2, 3]), None)
        _, s = eager.while_loop(lambda s: True, lambda s: (None, s * w), 1.0, 3)
    assert [wb.gradients(each, w)[0] for each in (ys, s)] == [6, 12]


@pytest.mark.filterwarnings("error")
def test_a_loop_of_no_steps():
    w, start = wb.variable(np.ones(3)), np.arange(3.0)
    with wb.record() as tape:
        ys, total = eager.foreach(lambda x, s: (s + w / x, s + w / x), np.zeros((0, 3)), start)
    wb.backward([ys, total])
    assert ys.shape == (0, 3)
    assert_array_equal(total, start)
    assert_array_equal(w.grad, np.zeros(3))
    assert not tape.loops
    assert "divide" not in {node.op for node in tape.nodes}
    assert eager.foreach(lambda x, s: (1 // 0, s), np.zeros(0), 5) == (None, 5)


def test_an_output_is_kept_although_a_later_step_writes_to_it():
    def body(x, s):
        s += x
        return s, s

    for start in (np.zeros(1), wb.array(np.zeros(1))):
        assert_allclose(eager.foreach(body, np.ones(3), start)[0], [[1], [2], [3]])


def test_iterations_are_exact_and_the_body_is_no_call():
    w = wb.variable(1.5)

    def inner(x, h):
        h = h * w
        return None, h

    def outer(h):
        return None, eager.foreach(inner, np.zeros(2), h)[1]

    with wb.record() as tape:
        eager.while_loop(lambda h: h * 1 < 10, outer, w * 1)
    (loop,) = tape.loops
    assert (loop.kind, len(loop), loop.inferred) == ("while_loop", 3, False)
    assert [node.iteration for node in tape.find("h")] == list(np.ndindex(3, 2))
    assert (tape["h"].calls, tape["h"].path) == ((), "h[2][1]")
    assert tape.nodes[-1].iteration == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eager.foreach(max, [np.ones(2), np.ones(3)], 0), r"data\[1\] has 3"),
        (lambda: eager.foreach(max, [1.0, 2.0], 0), r"data\[0\] is a scalar"),
        (lambda: eager.foreach(lambda x, s: x, np.ones(2), 0), "pair.*iteration 0"),
        (lambda: eager.foreach(lambda x, s: (x, (s, s)), np.ones(2), 0), "states.*iteration 0"),
        (lambda: eager.foreach(lambda n, s: (np.ones(n), s), np.arange(2), 0), "iteration 1"),
        (lambda: eager.while_loop(np.isfinite, max, np.ones(2)), "iteration 0.*shape"),
        (lambda: eager.while_loop(max, max, 0, -1), "negative"),
        (lambda: eager.cond(np.ones(2), max, max), "predicate"),
        (lambda: eager.cond(True, 1, max), "then_func"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_an_interrupt_leaves_the_loop():
    def body(h):
        if h > 3:
            raise KeyboardInterrupt
        return None, h + 1

    w = wb.variable(0.0)
    with wb.record() as tape:
        with pytest.raises(KeyboardInterrupt):
            eager.while_loop(lambda h: True, body, w)
        after = w * 2
    assert tape.node_of(after).iteration == ()
