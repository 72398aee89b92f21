"""How long the graph view takes, in a real JupyterLab. Run it with `make bench-view`.

"Picture" runs from the last statement of the cell until the browser has painted the graph. Every
run has a graph of a new shape, so no layout is cached. "Step" runs from the click to its paint,
and "scrub" from moving a loop's slider to the paint of that iteration. "Sent" counts every byte
that the kernel sends until the picture and its charts are complete, and then for all the scrubs.
A scrub goes on at a steady pace, as a drag does, and a "jump" lands where it could not be foreseen.
"What if" runs from moving a leaf's slider until the cards, the panel and any charts are painted.
"""

import platform
import random
import statistics
import sys
import tempfile
from pathlib import Path

from browser.lab import View, running_lab

PICTURE_TARGET_MS, STEP_TARGET_MS = 300, 50
WHAT_IF_TARGET_MS = 100
RUNS, STEPS = 9, 40
LOOP_TARGETS_MS = {500: 300, 10_000: 2_000}  # By the number of iterations.
SCRUB_TARGET_MS, CARDS_TARGET, SENT_TARGET_BYTES = 50, 15, 2_000_000

SETUP = """
import itertools, time
import numpy as np, workbench as wb, workbench.inspect.layout
rng = np.random.default_rng(0)
runs = itertools.count()
"""
# Each makes a little over 200 nodes, with nothing to fold.
# So each is a start, and a line that is written out many times.
GRAPHS = {
    "40-layer network": (
        "h = rng.normal(size=(32, 32))",
        "h = np.tanh(h @ wb.variable(rng.normal(size=(32, 32)) / 6) + wb.variable(np.zeros(32)))",
        40,
    ),
    "RNN, 50 steps": (
        "W, U, h = wb.variable(np.eye(32)), wb.variable(np.eye(16, 32)), np.zeros((8, 32))",
        "h = np.tanh(h @ W + rng.normal(size=(8, 16)) @ U)",
        50,
    ),
    "random scalar graph": (
        "pool = [wb.variable(value) for value in rng.normal(size=10)]",
        "pool.append(h := np.sin(pool[rng.integers(-10, 0)] * pool[rng.integers(-10, 0)]))",
        97,
    ),
}
CELL = """
{start}
with wb.record() as tape:
    {lines}
    exec("h = -h;" * (next(runs) % {runs}))
    loss = np.sum(h)
loss.backward()
ended = time.time() * 1000
tape
"""
LOOP_CELL = """
W, U = wb.variable(rng.normal(size=(32, 32)) / 6), wb.variable(rng.normal(size=(16, 32)) / 4)
xs, h = rng.normal(size=({steps}, 8, 16)), np.zeros((8, 32))
with wb.record() as tape:
    for t in range({steps}):
        h = np.tanh(h @ W + xs[t] @ U)
    loss = np.sum(h**2)
loss.backward()
workbench.inspect.layout._run.cache_clear()
ended = time.time() * 1000
tape
"""
# Each has about 200 nodes, all of which depend on `gain`.
WHAT_IF_CELL = """
gain, W = wb.variable(1.0), wb.variable(rng.normal(size=(32, 32)) / 6)
h = rng.normal(size=(8, 32))
with wb.record() as tape:
    scaled = gain * W
    {lines}
    loss = np.sum(h**2)
loss.backward()
tape
"""
WHAT_IF_GRAPHS = {
    "nothing folded": "\n    ".join(["h = np.tanh(h @ scaled + 0.1)"] * 65),
    "loop with charts": "for t in range(65):\n        h = np.tanh(h @ scaled + 0.1)",
}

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
TIME_A_SCRUB = f"""async (slider, number) => {{
    const view = slider.closest(".wb");
    const isThere = () => view.querySelector(".wb-loop-frame").textContent.endsWith(` ${{number}}`);
    const started = performance.now();
    await new Promise((done) => {{
        const observer = new MutationObserver(() => isThere() && done(observer.disconnect()));
        observer.observe(view.querySelector(".wb-viewport"), {{ childList: true }});
        slider.value = number;
        slider.dispatchEvent(new Event("input"));
    }});
    await ({AFTER_PAINT})();
    return performance.now() - started;
}}"""
TIME_A_CHANGE = """async (slider, value) => {
    const view = slider.closest(".wb");
    const parts = [".wb-viewport", ".wb-panel", ".wb-loops:not([hidden]) .wb-charts"];
    const texts = () => parts.map((part) => view.querySelector(part)?.textContent);
    const before = texts();
    const isDone = () =>
        texts().every((text, at) => !text || text !== before[at]) &&
        !view.querySelector("[aria-busy=true]");
    const started = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input"));
    let painted;
    do {
        await new Promise(requestAnimationFrame);
        painted = isDone();
        await new Promise((done) => setTimeout(done));
    } while (!painted);
    return performance.now() - started;
}"""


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


def median_and_worst(times):
    return f"{statistics.median(times):.0f} ({max(times):.0f})"


def measure_loop(notebook, index, steps):
    """Print one row, and say whether it meets the targets."""
    pictures = []
    for _ in range(RUNS if steps < 1000 else 3):
        before = notebook.bytes_received
        pictures.append(time_picture(notebook, index))
        view = View(notebook.cell(index).locator(".wb"))
        view.root.locator(".wb-charts[aria-busy=false]").wait_for()
    cards = view.cards.count()
    view.root.scroll_into_view_if_needed()
    slider = view.root.get_by_label("Iteration", exact=True)

    def time_scrubs(numbers):
        times = []
        for number in numbers:
            times.append(slider.evaluate(TIME_A_SCRUB, number))
            view.section("Value")
        return times

    scrubs = time_scrubs(range(1, steps - 1, steps // STEPS))
    sent = notebook.bytes_received - before
    jumps = time_scrubs(random.Random(0).sample(range(steps), STEPS // 2))
    figures = "".join(f"{median_and_worst(each):>14}" for each in (pictures, scrubs, jumps))
    print(f"{f'RNN, {steps:,} steps':22}{cards:6}{figures}{sent / 1000:10.0f}")
    return (
        statistics.median(pictures) < LOOP_TARGETS_MS[steps]
        and statistics.median(scrubs) < SCRUB_TARGET_MS
        and cards <= CARDS_TARGET
        and sent < SENT_TARGET_BYTES
    )


def measure_what_if(notebook, index, name):
    view = notebook.view(index)
    view.root.scroll_into_view_if_needed()
    view.section("Value")
    view.root.locator(".wb-charts:not([aria-busy=true])").wait_for(state="attached")
    slider = view.root.get_by_label("Slide gain")
    times = [slider.evaluate(TIME_A_CHANGE, 1 + at / 50) for at in range(1, STEPS + 1)]
    print(f"{name:22}{notebook.evaluate('len(tape.nodes)'):6}{median_and_worst(times):>14}")
    return statistics.median(times) < WHAT_IF_TARGET_MS


def main():
    cells = [
        CELL.format(start=start, lines="\n    ".join([line] * times), runs=RUNS)
        for start, line, times in GRAPHS.values()
    ]
    cells += [LOOP_CELL.format(steps=steps) for steps in LOOP_TARGETS_MS]
    cells += [WHAT_IF_CELL.format(lines=lines) for lines in WHAT_IF_GRAPHS.values()]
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
            figures = median_and_worst(pictures), median_and_worst(steps)
            print(
                f"{name:22}{notebook.evaluate('len(tape.nodes)'):6}{figures[0]:>14}{figures[1]:>12}"
            )
            met &= picture < PICTURE_TARGET_MS and step < STEP_TARGET_MS
            notebook.command("notebook:clear-all-cell-outputs")
        print(f"{'folded loops':22}{'cards':>6}{'picture':>14}{'scrub':>14}{'jump':>14}  sent, kB")
        for index, steps in enumerate(LOOP_TARGETS_MS, start=len(GRAPHS) + 1):
            met &= measure_loop(notebook, index, steps)
        print(f"{'what if':22}{'nodes':>6}{'change':>14}")
        for index, name in enumerate(WHAT_IF_GRAPHS, start=len(cells) - len(WHAT_IF_GRAPHS) + 1):
            notebook.command("notebook:clear-all-cell-outputs")
            met &= measure_what_if(notebook, index, name)
    print("Targets:", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
