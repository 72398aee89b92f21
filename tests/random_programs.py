"""Random programs with views and writes, which run on NumPy arrays and on ours alike."""

import numpy as np
from hypothesis import strategies

INDICES = [0, -1, slice(1, None), slice(None, None, -1), slice(None, None, 2), (..., 0), None, ...]
FANCY = [[0, 0], [-1, 0, -1]]


def pick(a, choice, indices):
    return indices[choice % len(indices)] if a.ndim and a.size else ...


def fitted(b, shape):
    return b if b.shape == shape else b.sum() * 0.25


def assign(a, b, choice):
    index = pick(a, choice, INDICES + FANCY)
    a[index] = fitted(b, a[index].shape)


def increment(a, b, choice):
    index = pick(a, choice, INDICES + FANCY)
    a[index] += fitted(b, a[index].shape)


def scale(a, b, _choice):
    a *= np.cos(fitted(b, a.shape))
    return a


def subtract(a, b, _choice):
    a -= fitted(b, a.shape)
    return a


def sine_into(a, b, _choice):
    np.sin(fitted(b, a.shape), out=a)


WRITES = [assign, increment, sine_into]
ACTIONS = [
    lambda a, _b, choice: a[pick(a, choice, INDICES)],
    lambda a, _b, choice: a[pick(a, choice, INDICES)],
    lambda a, _b, choice: a[pick(a, choice, FANCY)],
    lambda a, _b, _choice: a.T,
    lambda a, _b, _choice: a.reshape(-1),
    lambda a, _b, _choice: a.ravel(),
    lambda a, _b, _choice: a.reshape(a.shape[::-1]),
    lambda a, _b, _choice: a.copy(),
    lambda a, _b, _choice: np.zeros_like(a),
    lambda a, _b, _choice: np.tanh(a),
    lambda a, b, _choice: np.sin(a * fitted(b, a.shape)),
    lambda a, b, _choice: np.stack([a, a + fitted(b, a.shape)], -1) if a.size < 20 else a,
    scale,
    subtract,
    *WRITES,
    *WRITES,
]

small = strategies.integers(0, 30)
programs = strategies.lists(
    strategies.tuples(strategies.sampled_from(ACTIONS), small, small, small),
    min_size=3,
    max_size=14,
)
START = np.array([[0.3, -0.7, 1.1], [0.9, 0.2, -0.4]])


def run(program, x):
    """Every array that the program made, as it is at the end."""
    pool = [x * 1, np.cos(x)]
    for action, first, second, choice in program:
        a, b = pool[-1 - first % len(pool)], pool[second % len(pool)]
        if action in WRITES and not a.ndim:
            continue
        result = action(a, b, choice)
        if result is not None:
            pool.append(result)
    return pool
