"""Checking the rule of one recorded op, on the inputs that it recorded."""

from typing import Any

from workbench.checking.differences import Comparison, Report, in_double, precision_of
from workbench.core import devices, trees
from workbench.core.array import Array
from workbench.core.backward import differentiate
from workbench.core.dispatch import OUTPUT, Outputs, dtype_kind, wrap_outputs
from workbench.core.errors import GraphError
from workbench.core.modes import Scope
from workbench.core.node import Node, Shaped, new_leaf
from workbench.core.op import Kind, Value
from workbench.core.recording import Recording
from workbench.core.sparse import is_sparse
from workbench.core.versions import restored


def check_node(node: Node, max_entries: int | None = 256) -> Report:
    """Compare one recorded op's rule with finite differences, on the inputs that it recorded.

    The report covers each operand that has a parent. Of a larger operand, `max_entries` entries
    are sampled. The node and every `.grad` are left alone.
    """
    if node.op is OUTPUT and node.parents and node.parents[0]:
        node = node.parents[0]
    call = RecordedCall(node)
    with Scope(False):
        doubles = [in_double(each) for each in call.inputs]
        precision = precision_of([each.dtype for each in call(doubles)])
        recorded = precision_of([node.dtype, *[each.dtype for each in call.inputs]])
        comparison = Comparison(call, call.pull, doubles, precision, recorded)
        return comparison.report(call.positions, max_entries)


class RecordedCall:
    """A node's op, as a function of the operands that get a gradient."""

    def __init__(self, node: Node) -> None:
        if not node.args or not node.parents:
            raise GraphError(
                f"There is no rule to check for {node.describe()}: it is not the result of an "
                "op, or its graph was freed. Hold the tape: `with wb.record() as tape:`."
            )
        self._node = node
        self._parameters = node.args[len(node.parents) :]
        self._operands = [_operand(node, each) for each in node.args[: len(node.parents)]]
        self.positions = [at for at, parent in enumerate(node.parents) if parent is not None]
        self.inputs = [self._operands[at] for at in self.positions]

    def _result(self, inputs: list[Value]) -> Value:
        replaced = dict(zip(self.positions, inputs, strict=True))
        operands = [replaced.get(at, each) for at, each in enumerate(self._operands)]
        op = self._node.op
        return op(operands, *self._parameters) if op.joint else op(*operands, *self._parameters)

    def __call__(self, inputs: list[Value]) -> list[Value]:
        return floats_in(self._result(inputs))

    def pull(self, heads: list[Value]) -> list[Value]:
        """Run backward through a twin of the node, whose parents are leaves of its own."""
        node = self._node
        value = node.value if node.op.reads_result else self._result(self.inputs)
        inputs = [Array.wrap(x, new_leaf(x, node.user_call, node.offset)) for x in self.inputs]
        leaves = {at: each._node for at, each in zip(self.positions, inputs, strict=True)}
        parents = tuple(leaves.get(at) for at in range(len(node.parents)))
        recording = Recording(private=True)
        with Scope(recording):
            several = isinstance(value, tuple)
            args = (*self._operands, *self._parameters)
            twin = recording.add(node.op, Outputs(value) if several else value, args, parents, 0)
            outputs = wrap_outputs(value, twin) if several else [Array.wrap(value, twin)]
        return differentiate(list(zip(floats_in(list(outputs)), heads, strict=True)), inputs)


def _operand(node: Node, kept: Value) -> Value:
    """An operand's value, where the node may have kept only its shape."""
    if not isinstance(kept, Shaped):
        return restored(kept)
    value = restored(getattr(kept, "value", None))
    if value is not None and not isinstance(value, Shaped):
        return value
    if node.op.kind is Kind.MOVEMENT:  # the same rule for any values
        return devices.full(restored(node.value), kept.shape, 0, kept.dtype)
    raise GraphError(
        f"The inputs of {node.describe()} were not kept. Record it again and hold the tape: "
        "`with wb.record() as tape:`."
    )


def dense_kind(leaf: Any) -> str:
    return "O" if is_sparse(leaf) else dtype_kind(leaf)


def floats_in(result: Any) -> list[Value]:
    return [each for each in trees.leaves(result) if dense_kind(each) in "fc"]
