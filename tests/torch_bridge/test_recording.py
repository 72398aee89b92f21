"""Looking inside recorded PyTorch code."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import workbench as wb
from workbench.inspect.costs import cost_of
from workbench.inspect.scene import build_scene
from workbench.inspect.subject import subject_of


class Rnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(2, 3), nn.Linear(3, 3, bias=False)

    def forward(self, xs):
        h, self.states = torch.ones(3), []
        for x in xs:
            drive = self.from_input(x)
            h = torch.tanh(drive + self.from_state(h))
            self.states.append(h)
        return h


def recorded_rnn(steps=6):
    model = Rnn()
    with wb.torch.record() as tape:
        last = model(torch.randn(steps, 2))
        loss = last.square().sum()
    for h in model.states:
        h.retain_grad()
    loss.backward()
    return model, tape, loss


def test_nodes_have_names_paths_and_the_users_lines():
    model, tape, _loss = recorded_rnn()
    drive = tape["Rnn/from_input[2]/drive"]
    assert (drive.op, drive.iteration, drive.source.file) == ("linear", (2,), __file__)
    assert drive.source.text.strip() == "drive = self.from_input(x)"
    assert [each.name for each in drive.inputs] == ["from_input.weight", "from_input.bias"]
    assert_array_equal(tape["from_state.weight"].value, model.from_state.weight.detach())
    assert tape["h"].derivatives()[0].formula == "∂L/∂add = ∂L/∂h · (1 − h²)"
    assert "from_state()" in wb.to_dot(tape).source


def test_loops():
    model, tape, _loss = recorded_rnn()
    (loop,) = tape.loops
    assert (len(loop), loop.header, loop.inferred) == (6, "for x in xs", False)
    states = torch.stack(model.states).detach().numpy()
    gradients = torch.stack([h.grad for h in model.states]).numpy()
    assert_array_equal(loop.values("h"), states)
    assert_array_equal(loop.grads("h"), gradients)
    by_hand = np.einsum("ti,tj->tij", gradients * (1 - states**2), [np.ones(3), *states[:-1]])
    assert_allclose(loop.contributions(model.from_state.weight), by_hand, atol=1e-6)


def test_stepping_after_the_optimizer_has_moved_on():
    model, _tape, loss = recorded_rnn()
    expected = model.from_state.weight.grad.clone()
    torch.optim.SGD(model.parameters(), 1.0).step()
    stepper = wb.Stepper(loss)
    stepper.run(until=model.states[3])
    assert stepper.node.iteration == (3,)
    assert_allclose(stepper.grad(model.states[3]), model.states[3].grad, atol=1e-6)
    stepper.run()
    assert_allclose(stepper.grad(model.from_state.weight), expected, atol=1e-6)
    assert torch.equal(model.from_state.weight.grad, expected)


def test_the_modules_of_a_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3)
    with wb.torch.record() as tape:
        encoded = encoder(torch.randn(2, 5, 8))
    (loop,) = tape.loops
    assert (len(loop), loop.header) == (3, "for mod in self.layers")
    assert len(tape.find("*/TransformerEncoderLayer[1]/*/linear1/*")) == 1
    assert tape.find("*Layer[2]/_sa_block/self_attn/attn_output")
    assert tape["layers.1.norm2.bias"].op == "variable"
    assert_array_equal(tape.nodes[-1].value, encoded.detach())


def test_only_a_modules_results_take_the_callers_names():
    lstm, head = nn.LSTM(2, 3), nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1))
    with wb.torch.record() as tape:
        out, (h, c) = lstm(torch.randn(4, 1, 2))
        y = head(out)
    for name, tensor in {"out": out, "h": h, "c": c, "y": y}.items():
        assert tape.find(name) == [tape.node_of(tensor)]
    assert tape["y"].path == "Sequential/Linear[1]/y"
    assert "lstm.weight_hh_l0" in tape


def test_an_in_place_op_leaves_the_earlier_value_and_gradient():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    with wb.torch.record() as tape:
        y = 1 * x
        first = y[:1]
        first *= 3
        z = y.relu_()
    z.sum().backward()
    assert_array_equal([tape["y"].value, tape["z"].value], [[-1, 2], [0, 2]])
    assert_array_equal([tape["y"].grad, tape["z"].grad], [[0, 1], [1, 1]])


@pytest.mark.parametrize("by_data", [False, True])
def test_training_steps(by_data):
    model, weights, gradients = nn.Linear(2, 1), [], []
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    with wb.torch.record() as tape:
        for _ in range(3):
            optimizer.zero_grad()
            loss = model(torch.ones(2)).square().sum()
            loss.backward()
            weights.append(model.weight.detach().clone())
            gradients.append(model.weight.grad.clone())
            if by_data:
                model.weight.data -= 0.1 * model.weight.grad
            else:
                optimizer.step()
    assert len(tape.steps) == 3
    for step, weight, gradient in zip(tape.steps, weights, gradients, strict=True):
        (node,) = [each for each in step if each.name == "model.weight"]
        assert_array_equal([node.value, node.grad], [weight, gradient])
    assert wb.diagnose(tape) == []


def test_a_loss_that_is_made_after_the_block():
    model = Rnn()
    with wb.torch.record() as tape:
        last = model(torch.randn(5, 2))
    (last.sum() + model.states[2].square().sum()).backward()
    assert set(tape.heads) == {tape.node_of(last), tape.node_of(model.states[2])}
    shares = tape.loops[0].contributions(model.from_state.weight)
    assert_allclose(shares.sum(0), model.from_state.weight.grad, atol=1e-6)


def test_a_result_from_before_the_block_is_an_input():
    x = torch.ones(2, requires_grad=True)
    features = 3 * x
    with wb.torch.record() as tape:
        loss = features.square().sum()
    loss.backward()
    assert_array_equal([tape["features"].value, tape["features"].grad], [[3, 3], [6, 6]])


def test_a_tape_can_be_entered_again():
    x, tape = torch.tensor(2.0, requires_grad=True), wb.torch.record()
    with tape:
        y = x * x
    with tape:
        z = y * x
    assert torch.autograd.grad(z, x) == (12,)
    assert [(each.name, each.grad) for each in tape.nodes] == [("x", 12), ("y", 2), ("z", 1)]


def test_the_op_and_step_behind_a_nan():
    W, xs = torch.eye(2, requires_grad=True), torch.ones(8, 2)
    xs[5, 1] = -9
    with wb.torch.record() as tape:
        h = torch.ones(2)
        for x in xs:
            h = torch.log(W @ h + x)
        loss = h.sum()
    loss.backward()
    (finding,) = wb.diagnose(tape)
    assert (finding.kind, finding.phase, finding.node.op) == ("nan", "forward", "log")
    assert (finding.iteration, finding.element) == ((5,), (1,))
    assert "torch.log(p + 1e-12)" in finding.remedy


def test_the_nan_that_torchs_where_lets_through():
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    with wb.torch.record() as tape:
        loss = torch.where(x > 0, x.sqrt(), 0.0).sum()
    loss.backward()
    (finding,) = wb.diagnose(tape)
    assert (finding.kind, finding.phase, finding.node.op) == ("nan", "backward", "sqrt")
    stepper = wb.Stepper(loss)
    stepper.run()
    assert_array_equal(stepper.grad(x), [np.nan, 0.25])


def test_other_findings():
    def kinds(model, run=lambda model, x: model(x)):
        with wb.torch.record() as tape:
            loss = run(model, torch.randn(64, 16)).sum()
        loss.backward()
        return [each.kind for each in wb.diagnose(tape)]

    def mlp():
        return nn.Sequential(nn.Linear(16, 32), nn.ReLU(True), nn.Linear(32, 1))

    dead = mlp()
    dead[0].bias.data -= 100
    deep = nn.Sequential(*[x for _ in range(12) for x in (nn.Linear(16, 16), nn.Sigmoid())])
    assert kinds(mlp()) == []
    assert kinds(dead) == ["dead"]
    assert kinds(deep) == ["vanishing"]
    assert kinds(mlp(), lambda model, x: model[2](model[0](x).detach())) == ["disconnected"]


def test_replay_follows_masks_and_refuses_other_branches():
    def run(x):
        y = F.dropout(x * (x > 0) + x.detach().exp())
        return y.sum() if x.sum() > 0 else y.mean()

    x, other = (torch.tensor(each, requires_grad=True) for each in ([1.0, -0.5, 2], [-1.0, 3, 1]))
    with wb.torch.record() as tape:
        loss = run(x)
    loss.backward()
    torch.manual_seed(0)
    (expected := run(other)).backward()
    changed = tape.replay({x: other.detach().numpy()})
    assert_allclose(changed.heads[0].value, expected.detach())
    assert_array_equal(changed["x"].grad, other.grad)
    assert wb.compare(tape, changed).node.name == "x"
    with pytest.raises(wb.GraphError, match="another branch"):
        tape.replay({"x": -1.0})


def test_monitors():
    model, events = Rnn(), []
    with wb.monitor(events.append):
        with wb.torch.record():
            loss = model(torch.randn(3, 2)).sum()
        model.states[1].retain_grad()
        loss.backward()
    forward, backward = [e for e in events if e.name == "h" and e.iteration == (1,)]
    assert (forward.phase, backward.phase, forward.path) == ("forward", "backward", "Rnn/h[1]")
    assert_array_equal(forward.value, model.states[1].detach())
    assert_array_equal(backward.value, model.states[1].grad)
    assert "Rnn/from_input[2]/drive" in [event.path for event in events]


def test_a_monitor_stops_on_a_nan_in_backward():
    x = torch.tensor([2.0, 1.0], requires_grad=True)
    with pytest.raises(FloatingPointError, match="sqrt"), wb.Monitor(stop_on="nan") as monitor:
        for step in range(5):
            with wb.torch.record():
                loss = (0 * (x + 1 - step).sqrt()).sum()
            loss.backward()
    assert monitor.alarm.step == 2
    assert monitor.tape["loss"].value == 0


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_unseen_code_keeps_its_place_and_refuses_to_be_stepped():
    scripted = torch.jit.CompilationUnit("def f(t):\n    return t.exp() * 2\n").f
    x = torch.zeros(2, requires_grad=True)
    with wb.torch.record() as tape:
        y = x + 1
        loss = scripted(y).sum() + torch.vmap(torch.sin)(y).sum()
    loss.backward()
    assert_allclose(tape["y"].grad, 2 * np.e + np.cos(1), rtol=1e-6)
    assert tape.heads == [tape["loss"]]
    with pytest.raises(wb.GraphError, match="could not see"):
        wb.Stepper(loss).run()


def test_a_function_that_does_not_repeat_is_refused():
    class Counting(torch.autograd.Function):
        calls = 0

        @staticmethod
        def forward(ctx, x):
            Counting.calls += 1
            return x * Counting.calls

        @staticmethod
        def backward(ctx, g):
            return g

    with wb.torch.record() as tape:
        y = Counting.apply(torch.ones((), requires_grad=True))
    y.backward()
    assert cost_of(tape["y"]).forward is None
    assert (wb.diagnose(tape), tape["y"].op, Counting.calls) == ([], "Counting", 1)
    with pytest.raises(wb.GraphError, match="another result"):
        wb.Stepper(y).run()


def torchs_state():
    return (
        nn.Module._call_impl,
        torch.overrides.has_torch_function,
        vars(torch.autograd.function._SingleLevelFunction).get("apply"),
        torch._C._len_torch_function_stack(),
        wb.is_recording(),
    )


def test_an_exception_leaves_torch_as_it_was_and_the_tape_readable():
    before, model = torchs_state(), nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1))
    with pytest.raises(RuntimeError, match="cannot be multiplied"), wb.torch.record() as tape:
        model(torch.ones(2))
    assert torchs_state() == before
    assert [node.op for node in tape.nodes] == ["variable", "variable", "linear"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("end", ["drop", "free", "never named"])
def test_no_hook_outlives_the_tape(end, monkeypatch):
    handles, create = [], torch.utils.hooks.RemovableHandle.__init__

    def noting(handle, *args, **kwargs):
        create(handle, *args, **kwargs)
        handles.append(handle)

    monkeypatch.setattr(torch.utils.hooks.RemovableHandle, "__init__", noting)
    model, x = Rnn(), torch.ones(2, 2, requires_grad=True)
    gc.disable()
    try:
        with wb.torch.record() as tape:
            loss = model(x).sum()
            value = weakref.ref(tape["h"]._node.value)
            if end == "never named":
                del tape
        pickle.dumps(x)
        if end == "free":
            tape.free()
        elif end == "drop":
            del tape
        assert len(handles) > 4
        assert not any(handle.hooks_dict_ref() for handle in handles)
        assert value() is None
    finally:
        gc.enable()
    loss.backward()
    assert x.grad.any()


def test_a_later_backward_leaves_the_tape_alone():
    model, tape, _loss = recorded_rnn()
    before = tape["from_input.bias"].grad.copy()
    model(torch.randn(2, 2)).sum().backward()
    assert_array_equal(tape["from_input.bias"].grad, before)


def test_the_memory_limit_holds(memory_limit):
    memory_limit(2e6)
    x = torch.ones(10_000, requires_grad=True)
    with wb.torch.record() as tape:
        h = x
        for _ in range(300):
            h = h + 1
        loss = h.sum()
    loss.backward()
    assert tape.nbytes < 2e6
    assert "released" in tape.notice
    assert torch.equal(x.grad, torch.ones(10_000))
    assert_array_equal(tape["h"].grad, np.ones(10_000))


def test_other_threads_and_bridged_calls_are_not_recorded_as_torch_code():
    model = nn.Linear(2, 2)
    with wb.torch.record() as tape:
        thread = threading.Thread(target=model, args=[torch.ones(2)])
        thread.start()
        thread.join()
        wb.torch.exp(wb.variable(1.0)).backward()
    assert [node.op for node in tape.nodes] == ["variable", "torch.exp"]


def test_a_tensor_that_was_not_recorded():
    with pytest.raises(wb.GraphError, match="not on a held tape"):
        wb.Stepper(torch.ones(2, requires_grad=True).sum())


def test_marks():
    x = torch.ones(2, requires_grad=True)
    assert wb.mark(x, "unrecorded") is x
    with wb.torch.record() as tape:
        loss = wb.mark(3 * x, "tripled").square().sum()
    loss.backward()
    assert_array_equal(tape["tripled"].grad, [6, 6])


def test_torchs_transforms_work_inside_the_block():
    x = torch.ones(2, requires_grad=True)
    with wb.torch.record() as tape:
        (jacobian,) = torch.autograd.grad(x**2, x, torch.eye(2), is_grads_batched=True)
        loss = torch.func.grad(lambda t: (t * x).square().sum())(torch.ones(2)).sum()
    loss.backward()
    assert torch.equal(jacobian, 2 * torch.eye(2))
    assert_array_equal(tape["x"].grad, [4, 4])


def test_a_model_that_is_built_inside_the_block():
    with wb.torch.record() as tape:
        model = nn.Sequential(nn.Linear(2, 3)).double()
        model(torch.ones(2).double())
    assert [node.name for node in tape.nodes[:2]] == ["0.weight", "0.bias"]


def test_truncated_backpropagation_with_a_cell_that_has_two_results():
    cell = nn.LSTMCell(3, 4)
    optimizer, h, c = torch.optim.SGD(cell.parameters(), 0.1), torch.zeros(2, 4), torch.zeros(2, 4)
    with wb.torch.record() as tape:
        for _ in range(2):
            h, c = h.detach(), c.detach()
            for x in torch.randn(5, 2, 3):
                h, c = cell(x, (h, c))
            optimizer.zero_grad()
            h.sum().backward()
            optimizer.step()
    loop = tape.loops[0].loops[-1]
    assert_array_equal(loop.values("c")[-1], c.detach())
    assert_allclose(loop.contributions(cell.weight_hh).sum(0), cell.weight_hh.grad, atol=1e-6)


def test_a_picture_opens_the_model_and_keeps_parameters_inside_closed_modules():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
    with wb.torch.record() as tape:
        model(torch.ones(2)).sum()
    titles = ["".join(each.heading) for each in build_scene(subject_of(tape)).captions.values()]
    assert titles == ["Linear()", "Tanh()", "Linear()", "Tanh()", "Linear()", "sum"]


def test_a_head_that_another_head_depends_on():
    x = torch.ones(2, requires_grad=True)
    with wb.torch.record() as tape:
        doubled = 2 * x
        total = doubled.square().sum()
    torch.autograd.backward([total, doubled], [None, torch.ones(2)])
    stepper = wb.Stepper(tape.heads)
    stepper.run()
    assert_array_equal(stepper.grad(x), [10, 10])


def test_a_monitor_names_only_the_result_of_a_container():
    model, events = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), []
    with wb.monitor(events.append), wb.torch.record():
        y = model(torch.ones(2))
    assert [event.value for event in events if event.name == "y"] == [y.item()]
