"""What is known of each value, and the loop that applies rules until nothing more follows.

A rule is called as `rule(node, solver)`, and again whenever a fact that it was handed grows. It
states relations, which hold both ways and do nothing until one side is known.

An op with bodies supplies its rule as a method `infer(node, solver)`. For a loop along axis 0
with one sequence, one state and one output:

    def infer(self, node, solver):
        (data, first), (stacked, last) = solver.inputs, solver.outputs
        (row, state), (output, next_state) = solver.body(node.bodies[0])
        solver.same(data, row, leading=1)
        solver.same(stacked, output, leading=1)
        solver.same_size((data, 0), (stacked, 0))
        for each in (state, next_state, last):
            solver.same(first, each)
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np

from workbench.core.errors import ShapeError
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol

ALL_DTYPES = frozenset(map(np.dtype, "?bBhHiIqQefdgFDG"))


@dataclass(eq=False, slots=True)
class Fact:
    """What is known so far of one symbol. Read it freely, but change it only through the solver."""

    symbol: Symbol
    shape: list[int | None] | None = None
    dtypes: frozenset[Any] = ALL_DTYPES  # those that it may still have
    storage: str | None = None
    maker: "Task | None" = None
    # Where "rank", "dtype", "storage" and the size of each axis came from.
    causes: "dict[str | int, Task | str]" = field(default_factory=dict)
    readers: "set[Task]" = field(default_factory=set)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def sizes(self) -> tuple[Any, ...] | None:
        """The shape, if all of it is known."""
        return None if self.shape is None or None in self.shape else tuple(self.shape)

    @property
    def spec(self) -> Spec:
        dtype = next(iter(self.dtypes)) if len(self.dtypes) == 1 else None
        return Spec(None if self.shape is None else tuple(self.shape), dtype, self.storage)

    @property
    def label(self) -> str:
        if self.symbol.name:
            return f"`{self.symbol.name}`"
        if self.maker:
            return f"the result of {self.maker.node.op}"
        return "a constant" if self.symbol.is_constant else "an input"


Axis: TypeAlias = tuple[Fact, int]  # a negative number counts from the end


def size_of(axis: Axis) -> int | None:
    fact, number = axis
    return None if fact.shape is None else fact.shape[number]


@dataclass(eq=False, slots=True)
class Task:
    """A node, with the facts of its own copy of its graph."""

    node: GraphNode
    inputs: list[Fact]
    outputs: list[Fact]
    is_due: bool = True
    bodies: dict[Graph, tuple[list[Fact], list[Fact]]] = field(default_factory=dict)

    def __str__(self) -> str:
        operands = ", ".join(
            f"{fact.symbol.name}: {fact.spec}" if fact.symbol.name else str(fact.spec)
            for fact in self.inputs[:6]
        )
        call = f"{self.node.op}({operands}{', ...' * (len(self.inputs) > 6)})"
        return f"{call} at {self.node.source}" if self.node.source else call


class Solver:
    """`inputs` and `outputs` are the facts of the node whose rule is running."""

    def __init__(self, apply_rules: Callable[[GraphNode, "Solver"], None]) -> None:
        self.inputs: list[Fact] = []
        self.outputs: list[Fact] = []
        self.memo: dict[Any, Any] = {}  # for rules that have something costly to remember
        self._apply_rules = apply_rules
        self._tasks: list[Task] = []
        self._cause: Task | str = ""

    def solve(self) -> None:
        """Sweep forwards and backwards in turn, so that a long chain takes one sweep."""
        while any(task.is_due for task in self._tasks):
            for task in [*self._tasks, *reversed(self._tasks)]:
                if task.is_due:
                    task.is_due = False
                    self._cause, self.inputs, self.outputs = task, task.inputs, task.outputs
                    self._apply_rules(task.node, self)

    def body(self, graph: Graph) -> tuple[list[Fact], list[Fact]]:
        """The facts of a graph's inputs and outputs. Its nodes are solved with all the others."""
        owner = self._cause
        if not isinstance(owner, Task):
            return self._add(graph)
        if graph not in owner.bodies:
            inputs, outputs = owner.bodies[graph] = self._add(graph)
            for fact in (*inputs, *outputs):
                self.watch(fact)
        return owner.bodies[graph]

    def watch(self, fact: Fact) -> None:
        """Run the present rule again when a fact grows that is not one of its node's own."""
        if isinstance(self._cause, Task):
            fact.readers.add(self._cause)

    def _add(self, graph: Graph) -> tuple[list[Fact], list[Fact]]:
        facts = {symbol: Fact(symbol) for symbol in (*graph.inputs, *graph.constants)}
        for symbol in graph.constants:
            self.assume(facts[symbol], Spec.of(symbol.constant), "its value")
        for symbol, value in zip(graph.inputs[::-1], graph.captured[::-1], strict=False):
            self.assume(facts[symbol], Spec.of(value), "its captured value")
        for node in graph.nodes:
            task = Task(node, [facts[symbol] for symbol in node.inputs], [])
            for symbol in node.outputs:
                facts[symbol] = Fact(symbol, maker=task)
                task.outputs.append(facts[symbol])
                if symbol.assumed is not None:
                    self.assume(facts[symbol], symbol.assumed, "code that relied on its shape")
            for fact in (*task.inputs, *task.outputs):
                fact.readers.add(task)
            self._tasks.append(task)
        return [facts[each] for each in graph.inputs], [facts[each] for each in graph.outputs]

    # Stating what is known. None always means unknown, and is ignored.

    def assume(self, fact: Fact, spec: Spec, cause: str) -> None:
        """`learn`, from outside any rule."""
        outer, self._cause = self._cause, cause
        self.learn(fact, spec)
        self._cause = outer

    def learn(self, fact: Fact, spec: Spec) -> None:
        self.shape(fact, spec.shape)
        self.dtype(fact, spec.dtype)
        self.storage(fact, spec.storage)

    def shape(self, fact: Fact, shape: Iterable[int | None] | None) -> None:
        if shape is not None:
            sizes = list(shape)
            self.rank(fact, len(sizes))
            for number, size in enumerate(sizes):
                self.size((fact, number), size)

    def rank(self, fact: Fact, rank: int | None) -> None:
        if rank is None or rank == fact.rank:
            return
        if fact.shape is not None or rank < 0:
            self.conflict(f"{fact.label} would need {rank} axes", (fact, "rank"))
        fact.shape = [None] * rank
        self._grew(fact, "rank")

    def at_least(self, fact: Fact, rank: int) -> None:
        if fact.rank is not None and fact.rank < rank:
            self.conflict(f"{fact.label} needs at least {rank} axes", (fact, "rank"))

    def size(self, axis: Axis, size: int | None) -> None:
        fact, number = axis
        if size is None or fact.shape is None or fact.shape[number] == size:
            return
        number %= len(fact.shape)
        if fact.shape[number] is not None or size < 0:
            self.conflict(f"axis {number} of {fact.label} would need size {size}", axis)
        fact.shape[number] = int(size)
        self._grew(fact, number)

    def dtype(self, fact: Fact, dtype: Any) -> None:
        if dtype is not None:
            self.dtype_among(fact, frozenset([np.dtype(dtype).newbyteorder("=")]))

    def dtype_among(self, fact: Fact, dtypes: frozenset[Any]) -> None:
        if fact.dtypes <= dtypes:
            return
        if fact.dtypes.isdisjoint(dtypes):
            self.conflict(f"{fact.label} would need to be {_either(dtypes)}", (fact, "dtype"))
        fact.dtypes &= dtypes
        self._grew(fact, "dtype")

    def storage(self, fact: Fact, storage: str | None) -> None:
        if storage is None or storage == fact.storage:
            return
        if fact.storage is not None:
            self.conflict(f"{fact.label} would need to be {storage}", (fact, "storage"))
        fact.storage = storage
        self._grew(fact, "storage")

    def _grew(self, fact: Fact, part: str | int) -> None:
        fact.causes[part] = self._cause
        for task in fact.readers:
            task.is_due = True

    # Relations between two facts

    def same(self, a: Fact, b: Fact, leading: int = 0) -> None:
        """They agree in everything, but that `a` has `leading` more axes in front."""
        self.same_shape(a, b, leading)
        self.same_dtype(a, b)
        self.storage(a, b.storage)
        self.storage(b, a.storage)

    def same_shape(self, a: Fact, b: Fact, leading: int = 0) -> None:
        self.same_rank(a, b, leading)
        for number in range(b.rank or 0):
            self.same_size((a, number + leading), (b, number))

    def same_rank(self, a: Fact, b: Fact, more: int = 0) -> None:
        """`a` has `more` axes than `b`, or fewer if that is negative."""
        self.at_least(a, more)
        self.at_least(b, -more)
        if a.rank is not None and b.rank is not None and a.rank != b.rank + more:
            self.conflict("the numbers of axes do not fit", (a, "rank"), (b, "rank"))
        self.rank(a, None if b.rank is None else b.rank + more)
        self.rank(b, None if a.rank is None else a.rank - more)

    def same_size(self, a: Axis, b: Axis) -> None:
        first, second = size_of(a), size_of(b)
        if first is not None and second is not None and first != second:
            self.conflict("two sizes that must be equal differ", a, b)
        self.size(a, second)
        self.size(b, first)

    def same_dtype(self, a: Fact, b: Fact) -> None:
        if a.dtypes.isdisjoint(b.dtypes):
            self.conflict("two dtypes that must be equal differ", (a, "dtype"), (b, "dtype"))
        self.dtype_among(a, b.dtypes)
        self.dtype_among(b, a.dtypes)

    def conflict(self, problem: str, *sides: tuple[Fact, str | int]) -> NoReturn:
        """Each side is a fact with an axis of it, "rank", "dtype" or "storage"."""
        lines = [f"The specs conflict: {problem}, by {self._cause}"]
        lines += [f"  {line}" for side in sides if (line := _explained(*side))]
        raise ShapeError("\n".join([*lines, "Correct one side, or leave it unknown with None."]))


def _explained(fact: Fact, part: str | int) -> str | None:
    if isinstance(part, int):
        part %= fact.rank or 1
    if part not in fact.causes:
        return None
    if isinstance(part, int):
        claim = f"has size {size_of((fact, part))} in axis {part}"
    elif part == "rank":
        claim = f"has {fact.rank} axes"
    else:
        claim = f"is {_either(fact.dtypes) if part == 'dtype' else fact.storage}"
    return f"{fact.label} {claim}, from {fact.causes[part]}"


def _either(dtypes: Iterable[Any]) -> str:
    return " or ".join(sorted(map(str, dtypes)))
