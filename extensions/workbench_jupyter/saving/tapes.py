"""Saves what the graph view would ask a kernel: pictures, a backward pass, panels and charts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np

from workbench import Stepper
from workbench.inspect import loop_summaries
from workbench.inspect.details import details
from workbench.inspect.labels import printable
from workbench.inspect.nodes import TapeNode
from workbench.inspect.remarks import Remark
from workbench.inspect.structure import Run
from workbench.inspect.subject import subject_of
from workbench.inspect.walk import Walk
from workbench.inspect.window import Viewpoint
from workbench_jupyter import charting, drawing
from workbench_jupyter.saving import heat_maps, pictures
from workbench_jupyter.saving.archive import Archive
from workbench_jupyter.stepping import Stepping

MAX_PICTURES = 600
MAX_PANELS = 1_600  # No more pictures are added once they have this many nodes between them.
STEPPED_NODES, STEPPED_ELEMENTS = 10_000, 200_000_000
MAX_CALLS_OPENED = 16


@drawing.collector_paused()
def save_tape(shown: object, archive: Archive, remarks: list[Remark] | None = None) -> int:
    """Return the view's number. With `remarks`, it starts at the first of them."""
    subject, view = subject_of(shown), next(archive.view_numbers)
    stepper = shown if isinstance(shown, Stepper) else None
    start = {"remark": 0} if remarks else {"position": stepper.position} if stepper else {}
    archive.put((view,), {"kind": "tape", "start": start}, needed=True)
    if subject.step_count > 1:
        archive.omit(f"Only training step {subject.step + 1:,} of {subject.step_count:,} is here.")
    if remarks is None and drawing.is_quick_to_diagnose(subject.tape):
        remarks = drawing.findings_on(shown, subject)
    elif remarks is None:
        archive.omit("The tape is large, so it was not searched for problems.")
    _Graph(archive, view, [("", subject)], remarks or [], shown).save()
    return view


class _Graph:
    """A tape, or the replay of a cached call in it. `static/saved-tape.js` reads what it saves."""

    def __init__(
        self,
        archive: Archive,
        view: int,
        trail: drawing.Trail,
        remarks: list[Remark],
        shown: object = None,
    ) -> None:
        self._archive, self._view, self._trail, self._remarks = archive, view, trail, remarks
        self._subject = subject = trail[-1][1]
        self._number = next(archive.view_numbers) if len(trail) > 1 else view
        self._viewpoint = Viewpoint()
        focus = drawing.focus_on(shown, subject, self._viewpoint)
        self._facts = drawing.facts_of(trail, self._number, focus)
        self._stepping = Stepping(subject, shown if isinstance(shown, Stepper) else None)
        self._walk: Walk | None = None
        # Those that the saved pictures show, the most important first.
        self._nodes = {head.id: head for head in subject.heads}
        self._runs: dict[Run, None] = {}

    def save(self) -> int:
        archive = self._archive
        with archive.portion(0.25):
            self._save_walk()
        with archive.portion(0.4):
            self._save_pictures()
        with archive.portion(0.2):
            self._save_charts()
        calls = [node for node in self._nodes.values() if node.is_cached_call and not node.released]
        with archive.portion(0.5 if calls else 1):
            self._save_panels()
        self._save_cached_calls(calls)
        return self._number

    def _put(self, *key: str | int, value: object) -> bool:
        return self._archive.put((self._number, *key), value)

    def _save_walk(self) -> None:
        subject, stepping = self._subject, self._stepping
        if not subject.nodes:
            return
        if len(subject.nodes) <= STEPPED_NODES and stepping.elements <= STEPPED_ELEMENTS:
            try:
                walk = stepping.start()
                summary = walk.whole()
            except Exception as error:  # Say a released value, or a custom backward that raises.
                reason = str(error).partition("\n")[0]
                self._archive.omit(f"The backward pass cannot be stepped through: {reason}")
                return
            if self._put("walk", value={"summary": summary, **self._course_of(walk)}):
                self._walk = walk
                return
        self._archive.omit("The backward pass is too large to step through in this file.")

    def _course_of(self, walk: Walk) -> dict[str, Any]:
        """The iterations that each position is in, and the positions at which one ends."""
        iterations, ends = [], [0]
        for position in range(walk.length + 1):
            viewpoint = Viewpoint()
            viewpoint.reveal(self._subject.structure, walk.node_before(position))
            iterations.append({f"loop {key}": at for key, at in viewpoint.iterations.items()})
        while ends[-1] < walk.length:
            ends.append(self._stepping.after_iteration(ends[-1], 1))
        return {"iterations": iterations, "ends": ends}

    def _draw(self, viewpoint: Viewpoint) -> drawing.Drawing:
        return drawing.drawing_of(self._subject, viewpoint, self._facts, self._remarks, None, None)

    def _save_pictures(self) -> None:
        archive, starts = self._archive, [self._viewpoint]
        for number, remark in enumerate(self._remarks):
            if remark.node in self._subject.nodes:
                starts.append(deepcopy(self._viewpoint))
                starts[-1].uncover(self._subject.structure, remark.node)
                at = pictures.choices(starts[-1], self._draw(starts[-1]))
                place = {"graph": self._number, "at": at, "node": remark.node.id}
                archive.put((self._view, "remark", number), place, needed=True)
                self._nodes[remark.node.id] = remark.node
        saved: list[dict[str, int]] = []
        for at, drawn in pictures.reachable(starts, self._draw):
            key, needed = (self._number, "state", len(saved)), not saved
            enough = len(saved) == MAX_PICTURES or len(self._nodes) > MAX_PANELS
            if not needed and (enough or archive.is_full):
                break
            if not archive.put_state(key, at, {"scene": json.dumps(drawn.data)}, needed=needed):
                break
            saved.append(at)
            self._nodes |= {node: self._subject.node(node) for node in sorted(drawn.cards)}
            self._runs |= dict.fromkeys(shown.run for shown in drawn.loops.values())
        else:
            return
        archive.omit("Some iterations or open calls have no picture. The nearest one is shown.")
        for run in (run for run in self._runs if run in self._subject.structure.items[None]):
            count = len({at.get(f"loop {run.key}") for at in saved} - {None})
            if count < len(run.iterations):
                header = printable(run.loop.header)
                archive.omit(f"Of “{header}”, {count:,} of {len(run.loop):,} iterations are here.")

    def _save_charts(self) -> None:
        """Every loop's first charts come before any loop's other choices."""
        for more in (False, True):
            for run in self._runs:
                for request, answer in self._charts_of(run, more):
                    key = "chart", run.key, run.iterations[0].nodes[0].order, *request
                    if not self._put(*key, value=answer) or self._archive.is_full:
                        self._archive.omit("Some charts of loops are left out.")
                        return

    def _charts_of(self, run: Run, more: bool) -> Iterator[tuple[tuple[str | int, ...], object]]:
        loop, norms = run.loop, loop_summaries.norm_lines(run.loop)
        backward = norms["weights"] and norms["of"] == "gradient" and self._walk
        affordable = charting.affordable_charts(loop, len(self._subject.nodes), self._stepping)
        unasked = affordable if backward else []
        chosen = slice(1, None) if more else slice(1)
        if not more:
            yield ("norms",), norms | {"unasked": unasked}
        for choice in range(len(norms["names"]))[chosen]:
            for of in ("gradient", "value"):
                yield ("heat", choice, of), loop_summaries.heat_map(loop, choice, of)
        if "shares" in unasked and not more:
            yield ("shares",), charting.chart(loop, {"ask": "shares"})
        for choice in range(len(norms["weights"]))[chosen] if "truncation" in unasked else ():
            if loop.weights[choice].grad is not None:
                yield ("truncation", choice), loop_summaries.truncation_lines(loop, choice)

    def _save_panels(self) -> None:
        archive, walk, nodes = self._archive, self._walk, self._nodes
        if walk and len(nodes) < MAX_PANELS:  # Stepping also selects nodes inside closed calls.
            nodes |= {node.id: node for node in self._subject.nodes[-MAX_PANELS:]}
        stages = {node: walk.arrival_positions(node) if walk else [] for node in nodes}
        cells = [
            heat_maps.cells_of(node.shape)
            for node in nodes.values()
            for _ in range(1 + max(1, len(stages[node.id])))
        ]
        text_bytes = 150 * len(cells)  # Formulas, statistics and histograms.
        limit = heat_maps.cell_limit(cells, max(0.9 * archive.room - text_bytes, archive.room / 3))
        if limit < max(cells, default=0):
            archive.omit(
                f"Heat maps are sampled to {limit:,} cells, as each one says. Statistics and "
                "histograms cover every element."
            )
        # A finished gradient matters more than the partial sums on the way to it.
        finished = sorted((at, node) for node, all_ in stages.items() for at in all_[-1:])
        partial = sorted((at, node) for node, all_ in stages.items() for at in all_[:-1])
        panels = chain(
            ((("details", x.id), details(x, x.grad, [])) for x in nodes.values()),
            ((("gradient", x, at), self._stage(nodes[x], at)) for at, x in finished + partial),
        )
        for key, panel in panels:
            if archive.is_full or not self._put(*key, value=heat_maps.thinned(panel, limit)):
                what = "nodes' arrays" if key[0] == "details" else "gradients during stepping"
                archive.omit(f"Some {what} are left out. Their panels say so.")
                return

    def _stage(self, node: TapeNode, position: int) -> dict[str, Any]:
        """How a node's panel at `position` differs from that of its recorded gradient."""
        gradient = self._stepping.gradient(node, position)
        if gradient is not None and node.grad is not None and np.array_equal(gradient, node.grad):
            return {}
        panel = details(node, gradient, [], stepping=True)
        return {
            "derivatives": panel["derivatives"],
            "statistics": panel["statistics"].get("gradient"),
            "plane": panel["planes"].get("gradient"),
        }

    def _save_cached_calls(self, calls: list[TapeNode]) -> None:
        # A finding inside a call is on a replay that has been made already.
        replays = {each.outer: each.node._view.tape for each in self._remarks if each.outer}
        opened = sorted(calls, key=lambda call: call not in replays)[:MAX_CALLS_OPENED]
        if len(opened) < len(calls):
            self._archive.omit(f"Only {len(opened)} of {len(calls):,} cached calls can be opened.")
        for done, call in enumerate(opened):
            if self._archive.is_full:
                self._archive.omit("Some cached calls cannot be opened.")
                return
            replay = replays[call] if call in replays else call.open()
            trail = [*self._trail, drawing.inside(call, replay)]
            with self._archive.portion(1 / (len(opened) - done)):
                graph = _Graph(self._archive, self._view, trail, self._remarks).save()
            self._archive.put((self._number, "inside", call.id), graph, needed=True)
