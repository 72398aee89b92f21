import numpy as np
import pytest
from control.test_opening import XS, by_hand, cell
from numpy.testing import assert_allclose

import workbench as wb
from workbench.core.errors import GraphError, ShapeError


def test_backpropagation_through_time_by_hand():
    W = wb.variable(np.arange(9.0).reshape(3, 3) / 9 - 0.4)
    expected, _grads, shares = by_hand(W.numpy())
    loop, hs = wb.LoopState(lambda x, h: [cell(W, h, x)]), [np.ones(3)]
    for i, x in enumerate(XS):
        hs += loop.forward(i, [x, hs[-1]])
    assert_allclose(hs[1:], expected)
    carried = 0
    for i in reversed(range(5)):
        loop.backward(i, [np.ones(3)])  # which the next line replaces
        _, carried = loop.backward(i, [2 * hs[i + 1] + carried])
        assert_allclose(loop.captured_grad(W, i), shares[i])
        assert_allclose(loop.captured_grad(W), sum(shares[i:]))
    assert W.grad is None and loop.op.cache_info().misses == 1


def test_several_outputs_and_integer_inputs():
    loop = wb.LoopState(lambda n, x: [n + 1, x, n * x * x])
    assert loop.forward(0, [3, wb.array(2.0)]) == [4, 2, 12]
    assert loop.backward(0, [None, 1.0, 10.0]) == [None, 121]
    assert loop.backward(0, [None, None, None]) == [None, 0]


def test_mistakes_name_the_step():
    loop = wb.LoopState(lambda x: [2 * x])
    loop.forward(0, [np.ones(2)])
    with pytest.raises(GraphError, match="Step 3 has not run"):
        loop.backward(3, [np.ones(2)])
    with pytest.raises(ShapeError, match=r"inputs\[0\] is float64\[3\] at step 1"):
        loop.forward(1, [np.ones(3)])
    with pytest.raises(ShapeError, match=r"output_grads\[0\]"):
        loop.backward(0, [np.ones(3)])
    with pytest.raises(ValueError, match="captured"):
        loop.captured_grad(wb.variable(1.0))
    loop.cleanup()
    with pytest.raises(GraphError, match="Step 0"):
        loop.backward(0, [np.ones(2)])
