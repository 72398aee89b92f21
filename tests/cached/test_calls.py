import copy
import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import numpy as wnp
from workbench.cached.op import MOST_SIGNATURES

X = np.array([1.0, 2.0])


@wb.cached
def triple(x):
    return (x + x) + x


def test_results_are_the_callers_own():
    c = np.ones(2)
    f = wb.cached(lambda x: (x * 2 + x, x[:1] * 1, c, wnp.zeros(2), x * 3))
    for given in (lambda x: x, wb.array):
        results = []
        for scale in (1, 2, 3):
            x = scale * X
            results.append(f(given(x)))
            x[:] = 0
            results[-1][3][0] += 1
            results[-1][4][0] = 0
        for scale, found in enumerate(results, 1):
            assert [np.asarray(each).tolist() for each in found] == [
                *([3 * scale, 6 * scale], [scale], [1, 1], [1, 0], [0, 6 * scale])
            ]


def test_nested_arguments_and_results():
    @wb.cached
    def f(params, x, *, mode):
        return {"y": [params["w"] * x, None], "mode": mode, "same": params["w"]}

    for w in (wb.array(X), wb.array(2 * X)):
        result = f({"w": w}, 2.0, mode="fast")
        assert_array_equal(result["y"][0], 2 * w)
        assert (result["y"][1], result["mode"]) == (None, "fast")
        assert result["same"] is w


def test_a_call_is_one_node_that_opens():
    w = wb.variable(2.0)

    @wb.cached
    def f(x):
        inner = triple(x) * w
        return np.sin(inner)

    for x in (X, 2 * X, 3 * X):
        with wb.record() as tape:
            y = f(x)
        y.backward()
        assert [node.op for node in tape.nodes] == ["variable", "cached"]
        inside = tape["y"].open()
        assert_array_equal(inside["inner"].value, 6 * x)
        assert_allclose(inside["inner"].grad, np.cos(6 * x))
        assert_allclose([inside["w"].grad, w.grad], np.cos(6 * x) @ x * 3)
        assert "triple(x) * w" in inside["inner"].source.text


def test_inline_limit():
    x = wb.variable(X)
    for limit, ops in [(1, ["cached"]), (2, ["sin", "sum"])]:
        f = wb.cached(lambda x: np.sin(x).sum(), inline_limit=limit)
        for _ in range(2):
            with wb.record() as tape:
                f(x)
            assert [node.op for node in tape.nodes[1:]] == ops


def test_history_outside_a_recording():
    w = wb.variable(X)
    for _ in range(2):
        lost = triple(w)
        with wb.pause():
            constant = triple(w)
        with wb.record():
            assert float(constant[0]) == 3
            with pytest.raises(wb.GraphError, match="recording was off"):
                triple(lost)


def test_marks():
    def loss(x):
        return (wb.mark(x * x, "h") * 3).sum()

    f, both = wb.cached(loss), wb.cached(wb.value_and_grad(loss))
    for scale in (1, 2):
        x = scale * X
        both(x)
        with wb.record():
            y = f(wb.variable(x))
        x[:] = 0
        assert f.marks["h"].grad is None
        y.backward(2.0)
        assert_array_equal([f.marks["h"].value, both.marks["h"].value], [(scale * X) ** 2] * 2)
        assert_array_equal([f.marks["h"].grad, both.marks["h"].grad], [[6, 6], [3, 3]])


def test_several_calls_await_their_backward():
    f = wb.cached(lambda x: np.exp(x * 2) * x)
    for _ in range(2):
        variables = [wb.variable(np.full(3, value)) for value in (0.0, 0.5, 1.0)]
        with wb.record():
            results = [f(x) for x in variables]
        for x, y in zip(variables, results, strict=True):
            y.backward()
            assert_allclose(x.grad, np.exp(2 * x.numpy()) * (1 + 2 * x.numpy()))


def test_threads():
    w = wb.variable(np.linspace(0, 1, 5000))
    f = wb.cached(lambda x: np.tanh(np.sin(w * x) + 1).sum())

    def work(seed):
        x = np.full(5000, float(seed))
        with wb.record():
            y = f(x)
        return f(x), wb.gradients(y, w)[0]

    with ThreadPoolExecutor(4) as pool:
        for seed, (value, gradient) in enumerate(pool.map(work, range(40))):
            inner = np.tanh(np.sin(w.numpy() * seed) + 1)
            assert_allclose(value, inner.sum())
            assert_allclose(gradient, (1 - inner**2) * np.cos(w.numpy() * seed) * seed)


def training(style, grad_req):
    """A step function on new variables, and a function that reads all of its state."""
    params = wb.variables({"w": np.array([1.0, -1.0]), "unused": np.ones(1)})
    params["w"].grad_req = grad_req
    optimizer = (wb.optim.Adam if style == "adam" else wb.optim.SGD)(params, lr=0.1)

    def step(given, x, rate):
        w = given["w"]
        with wb.record():
            loss = np.sum((w * x - 1) ** 2)
        loss.backward()
        if style == "by hand":
            w.grad *= 0.5
            w -= rate * w.grad
        else:
            optimizer.step()
        return loss

    return params, step


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("style", ["by hand", "sgd", "adam"])
def test_a_whole_training_step(style, captured, grad_req):
    histories = []
    for wrap in (lambda f: f, wb.cached):
        params, step = training(style, grad_req)
        if captured or style != "by hand":
            run = wrap(lambda x, rate, step=step, params=params: step(params, x, rate))
            arguments = ()
        else:
            run, arguments = wrap(step), (params,)
        w = params["w"]
        histories.append([
            [float(run(*arguments, X + t, 0.1 / (t + 1))), *w.numpy(), *w.grad.numpy()]
            for t in range(6)
        ])  # fmt: skip
        with wb.record():
            (params["unused"] * 1).backward()
        histories[-1].append([0, *w.numpy(), *w.grad.numpy()])
    assert_allclose(*histories)
    assert run.cache_info().misses == (1 if grad_req == "write" else 2)


def test_an_update_alone():
    w = wb.variable(X)
    update = wb.cached(wb.optim.SGD(w, lr=0.5).step)
    for _ in range(3):
        with wb.record():
            (w * w / 2).backward()
        update()
    assert_array_equal(w, X / 8)
    assert update.cache_info().hits == 2
    with pytest.raises(wb.GraphError, match="new gradient"):
        update()


def test_writes_to_arguments_and_captured_arrays():
    total = wb.array([0.0, 0.0])

    @wb.cached
    def f(x):
        x *= 2
        total[::-1] += x

    for given in (X.copy(), X.copy(), wb.array(X), wb.array([1.0, 2.0, 3.0])[:2]):
        f(given)
        assert_array_equal(given, 2 * X)
    assert_array_equal(total, [16, 8])
    f(total)
    assert_array_equal(total, [48, 48])


def test_a_recorded_write_to_an_argument():
    @wb.cached
    def fill(buffer, x):
        buffer[0] = x * x

    for value in (2.0, 3.0):
        x, buffer = wb.variable(value), wb.array([0.0, 0.0])
        with wb.record():
            fill(buffer, x)
        buffer.backward()
        assert x.grad == 2 * value


def test_random_draws():
    def f(x):
        return wb.nn.dropout(x, 0.5) + wb.random.normal(size=50) - wb.random.normal(size=50)

    runs = []
    for g in (f, wb.cached(f)):
        wb.random.seed(0)
        runs.append([])
        for _ in range(3):
            x = wb.variable(np.ones(50))
            with wb.record() as tape:
                y = g(x)
            y.backward()
            runs[-1].append([y.numpy(), x.grad.numpy()])
    assert_allclose(*runs)
    assert_array_equal(tape["y"].open().nodes[-1].value, y)
    assert g.cache_info().hits == 2


CALLS = []


class Cube(wb.Function):
    def forward(self, x, label):
        CALLS.append(label)
        self.save_for_backward(x)
        return x**3, np.sign(x)

    def backward(self, dy, _unused):
        CALLS.append("backward")
        return 3 * self.saved_tensors[0] ** 2 * dy


class Centre(wb.Operator):
    def list_auxiliary_states(self):
        return ["mean"]

    def forward(self, in_data, out_data, aux):
        aux[0][...] = (aux[0] + in_data[0]) / 2
        out_data[0][...] = in_data[0] - aux[0]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = out_grad[0]


def test_custom_functions_run_exactly_once():
    def f(x):
        Cube()(x, "dead")
        return (Cube()(x, "a")[0] + Cube()(x, "a")[0]).sum()

    cached, whole = wb.cached(f), wb.cached(wb.grad(f))
    for x in (X, 2 * X, 3 * X):
        for gradient in (wb.grad(cached), whole):
            CALLS.clear()
            assert_array_equal(gradient(x), 6 * x**2)
            assert CALLS == ["dead", "a", "a", "backward", "backward"]
        assert_array_equal(wb.hessian(cached)(x), np.diag(12 * x))
    assert whole.cache_info().hits == 2


def test_an_operator_with_auxiliary_state():
    mean = wb.array([0.0, 0.0])
    f = wb.cached(lambda x: Centre()(x, mean).sum())
    for _ in range(3):
        assert_array_equal(wb.grad(f)(X), [1, 1])
    assert_array_equal(mean, X * 7 / 8)
    assert f.cache_info().hits == 2


def test_shapes_that_depend_on_the_data():
    total = wb.cached(lambda x: np.exp(x[x > 0]).sum())
    counted = wb.cached(lambda x: x * len(x[x > 0]))
    for x in (X, X - 1.5, -X, X):
        assert_allclose(total(x), np.exp(x[x > 0]).sum())
        assert_array_equal(counted(x), x * (x > 0).sum())
    assert total.cache_info().misses == 1
    assert_allclose([wb.grad(total)(x) for x in (X, X - 1.5)], [np.exp(X), [0, np.exp(0.5)]])
    with pytest.raises(wb.TraceError, match="is_dynamic"):
        wb.cached(lambda x: x[x > 0], is_dynamic=False)(X)


def test_an_error_in_a_later_call_names_the_line():
    f = wb.cached(lambda x, index: x[index] * 2)
    f(X, np.array([0]))
    with pytest.raises(IndexError, match="out of bounds"):
        f(X, np.array([5]))
    with pytest.raises(IndexError, match=r"x\[index\] \* 2"):
        graph = wb.CachedOp(f.graph())
        graph(X, np.array([0]))
        graph(X, np.array([5]))
    assert f(X, np.array([1])) == 4


def test_an_interrupted_trace():
    interrupts, w = [KeyboardInterrupt], wb.variable(1.0)

    def f(x):
        with wb.record():
            w[...] = w + x
            if interrupts:
                raise interrupts.pop()

    with pytest.raises(KeyboardInterrupt):
        wb.cached(f)(1.0)
    assert not wb.is_recording()
    assert type((w * 1)._value) is np.float64
    assert w == 2


def test_out_and_device():
    f = wb.cached(lambda x: (x + 1, x * 2))
    out = (np.zeros(2), wb.array([0.0, 0.0]))
    assert f.invoke(X, out=out) is out
    assert_array_equal(out, [[2, 3], [2, 4]])
    with pytest.raises(ValueError, match="2 results, but out has 1"):
        f.invoke(X, out=out[0])
    with pytest.raises(ValueError, match=r"shape \(2,\).*shape \(3,\)"):
        f.invoke(-X, out=(out[0], np.zeros(3)))
    assert_array_equal(out[0], [2, 3])
    assert wb.cached(lambda: wb.array([1.0]) + 1).invoke(device="cpu") == 2


def test_the_cache_is_bounded_and_can_be_freed():
    f = wb.cached(lambda x: x * 2 + 1)
    for size in range(MOST_SIGNATURES + 10):
        f(X)
        f(np.ones(size + 3))
    assert f.cache_info().entries == MOST_SIGNATURES
    assert f.cache_info().hits == MOST_SIGNATURES + 9  # the entry in use was never dropped
    x = wb.variable(X)
    with wb.record():
        y = f(x)
    plan = weakref.ref(f.last_entry.program.plan())
    f.free()
    y.backward()
    gc.collect()
    assert (f.cache_info().entries, plan()) == (0, None)
    assert_array_equal(x.grad, [2, 2])


def test_pickling():
    triple(X)
    for twin in (pickle.loads(pickle.dumps(triple)), copy.deepcopy(triple)):
        assert_array_equal(twin(X), 3 * X)
        assert twin.cache_info().misses == 1


def test_a_sweep_in_worker_processes():
    slope = wb.cached(wb.grad(lambda k, x: np.sin(k * x).sum()), static_alloc=False)
    slope(0.0, X)
    found = joblib.Parallel(2)(joblib.delayed(slope)(k, X) for k in (0.5, 1.0, 1.5))
    assert_allclose(found, [np.cos(k * X) @ X for k in (0.5, 1.0, 1.5)])


def test_an_op_from_a_graph():
    w = wb.variable(X)
    graph = wb.cached(lambda x: {"y": x * w * (x > 0)}).graph(X)
    op = wb.CachedOp(graph)
    assert_array_equal(op(X - 1.5)["y"], [0, 1])
    assert_array_equal(wb.grad(lambda x: op(x)["y"].sum())(X - 1.5), [0, 2])
    with pytest.raises(TypeError, match=r"takes 1 arrays \(x\)"):
        op(X, X)
    with pytest.raises(wb.ShapeError, match=r"float64\[2\].*float64\[3\]"):
        op(np.ones(3))


def test_a_graph_has_the_present_values_of_what_it_captured():
    w = wb.variable(X)
    f = wb.cached(lambda x: (Cube()(x * w, "a")[0], x, 3))
    f(X)
    w *= 2
    for graph in (f.graph(), f.optimized_graph()):
        op = pickle.loads(pickle.dumps(wb.CachedOp(graph)))
        assert [np.asarray(each).tolist() for each in op(X)] == [[8, 512], [1, 2], 3]


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x, t: x.fill(t), "in place"),
        (lambda x, t: (x * t, "text"), "str"),
        (lambda x, t: x * int(t), "one value of `t`"),
    ],
)
def test_a_graph_that_is_not_the_whole_story(f, reason, tmp_path):
    graph = wb.cached(f).graph(X.copy(), 2.0)
    for use in (wb.CachedOp, lambda graph: graph.save(tmp_path / "graph")):
        with pytest.raises(wb.GraphError, match=reason):
            use(graph)


@pytest.mark.parametrize("given", [np.array, wb.array])
def test_returned_views_are_views(given):
    @wb.cached
    def f(x):
        y = x * 2
        return x[:1], y, y[::-1]

    for _ in range(2):
        x = given(X)
        head, y, backwards = f(x)
        head *= 5
        backwards[0] = 0
        assert_array_equal([x, y], [[5, 2], [2, 0]])


def test_a_function_that_records_and_leaves_backward_to_its_caller():
    w = wb.variable(3.0)

    @wb.cached
    def f(x):
        with wb.record():
            return (w * x).sum()

    with pytest.warns(wb.NotCachedWarning, match="around the call"):
        for scale in (1, 2, 3):
            f(scale * X).backward()
            assert w.grad == 3 * scale


def test_adding_into_a_plain_buffer():
    def f(x):
        total = np.zeros(2)
        total += x

    with pytest.raises(wb.TraceError, match="workbench import numpy"):
        wb.cached(f)(X)


def test_filling_a_buffer_costs_only_the_rows():
    def fill(x):
        rows = wnp.zeros((100, 1250))  # a megabyte
        rows[0] = x
        for t in range(1, len(rows)):
            rows[t] = rows[t - 1] * x
        return rows.sum()

    tracemalloc.start()
    try:
        for gradient in (wb.cached(wb.grad(fill)), wb.grad(wb.cached(fill))):
            for _ in range(3):
                assert_array_equal(gradient(np.ones(1250)), np.full(1250, 5050))
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_a_loop_body_whose_shapes_change_from_step_to_step():
    rows = np.array([[1.0, -1.0], [1.0, 1.0]])
    f = wb.cached(lambda w: wb.foreach(lambda x, s: (None, s + (w * x)[x > 0].sum()), rows, 0.0)[1])
    assert_array_equal(wb.grad(f)(X), [2, 1])


def test_hooks_on_a_graph_with_a_loop():
    def f(xs):
        return wb.foreach(lambda x, total: (None, total + np.sin(x)), xs, xs[0] * 0)[1]

    hooked, events = wb.cached(f), []
    hooked.register_op_hook(lambda event: None)
    op = wb.CachedOp(hooked.graph(X))
    op.register_op_hook(events.append)
    assert_allclose(op(X), np.sin(X).sum())
    assert [(e.iteration, e.value) for e in events if e.op == "sin"] == [
        ((at,), np.sin(x)) for at, x in enumerate(X)
    ]


@pytest.mark.parametrize("make", [np.array, wb.array])
def test_a_returned_view_follows_an_index_from_the_data(make):
    def f(table, scores):
        doubled, best = table * 2, scores.argmax()
        return table[best], doubled, doubled[:, best][1:]

    cached = wb.cached(f)
    for best in (0, 2, 1):
        table = make(np.arange(9.0).reshape(3, 3))
        row, _doubled, column = cached(table, make(np.eye(3)[best]))
        assert row.tolist() == [3 * best, 3 * best + 1, 3 * best + 2]
        assert column.tolist() == [6 + 2 * best, 12 + 2 * best]
    assert cached.cache_info().hits == 2


def test_a_write_through_a_view_at_an_index_from_the_data():
    def f(table, i, j):
        table = table * 1
        table[i][j] += 10
        table[::-1][j] *= 2
        return table

    cached, table = wb.cached(f), np.arange(9.0).reshape(3, 3)
    for i, j in np.array([[0, 1], [2, 0], [1, -1]]):
        assert_array_equal(cached(table, i, j), f(table, i, j))
    assert cached.cache_info().hits == 2
