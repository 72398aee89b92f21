"""The widget's kernel side, in a real IPython shell but with no browser."""

import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config
from workbench_jupyter import showing

import workbench as wb
from workbench.inspect import layout
from workbench.inspect.graphviz_process import LayoutError

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture
def shell(tmp_path):
    main = sys.modules["__main__"]
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    run(shell, "import numpy as np, workbench as wb\n%load_ext workbench\nx = wb.variable(3.0)")
    yield shell
    for each in list(showing._open_views):
        showing._close(each)
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def run(shell, cell, cell_id=None):
    """Run a cell as a notebook would, and return what it displayed."""
    shell.parent_header = {"metadata": {"cellId": cell_id}}
    with capture_output() as captured:
        shell.run_cell(cell, store_history=True, cell_id=cell_id).raise_error()
    return [output.data for output in captured.outputs if not output.update]


def latest_view():
    return showing._open_views[-1].view


def cards(view):
    return {"".join(card["heading"]): card for card in json.loads(view.scene)["picture"]["cards"]}


def ask(view, **request):
    replies = []
    view.send = replies.append
    view._on_request(view, {"id": 1, **request}, [])
    return json.loads(json.dumps(replies[0], allow_nan=False))


RECORD = "with wb.record() as tape:\n    s = np.sin(x)\n    y = s * x\ny.backward()\n"


@pytest.mark.parametrize("ending", ["tape", "wb.show(tape)", "wb.show(y)", "wb.Stepper(y)"])
def test_one_widget_and_one_static_picture_are_displayed(shell, ending):
    widget, still = run(shell, RECORD + ending)
    assert WIDGET in widget
    assert "= multiply" in still["image/svg+xml"]


def test_the_walk_is_sent_ahead_with_partial_sums(shell):
    run(shell, RECORD + "tape")
    steps = json.loads(latest_view().walk)["steps"]
    totals = [
        flow["total"][0] for step in steps.values() for flow in step["flows"] if flow["name"] == "x"
    ]
    assert totals == [f"∇ {np.sin(3):.4g}", f"∇ −{-np.sin(3) - 3 * np.cos(3):.4g}"]


def test_a_shown_stepper_and_its_view_move_together(shell):
    run(shell, RECORD + "stepper = wb.Stepper(y)\nstepper.step()\nstepper")
    view, stepper = latest_view(), shell.user_ns["stepper"]
    assert view.position == stepper.position == 1
    view.position = 2
    assert stepper.done
    run(shell, "stepper.reset()")
    assert view.position == 0


def test_a_shown_tape_follows_later_cells(shell):
    run(shell, "tape = wb.record()\ntape")
    run(shell, "with tape:\n    y = x * x")
    assert list(cards(latest_view())) == ["x", "y = multiply"]
    run(shell, "y.backward()")
    gradients = json.loads(latest_view().scene)["picture"]["readings"]["gradient"]
    assert [reading[0] for reading in gradients.values()] == ["∇ 6", "∇ 1"]


def test_each_training_step_can_be_shown_and_walked(shell):
    run(
        shell,
        "with wb.record() as tape:\n    for _ in range(3):\n"
        "        y = x * x\n        y.backward()\n        x -= 0.25 * x.grad\ntape",
    )
    view = latest_view()
    assert json.loads(view.scene)["stepCount"] == 3
    for step, x in [(0, 3), (2, 0.75)]:
        ask(view, ask="step", step=step)
        reply = ask(view, ask="details", node=cards(view)["x"]["node"], position=1, index=[])
        planes = reply["answer"]["planes"]
        assert [float(planes[role]["numbers"][0]) for role in ("value", "gradient")] == [x, 2 * x]


def test_an_open_box_stays_open_in_another_training_step(shell):
    run(
        shell,
        "def square(x):\n    y = x * x\n    return y\n"
        "with wb.record() as tape:\n    for _ in range(3):\n"
        "        loss = np.sin(square(x))\n        loss.backward()\n        x -= x.grad\ntape",
    )
    view = latest_view()
    ask(view, ask="toggle", call=cards(view)["y = square()"]["call"])
    ask(view, ask="step", step=0)
    assert "y = multiply" in cards(view)


def test_formulas_use_the_gradient_that_has_arrived(shell):
    run(shell, "with wb.record() as tape:\n    s = np.sin(x)\n    y = 5 * s\ntape")
    view = latest_view()
    node = cards(view)["s = sin"]["node"]
    replies = [ask(view, ask="details", node=node, position=at, index=[]) for at in (0, 1)]
    before, after = (reply["answer"]["derivatives"][0]["numbers"] for reply in replies)
    assert before is None
    assert after.endswith(f"= −{-5 * np.cos(3):.4g}")


@pytest.mark.parametrize("times", [1, 4])
def test_a_custom_backward_runs_only_when_asked_and_then_once(shell, times):
    run(
        shell,
        f"""calls = []
class Double(wb.Function):
    def forward(self, x): return 2 * x
    def backward(self, dy):
        calls.append(dy)
        return 2 * dy
with wb.record() as tape:
    y = x
    for _ in range({times}):
        y = Double()(y) * x
y.backward()
calls.clear()
tape""",
    )
    view, calls = latest_view(), shell.user_ns["calls"]
    node = cards(view)["Double"]["node"]
    assert ask(view, ask="details", node=node, position=-1, index=[])["answer"]["custom"]["source"]
    for key in view._loops:
        assert ask(view, ask="norms", loop=key)["answer"]["unasked"] == []
    assert calls == []
    for position in (1, 2, 1):
        ask(view, ask="move", to=position)
        assert "answer" in ask(view, ask="details", node=node, position=position, index=[])
    assert len(calls) == times


CHAIN = """with wb.record() as tape:
    h = 1.0
    for t in range({steps}):
        if t != 5:
            h = h * (x / 3 + {drift})
h.backward()
"""


def test_a_long_loop_is_scrubbed_and_stepped_in_small_messages(shell):
    run(shell, CHAIN.format(steps=4000, drift=0) + "wb.show(tape.loops[0])")
    view = latest_view()
    [key] = view._loops
    for wanted, reached in [(6, 6), (5, 4), (5, 6)]:  # An iteration with no ops is passed over.
        ask(view, ask="iteration", loop=key, number=wanted)
        assert json.loads(view.scene)["picture"]["loops"][0]["current"] == reached
    for _ in range(3):
        ask(view, ask="move", iterations=1)
    assert json.loads(view.scene)["picture"]["loops"][0]["current"] == 3997
    [flow] = json.loads(view.walk)["steps"][str(view.position)]["flows"]
    assert (flow["name"], flow["total"][0], flow["rank"], flow["of"]) == ("x", "∇ 1", 3, 3999)
    charts = [ask(view, ask=name, loop=key, choice=0, of="gradient") for name in ("norms", "heat")]
    assert all("answer" in each for each in charts)
    assert len(view.scene + view.walk + json.dumps(charts)) < 50_000


def test_a_loop_starts_on_the_value_that_it_hands_on(shell):
    cell = """
with wb.record() as tape:
    h = x * np.ones(2)
    for _ in range(3):
        h = 2 * h
        h = h + np.sin(h)
    penalty = sum(x**power for power in range(5))
tape"""
    run(shell, cell)
    view = latest_view()
    recurrence, total = json.loads(view.scene)["picture"]["loops"]
    assert recurrence["state"] == cards(view)["h = add"]["node"]
    assert (recurrence["carriesArray"], total["carriesArray"]) == (True, False)


def test_charts_follow_a_vanishing_gradient(shell):
    run(shell, CHAIN.format(steps=5, drift=-0.9) + "x -= x.grad\ntape")  # Each step: times 0.1.
    view = latest_view()
    [key] = view._loops
    norms, shares, cut = (
        ask(view, ask=name, loop=key, choice=0)["answer"]
        for name in ("norms", "shares", "truncation")
    )
    assert norms["lines"] == [pytest.approx([-4, -3, -2, -1, 0])]
    share = 1e-4 / 3
    assert 10 ** np.array(shares["weights"][0]["running"]) == pytest.approx(
        share * np.arange(5, 0, -1), rel=1e-4
    )
    assert 10 ** np.array(cut["errors"][:4]) == pytest.approx([0.8, 0.6, 0.4, 0.2], rel=1e-4)


def test_a_cached_call_opens_to_its_inner_gradients_and_closes_again(shell):
    run(
        shell,
        "@wb.cached\ndef f(x):\n    s = np.sin(x)\n    return s * s\n"
        "with wb.record() as tape:\n    y = f(x)\n    loss = 5 * y\nloss.backward()\ntape",
    )
    view = latest_view()
    outside = cards(view)
    [call] = [card for card in outside.values() if card["kind"] == "cached"]
    assert ask(view, ask="open", node=call["node"]) == {"id": 1, "answer": None}
    ask(view, ask="move", to=1)
    for position in (-1, 1):
        reply = ask(
            view, ask="details", node=cards(view)["s = sin"]["node"], position=position, index=[]
        )
        assert float(reply["answer"]["planes"]["gradient"]["numbers"][0]) == pytest.approx(
            10 * np.sin(3), rel=1e-5
        )
    ask(view, ask="leave", depth=0)
    assert cards(view) == outside


def test_cell_magic_records_with_true_line_numbers(shell):
    run(shell, "%%record mine\n\ny = np.sin(x)\ny.backward()")
    assert not wb.is_recording()
    assert shell.user_ns["mine"]["x"].grad == pytest.approx(np.cos(3))
    source = cards(latest_view())["y = sin"]["outline"]["source"]
    assert (source["label"], source["text"]) == ("cell 2, line 3", "y = np.sin(x)")


def test_cell_magic_passes_on_the_result_and_errors(shell):
    assert shell.run_cell("%%record\ny = 2 * x\ny.item()").result == 6
    with pytest.raises(ZeroDivisionError):
        run(shell, "%%record\n1 / 0")
    assert not wb.is_recording()


def test_line_magic_keeps_one_tape_across_cells(shell):
    run(shell, "%record on\nearlier = -x")
    for cell in ["%record on", "a = np.sin(x)", "b = np.cos(a)", "%record off", "c = 2 * x"]:
        run(shell, cell)
    assert list(cards(latest_view())) == ["x", "a = sin", "b = cos"]
    assert not wb.is_recording()


@pytest.mark.parametrize("cell", ["%record", "%record off", "%record on 1x", "%%record a b\n1"])
def test_misused_magics_give_advice(shell, cell):
    with pytest.raises(UsageError, match=r"record on|variable name"):
        run(shell, cell)
    assert not wb.is_recording()


def test_a_failed_layout_leaves_a_message(shell, monkeypatch):
    def fail(_source):
        raise LayoutError("took <too> long")

    monkeypatch.setattr(layout, "_run", fail)
    _, still = run(shell, RECORD + "tape")
    assert json.loads(latest_view().scene)["notices"] == ["took <too> long"]
    assert "took &lt;too&gt; long" in still["text/html"]


def test_running_a_cell_again_lets_go_of_its_earlier_views(shell):
    references = []
    for _ in range(100):
        run(shell, RECORD + "view = wb.show(tape)", cell_id="same")
        references += [weakref.ref(shell.user_ns[name]) for name in ("tape", "view")]
    gc.collect()
    assert [each for each in references if each() is not None] == references[-2:]


def test_the_oldest_views_are_closed_past_the_limit(shell, monkeypatch):
    monkeypatch.setattr(showing, "MAX_LIVE_VIEWS", 2)
    run(shell, RECORD + "views = [wb.show(tape) for _ in range(3)]")
    assert [view.is_open for view in shell.user_ns["views"]] == [False, True, True]


def test_a_notebook_shows_our_advice_when_numpy_wraps_it(shell):
    with capture_output() as captured:
        shell.run_cell("plain = np.zeros(2)\nwith wb.record():\n    plain[0] = x * 2")
    assert "setting an array element with a sequence" in captured.stdout
    assert "from workbench import numpy as np" in captured.stdout


def test_pictures_need_no_jupyter():
    script = (
        "import sys, workbench as wb; wb.to_svg(wb.record());"
        "assert not {'IPython', 'ipywidgets', 'pygraphviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
