"""What any installation must be able to do. It is run as a script, and as a notebook's cell."""

import shutil

import numpy as np

import workbench as wb

assert not any(map(shutil.which, ["node", "dot", "cc", "gcc", "clang"]))


def rnn(W):
    h = np.ones(3)
    for x in np.linspace(0, 1, 50):
        h = np.tanh(W @ h + x)
    return np.sum(h**2)


start = np.eye(3) * 0.5
nudges = 1e-6 * np.eye(9).reshape(9, 3, 3)
expected = np.reshape([(rnn(start + each) - rnn(start - each)) / 2e-6 for each in nudges], (3, 3))

W = wb.variable(start)
with wb.record() as tape:
    loss = rnn(W)
loss.backward()
np.testing.assert_allclose(W.grad, expected, rtol=1e-5)

cached = wb.cached(wb.grad(rnn))
for _ in range(3):
    np.testing.assert_allclose(cached(start), expected, rtol=1e-5)
assert cached.cache_info().hits == 2

assert "iteration 49" in wb.to_svg(tape)
assert wb.save_html(tape, "rnn.html").stat().st_size < 2_000_000
