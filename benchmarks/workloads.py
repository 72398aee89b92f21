"""Programs to time, each written once for every library.

A workload is `(loss, parameters, data)`. `loss(lib, parameters, data)` uses only operators, array
methods, and the functions of `lib`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Workload = tuple[Callable[..., Any], list[Any], list[Any]]


def _draw(*shapes: tuple[int, ...], scale: float = 1.0, dtype: Any = np.float32) -> list[Any]:
    rng = np.random.default_rng(sum(map(len, shapes)))
    return [(scale * rng.standard_normal(shape)).astype(dtype) for shape in shapes]


def chain() -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        (x,) = parameters
        for _ in range(100):
            x = lib.tanh(x * 1.01 + 0.1)
        return x.sum()

    return loss, _draw((16,)), []


def rnn() -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, u, b), (xs, h) = parameters, data
        for x in xs:
            h = lib.tanh(x @ w + h @ u + b)
        return (h * h).sum()

    return loss, _draw((16, 32), (32, 32), (32,), scale=0.2), _draw((100, 8, 16), (8, 32))


def lstm() -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, u, b), (xs, h, c) = parameters, data
        for x in xs:
            z = x @ w + h @ u + b
            i, f, o = (1 / (1 + lib.exp(-z[:, k * 128 : (k + 1) * 128])) for k in range(3))
            c = f * c + i * lib.tanh(z[:, 384:])
            h = o * lib.tanh(c)
        return (h * h).sum()

    parameters = _draw((64, 512), (128, 512), (512,), scale=0.1)
    return loss, parameters, _draw((50, 32, 64), (32, 128), (32, 128))


def pendulum() -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        angle, speed, damping = parameters
        for _ in range(1000):
            speed = speed + 0.01 * (-9.8 * lib.sin(angle) - damping * speed)
            angle = angle + 0.01 * speed
        return (angle * angle).sum()

    return loss, _draw((4,), (4,), (4,), scale=0.1), []


def _mlp(inputs: int, hidden: int, outputs: int, batch: int) -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w1, b1, w2, b2), (x, y) = parameters, data
        return ((lib.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2).mean()

    parameters = _draw((inputs, hidden), (hidden,), (hidden, outputs), (outputs,), scale=0.05)
    return loss, parameters, _draw((batch, inputs), (batch, outputs))


def _gelu(lib: Any, x: Any) -> Any:
    return 0.5 * x * (1 + lib.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def gelu() -> Workload:
    return lambda lib, parameters, _data: _gelu(lib, parameters[0]).sum(), _draw((2_000_000,)), []


def scalar_ode() -> Workload:
    """Predator and prey, with a state vector that is indexed and stacked again at every step."""

    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        state, rates = parameters
        for _ in range(200):
            prey, hunters = state[0], state[1]
            meetings = prey * hunters
            change = [rates[0] * prey - rates[1] * meetings, rates[2] * meetings - hunters]
            state = state + 0.01 * lib.stack(change)
        return (state**2).sum()

    return loss, [np.array([1.0, 0.5]), np.array([1.1, 0.4, 0.3])], []


def softmax_regression() -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, b), (x, targets) = parameters, data
        logits = x @ w + b
        log_p = logits - lib.log(lib.exp(logits).sum(axis=1, keepdims=True))
        return -(targets * log_p).mean() + 0.01 * (w * w).sum()

    return loss, _draw((20, 5), (5,), scale=0.1, dtype=float), _draw((32, 20), (32, 5), dtype=float)


def relu_network() -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, b), (x,) = parameters, data
        for _ in range(30):
            x = lib.relu(x @ w + b)
        return x.sum()

    return loss, _draw((16, 16), (16,), scale=0.3), _draw((8, 16))


def character_rnn() -> Workload:
    """As courses write it: column vectors, a softmax by hand, and one entry picked at each step."""

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, v, embedding), (h,) = parameters, data
        total = 0
        for t in range(25):
            h = lib.tanh(w @ h + embedding[:, t : t + 1])
            scores = lib.exp(v @ h)
            total = total - lib.log((scores / scores.sum())[t + 1, 0])
        return total

    parameters = _draw((32, 32), (30, 32), (32, 30), scale=0.2, dtype=float)
    return loss, parameters, _draw((32, 1), dtype=float)


def bouncing_balls() -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        height, speed = parameters
        for _ in range(50):
            height = height + 0.1 * speed
            speed = lib.where(height < 0, -0.9 * speed, speed - 0.1)
        return (height * height).sum()

    return loss, _draw((16,), (16,)), []


def cnn() -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (k1, k2, w), (x, y) = parameters, data
        for kernel in (k1, k2):
            x = lib.max_pool2d(lib.relu(lib.conv2d(x, kernel)), 2)
        return ((x.reshape(len(x), -1) @ w - y) ** 2).mean()

    parameters = _draw((8, 1, 5, 5), (16, 8, 5, 5), (256, 10), scale=0.1)
    return loss, parameters, _draw((32, 1, 28, 28), (32, 10))


def transformer_block() -> Workload:
    batch, length, width, heads = 8, 64, 128, 4

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (wq, wk, wv, wo, w1, w2), (x,) = parameters, data
        normed = lib.layer_norm(x)
        q, k, v = (
            lib.swapaxes((normed @ w).reshape(batch, length, heads, -1), 1, 2) for w in (wq, wk, wv)
        )
        attended = lib.softmax(q @ lib.swapaxes(k, 2, 3) / (width / heads) ** 0.5) @ v
        x = x + lib.swapaxes(attended, 1, 2).reshape(batch, length, width) @ wo
        x = x + lib.relu(lib.layer_norm(x) @ w1) @ w2
        return (x * x).mean()

    shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    return loss, _draw(*shapes, scale=0.05), _draw((batch, length, width))


SMALL: dict[str, Callable[[], Workload]] = {
    "300 elementwise ops on 16 values": chain,
    "RNN, 100 steps, hidden 32": rnn,
    "Pendulum, 1,000 steps": pendulum,
    "MLP 2-32-1, batch 64": lambda: _mlp(2, 32, 1, 64),
    "Scalar ODE, 200 steps, float64": scalar_ode,
    "Softmax regression, float64": softmax_regression,
}
# Small too, but full of selections, whose exact zeros cost time that the peers do not spend.
SELECTING: dict[str, Callable[[], Workload]] = {
    "ReLU network, 30 layers of 16": relu_network,
    "Character RNN, 25 steps, float64": character_rnn,
    "Bouncing balls with `where`, 50 steps": bouncing_balls,
}
LARGE: dict[str, Callable[[], Workload]] = {
    "LSTM, 50 steps, hidden 128": lstm,
    "MLP 784-512-10, batch 256": lambda: _mlp(784, 512, 10, 256),
    "GELU on 2 million values": gelu,
    "CNN, batch 32": cnn,
    "Transformer block": transformer_block,
}
