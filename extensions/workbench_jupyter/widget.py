"""The graph widget's kernel side: it keeps the picture current and answers the browser."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import traitlets

from workbench import Stepper
from workbench.inspect import details, loop_summaries
from workbench.inspect.custom_details import check_details
from workbench.inspect.graphviz_process import LayoutError
from workbench.inspect.labels import heading
from workbench.inspect.loops import Loop
from workbench.inspect.scene import build_scene
from workbench.inspect.structure import Run, code_key
from workbench.inspect.subject import Subject, last_node, subject_of
from workbench.inspect.svg import draw
from workbench.inspect.window import ShownLoop, Viewpoint
from workbench_jupyter import bundle, payload
from workbench_jupyter.live import LiveView
from workbench_jupyter.stepping import Stepping
from workbench_jupyter.still import still_picture
from workbench_jupyter.throttle import Throttle

NOT_WALKING = -1
# Charts that need a backward pass are drawn unasked up to this much work, counted in ops.
UNASKED_WORK, ELEMENTS_PER_OP = 40_000, 5_000


class GraphView(LiveView):
    """A live, interactive picture of a tape, an array's history, a loop, or a stepper."""

    _esm = bundle.module()

    # JSON text, because ipywidgets is slow to search nested state for binary buffers.
    scene = traitlets.Unicode().tag(sync=True)
    walk = traitlets.Unicode("null").tag(sync=True)
    position = traitlets.Int(NOT_WALKING).tag(sync=True)

    def __init__(self, shown: object, *, docked: bool = False) -> None:
        subject = subject_of(shown)  # First, to refuse bad input.
        self._shown = shown
        self._stepper = shown if isinstance(shown, Stepper) else None
        self._step: int | None = None  # None follows the latest training step.
        self._viewpoint = Viewpoint()
        self._revision = 0
        self._stale = self._recording = False
        self._throttle = Throttle()
        super().__init__(docked=docked)
        self._unwatch = subject.tape.watch(self._on_tape_event)
        self._focus = self._reveal_loop(subject, shown) if isinstance(shown, Loop) else None
        with self._throttle.drawing():
            self._show([("", subject)])

    @property
    def subject(self) -> Subject:
        if not self.is_open:
            raise RuntimeError("This view is closed. Show the tape again to get a new one.")
        return self._trail[-1][1]

    def close(self) -> None:
        """Let go of the tape."""
        if self.is_open:
            self._unwatch()
            self._shown = self._stepper = None
            del self._trail, self._stepping, self._loops
            super().close()
            self.scene = self.walk = ""

    # Drawing.

    def _refresh(self) -> None:
        """Draw what the throttle held back, and follow a stepper that the cell has moved."""
        # Charts that were put off while the cell was recording are due now.
        due, self._recording = self._stale or (self._recording and self._loops), False
        if due:
            self._stale = False  # If this fails it is reported once, not after every cell.
            self._look_again()
        stepping = self._stepping
        if self.walk == "null" and stepping.goes_ahead:
            with suppress(Exception):  # Told to the user if they try to step.
                self.walk = json.dumps(stepping.whole())
        if self._stepper is not None and len(self._trail) == 1:
            if stepping.goes_ahead:
                self.position = self._stepper.position
            elif (
                stepping.is_harmless or stepping.walk
            ) and self.position != self._stepper.position:
                self._move(self._stepper.position)

    def _on_tape_event(self, event: str) -> None:
        self._stale = self._recording = True
        if event == "release":  # The budget is in the middle of its work, which is no time to look.
            return
        # Waiting for the lock keeps the tape still while another thread answers the browser.
        with self._lock:
            if self._throttle.allows(event):
                # Drawing must not break the user's program, say at the bottom of a deep recursion.
                # The view stays stale, so an error that lasts is reported when the cell ends.
                with self._throttle.drawing(), suppress(Exception):
                    self._look_again()

    def _look_again(self) -> None:
        self._show([("", subject_of(self._shown, self._step))])
        self._stale = False

    def _show(self, trail: list[tuple[str, Subject]]) -> None:
        """`trail` leads from the tape, through the cached calls that are open, to what is drawn."""
        self._trail = trail
        self._revision += 1
        self._stepping = Stepping(self.subject, self._stepper if len(trail) == 1 else None)
        with self.hold_sync():
            self.walk, self.position = "null", NOT_WALKING
            self._draw()

    def _draw(self) -> None:
        subject = self.subject
        self._loops: dict[int, ShownLoop] = {}
        self._drawn: set[int] = set()
        try:
            scene = build_scene(subject, self._viewpoint)
        except LayoutError as error:
            svg, picture, notices = None, None, [str(error)]
        else:
            svg, notices = draw(scene), scene.notices
            picture = payload.picture(scene, svg)
            self._loops = {run.key: s for run, s in scene.window.loops.items() if s.in_focus}
            self._drawn = {card.node.id for card in scene.layout.cards}
            self._drawn.update(
                end for link in scene.layout.curves for use in link.uses for end in use
            )
        self.scene = json.dumps(
            {
                "picture": picture,
                "notices": notices,
                "head": subject.heads[-1].id if subject.heads else None,
                "nodeCount": len(subject.nodes),
                "step": self._trail[0][1].step,
                "stepCount": self._trail[0][1].step_count,
                "revision": self._revision,
                "focus": self._focus,
                "trail": [title for title, _ in self._trail[1:]],
            }
        )
        if len(self._trail) == 1:
            self._still = still_picture(self.view_id, svg, notices)

    def _redraw(self) -> None:
        """After a change of viewpoint. An excerpt of the backward pass is of one picture only."""
        with self.hold_sync():
            self._draw()
            if self._stepping.walk and self.position != NOT_WALKING:
                self.walk = json.dumps(self._stepping.excerpt(self._drawn, self.position))

    def _reveal_loop(self, subject: Subject, loop: Loop) -> int | None:
        structure, last = subject.structure, last_node(loop)
        if last is None:
            return None
        self._viewpoint.reveal(structure, last)
        for run in structure.runs.values():
            if last._node in run.loop._body.position_of and run.loop.source == loop.source:
                closed = set(run.calls) - structure.open_at_first
                self._viewpoint.toggled = set(map(code_key, closed))
                return run.key
        return None

    # Stepping.

    @traitlets.observe("position")
    def _move_stepper(self, change: dict[str, Any]) -> None:
        if self._stepper is not None and change["new"] != NOT_WALKING and len(self._trail) == 1:
            self._stepper.seek(change["new"])

    def _move(self, position: int) -> None:
        """Go to `position`, and to the iteration that it is in."""
        walk = self._stepping.start()
        position = max(0, min(position, walk.length))
        with self.hold_sync():
            self.position = position
            if self._viewpoint.reveal(self.subject.structure, walk.node_before(position)):
                self._draw()
            self.walk = json.dumps(walk.excerpt(self._drawn, position))

    # Requests from the browser.

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        here = max(
            self._stepper.position if self._stepper and len(self._trail) == 1 else 0, self.position
        )
        match request:
            case {"ask": "details" | "planes" as ask, "node": node_id, "position": position}:
                node, stepping = self.subject.node(node_id), position != NOT_WALKING
                gradient = self._stepping.gradient(node, position) if stepping else node.grad
                if ask == "planes":
                    return details.planes(node, gradient, request["index"])
                return details.details(node, gradient, request["index"], stepping=stepping)
            case {"ask": "check", "node": node_id}:
                return check_details(self.subject.node(node_id))
            case {"ask": "move", "to": position}:
                self._move(position)
            case {"ask": "move", "steps": steps}:
                self._move(here + steps)
            case {"ask": "move", "iterations": direction}:
                self._move(self._stepping.after_iteration(here, direction))
            case {"ask": "toggle", "call": key}:
                self._viewpoint.toggled ^= {key}
                self._redraw()
            case {"ask": "step", "step": step}:
                self._step = None if step >= self._trail[0][1].step_count - 1 else step
                self._look_again()
            case {"ask": "open", "node": node_id}:
                node = self.subject.node(node_id)
                self._show([*self._trail, ("".join(heading(node)), subject_of(node.open()))])
            case {"ask": "leave", "depth": depth}:
                self._show(self._trail[: depth + 1])
            case {"loop": key}:
                if key not in self._loops:
                    raise LookupError("This loop is no longer in the picture.")
                return self._answer_for_loop(self._loops[key], request)
            case _:
                raise ValueError(f"Unknown request {request!r}")
        return None

    def _answer_for_loop(self, shown: ShownLoop, request: dict[str, Any]) -> dict[str, Any] | None:
        run = shown.run
        match request:
            case {"ask": "iteration", "number": number}:
                number = run.nearest(number, shown.current.number)
                self._viewpoint.iterations[run.key] = number
                self._redraw()
            case {"ask": "unroll", "span": span}:
                self._viewpoint.spans[run.key] = span
                self._redraw()
            case {"ask": "norms"}:
                return loop_summaries.norm_lines(run.loop) | self._unasked_charts(run)
            case {"ask": "heat", "choice": choice, "of": of}:
                return loop_summaries.heat_map(run.loop, choice, of)
            case {"ask": "shares"}:
                return {"weights": loop_summaries.share_lines(run.loop)}
            case {"ask": "truncation", "choice": choice}:
                return loop_summaries.truncation_lines(run.loop, choice)
            case _:
                raise ValueError(f"Unknown request {request!r}")
        return None

    def _unasked_charts(self, run: Run) -> dict[str, Any]:
        """Which of the charts that run a backward pass may do so without a click."""
        work = len(self.subject.nodes)
        if self._recording or work > UNASKED_WORK // 4 or not self._stepping.is_harmless:
            return {"unasked": []}
        work += self._stepping.elements // ELEMENTS_PER_OP
        # For truncation, a gradient may have to be followed back from every iteration.
        costs = {"shares": 4 * work, "truncation": work * len(run.loop) // 2}
        return {"unasked": [chart for chart, cost in costs.items() if cost <= UNASKED_WORK]}
