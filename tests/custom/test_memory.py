"""A custom op keeps only what its backward reads, and only as long as its graph."""

import gc
import tracemalloc

import numpy as np
import pytest

import workbench as wb

SIZE = 2**17  # 1 MiB of float64


@pytest.fixture
def arrays_held():
    """Counts large arrays made from now on. The collector is off, so cycles would show."""
    gc.disable()
    tracemalloc.start()
    yield lambda: round(tracemalloc.get_traced_memory()[0] / (8 * SIZE))
    tracemalloc.stop()
    gc.enable()


@pytest.fixture
def x():
    return wb.variable(np.ones(SIZE))


class Hoarder(wb.Function):
    def forward(self, x):
        self.output, self.slope = np.sin(x), np.cos(x)
        return self.output

    def backward(self, dy):
        return dy * self.slope


def test_state_goes_with_the_result(x, arrays_held):
    hoarder = Hoarder()
    with wb.record():
        y = hoarder(x)
    assert arrays_held() == 2
    del y
    assert arrays_held() == 0
    assert tracemalloc.get_traced_memory()[1] < 2.5 * 8 * SIZE  # and neither was ever copied


def test_state_goes_with_backward_unless_the_tape_is_held(x, arrays_held):
    with wb.record():
        loss = Hoarder()(x).sum()
    loss.backward()
    assert arrays_held() == 1  # x.grad

    with wb.record() as tape:
        loss = Hoarder()(x).sum()
    before = tape.nbytes
    assert before // (8 * SIZE) == 3  # x, the output and the slope
    for _ in range(2):
        loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), np.cos(1))
    del tape
    assert arrays_held() == 1


def test_an_unrecorded_call_keeps_nothing(x, arrays_held):
    y = Hoarder()(x)
    assert (arrays_held(), y.shape) == (1, (SIZE,))


def test_a_function_that_saves_nothing_keeps_nothing(x, arrays_held):
    class Negate(wb.Function):
        def forward(self, x):
            return -x

    with wb.record():
        loss = Negate()(Negate()(Negate()(x))).sum()
    assert (arrays_held(), loss.item()) == (0, -SIZE)


@pytest.mark.parametrize(
    ("inputs", "outputs"), [([], []), ([0], []), ([], [1]), ([1], [0]), ([0, 1], [0, 1])]
)
def test_only_declared_dependencies_are_kept(x, arrays_held, inputs, outputs):
    class Swap(wb.Operator):
        def list_arguments(self):
            return ["a", "b"]

        def list_outputs(self):
            return ["p", "q"]

        def declare_backward_dependency(self, out_grad, in_data, out_data):
            return out_grad + [in_data[at] for at in inputs] + [out_data[at] for at in outputs]

        def forward(self, in_data, out_data, aux):
            out_data[0][...], out_data[1][...] = in_data[::-1]

        def backward(self, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][...], in_grad[1][...] = out_grad[::-1]

    with wb.record():
        loss = np.sum(np.add(*Swap()(x + 1, x + 2)))
    assert arrays_held() == len(inputs) + len(outputs)
    loss.backward()
    assert arrays_held() == 1
    assert x.grad[0].item() == 2
