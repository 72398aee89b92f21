"""Each exercise of the course accepts a right answer and refuses a plausible wrong one.

This is also the answer key.
"""

import linecache
import re
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
BLANK = re.compile(r"your_answer\([^()]*\)")
# For each exercise in order, a right answer and a wrong one.
ANSWERS = {
    "01-chain-rule": [
        ("2 * x * np.cos(x**2)", "np.cos(x**2)"),
        ("dy * (v + np.exp(u))", "dy * v + np.exp(u)"),
        ("x - wb.grad(f)(x) / wb.grad(wb.grad(f))(x)", "x - f(x) / wb.grad(f)(x)"),
    ],
    "02-digits": [
        ("h.T @ d_logits", "d_logits.T @ h"),
        ("d_z.sum(axis=0)", "d_z.mean(axis=0)"),
        ("(p - one_hot) / len(p)", "p - one_hot"),
    ],
    "03-custom-functions": [
        ("dy * np.tanh(x)", "np.tanh(x)"),
        ("dy / (3 * y**2 + 1)", "dy * (3 * y**2 + 1)"),
    ],
    "04-through-time": [
        ("(d_h * (1 - h**2)) @ W.T", "(d_h * (1 - h**2)) @ W"),
        ("shares[-k:].sum(axis=0)", "shares.sum(axis=0)"),
        ("gradient * min(1, limit / np.linalg.norm(gradient))", "gradient.clip(-limit, limit)"),
    ],
    "05-caching": [
        ("3", "4"),
        ("np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5)", "error**2 / 2"),
    ],
    "06-debugging": [
        ("logits.max(axis=1, keepdims=True)", "logits.max()"),
        ("1e-12", "0.0"),
    ],
    "07-pytorch": [
        ("z.clamp(min=0) + torch.log1p(torch.exp(-z.abs()))", "z.clamp(min=0)"),
        ("np.outer(d_z, before)", "np.outer(before, d_z)"),
        ("wb.grad(wb.grad(wb.torch.lgamma))(x)", "wb.grad(wb.torch.lgamma)(x)"),
    ],
    "08-gpu": [
        ("np.mean(logits.argmax(1) == y)", "np.sum(logits.argmax(1) == y)"),
        ("np.sum(np.where(x > 0, x, 0) ** 2)", "np.sum(x**2)"),
    ],
    "09-fitting-a-simulation": [
        ("wb.jacobian(simulate)(parameters)", "wb.grad(misfit)(parameters)"),
        ("J.T @ J / NOISE**2", "J.T @ J"),
    ],
}


def run(source, namespace):
    """Run a cell whose lines can be looked up, as in a notebook, so that nodes get names."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)


@pytest.mark.filterwarnings("ignore:.*non-interactive", "ignore::RuntimeWarning")
@pytest.mark.parametrize("lesson", ANSWERS)
def test_exercises_check_themselves(lesson, capsys, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.syspath_prepend(NOTEBOOKS)
    monkeypatch.setattr("workbench.show", lambda shown: None)
    cells = nbformat.read(NOTEBOOKS / f"{lesson}.ipynb", 4).cells
    answers, namespace = list(ANSWERS[lesson]), {"__name__": "lesson"}

    def verdict(source):
        run(source, namespace)
        return capsys.readouterr().out.splitlines()[-1]

    with np.printoptions():  # A lesson may change them.
        for source in (cell.source for cell in cells if cell.cell_type == "code"):
            if not BLANK.search(source):
                run(source, namespace)
                continue
            right, wrong = answers.pop(0)
            assert verdict(source) == "Not answered yet."
            assert verdict(BLANK.sub(wrong, source)).startswith("✗")
            assert verdict(BLANK.sub(right, source)) == "✓ Right."
    assert answers == []
