import numpy as np
import pytest

import workbench as wb
from workbench.checking import GradcheckError, check_node
from workbench.core.op import Op

X = np.array([0.3, -1.2, 2.0])
BAD_CUBE = Op("bad_cube", lambda x: x**3, lambda g, _out, x: g * 2 * x * x, listed=False)


def writes_in_place(x):
    view = x[:2]
    view *= x[2]
    x[2] = x[0] ** 2
    return x


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: x.T, [np.arange(6.0).reshape(2, 3)]),
        (writes_in_place, [X]),
        (lambda p, k: {"y": np.tanh(p["w"] * p["b"][0])[k], "n": 3}, [{"w": X, "b": [0.5]}, 1]),
        (lambda z, x: (np.exp(z) * x, abs(z)), [X + 1j * X[::-1], X.astype(np.float32)]),
        (np.log, [np.array([1e-9, 1e9])]),
        (np.sin, [1e6]),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, [X]),
        (lambda x: np.sin(x.astype(np.float32)), [X]),
        (lambda x: np.where(X > 0, x * x, -np.inf), [X]),
        (lambda n: n**3, [2]),
    ],
)
def test_right_gradients_pass(f, args):
    assert wb.gradcheck(f, *args, order=2) is True


def test_arguments_gradients_and_tapes_are_left_alone():
    x, captured = wb.variable(X), wb.variable(2.0)
    with wb.record() as tape:
        assert wb.gradcheck(lambda x: writes_in_place(x) * captured, x)
    assert x.grad is None and captured.grad is None and not tape.nodes
    np.testing.assert_array_equal(x.numpy(), X)


def test_a_failure_names_the_element_the_numbers_and_the_op():
    def f(weights):
        buffer = wb.array(np.zeros(3))
        buffer[:] = weights
        cubed = BAD_CUBE(buffer[:])
        return cubed + 1

    with pytest.raises(GradcheckError) as caught:
        wb.gradcheck(f, X)
    message = str(caught.value)
    assert "∂ result[2] / ∂ weights[2]: backward gives 8 and finite differences give 12." in message
    assert "The op at fault is bad_cube, at test_checking.py" in message
    assert "cubed = BAD_CUBE(buffer[:])" in message
    assert "kink" not in message and "wb.gradcheck(f, X)" in message


@pytest.mark.parametrize(
    ("rule", "scale"),
    [
        (lambda g, _out, x: 2 * x, 1),
        (lambda g, _out, x: g * x * 2.001, 1),
        (lambda g, _o, x: g, 1e-9),
    ],
)
def test_subtle_faults_are_caught(rule, scale):
    square = Op("faulty", np.square, rule, listed=False)
    with pytest.raises(AssertionError, match="at fault is faulty"):
        wb.gradcheck(lambda x: square(x) if scale == 1 else scale * square(x), 0.7)


def test_a_fault_at_second_order_only():
    def rule(g, _out, x):
        return g * np.cos(x.detach() if isinstance(x, wb.Array) else x)

    sine = Op("flat_sine", np.sin, rule, listed=False)
    assert wb.gradcheck(sine, X)
    with pytest.raises(GradcheckError, match=r"(?s)order 2.*at fault is flat_sine"):
        wb.gradcheck(lambda x: sine(2 * x), X, order=2)


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda x: writes_in_place(x) * x.detach(), "leaves the graph"),
        (lambda x: np.where(x > 0.3, x, 0.3), "kink"),
        (lambda x: x * np.random.rand(), "different results"),
    ],
)
def test_other_causes_are_explained(f, advice):
    with pytest.raises(GradcheckError, match=advice):
        wb.gradcheck(f, X)


def test_bad_calls():
    with pytest.raises(ValueError, match="smaller case"):
        wb.gradcheck(np.sin, np.zeros(10**6))
    with pytest.raises(ValueError, match="order"):
        wb.gradcheck(np.sin, X, order=0)
    with pytest.raises(TypeError, match="float or complex result"):
        wb.gradcheck(np.argmax, X)


def test_check_node_reports_each_operand_of_a_joint_rule():
    def joint(g, _out, operands, wanted):
        return [g[0] * operands[1] + g[1], g[0] * operands[0] - g[1]]

    both = Op("both", lambda xs: (xs[0] * xs[1], xs[0] + xs[1]), joint=joint, listed=False)
    a, b = wb.variable(X, np.float32), wb.variable(X + 1, np.float32)
    with wb.record():
        product, _ = both([a, b])
    report = check_node(product._node)
    assert [each.passed for each in report.operands] == [True, False]
    assert not report.passed and report.worst.position == 1
    first, second = report.heads
    np.testing.assert_allclose(report.worst.numeric, first * X + second, rtol=1e-5)
    np.testing.assert_allclose(report.worst.analytic, first * X - second, rtol=1e-5)
