"""The engine's gradients and shares as ordinary arrays, which nobody will write to."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import raw
from workbench.core.indexing import IN_PLACE, add_into
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.shares import OutputShare, Passed, Scattered, Selected
from workbench.core.sites import LibraryCall
from workbench.core.sums import fit, keep


def written_part(whole: Value, index: Any) -> Value:
    """A write stands for the entries that it wrote. The rest may not have been filled yet."""
    return whole[index].copy()


def gradient_of(node: Node, g: Any) -> Value:
    g = raw(g.g if type(g) is Selected else g)
    return written_part(g, node.args[-1]) if node.op in IN_PLACE and node.args else g


def shares_to_inputs(
    node: Node, inputs: tuple[int | None, ...], shares: list[Any], masks: list[Any]
) -> Iterator[tuple[int, Value]]:
    """What leaves the user's call through this node, with the position of each receiver."""
    is_the_call = type(node.call) is not LibraryCall and len(inputs) == len(shares)
    masks = [None] * len(masks) if node.op.linear else masks
    # The parents are taken now, since the node may be freed before anyone looks.
    return (
        (at if is_the_call else inputs.index(parent.order), _dense(share, mask, parent))
        for at, (parent, share, mask) in enumerate(zip(node.parents, shares, masks, strict=True))
        if parent is not None and parent.order in inputs
        if share is not None and type(share) not in (Passed, OutputShare)
    )


def _dense(share: Any, mask: Value, parent: Node) -> Value:
    if type(share) is Scattered:
        whole = devices.full(raw(share.g), parent.shape, 0, parent.dtype)
        add_into(whole, share.index, raw(share.g))
        return whole
    if type(share) is Selected:
        selected = raw(share.mask)
        share, mask = share.g, selected if mask is None else selected & getattr(mask, "g", mask)
    share = raw(share) if mask is None else keep(raw(share), mask)
    return fit(np.array(share) if type(share) is complex else share, parent)
