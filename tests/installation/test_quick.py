"""The parts of `make check-install` that need no new environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_main_job_needs_no_program_on_the_path(tmp_path):
    job = Path(__file__).with_name("main_job.py")
    subprocess.run([sys.executable, job], cwd=tmp_path, env=os.environ | {"PATH": ""}, check=True)
    assert (tmp_path / "rnn.html").exists()


def test_importing_loads_only_numpy_and_the_standard_library():
    script = (
        "import sys, numpy; before = set(sys.modules); import workbench; "
        "print(*(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.split(".")[0] for name in loaded if not name.startswith("_sysconfigdata")}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"workbench"}
    assert not [name for name in loaded if name.startswith("workbench.inspect")]


def test_binder_and_make_lab_open_the_first_lesson():
    first = min((ROOT / "notebooks").glob("*.ipynb")).name
    workspace = json.loads((ROOT / "binder/workspace.json").read_text())["data"]
    current = workspace["layout-restorer:data"]["main"]["current"]
    assert workspace[current]["data"]["path"] == f"notebooks/{first}"
    assert f"/lab/tree/{first}" in (ROOT / "Makefile").read_text()
    assert os.access(ROOT / "binder/postBuild", os.X_OK)
