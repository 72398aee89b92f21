"""Whole models: healthy ones give no finding, and broken ones the right kind."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_digits

import workbench as wb
from workbench import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DIGITS = load_digits()
IMAGES, LABELS = DIGITS.data / 16, DIGITS.target


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def relu_in_place(x):
    x = x.copy()
    x[x < 0] = 0
    return x


RELUS = {
    "nn": nn.relu,
    "maximum": lambda x: np.maximum(0, x),
    "where": lambda x: np.where(x > 0, x, 0),
    "mask": lambda x: x * (x > 0),
    "clip": lambda x: np.clip(x, 0, None),
    "clip at 6": lambda x: np.clip(x, 0, 6),
    "abs": lambda x: (x + abs(x)) / 2,
    "write": relu_in_place,
}


def weight(rng, rows, columns, gain=1.0):
    return wb.variable(rng.normal(size=(rows, columns)) * gain / np.sqrt(rows))


def run(loss_of):
    with wb.record() as tape:
        loss = loss_of()
    loss.backward()
    return tape


def mlp(rng, act=nn.relu, widths=(32,), gain=1.4, bias=0.0, batch=64, steps=0, lr=0.3, wrap=None):
    sizes = (64, *widths, 10)
    Ws = [weight(rng, *shape, gain) for shape in itertools.pairwise(sizes)]
    bs = [wb.variable(np.full(size, bias)) for size in sizes[1:]]

    def loss_of(h, labels):
        for W, b in zip(Ws[:-1], bs, strict=False):
            h = act(h @ W + b)
        return nn.cross_entropy(h @ Ws[-1] + bs[-1], labels)

    loss_of = wrap(loss_of) if wrap else loss_of
    optimizer = wb.optim.SGD([Ws, bs], lr=lr)
    for _ in range(steps):
        rows = rng.integers(len(IMAGES), size=64)
        run(lambda rows=rows: loss_of(IMAGES[rows], LABELS[rows]))
        optimizer.step()
    rows = rng.integers(len(IMAGES), size=batch)
    return run(lambda: loss_of(IMAGES[rows], LABELS[rows]))


def rnn(rng, steps=20, gain=1.0, act=np.tanh, every_step=False, buffer=False, wrap=lambda f: f):
    W, U, V = weight(rng, 32, 32, gain), weight(rng, 4, 32, 0.3), weight(rng, 32, 1)
    xs = rng.normal(size=(steps, 8, 4))
    cell = wrap(lambda h, x: act(h @ W + x @ U))

    def loss_of():
        h, total, hs = np.zeros((8, 32)), 0.0, wb.array(np.zeros((steps + 1, 8, 32)))
        for t, x in enumerate(xs):
            if buffer:
                hs[t + 1] = cell(hs[t], x)
            else:
                h = cell(h, x)
            if every_step:
                total = total + np.mean((h @ V - x[:, :1]) ** 2)
        return total + np.mean(((hs[-1] if buffer else h) @ V - 1) ** 2)

    return run(loss_of)


def lstm(rng, steps=50, forget=1.0):
    W, U, V = weight(rng, 16, 64), weight(rng, 4, 64), weight(rng, 16, 1)

    def loss_of():
        h = c = np.zeros((4, 16))
        for x in rng.normal(size=(steps, 4, 4)):
            i, f, o, g = np.split(h @ W + x @ U, 4, axis=1)
            c = sigmoid(f + forget) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        return np.mean((h @ V - 1) ** 2)

    return run(loss_of)


def transformer(rng, blocks=2, scale=0.25, softmax=nn.softmax):
    E, positions = weight(rng, 20, 16, 4.0), weight(rng, 8, 16, 2.0)
    layers = [[weight(rng, 16, 16) for _ in range(6)] for _ in range(blocks)]
    tokens, mask = rng.integers(20, size=(4, 9)), np.triu(np.full((8, 8), -np.inf), 1)

    def loss_of():
        x = E[tokens[:, :-1]] + positions
        for Q, K, V, P, A, B in layers:
            n = nn.layer_norm(x)
            attention = softmax((n @ Q) @ (n @ K).swapaxes(1, 2) * scale + mask)
            x = x + attention @ (n @ V) @ P
            x = x + nn.dropout(nn.relu(nn.layer_norm(x) @ A), 0.1) @ B
        return nn.cross_entropy(nn.layer_norm(x) @ E.T, tokens[:, 1:], axis=-1)

    return run(loss_of)


def cnn(rng, batch=16, bias=0.0):
    K1, K2 = (wb.variable(rng.normal(size=(16, n, 3, 3)) * np.sqrt(2 / 9 / n)) for n in (1, 16))
    W = weight(rng, 16, 10)

    def loss_of():
        h = nn.relu(nn.conv2d(IMAGES[:batch].reshape(-1, 1, 8, 8), K1) + bias)
        h = nn.relu(nn.conv2d(nn.max_pool2d(h, 2), K2))
        return nn.cross_entropy(h.reshape(batch, -1) @ W, LABELS[:batch])

    return run(loss_of)


def simulation(force, steps, dt):
    x0, v0, k = wb.variable([1.0, 0.5]), wb.variable([0.0, 1.0]), wb.variable(2.0)

    def loss_of():
        x, v = x0, v0
        for _ in range(steps):
            v = v + dt * force(k, x, v)
            x = x + dt * v
        return np.sum((x - 3) ** 2)

    return run(loss_of)


def iterate(step, steps, start=2.0):
    a = wb.variable(start)

    def loss_of():
        x = a
        for _ in range(steps):
            x = step(a, x)
        return np.sum(x)

    return run(loss_of)


def hidden_markov(rng):
    A = wb.variable(rng.dirichlet(np.ones(3), 3))

    def loss_of():
        alpha = np.ones(3) / 3
        for likelihoods in rng.uniform(0, 0.3, (60, 3)):
            alpha = (alpha @ A) * likelihoods
        return -np.log(alpha.sum())

    return run(loss_of)


def separated(rng, loss, sign=1):
    X = rng.normal(size=(40, 2))
    y = np.sign(X[:, 0])
    X[:, 0] += y
    w = wb.variable([sign * 9.0, 0.1])
    return run(lambda: np.mean(loss(X @ w, y)))


def many_small_steps(rng, bias=0.0):
    W, b, V = weight(rng, 64, 32), wb.variable(np.full(32, bias)), weight(rng, 32, 10)
    optimizer = wb.optim.SGD([W, b, V], lr=0.01)
    with wb.record() as tape:
        for row in range(40):
            nn.cross_entropy(nn.relu(IMAGES[row] @ W + b) @ V, LABELS[row]).backward()
            optimizer.step()
    return tape


def residual(rng):
    Ws = [weight(rng, 16, 16, 0.3) for _ in range(30)]

    def loss_of():
        h = rng.normal(size=(32, 16))
        for W in Ws:
            h = h + np.tanh(h @ W)
        return np.mean(h**2)

    return run(loss_of)


HEALTHY = {
    **{f"relu by {name}": lambda r, f=f: mlp(r, f) for name, f in RELUS.items()},
    "digits during training": lambda r: mlp(r, steps=30),
    "digits after training": lambda r: mlp(r, widths=(32, 32), steps=400),
    "digits after training, tanh": lambda r: mlp(r, np.tanh, steps=400, lr=1.0),
    "one sample": lambda r: mlp(r, widths=(32, 32), batch=1, steps=30),
    "four samples": lambda r: mlp(r, batch=4),
    "one sample a step": many_small_steps,
    "12 relu layers": lambda r: mlp(r, widths=(64,) * 12),
    "20 tanh layers": lambda r: mlp(r, np.tanh, (32,) * 20, gain=1.0),
    "3 sigmoid layers": lambda r: mlp(r, sigmoid, (32,) * 3, gain=1.0),
    "cached": lambda r: mlp(r, wrap=wb.cached),
    "residual": residual,
    "rnn": rnn,
    "rnn with a buffer": lambda r: rnn(r, buffer=True),
    "rnn with a cached cell": lambda r: rnn(r, wrap=wb.cached),
    "long rnn with a loss at each step": lambda r: rnn(r, 200, 0.8, every_step=True),
    "lstm": lstm,
    "short lstm with no forget bias": lambda r: lstm(r, 20, 0.0),
    "transformer": transformer,
    "transformer, own softmax": lambda r: transformer(r, 6, softmax=softmax),
    "cnn": cnn,
    "cnn, one image": lambda r: cnn(r, 1),
    "pendulum": lambda r: simulation(lambda k, x, v: -k * np.sin(x) - 0.1 * v, 500, 0.02),
    "long fall": lambda r: simulation(lambda k, x, v: -k, 2000, 2.0),
    "orbit": lambda r: simulation(lambda k, x, v: -k * x / np.sum(x**2) ** 1.5, 500, 0.01),
    "no contact": lambda r: simulation(lambda k, x, v: k * np.maximum(-x, 0), 100, 0.01),
    "newton": lambda r: iterate(lambda a, x: (x + a / x) / 2, 8),
    "fixed point": lambda r: iterate(lambda a, x: np.cos(x) * a / 2, 80),
    "scalar": lambda r: iterate(lambda a, x: np.maximum(-x, 0) + np.tanh(a), 1),
    "hidden markov model": hidden_markov,
    "satisfied hinge": lambda r: separated(r, lambda s, y: np.maximum(0, 1 - y * s)),
    "confident and right": lambda r: separated(r, lambda s, y: (sigmoid(s) - (y > 0)) ** 2),
}

BROKEN = {
    **{
        f"relu by {name}": ("dead", lambda r, f=f: mlp(r, f, bias=-2.0))
        for name, f in RELUS.items()
    },
    "over half dead": ("dead", lambda r: mlp(r, widths=(128,), bias=-1.0)),
    "relus killed by training": ("dead", lambda r: mlp(r, steps=40, lr=8.0)),
    "dead inside a cached call": ("dead", lambda r: mlp(r, bias=-2.0, wrap=wb.cached)),
    "dead, one sample a step": ("dead", lambda r: many_small_steps(r, -1.2)),
    "dead channels": ("dead", lambda r: cnn(r, bias=-4.0)),
    "saturated tanh": ("dead", lambda r: mlp(r, np.tanh, gain=30)),
    "saturated sigmoid": ("dead", lambda r: mlp(r, nn.sigmoid, gain=60)),
    "saturated sigmoid of one's own": ("dead", lambda r: mlp(r, sigmoid, gain=60)),
    "saturated attention": ("dead", lambda r: transformer(r, 1, 30.0)),
    "saturated softmax of one's own": ("dead", lambda r: transformer(r, 1, 30.0, softmax)),
    "confident and wrong": (
        "dead",
        lambda r: separated(r, lambda s, y: (sigmoid(s) - (y > 0)) ** 2, -1),
    ),
    "10 sigmoid layers": ("vanishing", lambda r: mlp(r, sigmoid, (32,) * 10, gain=1.0)),
    "small weights": ("vanishing", lambda r: mlp(r, np.tanh, (32,) * 6, gain=0.06)),
    "large weights": ("exploding", lambda r: mlp(r, widths=(64,) * 8, gain=8.0)),
    "large weights, cached": (
        "exploding",
        lambda r: mlp(r, widths=(64,) * 8, gain=8.0, wrap=wb.cached),
    ),
    "weak rnn": ("vanishing", lambda r: rnn(r, 50, 0.5)),
    "weak rnn with a buffer": ("vanishing", lambda r: rnn(r, 50, 0.5, buffer=True)),
    "weak rnn with a cached cell": ("vanishing", lambda r: rnn(r, 50, 0.5, wrap=wb.cached)),
    "chaotic rnn": ("exploding", lambda r: rnn(r, 100, 3.0)),
    "linear rnn": ("exploding", lambda r: rnn(r, 50, 1.5, lambda x: x, every_step=True)),
    "forgetful lstm": ("vanishing", lambda r: lstm(r, 100, -2.0)),
    "unstable time step": ("exploding", lambda r: simulation(lambda k, x, v: -k * x, 40, 1.5)),
    "logistic map": ("exploding", lambda r: iterate(lambda a, x: 3.9 * x * (1 - x), 60, 0.3)),
    "halving": ("vanishing", lambda r: iterate(lambda a, x: 0.5 * x, 40)),
    "repeated sigmoid": ("vanishing", lambda r: iterate(lambda a, x: nn.sigmoid(x), 20)),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_gives_no_finding(name):
    assert wb.diagnose(HEALTHY[name](np.random.default_rng(0))) == []


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_model_gives_its_kind_first(name):
    kind, build = BROKEN[name]
    found = wb.diagnose(build(np.random.default_rng(0)))
    assert [each.kind for each in found[:1]] == [kind]
    assert "Remedy: " in found[0].message


def test_the_rate_of_vanishing_is_the_factor_of_the_loop():
    (finding,) = wb.diagnose(iterate(lambda a, x: 0.5 * x, 40))
    assert finding.iteration == (0,)
    assert f"to {0.5**39:.3g} at iteration 0, a factor of 0.5 " in finding.message


@pytest.mark.parametrize("columns", [False, True])
def test_dead_units_are_counted_along_their_own_axis(columns):
    rng = np.random.default_rng(0)
    W, V, X = weight(rng, 40, 40), weight(rng, 40, 40), rng.normal(size=(40, 50))
    b = wb.variable(np.where(np.arange(40) < 33, -50.0, 0.0))
    if columns:
        tape = run(lambda: np.sum(V @ np.maximum(W @ X + b[:, None], 0)))
    else:
        tape = run(lambda: np.sum(np.maximum(X.T @ W + b, 0) @ V))
    (finding,) = wb.diagnose(tape)
    assert finding.node.op == "maximum"
    assert "33 of the 40" in finding.summary
    assert "all 50 samples" in finding.message


def paused(x):
    with wb.pause():
        return np.exp(x)


@pytest.mark.parametrize(
    ("op", "cut"),
    [
        ("detach", lambda x: x.detach()),
        ("exp", paused),
        ("greater", lambda x: x > 0),
        ("argmax", np.argmax),
        ("astype", lambda x: x.astype(int)),
        ("floor", np.floor),
        ("round", np.round),
        ("sign", np.sign),
        ("item", lambda x: x.item(0)),
        ("numpy", lambda x: x.numpy()),
    ],
)
@pytest.mark.parametrize("way", ["directly", "after an op", "cached"])
def test_the_op_that_cut_a_variable_off(op, cut, way):
    lost, kept = wb.variable([0.5, 1.5], name="lost"), wb.variable([1.0, 2.0], name="kept")

    def loss_of(lost, kept):
        return np.sum(kept * cut(lost if way == "directly" else np.sin(lost)))

    if way == "cached" and op not in ("item", "numpy"):  # which cannot be traced
        loss_of = wb.cached(loss_of)
        op = "detach" if cut is paused else op  # which is how a graph spells a pause
    (finding,) = wb.diagnose(run(lambda: loss_of(lost, kept)))
    assert (finding.kind, finding.node.op) == ("disconnected", op)
    assert finding.summary == "`lost` was used but got no gradient."


def test_a_result_that_never_reaches_the_loss():
    W, b, V = wb.variable(np.eye(2)), wb.variable(np.ones(2)), wb.variable(np.eye(2))
    x = np.ones(2)
    with wb.record() as tape:
        hidden = np.tanh(W @ x + b)
        loss = np.sum(V @ x)
    loss.backward()
    (finding,) = wb.diagnose(tape)
    assert finding.node is tape.node_of(hidden)
    assert "`W` and `b` were used" in finding.summary


def test_a_detach_is_blamed_before_a_line_that_only_logs():
    W, V = wb.variable([1.0, 2.0]), wb.variable([1.0, 2.0])
    with wb.record() as tape:
        h = np.sin(W)
        loss = np.sum(h.detach() * V)
        h.mean().item()
    loss.backward()
    assert [each.node.op for each in wb.diagnose(tape)] == ["detach"]


def test_cuts_beside_a_path_that_carries_the_gradient_are_fine():
    x, frozen = wb.variable([0.3, 1.6]), wb.variable(2.0, grad_req="null")
    with wb.record() as tape:
        straight_through = x + (np.round(x) - x).detach()
        loss = np.sum(straight_through * (x > 0) * frozen) + wb.grad(np.sin)(1.0)
        loss.item()
    loss.backward()
    assert wb.diagnose(tape) == []


def test_models_that_take_turns_are_fine():
    maker, critic = wb.variable(1.0), wb.variable(2.0)
    with wb.record() as tape:
        for _ in range(3):
            (critic * np.sin(maker)).backward()
            maker -= 0.1 * maker.grad
            (critic * np.sin(maker).detach()).backward()
            critic -= 0.1 * critic.grad
    assert wb.diagnose(tape) == []
