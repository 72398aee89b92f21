"""Walking a program on the host, which gives its launches and its calls of CuPy in order."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.codegen.cuda.listing import Piece
from workbench.codegen.cuda.nests import THREADS, Nest
from workbench.codegen.cuda.workspace import Workspace
from workbench.codegen.cuda.writer import Address, Slot, Step
from workbench.codegen.statements import Block, Callback, Loop, Reserve, Statement, Switch, walk
from workbench.codegen.views import Buffer, View
from workbench.core.gpu import GpuArray
from workbench.core.gpu.runtime import name_of

_BLOCK = (THREADS,)


class Declined(Exception):
    """CuPy must run this call's ops, and will raise if it should."""


class Launch(NamedTuple):
    piece: Piece
    kernel: Any
    arguments: tuple[Any, ...]

    def run(self, _space: Workspace, stream: Any = None) -> None:
        self.kernel((self.piece.tasks,), _BLOCK, self.arguments, stream=stream)


class Call(NamedTuple):
    piece: Piece
    callback: Callback
    views: list[View]  # with no shifts left

    def run(self, space: Workspace) -> None:
        device, count = name_of(space.memory.device.id), len(self.callback.inputs)
        arrays = [GpuArray(space.array_of(view), device) for view in self.views]
        try:
            self.callback.function(arrays[:count], arrays[count:])
        except Exception as error:  # CuPy will meet it again, and say where
            raise Declined from error


Action = Launch | Call


def require_no_failure(space: Workspace) -> None:
    """This waits for the device."""
    if space.array_of(space.listing.failed).get():
        raise Declined


class Walk:
    """Each action must be run before the next is asked for, which may depend on its result.

    `known` has the single integers whose values the host can tell without asking the device.
    """

    def __init__(self, space: Workspace, known: Mapping[Buffer, int], may_fail: bool) -> None:
        self._space, self._listing, self._may_fail = space, space.listing, may_fail
        self.known = dict(known)
        self.has_waited = False

    def __iter__(self) -> Iterator[Action]:
        return self._block(self._listing.block)

    def read(self, view: View) -> int:
        if view.buffer in self.known:
            return self.known[view.buffer]
        self.has_waited = True
        if self._may_fail:  # what follows a bad index could be a loop that never ends
            require_no_failure(self._space)
        value = int(self._space.array_of(self._settled(view)).get())
        if view.buffer.size == 1:
            self.known[view.buffer] = value
        return value

    def _settled(self, view: View) -> View:
        moved = sum([self.read(View(index, (), ())) * stride for index, stride in view.shifts])
        return view._replace(offset=view.offset + moved, shifts=())

    def _block(self, block: Block) -> Iterator[Action]:
        for statement in block:
            if piece := self._listing.piece_of.get(statement):
                yield self._action(piece)
                self._note_writes(statement)
            elif type(statement) is Loop:
                yield from self._loop(statement)
            elif type(statement) is Switch:
                yield from self._block(statement.cases[self.read(statement.choice)])
            elif type(statement) is Reserve and statement.buffers:
                self._space.reserve(statement, self.read(statement.counter) + 2)

    def _loop(self, loop: Loop) -> Iterator[Action]:
        count: Any = self.read(loop.count) if isinstance(loop.count, View) else loop.count
        taken = 0
        while True:
            self.known[loop.counter.buffer] = count - 1 - taken if loop.is_reversed else taken
            if count is not None and taken >= count:
                break
            yield from self._block(loop.test)
            if loop.condition and not self.read(loop.condition):
                break
            yield from self._block(loop.body)
            taken += 1
        if not loop.is_reversed:
            yield self._action(self._listing.endings[loop])

    def _action(self, piece: Piece) -> Action:
        if type(call := piece.statement) is Callback:
            return Call(piece, call, list(map(self._settled, (*call.inputs, *call.outputs))))
        arguments = tuple(map(self._argument, piece.arguments))
        return Launch(piece, self._space.kernels[piece.name], arguments)

    def _argument(self, x: Any) -> Any:
        """CuPy passes a NumPy scalar on as its bytes, so this serves for a pointer too."""
        if type(x) is Address:
            return np.uint64(self._space.address_of(x.buffer) + x.offset * x.buffer.dtype.itemsize)
        if type(x) is Slot:
            return np.uint64(self._space.slot_of(x.buffer))
        return np.int64(self.known[x.counter] if type(x) is Step else x)

    def _note_writes(self, statement: Statement) -> None:
        """Follow constants and copies, such as a loop's length or the phase of its backward."""
        known = self.known
        if not isinstance(statement, Nest):
            for part in walk([statement]):
                for view in part.targets:
                    known.pop(view.buffer, None)
            if (
                type(statement) is Loop
                and type(statement.count) is int
                and not statement.is_reversed
            ):
                known[statement.counter.buffer] = statement.count
            return
        for each in statement.region.assigns:
            buffer, value = each.target.buffer, each.value
            if buffer.size != 1 or buffer.dtype.kind == "f":
                continue
            if each.is_plain and value.op == "constant":
                known[buffer] = int(value.source)
            elif each.is_plain and value.op == "load" and value.source.buffer in known:
                known[buffer] = known[value.source.buffer]
            else:
                known.pop(buffer, None)
