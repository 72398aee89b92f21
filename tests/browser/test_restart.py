from playwright.sync_api import expect

CELL = """import time, numpy as np, workbench as wb
view = wb.show(wb.trace(lambda x: np.sum(x**2), np.ones(3)))"""


def test_a_view_says_when_its_kernel_has_gone(open_notebook):
    notebook = open_notebook(CELL, "view._answer = lambda request: time.sleep(60)")
    view = notebook.view(0)
    view.section("Value")
    notebook.run(1)
    view.cards.first.click()
    expect(view.panel).to_contain_text("Waiting for the kernel")
    notebook.page.evaluate("panel.sessionContext.restartKernel()")
    expect(view.panel).to_contain_text("Run the cell again")  # For a question on its way.
    notebook.wait_for_kernel()
    view.button("Cost").click()
    expect(view.root.locator(".wb-notices")).to_contain_text("Run the cell again")  # And a new one.
