"""Finding a tensor on a tape, so that inspection takes tensors wherever it takes `wb.Array`s."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from workbench.core.array import Array, storage_of
from workbench.core.creation import mark
from workbench.core.errors import GraphError
from workbench.core.memory import Log
from workbench.core.node import Leaf, Node
from workbench.core.shadows import held_log
from workbench.core.tape import Tape
from workbench_torch.calling.parameters import known_array
from workbench_torch.recording.tape import TorchTape
from workbench_torch.tensors import on_host


def array_for(tensor: Tensor, tape: Tape | None) -> Array:
    """A handle with the history that `tape`, or else the latest tape that has it, recorded."""
    with torch._C.DisableTorchFunction():
        if isinstance(tape, TorchTape):
            node = tape._sources.recorded_node(tensor)
        else:
            node = _latest_node(tensor)
        if node is not None:
            array = Array.wrap(on_host(tensor), node)
            storage_of(array).variable = node.variable if type(node) is Leaf else None
            return array
    if (parameter := known_array(tensor)) is not None:
        return parameter
    raise GraphError(
        "This tensor is not on a held tape. Compute it from one with requires_grad inside "
        "`with wb.torch.record() as tape:`, and keep `tape`."
    )


def marked(tensor: Tensor, name: str) -> Tensor:
    """`wb.mark`. The code that calls it also runs with no tape, or with no gradients."""
    log = held_log()
    with contextlib.suppress(GraphError):
        mark(array_for(tensor, log.tape() if log and log.tape else None), name)
    return tensor


def _latest_node(tensor: Tensor) -> Node | None:
    grad_fn: Any = tensor.grad_fn
    marks = grad_fn.metadata.items() if grad_fn else ()
    nodes = [
        mark[0]
        for key, mark in marks
        if type(key) is tuple and key[1:] == (tensor.output_nr,) and type(key[0]) is Log
    ]
    return next((node for node in reversed(nodes) if node.holder is not None), None)
