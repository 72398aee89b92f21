"""`wb.CachedOp`: the cache of traced versions of a function, and its public face."""

import contextlib
import functools
import importlib
import sys
import threading
import types
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench import random
from workbench.cached.entry import Entry, check_dynamic, exported
from workbench.cached.from_graph import GraphFunction
from workbench.cached.methods import BoundCachedOp
from workbench.cached.program import Options, Saved
from workbench.cached.reach import Reach
from workbench.cached.reasons import argument_names, difference, part_names
from workbench.cached.signature import Same, flatten, without_repeats
from workbench.cached.tracing import FunctionTrace
from workbench.core import devices, trees
from workbench.core.array import Array
from workbench.core.errors import GraphError, ShapeChanged, TraceError
from workbench.core.modes import active_traces, state
from workbench.core.protocols import store
from workbench.core.tape import jupyter
from workbench.graph.ir import Graph
from workbench.graph.traced import concrete
from workbench.inspect.nodes import on_host

_ARRAY_TYPES = frozenset({Array, *Array.__subclasses__()})
MOST_SIGNATURES = 64
_MOST_VERSIONS = 4  # of one signature, which differ in what their guards expect
_TRIES_BEFORE_GIVING_UP = 2  # the first call may be the only one that changes anything
_MISSES_WORTH_A_WARNING = 100
_ALIASED = "an array that it changes or differentiates reaches it in two ways"


@dataclass(frozen=True)
class CacheInfo:
    hits: int
    misses: int
    reasons: list[str]  # why each trace after the first happened, or why none could be kept
    entries: int


@dataclass(frozen=True)
class Mark:
    """An intermediate of a cached call that `wb.mark` named, as plain host arrays."""

    value: Any
    grad: Any


class NotCachedWarning(UserWarning):
    """A cached function does something that a graph cannot repeat, so it runs eagerly."""


class CachedOp:
    """A function that is traced once for each kind of arguments, and then runs as a plan."""

    def __init__(
        self,
        fn: Callable[..., Any] | Graph,
        *,
        static_alloc: bool = True,
        inline_limit: int = 0,
        is_dynamic: bool | None = None,
        native: bool = True,
    ) -> None:
        function = GraphFunction(fn) if isinstance(fn, Graph) else fn
        if not callable(function):
            raise TypeError(f"Expected a function or a Graph to cache, got {type(fn).__name__}.")
        if type(inline_limit) is not int or inline_limit < 0:
            raise ValueError(f"inline_limit must be a count of ops, not {inline_limit!r}.")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: Callable[..., Any] = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.options = Options(static_alloc, inline_limit, is_dynamic, native)
        self.entries: dict[tuple[Any, ...], list[Entry]] = {}
        self.hooks: list[Any] = []
        self._failures: dict[tuple[Any, ...], int] = {}
        self._lock = threading.RLock()
        self._hits = self._misses = self._misses_in_a_row = 0
        self._reasons: deque[str] = deque(maxlen=1000)
        self._last_key: tuple[Any, ...] | None = None
        self.last_entry: Entry | None = None
        self._last_saved: Saved | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_traces and state.trace is not None:
            return self.__wrapped__(*args, **kwargs)  # becomes part of the outer graph
        if self.hooks or (active_traces and state.monitor in active_traces):
            return _monitoring().call_watched(self, args, kwargs)
        return self._call_through_cache(args, kwargs)

    def _call_through_cache(self, args: Any, kwargs: Any) -> Any:
        recording = state.recording
        private = recording is not None and recording.private
        key: list[Any] = [(recording is not None, private, state.training, devices.default.device)]
        arguments: list[Any] = []
        flatten((*args, kwargs) if kwargs else args, key, arguments)
        repeats: tuple[int, ...] = ()
        if len(arguments) > 1 and len(set(map(id, arguments))) < len(arguments):
            distinct, pattern = without_repeats(arguments)
            if len(distinct) < len(arguments):
                arguments, repeats = distinct, pattern
        signature = ((len(args), repeats), *key)

        for entry in self.entries.get(signature, ()):
            if entry.guards.hold() or entry.guards.first_change() is None:
                given = entry.inputs_for(arguments)
                if entry.objection(given) is None:
                    break
        else:
            return self._miss(signature, args, kwargs, arguments)

        if entry.has_effects and entry.is_aliased(given):
            return self._eagerly(args, kwargs, _ALIASED)
        stream = random.position() if entry.draws else None
        try:
            result, saved = entry.run(given, _ARRAY_TYPES.isdisjoint(map(type, arguments)))
        except Exception as error:
            # The function may handle the error, or cope with the new shape. But a custom op must
            # not run twice, and a graph has no Python code to fall back on.
            if entry.program.has_custom_ops or type(self.__wrapped__) is GraphFunction:
                raise
            reason = getattr(error, "summary", f"its plan raised {type(error).__name__}")
        else:
            self._hits += 1
            entry.hits += 1
            entry.last_used = self._hits + self._misses
            self.last_entry, self._last_key, self._misses_in_a_row = entry, signature, 0
            self._last_saved = saved if entry.program.graph.marks else None
            return result
        if stream is not None:
            random.rewind(stream)
        return self._eagerly(args, kwargs, reason)

    def call_eagerly(self, args: Any, kwargs: Any) -> Any:
        """The function itself, op by op, with its results as a cached call would give them."""
        return self._exported(self.__wrapped__(*args, **kwargs), (args, kwargs))

    def register_op_hook(self, callback: Callable[[Any], None], monitor_all: bool = False) -> Any:
        """Call `callback(event)` for each of its ops. Returns a handle with `remove()`."""
        return _monitoring().hook_on(self, callback, monitor_all)

    def _eagerly(self, args: Any, kwargs: Any, reason: str | None) -> Any:
        self._misses += 1
        if reason is not None:
            self._reasons.append(f"ran eagerly, because {reason}")
        return self.call_eagerly(args, kwargs)

    @staticmethod
    def _exported(result: Any, arguments: Any) -> Any:
        """Plain in, plain out, unless the result is being recorded."""
        arrays = [each for each in trees.leaves(result) if isinstance(each, Array)]
        tracked = any(each._node and getattr(each._node, "parents", ()) for each in arrays)
        given = trees.leaves(arguments)
        if tracked or any(isinstance(each, Array) for each in given):
            return result
        return trees.map_leaves(
            lambda x: x if getattr(x, "_variable", None) else exported(x, given), result
        )

    def _miss(
        self, signature: tuple[Any, ...], args: Any, kwargs: Any, arguments: list[Any]
    ) -> Any:
        if self._failures.get(signature, 0) >= _TRIES_BEFORE_GIVING_UP:
            return self._eagerly(args, kwargs, None)
        names, items = (
            argument_names(self.__wrapped__, len(args), kwargs),
            [*args, *kwargs.values()],
        )
        reason = self._why(signature, args, kwargs, arguments)
        function = self.__wrapped__
        named = zip(part_names(function, args, kwargs), signature[2:], strict=True)
        roots = [(path, part[-1].value) for path, part in named if type(part[-1]) is Same]
        reach = Reach([] if type(function) is GraphFunction else [(self.name, function), *roots])
        if reach.mentions.tests_for_numpy and any(type(x).__module__ == "numpy" for x in arguments):
            self._give_up(signature, "it tests for NumPy's types, and a trace gets wb.Arrays")
            return self._eagerly(args, kwargs, None)
        trace = FunctionTrace(names, items, reach)
        trace.native = self.options.native
        self._misses += 1

        def by_position(*values: Any) -> Any:
            return function(
                *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
            )

        try:
            trace.call(by_position, self.name)
        except ShapeChanged as change:  # from one step of a loop to the next
            if type(function) is GraphFunction or not trace.can_start_over():
                raise
            self._give_up(signature, change.summary)
            return self.call_eagerly(args, kwargs)
        entry = Entry(trace, reach.guards, self.options)
        given = [*arguments, *[outside.handle for outside in trace.outsides[len(arguments) :]]]
        if entry.is_aliased(given):
            if trace.effects.writes:  # its stand-ins did not see each other's writes
                trace.undo_writes()
                raise TraceError(f"Cannot cache {self.name}: {_ALIASED}. Pass it one way only.")
            trace.give_up(_ALIASED)
        if self.options.is_dynamic and entry.program.has_custom_ops:
            trace.give_up("is_dynamic lets its custom ops return any shape")
        if trace.why_not_cached is not None:
            result = trace.finish_eagerly(arguments)
            self._give_up(signature, trace.why_not_cached)
            return self._exported(result, (args, kwargs))
        trace.undo_writes()
        check_dynamic(entry.graph, self.options)
        reach.guards.compile()
        self._keep(signature, entry, reason)
        self._misses_in_a_row += 1
        if self._misses_in_a_row == _MISSES_WORTH_A_WARNING:
            message = f"{self.name} is traced again at every call, most recently because {reason}."
            warnings.warn(f"{message} Pass what changes as an array.", NotCachedWarning, 4)
        entry.note_exits(given)
        saved = Saved([concrete(outside.value) for outside in trace.outsides], trace.values)
        self._last_saved = saved if entry.graph.marks else None
        plain = _ARRAY_TYPES.isdisjoint(map(type, arguments))
        return entry.finish(given, trace.output_values, saved, plain, was_traced=True)

    def _keep(self, signature: tuple[Any, ...], entry: Entry, reason: str | None) -> None:
        with self._lock:
            if reason is not None:
                self._reasons.append(reason)
            entry.last_used = self._hits + self._misses
            versions = [entry, *self.entries.get(signature, ())]
            self.entries[signature], dropped = versions[:_MOST_VERSIONS], versions[_MOST_VERSIONS:]
            if len(self.entries) > MOST_SIGNATURES:
                oldest = min(
                    self.entries, key=lambda key: max(x.last_used for x in self.entries[key])
                )
                dropped += self.entries.pop(oldest)
            for each in dropped:
                each.program.free()
            self.last_entry, self._last_key = entry, signature

    def _give_up(self, signature: tuple[Any, ...], reason: str) -> None:
        with self._lock:
            self._reasons.append(f"ran eagerly, because {reason}")
            if len(self._failures) >= MOST_SIGNATURES:
                self._failures.clear()
            failures = self._failures[signature] = self._failures.get(signature, 0) + 1
            self.last_entry = self._last_saved = None
        if failures == _TRIES_BEFORE_GIVING_UP:
            message = f"{self.name} runs eagerly, because {reason}."
            warnings.warn(message, NotCachedWarning, stacklevel=5)

    def _why(
        self, signature: tuple[Any, ...], args: Any, kwargs: Any, arguments: list[Any]
    ) -> str | None:
        """What differs from the entry that comes closest."""
        for entry in self.entries.get(signature, ())[:1]:
            return entry.guards.first_change() or entry.objection(entry.inputs_for(arguments))
        if self._last_key is None:
            return None
        return difference(self._last_key, signature, part_names(self.__wrapped__, args, kwargs))

    def invoke(self, *args: Any, out: Any = None, device: str | None = None) -> Any:
        """Call it. `out` receives the results in place, and `device` is where new arrays go."""
        with contextlib.nullcontext() if device is None else devices.device(device):
            result = self(*args)
        if out is None:
            return result
        targets, results = trees.leaves(out), trees.leaves(result)
        if len(targets) != len(results):
            raise ValueError(f"{self.name} has {len(results)} results, but out has {len(targets)}.")
        for position, (target, each) in enumerate(zip(targets, results, strict=True)):
            if target.shape != getattr(each, "shape", ()):
                raise ValueError(
                    f"Result {position} of {self.name} has shape {getattr(each, 'shape', ())}, "
                    f"but its place in out has shape {target.shape}."
                )
        for target, each in zip(targets, results, strict=True):
            store(target, each)
        return out

    def _entry_for(self, args: Any, kwargs: Any) -> Entry:
        if args or kwargs:
            self._call_through_cache(args, kwargs)
        if self.last_entry is None:
            why = (
                f"its last call {self._reasons[-1]}" if self._reasons else "it has not been called"
            )
            raise GraphError(f"{self.name} has no graph: {why}. Call it, or give arguments.")
        return self.last_entry

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of the last call. With arguments, that call is made first."""
        entry = self._entry_for(args, kwargs)
        return entry.standalone(entry.graph)

    def optimized_graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The same after rewriting: what really runs."""
        entry = self._entry_for(args, kwargs)
        return entry.standalone(entry.program.plan().graph)

    @property
    def marks(self) -> dict[str, Mark]:
        """The intermediates named with `wb.mark`, from the last call and its backward."""
        entry, saved = self.last_entry, self._last_saved
        if entry is None or saved is None:
            return {}
        marks = entry.program.marks(saved)
        return {name: Mark(*trees.map_leaves(on_host, pair)) for name, pair in marks.items()}

    def cache_info(self) -> CacheInfo:
        entries = sum(map(len, list(self.entries.values())))
        return CacheInfo(self._hits, self._misses, list(self._reasons), entries)

    def free(self) -> None:
        """Release the plans and their buffers. Calls that await their backward keep their own."""
        with self._lock:
            while self.entries:
                for entry in self.entries.popitem()[1]:
                    entry.program.free()
            self._failures.clear()
            self.last_entry = self._last_saved = None

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else BoundCachedOp(self, instance)

    @functools.cached_property
    def _importable(self) -> Any:
        """The function under a name that leads to it, since its own now leads to this op."""
        function: Any = self.__wrapped__
        twin = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        twin.__kwdefaults__, twin.__module__ = function.__kwdefaults__, function.__module__
        twin.__qualname__ = f"{function.__qualname__}._importable"
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the function and the flags. Plans are made again where it is loaded."""
        function = self.__wrapped__
        found = sys.modules.get(getattr(function, "__module__", ""))
        for part in getattr(function, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        shadowed = found is self and isinstance(function, types.FunctionType)  # type: ignore[comparison-overlap]
        return _restored, (self._importable if shadowed else function, self.options)

    def __repr__(self) -> str:
        return f"<CachedOp {self.name}: {self._hits} hits, {self._misses} misses>"

    def _ipython_display_(self) -> None:
        jupyter().display(self)


def _monitoring() -> Any:
    return importlib.import_module("workbench.inspect.monitoring")


def _restored(function: Callable[..., Any], options: Options) -> CachedOp:
    return CachedOp(function, **vars(options))
