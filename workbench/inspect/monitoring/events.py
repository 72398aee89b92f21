"""What a callback is given."""

import re
from dataclasses import dataclass
from typing import Any

from workbench.core.array import public_gradient
from workbench.core.memory import Log
from workbench.core.op import Value
from workbench.core.sites import Source
from workbench.inspect.monitoring.places import Place
from workbench.inspect.nodes import on_host


@dataclass(slots=True)
class Origin:
    """One result of one call that the user made, or a variable. Its events share this."""

    op: str
    given_name: str | None  # by the source, or by `mark`
    place: Place
    log: Log | None = None  # where it was recorded
    node_id: int | None = None
    inputs: tuple[int | None, ...] = ()  # the node id of each array that went in
    is_update: bool = False  # it changes an array in place, unrecorded, as an optimizer does

    @property
    def name(self) -> str:
        return self.given_name or f"{self.op}@{self.place.site.point}"


class Event:
    """One array of one op: its result or an input, or in backward the gradient of either."""

    __slots__ = ("_position", "_raw", "origin", "phase")

    def __init__(self, origin: Origin, phase: str, raw: Value, position: int | None = None) -> None:
        self.origin, self.phase, self._raw, self._position = origin, phase, raw, position

    @property
    def role(self) -> str:
        return "output" if self._position is None else "input"

    @property
    def op(self) -> str:
        return self.origin.op

    @property
    def _port(self) -> str:
        return "" if self._position is None else f".input{self._position}"

    @property
    def name(self) -> str:
        """Such as "h", "matmul@5:17" for an op with no name, or "h.input0"."""
        return self.origin.name + self._port

    @property
    def path(self) -> str:
        """The way to it through calls and loops, such as "block[7]/attention/scores"."""
        origin = self.origin
        return origin.place.scope.path((origin.given_name or origin.op) + self._port)

    @property
    def iteration(self) -> tuple[int, ...]:
        return self.origin.place.scope.iteration

    @property
    def source(self) -> Source:
        return self.origin.place.site.source

    @property
    def array(self) -> Value:
        """The value on its own device. Not for callbacks, since it is not protected from writes."""
        return public_gradient(self._raw) if self.phase == "backward" else self._raw

    @property
    def value(self) -> Any:
        """A read-only NumPy array, which later ops leave as it is."""
        return on_host(self.array)

    def matches(self, pattern: re.Pattern[str]) -> bool:
        origin = self.origin
        scope, name = origin.place.scope, (origin.given_name or origin.op) + self._port
        paths = {scope.path(name), scope.path(name, first_calls="[0]")}
        without_own_iterations = [path[: path.rindex(name) + len(name)] for path in paths]
        return any(map(pattern.fullmatch, (self.name, name, *paths, *without_own_iterations)))

    def __repr__(self) -> str:
        what = f"{self.phase} {self.role} of {self.op}"
        return f"<Event {self.path}: {what}, {self._raw.shape}, {self.source.label}>"
