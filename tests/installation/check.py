"""Installs the last commit as a user would, in new environments. Run by `make check-install`.

For each Python, a wheel and a git URL each go into a venv outside the checkout. The main job then
runs there with nothing else on PATH: as a script, in JupyterLab, and in Notebook 7. With --binder,
micromamba and `postBuild` do what repo2docker would do inside its image.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from browser.lab import Notebook, View, running_browser, running_lab
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
JOB = Path(__file__).with_name("main_job.py")
# Nothing may lead an installed copy back to the checkout.
OUTSIDE = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def run(*command, cwd, environment=OUTSIDE):
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def check_widget(lab):
    with lab.open([JOB.read_text() + "tape"]) as notebook:
        view = notebook.view(0)
        view.root.get_by_label("Iteration", exact=True).fill("0")
        expect(view.root.locator(".wb-loop-frame")).to_contain_text("iteration 0")
        view.card("h = tanh").click()
        expect(view.section("Value")).to_contain_text(f"{np.tanh(0.5):.4g}")
        view.button("Step backward").click()
        expect(view.status).to_contain_text("Step 1 of")
        assert notebook.script_errors == []


def check_venv(python, source, browser):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        run(python, "-m", "venv", "venv", cwd=home)
        installed = home / "venv/bin/python"
        pip = (installed, "-m", "pip", "--quiet")
        requirement = f"git+{ROOT.as_uri()}@{commit()}"
        if source == "wheel":
            run(*pip, "wheel", "--no-deps", requirement, cwd=home)
            [requirement] = home.glob("*-py3-none-any.whl")
        # Only wheels, since a user may have no compiler.
        run(*pip, "install", "--only-binary=:all:", requirement, cwd=home)
        bare = OUTSIDE | {"PATH": str(installed.parent)}
        run(installed, shutil.copy(JOB, home), cwd=home, environment=bare)
        run(*pip, "install", "jupyterlab", "notebook>=7", cwd=home)
        for app in ("jupyterlab", "notebook"):
            (home / app).mkdir()
            options = {"app": app, "python": installed, "environment": bare}
            with running_lab(home / app, browser, **options) as lab:
                check_widget(lab)


def check_binder(browser):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        clone, programs = home / "notebooks", home / "env/bin"  # The server's root is the first.
        run("git", "clone", "--quiet", ROOT, clone, cwd=home)
        create = ("micromamba", "create", "--quiet", "--yes", "--prefix", programs.parent)
        run(*create, "--file", "binder/environment.yml", cwd=clone)
        environment = OUTSIDE | {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
            "JUPYTER_DATA_DIR": str(home / "data"),
        }
        run("binder/postBuild", cwd=clone, environment=environment)
        with running_lab(home, browser, python=programs / "python", environment=environment) as lab:
            page = browser.new_page()
            page.goto(f"{lab.address}lab?token={lab.token}")
            notebook = Notebook(page, None)
            notebook.wait_for_kernel()
            expect(page.get_by_role("heading", name="The chain rule on scalars")).to_be_visible()
            notebook.command("notebook:run-all-cells")
            View(page.locator(".wb").first).button("Step backward").click()
            expect(page.locator(".wb-status").first).to_contain_text("Step 1 of")
            page.close()
        execute = (programs / "jupyter", "execute", *sorted(clone.glob("notebooks/*.ipynb")))
        run(*execute, cwd=clone, environment=environment)


def commit():
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", metavar="PYTHON")
    parser.add_argument("--binder", action="store_true")
    options = parser.parse_args()
    with running_browser() as browser:
        for python in options.pythons:
            for source in ("wheel", "git"):
                check_venv(python, source, browser)
                print(f"ok: {python}, from {source}, in JupyterLab and Notebook 7", flush=True)
        if options.binder:
            check_binder(browser)
            print("ok: Binder's steps open the first lesson, and every lesson runs")


if __name__ == "__main__":
    main()
