"""The memory plan: which values of a graph can share a buffer, going by when each is live."""

from dataclasses import dataclass

import numpy as np

from workbench.core.op import OPS, Kind
from workbench.graph.ir import Graph, GraphNode, Spec, Symbol


@dataclass(frozen=True)
class Lifetime:
    """A value is live from the node that makes it to the last that reads it or a view of it."""

    symbol: Symbol
    first: int
    last: int
    buffer: int | None  # None if it is allocated anew at each call, as every result is


def writes_into_a_buffer(node: GraphNode) -> bool:
    """Whether the node's op takes `out`, and so also never returns a view of an operand."""
    is_ufunc = isinstance(node.primitive.forward, np.ufunc) and not node.several
    return (is_ufunc and node.primitive.kind is Kind.ELEMENTWISE) or node.primitive is OPS["matmul"]


def is_native(node: GraphNode) -> bool:
    """Whether it stands for a segment in machine code. A custom op could have the same name."""
    return node.op == "native" and not node.primitive.is_impure


def makes_new_memory(node: GraphNode) -> bool:
    new = ("copy", "astype", "where", "concatenate", "stack", "setitem", "add_at")
    listed = OPS.get(node.op) is node.primitive
    reduces = node.primitive.kind is Kind.REDUCTION
    return writes_into_a_buffer(node) or is_native(node) or (listed and (reduces or node.op in new))


class MemoryPlan:
    """A value *owns* its memory if its op made that. Any other may be a view of its inputs."""

    def __init__(self, graph: Graph, reuse: bool) -> None:
        nodes = graph.nodes
        self.owners: dict[Symbol, frozenset[Symbol]] = {}  # whose memory each value may use
        self.last_read: dict[Symbol, int] = {}
        first: dict[Symbol, int] = {}
        for position, node in enumerate(nodes):
            self.last_read.update(dict.fromkeys(node.inputs + node.outputs, position))
            borrowed = frozenset[Symbol]()
            if not makes_new_memory(node):
                viewed = node.inputs[:1] if node.primitive.view else node.inputs
                borrowed = borrowed.union(*map(self.owners_of, viewed))
            for symbol in node.outputs:
                first[symbol] = position
                self.owners[symbol] = borrowed if node.primitive.view else borrowed | {symbol}

        # What the caller or a custom op gets may be kept, so it cannot be overwritten later.
        handed_out = [
            symbol for node in nodes if node.primitive.is_impure for symbol in node.inputs
        ]
        self.escaping = set().union(*map(self.owners_of, graph.outputs + handed_out))
        self.last_read.update(dict.fromkeys(graph.outputs, len(nodes)))
        self.live_until = dict(self.last_read)
        for symbol, position in self.last_read.items():
            for owner in self.owners_of(symbol):
                self.live_until[owner] = max(self.live_until.get(owner, 0), position)

        self.buffers: list[Spec] = []
        self.buffer_of: dict[Symbol, int] = {}
        if reuse:
            self._assign_buffers(nodes)
        self.lifetimes = [
            Lifetime(symbol, position, self.live_until[symbol], self.buffer_of.get(symbol))
            for symbol, position in first.items()
            if symbol in self.owners[symbol] and symbol.spec.nbytes
        ]

    def owners_of(self, symbol: Symbol) -> frozenset[Symbol]:
        return self.owners.get(symbol) or frozenset([symbol])

    def _assign_buffers(self, nodes: list[GraphNode]) -> None:
        idle: dict[Spec, list[int]] = {}
        ending: dict[int, list[Symbol]] = {}

        def release(symbol: Symbol) -> None:
            idle.setdefault(symbol.spec, []).append(self.buffer_of[symbol])

        for position, node in enumerate(nodes):
            done = ending.pop(position, [])
            if node.primitive.kind is Kind.ELEMENTWISE:
                # It may overwrite an operand entry by entry, unless it also reads a view of it.
                viewed = set().union(*[self.owners_of(x) - {x} for x in node.inputs])
                for symbol in done:
                    if symbol not in viewed:
                        release(symbol)
                done = [symbol for symbol in done if symbol in viewed]
            result = node.outputs[0] if writes_into_a_buffer(node) else None
            if (
                result
                and result not in self.escaping
                and result.spec.is_known
                and result.spec.shape
            ):
                if not idle.get(result.spec):
                    idle[result.spec] = [len(self.buffers)]
                    self.buffers.append(result.spec)
                self.buffer_of[result] = idle[result.spec].pop()
                ending.setdefault(self.live_until[result], []).append(result)
            for symbol in done:
                release(symbol)

    def can_overwrite(self, symbol: Symbol, position: int, node: GraphNode) -> bool:
        """Whether the node at `position` is the last to see the memory of its operand."""
        others = set().union(*map(self.owners_of, node.inputs[1:]))
        return (
            self.owners.get(symbol) == frozenset([symbol])
            and symbol.spec.shape != ()
            and self.live_until[symbol] == position
            and symbol not in self.escaping
            and symbol not in self.buffer_of
            and symbol not in others
        )

    @property
    def unplanned_bytes(self) -> int:
        """What the values would take if each had memory of its own for the whole call."""
        return sum(each.symbol.spec.nbytes for each in self.lifetimes)

    @property
    def peak_bytes(self) -> int:
        """The buffers, and the most that the other values take at any one time."""
        changes: dict[int, int] = {}
        for each in self.lifetimes:
            if each.buffer is None:
                changes[each.first] = changes.get(each.first, 0) + each.symbol.spec.nbytes
                changes[each.last + 1] = changes.get(each.last + 1, 0) - each.symbol.spec.nbytes
        live = np.cumsum([0, *[changes[position] for position in sorted(changes)]])
        return int(live.max()) + sum(spec.nbytes for spec in self.buffers)
