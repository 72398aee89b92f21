"""Recording a walk as CUDA graphs, each of which starts a whole run of kernels in one launch.

CuPy's products refuse to be captured and its other ops allocate, so calls stay between the graphs.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codegen.cuda.launches import Action, Launch
from workbench.codegen.cuda.workspace import Workspace
from workbench.codegen.views import Buffer
from workbench.core.gpu.runtime import modules
from workbench.core.op import Value


@dataclass
class _Captured:
    """A graph holds only addresses. Its workspace holds it, and the memory and code behind them."""

    graph: Any

    def run(self, _space: Workspace) -> None:
        self.graph.launch()  # on the current stream


@dataclass
class Replay:
    steps: Sequence[Action | _Captured]
    known: Mapping[Buffer, int]  # at the end of the walk

    def run(self, space: Workspace) -> None:
        for step in self.steps:
            step.run(space)

    def captured(self, space: Workspace) -> "Replay":
        # The default stream cannot capture, and the user's may be getting work from other threads.
        stream = modules.cupy.cuda.Stream(non_blocking=True)
        steps: list[Action | _Captured] = []
        for is_launch, group in itertools.groupby(self.steps, lambda step: type(step) is Launch):
            actions = list(group)
            steps += [_capture(actions, space, stream)] if is_launch else actions
        return Replay(steps, self.known)

    @property
    def graph_count(self) -> int:
        return sum(type(step) is _Captured for step in self.steps)


def _capture(launches: list[Any], space: Workspace, stream: Any) -> _Captured:
    stream.begin_capture()
    try:
        for launch in launches:
            launch.run(space, stream)
    finally:
        graph = stream.end_capture()
    return _Captured(graph)


def agree(ours: Value, theirs: Value, is_exact: bool) -> bool:
    """Bit for bit, unless atomic additions may have come in another order. This waits."""
    if is_exact or ours.dtype.kind != "f":
        return bool((ours.view(np.uint8) == theirs.view(np.uint8)).all())
    scale = np.where(np.isfinite(theirs), abs(theirs), 0).max()
    is_close = abs(ours - theirs) <= scale * np.finfo(ours.dtype).eps ** 0.5
    return bool((is_close | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))).all())
