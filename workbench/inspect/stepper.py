"""Backward under the reader's control, one op at a time."""

import bisect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core import devices
from workbench.core.array import Array, history_of
from workbench.core.backward import pair_heads, seed_for
from workbench.core.engine import BackwardPass
from workbench.core.errors import GraphError
from workbench.core.indexing import add_into
from workbench.core.memory import budget
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.shares import Scattered
from workbench.core.tape import Tape, as_recorded, jupyter
from workbench.inspect.nodes import TapeNode, TapeView, gradient_on_host

Target = Array | TapeNode | str
Delivery = tuple[Node, Any, Value]  # target, share, and the target's sum after it


class Flow:
    """One share of a gradient, on its way to `target`."""

    def __init__(self, walk: "_Walk", target: TapeNode, position: int, number: int) -> None:
        self.target = target
        self._walk, self._position, self._number = walk, position, number

    @property
    def contribution(self) -> Value:
        target, share, _total = self._walk.deliveries(self._position)[self._number]
        if isinstance(share, Scattered):
            dense = devices.full(share.g, target.shape, 0, target.dtype)
            add_into(dense, share.index, share.g)
            share = dense
        return gradient_on_host(share)

    @property
    def total(self) -> Value:
        """The target's gradient so far, this share included."""
        return gradient_on_host(self._walk.deliveries(self._position)[self._number][2])


@dataclass(frozen=True)
class BackwardStep:
    node: TapeNode
    flows: list[Flow]


class _Walk:
    """The engine, run a step at a time. Position 0 is the seeding of the heads.

    Recent steps' arrays are remembered. Older ones are computed again if they are asked for, so
    stepping through a long tape takes no more memory than a short one.
    """

    def __init__(self, view: TapeView, seeds: list[tuple[Node, Value]]) -> None:
        self._view, self._seeds = view, seeds
        self._remembered: OrderedDict[int, list[Delivery]] = OrderedDict()
        self._nbytes = 0
        self._restart()

    def _restart(self) -> None:
        # The observer must not refer to `self`: that cycle would keep the tape after we are gone.
        arrived: list[Delivery] = []
        self._arrived = arrived
        self._engine = BackwardPass(self._seeds, observer=lambda *each: arrived.append(each))
        self.position = 0
        self._remember()

    def upcoming(self) -> Node | None:
        return self._engine.queue[0][1] if self._engine.queue else None

    def advance(self) -> None:
        """Apply the rule of the next shown node, and of the hidden ones behind it."""
        is_shown = self._view.index.is_shown
        try:
            self._engine.run(1)
            while (node := self.upcoming()) and not is_shown(node):
                self._engine.run(1)
        except BaseException:
            self._restart()  # the engine stopped halfway through a node
            raise
        self._engine.kept.clear()
        self.position += 1
        self._remember()

    def _remember(self) -> None:
        is_shown = self._view.index.is_shown
        deliveries = [each for each in self._arrived if is_shown(each[0])]
        self._arrived.clear()
        self._nbytes += _size(deliveries) - _size(self._remembered.pop(self.position, []))
        self._remembered[self.position] = deliveries
        while self._nbytes > min(budget.limit // 8, 1 << 28) and len(self._remembered) > 1:
            self._nbytes -= _size(self._remembered.popitem(last=False)[1])

    def go_to(self, position: int) -> None:
        if position < self.position:
            self._restart()
        while self.position < position:
            self.advance()

    def deliveries(self, position: int) -> list[Delivery]:
        if position not in self._remembered:
            self.go_to(position)
        return self._remembered[position]


def _size(deliveries: list[Delivery]) -> int:
    shares = (share.g if isinstance(share, Scattered) else share for _, share, _ in deliveries)
    return 2 * sum(getattr(share, "nbytes", 0) for share in shares)


class Stepper:
    """Walks the backward pass from `head`, which must be on a held tape. `.grad` is left alone."""

    def __init__(
        self, head: Array | TapeNode | Sequence[Array | TapeNode], head_grad: Any = None
    ) -> None:
        pairs: list[tuple[Any, Any]] = pair_heads(head, head_grad)  # type: ignore[arg-type]
        pairs = [(as_recorded(each), grad) for each, grad in pairs]
        if not pairs:
            raise GraphError("There is nothing to step through: no op has been recorded.")
        first = pairs[0][0]
        self.tape: Tape = first._view.tape if isinstance(first, TapeNode) else Tape.of(first)
        self._view = TapeView(self.tape)
        seeds = [seed for each in pairs for seed in self._seeds_for(*each)]
        self.heads = [self._view.wrap(node) for node in dict(seeds)]
        self.history: list[BackwardStep] = []  # every step computed so far, undone ones too
        self.position = 0  # how many steps have been taken
        self._walk = _Walk(self._view, seeds)
        self._flows_into: dict[Node, list[Flow]] = {}
        self._note_flows(0)
        self._beyond_history = self._walk.upcoming()

    def _seeds_for(self, head: Array | TapeNode, head_grad: Any) -> list[tuple[Node, Value]]:
        if not isinstance(head, TapeNode):
            return [(history_of(head), seed_for(head, head_grad))]
        latest = [each for each in self.tape._log.heads if each[0] is head._node]
        if latest and head_grad is None:
            return latest
        if head.released:
            raise GraphError(f"This node cannot be stepped through. {self.tape.notice}")
        return [(head._node, seed_for(Array.wrap(head.value), head_grad))]

    def _note_flows(self, position: int) -> list[Flow]:
        flows = []
        for number, (target, _share, _total) in enumerate(self._walk.deliveries(position)):
            flows.append(Flow(self._walk, self._view.wrap(target), position, number))
            self._flows_into.setdefault(target, []).append(flows[-1])
        return flows

    @property
    def node(self) -> TapeNode | None:
        """The op whose rule the next step applies. Its own gradient is complete."""
        if self.position < len(self.history):
            return self.history[self.position].node
        return self._view.wrap(self._beyond_history) if self._beyond_history else None

    @property
    def done(self) -> bool:
        return self.node is None

    def step(self) -> TapeNode | None:
        """Pass the gradient of `node` to its inputs, and return that node. None when done."""
        node = self.node
        if node is None:
            return None
        if self.position == len(self.history):
            self._walk.go_to(self.position + 1)
            self.history.append(BackwardStep(node, self._note_flows(self.position + 1)))
            self._beyond_history = self._walk.upcoming()
        self.position += 1
        return node

    def back(self) -> TapeNode | None:
        """Undo the latest step, and return its node. None at the start."""
        if self.position == 0:
            return None
        self.position -= 1
        return self.node

    def step_iteration(self) -> TapeNode | None:
        """Step through the rest of the iteration that `node` is in, and return its last node.

        That is the innermost loop's iteration. Outside a loop, it steps up to the next loop.
        """
        passed, start = None, self.node
        while start and self.node and self._together(start, self.node):
            passed = self.step()
        return passed

    def back_iteration(self) -> TapeNode | None:
        """Undo steps up to where `step_iteration` would have begun, and return `node`."""
        start = self.back()
        while (
            start and self.position and self._together(start, self.history[self.position - 1].node)
        ):
            self.back()
        return start and self.node

    def _together(self, first: TapeNode, second: TapeNode) -> bool:
        innermost = self._view.index.loop_tree.innermost
        return innermost.get(first._node) is innermost.get(second._node)

    def seek(self, position: int) -> None:
        self.position = max(0, min(position, len(self.history)))
        while self.position < position and self.step():
            pass

    def reset(self) -> None:
        self.seek(0)

    def run(self, until: Target | Callable[[TapeNode], bool] | None = None) -> None:
        """Step to the end, or until `node` is the given one, whose gradient is then complete.

        `until` is an array, a node, a name, or a function that says True of the node to stop at.
        """
        if until is None or callable(until):
            reached = until or (lambda _node: False)
        else:
            nodes = set(self._nodes_of(until))
            reached = lambda node: node._node in nodes  # noqa: E731
        while (node := self.node) and not reached(node):
            self.step()

    def _nodes_of(self, x: Target) -> list[Node]:
        x = self.tape[x] if isinstance(x, str) else as_recorded(x, self.tape)
        if isinstance(x, TapeNode):
            return [x._node]
        if isinstance(x, Array) and x._variable is not None:  # every version of it
            return [n for n in self._flows_into if type(n) is Leaf and n.variable is x._variable]
        return [history_of(x)]

    def grad(self, x: Target) -> Value:
        """The gradient that has reached `x` so far, or None."""
        totals = []
        for node in self._nodes_of(x):
            flows = self._flows_into.get(node, [])
            if count := bisect.bisect(flows, self.position, key=lambda flow: flow._position):
                totals.append(flows[count - 1].total)
        return sum(totals[1:], totals[0]) if totals else None

    def __repr__(self) -> str:
        return (
            f"<Stepper after {self.position} steps, {'done' if self.done else f'at {self.node}'}>"
        )

    def _ipython_display_(self) -> None:
        jupyter().display(self)
