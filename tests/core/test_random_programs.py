import numpy as np
from hypothesis import given, settings
from numeric import numeric_gradients, scalar_loss, slope
from numpy.testing import assert_allclose
from random_programs import START, programs, run

import workbench as wb


@settings(max_examples=300)
@given(programs)
def test_values_and_gradients_match_plain_numpy(program):
    expected = run(program, START)
    loss = scalar_loss(lambda x: run(program, x))
    (gradient,) = numeric_gradients(loss, [START])

    x = wb.variable(START)
    with wb.record() as tape:
        recorded = run(program, x)
        scalar_loss(lambda: recorded)().backward()
    for found in (recorded, run(program, x), run(program, wb.array(START))):
        for ours, numpys in zip(found, expected, strict=True):
            assert_allclose(ours.numpy(), numpys, atol=1e-12, strict=True)

    stepper = wb.Stepper(tape.heads)
    stepper.run()
    for found in (x.grad, wb.grad(loss)(START), stepper.grad(x)):
        assert_allclose(found, gradient, rtol=1e-5, atol=1e-6)
    for node in tape.nodes:
        if node.grad is not None:
            assert_allclose(stepper.grad(node), node.grad, atol=1e-12)


@settings(max_examples=100)
@given(programs)
def test_second_derivatives_match_finite_differences(program):
    loss = scalar_loss(lambda x: run(program, x))
    direction = np.cos(5 * START)
    expected = slope(wb.grad(loss), [START], [direction])
    assert_allclose(wb.hvp(loss)(START, direction), expected, rtol=1e-5, atol=1e-6)
