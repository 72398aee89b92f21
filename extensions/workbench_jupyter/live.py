"""What every view does: answer the browser, keep a static picture current, and close."""

from __future__ import annotations

import threading
import uuid
from contextlib import suppress
from typing import Any, Self

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from workbench_jupyter.still import NO_KERNEL_TEXT


class LiveView(anywidget.AnyWidget):
    """A subclass gives `_esm`, `_answer` and `_refresh`, and keeps `_still` up to date."""

    view_id = traitlets.Unicode().tag(sync=True)
    docked = traitlets.Bool(False).tag(sync=True)
    is_open = False

    def __init__(self, *, docked: bool) -> None:
        self._still: dict[str, str] = {}
        self._still_sent = self._still
        self._still_output: DisplayHandle | None = None
        self._displayed_in: int | None = None
        # JupyterLab delivers requests on a thread of their own, even while a cell is running.
        self._lock = threading.RLock()
        super().__init__(view_id=uuid.uuid4().hex, docked=docked)
        self.is_open = True
        self.on_msg(self._on_request)

    @classmethod
    def create(cls, *arguments: Any, **options: Any) -> Self:
        """ipywidgets would keep a half-made view for ever, so an error or interrupt closes it."""
        view: Self = cls.__new__(cls)
        try:
            cls.__init__(view, *arguments, **options)
        except BaseException:
            view.close()
            raise
        return view

    def _refresh(self) -> None:
        """Draw whatever has changed."""
        raise NotImplementedError

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        raise NotImplementedError

    def catch_up(self) -> None:
        """Run after each cell."""
        with self._lock:
            self._refresh()
            if self._still_output is not None and self._still != self._still_sent:
                self._still_sent = self._still
                self._still_output.update(self._still, raw=True)

    def close(self) -> None:
        """The static picture takes its place. The view may be half made, or half closed."""
        self.is_open = False
        self._still = self._still_sent = {}
        if self.comm is not None:
            self.layout.close()
            super().close()

    def _drop(self, *names: str) -> None:
        """For `close`: let go of those of these attributes that have been set."""
        for name in names:
            with suppress(AttributeError):
                delattr(self, name)

    def display_still(self) -> None:
        self._still_sent = self._still
        self._still_output = display(self._still, raw=True, display_id=True)

    def _ipython_display_(self) -> None:
        # `wb.show` displays at once, and what it returns may then be the cell's result as well.
        execution = getattr(get_ipython(), "execution_count", None)
        if execution is None or execution != self._displayed_in:
            self._displayed_in = execution
            data, _metadata = self._repr_mimebundle_() or ({}, {})
            display({**data, "text/plain": NO_KERNEL_TEXT}, raw=True)
            if not self.docked:
                self.display_still()

    def _on_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        with self._lock:
            try:
                reply: dict[str, Any] = {"answer": self._answer(request)}
            except Exception as error:  # Otherwise it would end up unseen, in the log console.
                # Our errors end with the user's line, but no line of theirs made this request.
                message = str(error).partition("\n  at ")[0]
                reply = {"error": f"{type(error).__name__}: {message}"}
            self.send({"id": request["id"], **reply})
