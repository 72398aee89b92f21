"""One traced version of a cached function, and how a call runs on it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.cached.from_graph import Incomplete
from workbench.cached.guards import Guards, describe_change, same
from workbench.cached.program import Options, Program, Saved
from workbench.cached.signature import HISTORIES, history, private_values
from workbench.cached.tracing import Effects, FunctionTrace, Result, gradient_state, write_back
from workbench.core import devices, trees
from workbench.core.array import Array, raw
from workbench.core.dispatch import SCALARS, unrecorded
from workbench.core.errors import TraceError
from workbench.core.modes import state
from workbench.core.op import Value
from workbench.core.shadows import EXITS, note_exit
from workbench.core.variables import backward_passes
from workbench.core.views import View
from workbench.graph.ir import Graph, Symbol, constant_symbol
from workbench.graph.replay import replay

_BRACKETS: dict[type, tuple[str, str]] = {tuple: ("(", ")"), list: ("[", "]")}
_ONLY_ARRAYS = frozenset([np.ndarray])


class Entry:
    """`given` below is always one `wb.Array`, plain array or float for each input of the graph."""

    def __init__(self, trace: FunctionTrace, guards: Guards, options: Options) -> None:
        count, graph = trace.argument_count, trace.traced_graph
        self.guards = guards
        self.hits = self.last_used = 0
        self.program = Program(graph, options, trace.device)
        self.effects: Effects = trace.effects
        self.has_effects = bool(trace.effects.writes or trace.effects.events)
        self._results = trace.results
        self._nest = _nesting(trace.results)
        self._returned = trace.returned_outputs
        self._lost = [at for at, kind in enumerate(trace.histories) if kind == 2]
        self._zero_dimensional = [at for at, x in enumerate(trace.output_values) if not x.ndim]
        self._changed = {at for at, _output in trace.effects.writes}
        self._changed |= {at for _event, at in trace.effects.events if at is not None}
        self.draws = _draws(graph)
        self._scalars = [isinstance(each, np.generic) for each in trace.output_values]
        self._tracked = [at for at, kind in enumerate(trace.histories) if kind == 1]
        self._saves = bool(self._tracked or graph.marks)
        self._inlines = bool(self._tracked) and len(graph.nodes) <= options.inline_limit
        self._names = [outside.name for outside in trace.outsides]
        self._pinned = {at: float(trace.outsides[at].value.concrete) for at in trace.pinned}
        self._gradient_states, self._grad_reqs = trace.gradient_states, trace.grad_reqs

        # A captured array is found through its handle, and a gradient through its variable.
        self._captured: list[Array | int] = [
            trace.position_of(outside.grad_of) if outside.grad_of else outside.handle
            for outside in trace.outsides[count:]
        ]
        self._captured_histories = [
            (at, 0 if outside.node is None else history(Array.wrap(None, outside.node)))
            for at, outside in enumerate(trace.outsides)
            if at >= count and not outside.grad_of
        ]
        self._reads_gradients = any(type(each) is int for each in self._captured)
        self._has_conditions = bool(self._pinned or self._grad_reqs or self._captured)
        self._traced_captures = [outside.value for outside in trace.outsides[count:]]

    @property
    def graph(self) -> Graph:
        return self.program.graph

    def standalone(self, graph: Graph) -> Graph:
        """One of its graphs with all that it needs to be saved or called by itself."""
        outputs, reasons = list(graph.outputs), []

        def position(result: Result) -> int | None:
            if result.kind in ("output", "float", "view"):
                return int(result.what)
            if result.kind == "input":
                outputs.append(graph.inputs[result.what])
            elif isinstance(result.what, (int, float, complex)):
                outputs.append(constant_symbol(np.asarray(result.what)[()]))
            else:
                reasons.append(f"returns a {type(result.what).__name__}, which is no array")
            return len(outputs) - 1

        structure = trees.map_leaves(position, self._results)
        if self.has_effects:
            reasons.append("changes arrays or gradients in place; return the new values instead")
        if self._pinned:
            name = self._names[next(iter(self._pinned))]
            reasons.append(f"holds only for one value of `{name}`, which Python code uses")
        captured = [
            each._value if isinstance(each, Array) else traced
            for each, traced in zip(self._captured, self._traced_captures, strict=True)
        ]
        structure = Incomplete(reasons[0]) if reasons else structure
        return dataclasses.replace(graph, outputs=outputs, structure=structure, captured=captured)

    def inputs_for(self, arguments: list[Any]) -> list[Any]:
        given = arguments + self._captured
        if self._reads_gradients:
            for at in range(len(arguments), len(given)):
                if type(given[at]) is int:
                    given[at] = given[given[at]].grad
        return given

    def objection(self, given: list[Any]) -> str | None:
        """Why this entry does not fit, going by the values and states that its key leaves out."""
        if not self._has_conditions:
            return None
        for at, was in self._captured_histories:
            if history(given[at]) != was:
                now = HISTORIES[history(given[at])]
                return f"`{self._names[at]}` went from being {HISTORIES[was]} to being {now}"
        for at, value in self._pinned.items():
            if not same(value, given[at]):
                change = describe_change(self._names[at], value, given[at])
                return f"{change}, and Python code uses its value"
        for at, grad_req in self._grad_reqs.items():
            if given[at].grad_req != grad_req:
                return describe_change(f"{self._names[at]}.grad_req", grad_req, given[at].grad_req)
        for at, found in self._gradient_states.items():
            if gradient_state(given[at]._variable) != found:
                return f"`{self._names[at]}.grad` was set, cleared or used up"
        return None

    def is_aliased(self, given: list[Any]) -> bool:
        """Whether an array that the function changes also reaches it a second way."""
        # A captured view is traced through its root, so it follows a write as it should.
        count = len(given) - len(self._captured)
        roots = [x._root if type(x) is View and at < count else x for at, x in enumerate(given)]
        identities = list(map(id, roots))
        unique = len(set(identities)) == len(identities)
        for at in self._changed:
            if not unique and identities.count(identities[at]) > 1:
                return True
            if type(roots[at]) is np.ndarray:
                others = [*roots[:at], *roots[at + 1 :], *self.guards.plain_arrays]
                if any(type(x) is np.ndarray and np.shares_memory(x, roots[at]) for x in others):
                    return True
            elif not isinstance(roots[at], Array) and devices.on_gpu(roots[at]):
                others = [*roots[:at], *roots[at + 1 :], *self.guards.plain_arrays]
                changed = devices.adopt(roots[at])
                if any(np.may_share_memory(changed, x) for x in filter(devices.on_gpu, others)):
                    return True
        return False

    def note_exits(self, given: list[Any]) -> None:
        """A call with no tracked result leaves no node, so its inputs leave the graph."""
        for each in () if self._tracked else given:
            note_exit(EXITS["call"], each)

    def run(self, given: list[Any], plain: bool) -> tuple[Any, Saved | None]:
        """The function's result, and what the call saved if anyone may look inside it.

        `plain` says that no argument is a `wb.Array`.
        """
        if state.recording or state.paused:
            self.note_exits(given)
        if self._saves:
            if self._inlines:
                return self._inline(given, {}, False), None
            outputs, saved = self.program.run_saving(private_values(given))
            return self.finish(given, outputs, saved, plain), saved
        if self.program.device != "cpu":
            return self.finish(
                given, self.program.plan().run(*private_values(given)), None, plain
            ), None
        values = given
        if not _ONLY_ARRAYS.issuperset(map(type, given)):
            values = [
                x._value if isinstance(x, Array) else np.float64(x) if type(x) is float else x
                for x in given
            ]
        plan = self.program.plan()
        outputs = plan.run(*values)
        # A result must not be, or look into, an array that the caller can write to.
        if True in plan.shared_outputs and (plain or np.ndarray in map(type, given)):
            flags = zip(outputs, plan.shared_outputs, self._scalars, strict=True)
            outputs = tuple([np.copy(x) if shared > scalar else x for x, shared, scalar in flags])
        if plain and not self.has_effects:
            return self._result(given, self._like_eager(outputs)), None
        return self.finish(given, outputs, None, plain), None

    def _like_eager(self, outputs: Sequence[Value]) -> list[Value]:
        """A rewrite may have put a scalar in the place of a 0-d array, or the reverse."""
        outputs = list(outputs)
        for at in self._zero_dimensional:
            if not self._scalars[at]:
                outputs[at] = np.copy(outputs[at])
            elif type(outputs[at]) not in SCALARS:
                outputs[at] = outputs[at][()]
        return outputs

    def _inline(self, given: list[Any], kept: dict[Symbol, Value], was_traced: bool) -> Any:
        arrays = [x if isinstance(x, Array) else Array.wrap(private_values([x])[0]) for x in given]
        values = replay(self.graph, arrays, kept)
        outputs = [values[symbol] for symbol in self.graph.outputs]
        return self._deliver(
            given, [Array.wrap(x._value, x._node) for x in outputs], False, was_traced
        )

    def finish(
        self,
        given: list[Any],
        outputs: Sequence[Value],
        saved: Saved | None,
        plain: bool,
        was_traced: bool = False,
    ) -> Any:
        """Make raw outputs into the function's result, and do what else the function does."""
        if self._inlines and saved is not None:
            return self._inline(given, saved.values, was_traced)
        outputs = self._like_eager(outputs)
        if self._tracked and saved is not None:
            # The trace has shown that no input with a lost history is differentiated.
            parents = [x._node if isinstance(x, Array) and history(x) == 1 else None for x in given]
            arrays = self.program.record(outputs, saved, tuple(parents), self._tracked)
        else:
            arrays = list(map(Array.wrap, outputs))
        if self._lost and not plain:
            lost = unrecorded([x._node for x in given if isinstance(x, Array)])
            for at in self._lost:
                arrays[at]._node = lost
        return self._deliver(given, arrays, plain and not self._tracked, was_traced)

    def _deliver(self, given: list[Any], arrays: list[Array], plain: bool, was_traced: bool) -> Any:
        if self.has_effects:
            if not was_traced:  # the trace did these to the real variables
                self._repeat_events(given)
            for at, output in self.effects.grads.items():
                given[at]._variable.grad = None if output is None else arrays[output]
            for at, output in self.effects.writes:
                write_back(given[at], arrays[output])
        if plain:
            arguments = [x for x in given if not isinstance(x, Array)]
            arrays = [
                exported(x, arguments) if at in self._returned else x for at, x in enumerate(arrays)
            ]
        return self._result(given, arrays)

    def _repeat_events(self, given: list[Any]) -> None:
        for event, at in self.effects.events:
            if at is None:
                backward_passes.count[0] += 1
                if state.monitor is not None:
                    state.monitor.finished({})
            elif event == "set_grad":
                given[at]._variable.set_grad(None)
            else:
                getattr(given[at]._variable, event)()

    def _result(self, given: list[Any], outputs: list[Any]) -> Any:
        if self._nest is not None:
            return self._nest(outputs)

        def leaf(result: Result) -> Any:
            if result.kind == "output":
                return outputs[result.what]
            if result.kind == "view":
                root = leaf(result.root)
                steps = trees.map_leaves(
                    lambda x: leaf(x) if type(x) is Result else x, result.steps
                )
                for op, parameters in steps:
                    root = op(root, *parameters)
                return root
            if result.kind == "index":
                return int(raw(outputs[result.what]))
            if result.kind == "float":
                return float(raw(outputs[result.what]))
            return given[result.what] if result.kind == "input" else result.what

        return trees.map_leaves(leaf, self._results)


def _draws(graph: Graph) -> bool:
    """Whether it may use up random numbers. A loop is impure only by what is in its body."""
    return any(
        any(map(_draws, node.bodies)) if node.bodies else node.op != "control_backward"
        for node in graph.nodes
        if node.primitive.is_impure
    )


def _nesting(results: Any) -> Callable[[Sequence[Any]], Any] | None:
    """One expression that nests the outputs, if the results are only those in plain containers."""
    keys: dict[str, Any] = {}

    def source(tree: Any) -> str:
        if type(tree) is Result and tree.kind == "output":
            return f"outputs[{tree.what:d}]"
        if type(tree) is dict:
            names = [f"key{id(key)}" for key in tree]
            keys.update(zip(names, tree, strict=True))
            return f"{{{', '.join(map('{}: {}'.format, names, map(source, tree.values())))}}}"
        before, after = _BRACKETS[type(tree)]
        return before + "".join(f"{source(item)}, " for item in tree) + after

    try:
        return eval(f"lambda outputs: {source(results)}", keys)  # type: ignore[no-any-return]
    except (KeyError, SyntaxError, RecursionError):  # another kind of result, or a very deep one
        return None


def exported(array: Any, arguments: list[Any]) -> Any:
    """A result as a plain array of the caller's own."""
    if not isinstance(array, Array) or array.storage != "dense":
        return array
    return devices.exported(array._value, arguments)


def check_dynamic(graph: Graph, options: Options) -> None:
    if options.is_dynamic is not False:
        return
    for node in graph.nodes:
        if any(None in (symbol.spec.shape or ()) for symbol in node.outputs):
            raise TraceError(
                f"The shape of {node.op} at {node.source} depends on the data, but is_dynamic is "
                "False. Leave is_dynamic out, or use np.where to keep the shape fixed."
            )
