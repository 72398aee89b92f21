"""Five whole programs, written as users write them, run in every way."""

import copy

import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import workbench as wb
from workbench import nn
from workbench import numpy as np
from workbench.core.trees import leaves, map_leaves, rebuild


def gpt(rng, vocabulary=7, length=5, width=8, heads=2):
    def attention(x, p):
        q, k, v = (
            part.reshape(len(x), length, heads, -1).transpose(0, 2, 1, 3)
            for part in np.split(x @ p["qkv"], 3, axis=-1)
        )
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(width // heads)
        weights = nn.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return (weights @ v).transpose(0, 2, 1, 3).reshape(x.shape)

    def loss(params, tokens):
        x = params["tokens"][tokens[:, :-1]] + params["places"]
        for p in params["blocks"]:
            x = x + attention(nn.layer_norm(x), p)
            x = x + nn.gelu(x @ p["up"]) @ p["down"]
        return nn.cross_entropy(x @ params["tokens"].T, tokens[:, 1:], axis=-1)

    sizes = {"qkv": (width, 3 * width), "up": (width, 16), "down": (16, width)}
    params = {
        "tokens": rng.normal(0, 0.3, (vocabulary, width)),
        "places": rng.normal(0, 0.3, (length, width)),
        "blocks": [{k: rng.normal(0, 0.3, size) for k, size in sizes.items()} for _ in range(2)],
    }
    return loss, params, rng.integers(vocabulary, size=(3, length + 1))


def kalman_filter(rng):
    H = np.eye(1, 2)

    def loss(params, ys):
        F = np.array([[1, params["dt"]], [0, 1]])
        Q, R = np.diag(np.exp(params["log_q"])), np.exp(params["log_r"]) * np.eye(1)
        x, P, total = np.zeros(2), np.eye(2), 0.0
        for y in ys:
            x = F @ x
            P = F @ P @ F.T + Q
            r, S = y - H @ x, H @ P @ H.T + R
            K = np.linalg.solve(S, H @ P).T
            x = x + K @ r
            P = P - K @ H @ P
            total += 0.5 * (r @ np.linalg.inv(S) @ r + np.linalg.slogdet(2 * np.pi * S)[1])
        return total

    params = {"dt": np.array(0.5), "log_q": np.zeros(2), "log_r": np.array(0.0)}
    return loss, params, rng.normal(size=(6, 1)).cumsum(0)


def gaussian_process(rng):
    def loss(theta, data):
        x, y = data.T
        scale, length, noise = np.exp(theta)
        K = scale**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))
        L = np.linalg.cholesky(K)
        z = np.linalg.solve(L, y)
        return 0.5 * z @ z + np.log(np.diag(L)).sum() + len(x) / 2 * np.log(2 * np.pi)

    x = rng.uniform(-3, 3, 25)
    return loss, np.zeros(3), np.c_[x, np.sin(x) + rng.normal(0, 0.2, 25)]


def graph_network(rng, nodes=30):
    A = scipy.sparse.csr_array((rng.random((nodes, nodes)) < 0.1) + np.eye(nodes))
    A = scipy.sparse.diags_array(1 / A.sum(1)) @ A
    labels, known = rng.integers(3, size=nodes), rng.random(nodes) < 0.5

    def loss(params, h):
        for W in params[:-1]:
            h = np.maximum(A @ (h @ W), 0)
        logits = A @ h @ params[-1]
        penalty = sum((W**2).sum() for W in params)
        return nn.cross_entropy(logits[known], labels[known]) + 1e-3 * penalty

    params = [rng.normal(0, 0.5, size) for size in [(4, 8), (8, 8), (8, 3)]]
    return loss, params, rng.normal(size=(nodes, 4))


def physics_informed_network(rng):
    def loss(params, x):
        def u(x):
            h = x[:, None]
            for W, b in params["layers"]:
                h = np.tanh(h @ W + b)
            return h @ params["out"]

        slope = wb.grad(lambda x: u(x).sum())
        curvature = wb.grad(lambda x: slope(x).sum())
        residual = curvature(x) + np.pi**2 * np.sin(np.pi * x)
        return np.mean(residual**2) + np.sum(u(np.array([0.0, 1.0])) ** 2)

    layers = [(rng.normal(size=(inputs, 6)), np.zeros(6)) for inputs in (1, 6)]
    return loss, {"layers": layers, "out": rng.normal(size=6)}, np.linspace(0, 1, 12)


@pytest.fixture(
    params=[gpt, kalman_filter, gaussian_process, graph_network, physics_informed_network]
)
def program(request):
    return request.param(np.random.default_rng(0))


def flat(tree):
    return np.concatenate([np.ravel(np.asarray(leaf)) for leaf in leaves(tree)])


def test_gradients_match_finite_differences(program):
    loss, params, data = program
    rng = np.random.default_rng(1)
    direction = map_leaves(lambda leaf: rng.normal(size=leaf.shape), params)

    def along(step):
        pairs = zip(leaves(params), leaves(direction), strict=True)
        return loss(rebuild(params, [leaf + step * way for leaf, way in pairs]), data)

    slope = (along(1e-6) - along(-1e-6)) / 2e-6
    eager = wb.value_and_grad(loss)
    for f in (eager, wb.cached(eager), wb.value_and_grad(wb.cached(loss))):
        for _ in range(2):  # the second call of a cached function runs machine code
            value, gradient = f(params, data)
            assert_allclose(value, along(0), rtol=1e-12)
            assert_allclose(flat(gradient) @ flat(direction), slope, rtol=1e-6)


def test_a_cached_training_step_follows_the_eager_one(program):
    loss, params, data = program

    def train(wrap):
        variables = wb.variables(copy.deepcopy(params))
        optimizer = wb.optim.Adam(variables, lr=0.01)

        @wrap
        def step(data):
            with wb.record():
                value = loss(variables, data)
            value.backward()
            optimizer.step()
            return value

        return [step(data).item() for _ in range(20)], flat(variables), step

    losses, trained, _ = train(lambda f: f)
    cached_losses, cached_trained, step = train(wb.cached)
    assert losses[-1] < losses[0]
    assert_allclose(cached_losses, losses, rtol=1e-8)
    assert_allclose(cached_trained, trained, atol=1e-7)
    assert step.cache_info().hits == 19


def test_a_healthy_tape_can_be_stepped_and_drawn(program):
    loss, params, data = program
    variables = wb.variables(params)
    with wb.record() as tape:
        value = loss(variables, data)
    value.backward()
    stepper = wb.Stepper(value)
    stepper.run()
    for variable in leaves(variables):
        assert_allclose(stepper.grad(variable), variable.grad, atol=1e-12)
    assert wb.diagnose(tape) == []
    assert "loss()" in wb.to_svg(tape)


def test_scipy_fits_the_gaussian_process():
    loss, start, data = gaussian_process(np.random.default_rng(0))
    x, y = data.T

    def with_scipy_alone(theta):
        scale, length, noise = np.exp(theta)
        K = scale**2 * np.exp(-0.5 * np.subtract.outer(x, x) ** 2 / length**2)
        return -scipy.stats.multivariate_normal.logpdf(y, cov=K + noise**2 * np.eye(len(x)))

    both = wb.cached(wb.value_and_grad(loss))
    fit = scipy.optimize.minimize(both, start, args=(data,), jac=True)
    assert_allclose(fit.x, scipy.optimize.minimize(with_scipy_alone, start).x, atol=1e-4)


def test_a_sparse_product_shows_its_matrix():
    loss, params, data = graph_network(np.random.default_rng(0))
    assert "matmul(sparse 30×30)" in wb.to_svg(wb.trace(lambda params: loss(params, data), params))
