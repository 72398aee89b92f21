"""Findings, changed copies, costs and comparisons, in the notebook on debugging."""

import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from browser.lab import View, number

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "06-debugging.ipynb"


def chip(view, text):
    return view.root.get_by_label("Findings").get_by_role("button").filter(has_text=text)


def test_debugging_notebook(open_notebook):
    notebook = open_notebook(copy_of=NOTEBOOK, height=1100)
    notebook.run(1)

    nan = notebook.view(3)
    chip(nan, "odds").click()
    expect(nan.panel.locator("h3")).to_have_text("odds = exp")  # Its box was closed.
    expect(nan.card("odds = exp").locator(".wb-flag")).to_be_visible()
    expect(nan.section("Finding")).to_contain_text("Remedy")
    expect(nan.root.locator(".wb-spread")).not_to_have_count(0)
    nan.button("Step to this node").click()
    expect(nan.status).to_contain_text("odds = exp sent gradient")

    dead = notebook.view(5)
    expect(chip(dead, "dead units")).to_be_visible()
    dead.root.get_by_label("Slide bias").fill("0.2")
    expect(dead.root.get_by_text("Changed copy")).to_be_visible()
    X, W1 = map(np.array, notebook.evaluate("[X.tolist(), new_weights()['W1'].numpy().tolist()]"))
    shown = dead.card("h = maximum(·, 0)").locator(".wb-value")
    assert number(shown.text_content()) == pytest.approx((X @ W1).max() + 0.2, rel=6e-3)
    expect(chip(dead, "dead units")).to_have_count(0)
    assert notebook.evaluate("bias.item()") == -2
    dead.button("Reset changes").click()
    expect(dead.root.get_by_text("Changed copy")).to_be_hidden()
    expect(dead.root.get_by_label("Value of bias")).to_have_value("-2")
    expect(chip(dead, "dead units")).to_be_visible()
    dead.button("Cost").click()
    dead.root.get_by_label("Cost to colour by").select_option("Memory")
    expect(dead.card("z = add")).to_contain_text("16.4 kB")  # 128 × 32 × 4 bytes

    detached = notebook.view(7)
    chip(detached, "cut off").click()
    expect(detached.section("Finding")).to_contain_text("detach")

    both = notebook.run(9)
    for title, value in [("First tape", "0"), ("Second tape", "−2")]:
        side = View(both.get_by_label(title).locator(".wb"))
        expect(side.card("bias")).to_contain_text("value differs")
        expect(side.section("Value").locator(".wb-scalar")).to_have_text(value)

    board = notebook.run(11).locator(".wb-monitor")
    expect(board).to_contain_text(re.compile("3,?000 steps"))
    expect(board.get_by_label("Names")).to_contain_text("W1")
    expect(notebook.run(12)).to_contain_text("correctly: True")


def test_cells_are_edited_and_another_branch_is_refused(open_notebook):
    notebook = open_notebook(
        """import numpy as np, workbench as wb
w = wb.variable([[1.0, 2.0], [3.0, 4.0]])
with wb.record() as tape:
    total = np.sum(w)
    y = total * total if total > 0 else total
y.backward()
tape"""
    )
    view = notebook.view(0)
    view.card("w").click()
    view.root.get_by_label("w[1, 0]").fill("5")
    result = view.card("y = multiply").locator(".wb-value")
    expect(result).to_have_text("144")
    expect(view.section("Gradient").locator(".wb-numbers span")).to_have_text(["24"] * 4)
    view.root.get_by_label("w[0, 0]").fill("-50")
    expect(view.root.get_by_role("alert")).to_contain_text(re.compile(r"branch.*where\.$"))
    expect(result).to_have_text("144")
    view.root.get_by_label("w[0, 0]").fill("0")
    expect(result).to_have_text("121")
    expect(view.root.get_by_role("alert")).to_have_count(0)
