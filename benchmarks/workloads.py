"""Programs to time, each written once for every library.

A workload is `(loss, parameters, data)`. `loss(lib, parameters, data)` uses only operators, array
methods, and the functions of `lib`. Of those, `scan(step, states, xs)` and `loop_while(test, step,
states, most_steps)` are Python loops for an eager library, and loop operators for a compiler.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Workload = tuple[Callable[..., Any], list[Any], list[Any]]


def _draw(*shapes: tuple[int, ...], scale: float = 1.0, dtype: Any = np.float32) -> list[Any]:
    rng = np.random.default_rng(sum(map(len, shapes)))
    return [(scale * rng.standard_normal(shape)).astype(dtype) for shape in shapes]


def chain(ops: int = 300, size: int = 16, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        (x,) = parameters
        for _ in range(ops // 3):
            x = lib.tanh(x * 1.01 + 0.1)
        return x.sum()

    return loss, _draw((size,), dtype=dtype), []


def _recurrent(
    sizes: tuple[int, int, int, int], gates: int, states: int, scale: float, dtype: Any
) -> tuple[list[Any], list[Any]]:
    steps, batch, inputs, hidden = sizes
    shapes = (inputs, gates * hidden), (hidden, gates * hidden), (gates * hidden,)
    data = _draw((steps, batch, inputs), *[(batch, hidden)] * states, dtype=dtype)
    return _draw(*shapes, scale=scale, dtype=dtype), data


def _sigmoid(lib: Any, x: Any) -> Any:
    return 1 / (1 + lib.exp(-x))


def rnn(sizes: Any = (100, 8, 16, 32), dtype: Any = np.float32) -> Workload:
    """`sizes` are the steps, the batch, the inputs and the hidden units."""

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, u, b), (xs, h) = parameters, data
        h = lib.scan(lambda h, x: lib.tanh(x @ w + h @ u + b), h, xs)
        return (h * h).sum()

    return loss, *_recurrent(sizes, 1, 1, 0.2 * (32 / sizes[3]) ** 0.5, dtype)


def lstm(sizes: Any = (50, 32, 64, 128), dtype: Any = np.float32) -> Workload:
    n = sizes[3]

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, u, b), (xs, *first) = parameters, data

        def step(states: Any, x: Any) -> Any:
            h, c = states
            z = x @ w + h @ u + b
            i, f, o = (_sigmoid(lib, z[:, k * n : (k + 1) * n]) for k in range(3))
            c = f * c + i * lib.tanh(z[:, 3 * n :])
            return o * lib.tanh(c), c

        h, _c = lib.scan(step, tuple(first), xs)
        return (h * h).sum()

    return loss, *_recurrent(sizes, 4, 2, 0.1, dtype)


def gru(sizes: Any, dtype: Any = np.float32) -> Workload:
    n = sizes[3]

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, u, b), (xs, h) = parameters, data

        def step(h: Any, x: Any) -> Any:
            given, kept = x @ w + b, h @ u
            reset = _sigmoid(lib, given[:, :n] + kept[:, :n])
            update = _sigmoid(lib, given[:, n : 2 * n] + kept[:, n : 2 * n])
            new = lib.tanh(given[:, 2 * n :] + reset * kept[:, 2 * n :])
            return (1 - update) * new + update * h

        return (lib.scan(step, h, xs) ** 2).sum()

    return loss, *_recurrent(sizes, 3, 1, 0.1, dtype)


def pendulum(steps: int = 1000, size: int = 4, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        *first, damping = parameters

        def step(states: Any, _number: Any) -> Any:
            angle, speed = states
            speed = speed + 0.01 * (-9.8 * lib.sin(angle) - damping * speed)
            return angle + 0.01 * speed, speed

        angle, _speed = lib.scan(step, tuple(first), np.arange(steps))
        return (angle * angle).sum()

    return loss, _draw((size,), (size,), (size,), scale=0.1, dtype=dtype), []


def oscillators(steps: int, size: int, dtype: Any = np.float32) -> Workload:
    """Van der Pol's equation by the midpoint rule, until a time that the data gives."""
    h = 0.01

    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (x, v, mu), (start, end) = parameters, data

        def force(x: Any, v: Any) -> Any:
            return mu * (1 - x * x) * v - x

        def step(t: Any, x: Any, v: Any) -> Any:
            x_half, v_half = x + h / 2 * v, v + h / 2 * force(x, v)
            return t + h, x + h * v_half, v + h * force(x_half, v_half)

        _t, x, _v = lib.loop_while(lambda t, _x, _v: t < end, step, (start, x, v), steps)
        return (x * x).sum()

    times = [np.array(each, dtype) for each in (0, h * (steps - 0.5))]
    return loss, _draw((size,), (size,), (size,), scale=0.2, dtype=dtype), times


def mlp(inputs: int, hidden: int, outputs: int, batch: int, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w1, b1, w2, b2), (x, y) = parameters, data
        return ((lib.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2).mean()

    shapes = (inputs, hidden), (hidden,), (hidden, outputs), (outputs,)
    data = _draw((batch, inputs), (batch, outputs), dtype=dtype)
    return loss, _draw(*shapes, scale=0.05, dtype=dtype), data


def gelu(size: int = 2_000_000, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, _data: Any) -> Any:
        (x,) = parameters
        return (0.5 * x * (1 + lib.tanh(0.7978846 * (x + 0.044715 * x * x * x)))).sum()

    return loss, _draw((size,), dtype=dtype), []


def logistic_regression(examples: int, features: int, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (w, b), (x, y) = parameters, data
        p = _sigmoid(lib, x @ w + b)
        return -(y * lib.log(p) + (1 - y) * lib.log(1 - p)).mean() + 0.01 * (w * w).sum()

    x, y = _draw((examples, features), (examples,), dtype=dtype)
    return loss, _draw((features,), (1,), scale=0.1, dtype=dtype), [x, (y > 0).astype(dtype)]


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


def cnn(batch: int = 32, side: int = 28, dtype: Any = np.float32) -> Workload:
    def loss(lib: Any, parameters: Any, data: Any) -> Any:
        (k1, k2, w), (x, y) = parameters, data
        for kernel in (k1, k2):
            x = lib.max_pool2d(lib.relu(lib.conv2d(x, kernel)), 2)
        return ((x.reshape(len(x), -1) @ w - y) ** 2).mean()

    features = 16 * (((side - 4) // 2 - 4) // 2) ** 2
    parameters = _draw((8, 1, 5, 5), (16, 8, 5, 5), (features, 10), scale=0.1, dtype=dtype)
    return loss, parameters, _draw((batch, 1, side, side), (batch, 10), dtype=dtype)


def transformer_block(sizes: Any = (8, 64, 128, 4), dtype: Any = np.float32) -> Workload:
    batch, length, width, heads = sizes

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
    return loss, _draw(*shapes, scale=0.05, dtype=dtype), _draw((batch, length, width), dtype=dtype)


SMALL: dict[str, Callable[[], Workload]] = {
    "300 elementwise ops on 16 values": chain,
    "RNN, 100 steps, hidden 32": rnn,
    "Pendulum, 1,000 steps": pendulum,
    "MLP 2-32-1, batch 64": lambda: mlp(2, 32, 1, 64),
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
    "MLP 784-512-10, batch 256": lambda: mlp(784, 512, 10, 256),
    "GELU on 2 million values": gelu,
    "CNN, batch 32": cnn,
    "Transformer block": transformer_block,
}
# Each kind at two sizes, the second of them odd.
COMPILED: dict[str, Callable[[], Workload]] = {
    "300 elementwise ops on 16 values": chain,
    "60 elementwise ops on 1,001 values, float64": lambda: chain(60, 1001, float),
    "RNN, 100 steps, batch 8, hidden 32": rnn,
    "RNN, 37 steps, batch 3, hidden 77, float64": lambda: rnn((37, 3, 11, 77), float),
    "LSTM, 50 steps, batch 32, hidden 128": lstm,
    "LSTM, 61 steps, batch 5, hidden 23, float64": lambda: lstm((61, 5, 9, 23), float),
    "GRU, 40 steps, batch 16, hidden 64": lambda: gru((40, 16, 32, 64)),
    "GRU, 201 steps, batch 1, hidden 45, float64": lambda: gru((201, 1, 7, 45), float),
    "Pendulum, 1,000 steps, 4 values": pendulum,
    "Pendulum, 301 steps, 257 values, float64": lambda: pendulum(301, 257, float),
    "ODE by `while_loop`, 200 steps, 64 values": lambda: oscillators(200, 64),
    "ODE by `while_loop`, 999 steps, 3 values, float64": lambda: oscillators(999, 3, float),
    "MLP 2-32-1, batch 64": lambda: mlp(2, 32, 1, 64),
    "MLP 5-19-3, batch 131, float64": lambda: mlp(5, 19, 3, 131, float),
    "MLP 784-512-10, batch 256": lambda: mlp(784, 512, 10, 256),
    "MLP 301-203-7, batch 99, float64": lambda: mlp(301, 203, 7, 99, float),
    "GELU on 2 million values": gelu,
    "GELU on 30,011 values, float64": lambda: gelu(30_011, float),
    "Attention block, 8 × 64 tokens, width 128": transformer_block,
    "Attention block, 3 × 17 tokens, width 42, float64": lambda: transformer_block(
        (3, 17, 42, 3), float
    ),
    "CNN, batch 32, 28 × 28": cnn,
    "CNN, batch 7, 19 × 19, float64": lambda: cnn(7, 19, float),
    "Logistic regression, 20,000 × 64": lambda: logistic_regression(20_000, 64),
    "Logistic regression, 569 × 31, float64": lambda: logistic_regression(569, 31, float),
}
