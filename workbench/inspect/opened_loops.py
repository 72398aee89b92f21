"""A cached call that has been opened for the sake of its loops."""

import copy

from workbench.cached.pulling import seeds_for
from workbench.core.backward import backward_from
from workbench.core.node import Node
from workbench.core.variables import backward_passes
from workbench.inspect.nodes import TapeView


class LoopingCall:
    """Its backward waits until gradients are asked for, as it may run the user's own code."""

    def __init__(self, outer: TapeView, node: Node) -> None:
        assert node.args is not None
        self.outer, self.node, self._saved = outer, node, node.args[-2]
        program = node.op.program  # type: ignore[attr-defined]
        forward_only = copy.copy(self._saved)
        forward_only.heads = {}
        tape, values = program.open(forward_only, node.parents)
        self.view: TapeView = tape._view
        self.inputs: list[Node | None] = [values[each]._node for each in program.graph.inputs]
        self._outputs = [values[each] for each in program.graph.outputs]
        self._has_gradients = False

    def run_backward(self) -> None:
        if not self._has_gradients and (seeds := seeds_for(self._outputs, self._saved.heads)):
            backward_from(seeds)
            backward_passes.count[0] -= 1  # looking must not turn spent gradients into zeros
            self._has_gradients = True
