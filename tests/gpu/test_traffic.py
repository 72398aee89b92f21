"""What crosses between host and device, as counted by the stand-in."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from op_cases import CASES

import workbench as wb
from workbench.core.gpu import runtime
from workbench.core.trees import leaves
from workbench.inspect import details, loop_summaries, summaries

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
# The op cases that may wait for the device.
MAY_WAIT = [
    # They call a solver, and read its status.
    r"^(cholesky|(complete )?qr|det|slogdet|eig|(full )?svd|p?inv|lstsq|solve|hermitian option)",
    r"^(matrix norm|matrix_power|tensor systems)",
    # They index with an array that was computed on the device.
    r"\.at$|reduceat|^(bincount|compress|insert|interp|roll|piecewise|unique|where of one)",
    r"median|percentile|quantile|^(read|write) true$",
    # They check their arguments' values, as NumPy does, or make their own matrix.
    r"^(average|cov with weights|geomspace|histogram|csr)",
]


def traffic(counts):
    return {name: counts[name] for name in ("uploads", "downloads", "waits") if counts[name]}


def training_step(wrap):
    """Convolution, a loop, dropout, labels, writes, a custom function and Adam."""

    class Square(wb.Function):
        def forward(self, x):
            self.x = x
            return x * x

        def backward(self, dy):
            return 2 * dy * self.x

    rng = np.random.default_rng(0)
    images, labels = wb.array(rng.normal(size=(4, 1, 6, 6))), wb.array([0, 1, 2, 1])
    p = wb.variables({"k": rng.normal(size=(2, 1, 3, 3)), "W": np.eye(8), "V": np.ones((8, 3))})
    optimizer = wb.optim.Adam(p)

    @wrap
    def loss(p, images, labels):
        x = wb.nn.max_pool2d(wb.nn.relu(wb.nn.conv2d(images, p["k"])), 2).reshape(4, 8)
        rows, _ = wb.foreach(lambda x, h: (np.tanh(p["W"] @ h + x),) * 2, x, np.zeros(8))
        rows = wb.nn.dropout(wb.nn.layer_norm(wb.nn.gelu(rows))) * np.arange(8.0)
        rows[[0, 0]] = rows[2:]
        rows.T[1] = 0
        return wb.nn.cross_entropy(Square()(rows) @ p["V"], labels)

    def step():
        with wb.record():
            loss(p, images, labels).backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("wrap", [lambda f: f, wb.cached], ids=["eager", "cached"])
def test_a_training_step_neither_copies_nor_waits(machine, wrap):
    with wb.device("gpu"):
        step = training_step(wrap)
        step()
        step()
        with machine.counting() as counts:
            step()
    assert counts["launches"] + counts["kernels"] > 100
    assert traffic(counts) == {}


def test_only_indices_solvers_and_predicates_make_an_op_wait(machine):
    waiting = set()
    for case in CASES:
        if case.name.startswith("special.") and case.name.endswith(("v", "ive")):
            continue
        for _ in range(2):
            inputs = [wb.variable(x, device="gpu") for x in case.inputs(np.float64)]
            with machine.counting() as counts, wb.record():
                results = leaves(case.function(*inputs))
                wb.gradients([x for x in results if getattr(x, "_node", None)], inputs)
        if counts["waits"] or counts["uploads"]:
            waiting.add(case.name)
    assert sorted(name for name in waiting if not re.search("|".join(MAY_WAIT), name)) == []


def test_a_computed_index_costs_one_small_download(machine):
    x = wb.array(np.arange(1000.0), device="gpu")
    index = x.astype(int)
    with machine.counting() as counts:
        x[index]
    assert (counts["waits"], counts["bytes_down"]) == (1, 16)


def test_a_captured_cupy_array_is_compared_on_the_device(machine):
    table = runtime.modules.cupy.asarray(np.ones((100, 50))).T
    f, x = wb.cached(lambda x: (table * x).sum()), wb.array(2.0, device="gpu")
    f(x), f(x)
    with machine.counting() as counts:
        f(x)
    assert (counts["waits"], counts["bytes_down"], f.cache_info().hits) == (1, 1, 2)
    table[3, 7] = 2
    assert f(x).item() == 10_002


def recorded_rnn(device, scale=1.0):
    rng = np.random.default_rng(0)
    W = wb.variable(rng.normal(size=(200, 200)) * 0.07, device=device)
    with wb.record() as tape:
        h = wb.array(rng.normal(size=(300, 200)), device=device)
        for _ in range(6):
            h = np.tanh(h @ W)
        loss = np.log(h * scale + 1.001).sum()
    loss.backward()
    return tape


ONE_ARRAY = 300 * 200 * 8


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("look", "most_downloads"),
    [
        (
            lambda tape: [[x.text for x in pair] for pair in summaries.readings_of_all(tape.nodes)],
            4,
        ),
        (lambda tape: loop_summaries.norm_lines(tape.loops[0]), 2),
        (lambda tape: loop_summaries.heat_map(tape.loops[0], 0, "value"), 1),
        (lambda tape: loop_summaries.share_lines(tape.loops[0]), 1),
        (lambda tape: loop_summaries.truncation_lines(tape.loops[0], 0)["cosines"], 4),
        (lambda tape: details.details(tape["h"], None, ())["statistics"], 2),
        (lambda tape: [finding.message for finding in wb.diagnose(tape)], 12),
    ],
)
def test_looking_brings_back_summaries_in_batches(machine, look, most_downloads):
    tape = recorded_rnn("gpu")
    with machine.counting() as counts:
        found = look(tape)
    assert found == look(recorded_rnn("cpu"))
    assert counts["downloads"] <= most_downloads
    assert counts["bytes_down"] < ONE_ARRAY / 5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_search_for_a_nan_brings_back_no_array(machine):
    tape = recorded_rnn("gpu", 3.0)
    with machine.counting() as counts:
        found = wb.diagnose(tape)[0]
    assert (found.kind, found.node.op) == ("nan", "log")
    assert counts["bytes_down"] < ONE_ARRAY / 2


def test_a_widget_brings_back_no_array(machine):
    pytest.importorskip("anywidget")
    tape = recorded_rnn("gpu")
    with machine.counting() as counts:
        wb.show(tape)
    assert 0 < counts["downloads"] < 20
    assert counts["bytes_down"] < ONE_ARRAY / 5


def test_a_monitor_waits_twice_a_step(machine):
    def records(device):
        with wb.Monitor() as monitor:
            recorded_rnn(device)
        return monitor.to_records()

    with machine.counting() as counts:
        found = records("gpu")
    assert counts["waits"] == 2
    assert counts["bytes_down"] < 5000
    for ours, expected in zip(found, records("cpu"), strict=True):
        for column in ("mean", "std", "min", "max", "norm", "zeros"):
            assert_allclose(ours[column], expected[column], atol=1e-12)
