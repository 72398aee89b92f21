"""Running a segment of a graph as machine code, which is compiled when it is first needed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cpu import machine, timing
from workbench.codegen.cpu.executable import Executable
from workbench.codegen.cpu.listing import Listing
from workbench.codegen.cpu.runtime import MISMATCH
from workbench.codegen.program import lower
from workbench.codegen.scalar import Unsupported
from workbench.codegen.views import Shape, dense_strides
from workbench.graph.ir import Graph

Layout = tuple[Shape, ...]
_MOST_LAYOUTS = 4  # further ones are copied to be contiguous
_PASSIVE = frozenset({"ignore", "warn"})


def _strides_of(array: Any) -> Shape:
    pairs = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return tuple([usual if size == 1 else step // array.itemsize for size, step, usual in pairs])


class Runner:
    """`by_numpy` makes the function that takes over when the code declines, or cannot be made."""

    def __init__(
        self,
        graph: Graph,
        keeps_memory: bool,
        is_quiet: bool,
        by_numpy: Callable[[Graph], Callable[..., Any]],
    ) -> None:
        self.graph, self._keeps_memory, self._is_quiet = graph, keeps_memory, is_quiet
        self._by_numpy = functools.cache(functools.partial(by_numpy, graph))
        self._takes_steps = any(symbol.steps_of for symbol in graph.inputs)
        self._executables: dict[Layout, Executable] = {}
        self.latest: Executable | None = None
        self.why_not: str | None = None
        self.declined = 0
        self._example: tuple[Layout, list[Any]] = (), []
        self._preview: Listing | None = None
        self._timings: list[timing.Timed] = []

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

    def _through_numpy(self, inputs: Sequence[Any]) -> Sequence[Any]:
        for value, symbol in zip(inputs, self.graph.inputs, strict=True):
            if symbol.steps_of:
                value.steps  # noqa: B018  (once NumPy has taken them, it also goes back)
        return self._by_numpy()(*inputs)  # type: ignore[no-any-return]

    def _with_paths(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(inputs, self.graph.inputs, strict=True)
        return [np.int64(x.path) if symbol.steps_of else x for x, symbol in pairs]

    def _in_another_layout(self, values: Sequence[Any]) -> Any:
        arrays = [np.require(x, requirements=["A", "E"]) for x in values]
        for x, symbol in zip(arrays, self.graph.inputs, strict=True):
            if not symbol.steps_of and (x.shape, x.dtype) != (symbol.spec.shape, symbol.spec.dtype):
                return MISMATCH
        pairs = zip(arrays, self.graph.inputs, strict=True)
        arrays = [x.view((y.spec.dtype or x.dtype).char) for x, y in pairs]
        arrays = [x.copy() if min(x.strides, default=0) < 0 else x for x in arrays]
        layout = tuple(map(_strides_of, arrays))
        if layout not in self._executables and len(self._executables) >= _MOST_LAYOUTS:
            arrays = [np.require(x, requirements="C") for x in arrays]
            layout = tuple(map(_strides_of, arrays))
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

    def listing(self) -> Listing | None:
        """Of the latest call, or what a call would get. None if NumPy runs it."""
        if self.latest is None and self._preview is None and self.why_not is None:
            try:
                lowered = lower(self.graph, [None] * len(self.graph.inputs))
                self._preview = Listing(lowered, machine.host())
            except Unsupported as lack:
                self.why_not = str(lack)
        return self.latest.listing if self.latest else self._preview

    def timings(self) -> list[timing.Timed]:
        """One for each piece of the listing, or none if it has not run."""
        if self.latest is not None and not self._timings:
            self._timings = timing.measure(self.graph, *self._example)
        return self._timings
