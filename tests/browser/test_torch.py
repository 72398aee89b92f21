"""The lesson on PyTorch, in JupyterLab."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser.lab import number

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "07-pytorch.ipynb"


def test_pytorch_notebook(open_notebook):
    notebook = open_notebook(copy_of=NOTEBOOK, height=1300)
    notebook.run(1)

    mixed = notebook.view(3)
    expect(mixed.card("h = F.mish")).to_be_visible()
    mixed.button("Step backward").click()
    expect(mixed.status).to_contain_text("F.huber_loss")

    encoder = notebook.view(5)
    expect(encoder.root).to_contain_text("for mod in self.layers")
    encoder.card("x = norm2()").locator(".wb-toggle").click()
    gradient = encoder.card("layers.3.norm2.bias").locator(".wb-gradient")
    torchs = notebook.evaluate("encoder.layers[3].norm2.bias.grad.norm().item()")
    assert number(gradient.text_content()) == pytest.approx(torchs, rel=6e-3)
    encoder.root.get_by_role("slider", name="Iteration").fill("1")
    expect(encoder.card("layers.1.norm2.bias")).to_have_count(1)
    encoder.card("_sa_block()").locator(".wb-toggle").click()
    encoder.card("self_attn()").locator(".wb-toggle").click()
    expect(encoder.card("q = view(1, 2, 10, 8)")).to_have_count(1)
    encoder.button("Step backward").click()
    expect(encoder.status).to_contain_text("loss = mse_loss")

    expect(notebook.run(9)).to_contain_text("That was in step 23")
    rnn = notebook.view(11)
    rnn.root.get_by_label("Findings").get_by_role("button").click()
    expect(rnn.panel.locator("h3")).to_have_text("exp")
    expect(rnn.section("Finding")).to_contain_text("iteration 23")
    expect(rnn.root.get_by_role("slider", name="Iteration")).to_have_value("23")
