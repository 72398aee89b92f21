"""Names for modules and for the tensors that gradients end at, as the user's code has them."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, nn

from workbench.core.sites import is_library

_MOST_ITEMS = 256  # a longer list is not searched


def label_of(module: nn.Module, caller: nn.Module | None) -> str:
    """Its attribute in the module that calls it. A position in a list says less than its class."""
    for path, each in caller.named_modules() if caller is not None else ():
        if each is module and path and not (name := path.rpartition(".")[2]).isdigit():
            return str(name)
    return type(module).__name__


class TensorNames:
    """Parameters go by their keys in `state_dict`, and other tensors by the user's variables."""

    def __init__(self) -> None:
        self._parameters: dict[int, tuple[Tensor, str]] = {}
        self._modules: dict[int, nn.Module] = {}
        self._taken: set[str] = set()

    def name_of(self, tensor: Tensor, around: Sequence[nn.Module], frame: FrameType) -> str | None:
        if around and id(around[0]) not in self._modules:
            known = (name for name, each in _variables(frame) if each is around[0])
            names = [name for name in known if name != "self"]
            self._learn(around[0], names[-1] if names else type(around[0]).__name__)
        if id(tensor) in self._parameters:
            return self._parameters[id(tensor)][1]
        modules = []
        for name, each in _variables(frame):
            if each is tensor:
                return name
            if isinstance(each, nn.Module):
                modules.append((each, name))
        for module, name in modules if isinstance(tensor, nn.Parameter) else ():
            if any(each is tensor for each in module.parameters()):
                self._learn(module, name)
                return self._parameters[id(tensor)][1]
        return None

    def _learn(self, module: nn.Module, variable: str) -> None:
        self._modules[id(module)] = module
        new = {key: x for key, x in module.named_parameters() if id(x) not in self._parameters}
        # Keys such as "weight" tell nothing apart without the module's own name.
        is_vague = not module._modules or not self._taken.isdisjoint(new)
        for key, tensor in new.items():
            name = f"{variable}.{key}" if is_vague else key
            self._parameters[id(tensor)] = tensor, name
            self._taken.add(name)


def _variables(innermost: FrameType) -> Iterator[tuple[str, Any]]:
    """The variables of the user's frames, with the items of lists and dicts after the rest."""
    spaces: dict[int, dict[str, Any]] = {}
    frame: FrameType | None = innermost
    while frame is not None:
        if not is_library(frame):
            if "site-packages" not in frame.f_code.co_filename:
                spaces[id(frame)] = _locals_of(frame)
                spaces[id(frame.f_globals)] = frame.f_globals
            if frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    containers = []
    for space in spaces.values():
        for name, value in list(space.items()):
            if name.startswith(("_", "@", ".")) or name in ("In", "Out"):  # IPython's own
                continue
            if type(value) in (list, tuple, dict):
                containers.append((name, value))
            else:
                yield name, value
    for name, container in containers:
        items = container.items() if type(container) is dict else enumerate(container)
        for key, value in items if len(container) <= _MOST_ITEMS else ():
            yield (key if type(key) is str else f"{name}[{key}]"), value


def _locals_of(frame: FrameType) -> dict[str, Any]:
    shown = frame.f_locals
    found = dict(shown)
    # Before Python 3.13 a function's frame keeps that dict, and with it whatever is deleted later.
    is_a_copy = type(shown) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_a_copy and frame.f_trace is None and sys.getrefcount(shown) <= 3:  # no debugger has it
        shown.clear()
    return found
