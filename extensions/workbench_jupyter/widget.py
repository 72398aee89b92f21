"""The graph widget's kernel side: it keeps the picture current and answers the browser."""

from __future__ import annotations

import json
import math
import threading
import uuid
from contextlib import suppress
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from workbench import Stepper
from workbench.inspect import details
from workbench.inspect.graphviz_process import LayoutError
from workbench.inspect.nodes import TapeNode
from workbench.inspect.scene import build_scene
from workbench.inspect.subject import Subject, subject_of
from workbench.inspect.summaries import HostArray
from workbench.inspect.svg import draw
from workbench.inspect.walk import MAX_WALK_NODES, at_position, summarise_walk
from workbench_jupyter import bundle, payload
from workbench_jupyter.still import NO_KERNEL_TEXT, still_picture
from workbench_jupyter.throttle import Throttle

# The backward pass is sent ahead for graphs up to these sizes, and on request for larger ones.
AHEAD_NODES, AHEAD_ELEMENTS = 1_000, 2_000_000
NOT_WALKING = -1


class GraphView(anywidget.AnyWidget):
    """A live, interactive picture of a tape, an array's history, or a stepper."""

    _esm = bundle.module()
    _css = bundle.style_sheet()

    # JSON text, because ipywidgets is slow to search nested state for binary buffers.
    scene = traitlets.Unicode().tag(sync=True)
    walk = traitlets.Unicode("null").tag(sync=True)
    position = traitlets.Int(NOT_WALKING).tag(sync=True)
    view_id = traitlets.Unicode().tag(sync=True)
    docked = traitlets.Bool(False).tag(sync=True)

    def __init__(self, shown: object, *, docked: bool = False) -> None:
        self._subject: Subject | None = subject_of(shown)  # First, to refuse bad input.
        self._shown = shown
        self._stepper = shown if isinstance(shown, Stepper) else None
        self._step: int | None = None  # None follows the latest training step.
        self._toggled: set[int] = set()
        self._stale = False
        self._still: dict[str, str] = {}
        self._still_sent = self._still
        self._still_output: DisplayHandle | None = None
        self._displayed_in: int | None = None
        self._throttle = Throttle()
        # JupyterLab delivers requests on a thread of their own, even while a cell is running.
        self._lock = threading.RLock()
        super().__init__(view_id=uuid.uuid4().hex, docked=docked)
        self._unwatch = self._subject.tape.watch(self._on_tape_event)
        self.on_msg(self._on_request)
        with self._throttle.drawing():
            self._draw()

    @property
    def subject(self) -> Subject:
        if self._subject is None:
            raise RuntimeError("This view is closed. Show the tape again to get a new one.")
        return self._subject

    @property
    def is_open(self) -> bool:
        return self._subject is not None

    def catch_up(self) -> None:
        """Draw whatever the throttle held back, and update the static picture. Run after a cell."""
        with self._lock:
            if self._stale:
                self._stale = False  # If this fails it is reported once, not after every cell.
                self._refresh()
            if self._stepper is not None:
                self.position = self._stepper.position
            if self.walk == "null" and self._walk_is_cheap():
                self._send_walk()
            if self._still_output is not None and self._still is not self._still_sent:
                self._still_sent = self._still
                self._still_output.update(self._still, raw=True)

    def close(self) -> None:
        """Let go of the tape. The static picture takes this widget's place."""
        if getattr(self, "_subject", None) is not None:  # Also called if `__init__` refused.
            self._unwatch()
            self._subject = self._shown = self._stepper = None
            self._still = self._still_sent = {}
            self.layout.close()
            super().close()
            self.scene = self.walk = ""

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

    # Drawing.

    def _on_tape_event(self, event: str) -> None:
        self._stale = True
        if event == "release":  # The budget is in the middle of its work, which is no time to look.
            return
        # Waiting for the lock keeps the tape still while another thread answers the browser.
        with self._lock:
            if self._throttle.allows(event):
                # Drawing must not break the user's program, say at the bottom of a deep recursion.
                # The view stays stale, so an error that lasts is reported when the cell ends.
                with self._throttle.drawing(), suppress(Exception):
                    self._refresh()

    def _refresh(self) -> None:
        self._subject = subject_of(self._shown, self._step)
        with self.hold_sync():
            self.walk = "null"
            if self._stepper is None:
                self.position = NOT_WALKING
            self._draw()
        self._stale = False

    def _draw(self) -> None:
        subject = self.subject
        try:
            scene = build_scene(subject, toggled=self._toggled)
        except LayoutError as error:
            svg, picture, notices = None, None, [str(error)]
        else:
            svg, notices = draw(scene), scene.notices
            picture = payload.picture(scene, svg)
        self.scene = json.dumps(
            {
                "picture": picture,
                "notices": notices,
                "head": subject.heads[-1].id if subject.heads else None,
                "nodeCount": len(subject.nodes),
                "step": subject.step,
                "stepCount": subject.step_count,
            }
        )
        self._still = still_picture(self.view_id, svg, notices)

    # Stepping. A stepper holds arrays outside the memory budget, so the view keeps none of its own.

    def _new_stepper(self) -> Stepper:
        if len(self.subject.nodes) > MAX_WALK_NODES:
            raise ValueError(
                f"The view steps through at most {MAX_WALK_NODES:,} nodes, and this graph has "
                f"{len(self.subject.nodes):,}. wb.Stepper(loss) has no such limit."
            )
        return self._stepper or self.subject.stepper()

    def _walk_is_cheap(self) -> bool:
        nodes = self.subject.nodes
        return (
            0 < len(nodes) <= AHEAD_NODES
            and sum(math.prod(each.shape) for node in nodes for each in node.inputs)
            <= AHEAD_ELEMENTS
        )

    def _send_walk(self) -> None:
        try:
            walk = summarise_walk(self._new_stepper())
        except Exception as error:  # Told to the user if they try to step.
            walk = {"error": str(error)}
        self.walk = json.dumps(walk)

    @traitlets.observe("position")
    def _move_stepper(self, change: dict[str, Any]) -> None:
        if self._stepper is not None and change["new"] != NOT_WALKING:
            self._stepper.seek(change["new"])

    def _gradient(self, node: TapeNode, position: int) -> HostArray | None:
        gradient: HostArray | None = node.grad
        if position != NOT_WALKING:
            with at_position(self._new_stepper(), position) as stepper:
                gradient = stepper.grad(node)
        return gradient

    # Requests from the browser.

    def _on_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        with self._lock:
            try:
                reply: dict[str, Any] = {"answer": self._answer(request)}
            except Exception as error:  # Otherwise it would end up unseen, in the log console.
                reply = {"error": f"{type(error).__name__}: {error}"}
            self.send({"id": request["id"], **reply})

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        match request:
            case {"ask": "details" | "planes" as ask, "node": node_id, "position": position}:
                node = self.subject.node(node_id)
                describe = details.details if ask == "details" else details.planes
                return describe(node, self._gradient(node, position), request["index"])
            case {"ask": "walk"}:
                self._send_walk()
            case {"ask": "toggle", "call": call_id}:
                self._toggled ^= {call_id}
                self._draw()
            case {"ask": "step", "step": step}:
                self._step = None if step >= self.subject.step_count - 1 else step
                self._refresh()
            case _:
                raise ValueError(f"Unknown request {request!r}")
        return None
