"""Placing a program's scratch buffers in one block of memory, going by when each is live."""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field

from workbench.codegen.statements import Block, walk
from workbench.codegen.views import Buffer

ALIGNMENT = 64  # a cache line


@dataclass
class Arena:
    offsets: dict[Buffer, int] = field(default_factory=dict)
    nbytes: int = 0

    @staticmethod
    def of(block: Block) -> "Arena":
        arena = Arena()
        arena._place(block, 0, [])
        return arena

    def _place(self, block: Block, depth: int, taken: list[tuple[int, int]]) -> None:
        """A buffer that a loop uses but does not own stays live for the whole of that loop."""
        first, last = defaultdict(list), dict[Buffer, int]()
        for position, statement in enumerate(block):
            for part in walk([statement]):
                for view in (*part.reads, *part.targets):
                    buffer = view.buffer
                    if buffer.kind == "scratch" and buffer.depth == depth:
                        if buffer not in last:
                            first[position].append(buffer)
                        last[buffer] = position
        ending: dict[int, dict[Buffer, tuple[int, int]]] = defaultdict(dict)
        for position, statement in enumerate(block):
            for buffer in sorted(first[position], key=lambda each: -each.nbytes):
                dying = ending[position]
                spent = next((x for x in statement.may_overwrite(buffer) if x in dying), None)
                span = dying.pop(spent) if spent else self._take(buffer, taken)
                ending[last[buffer]][buffer], self.offsets[buffer] = span, span[0]
            for inner in statement.blocks:
                self._place(inner, depth + 1, taken)
            for span in ending.pop(position, {}).values():
                del taken[bisect.bisect_left(taken, span)]

    def _take(self, buffer: Buffer, taken: list[tuple[int, int]]) -> tuple[int, int]:
        """The first gap that is large enough. `taken` is in order of address."""
        size, start = -(-max(buffer.nbytes, 1) // ALIGNMENT) * ALIGNMENT, 0
        if len(taken) > 256:  # a long search would seldom find one
            start = taken[-256][1]
        for begin, end in taken[-256:]:
            if begin - start >= size:
                break
            start = end
        self.nbytes = max(self.nbytes, start + size)
        bisect.insort(taken, (start, start + size))
        return start, start + size
