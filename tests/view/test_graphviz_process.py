import random
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from workbench.inspect import graphviz_process
from workbench.inspect.graphviz_process import GraphvizProcess, LayoutError


def tangle():
    """A graph that keeps Graphviz busy for minutes."""
    rng = random.Random(0)
    edges = (sorted(rng.sample(range(1500), 2)) for _ in range(9000))
    return "digraph {" + "".join(f"{a} -> {b};" for a, b in edges) + "}"


@pytest.fixture
def process():
    process = GraphvizProcess()
    yield process
    process.stop()


def works(process):
    return [each["name"] for each in process.run("digraph { a -> b }")["objects"]] == ["a", "b"]


def test_a_timeout_gives_advice_and_the_next_layout_works(process, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(graphviz_process, "TIMEOUT_SECONDS", 0.2)
        with pytest.raises(LayoutError, match=r"more than 0\.2 s.*wb\.show"):
            process.run(tangle())
    assert works(process)


def test_one_worker_serves_every_request_and_is_replaced_if_it_dies(process):
    worker = process.start()
    assert works(process) and works(process)
    assert process.start() is worker
    worker.kill()
    worker.wait()
    assert works(process)


def test_an_interrupt_arrives_and_leaves_no_stale_reply(process):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    dot = tangle()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            process.run(dot)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert works(process)


def test_the_worker_ends_with_a_parent_that_had_no_time_to_clean_up():
    script = (
        "import os, sys; from workbench.inspect.graphviz_process import PROCESS;"
        "PROCESS.run('digraph {}'); print(PROCESS.start().pid, flush=True); input(); os._exit(1)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.communicate(b"\n")
    _, alive = psutil.wait_procs([worker], timeout=3)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_layout_outlives_a_worker_that_is_killed_during_it(process):
    worker = process.start()
    psutil.Process(worker.pid).suspend()
    threading.Timer(0.1, worker.kill).start()
    assert works(process)
