"""Puts views on the page, and closes the ones that can no longer be seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.display import display as display_output
from sidecar import Sidecar

from workbench.inspect.kinds import is_traced

# The first test that an object passes chooses its view, which is imported only then.
TAPE_VIEW = "workbench_jupyter.widget:GraphView"
MONITOR_VIEW = "workbench_jupyter.monitor_widget:MonitorView"
VIEWS: list[tuple[Callable[[object], bool], str]] = [
    (is_traced, "workbench_jupyter.cached_widget:CachedView"),
    (lambda shown: hasattr(shown, "to_records") and hasattr(shown, "alarm"), MONITOR_VIEW),
    (lambda shown: hasattr(shown, "tapes"), "workbench_jupyter.difference_widget:DifferenceView"),
    (lambda shown: hasattr(shown, "tape"), TAPE_VIEW),  # Steppers and loops.
]

# ipywidgets keeps every widget, and so its tape, until it is closed. Past this many the oldest is
# closed, and its static picture takes its place.
MAX_LIVE_VIEWS = 50


@dataclass
class OpenView:
    view: Any  # A widget with `is_open`, `catch_up()` and `display_still()`.
    cell_id: str | None
    dock: Sidecar | None


_open_views: list[OpenView] = []


def view_class(shown: object) -> Any:
    # The tape view also takes tapes and arrays, and says why it takes nothing else.
    return resolve_name(next((kind for accepts, kind in VIEWS if accepts(shown)), TAPE_VIEW))


def show(shown: object, dock: bool = False) -> Any:
    """Display a live view here, or with `dock` in a panel beside the notebook, and return it."""
    shell = get_ipython()
    if shell is not None:
        _follow_cells(shell)
    cell_id = _running_cell(shell)
    view = view_class(shown).create(shown, docked=dock)
    _open_views.append(opened := OpenView(view, cell_id, None))
    panel = opened.dock = Sidecar(title="workbench", anchor="split-right") if dock else None
    for each in _open_views[:-MAX_LIVE_VIEWS]:
        _close(each)
    if panel is None:
        display_output(view)
    else:
        with panel:
            display_output(view)
        view.display_still()
    return view


def display(shown: object) -> None:
    """Display an object that ends a cell."""
    show(shown)


def _running_cell(shell: InteractiveShell | None) -> str | None:
    """The id that the notebook sent with this cell. A terminal has no such message."""
    cell_id: str | None = getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId")
    return cell_id


@cache
def _follow_cells(shell: InteractiveShell) -> None:
    shell.events.register("pre_run_cell", _close_views_of_cell)
    shell.events.register("post_run_cell", _catch_up)


def _close_views_of_cell(cell: ExecutionInfo) -> None:
    """Running a cell again clears its output, so its earlier views are gone from the page."""
    for each in list(_open_views):
        if cell.cell_id is not None and each.cell_id == cell.cell_id:
            _close(each)


def _catch_up(_result: ExecutionResult) -> None:
    for each in list(_open_views):
        if each.view.is_open:
            each.view.catch_up()
        else:
            _close(each)


def _close(each: OpenView) -> None:
    each.view.close()
    if each.dock is not None:
        each.dock.layout.close()
        each.dock.close()
    _open_views.remove(each)  # Last, so that an interrupted close is finished after the cell.
