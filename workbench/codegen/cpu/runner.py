"""Running a segment of a graph as machine code, which is compiled when it is first needed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cpu import machine, timing
from workbench.codegen.cpu.executable import Executable
from workbench.codegen.cpu.listing import Listing
from workbench.codegen.cpu.runtime import MISMATCH
from workbench.codegen.program import Lowered
from workbench.codegen.runner import MOST_LAYOUTS, Layout, SegmentRunner, Timed, strides_of
from workbench.codegen.scalar import Unsupported
from workbench.graph.ir import Graph

_PASSIVE = frozenset({"ignore", "warn"})


class Runner(SegmentRunner):
    library = "NumPy"

    def __init__(
        self,
        graph: Graph,
        keeps_memory: bool,
        is_quiet: bool,
        by_numpy: Callable[[Graph], Callable[..., Any]],
    ) -> None:
        super().__init__(graph, "cpu", keeps_memory, by_numpy)
        self._is_quiet = is_quiet
        self._executables: dict[Layout, Executable] = {}
        self._example: tuple[Layout, list[Any]] = (), []

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        # Machine code does not notice floating-point errors, so NumPy must if asked to act on them.
        if not (self._is_quiet or _PASSIVE.issuperset(np.geterr().values())):
            return self._through_numpy(inputs)
        values = self._with_paths(inputs) if self._takes_steps else inputs
        results = self.latest.run(values) if self.latest else MISMATCH
        if type(results) is list:
            return results
        if results == MISMATCH and self.why_not is None:
            results = self._in_another_layout(values)
            if type(results) is list:
                return results
        self.declined += 1
        return self._through_numpy(inputs)

    def _in_another_layout(self, values: Sequence[Any]) -> Any:
        arrays = [np.require(x, requirements=["A", "E"]) for x in values]
        if not self._fits(arrays):
            return MISMATCH
        pairs = zip(arrays, self.graph.inputs, strict=True)
        arrays = [x.view((y.spec.dtype or x.dtype).char) for x, y in pairs]
        arrays = [x.copy() if min(x.strides, default=0) < 0 else x for x in arrays]
        layout = tuple(map(strides_of, arrays))
        if layout not in self._executables and len(self._executables) >= MOST_LAYOUTS:
            arrays = [np.require(x, requirements="C") for x in arrays]
            layout = tuple(map(strides_of, arrays))
        try:
            if layout not in self._executables:
                self._executables[layout] = Executable(self.graph, layout, self._keeps_memory)
        except Unsupported as lack:
            self.why_not = str(lack)
            return MISMATCH
        if self.latest is not self._executables[layout]:
            self.latest, self._timings = self._executables[layout], []
            self._example = layout, list(map(timing.example, arrays, values))
        return self._executables[layout].run(arrays)

    # For the view

    def _listing_of(self, lowered: Lowered) -> Listing:
        return Listing(lowered, machine.host())

    def _measure(self) -> list[Timed]:
        return timing.measure(self.graph, *self._example)
