"""Sending gradients, with their masks, back through a replay of a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from workbench.core.array import Array, raw
from workbench.core.engine import BackwardPass
from workbench.core.linearize import ARGUMENT
from workbench.core.modes import Scope, state
from workbench.core.node import CONSTANT, Node, new_leaf, next_order
from workbench.core.op import Kind, Op, Value
from workbench.core.recording import Recording
from workbench.core.shares import Selected
from workbench.core.sums import GradientSum

# A gradient, or a `Selected` one, for each output that has any, by position.
Heads = Mapping[int, Any]
# For each input: 0 for no gradient, 1 for a gradient, 2 for a gradient with its mask.
Wanted = tuple[int, ...]


def layout_of_shares(shares: Any) -> list[int]:
    return [0 if share is None else 2 if type(share) is Selected else 1 for share in shares]


def flattened(shares: Heads) -> list[Value]:
    flat = []
    for share in shares.values():
        if share is not None:
            flat += [share.g, share.mask] if type(share) is Selected else [share]
    return flat


def shares_from(flat: Sequence[Value], layout: list[int]) -> list[Any]:
    remaining = iter(flat)
    shares: list[Any] = []
    for count in layout:
        share = next(remaining) if count else None
        shares.append(Selected(next(remaining), share) if count == 2 else share)
    return shares


def seeds_for(outputs: Sequence[Any], heads: Heads) -> list[tuple[Node, Any]]:
    nodes = {at: getattr(outputs[at], "_node", None) for at in heads}
    return [(node, heads[at]) for at, node in nodes.items() if node is not None]


# Where a replay's gradients end. Unlike a variable's leaf, it collects their mask.
_MASKED_INPUT = Op("input", CONSTANT.forward, kind=Kind.MOVEMENT, listed=False)


class _UpToTheInputs(BackwardPass):
    """Keeps the gradients of the wanted nodes together with their masks."""

    @cached_property
    def totals(self) -> dict[Node, Any]:
        return {}

    def _visit(self, node: Node, total: Any, args: tuple[Any, ...]) -> None:
        if node in self.wanted:
            self.totals[node] = total
        super()._visit(node, total, args)


def are_tracked(heads: Heads) -> bool:
    return any(isinstance(each, Array) for each in flattened(heads))


def pull_back(
    forward: Callable[[list[Array]], Sequence[Any]],
    inputs: Sequence[Value],
    heads: Heads,
    wanted: Wanted,
    doubts_heads: bool = False,
) -> list[Any]:
    """Record `forward` and run the engine on it. The inputs and heads are raw, or all tracked.

    With `doubts_heads` an empty mask means no gradient, as it may for a state that a branch skips.
    """
    tracked = are_tracked(heads)
    recording = (tracked and state.recording) or Recording(private=True)
    start = next_order()
    with Scope(recording):
        arrays, ends = [], []
        for value, want in zip(inputs, wanted, strict=True):
            if want and tracked:
                array = ARGUMENT(value)
            elif tracked and isinstance(value, Array):
                array = value  # a later derivative may want it
            else:
                op = _MASKED_INPUT if want == 2 else CONSTANT
                array = Array.wrap(
                    raw(value), new_leaf(value, recording.call, 0, op) if want else None
                )
            arrays.append(array)
            ends.append(array._node if want else None)
        seeds = seeds_for(forward(arrays), heads)
        inner = {end for end in ends if end is not None and end.parents}
        engine = _UpToTheInputs(
            seeds, oldest=start, wanted=inner, tracked=tracked, doubts_seeds=doubts_heads
        )
        engine.run()
    shares = []
    for end, want in zip(ends, wanted, strict=True):
        share = engine.totals.get(end) if tracked else engine.pending.get(end)  # type: ignore[arg-type]
        if type(share) is GradientSum:
            masked = want == 2 and share.mask is not None
            share = Selected(share.mask, share.value) if masked else share.value
        shares.append(share)
    return shares
