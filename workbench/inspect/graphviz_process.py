"""Runs Graphviz in one worker process, which starts on first use and ends with this one."""

from __future__ import annotations

import atexit
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 10.0


class LayoutError(RuntimeError):
    """A graph could not be laid out. The message says why, and what to do."""


class GraphvizProcess:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._worker: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Return the running worker. Calling this early lets it load while the caller works."""
        with self._lock:
            if self._worker is None or self._worker.poll() is not None:
                self.stop()
                self._worker = subprocess.Popen(
                    # -P keeps this folder's modules from hiding others of the same name.
                    [sys.executable, "-P", str(Path(__file__).with_name("layout_worker.py"))],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,  # Font warnings.
                )
            return self._worker

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()
            worker.communicate()

    def run(self, dot: str) -> dict[str, Any]:
        """Lay out DOT text, and return Graphviz's JSON description of the result."""
        request = json.dumps({"dot": dot, "timeout": TIMEOUT_SECONDS}).encode() + b"\n"
        for _attempt in range(2):  # Something else may have killed the first worker.
            started = time.monotonic()
            if reply := self._exchange(request):
                drawing: dict[str, Any] = json.loads(reply)
                return drawing
            if time.monotonic() - started >= TIMEOUT_SECONDS:
                break
        else:
            raise LayoutError("The layout process stopped. Show the graph again to restart it.")
        raise LayoutError(
            f"Laying out this graph took more than {TIMEOUT_SECONDS:g} s, so it was stopped. "
            "Move parts of the computation into functions, which fold into boxes, or show only "
            "what leads to one array with wb.show(array)."
        )

    def _exchange(self, request: bytes) -> bytes | None:
        """The worker's reply, or None if it ended first."""
        with self._lock:
            worker, reply = self.start(), b""
            assert worker.stdin is not None and worker.stdout is not None
            try:
                worker.stdin.write(request)
                worker.stdin.flush()
                reply = worker.stdout.readline()
            except BrokenPipeError:
                pass
            finally:
                # After an interrupt too, or the late reply would answer the next request.
                if not reply.endswith(b"\n"):
                    self.stop()
        return reply if reply.endswith(b"\n") else None


PROCESS = GraphvizProcess()
atexit.register(PROCESS.stop)
