"""The graph itself: typed symbols, and nodes that compute symbols from earlier ones."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from workbench.core.errors import GraphError
from workbench.core.op import Op, Value
from workbench.core.sites import Call, Source
from workbench.core.sparse import is_sparse
from workbench.core.tape import jupyter
from workbench.core.trees import map_leaves


@dataclass(frozen=True)
class Spec:
    """What is known of an array. Any part, and any size in `shape`, may be None for unknown."""

    shape: tuple[int | None, ...] | None = None
    dtype: Any = None
    storage: str | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", np.dtype(self.dtype))
        if self.storage not in (None, "dense", "csr"):
            raise ValueError(f'storage must be "dense", "csr" or None, not {self.storage!r}.')

    @staticmethod
    def of(value: Value) -> "Spec":
        """Of an array or a Python number. Anything else, such as a custom op's state, has none."""
        if isinstance(value, (int, float, complex)) and not isinstance(value, np.generic):
            return Spec((), type(value), "dense")
        if not hasattr(value, "dtype"):
            return Spec()
        return Spec(value.shape, value.dtype, "csr" if is_sparse(value) else "dense")

    @property
    def is_known(self) -> bool:
        return self.shape is not None and None not in self.shape and self.dtype is not None

    @property
    def nbytes(self) -> int:
        """0 unless it is known."""
        return int(np.prod(self.shape or ())) * self.dtype.itemsize if self.is_known else 0  # type: ignore[arg-type]

    def __str__(self) -> str:
        if self.shape is None and self.dtype is None:
            return "?"
        sizes = (
            "..." if self.shape is None else ", ".join(map(str, self.shape)).replace("None", "?")
        )
        return f"{'csr ' * (self.storage == 'csr')}{self.dtype or '?'}[{sizes}]"


@dataclass(eq=False, slots=True)
class Symbol:
    """One value in a graph: an input, a constant, or a result of a node."""

    spec: Spec
    name: str | None = None
    constant: Value = None  # a raw array, a sparse matrix, or a Python number (which is weak)
    # Its spec depends on the data, but Python code or a rule relied on the one that it saw.
    assumed: Spec | None = None
    is_marked: bool = False  # also if a later mark has taken its name
    steps_of: "GraphNode | None" = None  # for an input that holds the steps of a loop or branch

    @property
    def is_constant(self) -> bool:
        return self.constant is not None


def constant_symbol(value: Value) -> Symbol:
    return Symbol(Spec.of(value), constant=value)


@dataclass(frozen=True)
class Slot:
    """Marks the place in a node's parameters, such as an index, where `inputs[position]` goes."""

    position: int


_next_id = itertools.count().__next__


@dataclass(frozen=True, eq=False, slots=True)
class GraphNode:
    """`outputs = primitive(*inputs[:arity], *parameters)`. Further inputs fill `Slot`s."""

    primitive: Op
    inputs: tuple[Symbol, ...]
    arity: int
    parameters: tuple[Any, ...]
    outputs: tuple[Symbol, ...]
    several: bool = False  # the primitive returns a tuple, even if of one
    sources: tuple[Source, ...] = ()  # more than one where a rewrite merged nodes
    site: tuple[Call, int] | None = None
    phase: str = "forward"  # "backward" if a derivative rule made it
    id: int = field(default_factory=_next_id)  # kept when a rewrite only changes its inputs

    @property
    def op(self) -> str:
        return self.primitive.name

    @property
    def name(self) -> str | None:
        return self.outputs[0].name if self.outputs else None

    @property
    def source(self) -> Source | None:
        return self.sources[0] if self.sources else None

    @property
    def bodies(self) -> list["Graph"]:
        """The graphs that a loop or a branch runs."""
        return [each for each in self.parameters if isinstance(each, Graph)]

    def bound_parameters(self, values: Sequence[Value]) -> tuple[Any, ...]:
        """Its parameters, given a value for each input."""
        if len(values) == self.arity:
            return self.parameters
        filled = map_leaves(lambda x: values[x.position] if type(x) is Slot else x, self.parameters)
        return tuple(filled)

    def arguments(self, values: Sequence[Value]) -> tuple[Any, ...]:
        """What to call its primitive with."""
        operands = values[: self.arity]
        first = [list(operands)] if self.primitive.joint else operands
        return (*first, *self.bound_parameters(values))

    def evaluate(self, values: Sequence[Value]) -> tuple[Value, ...]:
        result = self.primitive.forward(*self.arguments(values))
        return tuple(result) if self.several else (result,)


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. Constants are symbols that carry their value."""

    inputs: list[Symbol]
    nodes: list[GraphNode]
    outputs: list[Symbol]
    name: str = "graph"
    # The last inputs may be arrays that the function captured. These are their values.
    captured: list[Value] = field(default_factory=list)
    # The outputs, by position, nested as the caller gets them. None means one, or a tuple of all.
    structure: Any = None
    marks: dict[str, Symbol] = field(default_factory=dict)
    mark_grads: dict[str, Symbol] = field(default_factory=dict)  # from a backward inside it
    # Runs of consecutive nodes that one loop over the entries could compute.
    regions: list[tuple[GraphNode, ...]] = field(default_factory=list)
    # For a body that has run, the `Program` that all its iterations share.
    program: Any = field(default=None, init=False)

    @property
    def constants(self) -> list[Symbol]:
        used = itertools.chain(*[node.inputs for node in self.nodes], self.outputs)
        return [symbol for symbol in dict.fromkeys(used) if symbol.is_constant]

    @property
    def is_dynamic(self) -> bool:
        """Whether the shape of any value depends on the data."""
        shapes = (symbol.spec.shape for node in self.nodes for symbol in node.outputs)
        return any(shape is not None and None in shape for shape in shapes)

    def check(self) -> None:
        """Raise unless every symbol is defined once, before it is used."""
        defined = set(self.inputs)
        if len(defined) < len(self.inputs):
            raise GraphError(f"{self.name} lists an input twice.")

        def require(symbols: Iterable[Symbol], user: str) -> None:
            if not all(symbol in defined or symbol.is_constant for symbol in symbols):
                raise GraphError(f"In {self.name}, {user} uses a value that is not yet computed.")

        for position, node in enumerate(self.nodes):
            user = f"node {position} ({node.op})"
            require(node.inputs, user)
            expected = node.arity if node.primitive.joint else len(node.primitive.rules)
            if not expected == node.arity <= len(node.inputs):
                raise GraphError(f"In {self.name}, {user} needs {expected} operands.")
            if not defined.isdisjoint(node.outputs):
                raise GraphError(f"In {self.name}, {user} computes a value a second time.")
            defined.update(node.outputs)
            for body in node.bodies:
                body.check()
        require(self.outputs, "an output")

    def infer(
        self,
        inputs: Sequence[Spec | None] | None = None,
        outputs: Sequence[Spec | None] | None = None,
    ) -> tuple[list[Spec], list[Spec]]:
        """Complete partial specs of the inputs and outputs, working both ways."""
        from workbench.graph.inference import infer

        return infer(self, inputs, outputs)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, with the constants, that `wb.load` reads."""
        from workbench.graph.saving import save

        save(self, path)

    def __str__(self) -> str:
        from workbench.graph.printing import graph_text

        return graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name} of {len(self.nodes)} nodes>"

    def _ipython_display_(self) -> None:
        jupyter().display(self)
