"""What the runners of all back ends share: the way back to array calls, and what the view asks."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codegen.program import Lowered, lower
from workbench.codegen.scalar import Unsupported
from workbench.codegen.views import Shape, View, dense_strides
from workbench.graph.ir import Graph

Layout = tuple[Shape, ...]
MOST_LAYOUTS = 4  # further ones are copied to be contiguous


@dataclass(frozen=True)
class Timed:
    seconds: float  # in one call of the segment
    runs: int


def strides_of(array: Any) -> Shape:
    pairs = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return tuple([usual if size == 1 else step // array.itemsize for size, step, usual in pairs])


def filler(view: View) -> Any:
    """For timing, the buffer of a large input that is gone. Zeros are valid indices, and these
    floats are valid anywhere.
    """
    return np.random.default_rng(0).uniform(0.1, 0.9, view.buffer.size).astype(view.dtype)


class SegmentRunner:
    """`by_numpy` makes the function that takes over when the code declines, or cannot be made."""

    library: str  # that this function calls

    def __init__(
        self,
        graph: Graph,
        device: str,
        keeps_memory: bool,
        by_numpy: Callable[[Graph], Callable[..., Any]],
    ) -> None:
        self.graph, self.device, self._keeps_memory = graph, device, keeps_memory
        self._by_numpy = functools.cache(functools.partial(by_numpy, graph))
        self._takes_steps = any(symbol.steps_of for symbol in graph.inputs)
        self.latest: Any = None  # the executable of the latest call
        self.why_not: str | None = None
        self.declined = 0
        self._preview: Any = None
        self._timings: list[Timed] = []  # of `latest`, once they are asked for

    def _through_numpy(self, inputs: Sequence[Any]) -> Sequence[Any]:
        for value, symbol in zip(inputs, self.graph.inputs, strict=True):
            if symbol.steps_of:
                value.steps  # noqa: B018  (once NumPy has taken them, it also goes back)
        return self._by_numpy()(*inputs)  # type: ignore[no-any-return]

    def _with_paths(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(inputs, self.graph.inputs, strict=True)
        return [np.int64(x.path) if symbol.steps_of else x for x, symbol in pairs]

    def _fits(self, arrays: Sequence[Any]) -> bool:
        return all(
            symbol.steps_of or (x.shape, x.dtype) == (symbol.spec.shape, symbol.spec.dtype)
            for x, symbol in zip(arrays, self.graph.inputs, strict=True)
        )

    # For the view

    def listing(self) -> Any:
        """Of the latest call, or what a call would get. None if it has no generated code."""
        if self.latest is None and self._preview is None and self.why_not is None:
            try:
                strides = [None] * len(self.graph.inputs)
                self._preview = self._listing_of(lower(self.graph, strides, self.device))
            except Unsupported as lack:
                self.why_not = str(lack)
        return self.latest.listing if self.latest else self._preview

    def _listing_of(self, lowered: Lowered) -> Any:
        raise NotImplementedError

    def timings(self) -> list[Timed]:
        """One for each piece of the listing, or none if it has not run."""
        if self.latest is not None and not self._timings:
            self._timings = self._measure()
        return self._timings

    def _measure(self) -> list[Timed]:
        raise NotImplementedError

    def notices(self) -> list[str]:
        """What else there is to know about how it runs."""
        return []
