"""`wb.monitor` and `register_op_hook`: which events fire, and what they hold."""

import gc
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse

import workbench as wb
from workbench.core import modes

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(autouse=True)
def nothing_stays_attached():
    yield
    assert modes.active_traces == []
    assert modes.state.monitor is None


def only(events, **fields):
    return [e for e in events if all(getattr(e, key) == each for key, each in fields.items())]


def layer(x):
    h = np.tanh(2 * x)
    return np.sum(h)


def test_forward_and_backward_match_the_hand_derivation():
    x, events = wb.variable(X), []
    with wb.monitor(events.append):
        with wb.record():
            loss = layer(x)
        loss.backward()
    ops = ["multiply", "tanh", "sum", "sum", "tanh", "multiply", "variable"]
    assert [e.op for e in events] == ops
    assert [e.phase for e in events] == ["forward"] * 3 + ["backward"] * 4
    assert [e.path for e in events[:3]] == ["layer/multiply", "layer/h", "layer/loss"]
    slope = 1 - np.tanh(2 * X) ** 2
    expected = [2 * X, np.tanh(2 * X), np.tanh(2 * X).sum(), 1, np.ones(3), slope, 2 * slope]
    for event, value in zip(events, expected, strict=True):
        np.testing.assert_allclose(event.value, value)
    assert events[1].source.text.strip() == "h = np.tanh(2 * x)"
    assert events[-1].name == "x"


def test_monitor_all_adds_inputs_and_their_shares():
    x, events = wb.variable(X), []
    with wb.monitor(events.append, monitor_all=True):
        with wb.record():
            y = x[1:] * x[:2]
        y.backward()
    inputs = only(events, op="multiply", role="input")
    assert [e.name for e in inputs] == ["y.input0", "y.input1"] * 2
    np.testing.assert_array_equal([e.value for e in inputs], [X[1:], X[:2], X[:2], X[1:]])
    shares = only(events, op="getitem", role="input", phase="backward")
    np.testing.assert_array_equal([e.value for e in shares], [[-1, 2, 0], [0, 0.5, -1]])


def test_a_discarded_branch_sends_no_nan():
    x, events = wb.variable(X), []
    with wb.monitor(events.append, True), np.errstate(invalid="ignore"):
        with wb.record():
            y = np.where(x > 0, np.sqrt(x), 0)
        y.backward()
    (share,) = only(events, op="sqrt", phase="backward", role="input")
    np.testing.assert_allclose(share.value, [0.5 / 0.5**0.5, 0, 0.5 / 2**0.5])


class Halves(wb.Function):
    def forward(self, x):
        return x / 2, x / 4

    def backward(self, a, b):
        return a / 2 + b / 4


def test_composed_and_custom_calls_fire_once():
    x, events = wb.variable(X), []
    with wb.monitor(events.append):
        np.var(x)
        with wb.record():
            half, quarter = Halves()(x)
            v = np.var(half + quarter)
        v.backward()
    assert [e.op for e in only(events, phase="forward")] == [
        "var",
        "Halves",
        "Halves",
        "add",
        "var",
    ]
    assert [e.name for e in only(events, op="Halves", phase="backward")] == ["quarter", "half"]
    assert len(only(events, op="var", phase="backward")) == 1


def test_sparse_matrices_and_dtypes_are_not_inputs():
    x, matrix, events = wb.variable(X), wb.array(scipy.sparse.csr_array(np.eye(3))), []
    with wb.monitor(events.append, monitor_all=True):
        np.sum(matrix @ x, dtype=np.float32)
    assert [e.value.shape for e in events] == [(3,), (3,), (3,), ()]


def test_names_are_stable_and_marks_count():
    x, steps = wb.variable(X), []
    with wb.monitor(lambda e: steps[-1].append((e.name, e.path, e.iteration))):
        for _ in range(3):
            steps.append([])
            with wb.record():
                y = wb.mark(np.exp(x), "direct") + x + x
                wb.mark(y, "later")
            y.backward()
    assert steps[0] == steps[1] == steps[2]
    names = [name for name, _path, _iteration in steps[0]]
    assert names[0] == "direct" and names[1].startswith("add@")
    assert names[2:] == ["y", "later", "later", names[1], "direct", "x"]


def cell(h, x):
    h = np.tanh(h + x)
    return h


def nested_for(h):
    for _ in range(2):
        for x in X:
            h = cell(h, x)
    return h


def python_while(h):
    count = 0
    while count < 3:
        h = cell(np.sin(h), 1.0)
        for x in X[:2]:
            h = cell(h, x)
        count += 1
    return h


def over_a_generator(h):
    for x in (each for each in X if each):
        h = cell(h, x)
    return h


def declared(h):
    def body(x, h):
        h = wb.while_loop(lambda i, h: i < 2, lambda i, h: (None, (i + 1, cell(h, x))), (0, h))[1][
            1
        ]
        return None, h

    return wb.foreach(body, X, h)[1]


LOOPS = {
    nested_for: list(np.ndindex(2, 3)),
    python_while: [each for i in range(3) for each in ((i,), (i, 0), (i, 1))],
    over_a_generator: [(0,), (1,), (2,)],
    declared: list(np.ndindex(3, 2)),
}


@pytest.mark.parametrize("function", LOOPS)
def test_iterations(function):
    def iterations(phase="forward"):
        return [e.iteration for e in only(events, op="tanh", phase=phase)]

    h, events = wb.variable(X), []
    with wb.monitor(events.append):
        function(h)
        assert iterations() == LOOPS[function]
        events.clear()
        with wb.record() as tape:
            y = function(h)
        y.backward()
    assert iterations() == iterations("backward")[::-1] == LOOPS[function]
    paths = [node.path for node in tape.nodes if node.op == "tanh"]
    assert [e.path for e in only(events, op="tanh", phase="forward")] == paths

    events.clear()
    cached = wb.cached(function)
    hook = cached.register_op_hook(events.append)
    np.testing.assert_allclose(cached(X), y.numpy())
    hook.remove()
    assert iterations() == LOOPS[function]


def test_kept_values_stay_valid_and_cannot_be_written():
    x, plain, events = wb.variable(X), np.ones(3), []
    with wb.monitor(events.append, monitor_all=True):
        with wb.record():
            buffer = x * plain
            buffer[0] = x[2]
            buffer[0] = x[1]
        buffer.backward(np.array([1.0, 2.0, 3.0]))
    plain[:] = 7
    x -= 1
    np.testing.assert_array_equal([e.value for e in events[:3]], [X, np.ones(3), X])
    writes = only(events, op="setitem", role="output")
    assert [e.value for e in writes] == [2, -1, 1, 0]
    with pytest.raises(ValueError, match="read-only"):
        events[2].value[0] = 0
    np.testing.assert_array_equal(x.grad.numpy(), [0, 3, 3])


def test_callbacks_raise_to_the_caller_and_their_own_ops_are_silent():
    x, ops = wb.variable(X), []

    def callback(event):
        np.exp(wb.array(event.value))
        ops.append(event.op)
        if event.phase == "backward":
            raise KeyError("mine")

    with wb.monitor(callback), pytest.raises(KeyError, match="mine"):
        with wb.record():
            y = np.sin(x)
        y.backward()
    assert ops == ["sin", "sin"]
    with pytest.raises(TypeError, match="function of one event"):
        wb.monitor("h")


def test_other_threads_and_steppers_are_not_heard():
    x, events = wb.variable(X), []
    with wb.record() as tape:
        loss = layer(x)
    with wb.monitor(events.append):
        thread = threading.Thread(target=np.exp, args=(x,))
        thread.start()
        thread.join()
        wb.Stepper(loss).run()
        assert events == []
        loss.backward()
    assert [e.name for e in events[:2]] == [tape["loss"].name, "h"]


def test_a_hook_hears_its_own_calls_forward_and_backward():
    @wb.cached
    def f(x):
        _unused = np.cos(x)
        return np.exp(x) + np.exp(x)

    x, first, second = wb.variable(X), [], []
    f(x)
    hooks = [f.register_op_hook(first.append), f.register_op_hook(second.append)]
    with wb.record():
        loss = np.sum(f(np.sin(x)))
    hooks[1].remove()
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()
    assert [e.op for e in second] == ["cos", "exp", "exp", "add"]
    assert [e.op for e in first] == ["cos", "exp", "exp", "add", "add", "exp", "exp"]
    np.testing.assert_allclose(x.grad.numpy(), 2 * np.exp(np.sin(X)) * np.cos(X))
    hooks[0].remove()
    f(x)
    assert len(first) == 7 and f.cache_info().hits == 1 and not modes.attached_hooks


def test_a_hooked_function_treats_plain_arguments_as_it_would_unhooked():
    @wb.cached
    def f(params, x):
        params["w"] -= x
        params["last"] = 1
        return params["w"] * 2

    events, w = [], np.ones(3)
    params = {"w": w}
    hook = f.register_op_hook(events.append)
    result = f(params, X)
    hook.remove()
    assert type(result) is np.ndarray and params["w"] is w and params["last"] == 1
    np.testing.assert_array_equal([w, result], [1 - X, 2 - 2 * X])
    assert [e.op for e in events] == ["subtract", "multiply"]


def test_kept_events_hold_no_graph():
    x, events = wb.variable(X), []
    with wb.monitor(lambda e: events.append(e) if e.op == "sum" else None), wb.record():
        y = np.exp(x)
        value, loss = weakref.ref(y._value), np.sum(y)
    del y, loss
    gc.collect()
    assert value() is None and len(events) == 1
