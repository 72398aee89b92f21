import re

from playwright.sync_api import expect

from browser.lab import View

SETUP = """import pathlib, time
import numpy as np, workbench as wb
%load_ext workbench
x = wb.variable(3.0)"""


def test_a_view_updates_while_its_cell_runs_and_leaves_a_picture_when_saved(open_notebook):
    notebook = open_notebook(
        SETUP,
        """%%record
def wait_for(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.05)

time.sleep(1)
a = x * x
wait_for("seen-first-op")
b = a + 1
b.backward()""",
        "x",
    )
    notebook.run(0)
    view = View(notebook.run(1, wait=False).locator(".wb"))
    expect(view.cards).to_have_count(2)
    (notebook.path.parent / "seen-first-op").touch()
    expect(view.card("x")).to_contain_text("∇ 6")
    still = notebook.page.get_by_alt_text("The recorded graph")
    expect(still).to_be_hidden()

    notebook.run(2)
    notebook.command("docmanager:save")
    assert "∇ 6" in notebook.path.read_text("utf-8")
    notebook.page.evaluate("panel.sessionContext.shutdown()")
    notebook.page.reload()
    expect(still).to_be_visible()
    expect(notebook.page.locator(".wb")).to_have_count(0)


def test_a_docked_view_follows_a_tape_across_cells(open_notebook):
    notebook = open_notebook(
        SETUP, "%record on tape", "wb.show(tape, dock=True)", "y = np.exp(x)", "%record off"
    )
    for index in range(5):
        notebook.run(index)
    docked = View(notebook.page.locator(".jupyterlab-sidecar .wb"))
    expect(notebook.page.locator(".wb")).to_have_count(2)
    docked.card("y = exp").click()
    docked.button("Step backward").click()
    expect(docked.card("x")).to_contain_text("∇ 20.09")

    notebook.run(2)  # Running the cell again replaces its panel.
    expect(notebook.page.locator(".jupyterlab-sidecar")).to_have_count(1)


def test_a_training_loop_can_be_inspected_as_it_runs_and_step_by_step_afterwards(open_notebook):
    notebook = open_notebook(
        SETUP,
        """%%record
while not pathlib.Path("stop-training").exists():
    loss = x * x
    loss.backward()
    x -= 0.001 * x.grad
    time.sleep(0.02)""",
    )
    notebook.run(0)
    view = View(notebook.run(1, wait=False).locator(".wb"))
    expect(view.root.locator(".wb-picker")).to_contain_text(re.compile(r"of \d\d"))
    # In one call, since each update replaces the cards.
    place = view.root.evaluate("(view) => view.querySelector('.wb-leaf').getBoundingClientRect()")
    notebook.page.mouse.click(place["x"] + 20, place["y"] + 20, delay=400)
    notebook.page.wait_for_timeout(400)  # The choice lasts from one training step to the next.
    expect(view.panel.locator("h3")).to_have_text("x")
    (notebook.path.parent / "stop-training").touch()
    notebook.wait_for_kernel()

    view.root.get_by_label("Training step").fill("2")
    expect(view.card("x")).to_contain_text("∇ 5.988")


def test_a_timeout_or_a_huge_graph_leaves_a_message_and_a_working_kernel(open_notebook):
    notebook = open_notebook(
        SETUP,
        """from workbench.inspect import graphviz_process
graphviz_process.TIMEOUT_SECONDS = 0.001
with wb.record() as tape:
    y = x
    exec("y = np.sin(-y) * x;" * 2500)  # A loop would fold.
tape""",
        "graphviz_process.TIMEOUT_SECONDS = 10\ntape",
    )
    notebook.run(0)
    expect(notebook.view(1).root).to_contain_text("took more than 0.001 s")
    view = notebook.view(2)
    expect(view.root).to_contain_text("Only the end of this graph of 7,501 nodes is drawn")
    view.button("Step backward").click()
    expect(view.status).to_contain_text(re.compile(r"Step 1 of 7,?500"))
