from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb

X = np.array([0.5, 2.0])


def test_nested_arguments_and_aux():
    Pair = namedtuple("Pair", "gain unused")

    def f(params, shift, *, scale):
        h = params["w"][0] * params["pair"].gain + shift
        return scale * h.sum(), {"h": h, "note": "text"}

    params = {"w": [X], "pair": Pair(3, X)}
    (value, aux), (by_params, by_shift) = wb.value_and_grad(f, (0, 1), True)(params, 1.0, scale=2)
    assert (value, by_shift, by_params["pair"].gain, aux["note"]) == (19, 4, 5, "text")
    assert_array_equal(by_params["w"][0], [6, 6])
    assert_array_equal(by_params["pair"].unused, [0, 0])
    assert type(aux["h"]) is type(by_params["w"][0]) is np.ndarray
    assert by_params["w"][0].flags.writeable


def test_any_order():
    f = np.exp
    for _ in range(6):
        f = wb.grad(lambda x, f=f: f(2 * x))
    assert_allclose(f(0.0), 2.0**21)
    assert wb.grad(wb.grad(wb.grad(lambda x: x * x)))(3.0) == 0


def test_nested_derivatives_are_not_confused():
    assert wb.grad(lambda x: x * wb.grad(lambda y: x + y)(x))(1.0) == 1
    assert wb.grad(lambda x: x * wb.grad(lambda y: x * y)(2.0))(3.0) == 6
    assert wb.grad(lambda x: wb.jvp(lambda y: x * y * y, (x,), (x,))[1])(2.0) == 24
    assert wb.grad(lambda x: wb.vjp(lambda y: y * y, 3.0)[1](x * x)[0])(2.0) == 24


def test_a_transform_inside_a_recording_is_recorded():
    w = wb.variable(3.0)
    with wb.record():
        slope = wb.grad(lambda x: w * w * x * x)(1.0)
        assert float(wb.grad(np.sin)(0.0)) == 1  # nothing tracked went into this one
    assert w.grad is None
    slope.backward()
    assert w.grad == 12


def test_a_transform_outside_a_recording():
    w = wb.variable(3.0)
    stale = w * 2
    assert wb.grad(lambda x: x * w * stale)(1.0) == 18
    slope = wb.grad(lambda x: x * x)(w)
    assert isinstance(slope, wb.Array)
    assert w.grad is None
    with wb.record(), pytest.raises(wb.GraphError, match="recording was off"):
        slope * w


def test_the_training_mode_is_left_alone():
    f = wb.grad(lambda x: x * (2 if wb.is_training() else 1))
    with wb.train_mode():
        assert f(1.0) == 2
    assert f(1.0) == 1


def test_a_function_that_writes_to_its_argument():
    def f(x):
        x *= x
        x[0] = 0
        return x.sum()

    start = X.copy()
    assert_array_equal(wb.grad(f)(start), [0, 4])
    assert_array_equal(start, X)


def test_jacobian_and_hessian():
    matrix = np.arange(6.0).reshape(3, 2)
    assert_allclose(wb.jacobian(lambda x: matrix @ np.sin(x))(X), matrix * np.cos(X))
    blocks = wb.jacobian(lambda a, b: {"p": a * b, "none": a[:0]}, (0, 1))(X, 3.0)
    assert_array_equal(blocks["p"][0], 3 * np.eye(2))
    assert_array_equal(blocks["p"][1], X)
    assert blocks["none"][0].shape == (0, 2)
    hessian, aux = wb.hessian(lambda x: (x[0] ** 2 * x[1], "aux"), has_aux=True)(X)
    assert_array_equal(hessian, [[4, 1], [1, 0]])
    assert aux == "aux"
    assert_allclose(wb.jacobian(wb.hessian(lambda x: (x**3).sum()))(X)[1, 1], [0, 6])


def test_vjp_and_jvp():
    def f(a, b):
        return a * b, np.sin(a)

    (product, _), pullback = wb.vjp(f, X, 2.0)
    assert_array_equal(product, 2 * X)
    for scale in (1, 2):
        by_a, by_b = pullback((scale * np.ones(2), [0, scale]))
        assert_allclose(by_a, scale * np.array([2, 2 + np.cos(2)]))
        assert by_b == scale * 2.5
    _, tangents = wb.jvp(f, (X, 2.0), (np.array([1.0, 0.0]), 3.0))
    assert_allclose(tangents, [[3.5, 6], [np.cos(0.5), 0]])


def test_complex_conventions():
    z = 1 + 2j
    assert_allclose(wb.grad(lambda z: abs(z) ** 2)(z), 2 * z)
    assert_allclose(wb.jvp(np.exp, (z,), (1j,))[1], 1j * np.exp(z))
    assert_allclose(wb.jvp(np.conj, (z,), (1j,))[1], -1j)
    assert_allclose(wb.jacobian(np.exp)(z), np.exp(z))
    assert_allclose(wb.jacobian(lambda t: np.exp(1j * t))(0.5), 1j * np.exp(0.5j))


def test_gradients_of_intermediates_and_of_what_is_unreachable():
    x, unused = wb.variable(2.0), wb.variable(np.ones(2, np.float32))
    with wb.record():
        h = x * x
        y = h * h * x
    by_h, by_x, by_unused = wb.gradients(y, [h, x, unused])
    assert (by_h, by_x) == (16, 80)
    assert_array_equal(by_unused.numpy(), np.zeros(2, np.float32), strict=True)


def test_a_constant_gradient_can_be_differentiated():
    x = wb.variable(2.0)
    with wb.record():
        (slope,) = wb.gradients(3 * x, x, create_graph=True)
    slope.backward()
    assert x.grad == 0


def test_trace():
    tape = wb.trace(lambda a, b, times: a * b * times, 2.0, X, 3)
    assert (tape["a"].grad, tape["b"].grad.tolist()) == (7.5, [6, 6])
    assert "times" not in tape
    assert wb.trace(lambda n: n * n, 3)["n"].grad == 6


def test_bad_input():
    with pytest.raises(ValueError, match=r"real scalar.*shape \(2,\).*jacobian"):
        wb.grad(np.sin)(X)
    with pytest.raises(TypeError, match="complex128"):
        wb.grad(lambda x: x * 1j)(1.0)
    with pytest.raises(TypeError, match="has_aux"):
        wb.grad(np.sin, has_aux=True)(1.0)
    with pytest.raises(TypeError, match="argument 1"):
        wb.grad(np.sin, 1)(1.0)
    with pytest.raises(ValueError, match=r"tangent has shape \(3,\)"):
        wb.jvp(np.sin, (X,), (np.ones(3),))
