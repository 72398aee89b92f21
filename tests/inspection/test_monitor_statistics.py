"""`wb.Monitor`: its numbers, its bounds and its alarm."""

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.core import modes
from workbench.core.errors import GraphError
from workbench.inspect.monitoring import history, training

START = np.array([1.0, -2.0, 0.0, 4.0])


def descend(w):
    """Each step multiplies `w` by 0.8."""
    with wb.record():
        h = w * w
        loss = np.sum(h) / 1
    loss.backward()
    w -= 0.1 * w.grad


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("attach", [wb.monitor, lambda monitor: monitor])
def test_records_follow_the_closed_form(cached, attach):
    w, monitor = wb.variable(START), wb.Monitor(interval=5)
    step = wb.cached(descend) if cached else descend
    with attach(monitor):
        for number in range(12):
            assert bool(modes.active_traces) == (number % 5 == 0)
            step(w)
    table = pd.DataFrame(monitor.to_records()).set_index(["name", "phase", "step"]).sort_index()
    assert set(table.index.levels[0]) == {"w", "h", "loss"}
    assert list(table.index.levels[2]) == [0, 5, 10] and len(table) == 18
    value = START * 0.8**10
    row = table.loc["w", "forward", 10]
    expected = [value.mean(), value.std(), value.min(), value.max(), np.linalg.norm(value), 0.25]
    np.testing.assert_allclose(list(row[["mean", "std", "min", "max", "norm", "zeros"]]), expected)
    np.testing.assert_allclose(table.loc["w", "backward"]["ratio"], 2)
    np.testing.assert_allclose(w.numpy(), START * 0.8**12)


def block(h):
    inner = np.tanh(h)
    return inner + 1


@pytest.mark.parametrize(
    ("pattern", "names", "mean"),
    [("block[0]/inner", {"inner"}, 0), ("block[1]/*r", {"inner"}, np.tanh(1)), ("x", set(), None)],
)
def test_patterns_choose_by_path(pattern, names, mean):
    w = wb.variable(np.zeros(2))
    with wb.Monitor(pattern) as monitor, wb.record():
        block(block(w))
    records = monitor.to_records()
    assert {each["name"] for each in records} == names
    assert [each["mean"] for each in records] == pytest.approx([mean] * len(names))


def test_iterations_are_pooled_and_own_statistics_are_used():
    h = wb.variable([1.0, 3.0], name="start")
    with wb.Monitor("h", stats=["max", np.median]) as monitor, wb.record():
        for _ in range(2):
            h = h * 2
    (record,) = monitor.to_records()
    assert (record["max"], record["median"]) == (12, 5) and "mean" not in record


def test_as_a_hook():
    w, monitor = wb.variable(START), wb.Monitor("inner")
    f = wb.cached(block)
    hook = f.register_op_hook(monitor)
    for _ in range(3):
        with wb.record():
            y = f(w)
        y.backward()
    hook.remove()
    assert [each["step"] for each in monitor.to_records()] == [0, 0, 1, 1, 2, 2]


def test_stop_on_nan_keeps_the_tape_of_a_bare_recording():
    w, monitor = wb.variable(3.5), wb.Monitor("nothing", interval=50, stop_on="nan")
    message = r"NaN in `loss = log` at step 4"
    with pytest.raises(FloatingPointError, match=message), monitor, np.errstate(invalid="ignore"):
        for _ in range(9):
            with wb.record():
                loss = np.log(w)
            loss.backward()
            w -= 1
    assert np.isnan(monitor.tape["loss"].value) and monitor.tape["w"].value == -0.5
    assert modes.active_traces == []


def kinked(x):
    for t in range(4):
        x = x + 0 * np.sqrt(abs(x * (t - 2)))
    return x


def test_a_nan_in_backward_is_blamed_on_the_op_that_sent_it():
    monitor = wb.Monitor(stop_on="nan")
    with pytest.raises(FloatingPointError, match="derivative of `sqrt` at step 0, iteration 2"):  # noqa: SIM117
        with monitor:
            wb.grad(kinked)(1.0)
    assert len(monitor.tape.find("*sqrt")) == 4


def test_holding_tapes_changes_nothing_that_the_program_sees():
    w = wb.variable(START)
    with wb.Monitor(stop_on="nan") as monitor:
        with wb.record():
            h = np.exp(w)
            loss = np.sum(h)
        loss.backward()
        assert h.grad is None
        with pytest.raises(GraphError, match="freed"):
            loss.backward()
    assert monitor.tape is None and monitor.alarm is None


def test_a_track_stays_even_and_bounded():
    track = history.Track()
    for step in range(100_000):
        track.add(step)
        assert len(track.samples) <= history.MOST_SAMPLES
    assert track.samples == [*range(0, 100_000, 256), 99_999]


def test_names_and_a_step_with_no_backward_are_bounded(monkeypatch):
    monkeypatch.setattr(training, "_MOST_POOLED_ARRAYS", 100)
    x = wb.array(START)
    with wb.Monitor() as monitor:
        for number in range(training.MOST_SERIES + 50):
            wb.mark(x, f"name{number}")
            assert monitor._pooled_arrays <= 100
    assert len(monitor.series) == training.MOST_SERIES and monitor.is_full


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_summaries_leave_out_what_is_not_finite(scale):
    values = np.array([3, np.nan, -4, np.inf, 0]) * scale
    with np.errstate(all="ignore"):
        sample = history.summarise(0, [values], {})
    assert (sample.nan, sample.inf, sample.zeros) == (1, 1, 0.2)
    assert [sample.norm / scale, sample.std / scale] == pytest.approx([5, np.std([3, -4, 0])])
    assert list(np.frombuffer(sample.bins, np.uint16)) == list(np.histogram([3, -4, 0], 32)[0])


def test_plot():
    pytest.importorskip("matplotlib").use("agg")
    w = wb.variable(START)
    with wb.Monitor() as monitor:
        for _ in range(3):
            descend(w)
    values, _gradients, _ratios = monitor.plot("loss").axes
    np.testing.assert_allclose(values.lines[0].get_ydata(), 21 * 0.64 ** np.arange(3))
    with pytest.raises(KeyError, match="Nothing is named 'los'"):
        monitor.plot("los")


@pytest.mark.parametrize(
    "options", [{"interval": 0}, {"interval": 1.5}, {"stop_on": "NaN!"}, {"stats": ["mode"]}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match="not "):
        wb.Monitor(**options)
