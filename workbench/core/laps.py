"""Evidence of which iteration an op ran in, gathered while a tape is held.

It travels in the node's `call`, which is a fresh `Lap` for each iteration, so it is released
with the nodes.
"""

import sys
import weakref
from ctypes import c_ssize_t
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from workbench.core import iterators
from workbench.core.flow import CodeLoop, Nest, flow_of
from workbench.core.sites import Box, Call, Label


@dataclass(eq=False)
class Run:
    """One execution of a `for` loop from start to end."""

    loop: CodeLoop
    exact: bool  # False if its iterations are counted from the first that recorded something
    may_fetch_in_vain: bool


@dataclass(eq=False)
class DeclaredLoop:
    """One execution of a loop that library code runs, such as `foreach`."""

    kind: str
    call: Call
    offset: int
    outer: "Within | None"
    length: int = 0


class Within(NamedTuple):
    loop: DeclaredLoop
    iteration: int


Counts = tuple[tuple[Run, int], ...]


class Lap(Call):
    """A call during one iteration of the loops that it is running."""

    __slots__ = ("counts", "invocation", "within")

    invocation: Call  # the same for all its laps
    counts: Counts  # the iteration of each `for` of this call that could be counted
    within: Within | None  # the innermost declared loop, in whichever call


def new_lap(call: Call, counts: Counts, within: Within | None) -> Lap:
    lap = Lap(call.code, call.caller, call.offset)
    lap.invocation, lap.counts, lap.within = invocation_of(call), counts, within
    return lap


def invocation_of(call: Call) -> Call:
    return call.invocation if type(call) is Lap else call


def within_of(call: Call) -> Within | None:
    return call.within if type(call) is Lap else None


def loops_around(call: Call, offset: int, loops_at: list[Nest]) -> Nest:
    """The loops around an instruction, but for those that the recording itself began in."""
    if type(call) is Box:  # those are its caller's
        return ()
    loops = loops_at[offset >> 1]
    if call.caller is None and loops:
        return tuple(loop for loop in loops if loop not in loops_at[call.offset >> 1])
    return loops


class _Watch:
    """Follows the iterator of one run."""

    def __init__(self, frame: FrameType, loop: CodeLoop, slot: int) -> None:
        self.slot = iterators.stack_slot(frame, slot)
        self.entry = c_ssize_t.from_address(self.slot)
        self.address = self.entry.value
        self.fetch = loop.head
        self.run: Run | None = None
        self.origin: int | None = None
        # While it is held no other iterator can have its address, which so identifies the run.
        self.held = None
        self._witnesses: list[weakref.ref[object]] = []
        self._latest = 0
        self._owners = iterators.owners_of_iterator(frame.f_code, slot)
        iterator = iterators.iterator_in(self.slot, self._owners)
        if counter := iterators.counter_for(iterator, loop.iterable):
            exact = counter.origin is not None
            self.run = Run(loop, exact, iterators.may_fetch_in_vain(iterator))
            self.origin, self.step, self.late = counter.origin, counter.step, counter.late
            if iterators.may_be_held(iterator):
                self.held, self.read = iterator, counter.read
                _holding[self.address] = self
            else:
                self._witnesses = iterators.witnesses(iterator)

    def follows(self, loop: CodeLoop, fetching: bool) -> bool:
        """Whether its run goes on. An iterator that is not held may pass its address to another."""
        if self.entry.value != self.address or any(each() is None for each in self._witnesses):
            return False
        if self.held is not None or self.run is None:
            return True
        latest, iteration = self._latest, self.iteration(loop, fetching)
        return iteration is None or iteration >= latest

    def reading_at(self, iteration: int) -> int:
        """What the counter reads in the body of an iteration."""
        return (self.origin or 0) + (iteration + 1) * self.step

    def iteration(self, loop: CodeLoop, fetching: bool) -> int | None:
        if self.held is not None:
            taken, late = self.read(), self.late
        else:
            iterator = iterators.iterator_in(self.slot, self._owners)
            counter = iterators.counter_for(iterator, loop.iterable)
            if counter is None:
                return None
            taken, late = counter.read(), counter.late
        if type(taken) is not int:  # the iterator is exhausted
            return None
        taken += self.step * (fetching and late)
        # It is past its origin only if a list has shrunk under `reversed`.
        if self.run and (self.origin is None or (taken - self.origin) * self.step < 1):
            self.origin, self.run.exact = taken - self.step, False
        self._latest = (taken - (self.origin or 0)) * self.step - 1
        return self._latest


# By the iterator's address. A tape and a monitor share a watch, for to either one the other's
# reference would mean that someone else may be taking items.
_holding: "weakref.WeakValueDictionary[int, _Watch]" = weakref.WeakValueDictionary()


def _watch_on(frame: FrameType, loop: CodeLoop, slot: int) -> _Watch:
    address = c_ssize_t.from_address(iterators.stack_slot(frame, slot)).value
    return _holding.get(address) or _Watch(frame, loop, slot)


def _closing_a_generator() -> bool:
    """A generator that is being closed may run while the stack is half taken down."""
    error = sys.exception()
    while error is not None and not isinstance(error, GeneratorExit):
        error = error.__context__
    return error is not None


class Cursor:
    """Where one running frame is in its loops."""

    __slots__ = (
        "_innermost",
        "_loops_at",
        "_nest",
        "_reading",
        "_watches",
        "call",
        "frame",
        "resumable",
    )

    def __init__(self, frame: FrameType, call: Call, within: Within | None) -> None:
        self.frame = frame
        self.call = call if within is None else new_lap(call, (), within)
        self.resumable: dict[int, Cursor] = {}  # by code, its latest callees in a generator
        self._loops_at = flow_of(frame.f_code).for_loops_at
        self._nest: Nest | None = ()  # the loops that `call` is good for
        self._watches: dict[CodeLoop, _Watch] = {}
        self._innermost: _Watch | None = None
        self._reading = 0

    def move(self, caller: Call | None, offset: int, within: Within | None) -> None:
        """Go on under another caller, as a generator may, or in another declared iteration."""
        call = self.call
        if caller is not call.caller or offset != call.offset or within is not within_of(call):
            self.call = new_lap(call, getattr(call, "counts", ()), within)
            self.call.caller, self.call.offset = caller, offset

    def call_at(self, offset: int) -> Call:
        """The lap of the frame, which is running the instruction at `offset`."""
        if self._loops_at[offset >> 1] is self._nest:
            watch = self._innermost
            if watch is None:
                return self.call
            # While the innermost loop is in the same run, the outer ones cannot have moved.
            if watch.entry.value == watch.address:
                reading = watch.read()
                if watch.late and offset in watch.fetch and type(reading) is int:
                    reading += watch.step
                if reading == self._reading:
                    return self.call
                if type(reading) is int:
                    self._advance(watch, reading)
                    return self.call
        self._look_again(offset)
        return self.call

    def _advance(self, watch: _Watch, reading: int) -> None:
        lap: Lap = self.call  # type: ignore[assignment]
        run, iteration = lap.counts[-1]
        iteration += (reading - self._reading) * watch.step
        self._reading = reading
        fresh = self.call = Lap(lap.code, lap.caller, lap.offset)
        fresh.invocation, fresh.within = lap.invocation, lap.within
        fresh.counts = (*lap.counts[:-1], (run, iteration))

    def _look_again(self, offset: int) -> None:
        earlier, self._watches = self._watches, {}
        self._nest = self._innermost = None
        before: Counts = getattr(self.call, "counts", ())
        counts: list[tuple[Run, int]] = []
        innermost, steady = None, True
        readable = iterators.READABLE and not _closing_a_generator()
        at = flow_of(self.call.code).instruction_at[offset >> 1]
        for loop in loops_around(self.call, offset, self._loops_at) if readable else ():
            assert loop.slot is not None
            watch, fetching = earlier.get(loop), at in loop.head
            if (
                watch is None
                or tuple(counts) != before[: len(counts)]
                or not watch.follows(loop, fetching)
            ):
                watch = _watch_on(self.frame, loop, loop.slot)
            self._watches[loop] = watch
            if watch.run and (iteration := watch.iteration(loop, fetching)) is not None:
                counts.append((watch.run, iteration))
                innermost, steady = watch, watch.held is not None
        if tuple(counts) != before:
            self.call = new_lap(self.call, tuple(counts), within_of(self.call))
        if steady and readable:
            self._reading = innermost.reading_at(counts[-1][1]) if innermost else 0
            self._innermost, self._nest = innermost, self._loops_at[offset >> 1]


class BoxCursor(Cursor):
    """Stays at the instruction of the user's frame that led to the box."""

    __slots__ = ()

    def __init__(self, outer: Cursor, caller: Call, label: Label) -> None:
        box = Box(caller.code, caller, outer.frame.f_lasti)
        box.label = label
        self.frame, self.call, self.resumable = outer.frame, box, {}

    def move(self, caller: Call | None, offset: int, within: Within | None) -> None:
        pass

    def call_at(self, _offset: int) -> Call:
        return self.call
