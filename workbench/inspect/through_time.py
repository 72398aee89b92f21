"""Backward through a loop, taken apart: by the iteration that a gradient leaves from, and by how
many iterations it has crossed.
"""

import bisect
from collections.abc import Callable, Collection
from typing import Any

from workbench.core.backward import Seeds
from workbench.core.engine import BackwardPass
from workbench.core.errors import GraphError
from workbench.core.indexing import IN_PLACE
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.versions import restored
from workbench.inspect.body import Body
from workbench.inspect.index import Index
from workbench.inspect.iterations import FoundLoop
from workbench.inspect.nodes import TapeView

# Given the node whose rule made a share and the node that it is for, the pass that should get it.
Switch = Callable[[Node | None, Node], "_Pass | None"]


class _Pass(BackwardPass):
    """A backward pass that may hand any share to another, or drop it."""

    def __init__(self, seeds: Seeds, switch: Switch, wanted: Collection[Node]) -> None:
        self.switch: Switch | None = None
        self._source: Node | None = None
        # With something wanted, the engine sends every share through `_route`.
        super().__init__(seeds, wanted=wanted)
        self.switch = switch

    def _visit(self, node: Node, total: Any, args: tuple[Any, ...]) -> None:
        self._source = node
        super()._visit(node, total, args)
        if node not in self.wanted:
            self.kept.pop(node, None)

    def _check_steps(self, first: Node) -> None:
        if self._seeds:  # a pass with none only carries on from one that has been checked
            super()._check_steps(first)

    def _route(self, parent: Node, share: Any, mask: Any, total: Any) -> None:
        receiver = self.switch(self._source, parent) if self.switch else self
        if receiver is not None:
            BackwardPass._route(receiver, parent, share, mask, total)


class _WeightGradients:
    """Passes that end at some weights. Each weight is a list of nodes: its versions."""

    def __init__(self, index: Index, seeds: Seeds, weights: list[list[Node]]) -> None:
        self._seeds, self._weights = seeds, weights
        self._wanted = {node for versions in weights for node in versions}
        self._useful = set(self._wanted)  # the nodes that depend on a weight
        for node in index.recorded:
            if not self._useful.isdisjoint(node.parents):
                self._useful.add(node)

    def _new_pass(self, switch: Switch | None = None, seeds: Seeds | None = None) -> _Pass:
        """`switch` names the pass that gets a share, and None leaves the share in this one."""
        useful = self._useful
        made = _Pass(
            seeds or [],
            lambda source, target: (
                ((switch and switch(source, target)) or made) if target in useful else None
            ),
            self._wanted,
        )
        return made

    def _finish(self, engine: _Pass) -> list[Value]:
        """Each weight's gradient, or None."""
        try:
            engine.run()
        finally:
            engine.switch = None  # it refers to the pass
        found = {**engine.kept, **engine.leaf_gradients()}
        gradients = []
        for versions in self._weights:
            parts = [restored(found[node]) for node in versions if node in found]
            gradients.append(sum(parts[1:], parts[0]) if parts else None)
        return gradients


class LoopGradients(_WeightGradients):
    """Splits the gradients of some weights."""

    def __init__(
        self, index: Index, loop: FoundLoop, seeds: Seeds, weights: list[list[Node]]
    ) -> None:
        super().__init__(index, seeds, weights)
        filled = [each for each in loop.iterations if each.nodes]
        self._numbers = [each.number for each in filled]
        self._ends = [each.nodes[-1].order for each in filled]
        self._start = filled[0].nodes[0].order

    def _iteration(self, node: Node | None) -> int | None:
        """Whatever ran between the loop's first and last op counts as part of it."""
        if node is None or not self._start <= node.order <= self._ends[-1] or type(node) is Leaf:
            return None
        return self._numbers[bisect.bisect_left(self._ends, node.order)]

    def by_iteration(self, report: Callable[[int, list[Value]], None]) -> None:
        """Report, last iteration first, what each passes out of the loop to each weight."""
        leaving: dict[int, _Pass] = {}

        def flush() -> None:
            while leaving:
                number, engine = leaving.popitem()
                report(number, self._finish(engine))

        def switch(source: Node | None, target: Node) -> _Pass | None:
            if self._iteration(target) is not None:
                return None
            number = self._iteration(source)
            if number is None:
                return None
            if number not in leaving:
                flush()
                leaving[number] = self._new_pass()
            return leaving[number]

        self._finish(self._new_pass(switch, self._seeds))
        flush()

    def by_age(self, body: Body, steps: Callable[[int], int]) -> list[list[Value]]:
        """Entry 0 has what reaches the weights past the loop's state, and entry k what leaves the
        loop in the k-th iteration that it passes. `steps` says how many to follow, given the
        number of iterations at which a gradient enters.
        """
        entering: dict[int, _Pass] = {}

        def collects(node: Node) -> bool:
            return node.op in IN_PLACE or body.position_of.get(node) in body.final_totals

        def enter(_source: Node | None, target: Node) -> _Pass | None:
            number = self._iteration(target)
            if number is None or collects(target):
                return None
            if number not in entering:
                entering[number] = self._new_pass(
                    lambda source, onward: age(number, source, onward)
                )
            return entering[number]

        def age(origin: int, source: Node | None, target: Node) -> _Pass | None:
            number = self._iteration(target)
            if number is not None:
                return None if origin - number < limit else beyond
            return leaving[origin - (self._iteration(source) or 0)]

        direct = self._new_pass(enter)
        for head, seed in self._seeds:
            direct._route(head, seed, None, None)
        found = [self._finish(direct)]
        limit = steps(len(entering))
        leaving = [self._new_pass() for _ in range(limit)]
        while entering:
            beyond = self._new_pass()  # gets the shares that are cut off, and is never run
            self._finish(entering.popitem()[1])
            beyond.switch = None
        return found + [self._finish(engine) for engine in leaving]


class CallGradients(_WeightGradients):
    """`LoopGradients` for a loop in a cached call: they go on from its inputs to the weights.

    `inside` splits the gradients of nodes on the call's own tape, and `inputs` has the leaf there
    for each parent of `call`. A weight that is itself on that tape goes no further.
    """

    def __init__(
        self,
        index: Index,
        seeds: Seeds,
        weights: list[list[Node]],
        call: Node,
        inputs: list[Node | None],
        inside: Callable[[list[list[Node]]], LoopGradients],
    ) -> None:
        super().__init__(index, seeds, weights)
        self._call = call
        pairs = zip(call.parents, inputs, strict=True)
        self._exits = {leaf: parent for parent, leaf in pairs if leaf and parent in self._useful}
        self._inside = inside([*weights, *([leaf] for leaf in self._exits)])

    def _onward(self, gradients: list[Value], seeds: Seeds | None = None) -> list[Value]:
        """With `seeds`, what goes around the call is added."""
        count, unused = len(self._weights), self._new_pass()
        engine = self._new_pass(lambda source, _: unused if source is self._call else None, seeds)
        for parent, gradient in zip(self._exits.values(), gradients[count:], strict=True):
            if parent is not None and gradient is not None:
                engine._route(parent, gradient, None, None)
        outside, unused.switch = self._finish(engine), None
        return [a if b is None else b for a, b in zip(gradients, outside, strict=False)]

    def by_iteration(self, report: Callable[[int, list[Value]], None]) -> None:
        self._inside.by_iteration(lambda number, found: report(number, self._onward(found)))

    def by_age(self, body: Body, steps: Callable[[int], int]) -> list[list[Value]]:
        direct, *by_age = self._inside.by_age(body, steps)
        return [self._onward(direct, self._seeds), *map(self._onward, by_age)]


def versions_on(view: TapeView, node: Node) -> list[Node]:
    """A variable has a leaf for each value that it took."""
    variable = node.variable if type(node) is Leaf else None
    shown = view.index.shown
    if variable is None:
        return [node] * (node in shown)
    return [each for each in shown if type(each) is Leaf and each.variable is variable]


def seeds_of_step(view: TapeView, member: Node) -> Seeds:
    """Where backward began: the latest, or that of the training step that has `member`."""
    index, heads = view.index, view.tape._log.heads
    if len(index.steps) > 1:
        step = next(step for step in index.steps if step[-1].order >= member.order)
        if not any(head in step for head, _seed in heads):
            reached = [n for n in step if n.parents and getattr(n, "grad", None) is not None]
            read = {each for node in reached for each in index.shown_inputs(node)[0]}
            heads = [(node, restored(node.grad)) for node in reached if node not in read]
    if not heads:
        raise GraphError(view.tape.notice or "There are no gradients yet. Call backward() first.")
    return heads
