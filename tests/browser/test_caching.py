"""The caching notebook, run as a reader would run it, and the view of a large graph."""

from pathlib import Path

from playwright.sync_api import expect

from browser.lab import View

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "05-caching.ipynb"
RNN = """import numpy as np, workbench as wb
def loss(W, h):
    for _ in range(100):
        h = np.tanh(h @ W)
    return np.sum(h)
step = wb.cached(wb.grad(loss))
step(np.eye(4), np.ones((2, 4)))
step"""
LOOP = """import numpy as np, workbench as wb
def loss(weights, xs):
    U, W = weights
    h = wb.foreach(lambda x, h: (None, np.tanh(x @ U + h @ W)), xs, np.zeros((8, 32)))[1]
    return np.sum(h**2)
step = wb.cached(wb.value_and_grad(loss))
for _ in range(3):
    step([np.eye(16, 32), np.eye(32)], np.ones((100, 8, 16)))
step"""
METHOD = """import numpy as np, workbench as wb
class Model:
    @wb.cached
    def forward(self, x):
        h = np.tanh(x)
        return h
model = Model()
model.forward(np.ones(3))
model.forward"""


def test_caching_notebook(open_notebook):
    notebook = open_notebook(copy_of=NOTEBOOK)
    page = notebook.page
    expect(page.get_by_alt_text("The recorded graph")).to_be_visible()  # With no kernel.
    notebook.command("notebook:clear-all-cell-outputs")
    for index in (1, 3, 5):
        notebook.run(index)
    view = notebook.view(8)
    traced, optimised = (view.root.locator(".wb-pane").nth(side) for side in (0, 1))
    expect(view.root).to_contain_text("199 hits · 1 miss")

    # The second `pred - y` is merged into the first, which then has both places in the source.
    expect(optimised.get_by_label("penalty = sum")).to_have_count(0)
    traced.get_by_label("%5 = subtract").click()
    expect(optimised.locator(".wb-selected")).to_have_attribute("aria-label", "%4 = subtract")
    expect(view.panel.locator("mark")).to_have_text("pred - y")
    expect(view.panel).to_contain_text("common subexpression")
    optimised.get_by_label("%4 = subtract").click()
    expect(traced.locator(".wb-selected")).to_have_count(2)
    expect(view.panel.locator("mark")).to_have_count(2)

    page.keyboard.press("Home")
    expect(optimised.get_by_label("penalty = sum")).to_have_count(1)
    expect(optimised.locator(".wb-region")).to_have_count(0)
    page.keyboard.press("ArrowRight")
    expect(view.status).to_contain_text("dead code")
    expect(traced.locator(".wb-met")).to_contain_text(["power", "penalty"])
    expect(optimised.get_by_label("penalty = sum")).to_have_count(0)
    page.keyboard.press("End")
    expect(optimised.locator(".wb-region").first).to_contain_text("fused")

    view.button("Memory").click()
    view.root.get_by_role("button", name="h, 16.4 kB").click()  # 64 × 32 × 8 bytes
    expect(view.panel).to_contain_text("h = tanh")

    notebook.run(10)
    expect(view.root).to_contain_text("Last miss: the contents of spread changed")
    view.button("Cache").click()
    reasons = ["contents of spread", "rate changed from 0.1 to 0.05", "shape (16, 2)"]
    expect(view.root.get_by_role("listitem")).to_contain_text(reasons)
    expect(view.root.get_by_label("Content comparisons")).to_contain_text("µs")
    view.root.locator("label", has_text="X: float64[16, 2]").click()
    view.button("Graphs").click()
    expect(traced.get_by_label("h = tanh")).to_contain_text("16×32")
    expect(notebook.run(12)).to_contain_text("99 hits and 1 miss")


def test_a_large_graph_is_paged(open_notebook):
    view = View(open_notebook(RNN).run(0).locator(".wb"))
    expect(view.root).to_contain_text("Only ops 1 to 200 of")
    view.button("Later ops").click()
    expect(view.root).to_contain_text("Only ops 201 to 400 of")
    view.button("Code").click()
    view.root.get_by_label("Generated source").get_by_role("button").first.click()
    expect(view.root).to_contain_text("Only ops 1 to 200 of")
    expect(view.panel.locator("mark")).to_have_text("h @ W")


def test_a_method_and_a_graph_end_a_cell(open_notebook):
    notebook = open_notebook(METHOD, "model.forward.graph()")
    assert notebook.view(0).button("Cache").is_visible()
    graph = notebook.view(1)
    expect(graph.card("h = tanh")).to_have_count(2)
    expect(graph.button("Cache")).to_have_count(0)


def test_machine_code_shows_each_piece_with_its_time(open_notebook):
    view = View(open_notebook(LOOP).run(0).locator(".wb"))
    view.button("Machine code").click()
    expect(view.root).to_contain_text("One call spends")
    region = view.root.locator("details", has_text="tanh").first
    expect(region.locator("summary")).to_contain_text("100 times")
    expect(region.locator("summary")).to_contain_text("µs")
    region.locator("summary").click()
    expect(region.get_by_label("LLVM code")).to_contain_text("fdiv")
    total = view.root.locator("details", has_text="sum").first
    total.locator("summary").click()
    total.get_by_role("button", name="sum").first.click()
    expect(view.panel.locator("mark")).to_have_text("np.sum(h**2)")
