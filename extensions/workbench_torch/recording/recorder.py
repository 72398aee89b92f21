"""Sees each Torch call of a block, lets it run as it is, and has it put on the tape."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, redispatch_function

from workbench.core.array import Array
from workbench.core.modes import state
from workbench.core.sites import Label, shown_frames
from workbench.core.trees import Path
from workbench.inspect.index import name_of
from workbench_torch.arguments import take_out
from workbench_torch.chance import LatestDraws
from workbench_torch.recording.cuts import note_cuts
from workbench_torch.recording.functions import Function, custom_function, function_of
from workbench_torch.recording.inner_backward import noticed_hook, recorded_grad
from workbench_torch.recording.naming import label_of
from workbench_torch.recording.nodes import NodeMaker
from workbench_torch.recording.ops import RecordedCall, tensors_in
from workbench_torch.writes import written_by

# One function to Torch, but a model to its reader.
_OPENED = torch.nn.functional.multi_head_attention_forward


class Recorder(TorchFunctionMode):
    def __init__(self, nodes: NodeMaker) -> None:
        self._nodes, self._recording = nodes, nodes.recording
        self._draws = LatestDraws()
        self._labels: dict[tuple[int, int], tuple[str, object, object]] = {}
        self._is_busy = False  # inside a call that is recorded as a whole, or not at all
        self._is_opening = False
        self._opened_frame: FrameType | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        function = function_of(func)
        if function.is_query or self._is_busy or state.recording is not self._recording:
            return func(*args, **kwargs)
        if func is _OPENED:
            return self._open(func, types, args, kwargs)
        if self._is_opening:
            self._show_opened_frame()
        self._is_busy = True
        try:
            if not function.is_autograd:
                return self._call(function, func, func, args, kwargs)
            if func is torch.autograd.grad and kwargs.get("create_graph"):
                return recorded_grad(self._nodes, args, kwargs)
            if func is Tensor.register_hook:
                return func(args[0], noticed_hook(self._nodes, *args, **kwargs))
            return func(*args, **kwargs)
        finally:
            self._is_busy = False

    def apply_custom(self, cls: Any, apply: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A `torch.autograd.Function` is one node, and what its `forward` does is not shown."""
        if self._is_busy:
            return apply(*args, **kwargs)
        self._is_busy = True
        try:
            return self._call(custom_function(cls), apply, cls.apply, args, kwargs)
        finally:
            self._is_busy = False

    def _call(self, function: Function, run: Any, repeat: Any, args: Any, kwargs: Any) -> Any:
        nodes = self._nodes
        template, operands = take_out(args, kwargs, function.takes_numbers)
        if not nodes.concern_the_tape(operands):
            return run(*args, **kwargs)
        # Before the call, which may overwrite its operands and draw random numbers.
        draws = self._draws.ahead(kwargs.get("generator")) if function.may_draw else ()
        call = RecordedCall(repeat, template, draws)
        inputs = nodes.look_up(operands, call)
        written: list[Tensor] = []
        roots = {}
        if function.may_write or "out" in kwargs:
            written = tensors_in(written_by(repeat, args, kwargs))
            roots = {id(x): nodes.sources.root_of(x) for x in written if x._base is not None}

        returned = run(*args, **kwargs)

        is_plain = len(operands) == function.arity == len(args) and (
            not kwargs or [*kwargs] == ["inplace"]
        )
        op = function.plain_op if is_plain else function.op
        if type(returned) is Tensor and not written and nodes.is_new(returned):
            nodes.add(op, call, inputs, [returned])
            return returned

        results = tensors_in(returned)
        picks: dict[int, tuple[int, Tensor]] = {}
        for at, each in enumerate([*results, *operands]):
            if at < len(results) or any(each is tensor for tensor in written):
                picks.setdefault(id(each), (at, each))
        tracked = {at: each for at, each in picks.values() if nodes.is_new(each)}
        if tracked:
            call.picks = list(tracked)
            made = nodes.add(op, call, inputs, list(tracked.values()), unseen_by_torch=roots)
            for tensor, node in zip(tracked.values(), made, strict=True):
                if id(tensor) in roots:
                    position = next(at for at, each in enumerate(operands) if each is tensor)
                    nodes.write_back(tensor, node, position, roots[id(tensor)])
        given = set(map(id, operands))
        constants = {at: x for at, x in picks.values() if at not in tracked and id(x) not in given}
        note_cuts(nodes, function, call, inputs, constants, [] if tracked else written)
        return returned

    def _open(self, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        """Record the calls that a function makes, and not the function."""
        self._is_opening = True
        try:
            with self:
                return redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        finally:
            if self._opened_frame is not None:
                del shown_frames[self._opened_frame]
            self._is_opening, self._opened_frame = False, None

    def _show_opened_frame(self) -> None:
        frame: Any = sys._getframe()
        while frame.f_code is not _OPENED.__code__:
            frame = frame.f_back
        self._is_opening, self._opened_frame, shown_frames[frame] = False, frame, None

    def enter_module(self, module: nn.Module) -> Label:
        modules = self._nodes.modules
        caller = modules[-1] if modules else None
        if (known := self._labels.get(key := (id(module), id(caller)))) is None:
            # With the modules themselves, so that their ids stay theirs.
            known = self._labels[key] = label_of(module, caller), module, caller
        modules.append(module)
        return Label(known[0])

    def leave_module(self, label: Label, returned: Any) -> None:
        self._nodes.modules.pop()
        with torch._C.DisableTorchFunction():
            self._note_outputs(label, returned, ())

    def _note_outputs(self, label: Label, returned: Any, path: Path) -> None:
        if isinstance(returned, Tensor):
            if (node := self._nodes.sources.recorded_node(returned)) is not None:
                label.outputs[node.order] = path
                # Only now is it known which op of a container takes the caller's name.
                if state.monitor is not None and node.value is not None and (name := name_of(node)):
                    state.monitor.marked(Array.wrap(node.value, node), name)
        elif isinstance(returned, tuple | list):
            for at, each in enumerate(returned):
                self._note_outputs(label, each, (*path, at))
