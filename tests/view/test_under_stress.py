"""Quick cases of what `benchmarks/stress.py` tries at full size."""

import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
from workbench_jupyter import widget
from workbench_jupyter.widget import GraphView

import workbench as wb
from workbench.inspect import details


def record():
    x = wb.variable(np.arange(100.0))
    with wb.record() as tape:
        h = x
        for _ in range(3):
            h = np.sin(h) * x
    h.backward()
    return tape


def ask(view, **request):
    replies = []
    view.send = replies.append
    view._on_request(view, {"id": 1, **request}, [])
    return replies[0]


@pytest.mark.parametrize("compared", [False, True])
def test_an_interrupted_show_lets_go_of_the_tape(monkeypatch, compared):
    draw, budget = widget.drawing_of, iter(range(2 * compared))

    def interrupted(*arguments):
        if next(budget, None) is None:  # A comparison gets as far as its second side.
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(widget, "drawing_of", interrupted)
    tape = record()
    with pytest.raises(KeyboardInterrupt):
        wb.show(wb.compare(tape, tape.replay({"x": np.ones(100)})) if compared else tape)
    alive = weakref.ref(tape)
    del tape
    gc.collect()
    assert alive() is None


def test_an_interrupt_in_a_weak_callback_still_stops_the_cell(tmp_path):
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})
result = shell.run_cell('''
import signal, time, weakref, workbench
reference = weakref.ref(set(), lambda _: signal.raise_signal(signal.SIGINT))
for _ in range(500): time.sleep(0.01)
''')
assert isinstance(result.error_in_exec, KeyboardInterrupt)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_huge_tape_is_not_run_again_by_a_click(monkeypatch):
    monkeypatch.setattr(widget, "RERUN_NODES", 5)
    view = GraphView(record())
    loop = json.loads(view.scene)["picture"]["loops"][0]["key"]
    assert "5 nodes, and here are 7. Use wb.Stepper" in ask(view, ask="move", steps=1)["error"]
    assert "wb.diagnose" in ask(view, ask="review", insist=True, costs=False)["error"]
    assert "loop.shares" in ask(view, ask="shares", loop=loop)["error"]
    assert "error" not in ask(view, ask="iteration", loop=loop, number=0)
    view.close()


def test_statistics_of_a_huge_array_wait_to_be_asked(monkeypatch):
    monkeypatch.setattr(details, "UNASKED_ELEMENTS", 99)
    tape = record()
    view, where = GraphView(tape), {"node": tape["x"].id, "position": -1}
    panel = ask(view, ask="details", index=[], **where)["answer"]
    assert panel["statistics"] == {"value": None, "gradient": None}
    assert panel["planes"]["value"]["columns"] == 100
    assert ask(view, ask="statistics", role="value", **where)["answer"]["rows"]["mean"] == "49.5"
    view.close()
