"""A graph compiled for inputs of one layout, and the memory that a call of it works in."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from workbench.codegen.arena import ALIGNMENT
from workbench.codegen.cpu import machine
from workbench.codegen.cpu.listing import DECLINED, POLL, Listing
from workbench.codegen.cpu.runtime import runtime
from workbench.codegen.program import lower
from workbench.codegen.scalar import Unsupported
from workbench.codegen.statements import Callback, Reserve
from workbench.codegen.views import Buffer, Shape, View
from workbench.graph.ir import Graph

_WORK_WORTH_THE_GIL = 200_000  # getting it back from a busy thread takes milliseconds
_LONG_GRAPH, _MOST_CALLBACKS = 10_000, 0.02
new_array: Any = np.ndarray  # of all ways to make one, the only one that takes strides


def _byte_strides(view: View) -> Shape:
    return tuple([stride * view.dtype.itemsize for stride in view.strides])


def _expectation(view: View) -> list[int]:
    """What `call` in `runtime.ll` checks an array against."""
    axes = [x for pair in zip(view.shape, _byte_strides(view), strict=True) for x in pair]
    scalar_type = 0 if view.shape else id(view.dtype.type)
    return [scalar_type, id(np.dtype(view.dtype.char)), len(view.shape), *axes]


def _array_at(view: View) -> Callable[[int], Any]:
    """A function from the address of a view's first entry to an array."""
    strides = _byte_strides(view)
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, strides, strict=True)]
    before = -sum(each for each in reaches if each < 0)
    memory: Any = ctypes.c_char * (sum(map(abs, reaches)) + view.dtype.itemsize)
    return lambda at: np.ndarray(
        view.shape, view.dtype, memory.from_address(at - before), before, strides
    )


def _require_it_pays(graph: Graph) -> None:
    """Compiling a long unrolled loop takes seconds, and gains little if it often calls NumPy."""
    if len(graph.nodes) > _LONG_GRAPH:
        start = Graph(graph.inputs, graph.nodes[: _LONG_GRAPH // 10], [])
        block = lower(start, [None] * len(graph.inputs)).block
        if sum(type(each) is Callback for each in block) > _MOST_CALLBACKS * len(start.nodes):
            raise Unsupported("they are many, and often need NumPy. wb.foreach would be quicker")


class Workspace:
    """The scratch memory of one call at a time. Generated code calls it with its requests."""

    def __init__(self, listing: Listing) -> None:
        size = listing.header_bytes + listing.arena.nbytes
        memory = np.empty(size + ALIGNMENT, np.uint8)
        self.memory = memory[-memory.ctypes.data % ALIGNMENT :][:size]
        self.header = self.memory[: listing.header_bytes].view(np.uint64)
        self.header[:] = 0
        self.grown: dict[Buffer, Any] = {}
        self.on_poll: Callable[[], int] = int
        self._slots, self._first_argument = listing.slots, listing.first_argument
        self._requests = {listing.slots[each]: each for each in listing.requests}
        self._arrays = {
            each: [_array_at(view) for view in (*each.inputs, *each.outputs)]
            for each in listing.requests
            if type(each) is Callback
        }

    def __call__(self, number: int) -> int:
        if number == POLL:
            return self.on_poll()
        request = self._requests[number]
        if isinstance(request, Reserve):
            self._grow(request)
            return 0
        addresses = self.header[self._first_argument :].tolist()
        arrays = [at(x) for at, x in zip(self._arrays[request], addresses, strict=False)]
        try:
            request.function(arrays[: len(request.inputs)], arrays[len(request.inputs) :])
        except Exception:  # NumPy will meet it again, and say where
            return DECLINED
        return 0

    def _grow(self, reserve: Reserve) -> None:
        rows = max(int(self.header[self._slots[reserve]]) * 3 // 2, 8)
        for buffer in reserve.buffers:
            larger, old = np.empty((rows, buffer.size // 2), buffer.dtype), self.grown.get(buffer)
            if old is not None:
                larger[: len(old)] = old[:rows]
            self.grown[buffer], self.header[self._slots[buffer]] = larger, larger.ctypes.data
        self.header[self._slots[reserve]] = rows


class Executable:
    """`run(*inputs)` gives a list of new arrays, or `DECLINED` or `MISMATCH`."""

    def __init__(
        self,
        graph: Graph,
        strides: Sequence[Shape | None],
        keeps_memory: bool,
        is_timed: bool = False,
    ) -> None:
        _require_it_pays(graph)
        target, shared = machine.host(), runtime()
        self.lowered = lowered = lower(graph, strides)
        self.listing = listing = Listing(lowered, target, is_timed)
        self._code = machine.load(listing.source, target, shared.exports, "program")
        if listing.is_parallel:
            shared.start_threads()
        constants = [View.whole(each, (each.size,)) for each in listing.constants]
        self._constants = [np.ravel(x.constant).view(x.dtype.char) for x in listing.constants]
        views = (*lowered.inputs, *lowered.outputs, *constants)
        table = [self._code["program"], listing.work > _WORK_WORTH_THE_GIL]
        self._table = np.array(table + [x for view in views for x in _expectation(view)], np.uint64)
        self._results = [
            (x.shape, np.dtype(x.dtype.char), None, 0, _byte_strides(x)) for x in lowered.outputs
        ]
        self._scalars = [at for at, view in enumerate(lowered.outputs) if not view.shape]
        self._growing, self._call, self._keeps_memory = lowered.growing, shared.call, keeps_memory
        self.idle: list[Workspace] = []

    def run(self, inputs: Sequence[Any]) -> Any:
        try:
            space = self.idle.pop()
        except IndexError:
            space = Workspace(self.listing)
        outputs = list(starmap(new_array, self._results))
        status = self._call(self._table, space.memory, space, *inputs, *outputs, *self._constants)
        if not status:
            for at in self._scalars:
                outputs[at] = outputs[at][()]
            for at, stack in self._growing.items():
                rows = space.grown[stack.buffer][: outputs[at]]
                outputs[at] = rows.reshape(len(rows), *stack.shape[1:]).copy()
        if self._keeps_memory:
            self.idle.append(space)
        return status or outputs
