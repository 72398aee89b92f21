"""Saves the view of a cached op or graph, by making a reader's requests and noting the results."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from workbench_jupyter.cached_widget import CachedView
from workbench_jupyter.live import LiveView
from workbench_jupyter.saving.archive import Archive


def save_cached(shown: object, archive: Archive) -> int:
    view, count = next(archive.view_numbers), 0
    archive.put((view,), {"kind": "cached"}, needed=True)
    with closing(_Tour(shown)) as tour:
        for at in tour.stops():
            key, needed = (view, "state", count), count == 0
            if (archive.is_full and not needed) or not archive.put_state(
                key, at, tour.traits_sent(), needed=needed
            ):
                archive.omit("Some rewrites, pages or cache entries have no picture.")
                break
            count += 1
    return view


class _Tour(CachedView):
    _is_timing = True

    def open(self) -> None:
        """Unlike a widget's, this connects to no notebook."""

    def traits_sent(self) -> dict[str, Any]:
        names = set(CachedView.class_trait_names(sync=True)) - set(LiveView.class_trait_names())
        return {name: getattr(self, name) for name in sorted(names) if not name.startswith("_")}

    def stops(self) -> Iterator[dict[str, Any]]:
        """Go to each state worth saving, the first one first, and give the choices that make it."""
        yield self._choices()
        entries = (json.loads(self.cache) or {}).get("entries", [])
        yield from self._stops_in_entry()
        for entry in (each["id"] for each in entries if not each["shown"]):
            self._answer({"ask": "entry", "entry": entry})
            yield from self._stops_in_entry()

    def _stops_in_entry(self) -> Iterator[dict[str, Any]]:
        if not self._parts:
            yield self._choices()
        # Every part's result comes before any part's pages, bodies and history.
        for index in range(len(self._parts)):
            yield self._after({"ask": "part", "part": index})
        for index in range(len(self._parts)):
            self._answer({"ask": "part", "part": index})
            for page in range(self._part.page_count):
                yield self._after({"ask": "page", "page": page})
                for node in self._nodes_with_bodies():
                    yield self._after({"ask": "toggle", "node": node})
                    self._opened.clear()
        for index in range(len(self._parts)):
            self._answer({"ask": "part", "part": index})
            for position in range(len(self._part.rewrites)):
                yield self._after({"ask": "rewrite", "position": position})

    def _nodes_with_bodies(self) -> list[int]:
        cards = json.loads(self.rewritten)["cards"] + json.loads(self.traced)["cards"]
        return list(dict.fromkeys(card["node"] for card in cards if card["hasBody"]))

    def _after(self, request: dict[str, Any]) -> dict[str, Any]:
        self._answer(request)
        return self._choices()

    def _choices(self) -> dict[str, Any]:
        return {
            "entry": id(self._entry),
            "part": self._part_index,
            "page": self._page,
            "position": self._position,
            "opened": next(iter(self._opened), None),
        }
