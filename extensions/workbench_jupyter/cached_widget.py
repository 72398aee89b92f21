"""The kernel side of the view of a cached op or a graph."""

from __future__ import annotations

import json
from typing import Any

import traitlets

from workbench.cached.entry import Entry
from workbench.cached.program import Options, plan_for
from workbench.graph.ir import Graph
from workbench.inspect.traced import export, parts
from workbench.inspect.traced.drawing import rows_of
from workbench.inspect.traced.machine import machine_report
from workbench.inspect.traced.reports import cache_report
from workbench_jupyter import bundle, cached_payload
from workbench_jupyter.live import LiveView
from workbench_jupyter.still import still_picture

STILL_OPS = 60  # The static picture does not scroll.


class CachedView(LiveView):
    """A graph before and after its rewrites, its memory plan and code, and the cache it is in."""

    _esm = bundle.module("cached-main.js")

    # JSON text, in pieces that change at different times, since only what changes is sent.
    scene = traitlets.Unicode("null").tag(sync=True)
    cache = traitlets.Unicode("null").tag(sync=True)
    plan = traitlets.Unicode("null").tag(sync=True)
    machine = traitlets.Unicode("null").tag(sync=True)
    traced = traitlets.Unicode("null").tag(sync=True)
    rewritten = traitlets.Unicode("null").tag(sync=True)

    _is_timing = False  # Timing compiles the plan again, so it waits until someone asks.

    def __init__(self, shown: object, *, docked: bool = False) -> None:
        self._op = parts.op_of(shown)
        self._parts: list[parts.Part] = []
        if isinstance(shown, Graph):
            plan = plan_for(shown, Options(native=False), "cpu")
            self._parts = parts.parts_of_plan(plan, len(shown.outputs))
        self._chosen_entry: int | None = None  # None follows the latest call.
        self._entry: Entry | None = None
        self._seen: object = None
        self._part_index = self._page = self._position = 0
        self._opened: set[int] = set()
        super().__init__(docked=docked)
        if self._op is None:
            self._show_part(0)
            self._draw_still()
        self._refresh()

    def close(self) -> None:
        """Let go of the op and its plans."""
        super().close()
        self._op = self._entry = self._seen = None
        self._parts = []

    @property
    def _part(self) -> parts.Part:
        return self._parts[self._part_index]

    def _refresh(self) -> None:
        op = self._op
        if op is None:
            return
        entries = {id(entry): entry for _signature, entry in parts.entries_of(op)}
        entry = entries.get(self._chosen_entry or 0) or parts.latest_entry(op)
        found = parts.parts_of_entry(entry) if entry else []
        seen = (op.cache_info(), entry, found)
        if seen == self._seen:
            return
        self._seen, self._entry = seen, entry
        with self.hold_sync():
            self.cache = json.dumps(cache_report(op, entry))
            if found != self._parts or not found:
                self._parts = found
                self._show_part(self._part_index if self._part_index < len(found) else 0)
            self._draw_still()
            self._send_machine()

    def _send_machine(self) -> None:
        if self._is_timing:
            self.machine = json.dumps(machine_report(self._part) if self._parts else None)

    def _show_part(self, index: int) -> None:
        self._part_index, self._page = index, 0
        if self._parts:
            self._position = len(self._part.rewrites)
            self.plan = json.dumps(cached_payload.plan(self._part))
            self._draw()
        else:
            self.plan = self.traced = self.rewritten = "null"
            self._send_scene([self._why_no_graph()])

    def _why_no_graph(self) -> str:
        assert self._op is not None
        return parts.why_no_graph(self._op)

    def _draw(self) -> None:
        part, page = self._part, self._page
        graphs = part.plan.traced, part.after(self._position)
        pictures = [
            rows_of(graph, part.on_page(graph, page), part.names, part.result_count, self._opened)
            for graph in graphs
        ]
        self.traced, self.rewritten = (
            json.dumps(cached_payload.picture(rows, len(part.nodes_in(graph)), position))
            for rows, graph, position in zip(pictures, graphs, (0, self._position), strict=True)
        )
        drawn = range(page * parts.PAGE_OPS, (page + 1) * parts.PAGE_OPS)
        self._send_scene(export.left_out(drawn, len(part.nodes), pictures))

    def _send_scene(self, notices: list[str]) -> None:
        scene = {
            "name": self._op.name if self._op else self._part.plan.traced.name,
            "parts": [part.label for part in self._parts],
            "part": self._part_index,
            "onePlan": len({part.plan for part in self._parts}) == 1,
            "page": self._page,
            "pageCount": self._part.page_count if self._parts else 1,
            "notices": notices,
        }
        self.scene = json.dumps(scene)

    def _draw_still(self) -> None:
        if self._parts:
            svg = export.part_svg(self._parts[0], self._op, STILL_OPS)
            self._still = still_picture(self.view_id, svg, [])
        else:
            self._still = still_picture(self.view_id, None, [self._why_no_graph()])

    def _answer(self, request: dict[str, Any]) -> dict[str, Any] | None:
        with self.hold_sync():
            match request:
                case {"ask": "export"}:
                    return {"svg": export.part_svg(self._part, self._op)}
                case {"ask": "entry", "entry": entry}:
                    self._chosen_entry = entry
                    self._refresh()
                case {"ask": "part", "part": index}:
                    self._show_part(index)
                    self._send_machine()
                case {"ask": "machine"}:
                    self._is_timing = True
                    self._send_machine()
                case _:
                    self._move(request)
                    self._draw()
        return None

    def _move(self, request: dict[str, Any]) -> None:
        match request:
            case {"ask": "rewrite", "position": position}:
                self._position = position = max(0, min(position, len(self._part.rewrites)))
                met = self._part.rewrites[position - 1][1].before if position else ()
                pages = [self._part.page_of[x.id] for x in met if x.id in self._part.page_of]
                if pages and self._page not in pages:
                    self._page = pages[0]
            case {"ask": "page", "page": page}:
                self._page = max(0, min(page, self._part.page_count - 1))
            case {"ask": "find", "node": node}:
                if node not in self._part.page_of:  # It is in the other phase of a whole step.
                    self._show_part(0)
                self._page = self._part.page_of[node]
            case {"ask": "toggle", "node": node}:
                self._opened ^= {node}
            case _:
                raise ValueError(f"Unknown request {request!r}")
