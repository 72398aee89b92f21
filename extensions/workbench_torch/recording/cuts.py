"""What goes on without its gradient, of which a replay and a diagnosis have to know."""

import copy

from torch import Tensor

from workbench.core.shadows import DETACH, EXITS, cast_shadow, note_exit
from workbench_torch.recording.functions import Function
from workbench_torch.recording.nodes import Inputs, NodeMaker
from workbench_torch.recording.ops import RecordedCall
from workbench_torch.recording.sources import copy_of
from workbench_torch.tensors import has_entries


def note_cuts(
    nodes: NodeMaker,
    function: Function,
    call: RecordedCall,
    inputs: Inputs,
    constants: dict[int, Tensor],
    written: list[Tensor],
) -> None:
    """`constants` are the call's results with no gradient, and `written` its untracked writes."""
    way = function.exit
    if function.exposes_memory:
        nodes.sources.versions_may_lie = True
    # An update of parameters ends a training step, and cuts nothing.
    if not all(each.is_leaf and each.requires_grad for each in written):
        way = EXITS["write"]
    constants = {at: each for at, each in constants.items() if has_entries(each)}
    if way is not None:
        for each in inputs.as_arrays():
            note_exit(way, each)
        for tensor in constants.values() if way is DETACH else ():
            nodes.sources.note_cut_off(tensor, inputs.values[0])
    elif constants:
        call = copy.copy(call)
        call.picks = list(constants)
        values = list(map(copy_of, constants.values()))
        cast_shadow(nodes.recording.log, function.op, inputs.as_arrays(), (call,), values)
        for tensor, value in zip(constants.values(), values, strict=True):
            nodes.sources.note_cut_off(tensor, value)
