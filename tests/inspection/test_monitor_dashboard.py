"""The dashboard's kernel side: what it sends, how often, and its static picture."""

import base64
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from workbench_jupyter import monitor_widget

import workbench as wb
from workbench.inspect.monitoring import history, report, training
from workbench.inspect.monitoring.picture import picture


def train(monitor, w, steps):
    with monitor:
        for _ in range(steps):
            with wb.record():
                loss = w * w
            loss.backward()


def test_memory_and_messages_are_bounded_over_100_000_steps(monkeypatch):
    monitor, sizes = wb.Monitor(interval=50), []
    monkeypatch.setattr(monitor_widget, "monotonic", lambda: monitor.step / 10_000)  # 10 s in all
    view = monitor_widget.MonitorView(monitor)
    view.observe(lambda change: sizes.append(len(change.new)), "report")
    train(monitor, wb.variable([1.0, 2.0]), 100_000)
    view.catch_up()
    assert json.loads(view.report)["steps"] == 100_000
    assert 20 < len(sizes) <= 10 / monitor_widget.LEAST_WAIT_SECONDS + 2 and max(sizes) < 30_000
    assert len(monitor.to_records()) <= 4 * history.MOST_SAMPLES
    assert len(monitor.log) == training.MOST_LOGGED
    view.close()
    assert monitor.watchers == []


def test_one_slow_redraw_does_not_freeze_the_dashboard(monkeypatch):
    monitor, drawn_at, stalls = wb.Monitor(), [], []
    monkeypatch.setattr(monitor_widget, "monotonic", lambda: monitor.step + bool(stalls))
    view = monitor_widget.MonitorView(monitor)
    view.observe(lambda _: (stalls.append(1), drawn_at.append(monitor.step)), "report")
    train(monitor, wb.variable([1.0, 2.0]), 4)  # each takes a second, as does the first redraw
    assert len(drawn_at) >= 4
    view.close()


def test_a_histogram_puts_values_at_their_heights():
    monitor = wb.Monitor()
    train(monitor, wb.variable([0.0] * 16 + [8.0] * 4, name="w"), 3)
    values = report.report(monitor, chosen="w")["histograms"][0]
    cells = np.frombuffer(base64.b64decode(values["cells"]), np.uint8).reshape(values["rows"], -1)
    assert (values["y"]["low"], values["y"]["high"]) == (0, 8)
    assert (cells[-1, 0], cells[0, 0]) == (255, 127) and not cells[2:-2].any()


@pytest.mark.parametrize(
    "values", [[], [0.0], [1e-320, 0], [-1e308, 1e308], [np.nan], [np.inf, 1j]]
)
def test_any_numbers_and_names_can_be_drawn(values):
    monitor = wb.Monitor()
    with np.errstate(all="ignore"):
        train(monitor, wb.variable(values, name="<b>&"), 2)
    data = report.report(monitor, chosen="<b>&", log=True)
    json.dumps(data, allow_nan=False)
    assert "<b>&" in ElementTree.fromstring(picture(data)).itertext()
