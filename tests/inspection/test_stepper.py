import pytest
from numpy.testing import assert_array_equal

import workbench as wb


@pytest.fixture
def fan_out():
    x = wb.variable(3.0)
    with wb.record() as tape:
        h = x * 2
        a = h * h
        y = a + h
    return x, h, y, tape


def test_partial_sums_come_and_go(fan_out):
    x, h, y, _tape = fan_out
    stepper = wb.Stepper(y)
    seen = [(stepper.node.name, stepper.grad(h), stepper.grad(x))]
    while stepper.step():
        seen.append((stepper.node and stepper.node.name, stepper.grad(h), stepper.grad(x)))
    assert seen == [("y", None, None), ("a", 1, None), ("h", 13, None), (None, 13, 26)]
    assert stepper.done
    assert [(flow.contribution, flow.total) for flow in stepper.history[1].flows] == [
        (6, 7),
        (6, 13),
    ]
    assert [stepper.back().name for _ in range(2)] == ["h", "a"]
    assert (stepper.grad(h), stepper.grad(x)) == (1, None)
    assert x.grad is h.grad is None


def test_run_until(fan_out):
    _x, h, y, tape = fan_out
    for target in (h, "h", tape["h"], lambda node: node.name == "h"):
        stepper = wb.Stepper(y, 2.0)
        stepper.run(until=target)
        assert (stepper.node.name, stepper.grad("h"), stepper.grad("x")) == ("h", 26, None)
    stepper.reset()
    assert stepper.back() is None


def test_the_heads_of_a_tape_bring_their_gradients(fan_out):
    x, h, y, tape = fan_out
    wb.backward([y, h], [2.0, 10.0])
    stepper = wb.Stepper(tape.heads)
    stepper.run()
    assert stepper.grad(x) == x.grad == 72


def test_indexed_shares():
    xs = wb.variable([1.0, 2.0, 3.0])
    with wb.record() as tape:
        y = xs[0] * xs[2]
    stepper = wb.Stepper(tape.node_of(y))
    stepper.run()
    last = stepper.history[-1].flows[0]
    assert_array_equal([last.contribution, last.total], [[3, 0, 0], [3, 0, 1]])
    stepper.back()
    assert_array_equal(stepper.grad(xs), [0, 0, 1])
