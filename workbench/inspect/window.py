"""Chooses the ops that a picture shows: one iteration of each loop, or a few around it.

All are real nodes with their own numbers. What ties them to the hidden iterations is drawn as
carried values, and as links that stand for the same op in another iteration.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from workbench.core.sites import Call
from workbench.inspect.index import function_name
from workbench.inspect.iterations import Iteration
from workbench.inspect.nodes import TapeNode
from workbench.inspect.structure import Run, Structure, code_key

MAX_OPS = 50_000  # Of a longer run of code with no loop, the end is shown.
WIDE = 32  # A node with more inputs has them sorted once, not for every picture.
Chain = tuple[Iteration, ...]  # Of the folded loops around a node, outermost first.


@dataclass
class Viewpoint:
    """What the reader has chosen. Keys are places in the code, so they outlast a training step."""

    open_all: bool = False
    toggled: set[int] = field(default_factory=set)  # Calls not to show the way that they start.
    iterations: dict[int, int] = field(default_factory=dict)  # By loop. The default is the last.
    spans: dict[int, int] = field(default_factory=dict)  # By loop, how many are unrolled.

    def reveal(self, structure: Structure, node: TapeNode) -> bool:
        """Go to the iterations that `node` is in, and say whether that is a change."""
        before = dict(self.iterations)
        for iteration in structure.index.iterations_around(node._node):
            if run := structure.runs.get(iteration.loop):
                self.iterations[run.key] = iteration.number
        return self.iterations != before

    def uncover(self, structure: Structure, node: TapeNode) -> None:
        """Open the calls around `node`, and go to its iterations."""
        for call, _ in structure.route(node._node) if node.inputs else ():
            if call in structure.open_at_first:
                self.toggled.discard(code_key(call))
            elif call is not None:
                self.toggled.add(code_key(call))
        self.reveal(structure, node)

    def at(self, loop: int, number: int) -> Viewpoint:
        return replace(self, iterations=self.iterations | {loop: number})


@dataclass(frozen=True)
class Frame:
    """A call to a user's function, a loop, or one of a loop's unrolled iterations."""

    id: int
    name: str
    key: int = 0
    kind: Literal["call", "loop", "iteration"] = "call"
    note: str = ""
    current: bool = False


class Use(NamedTuple):
    source: Shown | TapeNode  # A bare node is a leaf, or has no place of its own in the picture.
    node_id: int  # Of the true input.
    elsewhere: bool = False  # The input is not `source` itself, but its like in another iteration.


@dataclass(eq=False)
class Shown:
    """An op or, with `arrival`, a value that an iteration is handed."""

    node: TapeNode
    frames: tuple[Frame, ...]  # The open ones around it, outermost first.
    closed: Frame | None = None  # The closed call that hides it.
    arrival: str = ""
    uses: list[Use] = field(default_factory=list)


@dataclass(eq=False)
class ShownLoop:
    run: Run
    frame: Frame
    current: Iteration
    iterations: list[Iteration]
    depth: int
    in_focus: bool  # False within an unrolled iteration that is not the current one.
    frames: tuple[Frame, ...] = ()  # Around it, and last its own.
    ops: dict[int | None, list[Shown]] = field(default_factory=lambda: defaultdict(list))
    # By node id, each carried value and a node that plays its part inside the loop.
    arrivals: dict[int, tuple[Shown, TapeNode]] = field(default_factory=dict)

    def counterpart(self, node: TapeNode) -> Shown | None:
        """The last op shown that plays the part of `node`, which is in some iteration."""
        drawn = self.ops[self.run.position_of(node)] or [
            each for ops in self.ops.values() for each in ops if self.run.alike(each.node, node)
        ]
        return max(drawn, key=lambda each: each.node.id, default=None)

    def returns(self) -> list[tuple[Shown, Shown]]:
        """From each op that the next iteration reads, to where this one got the like of it."""
        if len(self.iterations) > 1:
            return []
        ends = {self.counterpart(part): shown for shown, part in self.arrivals.values()}
        if self.current is self.run.iterations[0]:
            for entry in self.run.entries:  # A constant has no card, so go to the op that reads it.
                for consumer in self.ops[self.run.position_of(entry.consumer)][:1]:
                    ends.setdefault(self.counterpart(entry.result), consumer)
        return [(start, end) for start, end in ends.items() if start]


class Inputs(NamedTuple):
    """Those inputs of an op that one position of a loop's body made, in other iterations."""

    run: Run | None  # None for an input that no loop separates from the op.
    position: int | None
    carried: bool  # The op is in that loop too.
    nodes: dict[int, TapeNode]


class Window:
    def __init__(self, structure: Structure, viewpoint: Viewpoint) -> None:
        self.structure, self._viewpoint = structure, viewpoint
        self.shown: list[Shown] = []  # In execution order.
        self.loops: dict[Run, ShownLoop] = {}
        self._by_id: dict[int, Shown] = {}
        self._frames: dict[object, Frame] = {}
        self._chains: dict[Iteration | None, Chain] = {None: ()}
        self._enclosures: dict[object, tuple[tuple[Frame, ...], Frame | None]] = {}
        self.is_cut = False
        self._add(None, in_focus=True)

    def _add(self, iteration: Iteration | None, in_focus: bool) -> None:
        items = self.structure.items[iteration]
        self.is_cut |= len(items) > MAX_OPS
        for item in items[-MAX_OPS:]:
            if isinstance(item, TapeNode):
                self._add_op(item)
            elif self._folds(item):
                loop = self.loops[item] = self._choose(item, len(self._chain(iteration)), in_focus)
                for each in loop.iterations:
                    self._add(each, in_focus and each is loop.current)
            else:
                for each in item.iterations:
                    self._add(each, in_focus)

    def _choose(self, run: Run, depth: int, in_focus: bool) -> ShownLoop:
        every, chosen = run.iterations, self._viewpoint.iterations.get(run.key)
        at = len(every) - 1
        if chosen is not None:
            at = min(at, bisect.bisect_left(every, chosen, key=lambda each: each.number))
        span = self._viewpoint.spans.get(run.key, 1)
        start = max(0, min(at - span // 2, len(every) - span))
        note = f"iteration {every[at].number}" if span == 1 else ""
        name = f"{run.loop.header}  ×{len(run.loop):,}{', inferred' * run.loop.inferred}"
        frame = self._frames[run] = Frame(len(self._frames), name, run.key, "loop", note)
        return ShownLoop(run, frame, every[at], every[start : start + span], depth, in_focus)

    # Frames.

    def _call_frame(self, call: Call) -> Frame:
        if call not in self._frames:
            self._frames[call] = Frame(len(self._frames), function_name(call), code_key(call))
        return self._frames[call]

    def _is_open(self, call: Call) -> bool:
        at_first = self._viewpoint.open_all or call in self.structure.open_at_first
        toggled = self._viewpoint.toggled
        return at_first != (bool(toggled) and code_key(call) in toggled)

    def _folds(self, run: Run | None) -> bool:
        return run is not None and run.repeats and all(map(self._is_open, run.calls))

    def _chain(self, innermost: Iteration | None) -> Chain:
        if innermost is not None and innermost not in self._chains:
            folds = self._folds(self.structure.runs.get(innermost.loop))
            self._chains[innermost] = self._chain(innermost.outer) + (innermost,) * folds
        return self._chains[innermost]

    def _innermost(self, node: TapeNode) -> Iteration | None:
        return self.structure.index.loop_tree.innermost.get(node._node)

    def _loop_of(self, iteration: Iteration) -> ShownLoop:
        return self.loops[self.structure.runs[iteration.loop]]

    def _enclosure(self, node: TapeNode, chain: Chain) -> tuple[tuple[Frame, ...], Frame | None]:
        """The open frames around a node, and the closed call inside them if there is one."""
        frames: tuple[Frame, ...] = ()
        for call, iterations in self.structure.route(node._node):
            for iteration in (each for each in iterations if each in chain):
                loop = self._loop_of(iteration)
                loop.frames = frames = (*frames, loop.frame)
                if len(loop.iterations) > 1:
                    name, current = f"iteration {iteration.number}", iteration is loop.current
                    frame = Frame(len(self._frames), name, loop.run.key, "iteration", "", current)
                    frames += (self._frames.setdefault(iteration, frame),)
            if call is not None:
                if not self._is_open(call):
                    return frames, self._call_frame(call)
                frames += (self._call_frame(call),)
        return frames, None

    # Ops and their inputs.

    def _add_op(self, node: TapeNode) -> None:
        innermost = self._innermost(node)
        chain, place = self._chain(innermost), (node._node.user_call, innermost)
        if place not in self._enclosures:
            self._enclosures[place] = self._enclosure(node, chain)
        shown = Shown(node, *self._enclosures[place])
        for inputs in self._inputs_of(node, chain):
            shown.uses += [self._on_entry(node, use, chain) for use in self._uses(inputs, chain)]
        self.shown.append(shown)
        self._by_id[node.id] = shown
        for loop in map(self._loop_of, chain):
            loop.ops[loop.run.position_of(node)].append(shown)

    def _inputs_of(self, node: TapeNode, chain: Chain) -> list[Inputs]:
        if len(node._node.parents) <= WIDE:
            return self._sort(node.inputs, chain)
        key = (node.id, self._viewpoint.open_all, frozenset(self._viewpoint.toggled))
        known: dict[object, list[Inputs]] = self.structure.wide_inputs
        if key not in known:
            known[key] = self._sort(node.inputs, chain)
        return known[key]

    def _sort(self, sources: list[TapeNode], chain: Chain) -> list[Inputs]:
        groups: dict[object, Inputs] = {}
        for source in sources:
            apart = next((i for i in self._chain(self._innermost(source)) if i not in chain), None)
            run = self.structure.runs[apart.loop] if apart else None
            position = run.position_of(source) if run else None
            key = (run, position) if run else source.id
            if key not in groups:
                carried = apart is not None and any(each.loop is apart.loop for each in chain)
                groups[key] = Inputs(run, position, carried, {})
            groups[key].nodes[source.id] = source
        return list(groups.values())

    def _uses(self, inputs: Inputs, chain: Chain) -> list[Use]:
        latest = inputs.nodes[next(reversed(inputs.nodes))]
        loop = self.loops.get(inputs.run) if inputs.run else None
        if loop is None:
            return [Use(self._by_id.get(latest.id, latest), latest.id)]
        alike = loop.ops[inputs.position]
        if present := [Use(each, each.node.id) for each in alike if each.node.id in inputs.nodes]:
            return present
        if not inputs.carried:
            other = loop.counterpart(latest)
            return [Use(other, latest.id, True) if other else Use(latest, latest.id)]
        if latest.id not in loop.arrivals:
            starts = {
                each.source: 0 for each in loop.run.entries if loop.run.alike(each.result, latest)
            }
            outside = chain[: loop.depth]
            sources = self._sort([source for source in starts if source], outside)
            uses = [u._replace(elsewhere=True) for s in sources for u in self._uses(s, outside)]
            number = self._chain(self._innermost(latest))[loop.depth].number
            self._arrive(loop, latest, latest, f"iteration {number}", uses)
        return [Use(loop.arrivals[latest.id][0], latest.id)]

    def _on_entry(self, consumer: TapeNode, use: Use, chain: Chain) -> Use:
        """A first iteration gets its state by the same kind of card as the others do."""
        for iteration in chain:
            loop = self._loop_of(iteration)
            for entry in loop.run.entries if iteration is loop.run.iterations[0] else ():
                if entry.consumer is consumer and entry.source and entry.source.id == use.node_id:
                    if use.node_id not in loop.arrivals:
                        self._arrive(loop, entry.source, entry.result, "on entry", [use])
                    use = Use(loop.arrivals[use.node_id][0], use.node_id)
                    break
        return use

    def _arrive(
        self, loop: ShownLoop, node: TapeNode, part: TapeNode, whence: str, uses: list[Use]
    ) -> None:
        shown = Shown(node, loop.frames, arrival=whence, uses=uses)
        loop.arrivals[node.id] = shown, part
        self.shown.append(shown)
