"""Turning an op call into a node: the work that is done for every recorded op."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import CO_GENERATOR
from sys import _getframe
from types import FrameType
from typing import Any

from workbench.core.laps import BoxCursor, Cursor, DeclaredLoop, Within, new_lap
from workbench.core.memory import NODE_BYTES, UNHELD, Log, Segment, budget
from workbench.core.node import Node, next_order
from workbench.core.op import Op, Value
from workbench.core.sites import Call, LibraryCall, is_library, shown_frames, user_frame

# Below this many bytes, sorting out what backward reads costs more than keeping everything.
_TRIM_FROM_BYTES = 32768

Site = tuple[Call, int]  # a call, and the offset of an instruction in it


class Recording:
    """One stretch of recording on one thread, such as the body of a `with wb.record():`.

    It follows the user's call stack. Holding on to each frame is what tells a second call of a
    function from the first, for Python would otherwise reuse the frame's address.
    """

    __slots__ = (
        "_calls",
        "_cursor",
        "_cursors",
        "_fixed_site",
        "_within",
        "call",
        "frame",
        "library_call",
        "library_offset",
        "log",
        "private",
    )

    def __init__(self, log: Log = UNHELD, private: bool = False, depth: int = 1) -> None:
        self.log = log
        self.private = private  # made by a transform, whose graph nobody else will differentiate
        frame = _getframe(depth)
        if is_library(frame):
            frame = user_frame(frame)
        self.frame: FrameType | None = frame  # None makes the next op look at the stack
        self.call = Call(frame.f_code, None, frame.f_lasti)
        self._calls = {frame: self.call}  # the stack as last seen, outermost first
        self._cursors: dict[FrameType, Cursor] = {}  # only while the tape is held
        self._cursor: Cursor | None = None  # that of `frame`
        self._fixed_site: Site | None = None
        self._within: Within | None = None
        self.library_call: LibraryCall | None = None
        self.library_offset = 0

    @property
    def fixed_site(self) -> Site | None:
        """While this is set, ops are recorded as if made there, whatever the stack says."""
        return self._fixed_site

    @fixed_site.setter
    def fixed_site(self, site: Site | None) -> None:
        self._fixed_site, self.frame = site, None

    def site(self, depth: int) -> Site:
        """Where an op would be recorded now. The user's frame is likely `_getframe(depth)`, as
        seen from the function that asks.
        """
        frame = _getframe(depth + 1)
        if frame is not self.frame:
            return self._find_site(frame)
        if self.log.open is None:
            return self.call, frame.f_lasti
        return self._cursor_of(frame).call_at(frame.f_lasti), frame.f_lasti

    def _find_site(self, frame: FrameType) -> Site:
        if self._fixed_site is not None:
            call, offset = self._fixed_site
            if self._within is not None:
                call = new_lap(call, getattr(call, "counts", ()), self._within)
            return call, offset
        frame = self.enter(frame)
        return self.call, frame.f_lasti

    @contextmanager
    def loop(self, kind: str, site: Site | None = None) -> Iterator[Callable[[int | None], None]]:
        """Declare a loop that library code runs for the user's line at `site`, by default the
        present one. Call the function that this gives with each iteration's number as it
        begins, and with None if the latest does not take place after all, as when a test fails.
        """
        outer = self._within
        loop = DeclaredLoop(kind, *(site or self.site(0)), outer)

        def begin(iteration: int | None) -> None:
            if iteration is None:
                loop.length -= 1
            elif self.log.open is not None:
                loop.length = max(loop.length, iteration + 1)
                self._within, self.frame = Within(loop, iteration), None

        try:
            yield begin
        finally:
            self._within, self.frame = outer, None

    def enter(self, frame: FrameType) -> FrameType:
        """Make `frame`, or the user's frame that called it, the current one."""
        calls = self._calls
        entered = []
        caller: FrameType | None = frame
        while caller is not None and caller not in calls:
            if not is_library(caller):
                entered.append(caller)
                if caller.f_code.co_name == "<module>":
                    caller = None
                    break
            elif shown_frames and caller in shown_frames and self.log.open is not None:
                entered.append(caller)
            caller = caller.f_back
        while calls and next(reversed(calls)) is not caller:
            calls.popitem()  # these have returned
        if self.log.open is not None and (caller or entered):
            return self._enter_with_laps(caller, entered)
        call = None if caller is None else calls[caller]
        for callee in reversed(entered):
            call = calls[callee] = Call(callee.f_code, call, caller.f_lasti if caller else 0)
            caller = callee
        if caller is None or call is None:  # a thread that runs library code alone
            self.call = Call(frame.f_code)
            self.frame = None
            return frame
        self.frame, self.call = caller, call
        return caller

    def _enter_with_laps(self, known: FrameType | None, entered: list[FrameType]) -> FrameType:
        """What `enter` does for a held tape: note also which iteration each frame is in."""
        calls, cursors, within = self._calls, self._cursors, self._within
        while cursors and next(reversed(cursors)) not in calls:
            cursors.popitem()
        cursor = call = None
        if known is not None:
            cursor = self._cursor_of(known)
            cursor.move(cursor.call.caller, cursor.call.offset, within)
            call = cursor.call_at(known.f_lasti)
        in_generator = False
        for frame in reversed(entered):
            outer, code = cursor, frame.f_code
            offset = outer.frame.f_lasti if outer else 0
            cursor = outer.resumable.get(id(code)) if outer else None
            if shown_frames and outer and call and (label := shown_frames.get(frame)):
                cursor = BoxCursor(outer, call, label)
            elif cursor is not None and cursor.frame is frame:
                cursor.move(call, offset, within)
            else:
                cursor = Cursor(frame, Call(code, call, offset), within)
            in_generator = in_generator or bool(code.co_flags & CO_GENERATOR)
            if outer and in_generator:
                outer.resumable[id(code)] = cursor
            call = cursor.call_at(frame.f_lasti)
            # A generator's callers move on while it waits, so it is entered afresh each time.
            if not in_generator:
                calls[frame], cursors[frame] = call, cursor
        assert cursor is not None and call is not None
        is_settled = not in_generator and type(cursor) is not BoxCursor
        self.frame, self.call, self._cursor = cursor.frame if is_settled else None, call, cursor
        return cursor.frame

    def _cursor_of(self, frame: FrameType) -> Cursor:
        cursor = self._cursors.get(frame)
        if cursor is None:  # the frame that the recording began in
            cursor = self._cursors[frame] = Cursor(frame, self._calls[frame], self._within)
        self._cursor = cursor
        return cursor

    def add(
        self,
        op: Op,
        value: Value,
        args: tuple[Any, ...],
        parents: tuple[Node | None, ...],
        nbytes: int,
        depth: int = 2,
    ) -> Node:
        """Record an op. `nbytes` bounds the size of its result and operands together, and
        `depth` is a guess at how far up the stack the user's frame is.
        """
        node = Node()
        node.op = op
        node.value = value
        node.args = args
        node.parents = parents
        node.shape = value.shape
        node.dtype = value.dtype
        node.order = next_order()

        segment = node.holder = self.log.open
        if self.library_call is None:
            frame = _getframe(depth)
            if frame is not self.frame:
                node.call, node.offset = self._find_site(frame)
            elif segment is None:
                node.call = self.call
                node.offset = frame.f_lasti
            else:
                offset = node.offset = frame.f_lasti
                node.call = (self._cursor or self._cursor_of(frame)).call_at(offset)
        else:
            node.call = self.library_call
            node.offset = self.library_offset

        if segment is not None:
            segment.nodes.append(node)
            segment.estimate += 2 * nbytes + NODE_BYTES  # values, and gradients to come
            if segment.estimate > budget.segment_bytes:
                self.log.close_segment()
            if self.log.watchers and self.library_call is None:
                self.log.notify("op")
        elif nbytes > _TRIM_FROM_BYTES:
            node.drop_unread_values()
        return node


def site_finder() -> Recording:
    """A recording that gets no nodes. Its log counts as held, so its sites tell the iteration."""
    log = Log()
    log.open = Segment(log)
    return Recording(log)
