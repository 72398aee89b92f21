"""What held tapes keep for inspection, and the one budget that they all share."""

import contextlib
import math
import numbers
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core.gpu.runtime import in_use as gpus
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.versions import Version

if TYPE_CHECKING:
    from workbench.core.tape import Tape

# Backward frees many arrays at once, and glibc would hand their pages back only to fault them in
# again at the next step. It stops doing so for sizes up to the largest block it has seen freed.
np.empty(16 << 20, np.uint8)

NODE_BYTES = 1000  # a node with its tuples, its call site, and the headers of its arrays
_SHARED_FROM_BYTES = 4096  # larger arrays are counted once, however many nodes refer to them
_SEGMENT_BYTES = 1 << 20


class Segment:
    """A run of consecutive nodes on one tape: the unit in which memory is released."""

    __slots__ = ("billed", "estimate", "leaf_grads", "log", "marked", "nodes", "shadows", "shared")

    def __init__(self, log: "Log | None") -> None:
        self.log = log
        self.nodes: list[Node] = []
        self.marked: list[Node] = []  # those whose gradients outlive the tape
        self.shadows: list[Node] = []
        self.leaf_grads: dict[Node, Value] = {}
        self.estimate = 0  # an upper bound on its bytes that is cheap to keep up
        self.billed = 0
        self.shared: list[int] = []

    def arrays(self) -> Iterator[Value]:
        """Every array that the segment holds, some more than once."""
        yield from self.leaf_grads.values()
        for node in (*self.nodes, *self.shadows):
            yield from _arrays_in(node.value)
            yield from _arrays_in(getattr(node, "grad", None))
            yield from _arrays_in(node.args)

    def release_values(self, keep_structure: bool = True) -> None:
        """Let go of everything but the structure and what a pending backward needs."""
        self.leaf_grads = {}
        for shadow in self.shadows:
            if self.log is not None and self.log.shadows.get(id(shadow.value)) is shadow:
                del self.log.shadows[id(shadow.value)]
            shadow.free()
        self.shadows = []
        marked = [(node, getattr(node, "grad", None)) for node in self.marked]
        for node in self.nodes:
            node.holder = node.grad = None
            if getattr(node, "spent", False) or not node.parents:
                node.args = node.value = None
                if not keep_structure:
                    node.parents = ()
            else:
                node.drop_unread_values()
        for node, grad in marked:
            node.holder, node.grad = MARKED, grad
        self.marked = []

    def release_structure(self) -> None:
        for node in self.nodes:
            if node.args is None:
                node.parents = ()
        self.nodes = []


# The holder of a node that `wb.mark` named while no tape holds it. It keeps only the gradient.
MARKED = Segment(None)


def _arrays_in(held: Any) -> Iterator[Value]:
    if isinstance(held, tuple):
        for item in held:
            yield from _arrays_in(item)
    elif isinstance(held, Version):
        yield held.array
    elif hasattr(type(held), "nbytes"):
        yield held


def bytes_in(held: Any) -> int:
    return sum([array.nbytes for array in _arrays_in(held)])


def _owners(arrays: Iterator[Value]) -> dict[int, Value]:
    """The distinct blocks of memory behind some arrays and views."""
    owners = (a.base if hasattr(getattr(a, "base", None), "nbytes") else a for a in arrays)
    return {id(owner): owner for owner in owners}


class Log:
    """The nodes of one tape. Recordings refer to the log, so that they do not hold the tape."""

    __slots__ = (
        "heads",
        "index",
        "open",
        "released",
        "revision",
        "segments",
        "shadows",
        "tape",
        "watchers",
    )

    def __init__(self, tape: "Tape | None" = None) -> None:
        self.tape = None if tape is None else weakref.ref(tape)
        self.open = None if tape is None else Segment(self)  # None when nobody holds the tape
        self.segments: dict[Segment, None] = {}
        self.shadows: dict[int, Node] = {}  # by the identity of their values
        self.heads: list[tuple[Node, Value]] = []  # the seeds of the latest backward
        self.released = 0  # how many nodes have lost their values
        self.revision = 0
        self.index: Any = None  # what inspection has worked out so far
        self.watchers: list[Callable[[str], None]] = []

    def all_segments(self) -> list[Segment]:
        return [*self.segments, self.open] if self.open else []

    def nbytes(self) -> int:
        segments = self.all_segments()
        owners = _owners(array for segment in segments for array in segment.arrays())
        bookkeeping = NODE_BYTES * sum(len(segment.nodes) for segment in segments)
        return bookkeeping + sum(owner.nbytes for owner in owners.values())

    def close_segment(self) -> None:
        segment = self.open
        if segment is not None and (segment.nodes or segment.shadows):
            self.open = Segment(self)
            self.segments[segment] = None
            self.revision += len(segment.nodes)
            budget.admit(segment)

    def changed(self, event: str) -> None:
        self.revision += 1
        self.index = None
        self.notify(event)

    def notify(self, event: str) -> None:
        for watcher in list(self.watchers):
            watcher(event)

    def release(self) -> None:
        for segment in self.all_segments():
            if segment.estimate and (segment is self.open or budget.forget(segment)):
                self.released += len(segment.nodes) or len(segment.shadows)
                segment.release_values(keep_structure=False)
                segment.nodes = []
            segment.release_structure()
        self.segments, self.heads, self.index = {}, [], None


UNHELD = Log()


@cache
def _default_limit() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # no container, or no limit on it
            limits.append(int(Path(file).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0)) // 4


class Budget:
    """Releases the oldest segments, on whatever tape, when together they outgrow the limit.

    Segments are billed at their estimates until the total reaches the limit. Only then are they
    measured, so a tape that fits costs no more than a counter.
    """

    def __init__(self) -> None:
        self.chosen_limit: int | None = None
        self.segment_bytes = _SEGMENT_BYTES
        self._lock = threading.RLock()
        self._total = 0
        self._with_values: OrderedDict[Segment, None] = OrderedDict()
        self._unmeasured: dict[Segment, None] = {}
        self._structure_only: OrderedDict[Segment, None] = OrderedDict()
        self._structure_bytes = 0
        self._shared: dict[int, tuple[int, Value]] = {}  # id -> (segments that use it, array)

    @property
    def limit(self) -> int:
        if self.chosen_limit is not None:
            return self.chosen_limit
        return min(_default_limit(), min(gpus.values()) // 4) if gpus else _default_limit()

    def admit(self, segment: Segment) -> None:
        with self._lock:
            self._with_values[segment] = self._unmeasured[segment] = None
            self._bill(segment, segment.estimate)
        self.enforce()

    def forget(self, segment: Segment) -> bool:
        """Stop counting a segment. Returns whether it still had its values."""
        with self._lock:
            had_values = segment in self._with_values
            if had_values:
                del self._with_values[segment]
                self._unmeasured.pop(segment, None)
            elif segment in self._structure_only:
                del self._structure_only[segment]
                self._structure_bytes -= segment.billed
            self._bill(segment, 0)
            self._release_shared(segment)
            return had_values

    def enforce(self) -> None:
        limit = self.limit
        if self._total <= limit:
            return
        touched = set()
        with self._lock:
            while self._unmeasured:
                self._measure(self._unmeasured.popitem()[0])
            # Leave room for the segment that is being filled.
            while self._total > limit - self.segment_bytes and (
                self._with_values or self._structure_only
            ):
                touched.add(self._release_oldest(limit))
        for log in touched:
            log.changed("release")

    def _release_oldest(self, limit: int) -> Log:
        """Values go first. The graph's structure stays while it takes a small part of the limit."""
        keep_structure = bool(self._with_values) and self._structure_bytes <= limit // 4
        segment = next(iter(self._with_values if keep_structure else self._structure_only))
        log = segment.log
        assert log is not None
        self.forget(segment)
        if keep_structure:
            log.released += len(segment.nodes) or len(segment.shadows)
            segment.release_values()
            if any(head.holder in (None, MARKED) for head, _seed in log.heads):
                log.heads = []
            self._structure_only[segment] = None
            self._bill(segment, NODE_BYTES * len(segment.nodes))
            self._structure_bytes += segment.billed
        else:
            segment.release_structure()
            log.segments.pop(segment, None)
        return log

    def _bill(self, segment: Segment, nbytes: int) -> None:
        self._total += nbytes - segment.billed
        segment.billed = nbytes

    def _release_shared(self, segment: Segment) -> None:
        while segment.shared:
            users, array = self._shared.pop(segment.shared.pop())
            if users > 1:
                self._shared[id(array)] = (users - 1, array)
            else:
                self._total -= array.nbytes

    def _measure(self, segment: Segment) -> None:
        own = NODE_BYTES * (len(segment.nodes) + len(segment.shadows))
        for key, array in _owners(segment.arrays()).items():
            if array.nbytes < _SHARED_FROM_BYTES:
                own += array.nbytes
                continue
            users = self._shared.get(key, (0,))[0]
            self._shared[key] = (users + 1, array)
            segment.shared.append(key)
            if not users:
                self._total += array.nbytes
        self._bill(segment, own)

    def gained_gradients(self, segment: Segment) -> None:
        """An estimate allows for gradients, but a measurement made before them does not."""
        if segment in self._unmeasured:
            return
        with self._lock:
            if segment in self._with_values:
                self._unmeasured[segment] = None
                self._release_shared(segment)
                self._bill(segment, segment.estimate)


budget = Budget()


def set_memory_limit(nbytes: float | None) -> int:
    """Bound what all tapes together keep for inspection. None restores the default, a quarter
    of the memory that the process, or a GPU in use, has. Returns the previous limit.
    """
    if nbytes is not None and not (isinstance(nbytes, numbers.Real) and 0 <= nbytes < math.inf):
        raise ValueError(f"The memory limit is a number of bytes, such as 2e9, not {nbytes!r}.")
    previous = budget.limit
    budget.chosen_limit = None if nbytes is None else int(nbytes)
    budget.segment_bytes = min(_SEGMENT_BYTES, budget.limit // 16)
    budget.enforce()
    return previous
