"""Findings, changed copies, costs and scenes fetched ahead, on the widget's kernel side."""

import base64
import json
import zlib

import numpy as np
import pytest
from view.test_widget import ask, cards
from workbench_jupyter import widget
from workbench_jupyter.difference_widget import DifferenceView

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def show():
    views = []

    def open_one(shown, kind=widget.GraphView):
        views.append(kind(shown))
        return views[-1]

    yield open_one
    for view in views:
        view.close()


def scene(view):
    return json.loads(view.scene)


def review(view, insist=False, costs=False):
    return ask(view, ask="review", insist=insist, costs=costs)["answer"]


def distance(x, t):
    return np.sqrt((x - t) ** 2)


def walk(x):
    total = 0
    for t in range(30):
        total = total + distance(x, t)
    return total


def recorded(function, value):
    x = wb.variable(value)
    with wb.record() as tape:
        loss = 2 * function(x)
    loss.backward()
    return tape, x


@pytest.mark.parametrize("function", [walk, wb.cached(walk)])
def test_a_finding_leads_to_its_iteration_through_boxes_and_cached_calls(show, function):
    view = show(recorded(function, 17.0)[0])
    assert scene(view)["picture"]["remarks"] == []  # The first picture does not wait for them.
    review(view)
    assert scene(view)["picture"]["remarks"][0]["card"] is not None

    assert ask(view, ask="remark", number=0, step=True) == {"id": 1, "answer": None}
    picture = scene(view)["picture"]
    [remark] = picture["remarks"]
    card = picture["cards"][remark["card"]]
    assert (card["op"], card["kind"], remark["elsewhere"]) == ("sqrt", "op", "")
    assert picture["loops"][0]["current"] == 17
    assert scene(view)["pointer"][1] == card["node"]
    assert card["node"] in remark["spread"]
    [flow] = json.loads(view.walk)["steps"][str(view.position)]["flows"]
    assert flow["contribution"][0] == "∇ ∞"


def test_a_finding_leads_to_its_training_step(show):
    x = wb.variable(2.0)
    with wb.record() as tape:
        for _ in range(4):
            np.log(x).backward()
            with wb.pause():
                x -= 1
    view = show(tape)
    review(view)
    ask(view, ask="remark", number=0)
    assert (scene(view)["step"], scene(view)["stepCount"]) == (2, 4)


def test_a_large_tape_is_diagnosed_only_on_request(show, monkeypatch):
    monkeypatch.setattr("workbench_jupyter.drawing.DIAGNOSED_NODES", 10)
    view = show(recorded(walk, 17.0)[0])
    assert review(view) == {"undiagnosed": True}
    assert review(view, insist=True) == {"undiagnosed": False}
    assert len(scene(view)["picture"]["remarks"]) == 1


def test_a_change_is_made_on_a_copy_and_undone(show):
    tape, x = recorded(lambda x: np.sum(x**3), [1.0, 2.0])
    stepper = wb.Stepper(tape.heads)
    view = show(stepper)
    leaf, before = cards(view)["x"]["node"], scene(view)["picture"]["readings"]
    details = {"ask": "details", "node": leaf, "position": -1, "index": []}
    ask(view, ask="change", entries=[[leaf, 0, 3]], again=[])
    answer = ask(view, ask="change", entries=[[leaf, 1, 4]], again=[details])["answer"]
    assert answer["readings"]["value"][str(scene(view)["head"])][0] == "182"  # 2 (27 + 64)
    assert answer["again"][0]["planes"]["gradient"]["numbers"] == ["54", "96"]
    ask(view, ask="move", to=2)
    assert (x.numpy().tolist(), x.grad.tolist(), stepper.position) == ([1, 2], [6, 24], 0)
    ask(view, ask="restore")
    assert (scene(view)["picture"]["readings"], scene(view)["changed"]) == (before, False)


def test_a_named_constant_is_changed_through_a_cached_call(show):
    square = wb.cached(lambda z: z * z)
    tape, _ = recorded(lambda x: square(x * wb.mark(wb.array(3.0), "rate")), 2.0)
    view = show(tape)
    rate, x = (cards(view)[name]["node"] for name in ("rate", "x"))
    assert {leaf["node"] for leaf in scene(view)["picture"]["leaves"]} == {rate, x}
    answer = ask(view, ask="change", entries=[[rate, 0, 5]], again=[])["answer"]
    assert answer["readings"]["gradient"][str(x)][0] == "∇ 200"  # 4 x rate²


def test_a_constant_that_no_op_reads_has_no_slider(show):
    view = show(recorded(lambda x: x * wb.mark(np.array(3.0), "rate"), 2.0)[0])
    assert [leaf["name"] for leaf in scene(view)["picture"]["leaves"]] == ["x"]


def test_costs_are_summed_over_boxes_and_iterations(show):
    view = show(recorded(lambda x: np.sum(walk(x)), np.full(100, 0.5))[0])
    review(view, costs=True)
    costs = scene(view)["picture"]["costs"]
    at = [card["kind"] for card in scene(view)["picture"]["cards"]].index("call")
    assert costs["nbytes"]["readings"][at][0] == "72 kB"  # 30 iterations of 3 ops, 800 bytes each
    assert all(costs[phase]["readings"][at][1] < 0 for phase in ("forward", "backward"))


def test_a_scene_fetched_ahead_is_the_one_that_scrubbing_gives(show):
    view = show(recorded(walk, 0.5)[0])
    [loop], before = scene(view)["picture"]["loops"], view.scene
    packed = ask(view, ask="ahead", loop=loop["key"], numbers=[7])["answer"]["scenes"]
    ahead = zlib.decompress(base64.b64decode(packed)).decode()
    assert view.scene == before
    ask(view, ask="iteration", loop=loop["key"], number=7)
    assert view.scene == ahead != before
    assert scene(view)["picture"]["loops"][0]["context"] == loop["context"]
    ask(view, ask="unroll", loop=loop["key"], span=3)
    assert scene(view)["picture"]["loops"][0]["context"] != loop["context"]


def test_a_comparison_marks_the_end_of_the_shorter_tape(show):
    x = wb.variable(1.0)
    with wb.record() as short:
        np.sin(x)
    with wb.record() as long:
        np.cos(np.sin(x))
    sides = show(wb.compare(short, long), DifferenceView).views
    remarks = [scene(side)["picture"]["remarks"][0] for side in sides]
    assert [(each["name"], each["label"]) for each in remarks] == [
        ("sin", "ends here"),
        ("cos", "structure differs"),
    ]
