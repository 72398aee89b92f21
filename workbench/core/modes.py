"""The two per-thread flags, recording and training, and the scopes that set them."""

import threading
from contextlib import ContextDecorator
from typing import Any

from workbench.core.recording import Recording


class _State(threading.local):
    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.suspended: Recording | None = None  # the recording that a `pause()` interrupts
        self.paused = False
        self.training = False
        self.exits_forbidden: str | None = None  # why even `item()` may not take a tracked value
        self.monitor: Any = None  # what is told of this thread's ops, if anything
        self.trace: Any = None  # what turns this thread's ops into a graph, if anything
        self.outer: tuple[Any, ...] | None = None  # what `pop` goes back to


state = _State()
# The traces and monitors that are watching ops, on any thread. While there are any, every op
# takes the general path, where they can see it. Nearly always empty, and quick to test.
active_traces: list[Any] = []
# The ids of the hooks on cached functions. While there are any, backward looks for their nodes.
attached_hooks: set[int] = set()


def current_trace() -> Any:
    return state.trace if active_traces else None


def push(recording: Recording | None, paused: bool, training: bool) -> None:
    # It makes no call, so no interrupt can come between its assignments. Nor does `pop`.
    modes = state.__dict__  # one thread-local lookup for all of them
    outer = modes["recording"]
    modes["outer"] = (modes["outer"], outer, modes["suspended"], modes["paused"], modes["training"])
    modes["suspended"] = outer or modes["suspended"]
    modes["recording"], modes["paused"], modes["training"] = recording, paused, training


def pop() -> None:
    modes = state.__dict__
    modes["outer"], modes["recording"], modes["suspended"], modes["paused"], modes["training"] = (
        modes["outer"]
    )


class Scope(ContextDecorator):
    """Sets the modes for a `with` block or a decorated function. None leaves a flag as it is."""

    def __init__(self, recording: Recording | bool | None, training: bool | None = None) -> None:
        self._recording = recording
        self._training = training

    def __enter__(self) -> None:
        training = state.training if self._training is None else self._training
        if self._recording is None:
            push(state.recording, state.paused, training)
        elif isinstance(self._recording, Recording):
            push(self._recording, False, training)
        else:
            push(None, True, training)

    def __exit__(self, *_exception: object) -> None:
        pop()


def pause(train_mode: bool = False) -> Scope:
    """Stop recording for a block. What it computes is constant."""
    return Scope(False, bool(train_mode))


def train_mode() -> Scope:
    """Turn training behaviour, such as dropout, on for a block."""
    return Scope(None, True)


def predict_mode() -> Scope:
    """Turn training behaviour off for a block."""
    return Scope(None, False)


def is_recording() -> bool:
    return state.recording is not None


def is_training() -> bool:
    return state.training
