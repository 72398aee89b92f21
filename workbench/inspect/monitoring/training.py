"""`wb.Monitor`, the callback that keeps statistics across training steps."""

import math
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.errors import WorkbenchError
from workbench.core.op import Value
from workbench.core.tape import Tape, jupyter
from workbench.inspect.monitoring.events import Event
from workbench.inspect.monitoring.history import (
    STATISTICS,
    Sample,
    Series,
    Statistics,
    summarise_all,
)
from workbench.inspect.monitoring.observer import Observer
from workbench.inspect.monitoring.sampler import Sampler
from workbench.inspect.nodes import compiled_glob
from workbench.inspect.on_device import fetched

MOST_SERIES = 200
MOST_LOGGED = 1000
# A step that outgrows these, as one with no backward pass may, is summarised in parts.
_MOST_POOLED_ARRAYS, _MOST_POOLED_BYTES = 20_000, 64 << 20
# Small steps are summarised several at a time, which is quicker: the code is then in the cache.
_BATCH_ARRAYS, _BATCH_BYTES = 256, 1 << 20

_Pool = dict[tuple[Series, str], list[Value]]


class NotFiniteError(WorkbenchError, FloatingPointError):
    """A `Monitor` with `stop_on` has met what it was told to stop on."""


@dataclass(frozen=True)
class Alarm:
    """The first NaN that a monitor saw, or with `stop_on="inf"` the first value not finite."""

    kind: str
    step: int
    event: Event

    def __str__(self) -> str:
        event = self.event
        name = event.origin.given_name
        what = f"`{name} = {event.op}`" if name else f"`{event.op}`"
        if event.op == "variable":
            what = f"the gradient of `{event.name}`"
        elif event.phase == "backward":
            what = f"the derivative of {what}"
        laps = f", iteration {', '.join(map(str, event.iteration))}" if event.iteration else ""
        return f"{self.kind} in {what} at step {self.step}{laps}"


class Monitor:
    """Keeps statistics of values and gradients by name. A step ends with each backward pass.

    `pattern` is a glob for names and paths; without one, all named arrays are kept. One step in
    `interval` is looked at. `stats` lists the statistics for `to_records`, or maps names to
    functions of an array. `stop_on` is "nan", or "inf" for whatever is not finite.
    """

    def __init__(
        self,
        pattern: str | None = None,
        interval: int = 1,
        stats: Any = None,
        stop_on: str | None = None,
    ) -> None:
        if pattern is not None and not isinstance(pattern, str):
            raise TypeError(f'pattern must be a glob such as "layer*", not {pattern!r}.')
        if not hasattr(interval, "__index__") or interval < 1:
            raise ValueError(f"interval must be a count of steps, at least 1, not {interval!r}.")
        if stop_on not in (None, "nan", "inf"):
            raise ValueError(f'stop_on must be "nan", "inf" or None, not {stop_on!r}.')
        self.pattern, self.interval, self.stop_on = pattern, operator.index(interval), stop_on
        self._glob = None if pattern is None else compiled_glob(pattern)
        self._columns, self._extra = _chosen_statistics(stats)

        self.step = 0  # the one under way, and so the number of those that have ended
        self.alarm: Alarm | None = None
        self.tape: Tape | None = None  # that of the alarm's step
        self.series: dict[object, Series] = {}
        self.is_full = False  # some names were left out
        self.log: deque[tuple[Series, str, Sample]] = deque(maxlen=MOST_LOGGED)
        self.lock = threading.RLock()
        self.watchers: list[Callable[[], None]] = []  # called when there is more to show
        self._pool: _Pool = {}
        self._waiting: list[tuple[int, _Pool]] = []
        self._pooled_arrays = self._pooled_bytes = 0
        self._in_backward = False
        self._unchecked: list[tuple[Event, Tape | None]] = []
        self._unchecked_bytes = 0

    def __enter__(self) -> "Monitor":
        Observer.of_thread().add(Sampler(self, False), owner=self)
        return self

    def __exit__(self, *_exception: object) -> None:
        Observer.of_thread().remove(owner=self)

    def __call__(self, event: Event) -> None:
        """As a plain callback it is not told when backward ends: the next forward op says so."""
        if self._in_backward and event.phase == "forward":
            self.end_step()
        self._in_backward = event.phase == "backward"
        if self.is_watching and not event.origin.is_update:
            self.keep(event)
            if event.role == "output" and self.check(event):
                self.stop()

    @property
    def is_watching(self) -> bool:
        """To stop on the very first NaN it must look at every step."""
        return self.stop_on is not None or not self.step % self.interval

    def keep(self, event: Event) -> None:
        if self.step % self.interval:
            return
        origin = event.origin
        if not (event.matches(self._glob) if self._glob else origin.given_name):
            return
        array = event.array
        with self.lock:
            if (series := self._series_for(event)) is not None:
                self._pool.setdefault((series, event.phase), []).append(array)
                self._pooled_arrays += 1
                self._pooled_bytes += array.nbytes
        if self._pooled_arrays > _MOST_POOLED_ARRAYS or self._pooled_bytes > _MOST_POOLED_BYTES:
            self.flush()

    def _series_for(self, event: Event) -> Series | None:
        origin, name = event.origin, event.name
        functions, source = origin.place.scope.functions, origin.place.site.source
        key = (name, origin.op, functions, source.line, origin.log is None)
        series = self.series.get(key)
        if series is None:
            self.is_full = len(self.series) >= MOST_SERIES
            if self.is_full:
                return None
            taken = {each.name for each in self.series.values()}
            path = "/".join((*functions, name))
            detail = " (unrecorded)" if origin.log is None else ""
            names = (name, path + detail, f"{path}@{source.line}", f"{path}#{len(taken)}")
            unique = next(each for each in names if each not in taken)
            series = self.series[key] = Series(unique, origin, event.array.shape)
        return series

    def check(self, event: Event, again: bool = False) -> bool:
        """Whether this event raises the alarm. Without `stop_on` or `again`, only once."""
        array = event._raw
        if (self.alarm and not (again or self.stop_on)) or array.dtype.kind not in "fc":
            return False
        if type(array) is not np.ndarray and not (again or self.stop_on) and devices.on_gpu(array):
            self._check_later(event)
            return False
        if math.isfinite(abs(np.vdot(array, array))):  # the quickest pass that there is
            return False
        has_nan = np.isnan(array).any()
        if not has_nan and not (self.stop_on == "inf" and np.isinf(array).any()):
            return False
        log = event.origin.log
        self.alarm = Alarm("NaN" if has_nan else "Infinity", self.step, event)
        self.tape = log.tape() if log and log.tape else None
        return True

    def _check_later(self, event: Event) -> None:
        """With nothing to stop for, a GPU's answers can wait, and come back together."""
        log = event.origin.log
        with self.lock:  # the tape is held in case it is the alarm's
            self._unchecked.append((event, log.tape() if log and log.tape else None))
            self._unchecked_bytes += event._raw.nbytes
        if len(self._unchecked) > _MOST_POOLED_ARRAYS or self._unchecked_bytes > _MOST_POOLED_BYTES:
            self.catch_up()

    def catch_up(self) -> bool:
        """Whether any of the events whose check was put off raises the alarm."""
        if not self._unchecked:
            return False
        with self.lock:
            unchecked, self._unchecked, self._unchecked_bytes = self._unchecked, [], 0
        flags = fetched([np.isnan(event._raw).any() for event, _tape in unchecked])
        first = next((event for (event, _), bad in zip(unchecked, flags, strict=True) if bad), None)
        return first is not None and self.alarm is None and self.check(first, again=True)

    def stop(self) -> None:
        """Act on a new alarm."""
        if self.stop_on and self.alarm:
            self.flush()
            where = " The monitor's .tape holds that step." if self.tape else ""
            raise NotFiniteError(f"{self.alarm} ({self.alarm.event.source}).{where}")

    def end_step(self) -> None:
        self.catch_up()
        if not self._pool:
            self.step += 1
            return
        with self.lock:
            self._close_pool()
            self.step += 1
            if self._pooled_arrays > _BATCH_ARRAYS or self._pooled_bytes > _BATCH_BYTES:
                self._summarise()
        self._notify()

    def flush(self) -> None:
        """Summarise the step so far."""
        self.catch_up()
        with self.lock:
            self._close_pool()
            self._summarise()
        self._notify()

    def _close_pool(self) -> None:
        self._waiting.append((self.step, self._pool))
        self._pool = {}

    def _summarise(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._pooled_arrays = self._pooled_bytes = 0
        keys = [key for _step, pool in waiting for key in pool]
        pooled = [(step, arrays) for step, pool in waiting for arrays in pool.values()]
        with np.errstate(all="ignore"):
            samples = summarise_all(pooled, self._extra)
        for (series, phase), sample in zip(keys, samples, strict=True):
            series.tracks[phase].add(sample)
            self.log.append((series, phase, sample))

    def _notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    @contextmanager
    def reading(self, whole_steps: bool = False) -> Iterator[list[Series]]:
        """All that has been seen, held still. With `whole_steps`, not the step under way."""
        self.catch_up()
        with self.lock:
            if not whole_steps:
                self._close_pool()
            self._summarise()
            yield list(self.series.values())

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each kept step, name and phase, as `pandas.DataFrame` takes them."""
        records = []
        with self.reading() as all_series:
            for series in all_series:
                for phase, track in series.tracks.items():
                    ratios = series.ratios() if phase == "backward" else {}
                    labels = {"name": series.name, "op": series.origin.op, "phase": phase}
                    for sample in track.samples:
                        numbers = {column: getattr(sample, column) for column in self._columns}
                        numbers |= {"ratio": ratios.get(sample.step, math.nan)}
                        records.append(
                            {"step": sample.step} | labels | numbers | (sample.extra or {})
                        )
        return sorted(records, key=operator.itemgetter("step"))

    def plot(self, *names: str) -> Any:
        """A Matplotlib figure of values, gradient norms and ratios, for these names or for all."""
        from workbench.inspect.monitoring.plots import figure

        with self.reading() as all_series:
            known = {series.name: series for series in all_series}
            if unknown := [name for name in names if name not in known]:
                raise KeyError(f"Nothing is named {unknown[0]!r}. The monitor has: {[*known]}.")
            return figure([known[name] for name in names] or all_series)

    def __repr__(self) -> str:
        alarm = f"; {self.alarm}" if self.alarm else ""
        return f"<Monitor of {len(self.series)} names over {self.step} steps{alarm}>"

    def _ipython_display_(self) -> None:
        jupyter().display(self)


def _chosen_statistics(stats: Any) -> tuple[list[str], Statistics]:
    """The built-in columns, and the user's own functions."""
    if stats is None:
        return list(STATISTICS), {}
    if not isinstance(stats, Mapping):
        listed = stats if isinstance(stats, list | tuple) else [stats]
        stats = {getattr(each, "__name__", each): each for each in listed}
    for name, each in stats.items():
        if not callable(each) and not (each == name and each in STATISTICS):
            raise ValueError(
                f"A statistic is a function of an array, or one of {', '.join(STATISTICS)}; "
                f"not {each!r}."
            )
    extra = {name: each for name, each in stats.items() if callable(each)}
    return [name for name in stats if name not in extra], extra
