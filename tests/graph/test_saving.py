"""What goes into a file comes out of it. Plain NumPy and eager mode give the expected results."""

import collections
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numeric import plain, results_of, scalar_loss
from op_cases import CASES

import workbench as wb
from workbench.core.op import OPS, UNLISTED
from workbench.graph.saving import GraphFileError, load_graph, table

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
DATA = Path(__file__).parents[1] / "data"
X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wbg"


def reloaded(path, function, *args, custom=()):
    wb.cached(function).graph(*args).save(path)
    return wb.load(path, custom)


def assert_same(found, expected):
    for ours, theirs in zip(results_of(found), results_of(expected), strict=True):
        np.testing.assert_allclose(plain(ours), plain(theirs), rtol=1e-9, atol=1e-11, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op_keeps_its_values_and_gradients(case, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _file: None)  # which would take most of the time
    inputs = case.inputs(np.complex128 if case.complex else np.float64)
    everything = tuple(range(len(inputs)))
    gradient = wb.grad(scalar_loss(case.function), everything)
    graphs = [wb.cached(each).graph(*inputs) for each in (case.function, gradient)]
    graphs[0].save(path)
    loaded = wb.load(path)
    assert str(load_graph(path)) == str(graphs[0])
    assert_same(loaded(*inputs), case.function(*[each.copy() for each in inputs]))
    assert_same(wb.grad(scalar_loss(loaded), everything)(*inputs), gradient(*inputs))
    graphs[1].save(path)  # with the ops that only derivative rules use
    assert_same(wb.load(path)(*inputs), gradient(*inputs))


def test_constants_captured_values_and_weak_numbers(path):
    weights = wb.variable(np.arange(12.0).reshape(3, 4), np.float32)
    table = np.asfortranarray(np.arange(8, dtype=np.float32).reshape(2, 4))
    matrix = scipy.sparse.csr_array(np.array([[0, 2], [3, 0], [0, 0]], np.float32))

    def model(x):
        hidden = np.minimum(x @ weights * 2.5 + table, np.inf) + np.float16(1)
        return wb.array(matrix) @ hidden, hidden * 1j, np.copysign(x, -0.0), np.fmax(x, np.nan)

    x = X.astype(np.float32)
    loaded, expected = reloaded(path, model, x), model(wb.array(x))
    weights -= 1  # the file has its own copy
    assert_same(loaded(x), expected)
    assert [each.dtype for each in loaded(x)[:2]] == [np.float32, np.complex64]
    assert_same(
        wb.grad(lambda x: loaded(x)[0].sum())(x), np.outer([3, 2], [15, 55, 95]).astype("f")
    )


@pytest.mark.parametrize(
    "constant",
    [
        np.zeros((0, 3)),
        np.array([True, False]),
        np.arange(3, dtype=">i4"),
        np.arange(6, dtype=np.uint8)[::-2],
        np.broadcast_to(np.float16(2), (2, 2)),
        np.array(1 + 2j, np.complex64),
    ],
    ids=str,
)
def test_awkward_constants(path, constant):
    x = np.float16(3)
    assert_same(reloaded(path, lambda x: x * constant, x)(x), x * constant)


Pair = collections.namedtuple("Pair", "low high")


def test_structure_names_marks_and_lines(path):
    def model(x, rate):
        hidden = wb.mark(np.tanh(x * (rate + 1)), "héllo <b>")
        return {"pair": Pair(hidden.min(), hidden.max()), 3: [hidden, None]}

    loaded = reloaded(path, model, X, 0.5)
    result, hidden = loaded(X, 2.0), np.tanh(3 * X)
    assert_same([result["pair"].low, result["pair"].high], [hidden.min(), hidden.max()])
    assert result[3][1] is None
    assert_same(loaded.marks["héllo <b>"].value, hidden)
    graph = load_graph(path)
    assert (graph.name, [each.name for each in graph.inputs]) == ("model", ["x", "rate"])
    assert "np.tanh(x * (rate + 1))" in graph.nodes[0].source.text


def test_numpy_functions_without_a_rule_and_shapes_that_depend_on_data(path):
    def model(x):
        counts = wb.array(np.ones(3, int))
        np.multiply.at(counts, x.argmax(1), 2)
        return x[x > 0], np.argsort(x, kind="stable"), np.logical_or.reduce(x > 1), counts

    loaded = reloaded(path, model, X)
    for x in (X, -X):
        assert_same(loaded(x), model(wb.array(x)))


def test_draws_are_made_afresh(path):
    def model(x):
        choice = wb.random.categorical(x) + wb.random.integers(5, size=2)
        return wb.random.normal(x, abs(x)), wb.random.bernoulli(x * 0 + 0.5), choice

    loaded = reloaded(path, model, X)
    for seed in (1, 2):
        wb.random.seed(seed)
        expected = model(wb.array(X))
        wb.random.seed(seed)
        assert_same(loaded(X), expected)


class Power(wb.Function):
    def __init__(self, exponent, then=None):
        self.exponent, self.then = exponent, then

    def forward(self, x, scale, *, shift=0):
        self.save_for_backward(x)
        self.scale = scale
        return (self.then or np.positive)(scale * x**self.exponent) + shift

    def backward(self, dy):
        (x,) = self.saved_tensors
        return dy * self.scale * self.exponent * x ** (self.exponent - 1)


class Count(wb.Operator):
    def list_auxiliary_states(self):
        return ["calls"]

    def forward(self, in_data, out_data, aux):
        aux[0] += 1
        out_data[0][...] = in_data[0] * aux[0]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = out_grad[0] * aux[0]


def powers(x):
    return (Power(2)(x, 3, shift=1) + Power(3)(x, 1)).sum()


@pytest.mark.parametrize("custom", [[Power], [Power(7)], Power])
def test_custom_functions_keep_the_settings_of_each_call(path, custom):
    loaded = reloaded(path, powers, X, custom=custom)
    assert_same(loaded(-X), (3 * X**2 + 1 - X**3).sum())
    assert_same(wb.grad(loaded)(X), 6 * X + 3 * X**2)
    assert_same(reloaded(path, wb.grad(powers), X, custom=custom)(-X), -6 * X + 3 * X**2)


def test_an_operator_with_state(path):
    loaded = reloaded(path, lambda x: Count()(x, wb.array([2.0])), X, custom=[Count])
    assert_same(loaded(X), 3 * X)
    assert_same(wb.grad(lambda x: loaded(x).sum())(X), np.full_like(X, 3))


def test_custom_ops_must_be_given(path):
    op = Power(2, then=np.negative)
    wb.cached(lambda x: op(x, 1)).graph(X).save(path)
    with pytest.raises(GraphFileError, match=r"custom=\[Power\]"):
        wb.load(path)
    with pytest.raises(GraphFileError, match="`then` of Power is not plain data"):
        wb.load(path, [Power])
    with pytest.raises(GraphFileError, match="two entries named Power"):
        wb.load(path, [Power, op])
    with pytest.raises(TypeError, match="classes or instances"):
        wb.load(path, [print])
    assert_same(wb.load(path, [op])(X), -(X**2))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: scipy.special.airy(x)[0], "not among those that a file may name"),
        (lambda x: x.astype(np.longdouble), "dtype|Float128|LongDouble"),
        (lambda x: Power(1, np.sin)(Power(1, np.cos)(x, 1), 1), "differ in `then`"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, function, reason):
    path.write_bytes(b"old")
    graph = wb.cached(function).graph(X)
    with pytest.raises(GraphFileError, match=reason):
        graph.save(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full_disk(_file):
        raise OSError("No space left on device")

    wb.cached(np.sin).graph(X).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        wb.cached(np.cos).graph(X).save(path)
    assert_same(wb.load(path)(X), np.sin(X))
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    wb.cached(np.sin).graph(X).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(wb.load(path)(X), np.sin(X))
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        wb.cached(np.sin).graph(X).save(path.with_name("missing") / "model")
    with pytest.raises(GraphFileError, match="is a folder"):
        wb.cached(np.sin).graph(X).save(path.parent)


def test_a_new_process_finds_the_ops_that_load_on_demand(path):
    wb.cached(lambda x: wb.nn.relu(scipy.special.erf(x)).sum()).graph(X).save(path)
    code = (
        f"import numpy, workbench; print(workbench.load({str(path)!r})(numpy.array({X.tolist()})))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(np.maximum(scipy.special.erf(X), 0).sum())


def test_op_names_are_unique_and_never_go_away():
    """A name in the list may be in somebody's file. Add new ops to it, and never change a line."""
    promised = dict(map(str.split, (DATA / "graph-ops.txt").read_text().splitlines()))
    for name, operands_and_parameters in promised.items():
        op = table.known_op(name)
        assert op is not None, name
        operands = "*" if op.joint else len(op.rules)
        count = table.parameter_count(op)
        assert f"{operands},{'*' if count is None else count}" == operands_and_parameters, name
    assert not OPS.keys() & UNLISTED.keys()
    assert [name for name, ops in UNLISTED.items() if name.isidentifier() and len(ops) > 1] == []
