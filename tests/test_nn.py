"""Values against loops over Python floats, and the edges. Derivatives are in op_cases/nn.py."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import nn

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf


def draw(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def summed_gradient(f, x):
    return wb.grad(lambda x: f(x).sum())(np.asarray(x))


def tanh_gelu(v):
    return v / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)))


@pytest.mark.parametrize(
    ("f", "scalar"),
    [
        (nn.relu, lambda v: max(v, 0)),
        (nn.sigmoid, lambda v: 1 / (1 + math.exp(-v))),
        (nn.gelu, lambda v: v * math.erfc(-v / math.sqrt(2)) / 2),
        (lambda x: nn.gelu(x, approximate="tanh"), tanh_gelu),
    ],
)
def test_activations(f, scalar):
    x = np.linspace(-9, 9, 37)
    assert type(f(x)) is np.ndarray
    assert_allclose(f(x), [scalar(v) for v in x], rtol=1e-12, atol=1e-14)
    assert_allclose(f(x.astype(np.float32)), [scalar(v) for v in x], rtol=1e-5, atol=1e-6)
    assert_allclose(f([1, -2]), [scalar(1), scalar(-2)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_activations_at_the_extremes(dtype):
    big = np.finfo(dtype).max
    x = np.array([-INF, -big, 0, big, INF], dtype)
    assert_array_equal(nn.sigmoid(x), [0, 0, 0.5, 1, 1])
    assert_array_equal(summed_gradient(nn.sigmoid, x), [0, 0, 0.25, 0, 0])
    assert_array_equal(summed_gradient(nn.relu, x), [0, 0, 0, 1, 1])
    for form in ("none", "tanh"):
        assert_array_equal(nn.gelu(x, form), [0, 0, 0, big, INF])
        assert_array_equal(summed_gradient(lambda x, f=form: nn.gelu(x, f), x), [0, 0, 0.5, 1, 1])


def test_second_derivative_of_gelu_at_zero():
    assert wb.grad(wb.grad(nn.gelu))(0.0) == pytest.approx(2 / math.sqrt(2 * math.pi))


def test_softmax_family():
    x, labels = draw(4, 5), [0, 4, 2, 2]
    totals = [sum(map(math.exp, row)) for row in x]
    p = np.array([[math.exp(v) / t for v in row] for row, t in zip(x, totals, strict=True)])
    losses = [-math.log(row[label]) for row, label in zip(p, labels, strict=True)]
    assert_allclose(nn.softmax(x), p)
    assert_allclose(nn.softmax(x.T, axis=0), p.T)
    assert_allclose(nn.log_softmax(x), np.log(p))
    assert_allclose(nn.logsumexp(x, 1), np.log(totals))
    assert_allclose(nn.logsumexp(x), math.log(sum(totals)))
    assert_allclose(nn.cross_entropy(x, labels), sum(losses) / 4)
    assert_allclose(nn.cross_entropy(x, np.eye(5)[labels], reduction="sum"), sum(losses))
    assert_allclose(nn.cross_entropy(x[None], [labels], axis=-1, reduction="none"), [losses])


def test_softmax_family_at_the_extremes():
    x = np.array([[1e308, 1e308, -1e308], [0, -INF, 0], [-INF, -INF, -INF], [INF, 3, -INF]])
    p = [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0, 0], [1, 0, 0]]
    assert_array_equal(nn.softmax(x), p)
    assert_allclose(np.exp(nn.log_softmax(x)), p)
    assert_allclose(nn.logsumexp(x, 1), [1e308, math.log(2), -INF, INF])
    assert_array_equal(wb.vjp(lambda x: nn.logsumexp(x, 1), x)[1]()[0], p)
    for labels in ([0, 2], np.eye(3)[[0, 2]]):
        loss, gradient = wb.value_and_grad(nn.cross_entropy)(x[:2], labels)
        assert loss == pytest.approx(math.log(2))
        assert_allclose(gradient, [[-0.25, 0.25, 0], [0.25, 0, -0.25]])
    assert np.isnan(nn.softmax([np.nan, 0])).all()


def test_layer_norm():
    x, weight, bias = draw(3, 4), draw(4), draw(1, 4)[0]
    for row, found in zip(x, nn.layer_norm(x, weight=weight, bias=bias), strict=True):
        mean = sum(row) / 4
        deviation = math.sqrt(sum((v - mean) ** 2 for v in row) / 4 + 1e-5)
        assert_allclose(found, (row - mean) / deviation * weight + bias)
    for dtype in (np.float16, np.float32, np.float64):
        big = np.finfo(dtype).max
        x = np.array([[big, -big], [big, big], [1, 3]], dtype)
        assert_allclose(nn.layer_norm(x), [[1, -1], [0, 0], [-1, 1]], atol=1e-4)
    assert wb.gradcheck(nn.layer_norm, draw(2, 3), order=3)


def conv_by_loops(x, w, b, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    size = [(x.shape[2 + a] - dilation * (w.shape[2 + a] - 1) - 1) // stride[a] + 1 for a in (0, 1)]
    out = np.zeros((len(x), len(w), *size))
    for n, o, i, j in np.ndindex(out.shape):
        first = o // (len(w) // groups) * w.shape[1]
        for c, u, v in np.ndindex(w.shape[1:]):
            pixel = x[n, first + c, i * stride[0] + u * dilation, j * stride[1] + v * dilation]
            out[n, o, i, j] += w[o, c, u, v] * pixel
    return out + b[:, None, None]


@pytest.mark.parametrize(
    ("stride", "padding", "amounts", "dilation", "groups"),
    [
        ((1, 1), "valid", [(0, 0), (0, 0)], 1, 1),
        ((2, 3), (1, 2), [(1, 1), (2, 2)], 2, 2),
        ((1, 1), "same", [(1, 1), (0, 1)], 1, 1),
    ],
)
def test_conv2d(stride, padding, amounts, dilation, groups):
    x, w, b = draw(2, 4, 6, 5), draw(6, 4 // groups, 3, 2), draw(6)
    expected = conv_by_loops(x, w, b, stride, amounts, dilation, groups)
    assert_allclose(nn.conv2d(x, w, b, stride, padding, dilation, groups), expected)
    assert_allclose(nn.conv2d(x[0], wb.array(w), b, stride, padding, dilation, groups), expected[0])


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, None, 0), (3, 2, 1), (1, 1, 0)])
def test_max_pool2d(kernel, stride, padding):
    x, step = draw(2, 2, 7, 5) - 3, stride or kernel
    found = nn.max_pool2d(x, kernel, stride, padding)
    assert found.shape[2:] == tuple((n + 2 * padding - kernel) // step + 1 for n in (7, 5))
    assert not np.shares_memory(found, x)
    for n, c, i, j in np.ndindex(found.shape):
        top, left = i * step - padding, j * step - padding
        window = x[n, c, max(top, 0) : top + kernel, max(left, 0) : left + kernel]
        assert found[n, c, i, j] == window.max()


def test_max_pool2d_gives_a_tie_to_the_first():
    gradient = summed_gradient(lambda x: nn.max_pool2d(x, 2), [[[0.0, 1, 5, np.nan], [1, 1, 0, 0]]])
    assert_array_equal(gradient, [[[0, 1, 0, 1], [0, 0, 0, 0]]])


def test_dropout_follows_the_training_flag():
    x = wb.variable(np.ones(10_000, np.float32))
    assert nn.dropout(x) is x
    wb.random.seed(0)
    with wb.record():
        y = nn.dropout(x, 0.2)
        assert not nn.dropout(x * INF, 1).numpy().any()
        with wb.predict_mode():
            assert nn.dropout(x) is x
    y.backward()
    assert y.dtype == np.float32 and set(y.tolist()) == {0, 1.25}
    assert (y.numpy() == 0).mean() == pytest.approx(0.2, abs=0.02)
    assert_array_equal(x.grad, y)
    with wb.train_mode():
        assert type(nn.dropout(np.ones(3))) is np.ndarray


def test_each_call_is_one_node():
    x, w = wb.variable(draw(2, 1, 4, 4)), wb.variable(draw(3, 1, 3, 3))
    with wb.record() as tape:
        h = nn.max_pool2d(nn.gelu(nn.conv2d(x, w, padding=1)), 2)
        nn.cross_entropy(nn.dropout(nn.layer_norm(h)), np.zeros((2, 2, 2), int))
    ops = [node.op for node in tape.nodes if node.op != "variable"]
    assert ops == ["conv2d", "gelu", "max_pool2d", "layer_norm", "dropout", "cross_entropy"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.cross_entropy(draw(2, 3), [0, 3]), "from 0 to 2"),
        (lambda: nn.cross_entropy(draw(2, 3), [-1, 0]), "from -1 to 0"),
        (lambda: nn.cross_entropy(draw(2, 3), [[0], [1]]), r"of shape \(2,\)"),
        (lambda: nn.cross_entropy(draw(2, 3), [0.0, 1.0]), "must be integers"),
        (lambda: nn.conv2d(draw(1, 2, 4, 4), draw(1, 3, 2, 2)), "does not fit images"),
        (lambda: nn.conv2d(draw(1, 2, 2), draw(1, 1, 3, 3)), "does not fit an image"),
        (lambda: nn.conv2d(draw(1, 4, 4), draw(2, 1, 3, 3), draw(1)), "bias needs shape"),
        (lambda: nn.conv2d(draw(1, 4, 4), draw(2, 1, 3, 3), stride=0), "stride"),
        (lambda: nn.max_pool2d(draw(4, 4), 2), "add its axis"),
        (lambda: nn.max_pool2d(draw(1, 4, 4), 2, padding=2), "at most half"),
        (lambda: nn.layer_norm(draw(2, 3), draw(3), draw(3)), "by name"),
        (lambda: nn.layer_norm(draw(2, 3), 2), "ends in it"),
        (lambda: nn.dropout(draw(2), 1.5), "between 0 and 1"),
        (lambda: nn.gelu(1.0, "fast"), "approximate"),
        (lambda: nn.relu(1j), "real numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_float32_gelu_is_exact_to_rounding_in_any_layout():
    x = np.linspace(-12, 12, 100_000, dtype=np.float32).reshape(100, -1).T
    gate = np.vectorize(lambda v: math.erfc(-v / math.sqrt(2)) / 2)(x.astype(float))
    slope = gate + x * np.exp(-(x.astype(float) ** 2) / 2) / math.sqrt(2 * math.pi)
    assert nn.gelu(x).dtype == np.float32
    assert_allclose(nn.gelu(x), x * gate, rtol=2e-7, atol=1e-7)
    assert_allclose(summed_gradient(nn.gelu, x), slope, rtol=0, atol=4e-7)


def test_entries_that_are_not_chosen_get_exact_zeros():
    x = [[[0.0, 4.0], [1.0, 0.0]]]
    gradient = summed_gradient(lambda x: nn.max_pool2d(np.sqrt(x), 2), x)
    assert_array_equal(gradient, [[[0, 0.25], [0, 0]]])
    assert_array_equal(summed_gradient(lambda x: nn.relu(np.sqrt(x) - 1), [0.0, 4.0]), [0, 0.25])
