import math
import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from browser.lab import number

IMPORTS = "import numpy as np, workbench as wb\n"
CHAIN_RULE = f"""{IMPORTS}x = wb.variable(2.0)
with wb.record() as tape:
    s = np.sin(x)
    y = s * x
y.backward()
tape"""


def test_stepping_by_keyboard_shows_partial_sums_and_filled_in_formulas(open_notebook):
    notebook = open_notebook(CHAIN_RULE)
    view, keyboard = notebook.view(0), notebook.page.keyboard
    x = view.card("x")
    x.click()
    keyboard.press("ArrowRight")
    expect(x.locator(".wb-gradient")).to_have_text(f"∇ {math.sin(2):.4g}")
    expect(x).to_contain_text("partial: 1 of 2")
    x.click()
    assert number(view.section("Gradient").locator(".wb-numbers").inner_text()) == pytest.approx(
        math.sin(2), rel=1e-5
    )
    expect(view.section("Partial sums")).to_contain_text("not yet")

    keyboard.press("ArrowRight")
    expect(x.locator(".wb-gradient")).to_have_text(f"∇ {math.sin(2) + 2 * math.cos(2):.4g}")
    formula = view.section("Local derivative").inner_text()
    assert "∂L/∂x = ∂L/∂s · cos x" in formula
    assert number(formula) == pytest.approx(2 * math.cos(2), rel=1e-3)

    keyboard.press("ArrowLeft")
    expect(view.status).to_contain_text("Step 1 of 2")
    keyboard.press("Home")
    expect(x.locator(".wb-gradient")).to_have_text("")
    keyboard.press("Space")
    expect(view.status).to_contain_text("Step 2 of 2")
    expect(view.button("Play")).to_be_visible()
    keyboard.press("ArrowUp")
    expect(view.panel.locator("h3")).to_have_text("x")

    # In JupyterLab's command mode these would delete or cut the cell.
    keyboard.type("ddx")
    view.button("Reset").click()
    keyboard.type("ddxs")
    expect(view.status).to_contain_text("Step 1 of 2")


def test_boxes_search_camera_colours_and_export(open_notebook):
    notebook = open_notebook(f"""{IMPORTS}
def bend(x):
    inner = np.tanh(x)
    return inner * 100

w = wb.variable(0.5)
with wb.record() as tape:
    out = np.square(bend(w))
out.backward()
tape""")
    view, page = notebook.view(0), notebook.page
    view.card("w").click()
    page.keyboard.type("/e")
    expect(view.root.locator(".wb-matches")).to_have_text("1/3")
    page.keyboard.press("Enter")
    expect(view.root.locator(".wb-matches")).to_have_text("2/3")
    view.root.get_by_label("Search").fill("inner")
    expect(view.root.locator(".wb-card:not(.wb-dimmed)")).to_contain_text(["bend()"])
    view.root.get_by_label("Search").fill("")
    view.root.locator(".wb-toggle").click()
    view.card("inner = tanh").hover()
    expect(view.root.get_by_role("tooltip")).to_contain_text("inner = np.tanh(x)")

    def tint(title):
        return float(view.card(title).locator(".wb-tint").get_attribute("fill-opacity"))

    assert tint("w") > tint("out = square")
    view.button("Values").click()
    assert tint("w") < tint("out = square")

    view.button("Fit").click()
    start = view.card("w").bounding_box()
    view.card("w").hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 + 60, start["y"] + 20, steps=3)
    page.mouse.up()
    assert view.card("w").bounding_box()["x"] == pytest.approx(start["x"] + 60, abs=2)
    view.button("Zoom in").click()
    assert view.card("w").bounding_box()["width"] > 1.2 * start["width"]
    view.button("Fit").click()
    assert view.card("w").bounding_box()["x"] == pytest.approx(start["x"], abs=1)

    with page.expect_download() as download:
        view.button("Export SVG").click()
    exported = "".join(ElementTree.parse(download.value.path()).getroot().itertext())
    assert "inner = tanh" in exported and "Colour: value size" in exported

    view.root.locator(".wb-toggle").click()
    expect(view.card("inner = tanh")).to_have_count(0)


def test_arrays_of_every_kind_and_hostile_text(open_notebook):
    name = "<img src=x onerror=a()>"
    notebook = open_notebook(f"""{IMPORTS}
small = wb.variable(np.arange(24.0).reshape(2, 3, 2, 2), name={name!r})
wide = wb.variable(np.arange(900.0).reshape(3, 300) - 2)
with np.errstate(all="ignore"), wb.record() as tape:
    root = np.sqrt(wide)
    loss = small.sum() + root.sum()  # </pre><script>a()</script>
tape""")
    view = notebook.view(0)
    expect(view.section("Gradient")).to_contain_text("No backward pass")
    expect(view.panel.locator("pre")).to_contain_text("</pre><script>a()</script>")

    view.card(name).click()
    expect(view.panel.locator("h3")).to_have_text(name)
    expect(view.root.locator("img, script")).to_have_count(0)
    view.panel.get_by_label("Index on axis 0").fill("1")
    view.panel.get_by_label("Index on axis 1").fill("2")
    expect(view.panel.locator(".wb-numbers span")).to_have_text(["20", "21", "22", "23"])

    view.card("root = sqrt").click()
    expect(view.card("root = sqrt")).to_contain_text("has NaN")
    assert view.statistics("Value")["NaN"] == 2
    expect(view.section("Value")).to_contain_text("Shows 1 column in 3")
    view.panel.locator("canvas").hover()
    caption = view.panel.locator("figcaption").inner_text()
    row, column = map(int, re.match(r"\[(\d+), (\d+)\]", caption).groups())
    assert number(caption) == pytest.approx(math.sqrt(300 * row + column - 2), rel=1e-3)
