"""Each program runs twice, with and without recording. The plain run is the reference."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.checkpoint import checkpoint

import workbench as wb

PROGRAMS = {}


def program(make_model=lambda: nn.Linear(4, 4)):
    def register(function):
        PROGRAMS[function.__name__] = make_model, function
        return function

    return register


@program(
    lambda: nn.Sequential(
        nn.Conv2d(1, 3, 3),
        nn.BatchNorm2d(3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3, inplace=True),
        nn.Linear(12, 5),
    )
)
def cnn(model):
    return F.cross_entropy(model(torch.randn(4, 1, 6, 6)), torch.tensor([0, 1, 2, 4]))


@program(lambda: nn.LSTM(3, 4, 2, dropout=0.2))
def lstm(model):
    out, (_h, c) = model(torch.randn(5, 2, 3))
    return out[-1].sum() + c.square().sum()


@program(lambda: nn.LSTMCell(3, 4))
def one_result_computed_from_another(model):
    h, c = torch.zeros(2, 2, 4)
    for x in torch.randn(3, 2, 3):
        h, c = model(x, (h, c))
    deviation, mean = torch.std_mean(h)
    return h.sum() + deviation * mean


@program(lambda: nn.GRU(3, 4))
def packed_sequences(model):
    packed = nn.utils.rnn.pack_padded_sequence(torch.randn(5, 2, 3), [5, 3])
    return nn.utils.rnn.pad_packed_sequence(model(packed)[0])[0].square().sum()


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)


@program(encoder)
def transformer(model):
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    return model(torch.randn(2, 5, 8), src_key_padding_mask=padding)[..., 0].square().sum()


@program(lambda: nn.ModuleList([encoder().eval(), nn.Linear(8, 1)]))
def frozen_transformer_on_its_fused_path(model):
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        features = model[0](torch.randn(2, 5, 8), src_key_padding_mask=padding)
    return model[1](features).square().sum()


@program(lambda: nn.ModuleList([nn.Embedding(7, 4), nn.Linear(4, 12), nn.LayerNorm(4)]))
def tied_attention(model):
    embed, qkv, norm = model
    tokens = torch.tensor([[1, 5, 1, 2]])
    x = embed(tokens)
    for _ in range(2):
        q, k, v = qkv(norm(x)).chunk(3, -1)
        scores = (q @ k.mT).masked_fill(torch.ones(4, 4).triu(1).bool(), -torch.inf)
        x = x + scores.softmax(-1) @ v
    return F.cross_entropy((x @ embed.weight.T)[0], tokens[0])


@program()
def in_place(model):
    y = model(torch.randn(3, 4))
    y += 1
    y.mul_(y.detach() > 0).clamp_(max=1.5)
    y[0] = y[1] * 2
    return y.square().sum()


@program()
def writes_through_views(model):
    y = model(torch.randn(3, 4))
    column, row = y[:, 1], y.T[:, 0]
    early = row.clone()
    column *= 3
    y[1:][0, 2:].add_(early[:2]).neg_()
    y[2] += y[0]
    y[:, 3].mul_(early[:3].detach())
    return (row * early).sum() + column.square().sum() + y.sin().sum()


@program()
def writes_to_a_result_that_is_a_view(model):
    y = model(torch.randn(2, 3, 4))
    before, part = y + 1, y[0]
    y += before.sin()
    y[1, :2].mul_(2)
    return (y * before).sum() + part.square().sum()


@program()
def filled_buffer(model):
    states, h = torch.zeros(3, 2, 4), torch.ones(2, 4)
    for t in range(3):
        h = model(h).tanh()
        states[t] = h
        states[t, 0].add_(h[1])
    other = torch.zeros(2, 4)
    other[0].copy_(h[0])
    return states.square().sum() + other.exp().sum()


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return factor * x**3, x.sign()

    @staticmethod
    def backward(ctx, g, straight):
        return 3 * ctx.factor * g * ctx.saved_tensors[0] ** 2 + straight, None


cube = Cube.apply


@program()
def custom_function(model):
    cubed, signs = cube(model(torch.randn(3, 4)), 0.5)
    return (cubed + 2 * signs).sum()


@program()
def gradient_penalty(model):
    x = torch.randn(3, 4, requires_grad=True)
    score = model(model(x).tanh()).square().sum()
    (slope,) = torch.autograd.grad(score, x, create_graph=True)
    return score + (slope.norm(dim=1) - 1).square().sum()


@program()
def clipping_hook(model):
    h = model(torch.randn(3, 4))
    h.register_hook(lambda g: g.clamp(-0.1, 0.1))
    return h.square().sum()


@program()
def straight_through_by_data(model):
    y = model(torch.randn(3, 4)) * 1
    y.data = y.data.sign()
    return y.exp().sum()


@program()
def checkpointed(model):
    return checkpoint(
        lambda x: F.dropout(model(x)).tanh(), torch.randn(3, 4), use_reentrant=False
    ).sum()


@program()
def autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        return model(torch.randn(3, 4)).tanh().float().sum()


@program()
def complex_numbers(model):
    spectrum = torch.fft.fft(model(torch.randn(3, 4)))
    return (spectrum * spectrum.conj().roll(1) * (1 + 2j)).imag.sum()


@program(lambda: nn.Embedding(5, 3, sparse=True))
def sparse(model):
    return torch.sparse.mm(torch.eye(2).to_sparse(), model(torch.tensor([1, 1]))).square().sum()


@program()
def several_results_and_numbers(model):
    y = model(torch.randn(3, 4))
    best, where = y.max(1)
    picked = y[torch.arange(3), where] + y[np.array([0, 1, 2]), 0]
    return (2 - best / 3 + 2**picked + 1 / (1 + best**2)).sum() + torch.where(y > 0, y, 0.0).sum()


@program(lambda: nn.LazyLinear(2))
def lazy_module(model):
    return model(torch.randn(3, 4)).square().sum()


@program(lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)))
def parametrized(model):
    noise = torch.distributions.Normal(model(torch.randn(3, 4)), 1.0).rsample()
    return noise.square().sum()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("name", PROGRAMS)
def test_recording_changes_nothing_and_the_engine_agrees_with_torch(name):
    make_model, run = PROGRAMS[name]
    model = make_model()
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    expected = run(twin)
    expected.backward()
    next_draw = torch.rand(1)

    torch.manual_seed(1)
    with wb.torch.record() as tape:
        loss = run(model)
    loss.backward()
    stepper = wb.Stepper(loss)
    stepper.run()
    wb.to_dot(tape)
    assert not [each for each in wb.diagnose(tape) if each.kind in ("nan", "inf")]

    assert torch.equal(loss, expected)
    assert torch.equal(torch.rand(1), next_draw)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert tape.heads == [tape.node_of(loss)]
    close = {"rtol": 2e-2 if name == "autocast" else 1e-4, "atol": 1e-5}
    for mine, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert (mine.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_array_equal(mine.grad.to_dense(), theirs.grad.to_dense())
            assert_array_equal(tape.node_of(mine).grad, theirs.grad.to_dense())
            assert_allclose(stepper.grad(mine), theirs.grad.to_dense(), **close)
    if name not in ("gradient_penalty", "clipping_hook"):  # whose differences the manual explains
        for node in tape.nodes:
            if (stepped := stepper.grad(node)) is not None:
                heard = np.zeros(node.shape) if node.grad is None else node.grad
                assert_allclose(stepped, heard, **close, err_msg=repr(node))


def random_views_and_writes(seed, x, linear):
    chance = random.Random(seed)
    pool, total = [linear(x) if seed % 2 else 1 * x], 0
    for _ in range(8):
        t = chance.choice(pool)
        match chance.choice(["row", "rest", "transpose", "reshape", "scale", "add", "set", "read"]):
            case "row" if t.ndim:
                pool.append(t[chance.randrange(len(t))])
            case "rest" if t.ndim and len(t) > 1:
                pool.append(t[1:])
            case "transpose":
                pool.append(t.transpose(0, -1))
            case "reshape":
                pool.append(t.reshape(-1))
            case "scale":
                t.mul_(1.5)
            case "add":
                t.add_(x.mean())
            case "set" if t.ndim:
                t[0] = x.sum().sin()
            case _:
                total = total + (t + 1).square().sum()
    return total + sum(t.sin().sum() for t in pool)


@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_writes(seed):
    x, other = (torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    linear = nn.Linear(4, 4).double()
    with wb.torch.record() as tape:
        loss = random_views_and_writes(seed, x, linear)
    loss.backward()
    stepper = wb.Stepper(loss)
    stepper.run()
    for node in tape.nodes:
        if (stepped := stepper.grad(node)) is not None:
            assert_allclose(stepped, 0 if node.grad is None else node.grad, atol=1e-9)
    random_views_and_writes(seed, other, linear).backward()
    assert_allclose(tape.replay({x: other.detach().numpy()})["x"].grad, other.grad, atol=1e-9)
