"""The nodes of a picture sorted into their loops, once, so that any iteration is quick to draw."""

from __future__ import annotations

import bisect
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from workbench import Tape
from workbench.core.laps import invocation_of
from workbench.core.node import Node
from workbench.core.sites import Box, Call
from workbench.inspect.iterations import FoundLoop, Iteration
from workbench.inspect.loops import Loop
from workbench.inspect.nodes import TapeNode
from workbench.inspect.summaries import Reading, readings_of_all

# A call that holds a loop starts open, unless it has more than this many loops beside it.
MAX_LOOPS_OPENED = 4
MAX_OPS_OF_A_LAYER = 3  # A box with no more, such as that of `nn.LSTM`, stays closed.
SCALE_SAMPLES = 48


def is_leaf(node: TapeNode) -> bool:
    return node.op in ("variable", "constant")


def code_key(call: Call, *more: object) -> int:
    """A number for a call's place in the code. It is the same in every iteration and step."""
    parts = [*more, call.code.co_filename, call.code.co_qualname]
    while call.caller is not None:
        parts += [call.offset, call.caller.code.co_filename, call.caller.code.co_qualname]
        if type(call) is Box:  # those in a Sequential all have one place
            parts.append(call.label.text)
        call = call.caller
    return zlib.crc32(repr(parts).encode())


class Entry(NamedTuple):
    """Where the first iteration reads what later ones get from the iteration before."""

    consumer: TapeNode
    source: TapeNode | None  # None for a constant.
    result: TapeNode  # What the first iteration hands on in its place.


class Run:
    """One run of a loop, with only those iterations that have ops in the picture."""

    def __init__(self, loop: Loop, key: int, calls: list[Call]) -> None:
        self.loop, self.key = loop, key
        self.calls = calls  # Around it.
        self.iterations: list[Iteration] = []

    @property
    def repeats(self) -> bool:
        """Whether one iteration can stand for the others. Those with names of their own cannot."""
        return len(self.iterations) > 1 and not self.loop._found.is_unpacked

    def position_of(self, node: TapeNode) -> int | None:
        return self.loop._body.position_of.get(node._node)

    def nearest(self, number: int, start: int) -> int:
        """The first iteration with any ops, on the way from `start` to `number` and beyond."""
        at = bisect.bisect_left(self.iterations, number, key=lambda each: each.number)
        at = min(at, len(self.iterations) - 1)
        overshoots = self.iterations[at].number > number < start
        return self.iterations[max(0, at - overshoots)].number

    @cached_property
    def shared(self) -> set[int]:
        """The ids of the nodes outside it that several iterations read."""
        return {node.order for node in self.loop._body.shared_inputs()}

    @cached_property
    def entries(self) -> list[Entry]:
        first, second = (self.loop.nodes(each.number) for each in self.iterations[:2])
        made_first = set(first)
        twins = {self.position_of(node): node for node in reversed(first)}
        entries, handed = [], {}
        for node in second:
            twin = twins.pop(self.position_of(node), None)
            handed.update({each.name: each for each in node.inputs if each in made_first})
            pairs = zip(twin.operands, node.operands, strict=False) if twin else ()
            for before, now in pairs:
                if twin and now.node and now.node in made_first and before.node not in made_first:
                    entries.append(Entry(twin, before.node, now.node))
        # Where the two take different branches, only a name says that two values are one state.
        matched = {entry.result for entry in entries}
        named = {name: each for name, each in handed.items() if name and each not in matched}
        for node in first if named else ():
            outer = (each for each in node.inputs if each not in made_first)
            entries += [Entry(node, each, named[each.name]) for each in outer if each.name in named]
        return entries

    def alike(self, first: TapeNode, second: TapeNode) -> bool:
        """Whether two of its nodes play one part: the same op, or one name in two branches."""
        same_name = first.name is not None and first.name == second.name
        return same_name or self.position_of(first) == self.position_of(second)


class Structure:
    def __init__(self, tape: Tape, nodes: Sequence[TapeNode]) -> None:
        self._view = tape._view
        self.index = self._view.index
        self.runs: dict[FoundLoop, Run] = {}
        # What each iteration holds directly, in order. None is the outside of all loops.
        self.items: dict[Iteration | None, list[TapeNode | Run]] = {None: []}
        self.wide_inputs: dict[object, Any] = {}  # Kept for `Window`, which is made many times.
        self._siblings: dict[Iteration | None, list[Run]] = defaultdict(list)
        self._key_counts: dict[tuple[Iteration | None, int], int] = defaultdict(int)
        # Most cards are the same in the next iteration's picture.
        self._readings: dict[TapeNode, tuple[Reading, Reading | None]] = {}
        self._nodes = nodes
        self._ops = [node for node in nodes if not is_leaf(node)]
        innermost = self.index.loop_tree.innermost
        for node in self._ops:
            iteration = innermost.get(node._node)
            if iteration is not None and iteration not in self.items:
                self._enter(iteration, node._node)
            self.items[iteration].append(node)

    def _enter(self, iteration: Iteration, first: Node) -> None:
        found, outer = iteration.loop, iteration.outer
        if outer is not None and outer not in self.items:
            self._enter(outer, first)
        if found not in self.runs:
            site = code_key(found.level.call, found.level.loop.offset)
            key = site + self._key_counts[outer, site]
            self._key_counts[outer, site] += 1
            run = Run(Loop(self._view, found), key, self._calls_outside(iteration, first))
            self.runs[found] = run
            self.items[outer].append(run)
            self._siblings[outer].append(run)
        self.runs[found].iterations.append(iteration)
        self.items[iteration] = []

    def _calls_outside(self, iteration: Iteration, node: Node) -> list[Call]:
        calls = []
        for call, iterations in self.route(node):
            if call is None or iteration in iterations:
                break
            calls.append(call)
        return calls

    def route(self, node: Node) -> list[tuple[Call | None, list[Iteration]]]:
        return self.index._route(node)

    @cached_property
    def has_loops(self) -> bool:
        return any(run.repeats for run in self.runs.values())

    @cached_property
    def open_at_first(self) -> set[Call]:
        """The calls that hold every op, and those that would hide one of a few loops."""
        ends = [{call for call, _ in self.route(op._node) if call} for op in self._ops[:1]]
        calls = {call for op in self._ops[-1:] for call, _ in self.route(op._node)}
        opened = {call for call in calls if call and call in ends[0]}
        for siblings in self._siblings.values():
            repeating = [run for run in siblings if run.repeats]
            if len(repeating) <= MAX_LOOPS_OPENED:
                opened.update(call for run in repeating for call in run.calls)
        return opened | self._main_boxes() if self.index.has_boxes else opened

    def _main_boxes(self) -> set[Call]:
        """The model among a tape's boxes, and the layer among those of an iteration."""
        boxes: set[Call] = set()
        for iteration, items in self.items.items():
            outside = self.runs[iteration.loop].calls if iteration else []
            sizes: Counter[Call | None] = Counter()
            for item in items:
                if isinstance(item, TapeNode):
                    call, inside = item._node.user_call, None
                    while call.caller is not None and invocation_of(call) not in outside:
                        call, inside = call.caller, call if type(call) is Box else inside
                    sizes[inside] += 1
            for box, size in sizes.items():
                if box is not None and size > max(len(items) / 2, MAX_OPS_OF_A_LAYER):
                    boxes.add(box)
        return boxes

    @cached_property
    def unused(self) -> list[TapeNode]:
        """The leaves that no op reads. A variable is only on a tape because one did."""
        if not self._ops:
            return list(self._nodes)
        constants = [node for node in self._nodes if node.op == "constant"]
        used = {source for node in self._ops for source in node.inputs} if constants else set()
        return [node for node in constants if node not in used]

    @cached_property
    def samples(self) -> list[tuple[Reading, Reading | None]]:
        """Readings from all along the loops, so that a colour means the same in each iteration."""
        if not self.has_loops:
            return []
        ops, few = self._ops, SCALE_SAMPLES // 8
        spread = ops[:: len(ops) // SCALE_SAMPLES | 1]  # An odd stride visits more of the body.
        return self.readings({*ops[:few], *spread, *ops[-few:]})

    def readings(self, nodes: Collection[TapeNode]) -> list[tuple[Reading, Reading | None]]:
        new = [node for node in nodes if node not in self._readings]
        self._readings.update(zip(new, readings_of_all(new), strict=True))
        return [self._readings[node] for node in nodes]
