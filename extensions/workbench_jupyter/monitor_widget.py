"""The kernel side of a monitor's dashboard."""

from __future__ import annotations

import json
from contextlib import suppress
from time import monotonic
from typing import Any

import traitlets

from workbench import Array, Tape
from workbench.inspect.labels import heading
from workbench.inspect.monitoring import Monitor
from workbench.inspect.monitoring.picture import COLOURS, picture
from workbench.inspect.monitoring.report import report
from workbench_jupyter import bundle
from workbench_jupyter.live import LiveView
from workbench_jupyter.still import still_picture
from workbench_jupyter.widget import GraphView

# A dashboard is up for a whole run, so it is held to far less than a tape's view is.
LEAST_WAIT_SECONDS, MOST_WAIT_SECONDS, DRAWING_SHARE = 0.4, 5.0, 0.02


class MonitorView(LiveView):
    """Curves, histograms and the event log of a `wb.Monitor`, live while a cell trains."""

    _esm = bundle.module("monitor-main.js")

    report = traitlets.Unicode().tag(sync=True)  # JSON text
    colours = traitlets.Tuple(COLOURS).tag(sync=True)
    _graph: GraphView | None = None

    def __init__(self, shown: Monitor, *, docked: bool = False) -> None:
        self._monitor = shown
        self._look: dict[str, Any] = {}
        self._due = self._last_cost = 0.0
        self._drawn: object = None
        self._alarm = shown.alarm
        super().__init__(docked=docked)
        shown.watchers.append(self._on_progress)
        self._refresh()

    def close(self) -> None:
        """Let go of the monitor, and so of its tape."""
        with suppress(AttributeError, ValueError):  # It may not be watching yet, or any more.
            self._monitor.watchers.remove(self._on_progress)
        self._close_graph()
        super().close()
        self._drop("_monitor", "_alarm", "_drawn")
        self.report = ""

    def _on_progress(self) -> None:
        started = monotonic()
        if started >= self._due or self._monitor.alarm is not self._alarm:
            # Drawing must not stop the training. An error that lasts shows when the cell ends.
            with self._lock, suppress(Exception):
                self._draw()
            ended = monotonic()
            # One slow redraw, as when a module is first imported, must not freeze the dashboard.
            cost, self._last_cost = min(ended - started, self._last_cost), ended - started
            wait = max(LEAST_WAIT_SECONDS, cost / DRAWING_SHARE)
            self._due = ended + min(wait, MOST_WAIT_SECONDS)

    def _draw(self) -> None:
        self._alarm = self._monitor.alarm
        self.report = json.dumps(report(self._monitor, **self._look), separators=(",", ":"))

    def _refresh(self) -> None:
        monitor = self._monitor
        with monitor.reading():
            state = (monitor.step, monitor.alarm, id(monitor.log[-1]) if monitor.log else None)
        if state != self._drawn:
            self._drawn, self._due = state, 0.0
            self._draw()
            svg = picture(report(monitor)) if monitor.series or monitor.alarm else None
            self._still = still_picture(self.view_id, svg, ["This monitor has seen nothing yet."])

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        match request:
            case {"ask": "look", "query": str(query), "chosen": str(chosen), "log": bool(log)}:
                self._look = {"query": query, "chosen": chosen, "log": log}
                self._draw()
            case {"ask": "open"}:
                return self._open_graph()
            case {"ask": "close"}:
                self._close_graph()
            case _:
                raise ValueError(f"Unknown request {request!r}")
        return None

    def _open_graph(self) -> dict[str, Any]:
        shown, title = culprit(self._monitor)
        self._close_graph()
        self._graph = GraphView.create(shown)
        return {"model": self._graph.model_id, "title": title}

    def _close_graph(self) -> None:
        if self._graph is not None:
            self._graph.close()
            self._graph = None


def culprit(monitor: Monitor) -> tuple[Array | Tape, str | None]:
    """The result of the alarm's op and its card's title, or the whole tape if it has no node."""
    alarm, tape = monitor.alarm, monitor.tape
    if alarm is None or tape is None:
        raise LookupError("The monitor has no tape of that step.")
    wanted = alarm.event.origin.node_id
    node = next((x for x in tape.nodes if x.id == wanted and x._node.holder), None)
    return (Array.wrap(node.value, node._node), "".join(heading(node))) if node else (tape, None)
