import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import workbench as wb
from workbench.core.sums import KEEP
from workbench.graph.rewriting import after_rewrites

X = np.array([[1.0, -0.0], [np.inf, 3.0]])


def plan_of(f, x=X, **flags):
    cached = wb.cached(f, native=False, **flags)
    for _ in range(2):
        assert_array_equal(cached(x), np.asarray(f(wb.array(x))), strict=True)
    return cached.last_entry.program.plan()


@pytest.mark.parametrize(
    ("rule", "f", "left"),
    [
        ("dead code", lambda x: [np.exp(x), -x][1], ["negative"]),
        ("constant folding", lambda x: x + np.exp(wb.array(1.0)), ["add"]),
        ("identity", lambda x: -x.detach().reshape(2, 2), ["negative"]),
        ("neutral element", lambda x: -((1 * x) / 1 - 0), ["negative"]),
        ("double negation", lambda x: np.abs(np.negative(-x)), ["absolute"]),
        ("cancelling transposes", lambda x: -x.T.T, ["negative"]),
        ("merged reshapes", lambda x: x.reshape(4).reshape(1, 4), ["reshape"]),
        ("implicit broadcast", lambda x: x + np.broadcast_to(x[0], (2, 2)), ["getitem", "add"]),
        ("square", lambda x: x**2, ["multiply"]),
        ("already masked", lambda x: KEEP(KEEP(x, mask := x > 1), mask), ["greater", "keep"]),
        ("common subexpression", lambda x: x[0] * 2 + x[0] * 2, ["getitem", "multiply", "add"]),
        ("fusion", lambda x: np.exp(-x).sum(), ["negative", "exp", "sum"]),
    ],
)
def test_each_rule_fires_and_is_logged(rule, f, left):
    plan = plan_of(f)
    assert [node.op for node in plan.graph.nodes] == left
    fired = next(rewrite for rewrite in plan.rewrites if rewrite.rule == rule)
    assert fired.sources[0].file == __file__
    for count in range(len(plan.rewrites) + 1):
        stage = after_rewrites(plan.traced, plan.rewrites[:count])
        stage.check()
    assert {node.id for node in stage.nodes} == {node.id for node in plan.graph.nodes}


def test_what_only_looks_the_same_is_kept_apart():
    def f(x):
        whole = np.isfinite(x).astype(np.int8)
        return np.stack([x * 0.0, x * -0.0, whole + 127, whole + 127.0, x[1] * x, x[True][0] * x])

    with np.errstate(invalid="ignore"):
        assert sum(node.op in ("multiply", "add") for node in plan_of(f).graph.nodes) == 6


def test_a_merged_node_keeps_both_lines():
    def f(x):
        a = np.exp(x)
        b = np.exp(x)
        return a + b

    merged = plan_of(f).graph.nodes[0]
    assert [source.text.strip() for source in merged.sources] == ["a = np.exp(x)", "b = np.exp(x)"]


def test_a_chain_needs_one_buffer():
    def f(x):
        for _ in range(10):
            x = np.cos(x)
        return x

    x = np.ones(1000)
    memory = plan_of(f, x).memory
    assert (memory.unplanned_bytes, memory.peak_bytes) == (10 * x.nbytes, 2 * x.nbytes)
    assert len(memory.buffers) == 1
    assert not plan_of(f, x, static_alloc=False).memory.buffers


def test_a_buffer_is_not_reused_under_a_view():
    def f(x):
        a = x + 1
        turned = a.T
        return (np.exp(a) + turned) @ (x * 2) + a[::-1]

    assert plan_of(f, np.arange(4.0).reshape(2, 2)).memory.buffers


def test_printing_and_checking():
    def f(x):
        h = np.tanh(x[0])
        return h * 2

    graph = wb.cached(f).graph(X)
    assert [line.partition("  #")[0].strip() for line in str(graph).splitlines()] == [
        "graph f(x: float64[2, 2]):",
        "%0: float64[2] = getitem(x, 0)",
        "h: float64[2] = tanh(%0)",
        "%1: float64[2] = multiply(h, 2)",
        "return %1",
    ]
    with pytest.raises(wb.GraphError, match=r"node 0 \(multiply\).*not yet computed"):
        dataclasses.replace(graph, nodes=graph.nodes[::-1]).check()


def test_nans_of_either_sign_are_kept_apart():
    plan = plan_of(lambda x: np.stack([np.copysign(x, np.nan), np.copysign(x, -np.nan)]))
    assert [node.op for node in plan.graph.nodes] == ["copysign", "copysign", "stack"]
