"""Watching ops as they run: callbacks, hooks on cached functions, and statistics over training."""

from workbench.inspect.monitoring.attaching import monitor
from workbench.inspect.monitoring.events import Event
from workbench.inspect.monitoring.hooks import call_watched, hook_on
from workbench.inspect.monitoring.training import Monitor, NotFiniteError

__all__ = ["Event", "Monitor", "NotFiniteError", "call_watched", "hook_on", "monitor"]
