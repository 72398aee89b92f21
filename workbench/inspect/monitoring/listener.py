"""One attachment of one callback: where its ops are, and what it is told of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.core.array import Array
from workbench.core.modes import state
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.recording import Recording
from workbench.core.tape import Tape
from workbench.inspect.monitoring.events import Event, Origin
from workbench.inspect.monitoring.places import Places

Callback = Callable[[Event], Any]


def checked(callback: Callback) -> Callback:
    if not callable(callback):
        raise TypeError(
            f"A monitor's callback is a function of one event, not a {type(callback).__name__}. "
            "Try wb.monitor(print), or wb.Monitor() for statistics."
        )
    return callback


def _is_under_way(recording: Recording) -> bool:
    scope: Any = (state.outer, state.recording)
    while scope is not None and scope[1] is not recording:
        scope = scope[0]
    return scope is not None


class Listener:
    hears_updates = True  # of variables, as by an optimizer
    follows_its_nodes = False  # it hears their backward pass, even once closed, and no other

    def __init__(self, callback: Callback, monitor_all: bool) -> None:
        self.callback, self.monitor_all = callback, bool(monitor_all)
        self.owner: object = None  # what attached it, and will remove it
        self.is_awake = True  # whether it must see ops just now
        self._own_places: Places | None = Places()
        self._recordings: list[tuple[Recording, Places]] = []

    @property
    def places(self) -> Places:
        """Those of the innermost recording, so that events agree with its tape."""
        self._forget_ended_recordings()
        places = self._recordings[-1][1] if self._recordings else self._own_places
        assert places is not None
        return places

    def _forget_ended_recordings(self) -> None:
        while self._recordings and not _is_under_way(self._recordings[-1][0]):
            self._recordings.pop()

    def close(self) -> None:
        """Let go of the user's frames."""
        self.is_awake, self._own_places, self._recordings = False, None, []

    def entering(self, recording: Recording, _tape: Tape | None) -> None:
        self._forget_ended_recordings()
        self._recordings.append((recording, Places()))

    def forward(self, inputs: Sequence[Value], outputs: list[tuple[Origin, Value]]) -> None:
        if self.monitor_all:
            for position, each in enumerate(inputs):
                value = each._value if isinstance(each, Array) else each.copy()
                self.callback(Event(outputs[0][0], "forward", value, position))
        for origin, value in outputs:
            self.callback(Event(origin, "forward", value))

    def backward(self, origin: Origin, g: Value, shares: Iterable[tuple[int, Value]]) -> None:
        """`g` is None for the ops inside a composed call. `shares` are made only if looked at."""
        if g is not None:
            self.callback(Event(origin, "backward", g))
        if self.monitor_all:
            for position, share in shares:
                self.callback(Event(origin, "backward", share, position))

    def variable(self, _leaf: Node, origin: Origin, g: Value) -> None:
        self.callback(Event(origin, "backward", g))

    def finished(self) -> None:
        """A backward pass has ended."""
