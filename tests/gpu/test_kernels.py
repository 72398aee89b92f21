"""Generated CUDA C against NumPy: its arithmetic, its indexing, and its loops."""

import itertools
import math

import numpy as np
import pytest
from codegen import test_loops
from codegen.natively import assert_close
from codegen.on_gpus import executable_of, launched, on
from codegen.test_accuracy import UFUNCS, special_values
from codegen.test_programs import INDICES, laid_out, random_regions
from hypothesis import HealthCheck, given, settings
from numeric import plain, scalar_loss
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import START, programs, run
from traps import TRAPS

import workbench as wb
from workbench.codegen.cuda import nests, regions
from workbench.codegen.statements import Loop
from workbench.core.gpu import GpuArray
from workbench.core.gpu.runtime import modules

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MARGIN, CANARY = 256, 77


@pytest.fixture(autouse=True)
def margins_around_memory(gpu, monkeypatch):
    """Kernels must write nothing beside their results and their workspace."""
    cupy, margins = modules.cupy, []

    def empty(shape, dtype=float, order="C", usual=cupy.empty):
        if type(shape) is not int:
            return usual(shape, dtype, order)
        memory = cupy.full(shape * np.dtype(dtype).itemsize + 2 * MARGIN, CANARY, np.uint8)
        margins.extend([memory[:MARGIN], memory[-MARGIN:]])
        return memory[MARGIN:-MARGIN].view(dtype)

    monkeypatch.setattr(cupy, "empty", empty)
    yield
    assert all((each.get() == CANARY).all() for each in margins)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u1", "u2", "i4", "u4", "i8", "u8", "?"])
def test_every_scalar_form_on_special_values(gpu, dtype):
    x, y = np.array(list(itertools.product(special_values(dtype), repeat=2)), dtype).T.copy()
    lacking = ["floor_divide"] if x.dtype.kind == "f" else ["reciprocal", "power", "signbit"]
    expected = {}
    for ufunc in UFUNCS:
        try:
            result = ufunc(*(x, y)[: ufunc.nin])
        except (TypeError, ValueError):
            continue
        if result.dtype in (dtype, bool) and ufunc.__name__ not in lacking:
            expected[ufunc] = result
    ufuncs = tuple(expected)
    found = launched(gpu, lambda x, y: [f(*(x, y)[: f.nin]) for f in ufuncs], x, y)
    for (ufunc, theirs), ours in zip(expected.items(), map(plain, found), strict=True):
        if theirs.dtype.kind != "f":
            assert_array_equal(ours, theirs, ufunc.__name__, strict=True)
            continue
        limits = np.finfo(dtype)
        assert_allclose(
            ours, theirs, 6 * limits.eps, limits.smallest_subnormal, err_msg=ufunc.__name__
        )
        # NumPy's own choice between two zeros depends on the processor.
        has_sign = ~np.isnan(theirs) & ((x != y) | (ufunc.__name__[-3:] not in "max min mum"))
        assert_array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]), ufunc.__name__)


def test_constants_and_casts_keep_their_values(gpu):
    dtypes = tuple(map(np.dtype, ["f4", "f8", "i1", "u1", "i4", "u4", "i8", "u8", "?"]))
    numbers = tuple(x for dtype in dtypes for x in special_values(dtype) if x == x)
    numbers += (
        np.float32(np.nan),
        np.float64(np.nan),
        np.float32(0.1),
        np.float32(1e10),
        np.float64(1 / 3),
        np.float64(1e22),
    )

    def f(chosen, x):
        constants = [np.where(chosen, each, each.dtype.type(1)) for each in numbers]
        return constants + [x.astype(one).astype(other) for one in dtypes for other in dtypes]

    args = np.array([True, False]), np.array([0, 0.9, 1, 100.7, 127.5])
    for ours, theirs in zip(launched(gpu, f, *args), f(*args), strict=True):
        assert (plain(ours).dtype, plain(ours).tobytes()) == (theirs.dtype, theirs.tobytes())
    large = np.array([2.0**63, 2.0**64 - 2048, 3e9])
    assert_close(launched(gpu, lambda x: x.astype("u8"), large), large.astype("u8"))


@pytest.mark.parametrize("scale", [1, 1e-39], ids=["normal", "subnormal"])
def test_arithmetic_is_not_reordered_contracted_or_flushed(gpu, scale):
    def f(a, b, c):
        return a * b - c, (a + c) - c, a / 3, np.sqrt(abs(a))

    a, b = (np.random.default_rng(0).standard_normal((2, 101)) * [[scale], [1]]).astype("f4")
    assert_array_equal(list(map(plain, launched(gpu, f, a, b, a * b))), f(a, b, a * b))


@pytest.mark.parametrize("layout", ["C", "F"])
def test_long_sums_are_accurate_and_always_the_same(gpu, layout):
    x = np.full((300_001, 3), 0.1, np.float32, order=layout)
    x[:, 1] = np.random.default_rng(0).uniform(0, 1, len(x))
    exact = np.array([math.fsum(column) for column in x.T.tolist()])
    runs = [list(map(plain, launched(gpu, lambda x: (x.sum(), x.sum(0)), x))) for _ in range(2)]
    assert_allclose(runs[0][0], exact.sum(), 4 * np.finfo("f4").eps)
    assert_allclose(runs[0][1], exact, 4 * np.finfo("f4").eps)
    assert_array_equal(np.append(*runs[0]), np.append(*runs[1]))


def test_reductions_keep_infinities_and_nans(gpu):
    def f(x):
        return [getattr(x, n)(1) for n in ("sum", "max", "min", "mean", "argmax", "argmin", "prod")]

    x = np.ones((4, 20_000), np.float32)
    x[0, 7], x[1, 7], x[2, 7], x[2, 4000] = np.inf, np.nan, np.inf, -np.inf
    assert_array_equal(list(map(plain, launched(gpu, f, x))), f(x))


@pytest.mark.parametrize("shape", [(70, 300), (1100, 9), (9, 1100), (3, 65, 130), (2, 40_000)])
def test_one_region_reduces_along_several_axes(gpu, shape):
    def f(x):
        y = x * 3 + 1
        return y, y.sum(0), y.max(-1), y.sum(), y.min((0, -1)), (y > 5).any(0)

    x = np.random.default_rng(0).integers(-9, 9, shape, np.int32)
    assert_close(launched(gpu, f, x), f(x))


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((129, 170), (1, 0), "f4"),
        ((17, 3, 2, 200), (2, 3, 1, 0), "f8"),
        ((9, 64, 33), (0, 2, 1), "?"),
    ],
)
def test_a_large_transposition_goes_through_shared_memory(gpu, shape, axes, dtype):
    x = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    cached = wb.cached(lambda x: x.transpose(axes).copy("C"))
    for _ in range(2):
        assert_close(cached(on(gpu, x)), x.transpose(axes))
    assert "__shared__" in executable_of(cached).listing.source


def test_offsets_that_overflow_an_int(gpu):
    if hasattr(modules.cupy.empty(1), "host"):  # the host need not touch the pages between rows
        whole = modules.cupy.ndarray(np.zeros((3, 1 << 30), np.uint8))
    else:
        whole = modules.cupy.zeros((3, 1 << 30), np.uint8)
    corner = np.arange(12, dtype=np.uint8).reshape(3, 4)
    whole[:, :4] = modules.cupy.array(corner)
    cached = wb.cached(lambda x, i: (x + 1, x.sum(0), x[i]))
    cached(*on(gpu, (corner, np.array([2, 0]))))
    inputs = GpuArray(whole[:, :4], gpu), on(gpu, np.array([2, 0]))._value
    found = [each.get() for each in cached.last_entry.program.plan().run(*inputs)]
    assert_close(found, [corner + 1, corner.sum(0), corner[[2, 0]]])
    assert executable_of(cached).lowered.inputs[0].strides == (1 << 30, 1)


@pytest.mark.parametrize("seed", range(16))
def test_regions_of_any_shape_and_layout(gpu, seed, monkeypatch):
    if seed % 2:  # as for huge arrays
        monkeypatch.setattr(regions, "WIDE_FROM", 0)
        monkeypatch.setattr(nests, "LARGE", 100)
        monkeypatch.setattr(nests, "MOST_BLOCKS", 3)
    program, inputs = random_regions(seed, stretch=23)
    assert_close(launched(gpu, program, *inputs), program(*inputs), 2e-4)


@pytest.mark.parametrize("seed", range(15))
def test_products_of_any_shape_and_layout(gpu, seed, monkeypatch):
    monkeypatch.setattr("workbench.codegen.products.CUBLAS_FROM", 1 if seed % 3 == 2 else 1 << 30)
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 2, 3, 7, 16, 25, 64, 131], 3).tolist()
    k, dtype = k * (97 if seed % 4 == 0 else 1), rng.choice(["f4", "f8"])
    batches = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))][seed // 3]
    a, b = laid_out(rng, (*batches[0], m, k), dtype), laid_out(rng, (*batches[1], k, n), dtype)

    def products(a, b):
        backwards = a[..., ::-1, :] @ b
        summed = np.einsum("...mk,...kn->n...m", a, b)
        return 2 * backwards, b.mT @ a.mT, a @ b.reshape(-1)[:k], summed

    assert_close(
        launched(gpu, products, a, b, allow=["matmul", "einsum"] * (seed % 3 == 2)), products(a, b)
    )


@pytest.mark.parametrize("most_ordered", [1024, 1], ids=["few picks", "many picks"])
@pytest.mark.parametrize("index", INDICES)
def test_indices_from_data(gpu, index, most_ordered, monkeypatch):
    monkeypatch.setattr(nests, "MOST_ORDERED_PICKS", most_ordered)

    def f(x, i, j):
        picked, written, added, counts = x[index(i, j)], x.copy(), x.copy(), x.astype(int)
        numbered = picked + np.arange(picked.size).reshape(picked.shape)
        written[index(i, j)] = numbered
        np.add.at(added, index(i, j), numbered)
        np.add.at(counts, index(i, j), -1)
        return picked, written, counts, added

    rng = np.random.default_rng(0)
    args = rng.standard_normal((5, 6, 19)), rng.integers(-5, 5, 21), rng.integers(-5, 5, 21, "i1")
    found, expected = launched(gpu, f, *args), f(*args)
    assert_close(found, expected)
    if most_ordered > 1:  # the terms are added in NumPy's order
        assert_array_equal(plain(found[-1]), expected[-1])


def test_layers_are_wholly_kernels(gpu):
    def loss(parameters, x, labels):
        kernel, w, gain = parameters
        x = wb.nn.max_pool2d(wb.nn.relu(wb.nn.conv2d(x, kernel, padding=1)), 3, 2)
        x = wb.nn.gelu(wb.nn.layer_norm(x.reshape(len(x), -1) @ w * 1e200, weight=gain))
        x = wb.nn.softmax(np.where(np.tri(len(x), k=-1), x @ x.T, -np.inf)) @ wb.nn.sigmoid(x)
        return wb.nn.cross_entropy(x, labels) + wb.nn.logsumexp(x) + x.std()

    rng = np.random.default_rng(0)
    *parameters, x = map(rng.standard_normal, [(3, 2, 3, 3), (27, 5), 5, (9, 2, 7, 7)])
    args, both = (parameters, x, rng.integers(5, size=9)), wb.value_and_grad(loss)
    assert_close(launched(gpu, both, *args), both(*args), 1e-9)


@pytest.mark.parametrize("name", TRAPS)
def test_every_trap(gpu, name):
    f, start, expected = TRAPS[name]
    gradient = wb.cached(wb.grad(lambda x: f(x).sum()))
    for _ in range(3):
        with wb.device(gpu):
            assert_allclose(plain(gradient(wb.array(start, float))), expected)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(programs)
def test_random_programs(gpu, program):
    both = wb.value_and_grad(scalar_loss(lambda x: run(program, x)))
    cached = wb.cached(both)
    with wb.device(gpu):
        found = [cached(wb.array(START)) for _ in range(3)]
    assert_close(found, [both(START)] * 3, 1e-9)


W, XS = test_loops.W, test_loops.XS
FIXED = [
    "recurrent",
    "on_vectors",
    "gated",
    "rotating",
    "unused_infinity",
    "embedded",
    "descending",
]


@pytest.mark.parametrize("small", [nests.SMALL, 0], ids=["in one kernel", "step by step"])
@pytest.mark.parametrize("loss", test_loops.LOSSES)
def test_loops_and_branches(gpu, loss, small, monkeypatch):
    monkeypatch.setattr(nests, "SMALL", small)
    both = wb.value_and_grad(loss, (0, 1))
    found = launched(gpu, both, W, XS, allow=["solve"], replays=loss.__name__ in FIXED)
    assert_close(found, both(W, XS), 1e-9)


@pytest.mark.parametrize("name", ["gated", "until_large", "branching", "nested"])
def test_recorded_calls_and_new_data(gpu, name):
    loss = getattr(test_loops, name)
    cached = wb.cached(loss)
    for xs in (XS, XS[::-1].copy(), 0.3 * XS, -XS):
        with wb.device(gpu):
            found = wb.grad(cached, (0, 1))(*on(gpu, (W, xs)))
        assert_close(found, wb.grad(loss, (0, 1))(W, xs), 1e-9)
    for backward in cached.last_entry.program.backwards.values():
        assert [x.declined for x in backward.plan.runners if x.latest] == [0]


def test_a_small_loop_and_its_backward_are_a_kernel_each(gpu):
    cached = wb.cached(wb.grad(test_loops.gated))
    cached(*on(gpu, (W, XS))), cached(*on(gpu, (W, XS)))
    pieces = executable_of(cached).listing.pieces
    assert [x.statement.is_reversed for x in pieces if type(x.statement) is Loop] == [False, True]


def test_a_branch_and_its_backward_follow_the_data(gpu):
    cached = wb.cached(lambda x: wb.cond(x[0] > 0, lambda: np.sin(x), lambda: x * x).sum())
    for first in (1.0, 2.0, -1.0, 3.0, -2.0):
        x = np.array([first, 5])
        assert_close(wb.grad(cached)(on(gpu, x)), np.cos(x) if first > 0 else 2 * x)


def test_outputs_of_a_while_loop_grow(gpu):
    halving = wb.cached(
        lambda x: wb.while_loop(lambda x: x[0] > 1, lambda x: (x, (x / 2,)), (x,))[0]
    )
    found = {n: halving(on(gpu, 2.0**n * np.array([1, 3]))) for n in (3, 4, 100, 0, 20)}
    for power, rows in found.items():
        assert_close(rows, 2.0 ** np.arange(power, 0, -1)[:, None] * [1, 3])
    assert executable_of(halving).why_plain == "the data decides which kernels run"
