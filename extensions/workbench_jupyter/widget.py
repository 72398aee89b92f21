"""The graph widget's kernel side: it keeps the picture current and answers the browser."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import traitlets

from workbench import Stepper
from workbench.inspect import details, loop_summaries
from workbench.inspect.card_costs import CardCosts
from workbench.inspect.custom_details import check_details
from workbench.inspect.edits import Edits
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import left_in_place
from workbench.inspect.remarks import Remark
from workbench.inspect.scene import read_numbers
from workbench.inspect.subject import Subject, subject_of
from workbench.inspect.summaries import statistics
from workbench.inspect.window import ShownLoop, Viewpoint, Window
from workbench_jupyter import bundle, charting, payload
from workbench_jupyter.drawing import (
    Drawing,
    Trail,
    collector_paused,
    drawing_of,
    facts_of,
    findings_on,
    focus_on,
    inside,
    is_quick_to_diagnose,
    loops_in_focus,
)
from workbench_jupyter.live import LiveView
from workbench_jupyter.stepping import Stepping
from workbench_jupyter.still import still_picture
from workbench_jupyter.throttle import Throttle

NOT_WALKING = -1
# A request cannot be interrupted, so none may run a larger graph than this again.
RERUN_NODES = 200_000


class GraphView(LiveView):
    """A live, interactive picture of a tape, an array's history, a loop, or a stepper."""

    _esm = bundle.module()

    # JSON text, because ipywidgets is slow to search nested state for binary buffers.
    scene = traitlets.Unicode().tag(sync=True)
    walk = traitlets.Unicode("null").tag(sync=True)
    position = traitlets.Int(NOT_WALKING).tag(sync=True)

    @collector_paused()
    def __init__(
        self, shown: object, *, docked: bool = False, remarks: list[Remark] | None = None
    ) -> None:
        """With `remarks`, it starts at the first of them, and makes no diagnosis of its own."""
        subject = subject_of(shown)  # First, to refuse bad input.
        self._shown = shown
        self._stepper = shown if isinstance(shown, Stepper) else None
        self._step: int | None = None  # None follows the latest training step.
        self._viewpoint = Viewpoint()
        self._revision = 0
        self._stale = self._recording = self._review_put_off = False
        self._edits = Edits(subject)
        self._remarks = self._given_remarks = remarks  # None until there has been a diagnosis.
        self.svg: str | None = None
        self._costs: CardCosts | None = None
        self._pointer: tuple[int, int | None] = (0, None)  # A count, and the node to select.
        self._throttle = Throttle()
        super().__init__(docked=docked)
        self._unwatch = subject.tape.watch(self._on_tape_event)
        self._focus = focus_on(shown, subject, self._viewpoint)
        with self._throttle.drawing():
            self._show([("", subject)])
            if remarks:
                self._go_to(remarks[0])

    @property
    def subject(self) -> Subject:
        if not self.is_open:
            raise RuntimeError("This view is closed. Show the tape again to get a new one.")
        return self._trail[-1][1]

    @property
    def _users_stepper(self) -> Stepper | None:
        """The stepper that was shown, unless the picture is of a cached call or a changed copy."""
        return self._stepper if self.subject is self._edits.original else None

    def close(self) -> None:
        """Let go of the tape."""
        if hasattr(self, "_unwatch"):
            self._unwatch()
        super().close()
        self._drop("_unwatch", "_shown", "_stepper", "_trail", "_stepping", "_loops", "_edits")
        self._remarks = self._given_remarks = self._costs = None
        self.scene = self.walk = self.svg = ""

    # Drawing.

    def _refresh(self) -> None:
        """Draw what the throttle held back, and follow a stepper that the cell has moved."""
        # Charts and findings that were put off while the cell was recording are due now.
        due = self._stale or (self._recording and (self._loops or self._review_put_off))
        self._recording = self._review_put_off = False
        if due:
            self._stale = False  # If this fails it is reported once, not after every cell.
            self._look_again()
        stepping = self._stepping
        if self.walk == "null" and stepping.goes_ahead:
            with suppress(Exception):  # Told to the user if they try to step.
                self.walk = json.dumps(stepping.whole())
        if stepper := self._users_stepper:
            if stepping.goes_ahead:
                self.position = stepper.position
            elif self.position != stepper.position and (
                stepping.walk or (len(self.subject.nodes) <= RERUN_NODES and stepping.is_harmless)
            ):
                self._move(stepper.position)

    def _on_tape_event(self, event: str) -> None:
        self._stale = self._recording = True
        self._given_remarks = None
        if event == "release":  # The budget is in the middle of its work, which is no time to look.
            return
        # Waiting for the lock keeps the tape still while another thread answers the browser.
        with self._lock:
            if self._throttle.allows(event):
                # Drawing must not break the user's program, say at the bottom of a deep recursion.
                # The view stays stale, so an error that lasts is reported when the cell ends.
                with self._throttle.drawing(), suppress(Exception):
                    self._look_again()

    @collector_paused()
    def _look_again(self) -> None:
        self._edits = Edits(subject_of(self._shown, self._step))
        self._remarks = self._given_remarks
        self._show([("", self._edits.original)])
        self._stale = False

    def _take_up(self, trail: Trail) -> None:
        self._trail = trail
        self._revision += 1
        self._stepping = Stepping(self.subject, self._users_stepper)
        self._costs, self._pointer = None, (self._pointer[0], None)
        self.walk, self.position = "null", NOT_WALKING

    def _show(self, trail: Trail) -> None:
        with self.hold_sync():
            self._take_up(trail)
            self._draw()

    def _drawing(self, viewpoint: Viewpoint) -> Drawing:
        subject, root = self.subject, self._trail[0][1]
        facts = facts_of(self._trail, self._revision, self._focus)
        facts |= {"pointer": self._pointer, "changed": bool(self._edits.entries)}
        edits = self._edits if subject is root else None
        return drawing_of(subject, viewpoint, facts, self._remarks or [], edits, self._costs)

    def _draw(self) -> None:
        drawing = self._drawing(self._viewpoint)
        self._loops, self._cards, self._drawn = drawing.loops, drawing.cards, drawing.nodes
        self._drawn_revision = self._revision
        self.scene, self.svg = json.dumps(drawing.data), drawing.svg
        if self.subject is self._edits.original:
            self._still = still_picture(self.view_id, drawing.svg, drawing.data["notices"])

    def _redraw(self) -> None:
        """After a change of viewpoint. An excerpt of the backward pass is of one picture only."""
        with self.hold_sync():
            self._draw()
            if self._stepping.walk and self.position != NOT_WALKING:
                self.walk = json.dumps(self._stepping.summary(self._drawn, self.position))

    # Stepping.

    @traitlets.observe("position")
    def _move_stepper(self, change: dict[str, Any]) -> None:
        if change["new"] != NOT_WALKING and (stepper := self._users_stepper):
            stepper.seek(change["new"])

    def _move(self, position: int) -> None:
        """Go to `position`, and to the iteration that it is in."""
        walk = self._stepping.start()
        position = max(0, min(position, walk.length))
        with self.hold_sync():
            self.position = position
            if self._viewpoint.reveal(self.subject.structure, walk.node_before(position)):
                self._draw()
            self.walk = json.dumps(self._stepping.summary(self._drawn, position))

    def _move_to(self, node: TapeNode) -> None:
        with self.hold_sync():
            self._move(self._stepping.start().position_after(node))
            self._point_at(node)

    # Remarks, costs and changes.

    def _point_at(self, node: TapeNode) -> None:
        self._viewpoint.uncover(self.subject.structure, node)
        self._pointer = self._pointer[0] + 1, node.id
        self._redraw()

    def _go_to(self, remark: Remark) -> None:
        """Show its training step, cached call, boxes and iteration, and select its node."""
        root = self._trail[0][1]
        if remark.on_tape not in root.nodes:
            if self._edits.entries:
                raise LookupError("That is in another training step. Reset the changes first.")
            self._step = next(n for n, step in enumerate(root.tape.steps) if remark.on_tape in step)
            root = subject_of(self._shown, self._step)
            self._edits = Edits(root)
        trail = [("", root)]
        if remark.outer is not None:
            trail.append(inside(remark.outer, remark.node._view.tape))
        with self.hold_sync():
            if trail != self._trail:
                self._take_up(trail)
            self._point_at(remark.node)

    def _review(self, insist: bool, costs: bool) -> dict[str, Any]:
        """The slower work that waits until the picture is up and the reader has paused."""
        if self._recording:
            self._review_put_off = True
            return {"undiagnosed": False}
        root, due = self._trail[0][1], self._drawn_revision != self._revision
        if self._remarks is None and (insist or is_quick_to_diagnose(root.tape)):
            self._remarks = findings_on(self._shown, root)
            due |= bool(self._remarks)
        if costs and self._costs is None:
            self._costs, due = CardCosts(self.subject), True
        if due:
            self._redraw()
        return {"undiagnosed": self._remarks is None}

    def _change(self, entries: list[tuple[int, int, float]]) -> dict[str, Any]:
        """Replay with new entries in some leaves. Only the numbers are sent, which is quick."""
        edits = self._edits.including(entries)
        subject = edits.replayed()  # If this fails, all stays as it was.
        self._edits, self._remarks = edits, None
        with self.hold_sync():
            self._take_up([("", subject)])
        if self._loops:
            self._loops = loops_in_focus(Window(subject.structure, self._viewpoint))
        numbers = read_numbers(subject.structure, map(subject.node, self._cards))
        return {"revision": self._revision, **payload.numbers(numbers)}

    def _answer_again(self, requests: list[dict[str, Any]]) -> list[Any]:
        """New answers for the panel and the charts, to spare them a round trip each."""
        answers: dict[str, Any] = {}
        for request in requests:
            ask, unasked = request["ask"], answers.get("norms", {}).get("unasked", ())
            if ask not in charting.BACKWARD_CHARTS or ask in unasked:
                with suppress(Exception):  # It is then asked by itself, and the error is shown.
                    answers[ask] = self._answer(request)
        return [answers.get(request["ask"]) for request in requests]

    # Requests from the browser.

    def _refuse_if_too_slow(self, request: dict[str, Any]) -> None:
        count = len(self.subject.nodes)
        if count > RERUN_NODES and (instead := _in_code(request)):
            raise ValueError(
                f"The view does this for up to {RERUN_NODES:,} nodes, and here are {count:,}. "
                f"Use {instead} in a cell, which can be interrupted."
            )

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        self._refuse_if_too_slow(request)
        stepper = self._users_stepper
        here = max(stepper.position if stepper else 0, self.position)
        match request:
            case {"ask": "details" | "planes" | "statistics"}:
                return self._answer_for_panel(request)
            case {"ask": "check", "node": node_id}:
                return check_details(self.subject.node(node_id))
            case {"ask": "move", "to": position}:
                self._move(position)
            case {"ask": "move", "steps": steps}:
                self._move(here + steps)
            case {"ask": "move", "iterations": direction}:
                self._move(self._stepping.after_iteration(here, direction))
            case {"ask": "move", "node": node_id}:
                self._move_to(self.subject.node(node_id))
            case {"ask": "review", "insist": insist, "costs": costs}:
                return self._review(insist, costs)
            case {"ask": "remark", "number": number}:
                if number >= len(remarks := self._remarks or []):
                    raise LookupError("The tape has changed since this was found.")
                self._go_to(remarks[number])
                if request.get("step"):
                    self._move_to(remarks[number].node)
            case {"ask": "change", "entries": entries, "again": requests}:
                return self._change(entries) | {"again": self._answer_again(requests)}
            case {"ask": "restore"}:
                self._look_again()
            case {"ask": "toggle", "call": key}:
                self._viewpoint.toggled ^= {key}
                self._redraw()
            case {"ask": "step", "step": step}:
                self._step = None if step >= self._trail[0][1].step_count - 1 else step
                self._look_again()
            case {"ask": "open", "node": node_id}:
                node = self.subject.node(node_id)
                self._show([*self._trail, inside(node, node.open())])
            case {"ask": "leave", "depth": depth}:
                self._show(self._trail[: depth + 1])
            case {"loop": key}:
                if key not in self._loops:
                    raise LookupError("This loop is no longer in the picture.")
                return self._answer_for_loop(self._loops[key], request)
            case _:
                raise ValueError(f"Unknown request {request!r}")
        return None

    @left_in_place()
    def _answer_for_panel(self, request: dict[str, Any]) -> dict[str, Any]:
        node, position = self.subject.node(request["node"]), request["position"]
        stepping = position != NOT_WALKING
        gradient = self._stepping.gradient(node, position) if stepping else node.grad
        if request["ask"] == "planes":
            return details.planes(node, gradient, request["index"])
        if request["ask"] == "details":
            return details.details(node, gradient, request["index"], stepping=stepping)
        array = node.value if request["role"] == "value" else gradient
        if array is None:
            raise LookupError("This array has been released from memory.")
        return statistics(array)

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
            case {"ask": "ahead", "numbers": numbers}:
                viewpoints = (self._viewpoint.at(run.key, number) for number in numbers)
                return {"scenes": payload.packed(self._drawing(each).data for each in viewpoints)}
            case {"ask": "norms"}:
                unasked = charting.unasked_charts(run.loop, len(self.subject.nodes), self._stepping)
                lines = loop_summaries.norm_lines(run.loop)
                return lines | {"unasked": [] if self._recording else unasked}
            case _:
                return charting.chart(run.loop, request)
        return None


def _in_code(request: dict[str, Any]) -> str | None:
    """If `request` goes through the whole graph, how a user does the same in code."""
    match request:
        case {"ask": "move"} | {"ask": "remark", "step": True}:
            return "wb.Stepper"
        case {"ask": "review", "insist": True}:
            return "wb.diagnose"
        case {"ask": "review", "costs": True}:
            return "a profiler"
        case {"ask": "change"}:
            return "tape.replay"
        case {"ask": "shares" | "truncation" as chart}:
            return f"loop.{chart}"
    return None
