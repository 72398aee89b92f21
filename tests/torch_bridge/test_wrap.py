"""`wb.torch.wrap`, against a copy of the same module run by Torch alone."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import workbench as wb

DATA = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def network():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(True), nn.Linear(5, 2))


def assert_alike(module, twin):
    for (name, mine), theirs in zip(module.state_dict().items(), twin.state_dict().values()):  # noqa: B905
        assert_allclose(mine, theirs, atol=1e-6, err_msg=name)
    for mine, theirs in zip(module.parameters(), twin.parameters(), strict=True):
        assert (mine.grad is None) == (theirs.grad is None)
        if mine.grad is not None:
            assert_allclose(mine.grad, theirs.grad, atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("as_closure", [False, True])
def test_training_a_module(as_closure, cached, held):
    module = network()
    twin = copy.deepcopy(module)
    wrapped = wb.torch.wrap((lambda x: module(x)) if as_closure else module)
    loss_of = lambda x: np.mean(wrapped(x) ** 2)  # noqa: E731
    loss_of = wb.cached(loss_of) if cached else loss_of
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (module, twin)]
    for _ in range(3):
        for optimizer in optimizers:
            optimizer.zero_grad()
        with wb.record() as tape:
            tape = tape if held else None
            loss = loss_of(DATA)
        loss.backward()
        twin(torch.tensor(DATA)).square().mean().backward()
        assert_alike(module, twin)
        for optimizer in optimizers:
            optimizer.step()
    assert not cached or loss_of.cache_info().hits == 2


def test_gradients_add_up_and_frozen_parameters_get_none():
    module = network()
    module[0].requires_grad_(False)
    twin, wrapped = copy.deepcopy(module), wb.torch.wrap(module)
    x, t = wb.variable(DATA), torch.tensor(DATA, requires_grad=True)
    for _ in range(2):
        with wb.record():
            loss = (wrapped(x) ** 2).sum()
        loss.backward()
        t.grad = None
        twin(t).square().sum().backward()
    assert_alike(module, twin)
    assert_allclose(x.grad, t.grad, atol=1e-5)


def test_looking_changes_nothing_and_works_after_a_step():
    cell = nn.RNNCell(4, 3)
    wrapped = wb.torch.wrap(cell)
    with wb.record() as tape:
        h = np.zeros(3, np.float32)
        for x in DATA:
            h = wrapped(x, h)
        loss = h.sum()
    loss.backward()
    weight, gradient = cell.weight_hh.detach().clone(), cell.weight_hh.grad.clone()
    torch.optim.SGD(cell.parameters(), 1.0).step()

    assert_array_equal(tape["weight_hh"].value, weight)
    assert_allclose(tape.loops[0].contributions(cell.weight_hh).sum(0), gradient, atol=1e-6)
    stepper = wb.Stepper(loss)
    stepper.run()
    assert_allclose(stepper.grad("weight_hh"), gradient, atol=1e-6)
    assert_array_equal(cell.weight_hh.grad, gradient)


def test_a_replay_uses_the_given_parameter_and_leaves_the_module_alone():
    module = network()
    twin = copy.deepcopy(module)
    with wb.record() as tape:
        y = wb.torch.wrap(module)(DATA)
    y.backward()
    before = copy.deepcopy(module.state_dict())
    changed = tape.replay({"3.weight": 2.0})
    twin[3].weight.data.fill_(2.0)
    (expected := twin(torch.tensor(DATA))).sum().backward()
    assert_allclose(changed["y"].value, expected.detach(), atol=1e-5)
    assert_allclose(changed["1.bias"].grad, twin[1].bias.grad, atol=1e-5)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_penalty_on_the_gradient_reaches_the_parameters():
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1, bias=False))
    twin, x = copy.deepcopy(module), wb.variable(DATA)
    with wb.record():
        (slope,) = wb.gradients(wb.torch.wrap(module)(x).sum(), x, create_graph=True)
        assert module[0].weight.grad is None
        penalty = (slope**2).sum()
    penalty.backward()
    t = torch.tensor(DATA, requires_grad=True)
    torch.autograd.grad(twin(t).sum(), t, create_graph=True)[0].square().sum().backward()
    assert_alike(module, twin)


def test_a_parameter_that_the_function_does_not_name():
    holder = type("Holder", (), {"gain": torch.tensor(2.0, requires_grad=True)})
    with wb.record():
        loss = wb.torch.wrap(lambda x: x * holder.gain)(DATA).sum()
    loss.backward()
    assert_allclose(holder.gain.grad, DATA.sum(), rtol=1e-6)
    scale = wb.torch.wrap(lambda x: x * holder.gain)
    with wb.record(), pytest.raises(wb.TraceError, match="parameter that the graph does not know"):
        wb.cached(lambda x: scale(x))(wb.variable(DATA))


def test_a_modules_result_from_outside_the_recording_has_lost_its_history():
    y = wb.torch.wrap(nn.Linear(4, 1))(DATA)
    with wb.record(), pytest.raises(wb.GraphError, match="recording was off"):
        y * 2


def test_nested_results():
    lstm = nn.LSTM(4, 3)
    out, (h, c) = wb.torch.wrap(lstm)(DATA)
    expected, (_, last_c) = lstm(torch.tensor(DATA))
    assert_allclose(out, expected.detach(), atol=1e-6)
    assert_allclose(c, last_c.detach(), atol=1e-6)
    assert_array_equal(h[0], out[-1])
    with pytest.raises(TypeError, match="returned a Normal"):
        wb.torch.wrap(lambda x: torch.distributions.Normal(x, 1))(DATA)


def test_state_that_a_module_keeps_cannot_change_an_array():
    class Total(nn.Module):
        total = None

        def forward(self, x):
            self.total = x.detach() if self.total is None else self.total.add_(x)
            return self.total

    total, ones = wb.torch.wrap(Total()), wb.array(np.ones(3))
    results = [total(x) for x in (ones, np.ones(3), np.ones(3))]
    assert_array_equal([ones, *results], np.outer([1, 1, 2, 3], np.ones(3)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_writes_that_torchs_dispatch_does_not_see():
    def through_numpy(t):
        t.numpy()[...] = 0
        return t + 1

    def through_data(t):
        t.data.mul_(0)
        return t + 1

    scripted = torch.jit.CompilationUnit("def f(t):\n    return t.zero_() + 1\n").f
    for function in (through_numpy, through_data, scripted):
        x = wb.array(np.full(3, 5.0))
        earlier = x.numpy()
        assert_array_equal(wb.torch.wrap(function)(x), [1, 1, 1])
        assert_array_equal(earlier, [5, 5, 5])


def test_once_differentiable_has_no_silent_second_derivative():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    square = wb.torch.wrap(Square.apply)
    assert wb.grad(square)(3.0) == 6
    with pytest.raises(wb.GraphError, match="once_differentiable"):
        wb.grad(wb.grad(square))(3.0)


def test_torchs_check_for_overwritten_values_still_holds():
    linear = nn.Linear(4, 2)
    with wb.record() as tape:
        y = wb.torch.wrap(lambda x: linear(x).exp().add_(1))(DATA)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.backward()
    assert tape["y"].grad is None


def test_nothing_is_kept():
    module = network()
    with wb.record() as tape:
        loss = wb.torch.wrap(module)(DATA).sum()
    loss.backward()
    references = [weakref.ref(each) for each in (module, module[0].weight, tape)]
    del module, tape
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_a_backward_that_overwrites_what_it_saved_changes_no_recorded_value():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return ctx.saved_tensors[0].mul_(2 * g)

    x = wb.variable([1.0, 2.0])
    with wb.record():
        loss = np.sum(x**3 + wb.torch.wrap(Square.apply)(x))
    loss.backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [5, 16])


def test_writes_in_place_under_vmap():
    relu = wb.torch.wrap(torch.vmap(lambda row: (2 * row).relu_()))
    assert wb.grad(lambda x: relu(x).sum())(np.array([-1.0, 3.0])).tolist() == [0, 2]
    x = wb.array([-1.0, 3.0])
    before = x.detach()
    wb.torch.wrap(torch.vmap(torch.relu_))(x)
    assert (before.tolist(), x.tolist()) == ([-1, 3], [0, 3])
