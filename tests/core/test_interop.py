import copy
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb


def test_array_copies_what_it_is_given():
    source = np.arange(4, dtype=np.float32)
    made = [wb.array(source), wb.variable(source), wb.array(pd.Series(source, copy=False))]
    source[:] = 9
    for each in made:
        assert_array_equal(each.numpy(), np.arange(4, dtype=np.float32), strict=True)
    assert wb.variable([True, 2]).dtype == np.float64
    assert wb.array(pd.DataFrame({"a": [1, 2], "b": [0.5, 1]})).shape == (2, 2)


def test_a_list_of_tracked_arrays_stays_tracked():
    x = wb.variable(3.0)
    with wb.record():
        y = wb.array([[x, 1], [2, x * x]])
    y.backward()
    assert_array_equal(y, [[3, 1], [2, 9]])
    assert x.grad == 7


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_both_ways():
    assert_array_equal(np.from_dlpack(wb.array(OnlyDLPack(np.arange(3.0)))), [0, 1, 2])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_variable_is_a_new_variable(clone):
    w = wb.variable([1.0, 2.0], grad_req="add")
    with wb.record():
        (w * 2).backward()
    twin = clone(w)
    with wb.record() as tape:
        (twin * 3).backward()
    twin += 1
    assert_array_equal([w, w.grad, twin, twin.grad], [[1, 2], [2, 2], [2, 3], [5, 5]])
    assert tape.nodes[0].name == "w"
    for constant in (w.detach(), w.detach()[::-1], w.sum()):
        assert_array_equal(clone(constant), constant, strict=True)


def test_a_copy_while_recording_keeps_the_gradient():
    x = wb.variable(2.0)
    with wb.record():
        y = copy.deepcopy({"x": x})["x"] * copy.copy(x * 1)
        with pytest.raises(wb.ConversionError, match="detach"):
            pickle.dumps(y)
    y.backward()
    assert x.grad == 4


def test_errors_pickle():
    error = wb.GraphError("message")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_matplotlib_and_pandas():
    x = wb.variable(np.arange(6.0).reshape(3, 2))
    axes = Figure().subplots()
    (line,) = axes.plot(x[:, 0], np.sqrt(x[:, 1] ** 2))
    assert_array_equal(line.get_xydata(), np.arange(6).reshape(3, 2))
    (line,) = axes.plot([row.sum() for row in x])
    assert_array_equal(line.get_ydata(), [1, 5, 9])
    assert_array_equal(axes.imshow(x).get_array(), x.numpy())
    assert axes.hist(x.ravel(), bins=2)[0].tolist() == [3, 3]
    assert len(axes.scatter(x[:, 0], x[:, 1], c=x[:, 0]).get_offsets()) == 3
    axes.figure.draw_without_rendering()
    assert pd.DataFrame(x).sum().tolist() == [6, 9]
    assert pd.DataFrame({"a": x[:, 0]})["a"].mean() == pd.Series(x[:, 0]).mean() == 2


def test_scipy_minimize():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    both, start = wb.value_and_grad(rosenbrock), np.zeros(4)
    for options in ({}, {"method": "trust-ncg", "hessp": wb.hvp(rosenbrock)}):
        assert_allclose(scipy.optimize.minimize(both, start, jac=True, **options).x, 1, atol=1e-3)
    assert_allclose(wb.hessian(rosenbrock)(start + 2), scipy.optimize.rosen_hess(start + 2))


def test_csr():
    matrix = scipy.sparse.csr_array([[0.0, 2.0], [3.0, 0.0]])
    constant, x = wb.array(matrix), wb.variable([1.0, 1.0])
    with wb.record():
        y = constant @ x + x @ matrix + constant.T @ x
    matrix.data[:] = 0
    y.backward()
    assert (constant.storage, x.storage) == ("csr", "dense")
    assert_array_equal(x.grad, [7, 8])
    assert_array_equal(np.ones(2) @ pickle.loads(pickle.dumps(constant)), [3, 2])
    with pytest.raises(wb.UnsupportedError, match="toarray"):
        constant + x
    with pytest.raises(wb.ShapeError, match=r"\(2, 2\) and \(3,\)"):
        constant @ np.ones(3)


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "csc_array", "coo_array", "dia_array"])
def test_scipys_own_matrix_on_the_left(kind):
    matrix = getattr(scipy.sparse, kind)(np.array([[1.0, 2, 0], [0, 3, 4]]))
    gradient = wb.grad(lambda x: np.sum(matrix @ x))
    for f in (gradient, *[wb.cached(gradient)] * 3):
        assert_array_equal(f(np.ones(3)), [1, 5, 4])
    # For a csr_matrix this is a matrix product, and must not become an elementwise one.
    with pytest.raises(wb.ConversionError, match="sparse @ x"):
        wb.grad(lambda x: np.sum(matrix * x))(np.ones(3))
    with pytest.raises(wb.UnsupportedError, match="either side of `@`"):
        wb.array(np.ones(3)) * matrix


@pytest.mark.parametrize(
    ("call", "numpy", "advice"),
    [
        ("scipy.linalg.cho_factor(x)", np, "as scipy does here.*np.linalg.solve for cho_solve"),
        ("pd.DataFrame(x)", np, "as pandas does here.*wb.Function"),
        ("np.array([x, x])", np, "To keep it, use `from workbench import numpy as np`"),
        ("np.ma.array(x)", wb.numpy, "this function is not supported"),
    ],
)
def test_the_way_out_suits_whoever_converts(call, numpy, advice):
    f = eval(f"lambda x: {call}", {"np": numpy, "pd": pd, "scipy": scipy})
    with pytest.raises(wb.ConversionError, match=advice):
        wb.grad(f)(np.eye(2))


def test_threads_record_independently():
    shared, together = wb.variable(2.0), threading.Barrier(4, timeout=20)

    def work(count):
        assert not wb.is_recording()
        with wb.record(train_mode=count % 2) as tape:
            y = shared
            for _ in range(count):
                y = y * shared
            together.wait()
            assert wb.is_training() == count % 2
        return len(tape.nodes), wb.gradients(y, shared)[0].item()

    with wb.record(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(1, 5)))
    assert results == [(count + 1, (count + 1) * 2.0**count) for count in range(1, 5)]


def test_importing_loads_nothing_heavy():
    code = "import sys, workbench; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"IPython", "anywidget", "graphviz", "scipy", "cupy", "torch"} & set(loaded)
