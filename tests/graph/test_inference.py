"""Inference claims what follows and no more. NumPy, really run on other shapes, is the judge."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numeric import results_of, scalar_loss
from op_cases import CASES

import workbench as wb
from workbench import Spec
from workbench.core.op import Op
from workbench.graph.ir import Graph, GraphNode, Symbol

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
BY_VALUE = {"lstsq", "polymul", "bincount", "eig", "eigvals", "real_if_close"}


def traced(function, *shapes):
    rng = np.random.default_rng(0)
    return wb.cached(function).graph(*[x if hasattr(x, "dtype") else rng.random(x) for x in shapes])


def shapes(graph, inputs, outputs=None):
    given = [each and [Spec(shape) for shape in each] for each in (inputs, outputs)]
    return tuple([spec.shape for spec in specs] for specs in graph.infer(*given))


def assert_allows(spec, value):
    assert spec.dtype is None or spec.dtype == value.dtype
    if spec.shape is not None:
        assert len(spec.shape) == value.ndim
        assert all(a in (None, b) for a, b in zip(spec.shape, value.shape, strict=True))


def partly(spec, rng):
    shape = [size if rng.random() < 0.6 else None for size in spec.shape]
    return Spec(shape if rng.random() < 0.7 else None, spec.dtype if rng.random() < 0.5 else None)


def check_against(graph, inputs, outputs, rng):
    """No part of the truth may lead to a conflict, or to a claim that is not true."""
    for _ in range(3):
        given = [[partly(Spec.of(x), rng) for x in each] for each in (inputs, outputs)]
        for specs, values in zip(graph.infer(*given), (inputs, outputs), strict=True):
            for spec, value in zip(specs, values, strict=True):
                assert_allows(spec, value)


def run(graph, inputs):
    values = dict(zip(graph.inputs, [*inputs, *graph.captured], strict=True))
    values |= {symbol: symbol.constant for symbol in graph.constants}
    for node in graph.nodes:
        values |= zip(node.outputs, node.evaluate([values[x] for x in node.inputs]), strict=True)
    return [np.asarray(values[symbol]) for symbol in graph.outputs]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op_and_its_gradient(case):
    rng, inputs = np.random.default_rng(0), case.inputs(np.float64)
    gradient = wb.grad(scalar_loss(case.function), tuple(range(len(inputs))))
    for function in (case.function, gradient):
        graph = wb.cached(function).graph(*inputs)
        outputs = run(graph, inputs)
        check_against(graph, inputs, outputs, rng)
        found = graph.infer(list(map(Spec.of, inputs)))[1]
        for spec, value in zip(found, outputs, strict=True):
            assert_allows(spec, value)
            if not graph.is_dynamic and BY_VALUE.isdisjoint(node.op for node in graph.nodes):
                assert spec == Spec.of(value)


MASK = np.array([True, False, True])
# Each is traced on the shapes given, and then run on every other with sizes from 1 to 3.
PROGRAMS = {
    "broadcast": (lambda a, b: np.tanh(a) * b + 1, (2, 3), (3,)),
    "where": (lambda a, b: np.where(a > 0, b, 0.0), (2, 3), (2, 1)),
    "matmul": (lambda a, b: a @ b, (2, 3), (3, 2)),
    "square": (lambda a: a @ a, (2, 2)),
    "reduce": (lambda a: (a.sum(0), a.max(1, keepdims=True), a.var(), a.argmax(-1)), (2, 3)),
    "reshape": (lambda a: (a.reshape(-1, 2), a.T), (2, 3)),
    "concatenate": (lambda a, b: np.concatenate([a, b, a], 1), (2, 3), (2, 1)),
    "stack": (lambda a, b: np.stack([a, b], 1), (2, 3), (2, 3)),
    "slices": (lambda a: (a[1:, None, ::-1], a[..., 1], a[:2, ::2]), (2, 3)),
    "arrays": (lambda a: (a[[0, 0], :, [[0], [0]]], a[:, 0, [0]], a[0, :, [0]]), (2, 3, 2)),
    "ellipsis": (lambda a: (a[:, [0], ..., [0]], a[None, 0, ..., [0, 0]]), (2, 3, 2)),
    "masks": (lambda a: (a[:, MASK], a[True], a[0, MASK]), (2, 3)),
    "einsum": (lambda a, b: np.einsum("...ij,jj->i...", a, b), (2, 3), (3, 3)),
    "pad": (lambda a: (np.pad(a, ((1, 2), (0, 1))), np.diagonal(a), np.cumsum(a, 1)), (2, 3)),
    "fourier": (lambda a: (np.fft.rfft(a), np.fft.ifft(a, 4, 0)), (2, 3)),
    "factors": (lambda a: (*np.linalg.svd(a), *np.linalg.qr(a), np.linalg.pinv(a)), (2, 3)),
    "solve": (lambda a, b: (np.linalg.solve(a, b), np.linalg.det(a)), (2, 2), (2, 3)),
    "convolve": (lambda a, b: np.convolve(a, b, "valid"), (3,), (2,)),
}
ANY_RANK = {"broadcast", "where", "matmul", "square", "einsum", "slices"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_other_shapes(name):
    function, *examples = PROGRAMS[name]
    graph, rng, ran = traced(function, *examples), np.random.default_rng(1), 0
    for _ in range(250):
        ranks = [rng.integers(4) if name in ANY_RANK else len(each) for each in examples]
        inputs = [np.asarray(rng.random(rng.integers(1, 4, rank))) for rank in ranks]
        try:
            outputs = list(map(np.asarray, results_of(function(*inputs))))
        except (ValueError, IndexError):
            with pytest.raises(wb.ShapeError):
                graph.infer(list(map(Spec.of, inputs)))
            continue
        ran += 1
        assert graph.infer(list(map(Spec.of, inputs)))[1] == list(map(Spec.of, outputs))
        if ran < 25:
            check_against(graph, inputs, outputs, rng)
    assert ran >= 5


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b + 1,
        lambda a, b: np.tanh(a) / 2.0 + (b > 0),
        lambda a, b: (a @ b, a.sum(0), b.mean()),
        lambda a, b: np.concatenate([abs(a), b * np.float32(2)]),
    ],
)
def test_other_dtypes(function):
    graph, rng = traced(function, (2, 2), (2, 2)), np.random.default_rng(2)
    for pair in itertools.product("?bHlefdF", repeat=2):
        inputs = [np.ones((2, 2), dtype) for dtype in pair]
        outputs = results_of(function(*inputs))
        assert graph.infer(list(map(Spec.of, inputs)))[1] == list(map(Spec.of, outputs))
        if rng.random() < 0.2:
            check_against(graph, inputs, outputs, rng)


def test_data_follows_from_a_captured_weight():
    weight = wb.variable(np.ones((3, 4), np.float32))
    graph = traced(lambda x: np.tanh(x @ weight), (2, 3))
    assert graph.infer([Spec((8, None), np.float32)]) == (
        [Spec((8, 3), np.float32, "dense")],
        [Spec((8, 4), np.float32, "dense")],
    )
    assert shapes(graph, None, [(5, None)]) == ([(5, 3)], [(5, 4)])
    assert graph.infer() == ([Spec(storage="dense")], [Spec(storage="dense")])


def test_weights_follow_from_data_and_outputs():
    graph = traced(lambda x, w, b: wb.nn.relu(x @ w) * 2 + b, (2, 5), (5, 6), (6,))
    assert shapes(graph, [(8, 3), None, ()], [(8, 4)])[0] == [(8, 3), (3, 4), ()]
    # With a bias of 4 entries, a weight of one column would give the same output.
    assert shapes(graph, [(8, 3), None, (4,)], [(8, 4)])[0][1] == (3, None)


def test_an_output_goes_back_only_where_no_other_operand_could_supply_it():
    assert shapes(traced(lambda x: np.exp(x * x + 1), (2,)), None, [(5, 1)])[0] == [(5, 1)]
    graph = traced(lambda a, b: a + b, (2, 3), (2, 3))
    assert shapes(graph, None, [(5, 4)])[0] == [None, None]
    assert shapes(graph, [(5, 4), None], [(5, 4)])[0] == [(5, 4), None]
    assert shapes(graph, [(1, 4), None], [(5, 4)])[0] == [(1, 4), (5, None)]
    assert shapes(graph, [(None, None), (None,)], [(1, 4)])[0] == [(1, None), (None,)]


def test_a_dtype_goes_back_only_if_no_other_would_give_it():
    wanted = [Spec(dtype=np.float32)]
    assert traced(np.tanh, (2,)).infer(None, wanted)[0][0].dtype is None  # or int16
    assert traced(lambda x: np.tanh(x * 2.0), (2,)).infer(None, wanted)[0][0].dtype == np.float32
    assert traced(lambda x: x > 0, (2,)).infer()[1][0].dtype == bool


def test_sizes_are_solved_for():
    graph = traced(lambda a, b: np.concatenate([a, b]).reshape(-1, 4), (2, 2), (4, 2))
    assert shapes(graph, [(3, 2), None], [(5, 4)])[0] == [(3, 2), (7, 2)]


def test_networks():
    def loss(images, kernels, labels):
        pooled = wb.nn.max_pool2d(wb.nn.relu(wb.nn.conv2d(images, kernels)), 2)
        return wb.nn.cross_entropy(pooled.mean((2, 3)), labels, reduction="none")

    graph = traced(loss, (2, 1, 6, 6), (3, 1, 3, 3), np.array([0, 2]))
    assert shapes(graph, [None, None, None]) == ([(2, 1, 6, 6), (3, 1, 3, 3), (2,)], [(2,)])
    graph = traced(lambda table, words: table[words], (5, 3), np.array([0, 2]))
    assert shapes(graph, [(100, None), (8, None)], [(None, 20, 16)])[0] == [(100, 16), (8, 20)]


def test_shapes_that_depend_on_values_stay_unknown():
    graph = traced(lambda x: (x[x > 0.5], np.nonzero(x)[0]), (4,))
    assert shapes(graph, [(4,)])[1][0] == (None,)
    assert graph.infer([Spec((4,), float)])[1][1].shape == (None,)


def test_storage():
    matrix = wb.array(scipy.sparse.eye_array(4, 3, format="csr"))
    graph = traced(lambda x: matrix @ x, (3, 2))
    assert graph.infer([Spec((None, 2), float)]) == (
        [Spec((3, 2), float, "dense")],
        [Spec((4, 2), float, "dense")],
    )
    with pytest.raises(wb.ShapeError, match="is csr, from the spec given for input 0"):
        graph.infer([Spec(storage="csr")])


def test_a_conflict_names_both_sides_with_their_lines():
    first, second = np.ones((3, 4)), np.ones((3, 1, 2))

    def model(x, y):
        left = x @ first
        right = y[:2]
        return left + right, second

    with pytest.raises(wb.ShapeError) as caught:
        shapes(traced(model, (2, 3), (2, 4)), [(5, 3), (9, 4)])
    summary, one, other = str(caught.value).splitlines()[:3]
    assert summary.endswith("return left + right, second")
    assert "`left` has size 5 in axis 0" in one
    assert one.endswith("left = x @ first")
    assert "`right` has size 2 in axis 0" in other
    assert other.endswith("right = y[:2]")
    with pytest.raises(wb.ShapeError, match=r"(?s)`x` is complex64, from.*is float32, from"):
        traced(lambda x: x * 2, (2,)).infer([Spec(dtype="F")], [Spec(dtype="f")])


@pytest.mark.parametrize(
    ("given", "error", "reason"),
    [
        ([None, None], ValueError, "has 1 inputs"),
        ([(2, 3)], TypeError, "must be a wb.Spec"),
        (Spec((2,)), TypeError, "must be a list"),
        ([Spec((-1, 3))], ValueError, "None for unknown"),
        ([Spec((2.5,))], ValueError, "whole number"),
        ([Spec(dtype=str)], ValueError, "not numeric"),
    ],
)
def test_bad_specs(given, error, reason):
    with pytest.raises(error, match=reason):
        traced(np.sin, (2,)).infer(given)


class Scale(wb.Operator):
    def list_arguments(self):
        return ["data", "gain"]

    def infer_shape(self, in_shapes):
        data, _ = in_shapes
        return [data, data[-1:]], [data]

    def forward(self, in_data, out_data, aux):
        out_data[0][...] = in_data[0] * in_data[1]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[1][...] = (out_grad[0] * in_data[0]).sum(0)


class Twice(wb.Function):
    def forward(self, x):
        return np.tile(x, 2)


def test_custom_ops():
    graph = traced(lambda x, gain: Scale()(x, gain), (2, 3), (3,))
    assert shapes(graph, [(8, 5), None]) == ([(8, 5), (5,)], [(8, 5)])
    assert shapes(graph, [None, (5,)]) == ([None, (5,)], [None])
    assert graph.infer(None, [Spec(dtype="f")])[0][0].dtype == np.float32
    with pytest.raises(wb.ShapeError, match=r"(?s)size 5, by Scale.*`gain` has size 4"):
        shapes(graph, [(8, 5), (4,)])
    graph = traced(wb.grad(lambda gain, x: Scale()(x, gain).sum()), (3,), (2, 3))
    assert shapes(graph, [None, (2, 3)]) == ([(3,), (2, 3)], [(3,)])
    graph = traced(Twice(), (2,))
    assert graph.infer([Spec((2,), float)])[1][0].shape == (4,)
    assert graph.infer([Spec((3,), float)])[1][0].shape is None


class Scan(Op):
    def infer(self, node, solver):
        (data, first), (stacked, last) = solver.inputs, solver.outputs
        (row, state), (output, next_state) = solver.body(node.bodies[0])
        solver.same(data, row, leading=1)
        solver.same(stacked, output, leading=1)
        solver.same_size((data, 0), (stacked, 0))
        for each in (state, next_state, last):
            solver.same(first, each)


def test_specs_pass_both_ways_through_a_body():
    weight = np.ones((3, 4))
    body = traced(lambda row, state: (state * 2, np.tanh(row @ weight + state)), (3,), (4,))
    inputs, outputs = [Symbol(Spec()), Symbol(Spec())], [Symbol(Spec()), Symbol(Spec())]
    scan = Scan("scan", print, None, None, listed=False)
    node = GraphNode(scan, tuple(inputs), 2, (body,), tuple(outputs), several=True)
    graph = Graph(inputs, [node], outputs)
    assert shapes(graph, [(None, None), (None,)], [(5, None), None]) == (
        [(5, 3), (4,)],
        [(5, 4), (4,)],
    )
    with pytest.raises(wb.ShapeError, match=r"row @ weight"):
        shapes(graph, [(5, 7), None])


def test_huge_shapes_take_no_memory():
    def model(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 2, 0)
        return np.linalg.inv(x @ x.T).sum(0)[1:], windows, x.argmax(0), np.fft.fft(x)

    graph, n = traced(model, (3, 3)), 10**6
    tracemalloc.start()
    found = graph.infer([Spec((n, n), float)])[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each.shape for each in found] == [(n - 1,), (n - 1, n, 2), (n,), (n, n)]
    assert peak < 1 << 20
