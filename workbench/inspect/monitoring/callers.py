"""Whose op is running: the program's own, or one that the library runs for it."""

import sys
from types import FrameType

from workbench.core.sites import is_library

_PARTS = {"workbench.optim": "optimizer", "workbench.graph.replay": "graph"}
_by_module: dict[str | None, str] = {}  # "" for a part of the library that only passes calls on


def _part_of(frame: FrameType) -> str:
    if not is_library(frame):
        return "program"
    module: str = frame.f_globals["__name__"]
    if module.startswith(("workbench.inspect", "workbench_jupyter")):
        return "" if module.startswith("workbench.inspect.monitoring") else "inspection"
    return _PARTS.get(module, "")


def running_part() -> str:
    """One of "program", "optimizer", "graph", and "inspection" for a view or a Stepper."""
    found = ""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if (part := _by_module.get(module)) is None:
            part = _by_module[module] = _part_of(frame)
        if part == "program":
            break
        found, frame = part or found, frame.f_back
    return found or "program"
