import numpy as np

import workbench as wb
from workbench.inspect.costs import cost_of


def test_what_is_measured_and_what_is_not():
    calls = []

    class Twice(wb.Function):
        def forward(self, x):
            calls.append("forward")
            return 2 * x

        def backward(self, dy):
            calls.append("backward")
            return 2 * dy

    w = wb.variable(np.eye(100))
    with wb.record() as tape:
        buffer = wb.array(np.zeros((3, 100)))
        buffer[0] = wb.mark(w.T, "turned")[0]
        product = buffer @ w
        unused = np.exp(product)  # noqa: F841
        custom = Twice()(product[0])
        inside = wb.cached(np.sin)(custom)
        _sign, size = np.linalg.slogdet(w)
        loss = inside.sum() + size + np.std(product)
    loss.backward()
    costs = {node.name: cost_of(node) for node in tape.nodes}

    assert [costs[name].nbytes for name in ("w", "turned", "buffer", "product")] == [
        *(80_000, 0, 800, 2400)
    ]
    for name in ("buffer", "product", "inside", "size", "loss"):
        assert costs[name].forward > 0 < costs[name].backward
    assert costs["unused"].backward is costs["w"].forward is costs["custom"].forward is None
    assert calls == ["forward", "backward"]
