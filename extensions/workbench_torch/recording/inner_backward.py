"""Gradients that the recorded code itself takes or changes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from workbench.core.array import Array
from workbench.core.backward import differentiate
from workbench.core.dispatch import OUTPUT
from workbench.core.errors import GraphError
from workbench.core.node import Leaf, Node
from workbench.core.protocols import one_call
from workbench.core.trees import leaves
from workbench_torch.recording.nodes import NodeMaker
from workbench_torch.recording.ops import RecordedCall, TorchOp

Hook = Callable[[Tensor], Any]


def noticed_hook(nodes: NodeMaker, tensor: Tensor, hook: Hook) -> Hook:
    """A hook that turns out to change the gradient becomes part of its node's rule."""
    node = nodes.sources.recorded_node(tensor)
    if node is None or type(node) is Leaf or node.args is None:
        return hook
    owner, output = node.args if node.op is OUTPUT else (node, 0)

    def noticed(g: Tensor) -> Any:
        version = g._version
        changed = hook(g)
        call = owner.args[-1] if owner.args else None
        is_changed = g._version != version or (changed is not None and changed is not g)
        if is_changed and type(call) is RecordedCall and (output, hook) not in call.hooks:
            call.hooks = [*call.hooks, (output, hook)]
            owner.op = TorchOp(owner.op.name, numpy_name=owner.op.numpy_name, is_impure=True)
        return changed

    return noticed


def recorded_grad(nodes: NodeMaker, args: Any, kwargs: Any) -> Any:
    """`torch.autograd.grad` with `create_graph`, whose gradients are results like any other."""
    nodes.gradients.is_deaf = True
    try:
        found = torch.autograd.grad(*args, **kwargs)
    finally:
        nodes.gradients.is_deaf = False
    if not nodes.concern_the_tape(leaves(found)):
        return found
    heads, inputs = args
    seeds = leaves([kwargs.get("grad_outputs")])
    made: list[Node | None] = [None] * len(found)
    is_usual = len(seeds) in (0, len(heads)) and not kwargs.get("is_grads_batched")
    if is_usual and all(isinstance(each, Tensor) for each in (*heads, *inputs)):
        groups = [[Array.wrap(*nodes.source_of(x)[::-1]) for x in each] for each in (*args, seeds)]
        made = _by_the_engine(*groups) or made
    for result, node in zip(found, made, strict=True):
        if result is not None and nodes.is_new(result):
            if node is None:
                nodes.add_unseen(result, "grad")
            else:
                nodes.follow(result, node)
    return found


def _by_the_engine(heads: list[Array], inputs: list[Array], seeds: list[Any]) -> list[Node | None]:
    """The engine records the same backward as one call, unless that would run the user's code."""
    unseen, seen = [each._node for each in heads], set()
    while unseen:
        if (node := unseen.pop()) is not None and node not in seen:
            if node.op.is_impure or node.args is None:
                return []
            seen.add(node)
            unseen += node.parents
    pairs = list(zip(heads, seeds or [None] * len(heads), strict=True))
    try:
        return [each._node for each in one_call(differentiate, "grad")(pairs, inputs, True)]
    except GraphError:
        return []
