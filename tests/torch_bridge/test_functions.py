"""`wb.torch.NAME`, with Torch itself as the reference."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb

M, N, V, B = (3, 4), (4, 3), (4,), (2, 3, 4)
# The 41 of the Lua bridge that take arrays: today's name, the shapes, and further arguments.
ANCESTORS = {
    **{
        name: (name, [M], (), {})
        for name in """tril triu abs sign acos asin atan ceil cos cosh exp floor log log1p round sin
        sinh sqrt tan tanh""".split()  # noqa: SIM905
    },
    "pow": ("pow", [M], (2.5,), {}),
    "clamp": ("clamp", [M], (0.3, 0.6), {}),
    "add_scalar": ("add", [M], (2,), {}),
    "mul_scalar": ("mul", [M], (0.1,), {}),
    "div_scalar": ("div", [M], (3.0,), {}),
    "add": ("add", [M, M], (), {}),
    "add_axpy": ("add", [M, M], (), {"alpha": 0.3}),
    "cmul": ("mul", [M, M], (), {}),
    "cpow": ("pow", [M, M], (), {}),
    "cdiv": ("div", [M, M], (), {}),
    "mm": ("mm", [M, N], (), {}),
    "mv": ("mv", [M, V], (), {}),
    "bmm": ("bmm", [B, (2, *N)], (), {}),
    "ger": ("outer", [(3,), V], (), {}),
    "addcmul": ("addcmul", [M, M, M], (), {"value": 2}),
    "addcdiv": ("addcdiv", [M, M, M], (), {"value": 2}),
    "addmv": ("addmv", [(3,), M, V], (), {}),
    "addr": ("addr", [M, (3,), V], (), {}),
    "addmm": ("addmm", [(3, 3), M, N], (), {"beta": 0.5}),
    "addbmm": ("addbmm", [(3, 3), B, (2, *N)], (), {}),
    "baddbmm": ("baddbmm", [(2, 3, 3), B, (2, *N)], (), {}),
}
CONSTRUCTORS = {"eye": (3,), "ones": M, "zeros": B, "rand": M, "randn": M, "randperm": (7,)}


def uniform(*shape):
    return np.random.default_rng(sum(shape)).uniform(0.1, 0.9, shape)


def test_all_the_ancestors_are_covered():
    assert len(ANCESTORS) + len(CONSTRUCTORS) == 47


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("case", ANCESTORS)
def test_ancestor(case, cached):
    name, shapes, args, kwargs = ANCESTORS[case]
    data = [uniform(*shape) + 0.01 * at for at, shape in enumerate(shapes)]
    tensors = [torch.tensor(each, requires_grad=True) for each in data]
    expected = getattr(torch, name)(*tensors, *args, **kwargs)
    head = uniform(*expected.shape)
    expected.backward(torch.tensor(head))

    bridged = getattr(wb.torch, name)
    function = lambda *arrays: bridged(*arrays, *args, **kwargs)  # noqa: E731
    function = wb.cached(function) if cached else function
    for _ in range(1 + cached):
        arrays = [wb.variable(each) for each in data]
        with wb.record():
            result = function(*arrays)
        result.backward(head)
        assert_array_equal(result.numpy(), expected.detach())
        for array, tensor in zip(arrays, tensors, strict=True):
            assert_array_equal(array.grad.numpy(), tensor.grad)
    assert not cached or function.cache_info().hits == 1

    out = wb.array(np.zeros(expected.shape))
    assert bridged(*data, *args, out=out, **kwargs) is out
    assert_array_equal(out.numpy(), expected.detach())


@pytest.mark.parametrize("name", CONSTRUCTORS)
@pytest.mark.parametrize("dtype", [None, np.float64, "float16", np.dtype("float32")])
def test_constructor(name, dtype):
    result = getattr(wb.torch, name)(*CONSTRUCTORS[name], dtype=dtype, device="cpu")
    torch.manual_seed(0)
    torch_dtype = dtype and getattr(torch, np.dtype(dtype).name)
    expected = getattr(torch, name)(*CONSTRUCTORS[name], dtype=torch_dtype).numpy()
    assert isinstance(result, wb.Array)
    assert_array_equal(result.numpy(), expected, strict=True)


def test_kinds_of_argument():
    x, t = wb.array(uniform(3, 4)), torch.tensor(uniform(3, 4))
    T = wb.torch
    for result, expected in [
        (T.einsum("ij,kj->ik", x, x), t @ t.T),
        (T.cat([x, uniform(3, 4)], dim=np.int64(1)), torch.cat([t, t], 1)),
        (T.sum(x, [0, 1], keepdim=True), t.sum((0, 1), keepdim=True)),
        (T.div(x, 0.3, rounding_mode="floor"), t // 0.3),
        (T.mul(x, 1 + 2**-40), t * (1 + 2**-40)),
        (T.special.erf(x), t.erf()),
        (T.nn.functional.pad(x, (1, 2), value=7.0), F.pad(t, (1, 2), value=7.0)),
        (T.sum(input=x, dtype=np.float32), t.sum(dtype=torch.float32)),
        (T.add(x, t), 2 * t),
        (T.ops.aten.neg(x), -t),
    ]:
        assert_allclose(result.numpy(), expected.numpy(), rtol=1e-15, strict=True)
    assert T.equal(x, x) is True
    assert T.float32 is torch.float32


def test_several_results():
    x = wb.variable([[1.0, 5.0], [7.0, 2.0]])
    with wb.record() as tape:
        best = wb.torch.max(x, 1)
        left, _right = wb.torch.unbind(x, 1)
        loss = 10 * best.values.sum() + left.sum()
    loss.backward()
    assert_array_equal(best.indices, [1, 0])
    assert_array_equal(x.grad, [[1, 10], [11, 0]])
    assert (tape["left"].op, tape["best"].op) == ("torch.unbind", "torch.max")

    out = wb.array(np.zeros(2)), np.zeros(2, int)
    wb.torch.max(x.detach(), 1, out=out)
    assert_array_equal(out, [[5, 7], [1, 0]])


def test_out_is_differentiable_and_leaves_recorded_values_alone():
    x = wb.variable([1.0, 2.0])
    with wb.record() as tape:
        y = 2 * x
        square = y * y
        wb.torch.exp(x, out=y)
        loss = (square + y).sum()
    loss.backward()
    assert_allclose(x.grad, 8 * np.array([1, 2]) + np.exp([1, 2]))
    assert_array_equal(tape["square"].inputs[0].value, [2, 4])


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128", "int32", "bool", "uint8"])
def test_nothing_is_copied_either_way(dtype):
    x = wb.array(np.ones((40, 60), dtype))[::2, 1:].T
    assert np.shares_memory(wb.torch.t(x).numpy(), x.numpy())
    assert np.shares_memory(wb.torch.wrap(lambda t: t[1:])(x).numpy(), x.numpy())


def test_layouts_that_torch_cannot_share():
    data = uniform(4, 6)
    records = np.zeros(3, [("flag", "u1"), ("value", "f8")])
    records["value"] = [1, 2, 3]
    for array in [
        wb.array(data)[::-1, ::-2],
        data.astype(">f8"),
        records["value"],
        np.broadcast_to(data[0], (3, 6)),
        wb.array(data).sum(),
        data[:0],
    ]:
        assert_array_equal(wb.torch.neg(array), -np.asarray(array))


def test_a_result_does_not_follow_a_plain_array():
    data = np.ones((2, 3))
    result = wb.torch.t(data)
    data[...] = 0
    assert_array_equal(result, np.ones((3, 2)))


def test_a_write_after_use_changes_no_gradient():
    x, plain = wb.variable([1.0, 2.0]), np.array([3.0, 4.0])
    with wb.record():
        y = wb.torch.exp(wb.torch.mul(x, plain))
        loss = y.sum()
    plain[...] = x[...] = y[...] = 0
    loss.backward()
    assert_allclose(x.grad, [3 * np.exp(3), 4 * np.exp(8)])


def relu_of_a_view(t):
    t[:].relu_()
    return t


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    "relu",
    [
        wb.torch.relu_,
        lambda y: wb.torch.nn.functional.relu(y, True),
        lambda y: wb.torch.nn.functional.threshold(y, 0, 0, inplace=True),
        wb.torch.wrap(torch.nn.ReLU(inplace=True)),
        wb.torch.wrap(relu_of_a_view),
    ],
)
def test_in_place_functions_write_to_the_handle_only(relu, cached):
    def program(x):
        y = 2 * x
        square = y * y
        assert relu(y) is y
        return (square + y).sum(), y

    program = wb.cached(program) if cached else program
    for _ in range(2):
        x = wb.variable([-1.0, 2.0])
        with wb.record():
            loss, y = program(x)
        loss.backward()
        assert_array_equal(y, [0, 4])
        assert_array_equal(x.grad, [-8, 18])


@pytest.mark.parametrize("wrap", [False, True])
def test_running_statistics_are_updated_without_changing_recorded_values(wrap):
    batch_norm = wb.torch.wrap(F.batch_norm) if wrap else wb.torch.nn.functional.batch_norm
    x, mean, variance = wb.variable(uniform(5, 2)), wb.array(np.zeros(2)), wb.array(np.ones(2))
    before = mean.numpy()
    with wb.record():
        batch_norm(x, mean, variance, training=True)
    assert_array_equal(before, [0, 0])
    assert_allclose(mean, 0.1 * uniform(5, 2).mean(0))


def test_a_function_that_shares_its_name_with_a_list_method_writes_nothing():
    data = np.array([3.0, 1.0])
    data.flags.writeable = False
    assert_array_equal(wb.torch.sort(data).values, [1, 3])


def test_second_and_third_derivatives():
    def f(x):
        return np.sum(wb.torch.sin(x * x) * wb.torch.softmax(x, 0) + wb.torch.sort(x).values ** 3)

    def reference(t):
        return (torch.sin(t * t) * t.softmax(0) + t.sort().values ** 3).sum()

    x = uniform(3)
    assert_allclose(wb.hessian(f)(x), torch.autograd.functional.hessian(reference, torch.tensor(x)))
    assert_allclose(wb.grad(wb.grad(wb.grad(wb.torch.sin)))(0.3), -np.cos(0.3))
    assert_allclose(wb.jvp(wb.torch.exp, (x,), (x,))[1], x * np.exp(x))
    assert_allclose(wb.hessian(wb.cached(f))(x), wb.hessian(f)(x))
    wb.gradcheck(lambda a, b: wb.torch.mm(a, b), uniform(2, 3), uniform(3, 2), order=2)


def test_complex_gradients():
    data = uniform(3) + 1j * uniform(4)[:3]
    t, z = torch.tensor(data, requires_grad=True), wb.variable(data)
    (torch.fft.fft(t * t).conj() * torch.tensor(data)).real.sum().backward()
    with wb.record():
        loss = (wb.torch.conj(wb.torch.fft.fft(z * z)) * data).real.sum()
    loss.backward()
    assert_allclose(z.grad, t.grad)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("activation", [wb.torch.tanh, wb.torch.wrap(lambda t: t.tanh())])
def test_loops(activation, cached):
    def program(W, xs):
        step = lambda x, h: (None, activation(W @ activation(h) + x))  # noqa: E731
        return wb.foreach(step, xs, np.ones(3))[1].sum()

    W, h = torch.tensor(uniform(3, 3), requires_grad=True), torch.ones(3).double()
    for x in torch.tensor(uniform(5, 3)):
        h = torch.tanh(W @ h.tanh() + x)
    h.sum().backward()
    gradient = wb.grad(wb.cached(program) if cached else program)
    for _ in range(2):
        assert_allclose(gradient(uniform(3, 3), uniform(5, 3)), W.grad)


@pytest.mark.filterwarnings("error")
def test_a_cached_function_draws_afresh():
    @wb.cached
    def noisy(x):
        return wb.torch.nn.functional.dropout(x, 0.5) + wb.torch.randn(50)

    x = wb.array(np.ones(50, np.float32))
    results = [noisy(x).numpy() for _ in range(3)]
    assert noisy.cache_info().hits == 2
    torch.manual_seed(0)
    for result in results:
        assert_array_equal(result, F.dropout(torch.ones(50), 0.5) + torch.randn(50))


def test_a_cached_function_refuses_a_shape_that_changes_with_the_values():
    mean = wb.cached(lambda x: wb.torch.masked_select(x, x > 0).mean())
    assert mean(np.array([1.0, -1.0, 3.0])) == 2
    with pytest.raises(wb.ShapeError, match="is_dynamic=True"):
        mean(np.array([4.0, -1.0, -3.0]))


def test_nodes_monitors_the_stepper_and_replay():
    x, events = wb.variable([0.5, 1.0]), []
    with wb.monitor(events.append):
        with wb.record() as tape:
            y = wb.torch.special.erf(x)
            loss = (y * wb.torch.ones(2)).sum()
        loss.backward()
    assert (tape["y"].op, tape["y"].inputs) == ("torch.special.erf", [tape["x"]])
    assert tape["y"].source.text.strip() == "y = wb.torch.special.erf(x)"
    assert [e.phase for e in events if e.name == "y"] == ["forward", "backward"]
    assert "torch.ones" in [event.op for event in events]
    stepper = wb.Stepper(loss)
    stepper.run()
    assert_allclose(stepper.grad(x), 2 / np.sqrt(np.pi) * np.exp(-np.array([0.25, 1])))
    assert_allclose(tape.replay({"x": [0.0, 0.0]})["x"].grad, 2 / np.sqrt(np.pi))
    assert_allclose(wb.CachedOp(tape.graph([x], [y]))(np.array([0.0, 9.0])), [[0, 1]])


def test_a_replay_keeps_the_draws():
    x = wb.variable(np.ones(40))
    with wb.record() as tape:
        y = wb.torch.nn.functional.dropout(x)
    state = torch.get_rng_state()
    assert_array_equal(tape.replay({"x": 3.0})["y"].value, 3 * y.numpy())
    assert torch.equal(torch.get_rng_state(), state)


def test_torchs_own_modes_drop_no_gradient():
    with torch.no_grad():
        assert wb.grad(wb.torch.square)(3.0) == 6
        assert not torch.is_grad_enabled()
    with torch.inference_mode(), pytest.raises(wb.GraphError, match="inference_mode"):
        wb.grad(wb.torch.square)(3.0)


def test_a_result_from_outside_the_recording_has_lost_its_history():
    y = wb.torch.exp(wb.variable(1.0))
    with wb.record(), pytest.raises(wb.GraphError, match="recording was off"):
        wb.torch.exp(y)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: wb.torch.tahn, AttributeError, r"no `torch.tahn`.*wb.torch.tan"),
        (lambda x: wb.torch.special.nope, AttributeError, "no `torch.special.nope`"),
        (
            lambda x: wb.torch.ones(2, dtype=torch.bfloat16),
            TypeError,
            "bfloat16, which NumPy lacks",
        ),
        (lambda x: wb.torch.exp(x.astype(np.longdouble)), TypeError, "PyTorch has no dtype"),
        (lambda x: wb.torch.ones(2, device="tpu"), ValueError, "Unknown device 'tpu'"),
        (lambda x: wb.torch.ones(2, device="gpu:99"), wb.DeviceError, "GPU"),
        (lambda x: wb.torch.ones(2, requires_grad=True), TypeError, "wb.variable"),
        (lambda x: wb.torch.exp(x, out=np.zeros((2, 2))), wb.ShapeError, "`out` has"),
        (lambda x: wb.torch.sort(x, out=x), ValueError, "2 results"),
        (lambda x: wb.torch.exp(np.array(["a"])), TypeError, "Expected numbers"),
        (lambda x: wb.torch.wrap(torch.Tensor.to_sparse)(x), TypeError, "sparse"),
        (lambda x: wb.torch.wrap(torch.nn.ReLU), TypeError, "instance"),
        (lambda x: wb.cached(lambda y: wb.torch.equal(y, y))(x), wb.TraceError, "Python value"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(wb.array([1.0, 2.0]))
    assert torch.is_grad_enabled()


def test_mixed_devices(machine):
    with pytest.raises(wb.DeviceError, match="cpu and gpu:0"):
        wb.torch.add(wb.array([1.0]), wb.array([1.0], device="gpu"))


def test_torch_is_loaded_only_when_asked_for_and_may_be_missing():
    script = """
import sys
from workbench import *
import workbench as wb
assert "torch" not in sys.modules
sys.modules["torch"] = None
wb.torch
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: wb.torch needs PyTorch" in error


@pytest.mark.parametrize("decorate", [lambda f: f, wb.cached])
def test_an_unselected_entry_gives_no_nan(decorate):
    gradient = wb.grad(decorate(lambda x: np.where(x > 0, wb.torch.sqrt(x), 0).sum()))
    for _ in range(2):
        assert_array_equal(gradient(np.array([-1.0, 0.0, 4.0])), [0, 0, 0.25])


def test_a_graph_that_calls_torch_cannot_be_saved(tmp_path):
    graph = wb.cached(lambda x: wb.torch.exp(x)).graph(np.ones(2))
    with pytest.raises(wb.GraphFileError, match="calls PyTorch"):
        graph.save(tmp_path / "graph")


def test_a_parameter_given_to_one_call_concerns_no_other():
    gain = torch.ones(2, requires_grad=True)
    with wb.record():
        loss = wb.torch.mul(np.array([2.0, 3.0]), gain).sum()
    loss.backward()
    assert_array_equal(gain.grad, [2, 3])
    assert wb.torch.mul(np.ones(2), 2).grad is None
