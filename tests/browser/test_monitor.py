"""The dashboard, from a live training run to the op that made a NaN."""

import re

from playwright.sync_api import expect

from browser.lab import View

TRAINING = """import pathlib, time, numpy as np, workbench as wb
w, monitor = wb.variable([3.0, 4.0]), wb.Monitor()
wb.show(monitor)
def step(shift):
    with wb.record():
        h = w
        for t in range(4):
            gate = np.sqrt(h - shift * (t == 2))
            h = gate * gate
        loss = np.sum(h * h)
    loss.backward()
with monitor, np.errstate(all="ignore"):
    while not pathlib.Path("stop-monitoring").exists():
        step(0)
        time.sleep(0.01)
    step(9)"""


def test_dashboard(open_notebook):
    notebook = open_notebook(TRAINING)
    cell = notebook.run(0, wait=False)
    board = View(cell.locator(".wb-monitor"))
    rows = board.root.get_by_label("Names").locator("tbody tr")
    expect(board.root.locator(".wb-progress")).to_have_text(re.compile(r"\d\d steps"))
    # While the cell runs: the root mean square of (3, 4), the norm of (6, 8), and 10 / 5.
    expect(rows.last.locator("td")).to_have_text(["2", "3.54", "10", "2"])
    (notebook.path.parent / "stop-monitoring").touch()

    expect(board.root.get_by_role("alert")).to_contain_text("NaN in gate = sqrt")
    expect(board.root.get_by_role("alert")).to_contain_text("iteration 2")
    board.button("loss").click()
    expect(board.root).to_contain_text("Gradients of loss")
    board.button("Events").click()
    board.root.get_by_label("Filter").fill("gate forward nan")
    expect(board.root.get_by_label("Event log").locator("tbody tr")).to_contain_text(["4 NaN"])

    board.button("Open in the graph").click()
    graph = View(cell.locator(".wb-culprit .wb"))
    expect(graph.panel.locator("h3")).to_have_text("gate = sqrt")
    expect(graph.section("Value")).to_contain_text("NaN")
    board.button("Close the graph").click()
    expect(graph.root).to_have_count(0)
    expect(cell.locator("img[alt]")).to_be_hidden()  # The picture for readers with no kernel.
    expect(cell.locator("img[alt]")).to_have_count(1)
