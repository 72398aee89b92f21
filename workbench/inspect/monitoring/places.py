"""Which calls and iterations an op is in, worked out while it runs.

A tape sorts its nodes into loops afterwards, with all of them at hand. A callback cannot wait.
"""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.flow import CodeLoop, flow_of
from workbench.core.laps import Run, invocation_of, loops_around
from workbench.core.recording import site_finder
from workbench.core.sites import Box, Call
from workbench.inspect.index import function_name, is_shown_as_a_call
from workbench.inspect.monitoring.naming import Nameless, Site, site_at


class Scope:
    """One call of a function, or with no `function` one iteration of a loop."""

    __slots__ = ("function", "functions", "iteration", "latest", "number", "outer", "owner")

    def __init__(self, outer: "Scope | None", owner: object, function: str | None, number: int):
        self.outer, self.owner, self.function, self.number = outer, owner, function, number
        self.latest: dict[object, Scope] = {}  # inside it, of each function and each loop
        self.functions: tuple[str, ...] = outer.functions if outer else ()
        self.iteration: tuple[int, ...] = outer.iteration if outer else ()
        if function:
            self.functions += (function,)
        elif outer:
            self.iteration += (number,)

    def call(self, invocation: Call) -> "Scope":
        function = function_name(invocation)
        scope = self.latest.get(function)
        if scope is None or scope.owner is not invocation:
            number = scope.number + 1 if scope else 0
            scope = self.latest[function] = Scope(self, invocation, function, number)
        return scope

    def lap(self, loop: object, owner: object, number: int) -> "Scope":
        scope = self.latest.get(loop)
        if scope is None or scope.owner is not owner or scope.number != number:
            scope = self.latest[loop] = Scope(self, owner, None, number)
        return scope

    def path(self, name: str, first_calls: str = "") -> str:
        """As a tape writes it, but that a first call cannot know of a second, and has no "[0]"."""
        scopes, scope = [], self
        while scope.outer is not None:
            scopes.append(scope)
            scope = scope.outer
        path = laps = ""
        for scope in reversed(scopes):
            if scope.function is None:
                laps += f"[{scope.number}]"
            else:
                repeat = f"[{scope.number}]" if scope.number else first_calls
                path, laps = f"{path}{scope.function}{laps}{repeat}/", ""
        return path + name + laps


class Place(NamedTuple):
    scope: Scope
    site: Site
    naming: Site  # what a function returns takes its name from the line that called the function


@dataclass(eq=False)
class Declared:
    """A running `foreach` or `while_loop`."""

    invocation: Call
    iteration: int = 0


class _Tally:
    """Counts the passes of a loop that has no counter to read, from the order of its ops."""

    def __init__(self, invocation: Call, loop: CodeLoop) -> None:
        self.invocation, self._loop, self._flow = invocation, loop, flow_of(invocation.code)
        self._number = 0
        self._follows: dict[int, set[int]] = {}
        self._last: tuple[int, object, CodeLoop | None, Run | None] | None = None

    def count(self, offset: int, callee: object, inner: CodeLoop | None, run: Run | None) -> int:
        """For an op at `offset`, or in the `callee` there. `inner` is the next loop inwards."""
        at, head = self._flow.instruction_at[offset >> 1], self._loop.head
        if at not in self._follows:
            self._follows[at] = self._flow.same_pass(self._loop, at)[0]
        if self._last is not None:
            last, last_callee, last_inner, last_run = self._last
            if inner is not None and inner is last_inner:
                again = run is not last_run
            elif at == last:  # among other instructions, it is one that runs several ops
                again = len(self._follows) == 1 and (callee is None or callee is not last_callee)
            elif last in head:
                again = at in head and at < last
            else:
                again = at not in self._follows[last]
            self._number += again
        self._last = at, callee, inner, run
        return self._number


class Places:
    """Follows the user's stack from where it is made. Loops around that point are not counted."""

    def __init__(self) -> None:
        self._recording = site_finder()
        self._root = Scope(None, None, None, 0)
        self._tallies: dict[tuple[int, CodeLoop], tuple[Scope, _Tally]] = {}
        self._entries: dict[Call, tuple[Scope, Site | None]] = {}  # the stack, outermost first
        self.declared: list[Declared] = []

    def invocation(self) -> Call:
        return invocation_of(self._recording.site(0)[0])

    def here(self) -> Place:
        return self.at(*self._recording.site(0))

    def at(self, call: Call, offset: int) -> Place:
        scope, naming = self._enter(call)
        site = site_at(call.code, offset)
        scope, _is_in_declared_loop = self._inside(scope, call, offset, None)
        if type(call) is Box and type(call.caller) is Box:  # which of them comes last is not known
            return Place(scope, site, Nameless(call.code, offset))
        return Place(scope, site, naming if naming and site.is_returned else site)

    def _enter(self, innermost: Call) -> tuple[Scope, Site | None]:
        """A call's scope, and the site that names what it returns."""
        entries, callees, call = self._entries, [], innermost
        while call not in entries and call.caller is not None:
            callees.append(call)
            call = call.caller
        while entries and next(reversed(entries)) is not call:
            entries.popitem()
        scope, naming = entries.setdefault(call, (self._root, None))
        for callee in reversed(callees):
            invocation, site = invocation_of(callee), site_at(call.code, callee.offset)
            scope, is_body = self._inside(scope, call, callee.offset, invocation)
            naming = None if is_body else naming if naming and site.is_returned else site
            if not is_body and is_shown_as_a_call(callee):
                scope = scope.call(invocation)
            call, entries[callee] = callee, (scope, naming)
        return scope, naming

    def _inside(self, scope: Scope, call: Call, offset: int, callee: object) -> tuple[Scope, bool]:
        """Go into the loops around an instruction. Also says whether it runs one of its own."""
        declared = self.declared and [
            each for each in self.declared if each.invocation is invocation_of(call)
        ]
        if loops := loops_around(call, offset, flow_of(call.code).loops_at):
            scope = self._through(loops, scope, call, offset, declared[0] if declared else callee)
        for each in declared:
            scope = scope.lap(Declared, each, each.iteration)
        return scope, bool(declared)

    def _through(
        self, loops: tuple[CodeLoop, ...], scope: Scope, call: Call, offset: int, callee: object
    ) -> Scope:
        invocation = invocation_of(call)
        counts = {run.loop: (run, number) for run, number in getattr(call, "counts", ())}
        for loop, inner in zip(loops, (*loops[1:], None), strict=True):
            if loop in counts:
                number = counts[loop][1]
            else:
                run = counts[inner][0] if inner in counts else None
                number = self._tally(scope, invocation, loop).count(offset, callee, inner, run)
            scope = scope.lap(loop, invocation, number)
        return scope

    def _tally(self, around: Scope, invocation: Call, loop: CodeLoop) -> _Tally:
        key = (len(around.functions), loop)  # a recursive function has one for each depth
        scope, tally = self._tallies.get(key, (None, None))
        if tally is None or scope is not around or tally.invocation is not invocation:
            tally = _Tally(invocation, loop)
            self._tallies[key] = around, tally
        return tally
