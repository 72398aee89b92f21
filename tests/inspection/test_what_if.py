"""A replay, or a graph made from a tape, gives what running the code again would give."""

import numpy as np
import pytest
from hypothesis import given, settings
from numeric import scalar_loss
from numpy.testing import assert_allclose, assert_array_equal
from op_cases import CASES
from random_programs import START, programs, run

import workbench as wb

OLD, NEW = np.array([1.0, -2.0, 3.0]), np.array([-1.5, 2.5, 0.5])


class Cube(wb.Function):
    def forward(self, x):
        self.slope = 3 * x**2
        return x**3

    def backward(self, dy):
        return self.slope * dy


def paused(x):
    with wb.pause():
        scale = np.exp(x[:2]).sum()
    return x * scale


def filled(x):
    buffer = wb.array(np.zeros((3, 3)))
    buffer[0] = 1
    for t in range(1, 3):
        buffer[t] = buffer[t - 1] * x[t] + (x > 0)
    return buffer


PROGRAMS = {
    "mask": lambda x: x * (x > 0) * (1.0 - (x[::-1] > 1).astype(float)[::-1]),
    "scalar masks": lambda x: x[0] * (x[0] > 0) + x[2] * 2 * (x[2] > 0) + np.where(x[1] < 0, x, 1),
    "argmax": lambda x: x[np.argmax(x)] * x[np.argsort(x)] * [1, 2, 3],
    "detach": lambda x: x * x.detach() - np.max(x.detach()),
    "pause": paused,
    "buffer": filled,
    "several results": lambda x: np.linalg.eigh(np.outer(x, x) + np.diag(x))[0] * [1, 2, 4],
    "custom": lambda x: Cube()(x * 2),
    "cached": lambda x: wb.cached(lambda x: (Cube()(x), x * (x > 0)))(x)[0] * x,
}


def recorded(f, value):
    x = wb.variable(value, name="x")
    with wb.record() as tape:
        loss = wb.mark(f(x).sum(), "loss")
    loss.backward()
    return tape, x, loss


def check_against_a_new_run(f, old, new):
    tape, x, loss = recorded(f, old)
    before = x.grad
    replayed, (expected, *_) = tape.replay({"x": new}), recorded(f, new)
    assert wb.compare(replayed, expected, rtol=1e-9, atol=1e-12) is None
    assert wb.compare(replayed.replay({"x": old}), tape, rtol=1e-9, atol=1e-12) is None
    assert [node.id for node in replayed.nodes] == [node.id for node in tape.nodes]
    assert x.grad is before
    assert_array_equal(x, old)

    value, gradient = wb.value_and_grad(wb.CachedOp(tape.graph([x], loss)))(new)
    assert_allclose(value, expected["loss"].value)
    assert_allclose(gradient, expected["x"].grad, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_constants_that_come_from_recorded_values(name):
    check_against_a_new_run(PROGRAMS[name], OLD, NEW)


@settings(max_examples=60)
@given(programs)
def test_random_programs(program):
    check_against_a_new_run(scalar_loss(lambda x: run(program, x)), START, np.cos(3 * START))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op(case):
    loss, old = scalar_loss(case.function), case.inputs(np.float64)
    new = [draw(np.random.default_rng(at), np.float64) for at, draw in enumerate(case.draws)]
    variables = [wb.variable(x) for x in old]
    with wb.record() as tape:
        head = wb.mark(loss(*variables) + sum(x.sum() for x in variables), "head")
    head.backward()
    try:
        replayed = tape.replay(dict(zip(variables, new, strict=True)))
    except wb.ShapeError as error:  # a boolean index selects another number of entries
        assert "would change" in str(error)
        return
    value, gradients = wb.value_and_grad(lambda xs: loss(*xs) + sum(x.sum() for x in xs))(new)
    assert_allclose(replayed["head"].value, value)
    for x, gradient in zip(variables, gradients, strict=True):
        assert_allclose(replayed.node_of(x).grad, gradient, atol=1e-10)


def test_replacing_an_intermediate_or_a_constant():
    w, data = wb.variable(2.0), wb.array([1.0, 2.0], name="data")
    with wb.record() as tape:
        h = w * data
        y = (h * w).sum()
    y.backward()
    by_h = tape.replay({"h": [5, 5]})
    assert (by_h["y"].value, by_h["w"].grad, by_h["h"].grad.tolist()) == (20, 10, [2, 2])
    by_data = tape.replay({"data": 0.5, "w": 3})
    assert (by_data["y"].value, by_data["w"].grad) == (9, 6)
    with pytest.raises(wb.ShapeError, match=r"`h` has shape \(2,\)"):
        tape.replay({"h": [1, 2, 3]})
    with pytest.raises(KeyError, match="nothing"):
        tape.replay({"nothing": 1})


def test_what_python_decided():
    def branching(x):
        return x * x if x[0] > 0 else -x

    tape, x, loss = recorded(branching, OLD)
    assert tape.replay({"x": 2 * OLD})["loss"].value == 56
    with pytest.raises(wb.GraphError, match=r"another branch.*if x\[0\] > 0"):
        tape.replay({"x": NEW})
    with pytest.raises(wb.GraphError, match=r"wb\.cond"):
        tape.graph(x, loss)
    with pytest.raises(wb.GraphError, match="left the graph"):
        recorded(lambda x: x * x[0].item(), OLD)[0].replay({"x": NEW})
    with pytest.raises(wb.ShapeError, match="getitem"):
        recorded(lambda x: x[x > 0], OLD)[0].replay({"x": -OLD})
    with tape:
        loss.item()  # after the last op, so nothing can depend on it
    assert tape.replay({"x": 2 * OLD})["loss"].value == 56


def test_a_graph_from_an_intermediate():
    w = wb.variable(2.0)
    with wb.record() as tape:
        h = np.exp(w)
        y = h * w
    graph = tape.graph([h], [y, h])
    assert [node.op for node in graph.nodes] == ["multiply"]
    assert wb.CachedOp(graph)(5.0) == [10, 5]


def test_cuts():
    tape = recorded(lambda x: x * x.detach() * np.argmax(x) * (x > 0), OLD)[0]
    assert [(cut.op, cut.inputs) for cut in tape.cuts] == [
        (op, [tape["x"]]) for op in ("detach", "argmax", "greater")
    ]


def test_compare():
    def tape_of(scale=2, last=np.sin, head=1.0):
        x = wb.variable([1.0, np.nan])
        with wb.record() as tape:
            h = x * scale
            y = last(h)[0]
        y.backward(head)
        return tape

    assert wb.compare(tape_of(), tape_of()) is None
    by_value = wb.compare(tape_of(), tape_of(scale=3, last=np.cos))
    assert (by_value.kind, by_value.node.name) == ("value", "h")
    assert "2.0 against 3.0 at [0]" in by_value.message
    assert wb.compare(tape_of(), tape_of(scale=2.001), rtol=0.01) is None
    by_op = wb.compare(tape_of(), tape_of(last=np.cos))
    assert (by_op.kind, [node.op for node in by_op.nodes]) == ("structure", ["sin", "cos"])
    by_gradient = wb.compare(tape_of(), tape_of(head=2.0))
    assert (by_gradient.kind, by_gradient.node.name) == ("gradient", "y")


def test_a_recorded_backward_whose_masks_would_change():
    slope = wb.grad(lambda x: np.maximum(x**3, 0).sum())
    tape = recorded(slope, OLD)[0]
    assert tape.replay({"x": 2 * OLD})["loss"].value == 3 * (2**2 + 6**2)
    with pytest.raises(wb.GraphError, match="left the graph"):
        tape.replay({"x": NEW})


def test_a_cached_result_with_no_gradient_is_not_left_stale():
    x = wb.variable([1.0, 3.0], name="x")
    with wb.record() as tape:
        doubled, best = wb.cached(lambda a: (2 * a, a.argmax()))(x)
        loss = wb.mark(doubled[best], "loss")
    assert tape.replay({"x": [1.0, 4.0]})["loss"].value == 8
    with pytest.raises(wb.GraphError, match="left the graph"):
        tape.replay({"x": [5.0, 4.0]})
    with pytest.raises(wb.GraphError, match="result with no gradient"):
        tape.graph([x], loss)
    assert wb.CachedOp(tape.graph([x], doubled))(np.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: wb.grad(lambda v: (v * v).sum())(x.detach()) * x,
        lambda x: (lambda c: wb.grad(lambda v: (v * c).sum())(OLD))(x.detach()) * x,
        lambda x: wb.variable(x.detach()) * x,
    ],
)
def test_values_that_a_replay_cannot_follow(f):
    with pytest.raises(wb.GraphError, match="left the graph"):
        recorded(f, OLD)[0].replay({"x": NEW})


def test_marked_constants():
    tape = recorded(lambda x: x * wb.mark(x > 0, "mask") * wb.mark(np.ones(3), "plain"), OLD)[0]
    assert_array_equal(tape.replay({"x": NEW})["mask"].value, NEW > 0)
    assert tape.replay({"mask": True})["loss"].value == OLD.sum()
    with pytest.raises(wb.GraphError, match="would change nothing"):
        tape.replay({"plain": 5})
