"""Copy on write for the user's own Torch code, of which nothing is known before it runs."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from workbench_torch.writes import may_write, written_by

# These hand the memory to code that cannot be watched.
_EXPORTS = frozenset({"numpy", "__array__", "__dlpack__", "untyped_storage", "storage"})


@lru_cache(maxsize=4096)
def _only_reads(function: Callable[..., Any]) -> bool:
    return not may_write(function) and getattr(function, "__name__", "") not in _EXPORTS


def is_borrowed(tensor: Tensor) -> bool:
    """Whether it is on the memory of a workbench array."""
    return tensor.layout is torch.strided and getattr(
        tensor.untyped_storage(), "is_borrowed", False
    )


def move_to_own_memory(tensor: Tensor) -> None:
    """Its views, and whatever autograd has saved of it, move along."""
    storage: Any = tensor.untyped_storage()
    other = storage.clone()
    storage._swap_data_ptr_(other)
    storage.is_borrowed, storage.former = False, other  # which earlier results may point into


class CopyOnWrite(TorchFunctionMode):
    """Moves a borrowed tensor to memory of its own just before something writes to it."""

    def __init__(self, borrowed: list[Tensor]) -> None:
        self._positions: dict[int, int] = {}
        for at, tensor in enumerate(borrowed):
            storage: Any = tensor.untyped_storage()
            storage.is_borrowed = True  # a module may keep it, and write to it in a later call
            self._positions[storage._cdata] = at
        self.moved: set[int] = set()
        self.written: set[int] = set()

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and _only_reads(func):
            return func(*args)
        kwargs = kwargs or {}
        for tensor in written_by(func, args, kwargs):
            self._before_write(tensor, self.written)
        if getattr(func, "__name__", "") in _EXPORTS:
            self._before_write(args[0], self.moved)
        return func(*args, **kwargs)

    def _before_write(self, tensor: Any, noted: set[int]) -> None:
        if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided:
            return
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # as under `vmap`
            tensor = torch._C._functorch.get_unwrapped(tensor)
        if is_borrowed(tensor):
            move_to_own_memory(tensor)
        if (at := self._positions.get(tensor.untyped_storage()._cdata)) is not None:
            self.moved.add(at)
            noted.add(at)
