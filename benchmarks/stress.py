"""The views under abuse, in a real JupyterLab: `make bench-stress`, or name some trials.

Each trial prints its times, the longest that the page was blocked, and the kernel's memory at the
start, in use, and once the view is gone. It fails if the view stops working or says nothing.
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from browser.lab import View, running_lab
from playwright.sync_api import expect

SETUP = """
import gc, sys, threading
import numpy as np, psutil, workbench as wb
from workbench.inspect.graphviz_process import PROCESS
from workbench_jupyter import showing, widget
rng = np.random.default_rng(0)

def memory():
    gc.collect()
    megabytes = psutil.Process().memory_info().rss / 1e6
    return f"{megabytes:.0f} MB and {sys.getallocatedblocks():,} objects"

def rnn(steps, batch=1, units=4):
    W = wb.variable(rng.normal(0, units**-0.5, (units, units)))
    with wb.record() as tape:
        h = np.ones((batch, units))
        for x in rng.normal(size=(steps, batch, units)):
            h = np.tanh(h @ W + x)
        loss = np.sum(h**2)
    loss.backward()
    return tape

def tangle(ops, reach):
    lines = "pool.append(pool[rng.integers(-reach, 0)] * pool[rng.integers(-reach, 0)])\\n" * ops
    pool = [wb.variable(1.0) for _ in range(reach)]
    with wb.record() as tape:
        exec(lines, globals(), {"pool": pool, "reach": reach})
    pool[-1].backward()
    return tape
"""
WATCH_PAGE = """window.blocked = 0;
new PerformanceObserver((tasks) => {
    blocked = Math.max(blocked, ...tasks.getEntries().map((task) => task.duration));
}).observe({ entryTypes: ["longtask"] });"""
TRIALS = {}


def trial(*cells):
    """The notebook has `SETUP` as cell 0, and then `cells`."""
    return lambda function: TRIALS.setdefault(function.__name__, (function, cells))


@contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"  {what}: {time.perf_counter() - started:.2f} s", flush=True)


def settled(view):
    expect(view.panel).to_have_attribute("aria-busy", "false")
    return view


def steps(view):
    view.button("Step backward").click()
    expect(view.status).to_contain_text("Step 1 of")


def let_go(notebook, index):
    """Run the cell that shows the view with other text, as a user who moves on would."""
    print(f"  in use: {notebook.evaluate('memory()')}")
    source = "panel.content.widgets[at].model.sharedModel.source = 'tape = None'"
    notebook.page.evaluate(f"(at) => {source}", index)
    notebook.run(index)


@trial("tape = rnn(333_333)", "wb.show(tape);", "1")
def million_ops(notebook):
    with timed("record and backward"):
        notebook.run(1)
    with timed("picture"):
        view = settled(notebook.view(2))
    with timed("charts"):
        expect(view.root.locator(".wb-charts")).to_have_attribute("aria-busy", "false")
    with timed("scrub"):
        view.root.get_by_label("Iteration", exact=True).fill("1234")
        expect(view.root.locator(".wb-loop-frame")).to_contain_text("iteration 1234")
    with timed("refusal to step"):
        view.button("Step backward").click()
        expect(view.status).to_contain_text("Use wb.Stepper")
    with timed("refusal to measure costs"):
        view.button("Cost").click()
        expect(view.root.locator(".wb-notices")).to_contain_text("up to 200,000 nodes")
    with timed("next cell"):
        notebook.run(3)
    with timed("save_html"):
        size = notebook.evaluate("wb.save_html(tape, 'million.html').stat().st_size")
    print(f"    {size:,} bytes")
    let_go(notebook, 2)


@trial("tape = tangle(5_000, 10)", "wb.show(tape);", "tape = tangle(5_000, 400)", "wb.show(tape);")
def nothing_to_fold(notebook):
    notebook.run(1)
    with timed("picture"):
        view = settled(notebook.view(2))
    expect(view.root.locator(".wb-notices")).to_contain_text("Only the end of this graph")
    with timed("first step"):
        steps(view)
    notebook.run(3)
    with timed("picture or message, with long arrows"):
        notice = notebook.view(4).root.locator(".wb-notices").inner_text()
    print(f"    {notice[:70]}")
    let_go(notebook, 2)
    let_go(notebook, 4)


@trial(
    "def big():\n"
    "    x = wb.variable(rng.random((16_384, 16_384), np.float32))\n"
    "    with wb.record() as tape:\n"
    "        loss = np.sum(x)\n"
    "    loss.backward()\n"
    "    return tape\n"
    "tape = big()",
    "wb.show(tape);",
)
def gigabyte_array(notebook):
    notebook.run(1)
    with timed("picture"):
        view = settled(notebook.view(2))
    with timed("inspector"):
        view.card("x").click()
        expect(view.section("Value")).to_contain_text("Shows 1 row in 128")
    with timed("statistics"):
        view.button("Compute statistics").first.click()
        expect(view.section("Value")).to_contain_text("mean")
    assert abs(view.statistics("Value")["mean"] - 0.5) < 1e-3
    with timed("first step"):
        steps(view)
    let_go(notebook, 2)


@trial(*["rnn(20)"] * 200)
def two_hundred_widgets(notebook):
    page = notebook.page
    with timed("run all"):
        notebook.command("notebook:run-all-cells")
        view = settled(View(notebook.cell(200).locator(".wb")))
    with timed("first step"):
        steps(view)
    expect(page.locator(".wb")).to_have_count(50)
    expect(page.get_by_alt_text("The recorded graph").first).to_be_visible()
    print(f"  sent: {notebook.bytes_received / 1e6:.0f} MB")


@trial("rnn(50)")
def reload(notebook):
    steps(settled(notebook.view(1)))
    notebook.command("docmanager:save")
    with timed("until the view is back"):
        notebook.page.reload()
        notebook.wait_for_kernel()
        view = settled(View(notebook.cell(1).locator(".wb")))
    view.button("Step backward").click()
    expect(view.status).to_contain_text("Step 2 of")


@trial("rnn(50)")
def restart(notebook):
    view = settled(notebook.view(1))
    notebook.page.evaluate("panel.sessionContext.restartKernel()")
    notebook.wait_for_kernel()
    with timed("message"):
        view.card("W").click()
        expect(view.panel).to_contain_text("Run the cell again")
    notebook.run(0)
    steps(settled(notebook.view(1)))


@trial(
    "PROCESS.start().kill()\nrnn(5)",
    "tape = tangle(400, 30)\nthreading.Timer(0.3, PROCESS.start().kill).start()\ntape",
)
def killed_worker(notebook):
    for index, when in ((1, "idle"), (2, "at work")):
        with timed(f"picture, killed when {when}"):
            view = notebook.view(index)
            expect(view.cards).not_to_have_count(0)


@trial(
    "W, monitor = wb.variable(np.eye(4) / 2), wb.Monitor()\n"
    "live = wb.record()\nwb.show(live); wb.show(monitor);",
    "print('started', flush=True)\n"
    "while True:\n"
    "    with monitor:\n"
    "        with live:\n"
    "            loss = np.sum(np.tanh(W @ W))\n"
    "        loss.backward()\n"
    "    W -= 0.001 * W.grad\n"
    "    wb.show(tangle(rng.integers(5, 40), 4))",
    "rnn(5)",
)
def interrupts(notebook):
    live = View(notebook.run(1).locator(".wb").first)
    moments, waits = random.Random(0), []
    for _ in range(40):
        cell = notebook.run(2, wait=False)
        expect(cell.locator(".jp-OutputArea")).to_contain_text("started")
        time.sleep(moments.uniform(0, 0.3))
        started = time.perf_counter()
        notebook.command("notebook:interrupt-kernel")
        expect(cell.locator(".jp-InputPrompt")).not_to_contain_text("*")
        waits.append(time.perf_counter() - started)
        assert notebook.evaluate("wb.is_recording()") is False
        notebook.command("notebook:clear-cell-output")
    print(f"  to stop: {statistics.median(waits):.2f} s, and at worst {max(waits):.2f} s")
    notebook.run(3)
    steps(settled(View(notebook.cell(3).locator(".wb"))))
    steps(settled(live))
    known = "{id(each.view) for each in showing._open_views}"
    alive = "(x for x in gc.get_objects() if isinstance(x, widget.LiveView) and x.comm)"
    assert notebook.evaluate(f"len({{id(x) for x in {alive}}} - {known})") == 0


@trial()
def saving(notebook):
    for sizes in ((50, 8, 32), (50, 32, 128), (10_000, 1, 4)):
        notebook.evaluate(f"globals().update(tape=rnn{sizes})")
        with timed(f"steps, batch and units {sizes}"):
            size = notebook.evaluate("wb.save_html(tape, 'page.html').stat().st_size")
        print(f"    {size:,} bytes")
        assert size < 2_000_000


def main(names):
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab:
        for name in names or TRIALS:
            function, cells = TRIALS[name]
            print(name)
            with lab.open([SETUP, *cells]) as notebook:
                notebook.run(0)
                notebook.page.evaluate(WATCH_PAGE)
                before = notebook.evaluate("memory()")
                function(notebook)
                print(f"  kernel: {before} before, {notebook.evaluate('memory()')} after")
                if blocked := notebook.page.evaluate("window.blocked"):
                    print(f"  page blocked for at most {blocked:.0f} ms")
                assert notebook.script_errors == []


if __name__ == "__main__":
    main(sys.argv[1:])
