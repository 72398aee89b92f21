"""The short texts that name nodes and cards."""

from __future__ import annotations

from workbench.inspect.folding import Card
from workbench.inspect.nodes import TapeNode
from workbench.inspect.origins import cached_name
from workbench.inspect.structure import is_leaf

MAX_OPERANDS = 32  # More are not listed.


def printable(text: str) -> str:
    """`text` on one line, without the characters that XML and DOT cannot hold."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "�" for c in text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def expression(node: TapeNode) -> str:
    """The op with its constants in place and a dot for each arrow, such as `matmul(X, ·)`."""
    if is_leaf(node) or len(node._node.parents) > MAX_OPERANDS:
        return node.op
    operands = node.operands
    if all(operand.node is not None for operand in operands):
        if node.detail.startswith("["):
            return node.op + node.detail
        return f"{node.op}({node.detail})" if node.detail else node.op
    arguments = ["·" if operand.node is not None else operand.label for operand in operands]
    return f"{node.op}({', '.join(filter(None, [*arguments, node.detail]))})"


def short_name(node: TapeNode) -> str:
    return printable(node.name or node.op)


def heading(node: TapeNode, closed_call: str | None = None) -> tuple[str, str]:
    """A title in two parts, the name and the rest: `h` and ` = tanh`. Either may be empty."""
    name = printable(node.name or "")
    if name and is_leaf(node):
        return name, ""
    function = closed_call or cached_name(node)
    rest = printable(expression(node) if function is None else f"{function}()")
    return name, f" = {rest}" if name else rest


def card_heading(card: Card) -> tuple[str, str]:
    if card.arrival:
        return short_name(card.node), f" · {card.arrival}"
    return heading(card.node, card.call.name if card.call else None)


def shape_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
