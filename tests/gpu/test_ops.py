"""Every op on the device: NumPy's values, and the derivatives that the CPU's tests have checked."""

import numpy as np
import pytest
from numeric import plain, results_of, scalar_loss
from op_cases import CASES

import workbench as wb

pytestmark = [
    pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning"),
    pytest.mark.filterwarnings("error::workbench.NotCachedWarning"),
]
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9, "complex128": 1e-9}
# CuPy has no complex forms of the first, and none at all of the second.
REAL_ONLY = [f"special.{name}" for name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr")]
MISSING = [f"special.{name}" for name in ("jv", "yv", "iv", "kv", "ive")]
# A GPU's draws are not the CPU's. tests/test_nn.py checks dropout on each device.
COMPARABLE = [case for case in CASES if "dropped" not in case.name]


def assert_same(found, expected, dtype, device):
    tolerance = TOLERANCE[np.dtype(dtype).name]
    for ours, theirs in zip(results_of(found), results_of(expected), strict=True):
        assert not isinstance(ours, wb.Array) or ours.device == device
        np.testing.assert_allclose(
            plain(ours), plain(theirs), rtol=tolerance, atol=tolerance, strict=True
        )


def value_and_gradients(function, inputs, device):
    variables = [wb.variable(x, device=device) for x in inputs]
    with wb.record():
        value = function(*variables)
        loss = scalar_loss(lambda: value)()
    return value, wb.gradients(loss, variables)


def second_derivatives(function, inputs, device):
    arrays = [wb.array(x, device=device) for x in inputs]
    return wb.hvp(lambda xs: scalar_loss(function)(*xs))(arrays, arrays)


@pytest.mark.parametrize("case", COMPARABLE, ids=lambda case: case.name)
def test_op(case, gpu):
    for dtype in case.dtypes:
        inputs = case.inputs(dtype)
        if case.name in MISSING or (case.name in REAL_ONLY and dtype is np.complex128):
            with pytest.raises(wb.UnsupportedError, match=r'cannot run on a GPU.*x\.to\("cpu"\)'):
                value_and_gradients(case.function, inputs, gpu)
            if case.name in MISSING:
                return
            continue
        value, gradients = value_and_gradients(case.function, inputs, gpu)
        assert_same(value, case.function(*case.inputs(dtype)), dtype, gpu)
        if dtype in (np.float64, np.complex128):
            expected = value_and_gradients(case.function, inputs, "cpu")
            assert_same(gradients, expected[1], dtype, gpu)
    inputs = case.inputs(np.float64)
    second = [second_derivatives(case.function, inputs, device) for device in (gpu, "cpu")]
    assert_same(*second, np.float64, gpu)

    cached = wb.cached(case.function)
    for _ in range(2):
        found = value_and_gradients(cached, inputs, gpu)
    assert_same(found, value_and_gradients(case.function, inputs, "cpu"), np.float64, gpu)
