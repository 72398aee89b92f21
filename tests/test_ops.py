"""Every op against NumPy for values and dtypes, and against finite differences for derivatives."""

import numpy as np
import pytest
from numeric import numeric_gradients, plain, results_of, scalar_loss, slope
from op_cases import CASES

import workbench as wb
from workbench.core import protocols
from workbench.core.op import OPS
from workbench.core.recording import Recording

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-10, "complex128": 1e-10}
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def exact_dtypes(case):
    return [dtype for dtype in case.dtypes if dtype in (np.float64, np.complex128)]


@each_case
def test_values_and_dtypes(case):
    for dtype in case.dtypes:
        expected = results_of(case.function(*case.inputs(dtype)))
        variables = [wb.variable(x) for x in case.inputs(dtype)]
        with wb.record() as tape:
            recorded = results_of(case.function(*[+x if x.ndim else x for x in variables]))
        constant = results_of(case.function(*map(wb.array, case.inputs(dtype))))
        tolerance = TOLERANCE[np.dtype(dtype).name]
        for found in (recorded, constant):
            for ours, numpys in zip(found, expected, strict=True):
                np.testing.assert_allclose(
                    plain(ours), numpys, rtol=tolerance, atol=tolerance, strict=True
                )

        heads = [each for each in recorded if isinstance(each, wb.Array) and each._node]
        for x, gradient in zip(variables, wb.gradients(heads, variables), strict=True):
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for node in tape.nodes:
            assert node.value.shape == node.shape
            assert node.source.file.endswith(".py")
            assert all(each.formula.startswith("∂L/∂") for each in node.derivatives())
            assert isinstance(node.detail, str)


@each_case
def test_first_derivatives(case, monkeypatch):
    # Even for these small arrays, keep nothing but what the rules say that they read.
    monkeypatch.setattr("workbench.core.recording._TRIM_FROM_BYTES", -1)
    loss = scalar_loss(case.function)
    for dtype in exact_dtypes(case):
        inputs = case.inputs(dtype)
        expected = numeric_gradients(loss, inputs)
        together = wb.grad(loss, tuple(range(len(inputs))))(*inputs)
        for position, gradient in enumerate(expected):
            np.testing.assert_allclose(together[position], gradient, rtol=1e-6, atol=1e-7)
            if len(inputs) > 1:
                alone = wb.grad(loss, position)(*map(wb.array, inputs))
                np.testing.assert_allclose(alone.numpy(), gradient, rtol=1e-6, atol=1e-7)


@each_case
def test_second_derivatives(case, monkeypatch):
    monkeypatch.setattr("workbench.core.recording._TRIM_FROM_BYTES", -1)
    loss = scalar_loss(case.function)
    for dtype in exact_dtypes(case):
        inputs = case.inputs(dtype)
        directions = [np.asarray(np.cos(7 * x)) / (1 + np.abs(np.cos(7 * x))) for x in inputs]
        found = wb.hvp(lambda xs: loss(*xs))(inputs, directions)
        gradient = wb.grad(lambda xs: loss(*xs))
        for position, product in enumerate(found):
            expected = slope(lambda *xs, f=gradient, at=position: f(xs)[at], inputs, directions)
            np.testing.assert_allclose(product, expected, rtol=1e-5, atol=1e-6)


def test_every_op_and_function_has_a_case(monkeypatch):
    for declare in protocols.LATE_UFUNCS:
        declare()
    used = set()
    add = Recording.add

    def noting_op(self, op, *rest):
        used.add(op.name)
        return add(self, op, *rest)

    def noting_function(self, function, *rest):
        used.add(function)
        return protocols.array_function(self, function, *rest)

    def noting_ufunc(self, ufunc, method, *inputs, **options):
        used.update({ufunc.__name__, ufunc, (ufunc, method)})
        return protocols.array_ufunc(self, ufunc, method, *inputs, **options)

    monkeypatch.setattr(Recording, "add", noting_op)
    monkeypatch.setattr(wb.Array, "__array_function__", noting_function)
    monkeypatch.setattr(wb.Array, "__array_ufunc__", noting_ufunc)
    for case in CASES:
        inputs = case.inputs(case.dtypes[-1]), case.inputs(np.float64)
        for each in inputs:
            wb.hvp(lambda xs, case=case: scalar_loss(case.function)(*xs))(each, each)
    # Moving between devices needs two of them, and is tested with the devices.
    declared = {*OPS, *protocols.FUNCTIONS, *protocols.UFUNCS} - {"to"}
    assert declared - used == set()
