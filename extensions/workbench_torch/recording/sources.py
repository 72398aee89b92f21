"""Where each tensor comes from on the tape: a node, a variable, or a constant that was cut off."""

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from workbench.core.memory import Log
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.recording import Recording
from workbench.core.shadows import EXITS, note_exit
from workbench.core.variables import Variable
from workbench.custom.buffers import SMALL_BYTES
from workbench_torch.recording.gradients import Gradients
from workbench_torch.recording.naming import TensorNames
from workbench_torch.recording.views import Root, Window
from workbench_torch.tensors import on_host


def copy_of(tensor: Tensor, earlier: Value = None) -> Value:
    """Its entries for the tape to keep: the `earlier` copy, if that is still right."""
    value = on_host(tensor)
    if earlier is not None and value.dtype == earlier.dtype and value.shape == earlier.shape:
        if value.nbytes <= SMALL_BYTES or value.itemsize > 8:
            if value.tobytes() == earlier.tobytes():
                return earlier
        elif np.array_equal(value.view(bits := f"u{value.itemsize}"), earlier.view(bits)):
            return earlier
    return value.copy("K")


class _Parameter(Variable):
    __slots__ = ()

    is_parameter = True  # a picture may leave it inside its module's box


class _Known:
    """A tensor that has no `grad_fn` to carry a mark."""

    __slots__ = ("is_cut_off", "is_unnamed", "leaf", "tensor", "value")

    tensor: "weakref.ref[Tensor]"
    value: "weakref.ref[Any]"  # weak, so that the memory limit can release it
    leaf: Leaf | None
    is_unnamed: bool
    is_cut_off: bool  # a constant that was computed from recorded values


class Sources:
    def __init__(self, log: Log, gradients: Gradients) -> None:
        self._log, self._gradients = log, gradients
        self._known: dict[int, _Known] = {}
        self._results: list[tuple[weakref.ref[Tensor], Node]] = []
        self._prune_at = 1024
        self._names = TensorNames()
        # Set once a result could be changed without Torch counting it, as through `.data`.
        self.versions_may_lie = False

    def forget(self) -> None:
        self._known.clear()
        self._results.clear()

    def end_block(self) -> list[Node]:
        """The nodes of the results that the user's code still has."""
        self._names = TensorNames()  # which holds modules
        self.versions_may_lie = True
        self._prune()
        return [node for _tensor, node in self._results]

    def _prune(self) -> None:
        self._results = [each for each in self._results if each[0]() is not None]
        self._prune_at = 1024 + 2 * len(self._results)

    def recorded_node(self, tensor: Tensor) -> Node | None:
        if tensor.grad_fn is not None:
            return self.node_at(tensor.grad_fn, tensor.output_nr)
        known = self._known.get(id(tensor))
        return None if known is None else known.leaf

    # A result's node is noted in the metadata of its `grad_fn`, which an in-place op replaces.

    def node_at(self, grad_fn: Any, output: int) -> Node | None:
        mark = grad_fn.metadata.get((self._log, output))
        return None if mark is None else mark[0]

    def result(self, tensor: Tensor, grad_fn: Any) -> tuple[Node, Value] | None:
        """The node and present value of a recorded result."""
        mark = grad_fn.metadata.get((self._log, tensor.output_nr))
        if mark is None:
            return None
        node, version = mark
        value = node.value
        if value is None or version != tensor._version or self.versions_may_lie:
            value = copy_of(tensor, value)
        return node, value

    def mark(self, tensor: Tensor, node: Node) -> None:
        tensor.grad_fn.metadata[self._log, tensor.output_nr] = node, tensor._version  # type: ignore[union-attr, index]
        self._results.append((weakref.ref(tensor), node))
        if len(self._results) > self._prune_at:
            self._prune()

    def root_of(self, view: Tensor) -> Root | None:
        base: Any = view._base
        if base is None or base.grad_fn is None or base.dtype is not view.dtype:
            return None
        if (node := self.node_at(base.grad_fn, base.output_nr)) is not None:
            return Root(node, Window.of(base))
        return base.grad_fn.metadata.get((self._log, base.output_nr, Root))  # type: ignore[no-any-return]

    def _set_root(self, base: Any, root: Root) -> None:
        base.grad_fn.metadata[self._log, base.output_nr, Root] = root

    def note_view(self, view: Tensor, node: Node) -> None:
        base: Any = view._base
        if base.grad_fn is not None and base.dtype is view.dtype and self.root_of(view) is None:
            self._set_root(base, Root(node, Window.of(view), True))

    def note_written(self, base: Tensor, node: Node, window: Window) -> None:
        if window == Window.of(base):
            self.mark(base, node)
        else:
            self._set_root(base, Root(node, window))

    def name_of(self, tensor: Tensor, modules: Sequence[nn.Module]) -> str | None:
        return self._names.name_of(tensor, modules, sys._getframe())

    # Leaves and constants are known by their identity.

    def _know(self, tensor: Tensor, value: Value, leaf: Leaf | None, is_cut_off: bool) -> _Known:
        key, table, variable = id(tensor), weakref.ref(self), leaf and leaf.variable

        def forget(_reference: object) -> None:
            if (sources := table()) is not None:
                sources._known.pop(key, None)
                sources._gradients.forget_leaf(variable)

        known = self._known[key] = _Known()
        known.tensor, known.value = weakref.ref(tensor, forget), weakref.ref(value)
        known.leaf, known.is_cut_off = leaf, is_cut_off
        return known

    def is_cut_off(self, tensor: Tensor) -> bool:
        known = self._known.get(id(tensor))
        return known is not None and known.is_cut_off

    def note_cut_off(self, tensor: Tensor, value: Value) -> None:
        if self.recorded_node(tensor) is None:
            self._know(tensor, value, None, True)

    def constant(self, tensor: Tensor) -> Value:
        """While it is unchanged it keeps one value, whose identity may lead to a shadow."""
        known = self._known.get(id(tensor))
        value = copy_of(tensor, known and known.value())
        if known is not None and known.leaf is None:
            known.value = weakref.ref(value)
        elif known is None and value.nbytes > SMALL_BYTES:
            self._know(tensor, value, None, False)
        return value

    def leaf(
        self, tensor: Tensor, recording: Recording, modules: Sequence[nn.Module]
    ) -> tuple[Leaf | None, Value]:
        """The node for the present value of a parameter, or of any tensor that wants a gradient."""
        known = self._known.get(id(tensor))
        if known is not None and known.leaf is not None:
            if known.is_unnamed and modules:  # it was first seen while its module was being built
                variable: Any = known.leaf.variable
                variable.name = self.name_of(tensor, modules) or variable.name
                known.is_unnamed = False
            value = self._caught_up(known, tensor)
            return known.leaf, value
        if known is not None and known.is_cut_off:  # as by `x.detach().requires_grad_()`
            note_exit(EXITS["call"], known.value())
        name = self.name_of(tensor, modules)
        kind = _Parameter if isinstance(tensor, nn.Parameter) else Variable
        variable, value = kind(name or "tensor", "write", *recording.site(0)), copy_of(tensor)
        leaf = variable.leaf(value)
        self._know(tensor, value, leaf, False).is_unnamed = name is None
        self._gradients.watch_leaf(tensor, variable)
        return leaf, value

    def _caught_up(self, known: _Known, tensor: Tensor) -> Value:
        earlier = known.value()
        value = copy_of(tensor, earlier)  # an update through `.data` shows in nothing else
        if value is not earlier:
            variable: Any = known.leaf and known.leaf.variable
            variable.written()
            known.leaf, known.value = variable.leaf(value), weakref.ref(value)
        return value

    def notice_updates(self) -> None:
        """After a backward, a change to any parameter ends a training step."""
        self._gradients.has_ended_a_pass = False
        for known in list(self._known.values()):
            if known.leaf is not None and (tensor := known.tensor()) is not None:
                self._caught_up(known, tensor)
