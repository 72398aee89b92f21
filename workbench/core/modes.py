"""The two per-thread flags, recording and training, and the scopes that set them."""

import threading
from contextlib import ContextDecorator

from workbench.core.recording import Recording

Modes = tuple[Recording | None, Recording | None, bool, bool]


class _State(threading.local):
    recording: Recording | None = None
    suspended: Recording | None = None  # the recording that a `pause()` interrupts
    paused = False
    training = False

    def __init__(self) -> None:
        self.outer: list[Modes] = []


state = _State()


def push(recording: Recording | None, paused: bool, training: bool) -> None:
    state.outer.append((state.recording, state.suspended, state.paused, state.training))
    state.suspended = state.recording or state.suspended
    state.recording, state.paused, state.training = recording, paused, training


def pop() -> None:
    state.recording, state.suspended, state.paused, state.training = state.outer.pop()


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
