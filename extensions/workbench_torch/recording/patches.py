"""The little that a `TorchFunctionMode` cannot see, patched into Torch while any block records."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.autograd.function import _SingleLevelFunction

from workbench.core.modes import state
from workbench.core.recording import Recording
from workbench.core.sites import shown_frames

recorders: dict[Recording | None, Any] = {}  # by the recording of each open block
_lock = threading.Lock()
_undo = ExitStack()
_originals: dict[str, Any] = {}


def _call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    recorder = recorders.get(state.recording)
    if recorder is None:
        return _originals["_call_impl"](module, *args, **kwargs)
    label = shown_frames[sys._getframe()] = recorder.enter_module(module)
    returned = None
    try:
        returned = _originals["_call_impl"](module, *args, **kwargs)
        return returned
    finally:
        del shown_frames[sys._getframe()]
        recorder.leave_module(label, returned)


def _apply_function(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Function.apply` ends up here, even through an `apply` that was looked up beforehand."""
    apply = super(_SingleLevelFunction, cls).apply
    recorder = recorders.get(state.recording)
    if recorder is None:
        return apply(*args, **kwargs)
    return recorder.apply_custom(cls, apply, args, kwargs)


def _has_torch_function(args: Any) -> bool:
    """Transformer layers ask this before they take their fused path, whose results differ."""
    recorder = recorders.get(state.recording)
    if recorder is None or torch._C._len_torch_function_stack() != 1:
        return bool(_originals["has_torch_function"](args))
    mode = torch._C._pop_torch_function_stack()
    try:
        return bool(_originals["has_torch_function"](args)) or mode is not recorder
    finally:
        torch._C._push_on_torch_function_stack(mode)


def _patch(owner: Any, name: str, replacement: Any) -> None:
    if name in vars(owner):
        _originals[name] = vars(owner)[name]
        _undo.callback(setattr, owner, name, _originals[name])
    else:
        _undo.callback(delattr, owner, name)
    setattr(owner, name, replacement)


@contextmanager
def patched_for(recording: Recording, recorder: Any) -> Iterator[None]:
    with _lock:
        if not recorders:
            _patch(nn.Module, "_call_impl", _call_module)
            _patch(_SingleLevelFunction, "apply", classmethod(_apply_function))
            _patch(torch.overrides, "has_torch_function", _has_torch_function)
            if "torch._dynamo" in sys.modules:  # compiled code has no ops to show
                _undo.enter_context(torch.compiler.set_stance("force_eager"))
        recorders[recording] = recorder
    try:
        yield
    finally:
        with _lock:
            del recorders[recording]
            if not recorders:
                _undo.close()
