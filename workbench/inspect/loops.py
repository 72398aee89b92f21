"""The loops of a tape as a reader sees them: Python's own, `foreach` and `while_loop`."""

import ast
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, history_of
from workbench.core.errors import GraphError
from workbench.core.laps import DeclaredLoop
from workbench.core.memory import budget
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.sites import Source
from workbench.core.tape import Tape, as_recorded, jupyter
from workbench.inspect.body import Body
from workbench.inspect.index import name_of
from workbench.inspect.iterations import FoundLoop, Iteration
from workbench.inspect.nodes import TapeNode, TapeView, gradient_on_host
from workbench.inspect.norms import norm_in_place
from workbench.inspect.on_device import fetched
from workbench.inspect.opened_loops import LoopingCall
from workbench.inspect.positions import PartOfLoop, Position
from workbench.inspect.through_time import CallGradients, LoopGradients, seeds_of_step, versions_on

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Weight = Array | TapeNode | str
# By default `truncation` follows gradients through about this many iterations in all.
_TRUNCATION_WORK = 20_000


@dataclass(frozen=True)
class Edge:
    """An input of the body position `target`: another position, or a node outside the loop."""

    source: Position | TapeNode
    target: Position
    carried: bool  # it comes from an earlier iteration
    uses: int


@dataclass(frozen=True)
class Shares:
    """Norms, by iteration, of a weight's `contributions` and their sum from the last one back."""

    weight: TapeNode
    norms: Value
    running_norms: Value


class Loop(PartOfLoop):
    """One run of a loop, as the tape stood when it was asked for. Holding it holds its tape."""

    def __init__(self, view: TapeView, found: FoundLoop, call: LoopingCall | None = None) -> None:
        self._bare_view, self._found, self._index = view, found, view.index
        self._call = call

    def __len__(self) -> int:
        return len(self._found.iterations)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and other._found is self._found

    def __hash__(self) -> int:
        return hash(self._found)

    def __repr__(self) -> str:
        return f"<Loop `{self.header}`, {len(self)} iterations{', inferred' * self.inferred}>"

    def _ipython_display_(self) -> None:
        jupyter().display(self)

    @property
    def tape(self) -> Tape:
        """For a loop inside a cached call, the tape of the opened call."""
        return self._view.tape

    @property
    def inferred(self) -> bool:
        """True if iterations are numbered by what they recorded, for want of a count."""
        return self._found.inferred

    @property
    def kind(self) -> str:
        """One of "for", "while", "foreach" and "while_loop"."""
        loop = self._found.level.loop
        if isinstance(loop, DeclaredLoop):
            return loop.kind
        return "while" if loop.slot is None else "for"

    @property
    def source(self) -> Source:
        level = self._found.level
        return Source.at(level.call.code, level.loop.offset)

    @property
    def header(self) -> str:
        """Such as "for x in xs"."""
        match getattr(self._found.level.loop, "syntax", None):
            case ast.While(test=test):
                return f"while {ast.unparse(test)}"
            case ast.For(target, items) | ast.comprehension(target, items):
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                return f"for {', '.join(map(ast.unparse, parts))} in {ast.unparse(items)}"
        return self.kind

    # Structure

    @property
    def loops(self) -> list["Loop"]:
        """The loops directly inside, over all iterations."""
        return [loop for number in range(len(self)) for loop in self.loops_in(number)]

    def loops_in(self, iteration: int) -> list["Loop"]:
        found = self._found.iterations[iteration]
        return loops_among(self._bare_view, found.loops, found.nodes, found, self._call)

    def nodes(self, iteration: int) -> list[TapeNode]:
        """The ops of one iteration, with those of its inner loops."""
        nodes = self._found.iterations[iteration].nodes
        return [self._view.wrap(node) for node in nodes if self._index.is_shown(node)]

    @cached_property
    def _body(self) -> Body:
        return Body(self._index, self._found)

    @cached_property
    def body(self) -> list[Position]:
        return [Position(self, *each) for each in enumerate(self._body.columns)]

    def position_of(self, node: TapeNode) -> Position | None:
        number = self._body.position_of.get(node._node)
        return None if number is None else self.body[number]

    def iteration_of(self, node: TapeNode) -> int | None:
        return self._body.iteration_of.get(node._node)

    @cached_property
    def edges(self) -> list[Edge]:
        body, wrap = self.body, self._view.wrap
        return [
            Edge(body[start] if isinstance(start, int) else wrap(start), body[end], carried, uses)
            for (start, end, carried), uses in self._body.edges.items()
        ]

    @property
    def carried(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.carried]

    @property
    def states(self) -> list[Position]:
        """The positions that later iterations read, running totals last."""
        sources = {edge.source for edge in self.carried}
        states = [position for position in self.body if position in sources]
        return sorted(states, key=lambda position: position.number in self._body.totals)

    @cached_property
    def weights(self) -> list[TapeNode]:
        """The variables that several iterations read, directly or through ops before the loop."""
        seen = dict.fromkeys(self._body.shared_inputs())
        unseen = list(seen)
        while unseen:
            for parent in unseen.pop().parents:
                if parent is not None and parent not in seen:
                    seen[parent] = None
                    unseen.append(parent)
        leaves = {each.variable or each: each for each in seen if type(each) is Leaf}
        return [self._view.wrap(leaf) for leaf in leaves.values()]

    # Values and gradients

    def __getitem__(self, name: str | Position) -> Position:
        """In each iteration, the last node with this name."""
        if isinstance(name, Position):
            return name
        if not isinstance(name, str):
            raise TypeError("Index a loop by name. For one iteration's ops, use loop.nodes(i).")
        body = self._body
        # One site has one name, unless a mark or a call with several results gives it another.
        names = [name_of(next(iter(column.values()))) for column in body.columns]
        nodes: dict[int, Node] = {}
        for node, number in body.position_of.items():
            own = hasattr(node, "name") or hasattr(body.columns[number].get(0), "name")
            if (name_of(node) if own or self._found.is_unpacked else names[number]) == name:
                nodes[body.iteration_of[node]] = node
        if not nodes:
            known = ", ".join(dict.fromkeys(filter(None, names))) or "no names"
            raise KeyError(f"No node in `{self.header}` is named {name!r}. It has: {known}.")
        return Position(self, body.position_of[nodes[max(nodes)]], nodes)

    def values(self, name: str | Position) -> Value:
        """Stacked over the iterations, with NaN for those in which the name was not computed."""
        return self._stacked(self[name], "value")

    def grads(self, name: str | Position) -> Value:
        """Like `values`, with zeros for the iterations that backward did not reach."""
        return self._stacked(self[name], "grad")

    def _stacked(self, position: Position, of: str) -> Value:
        nodes, arrays = position._nodes, position._arrays(of)
        if any(node.value is None for node in nodes.values()):
            raise GraphError(f"Some iterations are gone. {self.tape.notice}")
        if all(array is None for array in arrays) and not self.tape._log.heads:
            raise GraphError("There are no gradients yet. Call backward() first.")
        shapes = list(dict.fromkeys(node.shape for node in nodes.values()))
        if len(shapes) > 1:
            raise ValueError(
                f"The shape changes between iterations, from {shapes[0]} to {shapes[1]}, so they "
                "cannot be stacked. Read them one by one, with loop[name].at(i)."
            )
        dtype = np.result_type(*{node.dtype for node in nodes.values()})
        stacked = np.full((len(self), *shapes[0]), np.nan, dtype)
        arrays = fetched(arrays)
        for number in nodes:
            stacked[number] = 0 if arrays[number] is None else arrays[number]
        return stacked

    def _versions(self, weight: Weight) -> list[Node]:
        if isinstance(weight, str):
            view = self._call.outer if self._call and weight not in self.tape else self._view
            weight = view.tape[weight]
        weight = as_recorded(weight, self._bare_view.tape)
        node = weight._node if isinstance(weight, TapeNode) else history_of(weight)
        if node in self._body.iteration_of:
            raise ValueError("This is computed inside the loop. For its gradients, use loop.grads.")
        versions = versions_on(self._view, node)
        if not versions and self._call:
            versions = versions_on(self._call.outer, node)
        if not versions:
            raise KeyError("This array was not used on the loop's tape.")
        return versions

    def _wrap(self, weight: Node) -> TapeNode:
        view = self._call.outer if self._call and weight not in self._index.shown else self._view
        return view.wrap(weight)

    def weight_node(self, weight: Weight) -> TapeNode:
        return self._wrap(self._versions(weight)[-1])

    def _gradients(self, weights: list[list[Node]]) -> LoopGradients | CallGradients:
        seeds = seeds_of_step(self._view, next(reversed(self._body.position_of)))
        inside = partial(LoopGradients, self._index, self._found, seeds)
        if self._call is None:
            return inside(weights)
        outer, node = self._call.outer, self._call.node
        weights = [versions_on(outer, versions[-1]) or versions for versions in weights]
        return CallGradients(
            outer.index, seeds_of_step(outer, node), weights, node, self._call.inputs, inside
        )

    def _rows_for(self, weight: Node, count: int) -> Value:
        nbytes = count * weight.size * weight.dtype.itemsize
        if nbytes > budget.limit:
            raise MemoryError(
                f"{count:,} gradients of shape {weight.shape} take {nbytes:,} bytes, which is over "
                "the limit of wb.set_memory_limit. loop.shares() gives their norms."
            )
        return np.zeros((count, *weight.shape), weight.dtype)

    def contributions(self, weight: Weight) -> Value:
        """Each iteration's share of the weight's gradient, stacked.

        A share is all that the iteration's ops pass out of the loop and that reaches the weight.
        """
        versions = self._versions(weight)
        rows = self._rows_for(versions[0], len(self))

        def report(number: int, gradients: list[Value]) -> None:
            if gradients[0] is not None:
                rows[number] += gradient_on_host(gradients[0])

        self._gradients([versions]).by_iteration(report)
        return rows

    def shares(self, weights: Sequence[Weight] | None = None) -> list[Shares]:
        """The norms of `contributions` for several weights in one pass, by default all shared."""
        versions = [self._versions(each) for each in (self.weights if weights is None else weights)]
        norms, running = np.zeros((2, len(versions), len(self)))
        sums: list[Value] = [0.0] * len(versions)
        found: dict[tuple[int, int], tuple[Value, Value]] = {}

        def report(number: int, gradients: list[Value]) -> None:
            for which, gradient in enumerate(gradients):
                if gradient is not None:
                    sums[which] = sums[which] + gradient
                    found[which, number] = norm_in_place(gradient), norm_in_place(sums[which])

        if versions:
            self._gradients(versions).by_iteration(report)
        numbers = iter(fetched([each for pair in found.values() for each in pair]))
        for place in found:
            norms[place], running[place] = next(numbers), next(numbers)
        for number in reversed(range(len(self) - 1)):
            idle = norms[:, number] == 0
            running[idle, number] = running[idle, number + 1]
        wrapped = [self._wrap(each[-1]) for each in versions]
        return [Shares(*each) for each in zip(wrapped, norms, running, strict=True)]

    def truncation(self, weight: Weight, max_steps: int | None = None) -> Value:
        """Row k - 1 is the weight's gradient under backpropagation through time cut to k steps.

        Each gradient that enters the loop at iteration t, from a loss term, an output or the final
        state, is followed through iterations t, t - 1, ..., t - k + 1 and no further. Running
        totals are not cut, nor are paths outside the loop, so `len(loop)` steps give the whole
        gradient. By default there are that many rows, or fewer where that would take long.
        """
        if max_steps is not None and operator.index(max_steps) < 1:
            raise ValueError(f"Backward must go through at least 1 step, not {max_steps}.")
        versions = self._versions(weight)

        def steps(entries: int) -> int:
            return min(len(self), max_steps or max(1, _TRUNCATION_WORK // max(entries, 1)))

        by_age = self._gradients([versions]).by_age(self._body, steps)
        rows = self._rows_for(versions[0], len(by_age))
        for age, (gradient,) in enumerate(by_age):
            if gradient is not None:
                row = gradient_on_host(gradient)
                if devices.on_gpu(row) and not devices.on_gpu(rows):  # it was `left_in_place`
                    rows = devices.full(row, rows.shape, 0, rows.dtype)
                rows[age] = row
        return np.cumsum(rows, 0, out=None if devices.on_gpu(rows) else rows)[1:]

    def truncated(self, weight: Weight, steps: int) -> Value:
        """The weight's gradient if backward stops after `steps` steps. See `truncation`."""
        return self.truncation(weight, steps)[-1]

    def plot(self, name: str | None = None, weight: Weight | None = None) -> "Figure":
        """The four charts of `workbench.inspect.loop_charts` in one Matplotlib figure."""
        from workbench.inspect.loop_charts import overview

        return overview(self, name, weight)


def loops_among(
    view: TapeView,
    found: list[FoundLoop],
    nodes: list[Node],
    around: Iteration | None,
    call: LoopingCall | None = None,
) -> list[Loop]:
    """`found`, and the loops in the cached calls among `nodes` that are directly in `around`."""
    starts = [
        (
            next(each.nodes[0].order for each in loop.iterations if each.nodes),
            Loop(view, loop, call),
        )
        for loop in found
    ]
    innermost = view.index.loop_tree.innermost
    for node in nodes:
        if getattr(node.op, "has_loops", False) and innermost.get(node) is around and node.args:
            inner = LoopingCall(view, node)
            index = inner.view.index
            loops = loops_among(inner.view, index.loop_tree.loops, index.recorded, None, inner)
            starts += [(node.order, loop) for loop in loops]
    return [loop for _start, loop in sorted(starts, key=lambda each: each[0])]
