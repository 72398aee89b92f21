"""Moving between devices, what user code is given, and the errors."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import workbench as wb
from workbench.core.gpu import runtime


@pytest.mark.parametrize("wrap", [lambda f: f, wb.cached])
def test_gradients_cross_every_move(machine, wrap):
    f = wrap(lambda x: ((x.to("gpu:1") * [1, 2]).to("gpu:0") ** 2).to("cpu").sum())
    x = wb.variable([3.0, 4.0])
    for _ in range(2):
        with wb.record():
            y = f(x)
        y.backward()
        assert (y.device, x.grad.device, x.grad.tolist()) == ("cpu", "cpu", [6, 32])


def test_a_gpu_that_is_not_the_current_one(machine):
    f = wb.cached(lambda w: wb.nn.dropout(w @ np.eye(2) * 2, 1e-9, training=True)[[0, 0]].sum())
    for device in ("gpu:0", "gpu:1", "gpu:0"):
        w = wb.variable([1.0, 2.0], device=device)
        with wb.record():
            f(w).backward()
        assert (w.grad.device, np.round(w.grad).tolist()) == (device, [4, 0])


@pytest.mark.parametrize("other", ["cpu", "gpu:1"])
def test_devices_do_not_mix(machine, other):
    a, b = wb.variable([1.0], device="gpu"), wb.variable([1.0], device=other)
    mixtures = [np.add, np.matmul, np.isclose, lambda a, b: np.stack([a, b]), wb.cached(np.add)]
    mixtures += [lambda a, b: a * b.detach(), lambda a, b: a.__setitem__(..., b)]
    for mix in mixtures:
        with pytest.raises(wb.DeviceError, match=r"gpu:0.*x\.to\(device\)"):
            mix(a, b)


def test_user_code_gets_cupy_arrays(gpu):
    cupy, seen = runtime.modules.cupy, []

    class Double(wb.Operator):
        def forward(self, in_data, out_data, aux):
            seen.extend(map(type, in_data + out_data))
            out_data[0][...] = 2 * in_data[0]

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            seen.extend(map(type, out_grad + in_data + out_data + in_grad))
            in_grad[0][...] = 2 * out_grad[0]

    given, triple = cupy.asarray([1.0, 2.0]), wb.cached(lambda x: 3 * x)
    results = [wb.grad(lambda x: Double()(x).sum())(given), triple(given), triple(given)]
    assert {*seen, *map(type, results)} == {cupy.ndarray}
    assert [each.tolist() for each in results] == [[2, 2], [3, 6], [3, 6]]


def test_a_custom_function_may_keep_cupy_arrays(gpu):
    class Weighted(wb.Function):
        def __init__(self):
            self.weights = runtime.modules.cupy.asarray([2.0, 3.0])

        def forward(self, x):
            self.x = x
            return self.weights * x**3

        def backward(self, dy):
            return 3 * dy * self.weights * self.x**2

    f = Weighted()
    hessian = wb.hessian(lambda x: f(x).sum())(wb.array([1.0, 2.0], device=gpu))
    assert_array_equal(hessian, [[12, 0], [0, 36]])


def test_a_cached_function_does_not_miss_that_cupy_arguments_overlap(gpu):
    @wb.cached
    def f(a, b):
        a += 1
        return b * 1

    whole = runtime.modules.cupy.zeros(2)
    with pytest.raises(wb.TraceError, match="one way only"):
        f(whole, whole[:])


def test_a_cupy_operand_is_copied_before_its_owner_changes_it(gpu):
    plain = runtime.modules.cupy.asarray([3.0, 4.0])
    x, copy = wb.variable([1.0, 1.0], device=gpu), wb.array(plain)
    with wb.record():
        y = plain * x
    plain[...] = 0
    y.backward()
    assert_array_equal([x.grad, copy], [[3, 4], [3, 4]])


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(runtime, "modules", type(runtime.modules)())
    with pytest.raises(wb.DeviceError, match=r"needs CuPy.*pip install.*cuda13"):
        wb.array(1, device="gpu")


def test_no_driver_and_no_such_device(machine):
    with pytest.raises(wb.DeviceError, match=r'no device "gpu:2"\. Use device="gpu:0" or'):
        wb.array(1, device="gpu:2")
    machine.has_driver = False
    with pytest.raises(wb.DeviceError, match=r"InsufficientDriver.*nvidia-smi"):
        wb.array(1, device="gpu")


def test_exhausted_memory(machine):
    x = wb.array(np.ones(100), device="gpu")
    machine.largest_allocation = 1000
    with pytest.raises(wb.DeviceMemoryError, match=r"gpu:0 has run out.*80,000 bytes.*tape.free"):
        x[:, None] * x


def test_held_tapes_get_a_quarter_of_the_gpu(machine):
    machine.total_bytes = 16 << 20
    w = wb.variable(np.ones(1 << 14), device="gpu")
    with wb.record() as tape:
        for _ in range(40):
            np.tanh(w).sum().backward()
    assert 1 << 20 < tape.nbytes <= 4 << 20
    assert tape.nodes[-2].value is not None


def test_draws_have_their_distribution_and_repeat(gpu):
    def draws():
        wb.random.seed(3)
        wide = wb.random.integers(-(2**62), 2**63, 20_000, device=gpu) / 2**62
        return (
            wide,
            wb.random.normal(size=20_000, device=gpu),
            wb.random.permutation(50, device=gpu),
        )

    (wide, normal, order), again = draws(), draws()
    assert abs(wide.mean() - 0.5) < 0.03 and abs(normal.std() - 1) < 0.03
    assert sorted(order.tolist()) == [*range(50)] != order.tolist()
    assert_array_equal(again[1], normal)


class Times(wb.Function):
    def forward(self, a, b):
        return a * b


@pytest.mark.parametrize(
    "mix",
    [
        np.isin,
        Times(),
        lambda a, b: a + 2 * b[::-1],
        lambda a, b: (a * 1).__setitem__(..., b),
        lambda a, b: wb.foreach(lambda _x, total: (None, total + b), a, a)[1],
    ],
)
def test_a_host_array_is_refused_where_a_plain_one_is_uploaded(machine, mix):
    a, b = wb.array([1.0, 2.0], device="gpu"), wb.array([3.0, 2.0])
    for call in (mix, wb.cached(mix), wb.cached(lambda a, _b: mix(a, b))):
        with pytest.raises(wb.DeviceError, match=r"cpu and gpu:0"):
            call(a, b)
    assert_array_equal(wb.cached(mix)(a, b.numpy()), mix(a.to("cpu"), b))
