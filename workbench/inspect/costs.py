"""What each op on a tape costs. Recording notes no times, so each op is run again by itself."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.dispatch import OUTPUT
from workbench.core.engine import shares_of
from workbench.core.indexing import GETITEM, IN_PLACE
from workbench.core.memory import bytes_in
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.shadows import parts_of
from workbench.core.versions import restored
from workbench.custom.recording import CustomOp
from workbench.inspect.nodes import TapeNode

_WORTH_REPEATING = 1e-3  # seconds; a quicker op is timed three times


@dataclass(frozen=True)
class Cost:
    """Seconds in NumPy, without workbench's bookkeeping, and the bytes of new values.

    A time is None where it cannot be measured: the values are released, no gradient arrived, or
    it would mean running a custom op again.
    """

    forward: float | None
    backward: float | None
    nbytes: int


def cost_of(shown: TapeNode) -> Cost:
    """That of one call, with the ops hidden inside it."""
    nodes = [shown._node, *shown._view.index.shown_inputs(shown._node)[1]]
    nodes = [node for node in nodes if node.parents and node.op is not OUTPUT]
    with np.errstate(all="ignore"):
        times = [_times(node, shown) for node in nodes]
    forward, backward = ([each[at] for each in times if each[at] is not None] for at in (0, 1))
    nbytes = sum(_new_bytes(node) for node in nodes) if nodes else bytes_in(shown._raw_value)
    return Cost(sum(forward) if forward else None, sum(backward) if backward else None, nbytes)


def _new_bytes(node: Node) -> int:
    if node.op in IN_PLACE:
        return bytes_in(node.args[1]) if node.args else 0
    is_view = node.op.view and getattr(node.value, "base", None) is not None
    return 0 if is_view else bytes_in(node.value)


def _times(node: Node, shown: TapeNode) -> tuple[Any, Any]:
    op = node.op
    program = getattr(op, "program", None)
    if node.args is None or isinstance(op, CustomOp) or (program and program.has_custom_ops):
        return None, None
    if op.is_impure and not program:  # as a `torch.autograd.Function` is
        return None, None
    operands, parameters = parts_of(node)
    if op is GETITEM or op in IN_PLACE:  # the buffer may not have been kept, and any will do
        operands[0] = np.empty(operands[0].shape, operands[0].dtype)
    if program:
        if program.kept:  # timing it would use up random numbers
            return None, None
        plan, (saved, _tracked) = program.plan(), parameters
        backward = saved.heads and _seconds(
            lambda: program.backward(saved, saved.heads, saved.wanted)
        )
        return _seconds(lambda: plan.run(*operands)), backward or None
    if op in IN_PLACE:
        forward = _seconds(lambda: IN_PLACE[op](operands[0], parameters[0], operands[1]))
    else:
        forward = _seconds(lambda: op.forward(*([operands] if op.joint else operands), *parameters))

    g = _gradient_of(node, shown)
    if g is None:
        return forward, None
    wanted, args = [parent is not None for parent in node.parents], node.args
    return forward, _seconds(lambda: shares_of(node, g, node.value, args, wanted))


def _gradient_of(node: Node, shown: TapeNode) -> Value:
    if node.shape is None:  # several results, of which this is one
        own = getattr(shown._node, "grad", None) if shown._node.op is OUTPUT else None
        return None if own is None else {parts_of(shown._node)[1][0]: own}
    g = getattr(node, "grad", None)
    if g is not None and node.op in IN_PLACE:  # restoring it would cost more than the op does
        return np.empty(node.shape, node.dtype)
    return restored(g)


def _seconds(function: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 and sum(times) < _WORTH_REPEATING:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
