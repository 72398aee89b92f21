"""Decides when a view may redraw, so that drawing never dominates the user's program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

DRAWING_SHARE = 0.1  # Of the elapsed time, over any long stretch.
SAVED_SECONDS = 1.0  # A quiet spell this long pays for a few redraws in quick succession.
OP_INTERVAL_SECONDS = 0.2


class Throttle:
    """Each redraw is paid for with a wait in proportion to the time that it took."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._paid_at = clock() - SAVED_SECONDS
        self._next_op_at = clock()

    def allows(self, event: str) -> bool:
        """Single ops are drawn a few times a second; a finished block or backward, at once."""
        return self._clock() >= (self._next_op_at if event == "op" else self._paid_at)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        started = self._clock()
        yield
        ended = self._clock()
        wait = (ended - started) / DRAWING_SHARE
        self._paid_at = max(self._paid_at, started - SAVED_SECONDS) + wait
        self._next_op_at = max(self._paid_at, ended + OP_INTERVAL_SECONDS)
