"""What a bridged call computes, as a function from tensors to tensors."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.core.errors import UnsupportedError
from workbench.core.trees import map_leaves
from workbench_torch.arguments import Slot, Template
from workbench_torch.calling.guard import CopyOnWrite, is_borrowed, move_to_own_memory
from workbench_torch.tensors import vjp
from workbench_torch.writes import written_by

_HOLD_NO_TENSOR = (bool, int, float, complex, str, torch.dtype, torch.device)
# The same memory under a new node, which Torch allows to be written to although a leaf is not.
# It takes a list sooner than a `torch.Size`.
_alias = torch.ops.aten._unsafe_view.default._op
_push_mode, _pop_mode = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack


class Layout(NamedTuple):
    """What to do with the outputs of a call."""

    returned: Any  # what the function returned, with a `Slot` for each output
    writes: Sequence[tuple[int, int]] = ()  # an operand that it wrote to, and the output for that


_ONE_TENSOR = Layout(Slot(0))


class Plan:
    """A function of Torch's own with its arguments. The first `count` operands go in the slots."""

    __slots__ = ("count", "function", "name", "template")

    is_users = False

    def __init__(self, function: Callable[..., Any], name: str, template: Template, count: int):
        self.function, self.name, self.template, self.count = function, name, template, count

    @property
    def generator(self) -> torch.Generator | None:
        generator = self.template.kwargs.get("generator")
        return generator if generator and isinstance(generator, torch.Generator) else None

    def evaluate(self, operands: list[Tensor]) -> tuple[list[Tensor], Layout]:
        """The outputs. The memory of `operands` is left as it is."""
        written = written_by(self.function, self.template.args, self.template.kwargs)
        copied = sorted({x.index for x in written if type(x) is Slot}) if written else written
        given = operands
        if copied:
            given = [x.clone() if at in copied else x for at, x in enumerate(operands)]
        args, kwargs = self.template.filled(given)
        returned = self.function(*args, **kwargs)
        for operand in operands:
            if operand._version:
                raise self._unforeseen_write()
        if type(returned) is Tensor and not copied:
            return [returned], _ONE_TENSOR
        return self._laid_out(returned, given, copied)

    def _laid_out(
        self, returned: Any, given: list[Tensor], written: list[int]
    ) -> tuple[list[Tensor], Layout]:
        outputs: dict[int, tuple[Slot, Tensor]] = {}

        def slot_for(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return outputs.setdefault(id(leaf), (Slot(len(outputs)), leaf))[0]
            if self.is_users and not isinstance(leaf, _HOLD_NO_TENSOR):
                raise UnsupportedError(
                    f"{self.name} returned a {type(leaf).__name__}, through which no gradient "
                    "could be followed. Return tensors, alone or in tuples, lists and dicts."
                )
            return leaf

        layout = Layout(
            map_leaves(slot_for, returned), [(at, slot_for(given[at]).index) for at in written]
        )
        return [tensor for _slot, tensor in outputs.values()], layout

    def _unforeseen_write(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self.name} wrote to an argument where that could not be seen in time, as in "
            "compiled code, and so has changed an array that may be recorded. Make that array "
            "again, and .clone() it on Torch's side before the write."
        )


class UsersPlan(Plan):
    """The user's own code, which may write to anything and keep anything."""

    __slots__ = ()

    is_users = True

    def evaluate(self, operands: list[Tensor]) -> tuple[list[Tensor], Layout]:
        given = []
        for each in operands[: self.count]:
            given.append(_alias(each, [*each.shape]) if each.requires_grad else each)
        guard = CopyOnWrite(given)
        if _is_scripted(type(self.function)):  # type: ignore[arg-type]
            for at, each in enumerate(given):
                move_to_own_memory(each)
                guard.moved.add(at)
        args, kwargs = self.template.filled(given)
        _push_mode(guard)  # what `with guard:` does, in a third of the time
        try:
            returned = self.function(*args, **kwargs)
        finally:
            _pop_mode()
        for at, each in enumerate(given):
            if each._version:
                if at not in guard.moved:
                    raise self._unforeseen_write()
                guard.written.add(at)
        if type(returned) is Tensor and not guard.written:
            outputs, layout = [returned], _ONE_TENSOR
        else:
            outputs, layout = self._laid_out(returned, given, sorted(guard.written))
        del returned
        for at in range(len(outputs)):
            if not (_is_alone(outputs, at) or is_borrowed(outputs[at])):
                outputs[at] = outputs[at].clone()
        return outputs, layout


@lru_cache(maxsize=256)
def _is_scripted(kind: type) -> bool:
    """No guard sees inside those."""
    return issubclass(kind, (torch.jit.ScriptModule, torch.jit.ScriptFunction))


def _references(tensors: list[Tensor], at: int) -> int:
    return sys.getrefcount(tensors[at])


_users_of_memory, _sample = torch._C._storage_Use_Count, [torch.ones(1)]
_ONLY_THE_LIST = _references(_sample, 0)
_ONLY_THE_TENSOR = _users_of_memory(_sample[0].untyped_storage()._cdata)


def _is_alone(tensors: list[Tensor], at: int) -> bool:
    """Whether reference counts prove that no module's state or parameter shares its memory."""
    if _references(tensors, at) > _ONLY_THE_LIST or tensors[at].layout is not torch.strided:
        return False
    storage = tensors[at].untyped_storage()
    others = _users_of_memory(storage._cdata) - _ONLY_THE_TENSOR
    if others == 1:  # which may be its own node
        others -= hasattr(type(tensors[at].grad_fn), "_raw_saved_result")
    return others <= 0 and storage.resizable()  # or else it is on loan from NumPy


class DerivativePlan(Plan):
    """The backward of another plan. Its operands are that plan's, and then gradients."""

    __slots__ = ("given", "original", "wanted")

    def __init__(self, original: Plan, count: int, given: list[int], wanted: list[int]) -> None:
        super().__init__(original.function, f"{original.name}.backward", original.template, count)
        self.original, self.given, self.wanted = original, given, wanted

    def evaluate(self, operands: list[Tensor]) -> tuple[list[Tensor], Layout]:
        return self.from_results(self.original.evaluate(operands[: self.count])[0], operands)

    def from_results(
        self, results: list[Tensor], operands: list[Tensor]
    ) -> tuple[list[Tensor], Layout]:
        inputs = [operands[at] for at in self.wanted]
        shares = vjp([results[at] for at in self.given], [*operands[self.count :]], inputs, True)
        return self._laid_out(shares, [], [])
