"""How a `Monitor` listens: it sleeps between sampled steps, and holds their tapes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from workbench.core.memory import UNHELD
from workbench.core.modes import state
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.recording import Recording
from workbench.core.tape import Tape
from workbench.inspect.monitoring.events import Event, Origin
from workbench.inspect.monitoring.listener import Listener

if TYPE_CHECKING:
    from workbench.inspect.monitoring.training import Monitor

_MOST_VARIABLES = 20_000  # in a step that no backward pass ever ends


class Sampler(Listener):
    hears_updates = False

    def __init__(self, monitor: "Monitor", monitor_all: bool) -> None:
        super().__init__(monitor.keep, monitor_all)
        self._monitor, self.is_awake = monitor, monitor.is_watching
        self._tape: Tape | None = None
        self._values: dict[Node, Value] = {}  # of the variables that this step has used
        self._sent: list[tuple[Origin, Iterable[tuple[int, Value]]]] = []  # by each op, backward
        self._must_stop = False

    def entering(self, recording: Recording, tape: Tape | None) -> None:
        super().entering(recording, tape)
        if tape is None:
            tape = Tape()
            recording.log = tape._log
        if len(self._recordings) == 1:  # an inner recording must not displace the step's own
            self._tape = tape

    def forward(self, inputs: Sequence[Value], outputs: list[tuple[Origin, Value]]) -> None:
        if outputs[0][0].is_update:
            return
        if state.recording is not None and len(self._values) < _MOST_VARIABLES:
            for each in inputs:
                if type(getattr(each, "_node", None)) is Leaf:
                    self._values[each._node] = each._value
        super().forward(inputs, outputs)
        for origin, value in outputs:
            if self._monitor.check(Event(origin, "forward", value)):
                self._monitor.stop()

    def backward(self, origin: Origin, g: Value, shares: Iterable[tuple[int, Value]]) -> None:
        if self.monitor_all:
            shares = list(shares)
        super().backward(origin, g, shares)
        self._sent.append((origin, shares))

    def variable(self, leaf: Node, origin: Origin, g: Value) -> None:
        origin.log = self._tape._log if self._tape else UNHELD
        if leaf in self._values:
            self.callback(Event(origin, "forward", self._values[leaf]))
        super().variable(leaf, origin, g)
        if not self._must_stop and self._monitor.check(Event(origin, "backward", g)):
            self._must_stop = True  # once every variable has been heard of
            self._blame_the_first_sender()

    def _blame_the_first_sender(self) -> None:
        for origin, shares in self._sent:
            for position, share in shares:
                if self._monitor.check(Event(origin, "backward", share, position), again=True):
                    return

    def finished(self) -> None:
        monitor = self._monitor
        if monitor.catch_up() and monitor.alarm and monitor.alarm.event.op == "variable":
            self._blame_the_first_sender()
        if self.is_awake:
            self._let_go()
        monitor.end_step()
        self.is_awake = monitor.is_watching
        self._stop_if_due()

    def close(self) -> None:
        super().close()
        self._let_go()
        self._monitor.flush()
        self._stop_if_due()

    def _let_go(self) -> None:
        """Once dropped, a tape frees all that its backward pass would have freed."""
        self._tape, self._values, self._sent = None, {}, []
        self._forget_ended_recordings()

    def _stop_if_due(self) -> None:
        if self._must_stop:
            self._must_stop = False
            self._monitor.stop()
