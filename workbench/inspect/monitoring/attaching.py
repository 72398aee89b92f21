"""`wb.monitor`: a callback on every op of a block."""

from contextlib import AbstractContextManager
from typing import Any

from workbench.inspect.monitoring.listener import Callback, Listener, checked
from workbench.inspect.monitoring.observer import Observer
from workbench.inspect.monitoring.sampler import Sampler
from workbench.inspect.monitoring.training import Monitor


def monitor(callback: Callback, monitor_all: bool = False) -> AbstractContextManager[Any]:
    """Call `callback(event)` for every op on this thread inside the `with` block.

    It gets each result, and in backward each gradient. With `monitor_all` it gets inputs too.
    """
    return _Attachment(checked(callback), monitor_all)


class _Attachment:
    """Can be entered again, and on several threads."""

    def __init__(self, callback: Callback, monitor_all: bool) -> None:
        self._callback, self._monitor_all = callback, monitor_all

    def __enter__(self) -> Callback:
        kind: Any = Sampler if isinstance(self._callback, Monitor) else Listener
        Observer.of_thread().add(kind(self._callback, self._monitor_all), owner=self)
        return self._callback

    def __exit__(self, *_exception: object) -> None:
        Observer.of_thread().remove(owner=self)
