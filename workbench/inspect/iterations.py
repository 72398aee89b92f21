"""Sorting a tape's nodes into loops and iterations, from the evidence that their calls carry."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.core.dispatch import OUTPUT
from workbench.core.flow import CodeLoop, Nest, flow_of
from workbench.core.laps import DeclaredLoop, Run, invocation_of, loops_around, within_of
from workbench.core.node import Node
from workbench.core.sites import Box, Call, LibraryCall


class Level(NamedTuple):
    """One loop around a node, and what is known of the iteration."""

    key: Hashable  # tells the loop from others in the same iteration of the loop around it
    loop: CodeLoop | DeclaredLoop
    call: Call  # the invocation that runs the loop
    depth: int  # how many callers that has
    iteration: int | None = None
    run: Run | None = None


Trail = tuple[Level, ...]


@dataclass(eq=False)
class FoundLoop:
    level: Level
    inferred: bool
    iterations: list["Iteration"] = field(default_factory=list)

    @property
    def is_unpacked(self) -> bool:
        return isinstance(self.level.loop, CodeLoop) and self.level.loop.is_unpacked


@dataclass(eq=False, slots=True)
class Iteration:
    loop: FoundLoop
    number: int
    outer: "Iteration | None"
    nodes: list[Node]  # in order, with hidden ones and those of inner loops
    loops: list[FoundLoop]

    def outermost_first(self) -> list["Iteration"]:
        return [*self.outer.outermost_first(), self] if self.outer else [self]


class LoopTree:
    """The outermost `loops` of some nodes, and the `innermost` iteration of each node in one."""

    def __init__(self, nodes: list[Node]) -> None:
        self.innermost: dict[Node, Iteration] = {}
        self._trails: dict[Node, Trail] = {}
        self._entries: dict[Call, tuple[Trail, int]] = {}
        self._find_trails(nodes)
        self.loops = self._loops_among(nodes, 0, None)
        del self._trails, self._entries

    def _find_trails(self, nodes: list[Node]) -> None:
        call: Call | None = None
        loops_at: list[Nest] = []
        nest: Nest | None = None
        trail: Trail = ()
        for node in nodes:
            own = node.call
            if isinstance(own, LibraryCall):
                own = own.caller
            elif call is not None and own is not call and _consumes(own, node.offset, call):
                self._trails[node] = trail
                continue
            if own is not call:
                call, nest, loops_at = own, None, flow_of(own.code).loops_at
            if loops_at[node.offset >> 1] is not nest:
                nest = loops_at[node.offset >> 1]
                trail = self._trail(own, node.offset)
                trail += _declared(own, trail)
            self._trails[node] = trail

    def _trail(self, call: Call, offset: int) -> Trail:
        """The loops around an instruction, but for declared ones that the instruction runs."""
        trail, depth = self._entry(call)
        invocation = invocation_of(call)
        for loop in loops_around(call, offset, flow_of(call.code).loops_at):
            counted_run = counted = None
            for run, iteration in getattr(call, "counts", ()):
                if run.loop is loop:
                    counted_run, counted = run, iteration
            trail += (Level((invocation, loop), loop, invocation, depth, counted, counted_run),)
        return trail

    def _entry(self, call: Call) -> tuple[Trail, int]:
        """The loops around a call, and how many callers it has."""
        if call.caller is None:
            return (), 0
        unknown = []
        each: Call | None = call
        while each is not None and each not in self._entries:
            unknown.append(each)
            each = each.caller
        for each in reversed(unknown):  # outermost first, so that `_trail` does not recurse
            trail: Trail = ()
            depth = 0
            if each.caller is not None:
                depth = self._entries[each.caller][1] + 1
                trail = self._trail(each.caller, each.offset)
                trail += _declared(each, trail, depth)
            self._entries[each] = trail, depth
        return self._entries[call]

    def _loops_among(
        self, nodes: list[Node], depth: int, outer: Iteration | None
    ) -> list[FoundLoop]:
        trails, innermost = self._trails, self.innermost
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            if len(trails[node]) > depth:
                groups.setdefault(trails[node][depth].key, []).append(node)
            elif outer is not None:
                innermost[node] = outer
        return [loop for group in groups.values() for loop in self._loop(group, depth, outer)]

    def _loop(self, nodes: list[Node], depth: int, outer: Iteration | None) -> list[FoundLoop]:
        """The loop that some nodes share, or the loops inside it if it is not worth showing."""
        trails = self._trails
        level = trails[nodes[0]][depth]
        numbered: dict[int | None, list[Node]] = {}
        for node in nodes:
            numbered.setdefault(trails[node][depth].iteration, []).append(node)
        inferred = None in numbered or (level.run is not None and not level.run.exact)
        if isinstance(level.loop, DeclaredLoop):
            length = level.loop.length
        else:
            if None in numbered:
                numbered, length = self._infer(nodes, depth, level.loop)
            else:
                length = max(number or 0 for number in numbered) + 1
                if level.run and level.run.may_fetch_in_vain and length - 2 in numbered:
                    before, last = (_only_fetch(level, numbered[length - n]) for n in (2, 1))
                    length -= last and not before
            wraps_a_loop = (
                inferred and length == 1 and all(len(trails[n]) > depth + 1 for n in nodes)
            )
            if wraps_a_loop or (len(numbered) == 1 and _feeds_a_loop(level.call)):
                return self._loops_among(nodes, depth + 1, outer)

        loop = FoundLoop(level, inferred)
        for number in range(length):
            iteration = Iteration(loop, number, outer, numbered.pop(number, []), [])
            iteration.loops = self._loops_among(iteration.nodes, depth + 1, iteration)
            loop.iterations.append(iteration)
        # What is left is the test that ended a `while`, or a fetch that found no item.
        after = self._loops_among(numbered.get(length, []), depth + 1, outer)
        return [loop, *after] if length else after

    def _infer(
        self, nodes: list[Node], depth: int, loop: CodeLoop
    ) -> tuple[dict[int | None, list[Node]], int]:
        """The fewest iterations that explain the order in which the nodes were recorded."""
        level = self._trails[nodes[0]][depth]
        flow = flow_of(level.call.code)
        places = [_place_in(level.call, node) for node in nodes]
        sites = {flow.instruction_at[offset >> 1] for offset, _source in places}
        follows = {at: flow.same_pass(loop, at)[0] for at in sites}
        entry = min(loop.body) if loop.slot is None else loop.offset
        # Sites that every iteration passes. While there is one, repeats of another are no new
        # iteration but one instruction that records several ops, such as `sum(parts)`.
        certain = {at for at in sites if at in loop.head or not flow.same_pass(loop, entry, at)[1]}

        passes: list[list[Node]] = []
        last, last_source, last_inner, opener = -1, None, None, nodes[0]
        for node, (offset, source) in zip(nodes, places, strict=True):
            at = flow.instruction_at[offset >> 1]
            trail = self._trails[node]
            inner = trail[depth + 1] if len(trail) > depth + 1 else None
            if not passes:
                again = True
            elif inner and last_inner and inner.key == last_inner.key:
                again = inner.run is not last_inner.run
            elif at == last:
                similar = node.op is opener.op and node.op is not OUTPUT
                another = similar if source is None else source is not last_source
                again = another and not certain - {at}
            elif last in loop.head:
                again = at in loop.head and at < last
            else:
                again = at not in follows[last]
            if again:
                passes.append([])
            if again or at != last:
                opener = node
            passes[-1].append(node)
            last, last_source, last_inner = at, source, inner
        only_tests = loop.slot is None and last in loop.head and not sites <= loop.head
        return dict(enumerate(passes)), len(passes) - only_tests


def _declared(call: Call, known: Trail, above: int | None = None) -> Trail:
    """The declared loops around a call that are not `known`, at a depth less than `above`."""
    levels: Trail = ()
    within = within_of(call)
    while within is not None and not any(level.key is within.loop for level in known):
        loop, depth = within.loop, 0
        caller = loop.call.caller
        while caller is not None:
            caller, depth = caller.caller, depth + 1
        if above is None or depth < above:
            levels = (Level(loop, loop, invocation_of(loop.call), depth, within.iteration), *levels)
        within = loop.outer
    return levels


def _consumes(call: Call, offset: int, generator: Call) -> bool:
    """Whether an op takes up what a generator just yielded, as the additions of `sum` do."""
    each: Call | None = generator
    while each is not None and each.caller is not call:
        each = each.caller
    if each is None or each.offset != offset or each.code.co_name != "<genexpr>":
        return False
    if type(each) is Box:
        return False
    return not _feeds_a_loop(each)


def _feeds_a_loop(call: Call) -> bool:
    """Whether a call is a generator that a `for` takes its items from."""
    if call.caller is None:
        return False
    flow = flow_of(call.caller.code)
    at = flow.instruction_at[call.offset >> 1]
    return any(at in loop.head for loop in flow.for_loops_at[at >> 1])


def _only_fetch(level: Level, nodes: list[Node]) -> bool:
    """Whether a `for` recorded all of `nodes` while it fetched an item."""
    instruction_at = flow_of(level.call.code).instruction_at
    offsets = (_place_in(level.call, node)[0] for node in nodes)
    return all(instruction_at[offset >> 1] == level.loop.offset for offset in offsets)


def _place_in(invocation: Call, node: Node) -> tuple[int, object]:
    """The instruction of `invocation` that led to a node, and the call that it made, if any."""
    call, offset = node.user_call, node.offset
    source: object = node.call if isinstance(node.call, LibraryCall) else None
    while invocation_of(call) is not invocation and call.caller is not None:
        call, offset, source = call.caller, call.offset, invocation_of(call)
    return offset, source
