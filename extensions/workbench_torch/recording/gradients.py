"""Listening to Torch's backward, and putting the gradients that it computes on the tape."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from workbench.core.array import public_gradient
from workbench.core.backward import keep_for_inspection
from workbench.core.dispatch import OUTPUT
from workbench.core.engine import shares_of
from workbench.core.memory import Log
from workbench.core.modes import state
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.shares import OutputShare
from workbench.core.sites import LibraryCall
from workbench.core.variables import Variable
from workbench_torch.recording.views import Bypasses
from workbench_torch.tensors import on_host

Found = dict[Node, Value]
next_in_graph = torch._C._autograd._get_sequence_nr  # counts Torch's nodes on a thread


class _InnerUse(NamedTuple):
    node: Node


class Gradients:
    """The hooks of one tape. They refer to its log, and so do not hold the tape."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._handles: deque[tuple[Node, RemovableHandle]] = deque()
        self._leaf_handles: dict[object, RemovableHandle] = {}
        self._passes: dict[int, dict[Any, Value]] = {}  # those under way, by Torch's number
        self._lock = threading.Lock()
        self.is_deaf = False
        self.has_ended_a_pass = False  # since parameters were last checked for updates
        self.bypasses = Bypasses()
        # What Torch code outside the blocks may have gone on from, and whether any has run.
        self._exposed: set[Node] = set()
        self._left_at: int | None = None
        self._has_gaps = False
        self._monitor: Any = None
        self._thread = threading.get_ident()
        self._held: Any = None

    @contextmanager
    def block(self, end_block: Callable[[], Collection[Node]]) -> Iterator[None]:
        self._note_gap()
        self._left_at, self._thread, self._monitor = None, threading.get_ident(), state.monitor
        if state.monitor is not None and self._log.tape:  # it is to hear the backward pass too
            self._held = self._log.tape()
        try:
            yield
        finally:
            self._left_at = next_in_graph()
            self._exposed = set(end_block())

    def _note_gap(self) -> None:
        """A backward from several heads counts too, for Torch makes a node that joins them."""
        elsewhere = self._thread != threading.get_ident()
        self._has_gaps |= self._left_at is not None and (
            elsewhere or next_in_graph() != self._left_at
        )

    def watch(
        self, tensor: Tensor, node: Node, part_of: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """The gradient that reaches `tensor` as it is now, or a part of it, is that of `node`."""
        hear = partial(self._hear, node, tensor.output_nr, part_of)
        handle, handles = tensor.grad_fn.register_prehook(hear), self._handles  # type: ignore[union-attr]
        if type(node) is Leaf:
            self._leaf_handles[node] = handle
        else:
            handles.append((node, handle))
        while handles and handles[0][0].holder is None:  # the memory limit has released it
            released, handle = handles.popleft()
            self.bypasses.forget(released)
            handle.remove()

    def _hear(self, node: Node, output: int, part_of: Any, gradients: Sequence[Any]) -> None:
        if (g := gradients[output]) is not None and not self.is_deaf:
            self._note(node, g if part_of is None else part_of(g))

    def watch_inner_uses(self, tensors: list[Tensor], nodes: list[Node]) -> None:
        """An op may compute one result from another, as an LSTM cell does `h` from `c`.

        That share is heard with the rest, but on the tape it is inside the op, and is taken off.
        """
        results = {(x.grad_fn, x.output_nr): node for x, node in zip(tensors, nodes, strict=True)}
        unseen: list[Any] = list({grad_fn for grad_fn, _output in results})
        first, seen = min(each._sequence_nr() for each in unseen), set(unseen)
        while unseen:
            user = unseen.pop()
            for at, (source, output) in enumerate(user.next_functions):
                if (node := results.get((source, output))) is not None:
                    hear = partial(self._hear_inner_use, node, at)
                    self._handles.append((node, user.register_hook(hear)))
                is_inside = source is not None and first < source._sequence_nr() < next_in_graph()
                if is_inside and source not in seen:
                    seen.add(source)
                    unseen.append(source)

    def _hear_inner_use(self, node: Node, at: int, shares: Sequence[Any], _given: Any) -> None:
        if shares[at] is not None and not self.is_deaf:
            self._note(_InnerUse(node), shares[at])

    def watch_leaf(self, tensor: Tensor, variable: Variable) -> None:
        def hear(g: Tensor | None) -> None:
            # A parameter also takes part in passes that have nothing to do with this tape.
            if g is not None and torch._C._current_graph_task_id() in self._passes:
                self._note(variable, g)

        hear.__torch_unserializable__ = True  # type: ignore[attr-defined]
        self._leaf_handles[variable] = tensor.register_hook(hear)  # type: ignore[no-untyped-call]

    def forget_leaf(self, variable: object) -> None:
        self._leaf_handles.pop(variable, None)

    def unhook(self) -> None:
        for handle in [*[each for _node, each in self._handles], *self._leaf_handles.values()]:
            handle.remove()
        self._handles.clear()
        self._leaf_handles.clear()
        self._passes.clear()
        self.bypasses, self._exposed = Bypasses(), set()

    def _note(self, target: Node | Variable | _InnerUse, g: Tensor) -> None:
        number = torch._C._current_graph_task_id()
        found = self._passes.get(number)
        if found is None:
            with self._lock:  # each device has a thread of its own
                if (found := self._passes.get(number)) is None:
                    found = self._begin(number)
        try:
            value = on_host(g)
        except RuntimeError:  # a whole batch of gradients under `vmap`, which has no entries
            return
        value = np.asarray(public_gradient(value)) if g.is_complex() else value.copy()
        earlier = found.get(target)
        found[target] = value if earlier is None else earlier + value

    def _begin(self, number: int) -> dict[Any, Value]:
        self._note_gap()
        found: dict[Any, Value] = {}
        self._passes = {number: found}  # any other has raised, and will never end
        torch.autograd.Variable._execution_engine.queue_callback(lambda: self._end(number))
        return found

    @np.errstate(all="ignore")
    def _end(self, number: int) -> None:
        heard = self._passes.pop(number, {})
        held, self._held = self._held, None
        for use in [each for each in heard if type(each) is _InnerUse and each.node in heard]:
            total = heard.pop(use.node)
            if not np.array_equal(total, heard[use], equal_nan=True):
                heard[use.node] = total - heard[use]
        self.bypasses.complete(heard)
        kept = {x: g for x, g in heard.items() if type(x) is Node and x.holder is not None}
        if not kept:
            return
        read, leaves = set(), {}
        for node in _with_hidden(kept):
            for parent in node.parents:
                read.add(parent)
                if type(parent) is Leaf:
                    leaves[parent.variable or parent] = parent
        of_leaves = {leaf: heard[key] for key, leaf in leaves.items() if key in heard}
        for leaf in of_leaves:
            if leaf.step is not None:
                leaf.step.differentiated = True
        seeds = [(node, g) for node, g in kept.items() if node not in read]
        if self._has_gaps:
            seeds = _from_outside(kept, self._exposed & read) + seeds
        self.has_ended_a_pass = True
        keep_for_inspection(kept, of_leaves, seeds, spent=True)  # type: ignore[arg-type]
        self._tell_monitor(kept, of_leaves)
        del held

    def _tell_monitor(self, kept: Found, of_leaves: dict[Any, Value]) -> None:
        monitor = state.monitor if threading.get_ident() == self._thread else self._monitor
        if monitor is None:
            return
        for node in sorted(kept, key=lambda node: -node.order) if monitor.is_listening else ():
            monitor.backward(
                node, kept[node], _LazyShares(node, kept[node]), [None] * len(node.parents)
            )
        monitor.finished(of_leaves)


def _with_hidden(nodes: Collection[Node]) -> Iterator[Node]:
    """These nodes, and those that hide behind them in one call."""
    unseen, seen = list(nodes), set()
    while unseen:
        yield (node := unseen.pop())
        if type(node.call) is LibraryCall:
            for parent in node.parents:
                if parent is not None and parent.call is node.call and parent not in seen:
                    seen.add(parent)
                    unseen.append(parent)


def _shares(node: Node, g: Value, targets: Collection[Node]) -> list[tuple[Node, Value]]:
    """What the rule of a node, or of the op that it is an output of, gives to `targets`."""
    if node.op is OUTPUT:
        node, g = node.parents[0], {node.args[1]: g}  # type: ignore[assignment, index]
    wanted = [parent in targets for parent in node.parents]
    if not any(wanted) or node.args is None:
        return []
    shares = shares_of(node, g, node.value, node.args, wanted)
    return [(x, y) for x, y, want in zip(node.parents, shares, wanted, strict=True) if want and x]


def _from_outside(kept: Found, exposed: set[Any]) -> list[tuple[Node, Value]]:
    """Where code after the block used a result that the block used too, that is one more head."""
    left = {node: kept[node] for node in exposed if node in kept}
    sizes = {node: np.abs(g).max(initial=0) for node, g in left.items()}
    for node, g in kept.items():
        inner = node.parents[0] if node.op is OUTPUT and node.parents else node
        for parent in inner.parents if inner and inner.op.is_impure else ():
            left.pop(parent, None)  # the user's backward is not run again
        if inner and not inner.op.is_impure:
            for parent, share in _shares(node, g, left):
                left[parent] = left[parent] - share
                sizes[parent] += np.abs(share).max(initial=0)
    return [
        (node, g)
        for node, g in left.items()
        if np.abs(g).max(initial=0) > 1000 * np.finfo(g.dtype).eps * sizes[node]
    ]


class _LazyShares(Sequence[Any]):
    """A monitor seldom looks at what a node sends on, so that is worked out only if it does."""

    def __init__(self, node: Node, g: Value) -> None:
        self._node, self._g = node, g

    def __len__(self) -> int:
        return len(self._node.parents)

    def __getitem__(self, at: Any) -> Any:
        return self._computed[at]

    @cached_property
    def _computed(self) -> list[Value | OutputShare]:
        node = self._node
        if node.args is None or node.op.is_impure:
            return [None] * len(self)
        wanted = [parent is not None for parent in node.parents]
        return list(shares_of(node, self._g, node.value, node.args, wanted))
