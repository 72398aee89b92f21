"""MXNet's loop and branch cases. Each takes a namespace with `foreach`, `while_loop` and `cond`,
then the case's inputs by name, and returns its outputs by name.
"""

import numpy as np


def foreach_one_state(lib, xs, s0):
    def body(x, s):
        s = s * x + 1
        return 2 * s, s

    ys, s = lib.foreach(body, xs, s0)
    return {"ys": ys, "s": s}


def foreach_two_states(lib, xs, zs, a0, b0):
    def body(row, states):
        (x, z), (a, b) = row, states
        a, b = a + x * b, np.tanh(b - z * a)
        return [a * b, a + z], [a, b]

    (ps, qs), (a, b) = lib.foreach(body, [xs, zs], [a0, b0])
    return {"ps": ps, "qs": qs, "a": a, "b": b}


def foreach_no_state(lib, xs, w):
    return {"ys": lib.foreach(lambda x, _: (np.sin(x * w), []), xs, [])[0]}


def foreach_captured_weights(lib, xs, h0, W, U):
    def body(x, h):
        h = np.tanh(x @ W + h @ U)
        return h, h

    hs, h = lib.foreach(body, xs, h0)
    return {"hs": hs, "h": h}


def while_stops_early_no_outputs(lib, s0, w):
    _, (s,) = lib.while_loop(lambda s: s.sum() < 10, lambda s: (None, [s * w + 0.5]), [s0], 8)
    return {"s": s}


def while_stops_early_with_outputs(lib, s0, w):
    ys, (s,) = lib.while_loop(lambda s: s.sum() < 10, lambda s: (s * s, [s * w + 0.5]), [s0], 8)
    return {"ys": ys, "s": s}


def while_zero_iterations(lib, s0, w):
    return {"y": 3 * while_stops_early_no_outputs(lib, s0, w)["s"]}


def while_counter(lib, i0, s0, w):
    def step(i, s):
        return s * s, (i + 1, np.tanh(s * w) + 0.5)

    ys, (_, s) = lib.while_loop(lambda i, s: i[0] < 3, step, (i0, s0), 6)
    return {"ys": ys, "s": s}


def branch(lib, a, b):
    return {"y": lib.cond(a.sum() > 0, lambda: a * b, lambda: np.sin(a) - b * b)}


CONTROL_CASES = {
    "foreach_one_state": foreach_one_state,
    "foreach_two_states": foreach_two_states,
    "foreach_no_state": foreach_no_state,
    "foreach_captured_weights": foreach_captured_weights,
    "while_stops_early_no_outputs": while_stops_early_no_outputs,
    "while_stops_early_with_outputs": while_stops_early_with_outputs,
    "while_zero_iterations": while_zero_iterations,
    "while_counter": while_counter,
    "cond_then": branch,
    "cond_else": branch,
}
