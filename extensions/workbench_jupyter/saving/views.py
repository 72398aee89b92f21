"""Saves each kind of view. `static/saved-views.js` answers from what is saved here."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from workbench.inspect.comparison import Difference
from workbench.inspect.monitoring import Monitor
from workbench.inspect.monitoring.picture import COLOURS
from workbench.inspect.monitoring.report import MOST_LINES, report
from workbench.inspect.remarks import of_difference
from workbench_jupyter.cached_widget import CachedView
from workbench_jupyter.difference_widget import DifferenceView
from workbench_jupyter.monitor_widget import MonitorView, culprit
from workbench_jupyter.saving.archive import Archive
from workbench_jupyter.saving.cached import save_cached
from workbench_jupyter.saving.tapes import save_tape
from workbench_jupyter.showing import view_class


def save_view(shown: object, archive: Archive) -> int:
    """Return the view's number. The page shows number 0."""
    savers: dict[type, Callable[[Any, Archive], int]] = {
        CachedView: save_cached,
        DifferenceView: _save_difference,
        MonitorView: _save_monitor,
    }
    return savers.get(view_class(shown), save_tape)(shown, archive)


def _save_difference(shown: Difference, archive: Archive) -> int:
    view, sides = next(archive.view_numbers), []
    for side, share in enumerate((0.5, 1.0)):
        with archive.portion(share):
            sides.append(save_tape(shown.tapes[side], archive, of_difference(shown, side)))
    archive.put((view,), {"kind": "difference"}, needed=True)
    traits = {"message": shown.message, "sides": sides}
    archive.put_state((view, "state", 0), {}, traits, needed=True)
    return view


def _save_monitor(monitor: Monitor, archive: Archive) -> int:
    view, opened = next(archive.view_numbers), None
    if monitor.alarm is not None and monitor.tape is not None:
        shown, title = culprit(monitor)
        with archive.portion(0.6):
            opened = {"model": save_tape(shown, archive), "title": title}
    archive.put((view,), {"kind": "monitor", "opened": opened}, needed=True)
    whole = report(monitor, log=True)
    if len(monitor.series) > MOST_LINES:
        archive.omit(f"Only the first {MOST_LINES} names are here. Choose others with `pattern`.")
    # The curves are the same whichever name is chosen, so they are saved once.
    traits = {"report": json.dumps(whole), "colours": COLOURS}
    archive.put_state((view, "state", 0), {}, traits, needed=True)
    for name in (line["name"] for line in whole["lines"]):
        if not archive.put((view, "histograms", name), report(monitor, chosen=name)["histograms"]):
            archive.omit("Some names' histograms are left out.")
    return view
