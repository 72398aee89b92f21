"""Two tapes side by side, each at the first place where they differ."""

from __future__ import annotations

import traitlets

from workbench.inspect.comparison import Difference
from workbench.inspect.remarks import of_difference
from workbench_jupyter import bundle
from workbench_jupyter.live import LiveView
from workbench_jupyter.still import still_picture
from workbench_jupyter.widget import GraphView


class DifferenceView(LiveView):
    _esm = bundle.module("difference.js")

    message = traitlets.Unicode().tag(sync=True)
    sides = traitlets.List(traitlets.Unicode()).tag(sync=True)  # The ids of their models.
    views: tuple[GraphView, ...] = ()

    def __init__(self, shown: Difference, *, docked: bool = False) -> None:
        for side, tape in enumerate(shown.tapes):
            self.views += (GraphView.create(tape, remarks=of_difference(shown, side)),)
        super().__init__(docked=docked)
        self.message, self.sides = shown.message, [view.model_id for view in self.views]
        self._still = still_picture(self.view_id, self.views[0].svg, [], shown.message)

    def _refresh(self) -> None:
        for view in self.views:
            view.catch_up()

    def close(self) -> None:
        for view in self.views:
            view.close()
        super().close()
