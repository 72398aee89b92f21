"""The rewrite rules. Each looks at one node, and gives what should replace it, or None.

None of them changes a result, not even a NaN, an infinity or the sign of a zero. That is why
`x * 0`, `x + 0` and `x - x` stay as they are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.indexing import IN_PLACE
from workbench.core.op import OPS, Kind
from workbench.core.trees import map_leaves
from workbench.graph.ir import GraphNode, Symbol, constant_symbol

Replacement = GraphNode | tuple[Symbol, ...] | None
_LARGEST_FOLDED_BYTES = 1 << 20


class Context:
    """What the rules know of the nodes that come before the one in hand."""

    def __init__(self) -> None:
        self.producers: dict[Symbol, GraphNode] = {}
        self.computed: dict[Any, GraphNode] = {}

    def made_by(self, symbol: Symbol, op: str) -> GraphNode | None:
        node = self.producers.get(symbol)
        return node if node is not None and node.primitive is OPS[op] else None


def _is(node: GraphNode, *names: str) -> bool:
    return node.op in names and not node.primitive.is_impure


def _stands_for(node: GraphNode, symbol: Symbol) -> Replacement:
    """`symbol`, unless the node also broadcasts or casts it."""
    result = node.outputs[0]
    same = result.spec.is_known and symbol.spec == result.spec and not symbol.is_constant
    return (symbol,) if same else None


def _is_all(symbol: Symbol, number: float) -> bool:
    if not symbol.is_constant or symbol.spec.storage != "dense":
        return False
    value = symbol.constant
    if np.any(value != number) if getattr(value, "ndim", 0) else value != number:
        return False
    return bool(np.all(np.signbit(np.real(value)) == np.signbit(number)))


def constant_folding(node: GraphNode, _context: Context) -> Replacement:
    """An op on constants is computed once, now."""
    if node.primitive.is_impure or not all(symbol.is_constant for symbol in node.inputs):
        return None
    given = sum(symbol.spec.nbytes for symbol in node.inputs)
    if node.primitive in IN_PLACE and given > 4096:  # each write would copy the whole buffer
        return None
    takes = 0 if node.primitive.view else sum(symbol.spec.nbytes for symbol in node.outputs)
    if takes > max(given, _LARGEST_FOLDED_BYTES):
        return None
    with np.errstate(all="ignore"):  # the trace has given its warnings
        values = node.evaluate([symbol.constant for symbol in node.inputs])
    return tuple(map(constant_symbol, values))


def identity(node: GraphNode, _context: Context) -> Replacement:
    """An op that hands its operand on as it is, such as `detach` or a reshape to the same shape."""
    if _is(node, "detach", "argument", "flat"):
        return node.inputs[:1]
    if _is(node, "positive", "astype", "reshape", "broadcast_to"):
        return _stands_for(node, node.inputs[0])
    return None


def neutral_element(node: GraphNode, _context: Context) -> Replacement:
    """`x * 1`, `x / 1`, `x ** 1`, `x - 0.0` and `x + -0.0` are `x`."""
    neutral = {"multiply": 1, "divide": 1, "power": 1, "subtract": 0.0, "add": -0.0}
    # A complex product with 1 turns an infinite part into NaN.
    if not _is(node, *neutral) or node.outputs[0].spec.dtype.kind == "c":
        return None
    x, y = node.inputs
    if _is(node, "multiply", "add") and x.is_constant:
        x, y = y, x
    return _stands_for(node, x) if _is_all(y, neutral[node.op]) else None


def double_negation(node: GraphNode, context: Context) -> Replacement:
    """`-(-x)` is `x`."""
    inner = context.made_by(node.inputs[0], "negative") if _is(node, "negative") else None
    return (inner.inputs[0],) if inner else None


def cancelling_transposes(node: GraphNode, context: Context) -> Replacement:
    """`x.T.T` is `x`."""
    inner = context.made_by(node.inputs[0], "transpose") if _is(node, "transpose") else None
    if inner is None:
        return None
    axes = [inner.parameters[0][axis] for axis in node.parameters[0]]
    return (inner.inputs[0],) if axes == sorted(axes) else None


def merged_reshapes(node: GraphNode, context: Context) -> Replacement:
    """Of two reshapes in a row, only the second counts."""
    inner = context.made_by(node.inputs[0], "reshape") if _is(node, "reshape") else None
    return dataclasses.replace(node, inputs=inner.inputs) if inner else None


def implicit_broadcast(node: GraphNode, context: Context) -> Replacement:
    """An elementwise op broadcasts its operands by itself."""
    if node.primitive.kind is not Kind.ELEMENTWISE or not node.outputs[0].spec.is_known:
        return None
    for position, symbol in enumerate(node.inputs):
        if inner := context.made_by(symbol, "broadcast_to"):
            inputs = (*node.inputs[:position], inner.inputs[0], *node.inputs[position + 1 :])
            shapes: list[Any] = [each.spec.shape for each in inputs]
            known = all(each.spec.is_known for each in inputs)
            if known and np.broadcast_shapes(*shapes) == node.outputs[0].spec.shape:
                return dataclasses.replace(node, inputs=inputs)
    return None


def square(node: GraphNode, _context: Context) -> Replacement:
    """`x ** 2` is `x * x`."""
    if not _is(node, "power") or node.outputs[0].spec.dtype.kind != "f":
        return None
    x, y = node.inputs
    if _is_all(y, 2) and _stands_for(node, x):
        return dataclasses.replace(node, primitive=OPS["multiply"], inputs=(x, x))
    return None


def already_masked(node: GraphNode, context: Context) -> Replacement:
    """A gradient that is zero outside a mask need not be masked with it again."""
    if not _is(node, "keep") or (maker := context.producers.get(node.inputs[0])) is None:
        return None
    from_loop = maker.op == "control_backward" and (node.inputs[0], node.inputs[1]) in zip(
        maker.outputs[::2], maker.outputs[1::2], strict=False
    )
    twice = _is(maker, "keep") and maker.inputs[1] is node.inputs[1]
    return node.inputs[:1] if from_loop or twice else None


def exact_text(number: Any) -> str:
    """Unlike `repr`, it tells the sign of a NaN."""
    return (
        f"{number!r}{'-' * (isinstance(number, float | np.floating) and bool(np.signbit(number)))}"
    )


def _comparable(value: Any) -> Any:
    # By text, because 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    simple = isinstance(value, (int, float, complex, str, slice, np.generic, np.dtype))
    return repr(value) if simple or type(value).__name__ == "Slot" else id(value)


def common_subexpression(node: GraphNode, context: Context) -> Replacement:
    """The same op on the same values is computed once."""
    if node.primitive.is_impure:
        return None
    inputs = [
        (exact_text(symbol.constant), symbol.spec)
        if isinstance(symbol.constant, (int, float, complex, np.generic))
        else symbol
        for symbol in node.inputs
    ]
    key = (node.primitive, *inputs, repr(map_leaves(_comparable, node.parameters)))
    first = context.computed.setdefault(key, node)
    return None if first is node else first.outputs


RULES: tuple[Callable[[GraphNode, Context], Replacement], ...] = (
    constant_folding,
    identity,
    neutral_element,
    double_negation,
    cancelling_transposes,
    merged_reshapes,
    implicit_broadcast,
    square,
    already_masked,
    common_subexpression,
)
