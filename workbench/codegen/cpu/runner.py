"""Running a segment of a graph as machine code, which is compiled when it is first needed."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cpu.executable import Executable
from workbench.codegen.cpu.runtime import MISMATCH
from workbench.codegen.scalar import Unsupported
from workbench.codegen.views import Shape, dense_strides
from workbench.graph.ir import Graph

Layout = tuple[Shape, ...]
_MOST_LAYOUTS = 4  # further ones are copied to be contiguous
_LARGEST_KEPT_BYTES = 1 << 16


def _strides_of(array: Any) -> Shape:
    pairs = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return tuple([usual if size == 1 else step // array.itemsize for size, step, usual in pairs])


class Runner:
    """`by_numpy` makes the function that takes over when the code declines, or cannot be made."""

    def __init__(
        self, graph: Graph, keeps_memory: bool, by_numpy: Callable[[Graph], Callable[..., Any]]
    ) -> None:
        self.graph, self._keeps_memory = graph, keeps_memory
        self._by_numpy = functools.cache(functools.partial(by_numpy, graph))
        self._takes_steps = any(symbol.steps_of for symbol in graph.inputs)
        self._executables: dict[Layout, Executable] = {}
        self.latest: Executable | None = None
        self.why_not: str | None = None
        self.declined = 0
        self.examples: list[Any] = []  # the first inputs, to time it on: small ones, or weakly

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        values = self._with_paths(inputs) if self._takes_steps else inputs
        results = self.latest.run(values) if self.latest else MISMATCH
        if type(results) is list:
            return results
        if results == MISMATCH and self.why_not is None:
            results = self._in_another_layout(values)
            if type(results) is list:
                return results
        self.declined += 1
        for value, symbol in zip(inputs, self.graph.inputs, strict=True):
            if symbol.steps_of:
                value.steps  # noqa: B018  (once NumPy has taken them, it also goes back)
        return self._by_numpy()(*inputs)  # type: ignore[no-any-return]

    def _with_paths(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(inputs, self.graph.inputs, strict=True)
        return [np.int64(x.path) if symbol.steps_of else x for x, symbol in pairs]

    def _in_another_layout(self, values: Sequence[Any]) -> Any:
        arrays = [np.require(x, requirements="AE") for x in values]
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
            executable = self.executable_for(layout)
        except Unsupported as lack:
            self.why_not = str(lack)
            return MISMATCH
        if not self.examples:
            pairs = zip(values, self.graph.inputs, strict=True)
            self.examples = [
                np.copy(x) if y.spec.nbytes <= _LARGEST_KEPT_BYTES else weakref.ref(x)
                for x, y in pairs
            ]
        return executable.run(arrays)

    def executable_for(self, layout: Layout) -> Executable:
        if layout not in self._executables:
            self._executables[layout] = Executable(self.graph, layout, self._keeps_memory)
        self.latest = self._executables[layout]
        return self._executables[layout]
