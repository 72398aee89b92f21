"""The manual's examples run, its links lead somewhere, and its reference has every public name.

A page's `python` blocks run in order, as one program. Its `pycon` blocks are doctests. A block that
quotes the library's source must match it, and is not run.
"""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


# What a page's examples take for granted.
GIVEN = {
    "graph-format.md": "\n".join(blocks(ROOT / "docs/custom.md", "python")),
    "gpu.md": f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
import cupy_stand_in, numpy as np, workbench as wb
(stand_in := cupy_stand_in.installed()).__enter__()
""",
    "torch.md": """
import numpy as np, torch, workbench as wb
model, criterion = torch.nn.Linear(2, 1).double(), torch.nn.MSELoss()
torch_optimizer = torch.optim.SGD(model.parameters())
X, y = np.ones((3, 2)), np.ones((3, 1))
""",
}


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@cache
def library_source():
    return "".join(path.read_text("utf-8") for path in (ROOT / "workbench").rglob("*.py"))


def run(folder, *arguments):
    """In a process of its own, since an example may seed, set limits or declare ops."""
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", pages_with("python"))
def test_examples_run(page, tmp_path):
    examples = [block for block in blocks(page, "python") if block not in library_source()]
    (tmp_path / "example.py").write_text("\n".join([GIVEN.get(page.name, ""), *examples]), "utf-8")
    run(tmp_path, "example.py")


@pytest.mark.parametrize("page", pages_with("pycon"))
def test_sessions_print_what_they_show(page, tmp_path):
    (tmp_path / "session.txt").write_text("\n".join(blocks(page, "pycon")), "utf-8")
    run(tmp_path, "-m", "doctest", "session.txt")


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert set(wb.__all__) - set(re.findall(r"\bwb\.(\w+)", reference)) == set()
    members = {*wb.nn.__all__, *wb.optim.__all__, *wb.random.__all__}
    assert members - set(re.findall(r"`(\w+)`", reference)) == set()


def test_links_lead_somewhere_and_every_picture_is_used():
    targets = {
        (page.parent / link).resolve()
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    }
    assert [target for target in targets if not target.exists()] == []
    assert set((ROOT / "docs/images").resolve().iterdir()) - targets == set()
