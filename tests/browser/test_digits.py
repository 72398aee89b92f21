"""The digits lesson, run as a reader would run it, against gradients derived by hand."""

import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_digits

from browser.lab import View, number

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "02-digits.ipynb"


def first_step_by_hand():
    digits = load_digits()
    rng = np.random.default_rng(0)
    batch = rng.permutation(len(digits.data))[:64]
    X, one_hot = digits.data[batch] / 16, np.eye(10)[digits.target[batch]]
    W1, W2 = rng.normal(0, 1 / 8, (64, 32)), rng.normal(0, 1 / 6, (32, 10))
    h = np.tanh(X @ W1)
    p = np.exp(h @ W2)
    p /= p.sum(axis=1, keepdims=True)
    d_logits = (p - one_hot) / 64
    d_h = d_logits @ W2.T
    d_z = d_h * (1 - h**2)
    gradients = {"logits = add": d_logits, "W2": h.T @ d_logits, "h = tanh": d_h, "W1": X.T @ d_z}
    return -np.mean(np.log(p[one_hot == 1])), h, gradients


def assert_describes(shown, array):
    expected = {"min": array.min(), "max": array.max(), "mean": array.mean(), "std": array.std()}
    expected["norm"] = np.linalg.norm(array)
    assert {name: shown[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_digits_notebook(open_notebook):
    loss, h, gradients = first_step_by_hand()
    notebook = open_notebook(copy_of=NOTEBOOK)
    page = notebook.page
    # Just cloned, the notebook is not trusted and has not run, and still it has its pictures.
    expect(page.get_by_alt_text("The recorded graph").first).to_be_visible()

    notebook.command("notebook:clear-all-cell-outputs")
    notebook.command("notebook:run-all-cells")
    printed = page.locator(".jp-OutputArea-output", has_text="held-out accuracy").inner_text()
    assert float(re.search(r"([\d.]+)%", printed)[1]) > 95

    view = View(page.locator(".wb").first)
    assert number(view.section("Value").inner_text()) == pytest.approx(loss, rel=1e-5)
    view.card("h = tanh").click()
    expect(view.panel.locator("mark")).to_have_text("np.tanh(z)")
    for fact in ("float64", "(64, 32)", "cpu", "cell 3, line 5", "(1 − h²)"):
        expect(view.panel).to_contain_text(fact)
    assert_describes(view.statistics("Value"), h)
    assert_describes(view.statistics("Gradient"), gradients["h = tanh"])

    # Each gradient is absent until its step, and then right.
    view.button("Reset").click()
    expect(view.status).to_contain_text("Step 0 of")
    arrived = []
    for position in range(1, int(re.search(r"of (\d+)", view.status.inner_text())[1]) + 1):
        view.button("Step backward").click()
        expect(view.status).to_contain_text(f"Step {position} of")
        for title, gradient in gradients.items():
            text = view.card(title).locator(".wb-gradient").text_content()
            if text and title not in arrived:
                arrived.append(title)
                if title != "logits = add":  # Its first contribution is only part of the sum.
                    assert number(text) == pytest.approx(np.linalg.norm(gradient), rel=6e-3)
    assert (arrived[0], set(arrived[1:3]), arrived[3]) == ("logits = add", {"W2", "h = tanh"}, "W1")
    for title in ("logits = add", "W1"):
        view.card(title).click()
        assert_describes(view.statistics("Gradient"), gradients[title])
    view.button("Undo step").click()
    expect(view.card("W1").locator(".wb-gradient")).to_have_text("")
