"""Making the nodes of one block: for calls, for writes through views, and for unseen code."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.array import Array, history_of
from workbench.core.dispatch import Outputs, Parents, wrap_outputs
from workbench.core.memory import bytes_in
from workbench.core.modes import active_traces, state
from workbench.core.node import Node, new_leaf
from workbench.core.op import Op, Value
from workbench.core.protocols import one_call
from workbench.core.recording import Recording
from workbench_torch.recording.gradients import Gradients, next_in_graph
from workbench_torch.recording.ops import RecordedCall, UnseenOp, Why
from workbench_torch.recording.sources import Sources, copy_of
from workbench_torch.recording.views import TAKE_AGAIN, WRITE_BACK, Overlap, Root, Window
from workbench_torch.tensors import has_entries, on_host

_USERS_DEPTH = 5  # where on the stack a direct call of a Torch function is


@dataclass(slots=True)
class Inputs:
    values: list[Value]
    parents: Parents

    def as_arrays(self) -> list[Any]:
        pairs = zip(self.values, self.parents, strict=True)
        return [Array.wrap(x, node) if isinstance(x, np.ndarray) else x for x, node in pairs]


class NodeMaker:
    def __init__(self, recording: Recording, sources: Sources, gradients: Gradients) -> None:
        self.recording, self.sources, self.gradients = recording, sources, gradients
        self.modules: list[nn.Module] = []  # those being called, outermost first
        self._began_at = next_in_graph()

    def concern_the_tape(self, operands: list[Any]) -> bool:
        found = False
        for each in operands:
            if isinstance(each, Tensor):
                if not has_entries(each):
                    return False
                found = found or each.requires_grad or self.sources.is_cut_off(each)
        return found and not torch._C._are_functorch_transforms_active()

    def is_new(self, tensor: Tensor) -> bool:
        """Whether Torch has a node for it, and the tape has none yet."""
        grad_fn = tensor.grad_fn
        if grad_fn is None or self.sources.node_at(grad_fn, tensor.output_nr) is not None:
            return False
        return has_entries(tensor)

    def look_up(self, operands: list[Any], call: RecordedCall) -> Inputs:
        if self.gradients.has_ended_a_pass:
            self.sources.notice_updates()
        values, parents, forms = [], [], call.forms
        for each in operands:
            if isinstance(each, Tensor):
                node, value = self.source_of(each)
                forms.append((each.dtype, each.device, each.layout, node is not None))
            else:
                node, value = None, each
                forms.append(None)
            parents.append(node)
            values.append(value)
        return Inputs(values, tuple(parents))

    def source_of(self, tensor: Tensor) -> tuple[Node | None, Value]:
        sources, grad_fn = self.sources, tensor.grad_fn
        if grad_fn is not None:
            if (found := sources.result(tensor, grad_fn)) is not None:
                return found
            node = self._catch_up(tensor, grad_fn)
            return node, copy_of(tensor, node.value)
        # A view that was taken under no_grad also claims to require a gradient.
        if tensor.requires_grad and (tensor._base is None or not tensor._base.requires_grad):
            return sources.leaf(tensor, self.recording, self.modules)
        return None, sources.constant(tensor)

    def add(
        self,
        op: Op,
        call: Any,
        inputs: Inputs,
        outputs: list[Tensor],
        unseen_by_torch: Collection[int] = (),
    ) -> list[Node]:
        """A node for each output. No gradient is heard for those with ids `unseen_by_torch`."""
        values, parents = inputs.values, inputs.parents
        nbytes = 0
        for each in values:
            nbytes += getattr(each, "nbytes", 0)
        if len(outputs) == 1:
            value = on_host(outputs[0]).copy("K")
            nodes = [self._record(op, value, (*values, call), parents, nbytes + value.nbytes)]
            copies = [value]
        else:
            copies = list(map(copy_of, outputs))
            entry = (
                op,
                Outputs(copies),
                (*values, call),
                parents,
                nbytes + bytes_in(tuple(copies)),
            )
            nodes = list(map(history_of, one_call(self._record_several, op.name)(*entry)))
            self.gradients.watch_inner_uses(outputs, nodes)
        for at, tensor in enumerate(outputs):
            if not unseen_by_torch or id(tensor) not in unseen_by_torch:
                self.follow(tensor, nodes[at])
        if active_traces and state.monitor is not None:
            results = [Array.wrap(*pair) for pair in zip(copies, nodes, strict=True)]
            state.monitor.forward(op, inputs.as_arrays(), (), results)
        return nodes

    def follow(self, tensor: Tensor, node: Node) -> None:
        self.sources.mark(tensor, node)
        self.gradients.watch(tensor, node)
        if tensor._base is not None:
            self.sources.note_view(tensor, node)

    def _record(self, op: Op, value: Value, args: Any, parents: Parents, nbytes: int) -> Node:
        node = self.recording.add(op, value, args, parents, nbytes, _USERS_DEPTH)
        node.spent = True  # Torch's backward needs nothing of ours, so all of it may be released
        return node

    def _record_several(self, op: Op, values: Outputs, *entry: Any) -> Sequence[Array]:
        arrays = wrap_outputs(values, self._record(op, values, *entry))
        for each in arrays:
            history_of(each).spent = True
        return arrays

    def _catch_up(self, tensor: Tensor, grad_fn: Any) -> Node:
        """The node for a tensor whose `grad_fn` no recorded call has made."""
        root = self.sources.root_of(tensor)
        if root is not None and root.node.value is not None:  # a view, whose memory was written to
            if root.window == Window.of(tensor):
                self.sources.mark(tensor, root.node)
                return root.node
            if (overlap := Overlap(root.window, Window.of(tensor))).is_inside():
                call = RecordedCall.of(overlap.part_of, tensor, [True])
                inputs = Inputs([root.node.value], (root.node,))
                return self._add_in_passing(TAKE_AGAIN, call, inputs, tensor)
        if grad_fn._sequence_nr() >= self._began_at:
            return self.add_unseen(tensor, grad_fn.name())
        # A result of code before the block. The tape's picture of the gradient ends there.
        leaf = new_leaf(on_host(tensor), *self.recording.site(0))
        leaf.name = self.sources.name_of(tensor, self.modules) or "input"
        self.follow(tensor, leaf)
        return leaf

    def write_back(self, view: Tensor, written: Node, position: int, root: Root | None) -> None:
        """After an in-place op on a view, its operand at `position`, the root has a new value."""
        base: Any = view._base
        window = Window.of(base) if root is None else root.window
        overlap = Overlap(window, Window.of(view))
        if base.dtype is not view.dtype or not overlap.is_inside():
            return  # whatever reads the base next will find that it has changed unseen
        node = written
        if window != Window.of(view):
            value, parent = copy_of(base.detach().as_strided(*window)), root and root.node
            call = RecordedCall.of(overlap.with_part, view, [parent is not None, True])
            earlier = value if parent is None or parent.value is None else parent.value
            args = (earlier, written.value, call)
            node = self._record(WRITE_BACK, value, args, (parent, written), 3 * value.nbytes)
        self.gradients.watch(base, node, Overlap(Window.of(base), window).part_of)
        self.gradients.bypasses.note(node, written, position, root)
        self.sources.note_written(base, node, window)
        if node is written:
            self.sources.mark(view, node)

    def add_unseen(self, tensor: Tensor, name: str) -> Node:
        """Its inputs are the nearest recorded nodes and leaves in Torch's graph."""
        found: dict[Node | None, Value] = {}
        unseen: list[Any] = [tensor.grad_fn]
        seen = set()
        while unseen:
            for source, output in unseen.pop().next_functions:
                if source is None or (source, output) in seen:
                    continue
                seen.add((source, output))
                if hasattr(source, "variable"):
                    leaf, found[leaf] = self.source_of(source.variable)
                elif (node := self.sources.node_at(source, output)) is not None:
                    found[node] = node if node.value is None else node.value
                else:
                    unseen.append(source)
        why = Why(
            f"`{name}` ran where the recording could not see it, as TorchScript and torch.func "
            "do, so it cannot be stepped through or replayed. Each node's .grad is still Torch's."
        )
        inputs = Inputs([*found.values()], (*found,))
        return self._add_in_passing(UnseenOp(name), why, inputs, tensor)

    def _add_in_passing(self, op: Op, call: Any, inputs: Inputs, tensor: Tensor) -> Node:
        """The line that is running only reads this tensor, so what it assigns is not its name."""
        (node,) = self.add(op, call, inputs, [tensor])
        node.name = self.sources.name_of(tensor, self.modules) or op.name
        return node
