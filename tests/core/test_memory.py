import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb

MB = 1 << 20


@pytest.fixture
def allocated():
    """Bytes allocated now and at the peak. With the collector off, a cycle counts as a leak."""
    assert wb.trace(np.sin, 1.0).nodes  # imports what is loaded on first use
    gc.collect()
    gc.disable()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()
    gc.enable()


def megabyte():
    return wb.variable(np.ones(MB // 8))


def test_without_a_held_tape_only_what_backward_reads_is_kept(allocated):
    x = megabyte()
    with wb.record():
        y = x
        for _ in range(20):
            y = (y + 1) * 0.5
        loss = np.tanh(y).sum()
    assert allocated()[1] < 5 * MB
    loss.backward()
    assert_allclose(x.grad[0], (1 - np.tanh(1) ** 2) * 0.5**20)


@pytest.mark.parametrize("held", [False, True])
def test_kept_losses_hold_no_graph(allocated, held):
    x, losses = megabyte(), []
    for _ in range(20):
        tape = wb.record() if held else None
        with tape or wb.record():
            loss = np.sin(np.exp(x)).sum()
        loss.backward()
        losses.append(loss)
    del tape
    assert allocated()[0] < 2.5 * MB


def test_a_dropped_tape_keeps_a_pending_backward():
    x = wb.variable(2.0)
    with wb.record() as tape:
        y = np.exp(x) * x
    gone = weakref.ref(tape)
    assert tape.nodes
    wb.Stepper(y).run()
    del tape
    assert gone() is None
    y.backward()
    assert_allclose(x.grad, 3 * np.exp(2))
    with pytest.raises(wb.GraphError, match="hold the tape"):
        y.backward()
    with pytest.raises(wb.GraphError, match="as tape"):
        wb.Stepper(y)


def test_kept_tapes_share_the_budget(allocated, memory_limit):
    memory_limit(20 * MB)
    x, tapes = megabyte(), []
    for _ in range(100):
        with wb.record() as tape:
            loss = np.sin(x * np.random.default_rng(len(tapes)).random(x.shape)).sum()
        loss.backward()
        tapes.append(tape)
    assert allocated()[0] < 23 * MB
    assert sum(tape.notice is None for tape in tapes) >= 2
    assert "released" in tapes[0].notice
    assert tapes[0]["loss"].value is None
    assert tapes[-1].notice is None
    assert tapes[-1]["loss"].value == loss.item()


def test_a_training_loop_under_one_tape_stays_within_the_budget(allocated, memory_limit):
    memory_limit(MB)
    w = wb.variable(np.ones(50))
    with wb.record() as tape:
        for _ in range(3000):
            loss = np.sum(np.tanh(w) ** 2)
            loss.backward()
            w -= 0.001 * w.grad
    assert allocated()[0] < 1.1 * MB
    assert tape.nbytes <= MB
    assert tape["loss"].value == loss.item()


def test_the_budget_never_drops_what_backward_needs(memory_limit):
    memory_limit(0)
    x = wb.variable(np.full(3, 0.5))
    with wb.record() as tape:
        buffer = wb.array(np.zeros((2, 3)))
        buffer[0] = np.exp(x)
        buffer[1] = buffer[0] * x
    buffer.backward()
    assert_allclose(x.grad, np.full(3, 2.5 * np.exp(0.5)))
    assert tape.nbytes == 0


def test_free(allocated):
    x = megabyte()
    with wb.record() as tape:
        loss = (x + 1 + 2).sum()
    assert 3 * MB < tape.nbytes < 3.1 * MB
    tape.free()
    assert allocated()[0] < 1.1 * MB
    assert tape.nbytes == 0
    loss.backward()
    assert x.grad[0] == 1


def test_an_unchanged_operand_shares_its_snapshot(allocated):
    matrix, h = np.eye(400), wb.variable(np.ones(400))
    with wb.record() as tape:
        for _ in range(50):
            h = matrix @ h + matrix.T @ h
    assert tape.nbytes < 2 * matrix.nbytes
    assert allocated()[1] < 3 * matrix.nbytes


@pytest.mark.parametrize("held", [False, True])
def test_filling_a_buffer_costs_only_the_rows(allocated, held):
    x = wb.variable(np.full(1024, 1.0))
    tape = wb.record() if held else None
    with tape or wb.record():
        rows = wb.array(np.zeros((128, 1024)))  # a megabyte
        rows[0] = x
        for t in range(1, len(rows)):
            rows[t] = rows[t - 1] * x
            rows[t] += 0
        loss = rows.sum()
    loss.backward()
    assert allocated()[1] < 25 * MB
    assert_array_equal(x.grad, np.full(1024, 128 * 129 / 2))
    if held:
        second = [node for node in tape.nodes if node.op == "setitem"][1]
        assert_array_equal(second.value[:3, 0], [1, 1, 0])
        assert_array_equal(second.grad[:3, 0], [1, 127, 0])


def test_stepping_back_through_more_than_fits(memory_limit):
    x = wb.variable(np.ones(1000))
    with wb.record() as tape:
        y = x
        for _ in range(20):
            y = y * 2
    memory_limit(tape.nbytes * 2)
    stepper = wb.Stepper(y)
    stepper.run()
    assert [step.flows[0].total[0] for step in stepper.history] == [2.0**n for n in range(1, 21)]


def test_a_bad_limit():
    with pytest.raises(ValueError, match="number of bytes"):
        wb.set_memory_limit("2 GB")
