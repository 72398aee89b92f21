"""Mistakes in a custom op name the class, the port, and what was expected and received."""

# The table reads best with one mistake to a line.
# ruff: noqa: E501

import traceback

import numpy as np
import pytest

import workbench as wb
from workbench.core.gpu import GpuArray


class OnGpu(GpuArray):
    """Enough of an array on a GPU to be refused."""

    def __init__(self):
        super().__init__(np.ones(3), "gpu:0")

    def copy(self):
        return self


def run(op):
    a, b = wb.variable([1.0, 2.0, 3.0]), wb.variable([4.0, 5.0, 6.0])
    with wb.record():
        y = op(a, b)
    y.backward()


def function(forward=lambda a: a + 1, backward=lambda dy: (dy, dy)):
    class Odd(wb.Function):
        def forward(self, left, right):
            return forward(left)

        def backward(self, dy):
            return backward(dy)

    return Odd()


def operator(**methods):
    defaults = {
        "list_arguments": lambda: ["left", "right"],
        "forward": lambda *lists: None,
        "backward": lambda *lists: None,
    }
    return type(
        "Odd", (wb.Operator,), {k: staticmethod(f) for k, f in (defaults | methods).items()}
    )()


def returns(value):
    return lambda *_: value


def replaces(position, value):
    return lambda *lists: lists[position].__setitem__(-1, value)


MISTAKES = [
    (function(forward=returns(None)), TypeError, "forward, output `output`: expected a NumPy", "None"),
    (function(forward=returns(())), ValueError, "forward, number of outputs: expected at", "0"),
    (function(forward=lambda a: (a, "x")), TypeError, "forward, output `output[1]`", "a str"),
    (function(forward=lambda a: a.astype(str)), TypeError, "forward, output `output`", "<U"),
    (function(forward=returns(OnGpu())), wb.DeviceError, "forward, output `output`: expected an array on cpu", "gpu:0"),
    (function(backward=lambda g: g), ValueError, "backward, number of gradients, each an array or None: expected 2 (left, right)", "1"),
    (function(backward=lambda g: (g, g, None)), ValueError, "backward, number of gradients", "3"),
    (function(backward=lambda g: (g, g[:1])), wb.ShapeError, "backward, gradient of `right`: expected shape (3,)", "shape (1,)"),
    (function(backward=lambda g: (g[None], g)), wb.ShapeError, "backward, gradient of `left`: expected shape (3,)", "shape (1, 3)"),
    (function(backward=lambda g: (g, 1j * g)), TypeError, "backward, gradient of `right`: expected dtype float64", "complex128"),
    (function(backward=lambda g: (g > 0, g)), TypeError, "backward, gradient of `left`: expected dtype float64", "bool"),
    (function(backward=lambda g: (g, [1, 1, 1])), TypeError, "backward, gradient of `right`: expected an array", "a list"),
    (function(backward=lambda g: (g, OnGpu())), wb.DeviceError, "backward, gradient of `right`: expected an array on cpu", "gpu:0"),
    (operator(infer_shape=returns(None)), wb.ShapeError, "infer_shape, result: expected lists", "None"),
    (operator(infer_shape=lambda s: (s[:1], s[:1])), wb.ShapeError, "infer_shape, number of argument shapes: expected 2 (left, right)", "1"),
    (operator(infer_shape=lambda s: (s, s)), wb.ShapeError, "infer_shape, number of output shapes: expected 1 (output)", "2"),
    (operator(infer_shape=lambda s: ([s[0], (2,)], s[:1])), wb.ShapeError, "infer_shape, argument `right`: expected shape (2,)", "shape (3,)"),
    (operator(infer_shape=lambda s: (s, [None])), wb.ShapeError, "infer_shape, output `output`: expected a shape", "None"),
    (operator(infer_shape=lambda s: (s, [(-1,)])), wb.ShapeError, "infer_shape, output `output`: expected a shape", "(-1,)"),
    (operator(infer_shape=lambda s: (s, s[0])), wb.ShapeError, "infer_shape, output `output`: expected a shape", "3"),
    (operator(infer_type=lambda t: (["f4", None], t[:1])), TypeError, "infer_type, argument `left`: expected dtype float32", "float64"),
    (operator(infer_type=lambda t: (t, [object])), TypeError, "infer_type, output `output`: expected a numeric", "object"),
    (operator(forward=replaces(1, np.ones(2))), wb.ShapeError, "forward, output `output`: expected shape (3,)", "shape (2,)"),
    (operator(forward=replaces(1, np.ones(3, "f4"))), TypeError, "forward, output `output`: expected dtype float64", "float32"),
    (operator(forward=replaces(1, OnGpu())), wb.DeviceError, "forward, output `output`: expected an array on cpu", "gpu:0"),
    (operator(forward=lambda i, o, a: o.append(1)), ValueError, "forward, number of output arrays: expected 1 (output)", "2"),
    (operator(forward=lambda i, o, a: i[0] * 2), TypeError, "forward, return value: expected None", "ndarray"),
    (operator(backward=replaces(3, np.ones(2))), wb.ShapeError, "backward, gradient of `right`: expected shape (3,)", "shape (2,)"),
    (operator(backward=lambda *lists: lists[3].clear()), ValueError, "backward, number of gradients: expected 2 (left, right)", "0"),
    (operator(backward=lambda *lists: lists[0][0] * 2), TypeError, "backward, return value: expected None", "ndarray"),
    (operator(declare_backward_dependency=lambda g, i, o: [g]), TypeError, "declare_backward_dependency, result: expected a list", "[[0]]"),
]  # fmt: skip


@pytest.mark.parametrize(("op", "error", "start", "received"), MISTAKES, ids=range(len(MISTAKES)))
def test_what_user_code_hands_back(op, error, start, received):
    with pytest.raises(error) as caught:
        run(op)
    assert str(caught.value).startswith(f"Odd.{start}")
    assert received in str(caught.value).splitlines()[0].partition("received")[2]
    assert "y = op(a, b)" in caught.value.__notes__[0]


def test_a_write_that_does_not_fit_its_buffer_lists_the_ports():
    with pytest.raises(ValueError, match=r"shape \(2,\) into shape \(3,\)") as caught:
        run(operator(forward=lambda i, o, a: o[0].__setitem__(..., np.ones(2))))
    assert "Odd.forward" in caught.value.__notes__[0]
    assert "`output` float64 (3,)" in caught.value.__notes__[0]


def test_mistakes_in_the_call():
    x = wb.variable([1.0])
    with pytest.raises(
        TypeError, match=r"Odd, number of arrays: expected 2 \(left, right\), r.* 1"
    ):
        operator()(x)
    with pytest.raises(TypeError, match="Odd got `left` twice, or has no such port"):
        operator()(x, left=x)
    with pytest.raises(TypeError, match="given to Odd for `right`"):
        operator()(x, "text")
    with pytest.raises(TypeError, match="auxiliary state `mean`: expected a writable array"):
        operator(list_auxiliary_states=lambda: ["mean"])(x, x, [0.0])
    with pytest.raises(TypeError, match="lists of distinct names"):
        operator(list_outputs=lambda: "output")(x, x)
    with pytest.raises(TypeError, match=r"Odd\.forward: .*'right'"):
        function()(left=x)


def test_mistakes_in_the_class():
    with pytest.raises(NotImplementedError, match="Function needs a forward"):
        run(wb.Function())
    with pytest.raises(NotImplementedError, match="Half needs a backward"):
        run(type("Half", (wb.Function,), {"forward": lambda self, a, b: a})())
    with pytest.raises(TypeError, match="Tight cannot have __slots__"):
        type("Tight", (wb.Function,), {"__slots__": ("k",)})


def test_a_captured_variable_does_not_lose_its_gradient_silently():
    w = wb.variable(2.0)
    with pytest.raises(wb.GraphError, match="variable that is not among the arguments"):
        run(function(forward=lambda a: a * w))


class Mine(Exception):
    pass


@pytest.mark.parametrize("kind", [Mine, KeyboardInterrupt])
@pytest.mark.parametrize("method", ["forward", "backward"])
@pytest.mark.parametrize("make", [function, operator])
def test_an_exception_arrives_unchanged_and_changes_nothing(kind, method, make):
    error = kind("mine")

    def fail(*_):
        raise error

    x, later = wb.variable([1.0, 2.0]), wb.variable([1.0, 2.0], grad_req="add")
    x.grad = later.grad = np.array([7.0, 7.0])
    with wb.record(train_mode=False), wb.train_mode():
        with pytest.raises(kind) as caught:
            y = make(**{method: fail})(x, x) * later
            with wb.predict_mode():
                y.backward()
        assert wb.is_recording() and wb.is_training()
    assert not wb.is_recording() and not wb.is_training()
    assert caught.value is error and error.args == ("mine",)
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    assert x.grad.tolist() == later.grad.tolist() == [7, 7]
    if kind is Mine:
        assert f"Odd.{method}" in error.__notes__[0]
        assert "y = make(**{method: fail})(x, x) * later" in error.__notes__[0]
