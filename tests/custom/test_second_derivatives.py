"""A second derivative through a custom op is right, or it is an error."""

import itertools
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


@pytest.mark.parametrize("helper", [lambda x: x.item(), lambda x: x.numpy()], ids=["item", "numpy"])
def test_an_explicit_exit_in_a_helper_is_an_error(helper):
    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            return x * x

        def backward(self, dy):
            return dy * (helper(2 * self.x) if isinstance(self.x, wb.Array) else 2 * self.x)

    assert wb.grad(Square())(3.0) == 6
    with pytest.raises(wb.ConversionError, match=r"Square\.backward .* \.item\(\)"):
        second(Square(), 3.0)
    with wb.record():
        assert helper(wb.variable(1.0) * 2) == 2  # the ban ends with backward


LAST = None


class Holder:
    pass


def sine_hiding_its_slope(place):
    stack, table, tickets = [], {}, itertools.count()

    class Sin(wb.Function):
        def __init__(self):
            self.holder, self.buffer = Holder(), np.cos(X)  # as if an earlier call had filled it

        def forward(self, x, notes):
            global LAST
            slope = np.cos(x)
            if place == "global":
                LAST = slope
            elif place == "global input":
                LAST = x
            elif place == "closure":
                stack.append(slope.tolist())
            elif place == "ticket":
                self.ticket = next(tickets)
                table[self.ticket] = slope
            elif place == "class":
                Sin.slope = slope
            elif place == "object":
                self.holder.slope = slope
            elif place == "argument":
                notes[:] = slope.tolist()
                self.notes = notes
            else:
                self.buffer[...] = slope
            return np.sin(x)

        def backward(self, dy):
            fetch = {
                "global": lambda: LAST,
                "global input": lambda: np.cos(LAST),
                "closure": lambda: np.array(stack[-1]),
                "ticket": lambda: table[self.ticket],
                "class": lambda: Sin.slope,
                "object": lambda: self.holder.slope,
                "argument": lambda: np.stack(self.notes),
                "buffer": lambda: self.buffer,
            }
            return dy * fetch[place]()

    return lambda x: Sin()(x, [])


PLACES = ["global", "global input", "closure", "ticket", "class", "object", "argument"]


@pytest.mark.parametrize(
    ("place", "x"),
    [("buffer", X), *itertools.product(PLACES, [X, np.zeros(1, "f4"), np.linspace(0, 1, 3000)])],
)
def test_state_out_of_the_tapes_sight_is_an_error(place, x):
    sin = sine_hiding_its_slope(place)
    with pytest.raises(wb.GraphError, match="Sin has no second derivative"):
        second(sin, x)
    assert_allclose(wb.grad(lambda x: sin(x).sum())(x), np.cos(x))
    assert_allclose(wb.jvp(sin, (x,), (np.ones_like(x),))[1], np.cos(x))


def test_hidden_state_is_found_under_create_graph_and_left_as_it_was():
    sin, x = sine_hiding_its_slope("global"), wb.variable(X)
    with wb.record():
        y = sin(x)
        (slope,) = wb.gradients(y, x, create_graph=True)
    with pytest.raises(wb.GraphError, match=r"a global, a closure.*Sin\(\)\(x, \[\]\)"):
        slope.backward()
    y.backward()
    assert x.grad.tolist() == np.cos(X).tolist()


GAIN = np.array(3.0)


class Round(wb.Function):
    """A straight-through estimator, with a constant from a global."""

    def forward(self, x):
        return np.round(x)

    def backward(self, dy):
        return dy * GAIN


class Clip(wb.Function):
    def forward(self, x):
        return x

    def backward(self, dy):
        return np.clip(dy, -1, 1)


@pytest.mark.parametrize("x", [X, np.array([0.5, 0.0]), np.linspace(-2, 2, 3000)])
def test_deliberately_different_backwards_keep_working(x):
    assert_allclose(second(lambda x: Round()(x) ** 2, x), np.full_like(x, 18))
    assert_allclose(wb.jvp(Round(), (x,), (x,))[1], 3 * x)
    assert_allclose(second(lambda x: Clip()(x) ** 2 / 3, x), (np.abs(x) < 1.5) * 2 / 3)


@pytest.mark.parametrize("x", [np.zeros(3), np.array([1.0, 1.0, -1.0])])
def test_kinks_ties_and_random_draws_are_not_taken_for_hidden_state(x):
    class Largest(wb.Function):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def forward(self, x):
            self.x, self.positive, self.at = x, x > 0, int(np.argmax(x[:2]))
            self.k = int(self.rng.integers(1, 1000) * np.random.randint(1, 1000))
            return self.k * x[self.at] ** 2

        def backward(self, dy):
            return dy * 2 * self.k * self.x * (np.arange(3) == self.at) * (1 + 0 * self.positive)

    largest, rng = Largest(), np.random.default_rng(0)
    np.random.seed(1)
    k, after = rng.integers(1, 1000) * np.random.randint(1, 1000), np.random.rand()
    np.random.seed(1)
    assert second(largest, x).tolist() == [2 * k, 0, 0]
    assert (largest.rng.random(), np.random.rand()) == (rng.random(), after)


def test_first_derivatives_run_each_method_once():
    calls = []

    class Logged(Tanh):
        def forward(self, x):
            calls.append("forward")
            return super().forward(x)

        def backward(self, dy):
            calls.append("backward")
            return super().backward(dy)

    x = wb.variable(X)
    with wb.record():
        wb.gradients(Logged()(x), x, create_graph=True)
    assert calls == ["forward", "backward"]


def test_a_forward_that_refuses_every_other_input_says_so():
    class Picky(Tanh):
        def forward(self, x):
            assert x.tolist() == X.tolist()
            return super().forward(x)

    with pytest.raises(wb.GraphError, match=r"Picky .* when it ran on other inputs") as caught:
        second(Picky())
    assert isinstance(caught.value.__cause__, AssertionError)


NOT_LINEAR = {
    "clipped": lambda g: np.clip(g, -5, 5),
    "guided": lambda g: g * (g > 0),
    "normalised": lambda g: g / np.linalg.norm(g),
    "offset": lambda g: g + 0.01,
    "largest only": lambda g: g * (np.abs(g) == np.abs(g).max()),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", NOT_LINEAR)
def test_jvp_refuses_a_backward_that_is_not_linear(rule, dtype):
    class Odd(Clip):
        def backward(self, dy):
            return NOT_LINEAR[rule](dy)

    x = X.astype(dtype)
    with pytest.raises(wb.GraphError, match=r"Odd has no forward derivative \(wb.jvp\)"):
        wb.jvp(lambda x: 2 * Odd()(np.sin(x)), (x,), (x,))


def test_jvp_refuses_a_loss_that_ignores_its_gradient():
    class Loss(wb.Operator):
        need_top_grad = False

        def forward(self, in_data, out_data, aux):
            out_data[0][...] = in_data[0] ** 2

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][...] = 2 * in_data[0]

    with pytest.raises(wb.GraphError, match="need_top_grad"):
        wb.jvp(Loss(), (X,), (X,))
    assert second(Loss()).tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex128])
def test_jvp_through_a_linear_backward(dtype):
    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            return x * x, np.argmax(x)

        def backward(self, dy, _index):
            return 2 * np.conj(self.x) * dy

    x = X.astype(dtype)
    assert_allclose(wb.jvp(lambda x: Square()(x)[0], (x,), (x,))[1], 2 * x * x, rtol=2e-3)
