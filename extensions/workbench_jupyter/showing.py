"""Puts views on the page, and closes the ones that can no longer be seen."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.display import display as display_output
from sidecar import Sidecar

from workbench_jupyter.widget import GraphView

# ipywidgets keeps every widget, and so its tape, until it is closed. Past this many the oldest is
# closed, and its static picture takes its place.
MAX_LIVE_VIEWS = 50


@dataclass
class OpenView:
    view: GraphView
    cell_id: str | None
    dock: Sidecar | None


_open_views: list[OpenView] = []


def show(shown: object, dock: bool = False) -> GraphView:
    """Display a live view here, or with `dock` in a panel beside the notebook, and return it."""
    view = GraphView(shown, docked=dock)
    shell = get_ipython()
    if shell is not None:
        _follow_cells(shell)
    panel = Sidecar(title="workbench", anchor="split-right") if dock else None
    _open_views.append(OpenView(view, _running_cell(shell), panel))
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
    """Display a tape or stepper that ends a cell."""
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
    _open_views.remove(each)
    each.view.close()
    if each.dock is not None:
        each.dock.layout.close()
        each.dock.close()
