"""Starts a real JupyterLab on loopback and drives it with Chromium. Benchmarks use this too."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECONDS = 60
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Every cell stays in the page, wherever it is scrolled to.
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # Nothing but loopback.
]


class Lab:
    def __init__(self, browser, address, token, folder, app):
        self.browser, self.address, self.token, self.folder = browser, address, token, folder
        self.app = app

    @contextmanager
    def open(self, cells=(), *, copy_of=None, width=1280, height=900, scale=1):
        """A new page on a new notebook, made of code `cells` or copied from a file."""
        name = f"{secrets.token_hex(4)}.ipynb"
        if copy_of is None:
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            code = [nbformat.v4.new_code_cell(cell) for cell in cells]
            content = nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel})
            nbformat.write(content, self.folder / name)
        else:
            shutil.copy(copy_of, self.folder / name)
            for module in copy_of.parent.glob("*.py"):  # The lessons import these.
                shutil.copy(module, self.folder)
        viewport = {"width": width, "height": height}
        context = self.browser.new_context(viewport=viewport, device_scale_factor=scale)
        try:
            page = context.new_page()
            page.set_default_timeout(PATIENCE_SECONDS * 1000)
            notebook = Notebook(page, self.folder / name)
            workspace = name.removesuffix(".ipynb")
            route = "notebooks" if self.app == "notebook" else f"lab/workspaces/{workspace}/tree"
            page.goto(f"{self.address}{route}/{name}?token={self.token}")
            notebook.wait_for_kernel()
            yield notebook
            page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        finally:
            context.close()


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.script_errors = []
        self.bytes_received = 0  # From the kernel and the server, over WebSockets.
        page.on("pageerror", self._note_error)
        page.on("websocket", lambda socket: socket.on("framereceived", self._count_bytes))

    def _count_bytes(self, frame):
        self.bytes_received += len(frame)

    def _note_error(self, error):
        if "workbench/" in (error.stack or ""):
            self.script_errors.append(error.stack)

    def wait_for_kernel(self):
        self.page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext
                ?.session?.kernel?.status === "idle" """
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.page.evaluate(
            "window.panel = jupyterapp.shell.currentWidget; jupyterapp.shell.collapseLeft()"
        )

    def command(self, name, **arguments):
        """Run one of JupyterLab's commands, and wait until it has finished."""
        script = "async ([name, options]) => { await jupyterapp.commands.execute(name, options) }"
        self.page.evaluate(script, [name, arguments])

    def run(self, index, *, wait=True):
        """Run the cell at `index`, and return it."""
        self.page.evaluate(
            """async ([index, wait]) => {
                jupyterapp.shell.activateById(panel.id);
                panel.content.activeCellIndex = index;
                const finished = jupyterapp.commands.execute("notebook:run-cell");
                if (wait) await finished;
            }""",
            [index, wait],
        )
        return self.cell(index)

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def view(self, index):
        """Run the cell at `index`, and return the view that it shows."""
        return View(self.run(index).locator(".wb"))

    def evaluate(self, expression):
        """The value of a Python expression in the notebook's kernel, through JSON."""
        reply = self.page.evaluate(
            """async (value) => {
                const request = { code: "", silent: true, user_expressions: { value } };
                const { kernel } = panel.sessionContext.session;
                const reply = await kernel.requestExecute(request).done;
                return reply.content.user_expressions.value;
            }""",
            f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))",
        )
        assert reply["status"] == "ok", reply
        return json.loads(reply["data"]["text/plain"])

    def use_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


class View:
    """One graph widget, found as a user would find its parts: by their names."""

    def __init__(self, root):
        self.root = root
        self.panel = root.get_by_label("Selected node")
        self.cards = root.locator(".wb-card")
        self.status = root.locator(".wb-status")
        root.wait_for()

    def card(self, title):
        return self.cards.and_(self.root.get_by_label(title, exact=True))

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def section(self, name):
        expect(self.panel).to_have_attribute("aria-busy", "false")
        return self.panel.get_by_label(name, exact=True)

    def statistics(self, name):
        """The numbers listed under "Value" or "Gradient"."""
        section = self.section(name)
        labels, texts = (section.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
        return dict(zip(labels, map(number, texts), strict=True))


def number(text):
    """The number that ends a text such as "‖∇‖ 1.2e−3"."""
    return float(text.split()[-1].replace("−", "-").replace("∞", "inf"))


@contextmanager
def running_browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 3)
    with sync_playwright() as playwright:
        # With no system Chromium this takes Playwright's own, and fails if that is missing.
        system = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=system, args=CHROMIUM_FLAGS)


@contextmanager
def running_lab(home, browser=None, *, app="jupyterlab", python=sys.executable, environment=None):
    """A server whose notebooks, settings and history all stay under `home`.

    `app` may also be "notebook", for Notebook 7.
    """
    folder = home / "notebooks"
    folder.mkdir(exist_ok=True)
    for plugin, values in SETTINGS.items():
        path = home / "settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    places = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    places = {name: str(home / place) for name, place in places.items()}
    environment = (environment or os.environ) | places
    command = [
        *(python, "-m", app, "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        f"--ServerApp.root_dir={folder}",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (home / "server.log").open("w") as log:
        environment["JUPYTER_TOKEN"] = token
        server = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
    try:
        address = _address_of(server, home)
        with nullcontext(browser) if browser else running_browser() as browser:
            yield Lab(browser, address, token, folder, app)
    finally:
        server.terminate()
        server.wait()


def _address_of(server, home):
    """Wait until the server is listening, on whichever port was free."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in (home / "server.log").read_text():
            return json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError("JupyterLab did not start:\n" + (home / "server.log").read_text())
