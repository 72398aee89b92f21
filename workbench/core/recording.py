"""Turning an op call into a node: the work that is done for every recorded op."""

from sys import _getframe
from types import FrameType
from typing import Any

from workbench.core.memory import NODE_BYTES, UNHELD, Log, budget
from workbench.core.node import Node, next_order
from workbench.core.op import Op, Value
from workbench.core.sites import Call, LibraryCall, is_library, user_frame

# Below this many bytes, sorting out what backward reads costs more than keeping everything.
_TRIM_FROM_BYTES = 32768


class Recording:
    """One stretch of recording on one thread, such as the body of a `with wb.record():`.

    It follows the user's call stack. Holding on to each frame is what tells a second call of a
    function from the first, for Python would otherwise reuse the frame's address.
    """

    __slots__ = (
        "_calls",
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
        self.frame: FrameType | None = user_frame(_getframe(depth))
        self.call = Call(self.frame.f_code)
        self._calls = {self.frame: self.call}  # the stack as last seen, outermost first
        self.library_call: LibraryCall | None = None
        self.library_offset = 0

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
            caller = caller.f_back
        while calls and next(reversed(calls)) is not caller:
            calls.popitem()  # these have returned
        call = None if caller is None else calls[caller]
        for callee in reversed(entered):
            call = calls[callee] = Call(callee.f_code, call, caller.f_lasti if caller else 0)
            caller = callee
        if caller is None or call is None:  # a thread that runs library code alone
            caller, call = frame, Call(frame.f_code)
        self.frame, self.call = caller, call
        return caller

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

        if self.library_call is None:
            frame = _getframe(depth)
            if frame is not self.frame:
                frame = self.enter(frame)
            node.call = self.call
            node.offset = frame.f_lasti
        else:
            node.call = self.library_call
            node.offset = self.library_offset

        segment = node.holder = self.log.open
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
