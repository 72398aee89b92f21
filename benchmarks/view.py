"""How long the graph view takes, in a real JupyterLab. Run it with `make bench-view`.

"Picture" runs from the last statement of the cell until the browser has painted the graph. Every
run has a graph of a new shape, so no layout is cached. "Step" runs from the click to its paint.
"""

import platform
import statistics
import sys
import tempfile
from pathlib import Path

from browser.lab import View, running_lab

PICTURE_TARGET_MS, STEP_TARGET_MS = 300, 50
RUNS, STEPS = 9, 40

SETUP = """
import itertools, time
import numpy as np, workbench as wb
rng = np.random.default_rng(0)
runs = itertools.count()
"""
# Each makes a little over 200 nodes, with nothing to fold.
GRAPHS = {
    "40-layer network": """
        h = rng.normal(size=(32, 32))
        for _ in range(40):
            W, b = wb.variable(rng.normal(size=(32, 32)) / 6), wb.variable(np.zeros(32))
            h = np.tanh(h @ W + b)
    """,
    "RNN, 50 steps": """
        W, U = wb.variable(rng.normal(size=(32, 32)) / 6), wb.variable(rng.normal(size=(16, 32)))
        h = np.zeros((8, 32))
        for x in rng.normal(size=(50, 8, 16)):
            h = np.tanh(h @ W + x @ U)
    """,
    "random scalar graph": """
        pool = [wb.variable(value) for value in rng.normal(size=10)]
        for _ in range(97):
            a, b = rng.integers(-10, 0, size=2)
            pool.append(np.sin(pool[a] * pool[b]))
        h = np.stack(pool[-10:])
    """,
}
CELL = """
with wb.record() as tape:{graph}
        for _ in range(next(runs) % {runs}):
            h = -h
        loss = np.sum(h)
loss.backward()
ended = time.time() * 1000
tape
"""

# A task queued from an animation frame runs just after that frame has been painted.
AFTER_PAINT = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
WATCH_FOR_PICTURE = f"""() => {{
    const before = new Set(document.querySelectorAll(".wb"));
    window.painted = new Promise((resolve) => {{
        const observer = new MutationObserver(async () => {{
            if ([...document.querySelectorAll(".wb")].every((view) => before.has(view))) return;
            observer.disconnect();
            await ({AFTER_PAINT})();
            resolve(Date.now());
        }});
        observer.observe(document.body, {{ childList: true, subtree: true }});
    }});
}}"""
TIME_A_STEP = f"""async (button) => {{
    const status = button.closest(".wb").querySelector(".wb-status");
    const before = status.textContent;
    const started = performance.now();
    button.click();
    do await ({AFTER_PAINT})(); while (status.textContent === before);
    return performance.now() - started;
}}"""


def time_picture(notebook, index):
    notebook.page.evaluate(WATCH_FOR_PICTURE)
    notebook.cell(index).evaluate("(cell) => cell.scrollIntoView()")
    notebook.run(index)
    return notebook.page.evaluate("window.painted") - notebook.evaluate("ended")


def time_steps(view):
    view.root.scroll_into_view_if_needed()
    times = []
    for _ in range(STEPS):
        times.append(view.button("Step backward").evaluate(TIME_A_STEP))
        view.section("Value")  # As a reader would, wait for the panel before the next step.
    return times


def main():
    cells = [CELL.format(graph=graph.rstrip(), runs=RUNS) for graph in GRAPHS.values()]
    met = True
    with (
        tempfile.TemporaryDirectory() as home,
        running_lab(Path(home)) as lab,
        lab.open([SETUP, *cells]) as notebook,
    ):
        print(f"Python {platform.python_version()}, Chromium {lab.browser.version}")
        notebook.run(0)
        print(f"The first view in a new kernel and page: {time_picture(notebook, 1):.0f} ms")
        print(f"{'median (worst), ms':22}{'nodes':>6}{'picture':>14}{'step':>12}")
        for index, name in enumerate(GRAPHS, start=1):
            pictures = [time_picture(notebook, index) for _ in range(RUNS)]
            steps = time_steps(View(notebook.cell(index).locator(".wb")))
            picture, step = statistics.median(pictures), statistics.median(steps)
            figures = f"{picture:.0f} ({max(pictures):.0f})", f"{step:.0f} ({max(steps):.0f})"
            print(
                f"{name:22}{notebook.evaluate('len(tape.nodes)'):6}{figures[0]:>14}{figures[1]:>12}"
            )
            met &= picture < PICTURE_TARGET_MS and step < STEP_TARGET_MS
    print(f"Targets of {PICTURE_TARGET_MS} ms and {STEP_TARGET_MS} ms:", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
