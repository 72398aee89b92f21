"""The one backward engine. It serves `backward`, `gradients`, the transforms and the Stepper."""

from collections.abc import Callable, Collection
from heapq import heappop, heappush
from typing import Any

import numpy as np

from workbench.core.array import Array, raw
from workbench.core.dispatch import Outputs, wrap_outputs
from workbench.core.errors import GraphError
from workbench.core.indexing import IN_PLACE
from workbench.core.memory import MARKED
from workbench.core.modes import active_traces, attached_hooks, state
from workbench.core.node import Leaf, Node
from workbench.core.op import Kind, Op, Value
from workbench.core.presence import Doubts, presence_of
from workbench.core.shadows import EXITS, note_exit
from workbench.core.shares import OutputShare, Passed, Scattered, Selected
from workbench.core.sums import GradientSum, fit, fit_mask, keep, needs_mask, spread
from workbench.core.trees import leaves
from workbench.core.variables import Step

_MAKE_MASKS: dict[type, str] = {Selected: "mask", Scattered: "index", Passed: "cleared"}
_DENSE = frozenset({np.ndarray, np.float32, np.float64})
# From this many entries a gradient with several shares gets a buffer, and is added up in place.
_IN_PLACE_FROM = 2048


class BackwardPass:
    """Carries gradients from some heads to the leaves, newest node first.

    A node is always newer than its parents, so by the time it is reached every consumer has
    delivered its share. No sorting and no recursion is needed, only a heap.
    """

    def __init__(
        self,
        seeds: list[tuple[Node, Value]],
        *,
        oldest: int = 0,
        wanted: Collection[Node] = (),
        free: bool = False,
        tracked: bool = False,
        observer: Callable[[Node, Any, Value], None] | None = None,
        doubts_seeds: bool = False,
    ) -> None:
        self.oldest = oldest  # nodes before this cannot lead to anything that is wanted
        self.wanted = wanted  # inner nodes whose gradient is asked for
        self.free = free  # free each node once it is passed, unless a tape holds it
        self.tracked = tracked  # run the rules on `wb.Array`s, so that they are recorded in turn
        self.observer = observer  # is told (target, share, sum so far) at each delivery

        self.pending: dict[Node, Any] = {}  # gradients so far; in the end, those of the leaves
        self.queue: list[tuple[int, Node]] = []
        self.kept: dict[Node, Value] = {}  # final gradients of held, marked and wanted nodes
        self._seeds = seeds
        self._check_from = Step.latest_end
        self._doubts = Doubts()
        for head, seed in seeds:
            if doubts_seeds:
                self._doubts.note(head, presence_of(seed), head not in self.pending)
            if type(seed) in _DENSE and head not in self.pending and not (tracked or observer):
                self._enqueue(head, seed)
            else:
                self._route(head, seed, None, None)

    def run(self, limit: int = -1) -> None:
        """Apply the rules of `limit` nodes, or of all."""
        trace = state.trace if active_traces else None
        try:
            self._run(limit)
        finally:
            if trace:
                trace.end_backward(self.kept)
        if not self.queue:
            for node in self.pending:
                if node.args is None:
                    raise _freed(node)

    # An infinite or NaN gradient is an answer, and one in an unselected branch is discarded.
    @np.errstate(all="ignore")
    def _run(self, limit: int) -> None:
        pending, queue, kept, oldest, free = (
            self.pending, self.queue, self.kept, self.oldest, self.free,
        )  # fmt: skip
        check_from, doubts = self._check_from, self._doubts
        watched = active_traces or attached_hooks
        simple = limit < 0 and not (self.tracked or self.observer or self.wanted or watched)
        following = None  # the node made just before this one must come next, and skips the queue
        while following is not None or (queue and limit):
            limit -= 1
            if following is None:
                node = heappop(queue)[1]
            else:
                node, following = following, None
            order = node.order
            if order < check_from:
                check_from = self._check_from = -1
                self._check_steps(node)
            g = pending.pop(node)
            if type(g) is GradientSum and g.mask is None and node.op not in IN_PLACE:
                g = g.value
            args = node.args
            if args is None:
                raise _freed(node)
            rules = node.op.rules

            if simple and type(g) in _DENSE and not doubts and (rules or not node.op.may_skip):
                # The common case, which is `_visit` with nothing to decide.
                if node.holder is not None:
                    kept[node] = g
                count, position = len(args), -1
                if not rules:
                    count, shares = 0, _joint_shares(node, g, args, oldest)
                for parent in node.parents:
                    position += 1
                    if parent is None or parent.order < oldest:
                        continue
                    if count == 2:  # Python runs calls without `*` much faster
                        share = rules[position](g, node.value, args[0], args[1])
                    elif count == 1:
                        share = rules[0](g, node.value, args[0])
                    else:
                        share = rules[position](g, node.value, *args) if count else shares[position]
                    if type(share) not in _DENSE:
                        self._route(parent, share, None, g)
                        continue
                    if share.shape != parent.shape or share.dtype is not parent.dtype:
                        share = fit(share, parent)
                    if parent not in pending:
                        pending[parent] = share
                        if not parent.parents:
                            pass
                        elif parent.order == order - 1:
                            following = parent
                        else:
                            heappush(queue, (-parent.order, parent))
                    elif type(earlier := pending[parent]) in _DENSE and share.size < _IN_PLACE_FROM:
                        pending[parent] = earlier + share
                    else:
                        self._sum_for(parent).add(share, None)
            else:
                self._visit(node, g, args)

            if free and (node.holder is None or node.holder is MARKED):
                node.args = node.value = None
                node.parents = ()

    def _visit(self, node: Node, total: Any, args: tuple[Any, ...]) -> None:
        """Apply one node's rules, and send the shares to its parents."""
        op, out = node.op, node.value
        if active_traces and state.trace is not None:
            state.trace.blame(node)
        g, mask = total, None
        if type(total) is GradientSum:
            g, mask = total.value, total.mask
            # Writes are passed over, since they must cost no more than the entries they touch.
            if (
                type(mask) is np.ndarray
                and op not in IN_PLACE
                and np.count_nonzero(mask) == mask.size
            ):
                mask = None
        if type(total) is not dict and (node.holder is not None or node in self.wanted):
            self.kept[node] = total.frozen() if type(total) is GradientSum and op in IN_PLACE else g

        parents, presence = node.parents, self._doubts.pop(node, None)
        wanted = [parent is not None and parent.order >= self.oldest for parent in parents]
        if not any(wanted):
            return
        if self.tracked:
            out, args = _with_history(node, args)
        if op.kind is Kind.SUBGRAPH and mask is not None:
            g, mask = Selected(mask, g), None
        shares = shares_of(node, g, out, args, wanted)

        masks: list[Any] = [mask] * len(parents)
        if mask is not None:
            if op.kind is Kind.MOVEMENT:
                masks = shares_of(node, mask, None, node.args or (), wanted)
            elif op.kind is Kind.REDUCTION:
                masks = [spread(mask, args[0].shape, *args[1:3])]
        watched = (active_traces or attached_hooks) and state.trace is None
        if watched and (monitor := state.monitor or getattr(node, "watch", None)):
            monitor.backward(node, g, shares, masks)
        for position, parent in enumerate(parents):
            share, share_mask = shares[position], masks[position]
            if parent is not None and share is not None and wanted[position]:
                if presence is not None or op.may_skip or self._doubts:
                    share_mask = self._pass_on_doubt(op, parent, share, share_mask, presence)
                if share_mask is not None and not op.linear and type(share) is not Selected:
                    share = keep(share, share_mask)
                self._route(parent, share, share_mask, total)

    def _pass_on_doubt(self, op: Op, parent: Node, share: Any, mask: Any, presence: Value) -> Any:
        """Returns the share's mask, which the flag provides where the op has ended one."""
        flag = presence_of(share) if op.may_skip and parent.parents else None
        if presence is not None:
            flag = presence if flag is None else flag & presence
            values = share.g if type(share) is Selected else share
            if op.kind in (Kind.OTHER, Kind.SUBGRAPH) and hasattr(values, "shape"):
                mask = np.broadcast_to(presence, values.shape)
        self._doubts.note(parent, flag, parent not in self.pending)
        return mask

    def _route(self, parent: Node, share: Any, mask: Any, total: Any) -> None:
        """Deliver any kind of share. `total` is the gradient that it was computed from."""
        kind = type(share)
        if kind is np.ndarray:
            self._deliver(parent, share, mask)
            return
        if self.tracked and kind in _MAKE_MASKS and (mask is not None or needs_mask(parent)):
            # Masks are combined unrecorded, so a replay must not change what they are made of.
            for each in leaves(getattr(share, _MAKE_MASKS[kind])):
                note_exit(EXITS["call"], each)
        if kind is Scattered:
            self._sum_for(parent).scatter(parent, share.index, share.g, getattr(mask, "g", None))
        elif kind is Selected:
            selected = raw(share.mask)
            if mask is not None:
                selected = selected & (mask.g if type(mask) is Selected else mask)
            self._deliver(parent, keep(share.g, selected), selected)
            return
        elif kind is Passed:
            total = total if type(total) is GradientSum else GradientSum(total)
            if share.cleared is not Passed.NOTHING:
                total.clear(share.cleared)
            share = total.frozen() if self.observer else None
            earlier = self._sum_for(parent)
            if earlier.value is not None:
                total.add(earlier.value, earlier.mask)
            if not parent.op.carries_mask:
                total.mask = None
            self.pending[parent] = total
        elif kind is OutputShare:
            if parent not in self.pending:
                self._enqueue(parent, {})
            outputs, g = self.pending[parent], share.g
            earlier = outputs.get(share.index)
            if earlier is not None or parent.op.kind is not Kind.SUBGRAPH:
                g = _unmasked(g)
            outputs[share.index] = g if earlier is None else _unmasked(earlier) + g
            return
        elif share is not None:
            self._deliver(parent, share, mask)
            return
        if self.observer:
            self.observer(parent, share, self.pending[parent].frozen())

    def _deliver(self, parent: Node, share: Value, mask: Value) -> None:
        if type(share) is complex:  # what `1j * g` is for a np.float64
            share = np.complex128(share)
        if self.tracked and not isinstance(share, Array):
            share = Array.wrap(share)
        if mask is not None:
            mask = fit_mask(mask, share.shape, parent.shape) if needs_mask(parent) else None
        if share.shape != parent.shape or share.dtype is not parent.dtype:
            share = fit(share, parent)
        if mask is None and parent not in self.pending and not self.observer:
            self._enqueue(parent, share)
            return
        total = self._sum_for(parent)
        total.add(share, mask)
        if self.observer:
            self.observer(parent, share, total.frozen())

    def _enqueue(self, node: Node, total: Any) -> None:
        self.pending[node] = total
        if node.parents:
            heappush(self.queue, (-node.order, node))

    def _sum_for(self, node: Node) -> GradientSum:
        total = self.pending.get(node)
        if total is None:
            total = GradientSum()
            self._enqueue(node, total)
        elif type(total) is not GradientSum:
            total = self.pending[node] = GradientSum(total)
        return total

    def leaf_gradients(self) -> dict[Node, Value]:
        gradients = self.pending.copy()
        for leaf, total in gradients.items():
            if type(total) is GradientSum:
                gradients[leaf] = total.value
        return gradients

    def _check_steps(self, first: Node) -> None:
        """Refuse to go back into a training step whose variables have since been updated."""
        newest = max(head.order for head, _seed in self._seeds)
        consumers: dict[Node, Node | None] = dict.fromkeys([first, *self.pending])
        unseen = list(consumers)
        while unseen:
            node = unseen.pop()
            ended_at = node.step.ended_at if type(node) is Leaf and node.step else None
            if ended_at is not None and ended_at < newest:
                while (consumer := consumers[node]) and consumer.order < ended_at:
                    node = consumer
                raise GraphError(
                    f"Backward reached into an earlier training step through {node.describe()}. "
                    "The variables have been updated since that was computed. Call .detach() on "
                    "an array that you carry from step to step, as in `h = h.detach()`."
                )
            for parent in node.parents:
                if parent is not None and parent.order >= self.oldest and parent not in consumers:
                    consumers[parent] = node
                    unseen.append(parent)


def _joint_shares(node: Node, g: Value, args: tuple[Any, ...], oldest: int) -> Any:
    wanted = []
    for parent in node.parents:
        wanted.append(parent is not None and parent.order >= oldest)
    if True not in wanted:
        return ()
    joint: Any = node.op.joint
    if len(args) == len(wanted) + 1:  # Python runs calls without `*` much faster
        return joint(g, node.value, args[:-1], wanted, args[-1])
    return shares_of(node, g, node.value, args, wanted)


def _unmasked(g: Any) -> Value:
    return g.g if type(g) is Selected else g


def shares_of(node: Node, g: Any, out: Value, args: tuple[Any, ...], wanted: list[bool]) -> Any:
    op, count = node.op, len(wanted)
    if op.joint:
        return op.joint(g, out, args[:count], wanted, *args[count:])
    shares = []
    for position, rule in enumerate(op.rules):
        shares.append(rule(g, out, *args) if wanted[position] else None)
    return shares


def _with_history(node: Node, args: tuple[Any, ...]) -> tuple[Value, tuple[Any, ...]]:
    """A node's result and operands as tracked arrays, so that a rule can be differentiated."""
    operands = [
        Array.wrap(value, parent) if hasattr(value, "nbytes") else value
        for value, parent in zip(args, node.parents, strict=False)
    ]
    out = None
    if node.op.reads_result:
        several = type(node.value) is Outputs
        out = wrap_outputs(node.value, node) if several else Array.wrap(node.value, node)
    return out, (*operands, *args[len(operands) :])


def _freed(node: Node) -> GraphError:
    return GraphError(
        f"The graph behind {node.describe()} was freed by an earlier backward. To go through it "
        "again, hold the tape (`with wb.record() as tape:`, within the memory limit) or pass "
        "retain_graph=True. If the array is carried over from an earlier training step, call "
        ".detach() on it."
    )
