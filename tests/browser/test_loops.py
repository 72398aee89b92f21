"""The loop view: the notebook on backpropagation through time, and a loop in a cached call."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from browser.lab import number

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "04-through-time.ipynb"


def through_time_by_hand(notebook, gain):
    """The norm of each state's gradient, and each step's share of the gradient of W."""
    E, W, V = map(
        np.array, notebook.evaluate(f"[new_weights({gain})[k].numpy().tolist() for k in 'EWV']")
    )
    *prompt, answer = notebook.evaluate("codes[: STEPS + 1].tolist()")
    states = [np.zeros(len(W))]
    for char in prompt:
        states.append(np.tanh(states[-1] @ W + E[char]))
    odds = np.exp(states[-1] @ V)
    d_h = V @ (odds / odds.sum() - np.eye(len(odds))[answer])
    norms, shares = [], []
    for t in reversed(range(len(prompt))):
        d_z = d_h * (1 - states[t + 1] ** 2)
        norms.insert(0, np.linalg.norm(d_h))
        shares.insert(0, np.outer(states[t], d_z))
        d_h = W @ d_z
    return norms, np.array(shares)


def gradient_on(view, title):
    return number(view.card(title).locator(".wb-gradient").text_content())


def gradient_at(view, title, iteration):
    view.root.get_by_label("Iteration", exact=True).fill(str(iteration))
    expect(view.root.locator(".wb-loop-frame")).to_contain_text(f"iteration {iteration}")
    return gradient_on(view, title)


def near(expected):
    return pytest.approx(expected, rel=6e-3, abs=0)


def test_through_time_notebook(open_notebook):
    notebook = open_notebook(copy_of=NOTEBOOK, height=1100)
    notebook.run(1)
    view = notebook.view(3)
    norms, shares = through_time_by_hand(notebook, gain=0.8)
    assert norms[0] < 1e-8 * norms[59]
    assert view.cards.count() <= 15
    for iteration in (0, 30, 59):
        assert gradient_at(view, "h = tanh", iteration) == near(norms[iteration])

    # A click on a chart moves the scrubber, and the other charts with it.
    expect(view.root.locator(".wb-charts")).to_have_attribute("aria-busy", "false")
    view.root.get_by_label("Norm by iteration").locator("svg").click()
    chosen = int(view.root.get_by_label("Iteration number").input_value())
    assert 15 < chosen < 35
    expect(view.root.locator(".wb-loop-frame")).to_contain_text(f"iteration {chosen}")
    readouts = view.root.get_by_label("Shares", exact=True).locator("figcaption b")
    assert number(readouts.first.inner_text()) == near(np.linalg.norm(shares[chosen]))

    view.root.get_by_label("Steps before backward stops").fill("3")
    error = view.root.get_by_label("Truncation").locator("figcaption b").first.inner_text()
    assert number(error) == near(np.linalg.norm(shares[:-3].sum(0)) / np.linalg.norm(shares.sum(0)))

    # Up to the loop, and then back through three iterations.
    for _ in range(4):
        view.button("Step one iteration").click()
    expect(view.card("W")).to_contain_text("partial: 3 of 60")
    assert gradient_on(view, "W") == near(np.linalg.norm(shares[-3:].sum(0)))
    assert gradient_on(view, "h · iteration 56") == near(norms[56])
    view.button("Step backward").click()
    expect(view.card("h · iteration 55").locator(".wb-gradient")).to_have_text("")
    view.button("3").click()
    expect(view.card("h = tanh")).to_have_count(3)

    exploding = notebook.view(5)
    assert gradient_at(exploding, "h = tanh", 0) > 1e6 * gradient_at(exploding, "h = tanh", 59)

    # One slider takes it from vanishing to exploding, on the cards and in the charts.
    sliding = notebook.view(7)
    assert gradient_at(sliding, "h = tanh", 0) == near(norms[0])
    charted = sliding.root.get_by_label("Norm by iteration").locator("figcaption b")
    sliding.root.get_by_label("Slide gain").fill("3")
    expect(sliding.root.get_by_text("Changed copy")).to_be_visible()
    grown, _ = through_time_by_hand(notebook, gain=3)
    assert grown[0] > 100 * grown[59]
    assert gradient_on(sliding, "h = tanh") == near(grown[0])
    expect(sliding.root.locator(".wb-charts")).to_have_attribute("aria-busy", "false")
    assert number(charted.inner_text()) == near(grown[0])
    for iteration in (1, 2, 3):  # The later ones have been fetched ahead.
        assert gradient_at(sliding, "h = tanh", iteration) == near(grown[iteration])
    sliding.button("Reset changes").click()
    expect(sliding.root.get_by_text("Changed copy")).to_be_hidden()
    assert gradient_at(sliding, "h = tanh", 2) == near(norms[2])

    lstm = notebook.view(9)
    assert 0.1 < gradient_at(lstm, "c = add", 1) / gradient_at(lstm, "c = add", 59) < 10


def test_a_cached_call_opens_to_its_loop(open_notebook):
    notebook = open_notebook(
        """import numpy as np, workbench as wb
@wb.cached
def shrink(w):
    h = w
    for _ in range(6):
        h = h * w
    return h
w = wb.variable(0.5)
with wb.record() as tape:
    y = shrink(w)
    loss = 3 * y
loss.backward()
tape"""
    )
    view = notebook.view(0)
    view.root.locator(".wb-is-cached").dblclick()
    assert gradient_at(view, "h = multiply", 2) == near(3 * 0.5**3)
    view.button("Play the iterations").click()
    expect(view.root.locator(".wb-loop-frame")).to_contain_text("iteration 5")
    view.button("Leave the cached call").click()
    expect(view.root.locator(".wb-is-cached")).to_be_visible()
    expect(view.root.get_by_label("Iteration", exact=True)).to_have_count(0)
