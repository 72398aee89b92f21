"""The places where Python mishandles a `KeyboardInterrupt` that comes at the wrong time."""

import _thread
import sys
import threading
from typing import Any

from workbench.core import modes


def interrupt_again() -> None:
    """For `__del__`, out of which Python lets no exception. It arrives once that has returned."""
    threading.Timer(0.005, _thread.interrupt_main).start()


def restore_modes_after_interrupted_cells() -> None:
    """An interrupt at the very start of an `__exit__` skips it, and would leave a recording on."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    before = [modes.state.outer]

    def note(_info: Any) -> None:
        before[0] = modes.state.outer

    def restore(result: Any) -> None:
        if result is not None and isinstance(result.error_in_exec, KeyboardInterrupt):
            while modes.state.outer is not None and modes.state.outer is not before[0]:
                modes.pop()
            modes.state.trace = None

    def keep_interrupt(unraisable: Any, report: Any = sys.unraisablehook) -> None:
        # Nor does Python let one out of a weak reference's callback, and tapes have many.
        if unraisable.exc_type is KeyboardInterrupt:
            interrupt_again()
        else:
            report(unraisable)

    sys.unraisablehook = keep_interrupt
    shell.events.register("pre_run_cell", note)
    shell.events.register("post_run_cell", restore)
