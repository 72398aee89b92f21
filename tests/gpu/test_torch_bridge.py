"""The PyTorch bridge on a CUDA device, against the same work on the CPU."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench.core.devices import plain

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU"),
]
DATA = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def test_values_and_two_orders_of_gradient():
    x = wb.variable(DATA, device="gpu")
    with wb.record():
        y = wb.torch.mul(wb.torch.sin(x[::-1]), np.float32(2) * np.ones_like(DATA))
        (slope,) = wb.gradients(y.sum(), x, create_graph=True)
    slope.backward()
    assert y.device == x.device
    assert_allclose(y.numpy(), 2 * np.sin(DATA[::-1]), atol=1e-5)
    assert_allclose(x.grad.numpy(), -2 * np.sin(DATA), atol=1e-5)


def test_nothing_is_copied_and_nothing_overwritten():
    x = wb.array(DATA, device="gpu")
    earlier = x.detach()
    assert plain(wb.torch.t(x)._value).data.ptr == plain(x._value).data.ptr
    wb.torch.wrap(torch.Tensor.zero_)(x)
    assert_array_equal(earlier.numpy(), DATA)
    assert not x.numpy().any()


def test_constructors_and_mixed_devices():
    with wb.device("gpu"):
        ones = wb.torch.ones(3, dtype=np.float64)
    assert ones.device == wb.torch.eye(2, device="gpu").device != "cpu"
    with pytest.raises(wb.DeviceError, match="cpu and gpu"):
        wb.torch.add(ones, wb.array(np.ones(3)))


@pytest.mark.parametrize("own_stream", ["cupy", "torch", "both"])
def test_the_two_libraries_take_turns_on_any_streams(own_stream):
    import cupy

    streams = (
        cupy.cuda.Stream(non_blocking=True) if own_stream != "torch" else cupy.cuda.Stream.null,
        torch.cuda.stream(torch.cuda.Stream() if own_stream != "cupy" else None),
    )
    with streams[0], streams[1]:
        x = wb.array(np.zeros(20_000_000, np.float32), device="gpu")
        for _ in range(50):
            x = wb.torch.add(x + 1, 2)
        assert (x.min().item(), x.max().item()) == (150, 150)


def test_a_wrapped_module():
    twin = nn.Linear(4, 2)
    module = copy.deepcopy(twin).cuda()
    with wb.record() as tape:
        loss = (wb.torch.wrap(module)(wb.array(DATA, device="gpu")) ** 2).sum()
    loss.backward()
    twin(torch.tensor(DATA)).square().sum().backward()
    assert_allclose(module.weight.grad.cpu(), twin.weight.grad, atol=1e-4)
    assert_array_equal(tape["weight"].value, twin.weight.detach())


def test_recording():
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.ReLU(True), nn.Linear(8, 1)).cuda()
    with wb.torch.record() as tape:
        loss = model(torch.tensor(DATA).cuda()).sum()
    loss.backward()
    stepper = wb.Stepper(loss)
    stepper.run()
    assert_array_equal(tape["0.weight"].grad, model[0].weight.grad.cpu())
    assert_allclose(stepper.grad("0.weight"), model[0].weight.grad.cpu(), atol=1e-4)
