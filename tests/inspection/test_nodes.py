import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb


def test_nodes_have_values_gradients_and_sources():
    w = wb.variable([1.0, 2.0])
    with wb.record() as tape:
        h = np.tanh(w * 0.5)
        loss = h.sum()
    loss.backward()
    assert [(node.op, node.name) for node in tape.nodes] == [
        ("variable", "w"),
        ("multiply", None),
        ("tanh", "h"),
        ("sum", "loss"),
    ]
    product = tape["h"].inputs[0]
    assert product.inputs == [tape["w"]]
    assert [operand.label for operand in product.operands] == ["w", "0.5"]
    assert_array_equal(product.value, [0.5, 1])
    assert_allclose(product.grad, 1 / np.cosh([0.5, 1]) ** 2)
    source = product.source
    assert source.file == __file__
    assert source.line == test_nodes_have_values_gradients_and_sources.__code__.co_firstlineno + 3
    assert source.text[slice(*source.span)] == "w * 0.5"


class Model:
    def forward(self, x):
        self.hidden = x * 2
        return self.hidden + 1


def test_names_come_from_assignments():
    params = wb.variables({"gain": 2.0, "layers": [{"b": np.ones(2)}]})
    x, states = params["layers"][0]["b"], {}
    with wb.record() as tape:
        states[0] = x * params["gain"]
        größe, second = x + 1, x + 2
        total: object = größe * second
        total += 1
        left, _right = np.split(total, 2)
        chained = (
            (left + 1)
            .reshape(1, 1)
            .sum()
        )  # fmt: skip
        output = Model().forward(chained)
        wb.mark(output * 2, "marked")
    names = [node.name for node in tape.nodes if node.name]
    assert names == [
        *("layers[0].b", "gain", "states", "größe", "second", "total", "total", "left", "_right"),
        *("chained", "hidden", "output", "marked"),
    ]
    assert tape["total"].op == "add"
    assert tape["second"].source.text[slice(*tape["second"].source.span)] == "x + 2"
    with pytest.raises(KeyError, match="größe"):
        tape["missing"]


def test_names_and_lines_in_cells():
    shell = InteractiveShell.instance()
    try:
        shell.run_cell("import numpy as np, workbench as wb\nw = wb.variable(2.0)", True)
        shell.run_cell("with wb.record() as tape:\n    a = w * w", True)
        shell.run_cell("%pwd\nwith tape:\n    b = np.sin(a)", True)
        nodes = shell.user_ns["tape"].nodes
        assert [(node.name, node.source.label) for node in nodes] == [
            ("w", "cell 1, line 2"),
            ("a", "cell 2, line 2"),
            ("b", "cell 3, line 3"),
        ]
    finally:
        InteractiveShell.clear_instance()


def test_names_where_there_is_no_source():
    prompt = {"np": np, "wb": wb}
    exec("w = wb.variable(2.0)\nwith wb.record() as tape:\n    h = np.sin(w * w)", prompt)
    assert [node.name for node in prompt["tape"].nodes] == ["w", None, "h"]


def test_paths_follow_calls():
    def attention(x):
        scores = x * x
        return scores + 1

    def block(x):
        return attention(x) * 2

    x = wb.variable(1.0)
    with wb.record() as tape:
        for _ in range(3):
            x = block(x)
    assert tape["block[1]/attention/scores"].value == 16
    assert [node.value for node in tape.find("block[*]/*/scores")] == [1, 16, 34**2]
    assert [call.name for call in tape["scores"].calls] == ["block", "attention"]
    assert len({node.calls[0].id for node in tape.find("scores")}) == 3


def test_a_composed_function_is_one_node():
    x = wb.variable([1.0, 3.0])
    with wb.record() as tape:
        spread = np.std(x)
    assert [(node.op, node.inputs) for node in tape.nodes[1:]] == [("std", [tape["x"]])]
    stepper = wb.Stepper(spread)
    assert stepper.step().op == "std"
    assert stepper.done
    assert_allclose(stepper.grad(x), [-0.5, 0.5])


def test_a_mark_keeps_its_gradient_without_a_tape():
    x = wb.variable(2.0)
    with wb.record():
        h, other = wb.mark(x * x, "h"), x + 1
        y = h * other
    y.backward()
    assert (h.grad, other.grad, x.grad) == (3, None, 16)


def test_constants_are_labelled():
    x, data, named = wb.variable(np.ones(2)), np.ones(2), wb.array([1.0, 2.0], name="prior")
    with wb.record() as tape:
        y = (data @ x) * named + wb.mark(named * 2, "doubled")
    data[:] = 0
    labels = [[operand.label for operand in node.operands] for node in tape.nodes if node.inputs]
    assert labels == [["data", "x"], ["matmul", "prior"], ["multiply", "doubled"]]
    assert_array_equal(tape.nodes[1].operands[0].value, [1, 1])
    assert_array_equal(tape["doubled"].value, [2, 4])
    assert tape.node_of(y) is tape["y"]


def test_results_from_another_tape_keep_their_history():
    x = wb.variable(3.0)
    with wb.record() as first:
        h = x * x
    with wb.record() as second:
        y = h * 2
    y.backward()
    assert [node.name for node in second.nodes] == ["x", "h", "y"]
    assert first["x"].grad == second["x"].grad == 12


def test_formulas():
    a, b = wb.variable(0.5), wb.variable(np.ones(2))
    with wb.record() as tape:
        h = np.tanh(a)
        y = h * -3
        z = (y + b)[1:]
    z.backward()
    (by_a,), (by_h,) = tape["h"].derivatives(), tape["y"].derivatives()
    assert by_a.formula == "∂L/∂a = ∂L/∂h · (1 − h²)"
    assert by_a.numbers == f"(−3) · (1 − 0.4621²) = −{3 / np.cosh(0.5) ** 2:.4g}"
    assert by_h.numbers == "1 · (−3) = −3"
    assert "summed over the broadcast axes" in tape["z"].inputs[0].derivatives()[0].formula
    assert tape["z"].detail == "[1:]"


def test_watching():
    x, tape, events = wb.variable(1.0), wb.record(), []
    unwatch = tape.watch(lambda event: events.append((event, len(tape.nodes))))
    with tape:
        y = np.var(x * 2)
    y.backward()
    unwatch()
    tape.free()
    assert events == [("op", 2), ("op", 3), ("exit", 3), ("backward", 3)]


def test_unpacking_names_each_part():
    point = wb.variable([1.0, 2.0, 3.0, 4.0])

    def double(x):
        return 2 * x

    with wb.record() as tape:
        first, *middle, last = point * 10
        q, k, v = (each + 0.5 for each in (first, *middle))
        low, high = [double(each) for each in (q, last)]
        _back, _front = reversed(np.stack([k + v, low + high]))
    named = [(node.name, node.value.item()) for node in tape.nodes[1:] if node.name]
    assert named == [
        *[("first", 10), ("middle", 20), ("middle", 30), ("last", 40)],
        *[("q", 10.5), ("k", 20.5), ("v", 30.5), ("low", 21), ("high", 80)],
    ]
    assert_array_equal(tape.loops[0].values("k"), [np.nan, 20.5, np.nan])
    picture = wb.to_svg(tape)
    assert all(f">{name}<" in picture for name in "qkv")  # so the loop is not folded
