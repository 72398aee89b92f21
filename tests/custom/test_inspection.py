"""Custom nodes on a tape: names, descriptions and checks."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench.custom.inspection import describe


class Polar(wb.Function):
    """Radius and angle.

    The angle's gradient for `y` has the wrong sign.
    """

    def forward(self, scale, x, y):
        radius = np.hypot(x, y)
        self.save_for_backward(x, y, radius)
        self.squared = radius**2
        return radius, np.arctan2(y, x)

    def backward(self, d_radius, d_angle):
        x, y, radius = self.saved_tensors
        turn = d_angle / self.squared
        return None, d_radius * x / radius - turn * y, d_radius * y / radius - turn * x


class Shift(wb.Operator):
    def __init__(self):
        self.log = []

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_type(self, in_types):
        return [np.float32], [np.float32]

    def declare_backward_dependency(self, out_grad, in_data, out_data):
        return out_grad

    def forward(self, in_data, out_data, aux):
        self.log.append("forward")
        aux[0] += wb.is_training()
        out_data[0][...] = in_data[0] * aux[0]

    def backward(self, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = out_grad[0] * aux[0]


def test_a_function_with_two_results():
    a, b = wb.variable([3.0]), wb.variable([4.0])
    with wb.record() as tape:
        radius, angle = Polar()("m", a, b)
        total = radius + angle
    assert [(node.name, node.op) for node in tape.nodes[2:4]] == [
        ("radius", "Polar"),
        ("angle", "Polar"),
    ]
    assert [node.name for node in tape["angle"].inputs] == ["a", "b"]
    assert "Polar()(" in tape["angle"].source.text
    assert describe(total._node) is None

    info = describe(angle._node)
    assert (info.kind, info.name, info.inputs) == ("Function", "Polar", ["x", "y"])
    assert info.outputs[info.output] == "output[1]"
    assert info.docstring.startswith("Radius and angle.\n\nThe angle's")
    assert info.source.startswith("class Polar(") and info.source.endswith("- turn * x")
    saved = {name: value.item() for name, value in info.saved.items()}
    assert saved == {"x": 3, "y": 4, "output[0]": 5, "squared": 25}

    report = info.check()
    assert [each.passed for each in report.operands] == [True, False]
    assert info.inputs[report.worst.position] == "y"
    assert a.grad is None

    total.backward()
    tape.free()
    assert describe(angle._node) is None or describe(angle._node).released


def test_checking_an_operator_disturbs_nothing():
    shift, calls, x = Shift(), wb.array(2.0), wb.variable([1, 2], np.float32)
    with wb.record() as tape:
        y = shift(x, calls)
    info = describe(y._node)
    assert (info.kind, info.inputs, info.outputs) == ("Operator", ["data", "calls"], ["output"])
    assert (info.docstring, info.saved) == (None, {"calls": 3})
    assert info.check().passed
    assert (calls.item(), shift.log, len(tape.nodes)) == (3, ["forward"], 2)
    assert tape["y"].derivatives()[0].formula == "∂L/∂x = backward(∂L/∂y)"
    y.backward()
    assert x.grad.tolist() == [3, 3]


def test_gradcheck_blames_the_custom_node():
    with pytest.raises(AssertionError, match="op at fault is Polar"):
        wb.gradcheck(lambda a, b: np.sin(Polar()("m", a * 2, b)[1]), 3.0, 4.0)


def test_source_of_a_class_from_a_notebook_cell(tmp_path):
    text = "class Twice(wb.Function):\n    def forward(self, x):\n        return 2 * x"
    cells = [
        "import workbench as wb\nfrom workbench.custom.inspection import describe",
        f"%colors nocolor\n{text}",
        "with wb.record():\n    y = Twice()(wb.variable(1.0))",
        "class Twice: pass",
        "print(describe(y._node).source)",
    ]
    script = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})\n"
        f"for cell in {cells!r}: shell.run_cell(cell, store_history=True).raise_error()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == text + "\n"
