"""The parameters of wrapped code, as variables whose gradients go to the parameters' `.grad`."""

import functools
import inspect
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.utils.weak import WeakIdKeyDictionary

from workbench.cached.guards import cell_contents
from workbench.core import devices
from workbench.core.array import Array, Storage
from workbench.core.modes import Scope, current_trace, state
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.sites import Call, user_frame
from workbench.core.trees import leaves
from workbench.core.variables import Variable
from workbench.core.versions import snapshot
from workbench.custom.buffers import same_bits
from workbench_torch.tensors import as_raw, as_tensor, on_cupys_stream

_known: Any = WeakIdKeyDictionary()


def is_for_a_held_tape() -> bool:
    """Also inside a cached call, which has a recording of its own or none."""
    scope: Any = (state.outer, state.recording)
    while scope is not None and (scope[1] is None or scope[1].log.open is None):
        scope = scope[0]
    return scope is not None


class _ParameterVariable(Variable):
    __slots__ = ("tensor",)

    tensor: "weakref.ref[Tensor]"

    def set_grad(self, grad: Array | None) -> None:
        tensor = self.tensor()
        if trace := current_trace():
            trace.give_up("it calls backward into a PyTorch parameter")
        if tensor is None or grad is None:
            return
        value = getattr(grad._value, "concrete", grad._value)
        with Scope(False), torch.no_grad(), on_cupys_stream(devices.device_of(value)):
            if tensor.grad is None:
                tensor.grad = torch.empty_like(tensor).copy_(as_tensor(value))
            else:
                tensor.grad += as_tensor(value)


class ParameterArray(Array):
    """Follows a parameter, which an optimizer overwrites without telling anyone.

    Only a held tape shows its value, so only for one is that copied.
    """

    __slots__ = ("_copy", "_leaf", "_live", "_place", "_record")

    def __init__(self, tensor: Tensor, name: str) -> None:
        frame = user_frame(inspect.currentframe())  # type: ignore[arg-type]
        record = self._record = _ParameterVariable(name, "write", Call(frame.f_code), frame.f_lasti)
        record.tensor = weakref.ref(tensor)
        record.born = -1  # like the parameter, it is older than any trace that comes across it
        self._storage = Storage()
        self._storage.variable = record
        self._place: object = None
        self._copy: weakref.ref[Any] | None = None
        self._follow()

    def _follow(self) -> bool:
        """Catch up with a parameter that was moved or cast. Says whether it wants a gradient."""
        tensor = self._record.tensor()
        if tensor is None:
            return False
        with torch._C.DisableTorchFunction():
            if (place := (tensor.data_ptr(), tensor.shape, tensor.dtype)) != self._place:
                self._live = as_raw(tensor, f"The parameter `{self._record.name}`")
                self._place, self._leaf = place, self._record.leaf(self._live)
            return tensor.requires_grad

    @property
    def _value(self) -> Value:
        self._follow()
        if not is_for_a_held_tape():
            return self._live
        with on_cupys_stream(devices.device_of(self._live)):  # after the optimizer's kernels
            return self._as_it_is_now()

    def _as_it_is_now(self) -> Value:
        copy = self._copy and self._copy()
        if copy is None or not same_bits(self._live, copy):
            if copy is not None:
                self._record.written()
                self._leaf = self._record.leaf(self._live)
            copy = snapshot(self._live)
            self._copy = weakref.ref(copy)
        return copy

    @property
    def _node(self) -> Node | None:  # type: ignore[override]
        return self._leaf if self._follow() else None


def known_array(tensor: Tensor) -> ParameterArray | None:
    return _known.get(tensor)  # type: ignore[no-any-return]


def array_for(tensor: Tensor, name: str) -> ParameterArray:
    if (array := known_array(tensor)) is None:
        array = _known[tensor] = ParameterArray(tensor, name)
    return array


def parameters_named_by(code: Any) -> dict[Tensor, str]:
    """The parameters of a module, or those that a function names, directly or in a container."""
    if isinstance(code, nn.Module):
        return {tensor: name for name, tensor in code.named_parameters()}
    found: dict[Tensor, str] = {}
    for name, each in _named_by(code):
        if isinstance(each, nn.Module):
            prefix = "" if name == "self" else name
            found |= {tensor: path for path, tensor in each.named_parameters(prefix)}
        elif isinstance(each, Tensor) and each.is_leaf and each.requires_grad:
            found[each] = name
    return found


def modules_named_by(code: Any) -> list[nn.Module]:
    named = [code, *(each for _name, each in _named_by(code))]
    return [each for each in named if isinstance(each, nn.Module)]


def _named_by(code: Any) -> Iterator[tuple[str, Any]]:
    named: dict[str, Any] = {}
    if isinstance(code, functools.partial):
        yield from _named_by(code.func)
        named = {"argument": code.args, **code.keywords}
    elif inspect.ismethod(code):
        named = {"self": code.__self__}
    elif inspect.isfunction(code):
        named = {key: code.__globals__.get(key) for key in code.__code__.co_names}
        for key, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
            named[key] = cell_contents(cell, None)
    for name, tree in named.items():
        yield from ((name, each) for each in leaves(tree))


def graph_behind(results: Iterable[Tensor]) -> list[Any]:
    """The nodes of Torch's graph that lead to some tensors."""
    found: list[Any] = []
    for each in results:
        if each.requires_grad:
            found.append(each.grad_fn or get_gradient_edge(each).node)
    seen = {None, *found}
    for node in found:  # which grows on the way
        for parent, _output in node.next_functions:
            if parent not in seen:
                seen.add(parent)
                found.append(parent)
    return found


class SavedAsTheyWere(torch.autograd.graph.saved_tensors_hooks):
    """Lets a held tape step through a call after the optimizer has changed its parameters."""

    def __init__(self) -> None:
        sizes: list[int] = []

        def pack(tensor: Tensor) -> tuple[Tensor, int]:
            base = tensor if tensor._base is None else tensor._base
            saved = tensor.detach()
            if base not in _known and not isinstance(base, nn.Parameter):
                sizes.append(saved.nbytes if saved.layout is torch.strided else 0)
            elif saved.is_cpu:  # every call shares one copy for as long as nothing changes
                saved = as_tensor(snapshot(as_raw(saved, "A parameter")))
            else:
                saved = saved.clone()
            return saved, saved._version

        self.sizes = sizes
        super().__init__(pack, _unpack)


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    tensor, version = packed
    if tensor._version != version:  # Torch leaves this check to whoever packs
        raise RuntimeError(
            f"A tensor of shape {tuple(tensor.shape)} that Torch needs for backward was modified "
            "by an inplace operation. Use the out-of-place form, or clone the tensor first."
        )
    return tensor
