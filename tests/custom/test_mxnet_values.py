"""Figures computed by MXNet 1.9.1 for its own custom functions and operators."""

import numpy as np
import pytest

import workbench as wb

X = [0.5, -1.25, 2.0]
B = [2.0, 4.0, -0.5]


def same(array, expected):
    np.testing.assert_allclose(array.numpy(), expected, rtol=1e-13)


class ProductAndRatio(wb.Function):
    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a * b, a / b

    def backward(self, dp, dq):
        a, b = self.saved_tensors
        return dp * b + dq / b, dp * a - dq * a / b**2


def test_function_with_two_outputs():
    a, b = wb.variable(X), wb.variable(B)
    with wb.record():
        p, q = ProductAndRatio()(a, b)
    wb.backward([p, q], [[1.0, 2.0, 3.0], [0.5, -1.0, 2.0]])
    same(p, [1.0, -5.0, -1.0])
    same(q, [0.25, -0.3125, -4.0])
    same(a.grad, [2.25, 7.75, -5.5])
    same(b.grad, [0.4375, -2.578125, -10.0])


def test_function_with_an_unused_output():
    a, b = wb.variable(X), wb.variable(B)
    with wb.record():
        y = 2 * ProductAndRatio()(a, b)[1]
    y.backward()
    same(y, [0.5, -0.625, -8.0])
    same(a.grad, [1.0, 0.5, -4.0])
    same(b.grad, [-0.25, 0.15625, -16.0])


def test_straight_through():
    class Floor(wb.Function):
        def forward(self, v):
            return np.floor(v)

        def backward(self, dy):
            return dy

    x = wb.variable(X)
    with wb.record():
        f = Floor()(3 * x)
        y = f * f
    y.backward()
    same(y, [1.0, 16.0, 36.0])
    same(x.grad, [6.0, -24.0, 36.0])


def test_operator_without_top_grad():
    class SoftmaxLoss(wb.Operator):
        need_top_grad = False

        def list_arguments(self):
            return ["logits", "target"]

        def forward(self, in_data, out_data, aux):
            e = np.exp(in_data[0])
            out_data[0][...] = e / e.sum(-1, keepdims=True)

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            with pytest.raises(wb.GraphError, match=r"out_grad\[0\].*need_top_grad"):
                out_grad[0] * 1
            in_grad[0][...] = out_data[0] - in_data[1]

    logits = wb.variable([[0.8, -0.25, -0.2], [-0.4, -0.75, 0.45]])
    with wb.record():
        p = SoftmaxLoss()(logits, [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    p.backward(np.full((2, 3), 100.0))
    same(
        p,
        [
            [0.5821341209395455, 0.20371070396238564, 0.21415517509806883],
            [0.24725944176951162, 0.17424078368547263, 0.5784997745450158],
        ],
    )
    same(
        logits.grad,
        [
            [0.5821341209395455, -0.7962892960376143, 0.21415517509806883],
            [0.24725944176951162, 0.17424078368547263, -0.4215002254549842],
        ],
    )


def test_declared_dependencies_under_add():
    class Exp(wb.Operator):
        def declare_backward_dependency(self, out_grad, in_data, out_data):
            return out_grad + out_data

        def forward(self, in_data, out_data, aux):
            np.exp(in_data[0], out=out_data[0])

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][...] = out_grad[0] * out_data[0]

    x = wb.variable(X, grad_req="add")
    for expected in (
        [1.6487212707001282, -0.5730095937203802, 3.694528049465325],
        [3.2974425414002564, -1.1460191874407604, 7.38905609893065],
    ):
        with wb.record():
            y = Exp()(x)
        y.backward([1.0, -2.0, 0.5])
        same(y, [1.6487212707001282, 0.2865047968601901, 7.38905609893065])
        same(x.grad, expected)


@pytest.mark.parametrize("make", [wb.array, wb.variable, np.array])
def test_auxiliary_state(make):
    class Centre(wb.Operator):
        def list_auxiliary_states(self):
            return ["avg"]

        def forward(self, in_data, out_data, aux):
            if wb.is_training():
                aux[0][...] = 0.5 * aux[0] + 0.5 * in_data[0]
            out_data[0][...] = in_data[0] - aux[0]

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][...] = out_grad[0]

    x, avg = wb.variable(X), make([1.0, 1.0, 1.0])
    with wb.record():
        y = Centre()(x, avg)
    y.backward()
    same(y, [-0.25, -1.125, 0.5])
    same(x.grad, [1.0, 1.0, 1.0])
    assert avg.tolist() == [0.75, -0.125, 1.5]
    assert getattr(avg, "grad", None) is None
    same(Centre()(x, avg), [-0.25, -1.125, 0.5])
    assert avg.tolist() == [0.75, -0.125, 1.5]
