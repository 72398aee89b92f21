"""Whose code is behind a node. These are quick enough to ask of every node on a tape."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.custom.recording import CustomOp
from workbench.inspect.nodes import TapeNode


def origin_of(node: TapeNode) -> str:
    """One of "Function", "Operator" and "cached", or nothing for the library's own nodes."""
    op = node._call_node.op
    if isinstance(op, CustomOp) and not op.cls._call_type.is_foreign:
        return op.cls._call_type.kind
    return "cached" if node.is_cached_call else ""


def cached_name(node: TapeNode) -> str | None:
    """The function that a cached call ran."""
    program = getattr(node._call_node.op, "program", None)
    return None if program is None else str(program.graph.name)


def any_impure(nodes: Iterable[TapeNode]) -> bool:
    """Whether a backward pass would run the user's own code, which a view never does unasked."""
    return any(
        (isinstance(op, CustomOp) and not op.cls._is_harmless)
        or getattr(getattr(op, "program", None), "has_custom_ops", False)
        or getattr(op, "is_impure", False)
        for op in {node._call_node.op for node in nodes}
    )
