"""`wb.Function`: arguments, results, per-call state, and values that must not be overwritten."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import workbench as wb
from workbench.custom.running import run_backward, run_forward


class Product(wb.Function):
    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a * b

    def backward(self, dy):
        a, b = self.saved_tensors
        return dy * np.conj(b), dy * np.conj(a)


def gradient(f, values):
    x = wb.variable(values)
    with wb.record():
        y = f(x)
    y.backward()
    return x.grad.numpy()


@pytest.mark.parametrize("constant", [np.array([3.0, 4.0]), wb.array([3.0, 4.0]), np.array([3, 4])])
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("first", [True, False])
def test_a_constant_in_any_position(constant, grad_req, first):
    b = wb.variable([1.0, 2.0], grad_req=grad_req)
    for _ in range(2):
        with wb.record():
            y = Product()(constant, b) if first else Product()(b, constant)
        y.backward()
    assert b.grad.tolist() == ([6, 8] if grad_req == "add" else [3, 4])


def test_one_array_twice_and_a_null_request():
    assert gradient(lambda x: Product()(x, x), [1.0, 2.0]).tolist() == [2, 4]
    frozen = wb.variable([3.0, 4.0], grad_req="null")
    assert gradient(lambda x: Product()(frozen, x), [1.0, 2.0]).tolist() == [3, 4]
    assert frozen.grad is None


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_other_arguments_pass_through(padding):
    class Power(wb.Function):
        def forward(self, x, n, label="none", *, extra=None):
            assert (type(n), label, extra) == (int, "none", None)
            self.x, self.n = x, n
            return x**n

        def backward(self, dy):
            return (dy * self.n * self.x ** (self.n - 1), *[None] * padding)

    assert gradient(lambda x: Power()(x, 3), [1.0, 2.0]).tolist() == [3, 12]
    assert gradient(lambda x: Power()(n=3, x=x), [1.0, 2.0]).tolist() == [3, 12]


def test_none_is_no_gradient_and_integer_outputs_are_not_tracked():
    class Largest(wb.Function):
        def forward(self, x, ignored):
            self.mask = x == x.max()
            return x.max(), np.argmax(x)

        def backward(self, dy, d_index):
            assert d_index == 0
            return dy * self.mask, None

    x, ignored = wb.variable([1.0, 5.0]), wb.variable(1.0)
    with wb.record():
        value, index = Largest()(x, ignored)
        assert np.asarray(index) == 1
    value.backward()
    assert (x.grad.tolist(), ignored.grad) == ([0, 1], None)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_scipy_in_both_directions(dtype, shape):
    class Erf(wb.Function):
        def forward(self, x):
            self.x = x
            return special.erf(x).astype(x.dtype)

        def backward(self, dy):
            return dy * 2**1.5 * stats.norm.pdf(2**0.5 * self.x.astype(float))

    found = gradient(Erf(), np.full(shape, 0.5, dtype))
    assert (found.shape, found.dtype) == (shape, dtype)
    assert_allclose(found, 2 / np.sqrt(np.pi) * np.exp(-0.25), rtol=2e-3)


def test_complex_gradients_follow_the_public_convention():
    c = np.array([2 - 1j, 0.5j])
    z = [1 + 2j, -1 + 0.5j]
    expected = 2 * np.abs(c) ** 2 * z
    assert_allclose(gradient(lambda z: np.abs(Product()(z, c)) ** 2, z), expected)
    assert wb.gradcheck(Product(), np.array(z), c, order=2)


def test_plain_arguments_give_plain_results():
    y = Product()(np.array([1.0, 2.0]), 3)
    assert type(y) is np.ndarray and y.flags.writeable and y.tolist() == [3, 6]


def test_history_is_not_lost_silently():
    x = wb.variable([1.0, 2.0])
    before = Product()(x, x)
    with wb.record():
        with pytest.raises(wb.GraphError, match="recording was off"):
            Product()(before, x)
        with pytest.raises(wb.ConversionError, match="Product in a container"):
            Product()(x, [x])
        assert Product()(x, [x.detach()]).numpy().tolist() == [[1, 4]]


def test_one_instance_can_call_itself():
    class Power(wb.Function):
        def forward(self, x, n):
            self.x, self.n = x, n
            return x if n == 1 else x * self(x, n - 1)

        def backward(self, dy):
            return dy * self.n * power(self.x, self.n - 1)

    power = Power()
    assert gradient(lambda x: power(power(x, 2), 3), [2.0]).tolist() == [6 * 2**5]
    assert vars(power) == {}


def test_one_instance_on_several_threads():
    barrier = threading.Barrier(4, timeout=10)

    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            barrier.wait()
            return self.x * self.x

        def backward(self, dy):
            return 2 * self.x * dy

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wb.grad(Square()), [1.0, 2.0, 3.0, 4.0])) == [2, 4, 6, 8]


@pytest.mark.parametrize("mode", [True, False])
def test_modes_in_both_directions(mode):
    class Spy(wb.Function):
        def __init__(self):
            self.log = []

        def forward(self, x):
            self.log.append((wb.is_training(), wb.is_recording()))
            return x

        def backward(self, dy):
            self.log.append((wb.is_training(), wb.is_recording()))
            return dy

    spy, x = Spy(), wb.variable(1.0)
    with wb.record(train_mode=mode):
        y = spy(spy(x))
    with wb.record(train_mode=not mode):
        y.backward()
    assert spy.log == [(mode, False)] * 4


def test_a_frozen_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Scaled(Product):
        k: float

        def forward(self, a, b):
            return super().forward(a, self.k * b)

    assert gradient(lambda x: Scaled(2.0)(x, np.array([3.0])), [1.0]).tolist() == [6]


def test_the_raw_seam_keeps_each_call_apart():
    product = Product()
    first, first_state = run_forward(product, [np.array([2.0]), np.array([3.0])], True)
    run_forward(product, [np.array([5.0]), np.array([7.0])], True)
    assert first == [6]
    for _ in range(2):
        assert run_backward(first_state, [np.array([10.0])]) == [30, 20]


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[::-1], lambda x: x.reshape(2)])
@pytest.mark.parametrize("make", [np.array, wb.array, wb.variable])
def test_returning_an_input_or_a_view(pick, make):
    class Pick(wb.Function):
        def forward(self, x, _w):
            return pick(x), pick(x)

    x = make([1.0, 2.0])
    with wb.record():
        y, twin = Pick()(x, wb.variable(0.0))
        x[...] = 9
        twin[...] = 7
    assert_array_equal(y.numpy(), pick(np.array([1.0, 2.0])))
    assert x.tolist() == [9, 9]


@pytest.mark.parametrize("size", [2, 2000])
@pytest.mark.parametrize("home", ["closure", "attribute", "dict"])
def test_a_reused_buffer_as_output_saved_value_and_gradient(home, size):
    shared = np.empty(size)

    class Exp(wb.Function):
        def __init__(self):
            self.buffer = np.empty(size) if home == "attribute" else None
            self.cache = {"buffer": np.empty(size)} if home == "dict" else None

        def scratch(self):
            if home == "dict":
                return self.cache["buffer"]
            return self.buffer if home == "attribute" else shared

        def forward(self, x):
            buffer = self.scratch()
            self.y = np.exp(x, out=buffer)
            return buffer

        def backward(self, dy):
            buffer = self.scratch()
            return np.multiply(dy, self.y, out=buffer)

    exp, a, b = Exp(), wb.variable(np.full(size, 1.0)), wb.variable(np.full(size, 2.0))
    with wb.record():
        ya, yb = exp(a), exp(b)
    wb.backward([ya, yb])
    for found, power in ((ya, 1), (a.grad, 1), (yb, 2), (b.grad, 2)):
        assert_allclose(found.numpy(), np.exp(power))


def test_state_in_a_container_from_the_constructor_is_per_call():
    class Square(wb.Function):
        def __init__(self):
            self.cache = {}

        def forward(self, x):
            self.cache["x"] = x
            return x * x

        def backward(self, dy):
            return 2 * self.cache.pop("x") * dy

    square = Square()
    assert gradient(lambda x: square(square(x)), [3.0]).tolist() == [4 * 27]


@pytest.mark.parametrize("size", [2, 2000])
def test_writes_after_use(size):
    class Weighted(wb.Function):
        def __init__(self, setting):
            self.setting = setting

        def forward(self, x, plain, *, nested):
            self.save_for_backward(x, plain[:], nested)
            return x * x * plain * nested["c"] * self.setting

        def backward(self, dy):
            x, plain, nested = self.saved_tensors
            return 2 * x * plain * nested["c"] * self.setting * dy, None

    setting, plain, nested = np.full(size, 2.0), np.full(size, 3.0), {"c": np.full(size, 5.0)}
    x = wb.variable(np.ones(size))
    with wb.record():
        y = Weighted(setting)(x, plain, nested=nested)
    for each in (setting, plain, nested.pop("c"), x):
        each[...] = 0
    y.backward()
    assert_array_equal(x.grad.numpy(), np.full(size, 60.0))


@pytest.mark.parametrize("target", ["input", "saved", "output", "gradient"])
def test_user_code_cannot_write_to_recorded_values(target):
    class Vandal(wb.Function):
        def forward(self, x):
            if target == "input":
                x += 1
            self.saved, self.output = x, x * 2
            return self.output

        def backward(self, dy):
            {"saved": self.saved, "output": self.output, "gradient": dy}[target][...] = 0

    with pytest.raises(ValueError, match="read-only"):
        gradient(Vandal(), [1.0])
