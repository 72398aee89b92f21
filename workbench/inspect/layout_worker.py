"""The process that runs Graphviz. It reads one JSON request a line and writes one reply a line.

Graphviz holds the GIL and ignores interrupts, so it must not run in the user's process. This file
is started as a script and imports nothing from the package, so that it starts quickly.
"""

import faulthandler
import json
import signal
import sys

import pygraphviz


def serve() -> None:
    """Answer requests until the parent closes the pipe, which it does by ending in any way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Jupyter interrupts the whole process group.
    for line in sys.stdin:
        request = json.loads(line)
        # This watchdog needs no GIL, so it ends a stuck layout even if the parent is gone.
        faulthandler.dump_traceback_later(request["timeout"], exit=True)
        drawing = pygraphviz.AGraph(string=request["dot"]).draw(format="json0", prog="dot")
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(drawing.replace(b"\n", b"") + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
