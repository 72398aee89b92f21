"""The notebook on custom functions, in which a reader catches a wrong backward with a button."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from browser.lab import number

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "03-custom-functions.ipynb"


def test_the_check_finds_the_wrong_backward(open_notebook):
    notebook = open_notebook(copy_of=NOTEBOOK)
    for index in (1, 3):
        notebook.run(index)
    view = notebook.view(13)

    view.card("gate = Swish").click()
    expect(view.panel).to_contain_text("x times its sigmoid.")
    expect(view.section("Inputs")).to_contain_text("x ← x")
    expect(view.section("Source")).to_contain_text("the product rule has a second term")
    expect(view.section("Saved for backward")).to_contain_text(f"{1 / (1 + np.exp(2)):.4g}")
    view.button("Check gradient").click()
    check = view.section("Gradient check")
    expect(check).to_contain_text("backward disagrees with finite differences for x")
    entry, wrong, right, _ = check.locator(".wb-worst td").all_inner_texts()
    x = np.linspace(-2, 2, 5)[int(entry[2])]
    # The true slope is s + x s (1 - s), and backward gives only s.
    assert number(right) / number(wrong) == pytest.approx(1 + x / (1 + np.exp(x)), rel=2e-3)

    view.card("h = Softplus").click()
    expect(view.panel).to_contain_text("without overflow")
    view.button("Check gradient").click()
    expect(view.section("Gradient check")).to_contain_text("backward agrees")
