"""The few facts that diagnosis needs and a `TapeNode` does not give."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.core import devices
from workbench.core.engine import shares_of
from workbench.core.gpu import GpuArray
from workbench.core.node import Leaf
from workbench.core.op import Kind, Value
from workbench.core.shares import Selected
from workbench.core.sparse import SPARSE_MATMUL
from workbench.core.sums import spread
from workbench.core.tape import Tape
from workbench.core.versions import restored
from workbench.inspect.loops import Loop
from workbench.inspect.nodes import TapeNode, gradient_on_host, on_host


class OpenedCall(NamedTuple):
    tape: Tape
    arguments: dict[TapeNode, TapeNode]  # for each input on the opened tape, the node outside
    results: list[TapeNode | None]


def inputs_of(node: TapeNode) -> list[TapeNode]:
    """`node.inputs`, without the cost of labelling its constants."""
    view = node._view
    return [view.wrap(each) for each in view.index.shown_inputs(node._node)[0]]


def primitive_of(node: TapeNode) -> tuple[str, Kind]:
    """The name and kind of the one op behind a node. A composed call has its own name."""
    op = node._node.op
    if node._is_one_op:
        return getattr(op, "numpy_name", op.name), op.kind
    kinds = {op.kind, *(each.op.kind for each in node._view.index.shown_inputs(node._node)[1])}
    return node.op, Kind.MOVEMENT if kinds == {Kind.MOVEMENT} else Kind.OTHER


def numpy_name(node: TapeNode) -> str:
    """What NumPy calls the node's op, which may be another library's."""
    return getattr(node._node.op, "numpy_name", node.op)


def before_reduction(node: TapeNode, mask: Value) -> Value:
    """The entries of a reduction's operand that went into those in `mask`."""
    axis, keepdims = (node._node.args or ())[1:3]
    return spread(np.asarray(mask), node.inputs[0].shape, axis, keepdims)


def index_of(node: TapeNode) -> Any:
    """The index of a `getitem` or `setitem`."""
    index = (node._node.args or ())[-1]
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(devices.host_view(part) if hasattr(part, "nbytes") else part for part in parts)


def variable_of(node: TapeNode) -> Hashable:
    """What the nodes of one variable, in all training steps, have in common."""
    leaf = node._node
    return leaf.variable or leaf if type(leaf) is Leaf else leaf


def is_users_variable(node: TapeNode) -> bool:
    """False for the argument of a transform, whose gradient goes to the transform's caller."""
    return variable_of(node) is not node._node or node.name is not None


def elementwise_share(node: TapeNode, position: int) -> Value:
    """What an elementwise op's rule gives an operand, before broadcasting is undone."""
    inner = node._node
    wanted = [each == position for each in range(len(inner.parents))]
    args = tuple(map(restored, inner.args or ()))
    share = shares_of(inner, restored(inner.grad), restored(inner.value), args, wanted)[position]
    if isinstance(share, Selected):
        share = np.where(share.mask, share.g, 0)
    return np.broadcast_to(gradient_on_host(share), node.shape)


def hidden_constants(node: TapeNode) -> list[Value]:
    """The constant operands of the ops that a composed call is made of."""
    inner = node._node
    return [
        on_host(saved)
        for each in (inner, *node._view.index.shown_inputs(inner)[1])
        for parent, saved in zip(each.parents, each.args or (), strict=False)
        if parent is None
        and isinstance(saved, float | complex | np.ndarray | np.inexact | GpuArray)
    ]


def sparse_entries(node: TapeNode) -> list[Value]:
    """The stored entries of the sparse matrix in a product, which is a parameter and no operand."""
    inner = node._node
    return [
        devices.move(each.args[-1].data, "cpu")
        for each in (inner, *node._view.index.shown_inputs(inner)[1])
        if each.op is SPARSE_MATMUL and each.args
    ]


def shadows_behind(node: TapeNode) -> list[TapeNode]:
    """The ops without a gradient, such as `detach`, that made a node's constant operands."""
    inner, shadows = node._node, node._view.tape._log.shadows
    operands = zip(inner.parents, inner.args or (), strict=False)
    found = [shadows.get(id(saved)) for parent, saved in operands if parent is None]
    return [node._view.wrap(each) for each in found if each is not None]


def call_of(node: TapeNode) -> Hashable:
    """What the results of one cached call have in common."""
    return node._call_node


def result_number(node: TapeNode) -> int:
    return 0 if node._call_node is node._node else int((node._node.args or ())[-1])


def open_call(node: TapeNode) -> OpenedCall:
    """`node.open()`, with the links between the two tapes."""
    call: Any = node._call_node
    (saved, tracked), graph = call.args[-2:], call.op.program.graph
    tape, values = call.op.program.open(saved)
    wrap = tape._view.wrap
    arguments = {
        wrap(values[symbol]._node): node._view.wrap(parent)
        for symbol, parent in zip(graph.inputs, call.parents, strict=True)
        if parent is not None and values[symbol]._node is not None
    }
    results = [values[graph.outputs[position]]._node for position in tracked]
    return OpenedCall(tape, arguments, [each and wrap(each) for each in results])


def own_loops(tape: Tape) -> Iterator[Loop]:
    """Loops at every level. Unlike `tape.loops` it opens no cached call, so runs no custom op."""
    view = tape._view
    unseen = list(view.index.loop_tree.loops)
    while unseen:
        found = unseen.pop()
        yield Loop(view, found)
        unseen.extend(inner for iteration in found.iterations for inner in iteration.loops)
