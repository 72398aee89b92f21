"""What a graph is lowered to: statements that read and write views, in blocks that run in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.codegen.scalar import Scalar
from workbench.codegen.views import Buffer, Shape, View
from workbench.graph.ir import GraphNode


class Statement:
    node: GraphNode | None = None  # the op that it is a part of

    @property
    def sources(self) -> Sequence[View]:
        return ()

    @property
    def targets(self) -> Sequence[View]:
        return ()

    @property
    def blocks(self) -> Sequence[list["Statement"]]:
        return ()

    def may_overwrite(self, _target: Buffer, /) -> Sequence[Buffer]:
        """Those of its sources whose memory could serve for a target, if nothing else needs it."""
        return ()

    @cached_property
    def addressing(self) -> list[View]:
        return [each for view in (*self.sources, *self.targets) for each in view.addressing]

    @property
    def reads(self) -> list[View]:
        return [*self.sources, *self.addressing]


Block = list[Statement]


@dataclass(eq=False)
class Assign(Statement):
    """`target = value` at each position, or `target = combine(target, value)`.

    All its views have one shape. A reduction starts from `identity`, and its target has stride 0
    along the axes that it reduces.
    """

    target: View
    value: Scalar
    combine: Any = None
    identity: Any = None
    is_stored: bool = True  # False if only its own region reads it

    @cached_property
    def sources(self) -> Sequence[View]:
        return [part.source for part in self.value.parts() if part.op == "load"]

    @property
    def targets(self) -> Sequence[View]:
        return (self.target,)

    @property
    def is_transposing(self) -> bool:
        """Whether it only copies an array to a layout that is contiguous along another axis."""
        if self.value.op != "load" or not self.is_plain or self.target.size < 256:
            return False
        to, source = self.target.strides, self.value.source.strides
        is_dense = 1 in to and 1 in source and 0 not in source and not self.value.source.lookup
        return is_dense and to.index(1) != source.index(1)

    @property
    def is_plain(self) -> bool:
        """Whether each position has an entry of the target to itself."""
        return self.combine is None and self.target.lookup is None


@dataclass(eq=False)
class Region(Statement):
    """One loop over a shape, which makes all the assignments at a position before the next."""

    shape: Shape
    assigns: list[Assign]

    @cached_property
    def sources(self) -> Sequence[View]:
        """Those that come from memory, and not from an earlier assignment at the same position."""
        written, found = set[View](), dict[View, None]()
        for each in self.assigns:
            found.update((view, None) for view in each.sources if view not in written)
            written.add(each.target)
        return list(found)

    @property
    def targets(self) -> Sequence[View]:
        return [each.target for each in self.assigns if each.is_stored]


@dataclass(eq=False)
class Product(Statement):
    """`target = a @ b`, or `+=`. All three have the same leading axes."""

    target: View
    a: View
    b: View
    accumulates: bool = False

    @property
    def sources(self) -> Sequence[View]:
        return (self.a, self.b)

    @property
    def targets(self) -> Sequence[View]:
        return (self.target,)


@dataclass(eq=False)
class Callback(Statement):
    """`function(inputs, outputs)` in Python, on arrays that stand for the views."""

    function: Callable[[list[Any], list[Any]], Any]
    inputs: list[View]
    outputs: list[View]
    reason: str

    @property
    def sources(self) -> Sequence[View]:
        return self.inputs

    @property
    def targets(self) -> Sequence[View]:
        return self.outputs


@dataclass(eq=False)
class Guard(Statement):
    """If `failed` is true the program *declines*: NumPy runs its ops, and raises if it should."""

    failed: View

    @property
    def sources(self) -> Sequence[View]:
        return (self.failed,)


@dataclass(eq=False)
class Reserve(Statement):
    """Make room in growing buffers for the row `counter` and the one after."""

    counter: View
    buffers: list[Buffer] = field(default_factory=list)

    @property
    def sources(self) -> Sequence[View]:
        return (self.counter,)

    @property
    def targets(self) -> Sequence[View]:
        return [View(each, (), ()) for each in self.buffers]


@dataclass(eq=False)
class Loop(Statement):
    """Up to `count` steps, and only while `test` leaves `condition` true.

    `counter` holds the number of the step, and after a forward loop how many were taken.
    """

    counter: View
    count: int | View | None
    is_reversed: bool = False
    body: Block = field(default_factory=list)
    test: Block = field(default_factory=list)
    condition: View | None = None

    @property
    def sources(self) -> Sequence[View]:
        return [each for each in (self.count, self.condition) if isinstance(each, View)]

    @property
    def targets(self) -> Sequence[View]:
        return (self.counter,)

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.test, self.body)


@dataclass(eq=False)
class Switch(Statement):
    """Runs the block whose number `choice` holds."""

    choice: View
    cases: list[Block] = field(default_factory=list)

    @property
    def sources(self) -> Sequence[View]:
        return (self.choice,)

    @property
    def blocks(self) -> Sequence[Block]:
        return self.cases


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)
