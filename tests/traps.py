"""Small programs on which other autograd systems go wrong: (function, input, true gradient).

The gradient is that of the summed output, worked out by hand.
"""

import numpy as np

inf = np.inf


def scale_a_view(x):
    y = 1 * x
    v = y[:1]
    v *= 3
    return y


def write_under_a_view(x):
    y = 1 * x
    v = y[::-1]
    y[0] = y[1] ** 2
    return v * [1, 10]


def write_through_a_chain_of_views(x):
    y = np.stack([x, 2 * x])
    y.T.T.reshape(4)[1:][::2] *= x
    return y


def repeated_write(x):
    y = np.zeros_like(x)
    y[[0, 0]] = x
    return y


def repeated_increment(x):
    y = np.zeros_like(x)
    y[[0, 0]] += x
    return y


def scalars_are_immutable(x):
    y = 1 * x
    a = y.sum()
    b = a
    b += a
    e = y[0]
    e *= 5
    return a + y


def overwrite_after_use(x):
    y = 1 * x
    z = y * y
    y[0] = 100
    y += 1
    return z


def overwrite_a_plain_operand(x):
    c, index, mask = np.array([3.0, 4.0]), np.array([0, 0]), np.array([True, False])
    y = x * c + x[index] + np.where(mask, x, 0)
    c[:], index[:], mask[:] = 0, 1, False
    return y


def overwrite_the_bad_entries(x):
    y = np.sqrt(x)
    y[x < 0] = 0
    return y


def overlapping_write(x):
    y = np.concatenate([x, x * x])
    y[1:] = y[:-1]
    return y


TRAPS = {
    "view": (scale_a_view, [1, 2], [3, 1]),
    "view follows its base": (write_under_a_view, [1, 2], [0, 41]),
    "chain of views": (write_through_a_chain_of_views, [1, 2], [5, 9]),
    "repeated read": (lambda x: x[[1, 1, 1]], [5, 7], [0, 3]),
    "repeated write": (repeated_write, [3, 4], [0, 1]),
    "repeated increment": (repeated_increment, [3, 4], [0, 1]),
    "immutable scalars": (scalars_are_immutable, [1, 2], [3, 3]),
    "write after use": (overwrite_after_use, [1, 2], [2, 4]),
    "plain write after use": (overwrite_a_plain_operand, [1, 2], [6, 4]),
    "overlapping write": (overlapping_write, [3, 2], [8, 1]),
    "tied max": (np.max, [2, 2], [0.5, 0.5]),
    "tied min along an axis": (lambda x: x.reshape(2, 2).min(1), [1, 1, 3, 2], [0.5, 0.5, 0, 1]),
    "tied maximum": (lambda x: np.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
    "maximum with itself": (lambda x: np.maximum(x, x), [2, 3], [1, 1]),
    "unselected branch": (lambda x: np.where(x > 0, np.sqrt(x), 2 * x), [-1, 4], [2, 0.25]),
    "unselected by select": (lambda x: np.select([x > 0], [np.log(x)], 1), [0, 4], [0, 0.25]),
    "unselected by a mask": (lambda x: np.sqrt(x)[x > 0], [-1, 4], [0, 0.25]),
    "unselected by position": (lambda x: np.sqrt(x)[1], [-1, 4], [0, 0.25]),
    "unselected by a slice": (lambda x: (1 / x)[1:], [0, 2], [0, -0.25]),
    "unselected by a write": (overwrite_the_bad_entries, [-1, 4], [0, 0.25]),
    "unselected by maximum": (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "unselected by max": (lambda x: np.sqrt(x).max(), [0, 4], [0, 0.25]),
    "unselected through shapes": (
        lambda x: np.where(x > 0, np.stack([np.sqrt(x) * 2] * 2, 1).T.reshape(2, 2)[0], 0),
        [-1, 4],
        [0, 0.5],
    ),
    "unselected through a sum": (
        lambda x: np.where(x > 0, (np.sqrt(x)[:, None] * [1, 1]).sum(1), 0),
        [-1, 4],
        [0, 0.5],
    ),
    "unselected twice": (
        lambda x: (lambda y: np.where(x > 1, y, 0) + np.where(x > 5, y, 0))(np.sqrt(x)),
        [-1, 4, 16],
        [0, 0.25, 0.25],
    ),
    "unselected with a shared weight": (
        lambda x: np.where([False, True], x[0] * np.array([inf, 3]), 0),
        [2],
        [3],
    ),
    "selected by another consumer": (
        lambda x: (lambda y: np.where(x > 0, y, 0) + y)(np.sqrt(x)),
        [0, 4],
        [inf, 0.5],
    ),
    "a zero is no mask": (lambda x: np.sqrt(x) ** 2, [0, 4], [np.nan, 1]),
    "zero to a power": (lambda b: 0**b, [2], [0]),
    "power of zero": (lambda x: x**0 + x**1 + x ** np.array([0.0, 2.0]), [0, 0], [1, 1]),
    "sinc": (np.sinc, [0], [0]),
    "norm": (np.linalg.norm, [0, 0], [0, 0]),
    "abs": (np.abs, [0, -2], [0, -1]),
    "prod with a zero": (np.prod, [2, 0, 5], [0, 10, 0]),
    "prod with two zeros": (np.prod, [0, 0, 5], [0, 0, 0]),
    "true singularity": (np.sqrt, [0], [inf]),
    "logaddexp of masked scores": (lambda x: np.logaddexp(x[0], x[1]), [-inf, 3], [0, 1]),
}
