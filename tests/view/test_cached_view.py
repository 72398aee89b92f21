"""Pictures of cached ops and graphs, and their widget's kernel side, with no browser."""

import gc
import itertools
import json
import weakref
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from workbench_jupyter.cached_widget import CachedView

import workbench as wb

X = np.linspace(0, 1, 1000)  # 8,000 bytes


def wasteful(x):
    unused = np.cos(x)  # noqa: F841
    a = np.exp(x)
    b = np.exp(x)
    total = a + b
    return np.tanh(total)


def rnn_loss(W, xs):
    h = xs[0]
    for t in range(len(xs)):
        h = np.tanh(h @ W + xs[t])
    return np.sum(h**2)


def called(function, *args):
    op = wb.cached(function, native=False)
    op(*args)
    return op


@pytest.fixture
def show():
    views = []
    yield lambda shown: views.append(CachedView(shown)) or views[-1]
    for view in views:
        view.close()


def ask(view, what, **request):
    replies = []
    view.send = replies.append
    view._on_request(view, {"id": 1, "ask": what, **request}, [])
    assert "error" not in replies[0], replies
    return replies[0]["answer"]


def piece(view, name):
    return json.loads(getattr(view, name))


def cards(view, side):
    return {"".join(card["heading"]): card for card in piece(view, side)["cards"]}


def texts(svg):
    root = ElementTree.fromstring(svg)
    return ["".join(each.itertext()) for each in root.iter("{http://www.w3.org/2000/svg}text")]


def test_the_slider_passes_through_each_rewrite(show):
    view = show(called(wasteful, X))
    traced = cards(view, "traced")
    assert list(traced) == ["x", "unused = cos", "a = exp", "b = exp", "total = add", "%0 = tanh"]
    dead, merged, fused = piece(view, "plan")["rewrites"]
    assert (dead["rule"], dead["nodes"]) == ("dead code", [traced["unused = cos"]["node"]])
    assert (merged["met"], merged["outcome"]) == ("b = exp(x)", "a")
    assert merged["heirs"] == [traced["a = exp"]["node"]]
    assert (fused["effect"], len(fused["nodes"])) == ("fused", 3)

    kept = cards(view, "rewritten")["a = exp"]
    assert [each["text"].strip() for each in kept["sources"]] == ["a = np.exp(x)", "b = np.exp(x)"]
    for position, (count, operands) in enumerate(
        [(5, "a, b"), (4, "a, b"), (3, "a, a"), (3, "a, a")]
    ):
        ask(view, "rewrite", position=position)
        picture = piece(view, "rewritten")
        assert picture["opCount"] == count
        assert cards(view, "rewritten")["total = add"]["operands"] == operands
        assert ("fused · 3 ops" in texts(picture["svg"])) == (position == 3)


def test_memory_is_as_counted_by_hand(show):
    memory = piece(show(called(wasteful, X)), "plan")["memory"]
    # Five values as traced and three after. `total` overwrites `a`, and the result is new.
    assert [peak["bytes"] for peak in memory["peaks"]] == [40_000, 24_000, 16_000]
    [buffer], [other] = memory["buffers"], memory["others"]
    assert [(bar["name"], bar["span"]) for bar in buffer["bars"]] == [
        ("a", [0, 1]),
        ("total", [1, 2]),
    ]
    assert [bar["span"] for bar in other["bars"]] == [[2, 3]]
    assert memory["kept"] == [8000, 16_000, 24_000, 24_000]
    assert memory["planned"] == [8000, 8000, 16_000, 16_000]


def test_each_line_of_code_is_beside_its_own_op(show):
    lines = piece(show(called(lambda a: np.exp(a).T @ a, np.eye(2))), "plan")["code"]["lines"]
    meant = [(line["meaning"], line["text"]) for line in lines if line["meaning"]]
    assert len(meant) == 3
    assert "transpose" in meant[1][0] and ".transpose(" in meant[1][1]
    assert "matmul" in meant[2][0] and ".dot(" in meant[2][1]


def test_the_backward_graph_appears_once_there_is_one(show):
    op, x = wb.cached(lambda x: np.sum(np.tanh(x))), wb.variable(X)
    with wb.record():
        loss = op(x)
    view = show(op)
    assert piece(view, "scene")["parts"] == ["Forward"]
    loss.backward()
    view.catch_up()
    assert piece(view, "scene")["parts"] == ["Forward", "Backward"]
    assert "→ saved for backward" in texts(piece(view, "traced")["svg"])
    ask(view, "part", part=1)
    assert piece(view, "plan")["phases"] == ["backward"]


def test_a_whole_step_splits_by_phase(show):
    view = show(called(wb.value_and_grad(lambda x: np.sum(np.sin(x))), X))
    assert piece(view, "scene")["parts"] == ["Whole step", "Forward", "Backward"]
    ops = []
    for part in (1, 2):
        ask(view, "part", part=part)
        ops.append({card["heading"][1]: card["node"] for card in piece(view, "traced")["cards"]})
    assert " = sin" in ops[0] and " = cos" not in ops[0]
    assert " = cos" in ops[1] and " = sin" not in ops[1]
    ask(view, "find", node=ops[0][" = sin"])
    assert piece(view, "scene")["part"] == 0


def test_the_cache_is_followed_from_before_its_first_call(show):
    table = np.ones(1000)
    op = wb.cached(lambda x: x * table.sum())
    view = show(op)
    assert "no graph yet" in piece(view, "scene")["notices"][0]
    with pytest.raises(wb.GraphError, match="no graph yet"):
        wb.to_svg(op)

    op(X), op(X), op(X[:5])
    table[0] = 2
    op(X[:5])
    view.catch_up()
    cache = piece(view, "cache")
    assert (cache["hits"], cache["misses"]) == (1, 3)
    assert cache["reasons"][-1] == "the contents of `table` changed"
    rows = [(x["arguments"], x["hits"], bool(x["stale"]), x["shown"]) for x in cache["entries"]]
    assert rows == [
        (["x: float64[1000]"], 1, True, False),
        (["x: float64[5]"], 0, True, False),
        (["x: float64[5]"], 0, False, True),
    ]
    assert [(each["path"], each["size"]) for each in cache["comparisons"]] == [("table", "8 kB")]
    ask(view, "entry", entry=cache["entries"][0]["id"])
    assert cards(view, "traced")["x"]["facts"][1] == "(1000,)"

    op.free()
    view.catch_up()
    assert (piece(view, "plan"), piece(view, "cache")["entries"]) == (None, [])


def test_a_big_graph_is_paged_and_says_so(show):
    op = called(wb.value_and_grad(rnn_loss), np.eye(4), np.ones((100, 2, 4)))
    count, view = len(op.graph().nodes), show(op)
    assert (
        f"Only ops 1 to 200 of the {count:,} traced are drawn." in piece(view, "scene")["notices"]
    )
    seen = []
    for page in range(piece(view, "scene")["pageCount"]):
        ask(view, "page", page=page)
        picture = piece(view, "rewritten")
        seen += [card["node"] for card in picture["cards"] if card["node"] >= 0]
        for a, b in itertools.combinations([card["box"] for card in picture["cards"]], 2):
            assert a[0] != b[0] or abs(a[1] - b[1]) >= a[3]
    assert sorted(seen) == sorted(node.id for node in op.optimized_graph().nodes)

    plan = piece(view, "plan")
    middle = len(plan["rewrites"]) // 2
    ask(view, "rewrite", position=middle + 1)
    drawn = {card["node"] for card in piece(view, "traced")["cards"]}
    assert plan["rewrites"][middle]["nodes"][0] in drawn
    memory = plan["memory"]
    assert max(memory["planned"]) == memory["peaks"][2]["bytes"]
    assert len(memory["buffers"]) <= 30 < 100 <= memory["rowCount"]  # Backward reads each `h`.
    assert "Only ops 1 to 60" in view._still["image/svg+xml"]


def test_a_body_opens(show):
    graph = called(lambda x: wb.foreach(lambda _, h: (None, wasteful(h)), x[:2], x)[1], X).graph()
    loop = next(node for node in graph.nodes if node.bodies)
    view = show(graph)
    assert "total = add" not in cards(view, "traced")
    ask(view, "toggle", node=loop.id)
    assert "total = add" in cards(view, "traced")
    assert "total = add(a, b)" in texts(wb.to_svg(graph))


def test_svg_and_dot_of_a_graph_an_op_and_a_method():
    class Model:
        @wb.cached
        def forward(self, x):
            return wasteful(x)

    method = Model().forward
    method(X)
    assert {"Traced · 5 ops", "Optimised · 3 ops", "fused · 3 ops"} <= set(texts(wb.to_svg(method)))
    assert "total = add(a, b)" in texts(wb.to_svg(method.graph()))
    drawn = pygraphviz.AGraph(string=wb.to_dot(method.graph()).source)
    assert (len(drawn.nodes()), len(drawn.edges())) == (6, 6)
    assert len(pygraphviz.AGraph(string=wb.to_dot(method).source).nodes()) == 6 + 4


def test_names_stay_text():
    op = called(lambda x: wb.mark(x * 2, '<b>"&\\N\x00'), X)
    assert any(text.startswith('<b>"&\\N� = ') for text in texts(wb.to_svg(op)))
    assert len(pygraphviz.AGraph(string=wb.to_dot(op.graph()).source).nodes()) == 2


@pytest.mark.parametrize("function", [lambda x: x, lambda x: 3, lambda x: x[x > 0.5] * 2])
def test_graphs_with_no_ops_or_unknown_sizes_draw(show, function):
    op = called(function, X)
    assert piece(show(op), "traced")["opCount"] == len(op.graph().nodes)
    assert piece(show(op.graph()), "cache") is None


def test_a_closed_view_lets_go_of_its_op(show):
    op = called(wasteful, X)
    view, entry = show(op), weakref.ref(op.last_entry)
    del op
    view.close()
    gc.collect()
    assert entry() is None


def machine_of(view):
    view._answer({"ask": "machine"})
    return piece(view, "machine")


def test_machine_code_is_listed_with_its_times(show):
    def f(w, xs):
        h = wb.foreach(lambda x, h: (None, np.tanh(h @ w + x)), xs, xs[0])[1]
        return np.sort(h * wb.random.normal(size=h.shape)) * 2

    op, args = wb.cached(f), (np.eye(64), np.ones((300, 32, 64)))
    op(*args)
    view = show(op)
    assert piece(view, "plan")["isNative"] and view.machine == "null"
    assert machine_of(view)["notices"] == [
        "Call it again, and this code is compiled and can be timed."
    ]
    op(*args)
    view.catch_up()
    report = piece(view, "machine")
    by_op = {each["ops"][-1]["name"]: each for each in report["pieces"] if each["ops"]}
    product = by_op["matmul"]
    assert product["detail"].startswith("32 × 64 by 64 × 64") and product["runs"] == 300
    assert "llvm.fmuladd" in product["code"] and product["seconds"] > 0
    assert by_op["random_normal"]["kind"] == "NumPy" and not report["notices"]


def test_values_in_registers_take_no_memory(show):
    op = wb.cached(wasteful)
    op(X), op(X)
    memory = piece(show(op), "plan")["memory"]
    assert [peak["bytes"] for peak in memory["peaks"]] == [40_000, 24_000, 8000]
    assert not memory["buffers"] and len(memory["others"]) == 1
