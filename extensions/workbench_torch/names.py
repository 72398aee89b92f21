"""`wb.torch`: Torch's own names, with each function bridged when it is first asked for."""

import difflib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from workbench_torch.calling.functions import BridgedFunction
from workbench_torch.recording.tape import TorchTape


class Namespace:
    """Stands for `torch`, or for a module inside it."""

    def __init__(self, module: ModuleType, path: str) -> None:
        self.__module, self.__path = module, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Namespace__")):
            raise AttributeError(name)
        path = f"{self.__path}.{name}"
        try:
            found = getattr(self.__module, name)
        except AttributeError:
            close = difflib.get_close_matches(name, dir(self), 1)
            hint = f" Did you mean wb.{self.__path}.{close[0]}?" if close else ""
            raise AttributeError(f"PyTorch {torch.__version__} has no `{path}`.{hint}") from None
        if isinstance(found, ModuleType):
            found = Namespace(found, path)
        elif callable(found) and not isinstance(found, type):
            shown = path.replace("torch.nn.functional.", "F.")
            found = BridgedFunction(found, shown, is_users=path.startswith("torch.ops."))
        setattr(self, name, found)
        return found

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.__module), *vars(type(self))})

    def __repr__(self) -> str:
        return f"<wb.{self.__path}>"


class Bridge(Namespace):
    """Any function of `torch` on workbench arrays, and `wrap` and `record`."""

    def __init__(self) -> None:
        super().__init__(torch, "torch")

    @staticmethod
    def wrap(fn_or_module: Callable[..., Any]) -> BridgedFunction:
        """Your own Torch function or `nn.Module`, as a function of workbench arrays.

        `backward` adds to the `.grad` of its parameters, as it would in Torch.
        """
        if isinstance(fn_or_module, BridgedFunction):
            return fn_or_module
        if not callable(fn_or_module) or isinstance(fn_or_module, type):
            raise TypeError(
                f"wb.torch.wrap takes a function or an nn.Module instance, not {fn_or_module!r}."
            )
        name = getattr(fn_or_module, "__name__", type(fn_or_module).__name__)
        return BridgedFunction(fn_or_module, name, is_users=True)

    @staticmethod
    def record() -> TorchTape:
        """A new tape, on which the PyTorch code inside `with wb.torch.record() as tape:` goes."""
        return TorchTape()
