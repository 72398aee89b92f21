"""A second derivative through a custom op is right, or it is an error."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import workbench as wb

X = np.array([0.3, -1.2])
Box = namedtuple("Box", "value")


def second(f, x=X):
    return wb.grad(lambda x: np.sum(wb.grad(lambda x: np.sum(f(x)))(x)))(x)


class Tanh(wb.Function):
    def forward(self, x):
        y = np.tanh(x)
        self.save_for_backward(y)
        return y

    def backward(self, dy):
        (y,) = self.saved_tensors
        return dy * (1 - y**2)


class SinCos(wb.Function):
    def forward(self, x):
        self.kept = {"x": x, "sin": [np.sin(x)]}
        return self.kept["sin"][0], np.cos(x)

    def backward(self, d_sin, d_cos):
        return d_sin * np.cos(self.kept["x"]) - d_cos * self.kept["sin"][0]


class ExpProduct(wb.Operator):
    def list_arguments(self):
        return ["a", "b"]

    def list_outputs(self):
        return ["exp", "product"]

    def declare_backward_dependency(self, out_grad, in_data, out_data):
        return out_grad + in_data + out_data[:1]

    def forward(self, in_data, out_data, aux):
        out_data[0][...] = np.exp(in_data[0])
        out_data[1][...] = in_data[0] * in_data[1]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = out_grad[0] * out_data[0]
        in_grad[0] += out_grad[1] * in_data[1]
        np.multiply(out_grad[1], in_data[0], out=in_grad[1])


@pytest.mark.parametrize("x", [X, np.linspace(-1, 1, 3000), 0.7], ids=["small", "trimmed", "0-d"])
def test_saved_inputs_and_outputs(x):
    assert_allclose(second(Tanh(), x), -2 * np.tanh(x) / np.cosh(x) ** 2, atol=1e-14)
    assert_allclose(second(lambda x: SinCos()(x)[0], x), -np.sin(x))
    assert_allclose(second(lambda x: SinCos()(x)[1], x), -np.cos(x))
    assert_allclose(second(lambda x: sum(ExpProduct()(x, x)), x), np.exp(x) + 2)


def test_third_derivatives():
    assert wb.gradcheck(lambda x: SinCos()(Tanh()(x)), X, order=3)
    assert wb.gradcheck(ExpProduct(), X, X + 1, order=3)


def test_settings_and_discrete_state_are_fine():
    class Cubed(wb.Function):
        def __init__(self):
            self.gain, self.table = 2.0, {"weights": np.array([1.0, 3.0])}

        def forward(self, x, k, c):
            self.save_for_backward(x, c)
            self.k, self.mask, self.order = k, x > 0, np.arange(len(x))
            self.shape, self.dtype, self.weights = x.shape, x.dtype, self.table["weights"]
            self.unread = np.exp(x)
            return self.gain * k * c * self.weights * self.mask * x**3

        def backward(self, dy):
            x, c = self.saved_tensors
            slope = self.gain * self.k * c * self.weights * self.mask * 3 * x**2
            return (dy * slope)[self.order].reshape(self.shape).astype(self.dtype), None, None

    found = second(lambda x: Cubed()(x, 0.5, np.array([5.0, 7.0])))
    assert_allclose(found, [5 * 6 * 0.3, 0])


HIDING_PLACES = {
    "array": (lambda s: s, lambda kept: kept),
    "view": (lambda s: s[...], lambda kept: kept),
    "floats": (lambda s: s.tolist(), np.stack),
    "scalars": (tuple, np.stack),
    "dict": (lambda s: {"a": [s]}, lambda kept: kept["a"][0]),
    "named tuple": (Box, lambda kept: kept.value),
    "namespace": (lambda s: SimpleNamespace(s=s), lambda kept: kept.s),
    "closure": (lambda s: lambda: s, lambda kept: kept()),
    "object": (lambda s: type("Holder", (), {"s": s})(), lambda kept: kept.s),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
@pytest.mark.parametrize("home", ["self.s", "saved_tensors", "cache"])
def test_hidden_state_is_an_error(place, home):
    hide, fetch = HIDING_PLACES[place]

    class Softplus(wb.Function):
        def __init__(self):
            self.cache = {}

        def forward(self, x):
            kept = hide(1 / (1 + np.exp(-x)))
            if home == "cache":
                self.cache["s"] = kept
            elif home == "saved_tensors":
                self.save_for_backward(kept)
            else:
                self.s = kept
            return np.logaddexp(0, x)

        def backward(self, dy):
            (kept,) = self.saved_tensors or self.cache.values() or [self.s]
            return dy * fetch(kept)

    softplus = Softplus()
    assert_allclose(wb.grad(lambda x: softplus(x).sum())(X), 1 / (1 + np.exp(-X)))
    with pytest.raises(wb.GraphError, match=f"Softplus has no second.*`{home.split('.')[-1]}"):
        second(softplus)


def test_a_buffer_refilled_with_the_same_values_is_still_hidden_state():
    class Sin(wb.Function):
        def __init__(self):
            self.cos = np.zeros(2)

        def forward(self, x):
            np.cos(x, out=self.cos)
            return np.sin(x)

        def backward(self, dy):
            return dy * self.cos

    sin = Sin()
    sin(X)
    with pytest.raises(wb.GraphError, match="`cos`"):
        second(sin)
    # A tangent is a first derivative, although it runs backward on tracked arrays.
    assert_allclose(wb.jvp(sin, (X,), (np.ones(2),))[1], np.cos(X))


def test_updated_aux_is_hidden_state():
    class Sin(wb.Operator):
        def list_auxiliary_states(self):
            return ["cos"]

        def forward(self, in_data, out_data, aux):
            out_data[0][...], aux[0][...] = np.sin(in_data[0]), np.cos(in_data[0])

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][...] = out_grad[0] * aux[0]

    cos = np.zeros(2)
    for _ in range(2):  # the second call writes the values that are already there
        with pytest.raises(wb.GraphError, match="`cos`"):
            second(lambda x: Sin()(x, cos))


@pytest.mark.parametrize(
    "rule",
    [
        lambda dy, x: dy * 2 * float(x[0]),
        lambda dy, x: dy * linalg.solve([[0.5]], x),
    ],
    ids=["float", "scipy"],
)
def test_leaving_numpy_in_backward_is_an_error(rule):
    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            return x * x

        def backward(self, dy):
            return rule(dy, self.x)

    assert_allclose(wb.grad(lambda x: Square()(x).sum())(X[:1]), [0.6])
    with pytest.raises(wb.WorkbenchError) as caught:
        second(Square(), X[:1])
    assert "Square.backward" in "".join([str(caught.value), *caught.value.__notes__])


def test_item_in_backward_is_an_error():
    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            return x * x

        def backward(self, dy):
            return dy * (2 * self.x).item()

    assert wb.grad(Square())(3.0) == 6
    with pytest.raises(wb.UnsupportedError, match=r"Square\.backward .* \.item\(\)"):
        second(Square(), 3.0)
