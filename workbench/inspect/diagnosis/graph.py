"""One training step as a graph that can be walked both ways, with its cached calls opened."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from workbench.core.memory import budget
from workbench.core.op import Kind, Value
from workbench.core.tape import Tape
from workbench.inspect.diagnosis import internals
from workbench.inspect.nodes import TapeNode
from workbench.inspect.origins import any_impure

WRITES = ("setitem", "add_at")
# The op of a cached call's result once the call is opened: it only hands a value on.
RESULT = "result of a cached call"


class Vertex:
    """A node, with its consumers. `calls` are the cached calls around it, outermost first."""

    __slots__ = ("calls", "consumers", "inputs", "kind", "node", "number", "op")

    def __init__(self, node: TapeNode, calls: tuple[TapeNode, ...], number: int) -> None:
        self.node, self.calls, self.number = node, calls, number
        self.op, self.kind = internals.primitive_of(node)
        self.inputs: list[Vertex] = []
        self.consumers: list[Vertex] = []

    @property
    def is_variable(self) -> bool:
        return self.op == "variable"

    @property
    def iteration(self) -> tuple[int, ...]:
        return tuple(number for each in (*self.calls, self.node) for number in each.iteration)

    @property
    def site(self) -> Hashable:
        """What the nodes that one piece of code makes, in any iteration or step, have in common."""
        return self.node.source, self.op, self.node.name if self.is_variable else None


class Input(NamedTuple):
    """An operand, which has no `vertex` if it is a constant."""

    vertex: Vertex | None
    label: str
    value: Value


class StepGraph:
    """`vertices` are in the order in which they ran. `step` is None on a tape with only one."""

    def __init__(
        self, tape: Tape, nodes: Sequence[TapeNode], step: int | None, open_calls: bool = False
    ) -> None:
        self.tape, self.step = tape, step
        self.tapes: dict[Tape, tuple[TapeNode, ...]] = {tape: ()}  # with the calls around each
        self.vertices: list[Vertex] = []
        self.vertex_of: dict[TapeNode, Vertex] = {}
        self.closed_calls: list[TapeNode] = []
        self._nodes = nodes
        self._opened: dict[Hashable, internals.OpenedCall | None] = {}
        # Opened tapes share the memory limit with the one being looked at.
        self._room = budget.limit // 4 if open_calls else 0
        self._add(nodes, ())

    def _add(self, nodes: Sequence[TapeNode], calls: tuple[TapeNode, ...]) -> None:
        vertex_of = self.vertex_of
        for node in nodes:
            if node in vertex_of:  # the argument of an opened call
                continue
            result = self._result_inside(node, calls) if node.is_cached_call else None
            vertex = vertex_of[node] = Vertex(node, calls, len(self.vertices))
            self.vertices.append(vertex)
            if result is not None:
                vertex.op, vertex.kind = RESULT, Kind.MOVEMENT
            inputs = internals.inputs_of(node) if result is None else [result]
            for source in dict.fromkeys(map(vertex_of.get, inputs)):
                if source is not None:
                    vertex.inputs.append(source)
                    source.consumers.append(vertex)

    def _result_inside(self, node: TapeNode, calls: tuple[TapeNode, ...]) -> TapeNode | None:
        call = internals.call_of(node)
        if call not in self._opened:
            self._opened[call] = None
            if self._room <= 0 or node.released or any_impure([node]):
                self.closed_calls.append(node)
                return None
            opened = self._opened[call] = internals.open_call(node)
            self._room -= opened.tape.nbytes
            self.tapes[opened.tape] = (*calls, node)
            for inside, outside in opened.arguments.items():
                if outside in self.vertex_of:
                    self.vertex_of[inside] = self.vertex_of[outside]
            self._add(opened.tape.nodes, (*calls, node))
        found = self._opened[call]
        return found.results[internals.result_number(node)] if found else None

    @cached_property
    def _with_calls_opened(self) -> "StepGraph":
        return StepGraph(self.tape, self._nodes, self.step, open_calls=True)

    def opened(self) -> "StepGraph":
        """The same step with the ops inside its cached calls, which takes a replay of each."""
        return self._with_calls_opened if self.closed_calls else self

    def find(self, node: TapeNode | None) -> Vertex | None:
        return None if node is None else self.vertex_of.get(node)

    def operands(self, vertex: Vertex) -> list[Input]:
        """With their values, which is slow for an old state of a buffer that is written to."""
        return [
            Input(self.find(each.node), each.label, each.value) for each in vertex.node.operands
        ]

    @cached_property
    def variables(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.is_variable]

    @cached_property
    def reached(self) -> set[Vertex]:
        """The vertices that a backward pass has been through."""
        reached: set[Vertex] = set()
        for vertex in reversed(self.vertices):
            # A write hands its gradient on in place, and reading it would mean rebuilding it.
            passed_on = vertex.op in WRITES and not reached.isdisjoint(vertex.consumers)
            if passed_on or vertex.node.grad is not None:
                reached.add(vertex)
        return reached

    @cached_property
    def heads(self) -> list[Vertex]:
        """Where backward began. Empty if there has been none."""
        reached = self.reached
        return [
            vertex
            for vertex in self.vertices
            if vertex in reached
            and not (vertex.is_variable or vertex.calls)
            and reached.isdisjoint(vertex.consumers)
        ]

    @property
    def results(self) -> list[Vertex]:
        """The heads, or before any backward all that nothing else uses."""
        return self.heads or [each for each in self.vertices if not (each.consumers or each.calls)]
