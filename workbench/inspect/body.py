"""A loop's body: the ops that its iterations share, and the edges between them."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property

from workbench.core.node import Node
from workbench.core.sites import Call, position
from workbench.inspect.index import Index, op_name
from workbench.inspect.iterations import FoundLoop


class Body:
    """Nodes of different iterations have one position if the same code made them in the same way.

    An inner loop's ops count once, and an iteration is represented there by the last that ran.
    """

    def __init__(self, index: Index, loop: FoundLoop) -> None:
        self._index, self._loop = index, loop
        self._routes: dict[Call | None, int] = {None: -1}
        self._numbers: dict[Hashable, int] = {}
        self._places: dict[tuple[int, int], Hashable] = {}

        innermost, is_shown = index.loop_tree.innermost, index.is_shown
        keys: dict[Node, Hashable] = {}
        columns: dict[Hashable, dict[int, Node]] = {}
        ordered: list[Hashable] = []
        for iteration in loop.iterations:
            seen: dict[Hashable, int] = {}
            previous = None
            for node in filter(is_shown, iteration.nodes):
                site = self._site(node.user_call, node.offset, op_name(node))
                counted = (site, innermost.get(node))
                seen[counted] = repeat = seen.get(counted, -1) + 1
                key = keys[node] = (site, repeat)
                if key not in columns:
                    columns[key] = {}
                    at_end = not ordered or ordered[-1] == previous
                    after = 0 if previous is None or at_end else ordered.index(previous) + 1
                    ordered.insert(len(ordered) if at_end else after, key)
                columns[key][iteration.number] = node
                previous = key
        numbers = {key: number for number, key in enumerate(ordered)}
        self.columns = [columns[key] for key in ordered]  # for each position, iteration -> node
        self.position_of = {node: numbers[key] for node, key in keys.items()}

    def _site(self, call: Call, offset: int, op: str = "") -> int:
        """A number for an instruction and the chain of instructions that called it."""
        unknown = []
        each: Call | None = call
        while each is not None and each not in self._routes:
            unknown.append(each)
            each = each.caller
        for each in reversed(unknown):
            self._routes[each] = self._site(each.caller, each.offset) if each.caller else -1
        # By its place in the source, for the compiler makes two copies of a `while`'s test.
        place = self._places.get((id(call.code), offset))
        if place is None:
            where = position(call.code, offset)
            place = (id(call.code), offset if where[2] is None else where)
            self._places[id(call.code), offset] = place
        return self._numbers.setdefault((self._routes[call], place, op), len(self._numbers))

    @cached_property
    def iteration_of(self) -> dict[Node, int]:
        return {node: each.number for each in self._loop.iterations for node in each.nodes}

    @cached_property
    def edges(self) -> Counter[tuple[int | Node, int, bool]]:
        """How often each (source, target position, carried) occurs. A source is a position, or a
        node outside the loop.
        """
        position_of, iteration_of = self.position_of, self.iteration_of
        found: list[tuple[int | Node, int, bool]] = []
        for node, target in position_of.items():
            sources = node.parents
            if not all(each is None or self._index.is_shown(each) for each in sources):
                sources = tuple(self._index.shown_inputs(node)[0])
            for source in sources:
                if source in position_of:
                    carried = iteration_of[source] != iteration_of[node]
                    found.append((position_of[source], target, carried))
                elif source is not None:
                    found.append((source, target, False))
        return Counter(found)

    def shared_inputs(self) -> list[Node]:
        """The nodes outside the loop that more than one iteration reads, or its only one."""
        readers: dict[Node, int] = {}
        shared: dict[Node, None] = {}
        iteration_of, alone = self.iteration_of, len(self._loop.iterations) == 1
        for node, number in iteration_of.items():
            for source in node.parents:
                outside = source is not None and source not in iteration_of
                if source and outside and (readers.setdefault(source, number) != number or alone):
                    shared[source] = None
        return list(shared)

    @cached_property
    def totals(self) -> set[int]:
        """The positions that only add up results, as in `loss = loss + ...`."""
        return self._read_only_by_each_other(
            {
                number
                for number, column in enumerate(self.columns)
                if all(node.op.name in ("add", "subtract") for node in column.values())
            }
        )

    @cached_property
    def final_totals(self) -> set[int]:
        """The `totals` of which later ops read only the last. The others are paths of a state."""
        position_of, iteration_of = self.position_of, self.iteration_of
        last = {number: next(reversed(self.columns[number])) for number in self.totals}
        emitted = {
            position_of[source]
            for node in self._index.recorded
            if node not in iteration_of
            for source in node.parents
            if source in position_of and iteration_of[source] < last.get(position_of[source], 0)
        }
        return self._read_only_by_each_other(self.totals - emitted)

    def _read_only_by_each_other(self, found: set[int]) -> set[int]:
        inner = [(source, target) for source, target, _ in self.edges if isinstance(source, int)]
        while spoiled := {source for source, target in inner if target not in found} & found:
            found -= spoiled
        return found
