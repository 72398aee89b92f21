import math
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from traps import TRAPS

import workbench as wb
from workbench.core.interrupts import restore_modes_after_interrupted_cells
from workbench.core.memory import Log
from workbench.core.op import Op

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TRAPS)
def test_trap(name, dtype):
    f, start, expected = TRAPS[name]
    start = np.array(start, dtype)
    x = wb.variable(start)
    with wb.record() as tape:  # noqa: F841  (held)
        y = f(x)
    assert_allclose(y.numpy(), f(start.copy()), rtol=1e-6, strict=True)
    y.backward()
    stepper = wb.Stepper(y)
    stepper.run()
    (recorded,) = wb.gradients(y, x, create_graph=True)
    for found in (x.grad, stepper.grad(x), recorded, wb.grad(lambda x: f(x).sum())(start)):
        assert_allclose(found, np.array(expected, dtype), rtol=1e-6, strict=True)


def test_an_unselected_branch_has_no_second_derivative_either():
    hessian = wb.hessian(lambda x: np.where(x > 0, np.sqrt(x), x**2).sum())(np.array([-1.0, 4.0]))
    assert_allclose(hessian, [[2, 0], [0, -1 / 32]])


def test_one_infinite_derivative_does_not_spoil_a_jacobian():
    assert_array_equal(wb.jacobian(np.sqrt)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("held", [False, True])
def test_a_plain_operand_that_changes_between_uses(size, held):
    x, c = wb.variable(np.ones(size)), np.full(size, 3.0)
    tape = wb.record()
    with tape if held else wb.record():
        y = x * c
        c[-1] = 4
        y = y + c * x
    c[:] = 0
    y.backward()
    assert_array_equal(x.grad[-2:], [6, 7])


def test_a_ufunc_with_no_rule_cannot_overwrite_a_recorded_value():
    x, c = wb.variable([1, 1]), wb.array([3.0, 4.0])
    with wb.record():
        y = x * c
    np.negative.at(c, [0])
    y.backward()
    assert_array_equal([c, x.grad], [[-3, 4], [3, 4]])


def test_a_write_through_a_view_of_a_zero_dimensional_array():
    x, y = wb.variable([1, 2]), wb.array(0.0)
    with wb.record():
        y[None][[0, 0]] = x
    y.backward()
    assert_array_equal([y, *x.grad], [2, 0, 1])


def test_writes_through_the_parts_of_a_complex_array():
    def f(x):
        z = x * (1 + 2j)
        z.real[0] = x[1] ** 2
        z.imag *= 3
        return z

    start = np.array([1.0, 2.0])
    assert_array_equal(f(wb.array(start)), f(start))
    assert_array_equal(wb.grad(lambda x: (f(x).real + f(x).imag).sum())(start), [6, 11])


def test_a_float16_gradient_with_many_terms():
    rows = np.zeros((5000, 2), np.float16)
    gradient = wb.grad(lambda b: (rows + b).mean(0).sum())(np.ones(2, np.float16))
    assert_allclose(gradient, np.ones(2, np.float16), rtol=0.01, strict=True)


def test_clipping_integers_by_one_bound():
    assert_array_equal(wb.array([0, 2]).clip(1), [1, 2])


def test_out_by_position():
    x, out = wb.array([[1.0, 3.0]]), wb.array([0.0])
    assert np.var(x, 1, None, out, 1) is out
    assert out == 2


def test_a_variable_written_after_the_recording():
    x = wb.variable([1, 2])
    with wb.record():
        y = x * x
    x += 10
    x[0] = 0
    y.backward()
    assert_array_equal(x.grad, [2, 4])
    assert_array_equal(x, [0, 12])


def test_a_scalar_variable_updates_in_place():
    x = alias = wb.variable(1.0)
    x += 2
    assert x is alias
    assert alias.item() == 3


def test_views_of_a_variable_follow_it_and_write_to_it():
    w = wb.variable([[1, 2], [3, 4]])
    with wb.record():
        column = w.T[0]
    for row in w:
        row *= 2
    with wb.record():
        y = column * column
    y.backward()
    assert_array_equal(w.grad, [[4, 0], [12, 0]])


def test_a_view_taken_before_its_buffer_was_tracked():
    x, buffer = wb.variable(3.0), wb.array(np.zeros(2))
    view = buffer[:1]
    with wb.record():
        buffer[0] = x * x
    view.backward()
    assert x.grad == 6


def test_a_write_under_pause_leaves_other_entries_their_history():
    x = wb.variable([1, 2])
    with wb.record():
        y = x * 3
        with wb.pause():
            y[0] = x[1]
    y.backward()
    assert_array_equal(y, [2, 6])
    assert_array_equal(x.grad, [0, 3])


def test_lost_history():
    w = wb.variable(np.eye(2))
    h = w @ np.ones(2)
    for use in (lambda: h * w, lambda: np.exp(h), lambda: h[0], lambda: np.stack([h]), h.tolist):
        with wb.record(), pytest.raises(wb.GraphError, match=r"(?s)`h`.*h = w @ np.*detach"):
            use()
    with wb.record():
        loss = (w * h.detach()).sum() * (h > 0).sum()
    loss.backward()
    w = w - 0.1 * w.grad
    with pytest.raises(wb.GraphError, match="W -= "):
        _ = w.grad
    with pytest.raises(wb.GraphError, match=r"wb\.record"):
        w.sum().backward()


def write_into_plain(x):
    np.zeros(2)[0] = x[0]


def add_into_plain(x):
    total = np.zeros(2)
    total += x


ESCAPES = [
    np.asarray,
    lambda x: np.array([x[0], x[1]]),
    lambda x: np.ones(2).dot(x),
    lambda x: np.sum([x, x]),
    lambda x: math.sin(x[0]),
    lambda x: "%f" % x[0],  # noqa: UP031
    lambda x: complex(x[0]),
    lambda x: x.tolist(),
    lambda x: np.exp(x, out=np.zeros(2)),
    lambda x: np.sum(x, out=np.zeros(())),
    lambda x: np.from_dlpack(x),
    write_into_plain,
    add_into_plain,
]


@pytest.mark.parametrize("escape", ESCAPES)
def test_escapes_raise_while_recording_and_work_outside(escape):
    x = wb.variable([1.0, 2.0])
    with wb.record(), pytest.raises((wb.ConversionError, ValueError)) as caught:
        escape(x * 2)
    ours = caught.value.__cause__ or caught.value
    assert isinstance(ours, wb.ConversionError)
    assert "test_traps.py, line" in str(ours)
    escape(x * 2)


def test_what_is_no_escape():
    x = wb.variable([1.5, -2.0])
    with wb.record():
        y = x[0] * 1
        assert bool(y)
        assert f"{y:.2f} {y} {y!r}" == "1.50 1.5 wb.array(1.5)"
        assert np.asarray(x > 0).tolist() == [True, False]
        assert {0: "first"}[np.argmax(x)] == ["first"][np.argmax(x)]
        assert np.allclose(x, [1.5, -2])
        assert (y.item(), int(y)) == (1.5, 1)


def test_an_unsupported_function_says_what_to_do():
    x = wb.variable([1.0, -3.0, 2.0])
    with wb.record(), pytest.raises(wb.UnsupportedError, match=r"np\.roots.*detach"):
        np.roots(x)
    assert_allclose(np.roots(x), [2, 1])


def test_no_exit_gives_writable_access():
    x = wb.variable([1.0, 2.0])
    with wb.record() as tape:
        y = np.exp(x)
    for exported in (y.numpy(), np.asarray(y), tape["y"].value):
        with pytest.raises(ValueError, match="WRITEABLE"):
            exported.flags.writeable = True
    for copy in (y.detach(), np.array(y), np.from_dlpack(y)):
        copy[...] = 0
    y.backward()
    assert_allclose(x.grad, np.exp([1, 2]))


@pytest.mark.parametrize(("grad_req", "expected"), [("write", 3), ("add", 6)])
def test_backward_twice_on_a_held_tape(grad_req, expected):
    x = wb.variable(1.0, grad_req=grad_req)
    with wb.record() as tape:
        z = x + 1
        y = 3 * z
    y.backward()
    y.backward()
    assert x.grad == expected
    assert z.grad == tape["z"].grad == 3


def test_repeated_heads():
    x = wb.variable(1.0)
    with wb.record():
        y = x * 1
    wb.backward([y, y], [1, 10])
    assert x.grad == 11


def test_gradients_do_not_share_memory():
    a, b = wb.variable([1.0]), wb.variable([1.0])
    head = np.ones(1)
    with wb.record():
        y = a + b
    y.backward(head)
    a.grad *= 5
    a.grad[0] += 1
    head[0] = 9
    assert (a.grad.item(), b.grad.item()) == (6, 1)


def test_depth():
    x = wb.variable(0.0)
    with wb.record():
        y = x
        for _ in range(1_000_000):
            y = y + 1
    y.backward(retain_graph=True)
    del y
    assert x.grad == 1


def test_an_interrupt_restores_the_modes():
    with (
        pytest.raises(KeyboardInterrupt),
        wb.record(),
        wb.pause(),
        wb.train_mode(),
        wb.record(train_mode=False),
    ):
        wb.grad(lambda x: np.sum(x, axis=Interrupting()))(np.ones(2))
    assert (wb.is_recording(), wb.is_training()) == (False, False)


def test_an_interrupt_while_a_tape_is_being_dropped_still_arrives(monkeypatch):
    x = wb.variable(1.0)
    with wb.record() as tape:
        y = x * 2
    interrupts, release = [KeyboardInterrupt], Log.release

    def interrupted(log):
        if interrupts:
            raise interrupts.pop()
        release(log)

    monkeypatch.setattr(Log, "release", interrupted)
    with pytest.raises(KeyboardInterrupt):
        del tape
        for _ in range(1000):
            time.sleep(0.005)
    y.backward()
    assert (x.grad, y.grad) == (2, None)


def test_a_cell_whose_exit_was_skipped_by_an_interrupt():
    shells = pytest.importorskip("IPython.core.interactiveshell")
    shell = shells.InteractiveShell.instance()
    try:
        restore_modes_after_interrupted_cells()
        shell.run_cell("import workbench as wb\nwb.record().start()\nraise KeyboardInterrupt")
        assert not wb.is_recording()
    finally:
        shells.InteractiveShell.clear_instance()


class Interrupting:
    def __index__(self):
        raise KeyboardInterrupt


def test_an_interrupted_backward_changes_no_gradient():
    interrupts = [KeyboardInterrupt()]

    def rule(g, _out, _x):
        if interrupts:
            raise interrupts.pop()
        return g

    x, w = wb.variable(2.0), wb.variable(3.0, grad_req="add")
    with wb.record() as tape:
        y = Op("only once", np.positive, rule, listed=False)(x) * w
    with pytest.raises(KeyboardInterrupt):
        y.backward()
    assert x.grad is w.grad is tape["y"].grad is None
    y.backward()
    assert (x.grad, w.grad) == (3, 2)


def test_bad_input():
    x = wb.variable(np.ones(2))
    line = f"line {sys._getframe().f_lineno + 2}"
    with pytest.raises(ValueError, match=rf"(?s)add: \(2,\) and \(3,\).*reshape.*{line}"):
        x + np.ones(3)
    with pytest.raises(ValueError, match=r"matmul: \(2,\) and \(3, 2\).*Transpose"):
        x @ np.ones((3, 2))
    with pytest.raises(ValueError, match=r"head gradient has shape \(3,\)"), wb.record():
        (x * 2).backward(np.ones(3))
    with pytest.raises(ValueError, match="in place"):
        x += np.ones((2, 2))
    with pytest.raises(TypeError, match="float or complex dtype"):
        wb.variable([1], dtype=int)
    with pytest.raises(ValueError, match="grad_req"):
        wb.variable(1.0, grad_req="sum")
    with pytest.raises(TypeError, match="Expected numbers"):
        wb.array(["a"])
    with pytest.raises(TypeError, match="MaskedArray"):
        x * np.ma.array([1, 2], mask=[True, False])
    with pytest.raises(wb.GraphError, match="constant"), wb.record():
        (x.detach() * 2).backward()
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(x, (2, 2))[0] = 1
    with pytest.raises(ValueError, match="Unknown device"):
        x.to("tpu")
    with pytest.raises(wb.DeviceError, match='device="cpu"'):
        wb.array(1.0, device="gpu:99")
    assert_array_equal(x, [1, 1])
