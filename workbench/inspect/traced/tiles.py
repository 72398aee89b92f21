"""Turns the nodes of a graph into cards, frames and links, ready to be laid out.

A card names its operands, so an input needs an arrow only to its first use.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from workbench.graph.ir import Graph, GraphNode, Spec, Symbol
from workbench.inspect.folding import Card, Frame, Link
from workbench.inspect.labels import printable
from workbench.inspect.traced.names import Names, counted


@dataclass(frozen=True)
class Tile:
    """What one card says. With no `node`, it is an input."""

    key: int
    name: str
    operands: str
    spec: Spec
    role: str  # Such as "result".
    node: GraphNode | None = None
    is_open: bool = False
    reads: tuple[int, ...] = ()  # The keys of its operands' cards, however far away they are.

    @property
    def heading(self) -> tuple[str, str]:
        return self.name, f" = {printable(self.node.op)}" if self.node else ""


class Tiling:
    """`opened` has the ids of the nodes whose bodies are drawn; None opens them all."""

    def __init__(
        self, names: Names, opened: Container[int] | None = None, body_room: float = float("inf")
    ) -> None:
        self.tiles: dict[Card, Tile] = {}
        self.regions: set[Frame] = set()
        self.body_ops_left_out = 0
        self._names, self._opened, self._body_room = names, opened, body_room
        self.links: list[Link] = []
        self.later_uses: list[Link] = []  # Of inputs.
        self._frame_count = 0

    def add(
        self,
        graph: Graph,
        nodes: Sequence[GraphNode],
        result_count: int | None = None,
        frames: tuple[Frame, ...] = (),
    ) -> None:
        """Add some of a graph's nodes. Outputs past `result_count` are saved for backward."""
        roles = dict.fromkeys(graph.outputs, "saved for backward")
        roles.update(dict.fromkeys(graph.outputs[:result_count], "result"))
        inputs = set(graph.inputs)
        captured = set(graph.inputs[len(graph.inputs) - len(graph.captured) :])
        region_of = self._region_frames(graph)
        homes: dict[Symbol, Card] = {}

        def add_input(symbol: Symbol) -> None:
            if symbol in inputs and symbol not in homes:
                key, name = self._names.key_of_input(symbol), self._names(symbol)
                kind = "captured" if symbol in captured else "input"
                homes[symbol] = Card("leaf", [], frames)
                self.tiles[homes[symbol]] = Tile(
                    key, name, kind, symbol.spec, roles.get(symbol, "")
                )

        for node in nodes:
            seen = {homes[symbol] for symbol in node.inputs if symbol in inputs and symbol in homes}
            for symbol in node.inputs:
                add_input(symbol)
            sources = list(dict.fromkeys(homes[each] for each in node.inputs if each in homes))
            is_open = bool(node.bodies) and (self._opened is None or node.id in self._opened)
            card = Card("op", [], frames + region_of.get(node.id, ()))
            self.tiles[card] = self._tile(node, roles, is_open, sources)
            for source in sources:
                (self.later_uses if source in seen else self.links).append(Link(source, card))
            homes.update(dict.fromkeys(node.outputs, card))
            for body in node.bodies if is_open else ():
                self._add_body(body, frames)
        if not frames and len(nodes) == len(graph.nodes):
            for symbol in graph.outputs:  # An input may be handed straight back.
                add_input(symbol)

    def new_frame(self, title: str) -> Frame:
        self._frame_count += 1
        return Frame(self._frame_count, printable(title))

    def _tile(
        self, node: GraphNode, roles: dict[Symbol, str], is_open: bool, sources: list[Card]
    ) -> Tile:
        spec = node.outputs[0].spec if node.outputs else Spec()
        role = next((roles[symbol] for symbol in node.outputs if symbol in roles), "")
        name, operands = self._names.results(node), self._names.operands(node)
        reads = tuple(self.tiles[card].key for card in sources)
        return Tile(node.id, name, operands, spec, role, node, is_open, reads)

    def _region_frames(self, graph: Graph) -> dict[int, tuple[Frame, ...]]:
        frames: dict[int, tuple[Frame, ...]] = {}
        for region in graph.regions:
            frame = self.new_frame(f"fused · {counted(len(region), 'op')}")
            self.regions.add(frame)
            frames.update({node.id: (frame,) for node in region})
        return frames

    def _add_body(self, body: Graph, frames: tuple[Frame, ...]) -> None:
        count = int(min(len(body.nodes), self._body_room))
        self._body_room -= count
        self.body_ops_left_out += len(body.nodes) - count
        self.add(body, body.nodes[:count], None, (*frames, self.new_frame(body.name)))
