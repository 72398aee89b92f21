"""A graph that can be run, recorded as one node, differentiated and opened."""

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from workbench.cached.plan import Plan
from workbench.cached.pulling import (
    Heads,
    Wanted,
    are_tracked,
    flattened,
    layout_of_shares,
    pull_back,
    seeds_for,
    shares_from,
)
from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.backward import backward_from
from workbench.core.dispatch import Outputs, Parents, is_differentiable, wrap_outputs
from workbench.core.flow import flow_of
from workbench.core.laps import loops_around
from workbench.core.modes import state
from workbench.core.node import Leaf, Node, new_leaf
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.core.recording import Recording
from workbench.core.shares import Selected
from workbench.core.sites import Call
from workbench.core.tape import Tape
from workbench.core.variables import backward_passes
from workbench.graph.custom_nodes import CustomBackward, CustomForward
from workbench.graph.ir import Graph, GraphNode, Symbol
from workbench.graph.replay import Environment, impure_results, replay
from workbench.graph.trace import Trace
from workbench.graph.traced import concrete


@dataclass(frozen=True)
class Options:
    static_alloc: bool = True
    inline_limit: int = 0
    is_dynamic: bool | None = None
    native: bool = True


def plan_for(graph: Graph, options: Options, device: str) -> Plan:
    """The one place where a graph becomes something that runs."""
    graph = _keeping_only_what_is_read(graph)
    return Plan(graph, options.static_alloc and not options.is_dynamic, device, options.native)


def _keeping_only_what_is_read(graph: Graph) -> Graph:
    """The last result of a loop or branch holds its steps, if its last parameter says so."""
    read = {*graph.outputs, *[symbol for node in graph.nodes for symbol in node.inputs]}

    def fitted(node: GraphNode) -> GraphNode:
        if not getattr(node.primitive, "can_keep_steps", False):
            return node
        keeps = node.outputs[-1] in read
        return dataclasses.replace(node, parameters=(*node.parameters[:-1], keeps))

    return dataclasses.replace(graph, nodes=list(map(fitted, graph.nodes)))


def program_of(body: Graph, device: str) -> "Program":
    """The one program that every iteration of a body runs on."""
    if body.program is None:
        body.program = Program(body, Options(native=False), device)
    return body.program  # type: ignore[no-any-return]


def _options_for_bodies(node: GraphNode, options: Options) -> Options:
    """If the whole loop becomes machine code, a body's own plans only stand in for that."""
    if options.native:
        from workbench.codegen.eligibility import is_eligible

        return dataclasses.replace(options, native=not is_eligible(node, {}))
    return options


class Saved:
    """What one call leaves for its backward and for being opened."""

    __slots__ = ("heads", "inputs", "values", "wanted")

    def __init__(self, inputs: Sequence[Value], values: dict[Symbol, Value]) -> None:
        self.inputs = inputs
        self.values = values  # results of impure nodes, and whatever backward is known to read
        self.wanted: Wanted = ()
        self.heads: Heads = {}  # of its latest backward

    @property
    def nbytes(self) -> int:
        return sum([getattr(each, "nbytes", 0) for each in self.values.values()])


class Backward:
    """The backward graph for one pattern of heads. Its inputs are `reads`, then the heads.

    A loop runs it at every step, so how to pick out each argument and result is worked out here.
    """

    def __init__(
        self, plan: Plan, reads: list[Symbol], inputs: list[Symbol], heads: Heads, layout: list[int]
    ) -> None:
        self.plan = plan
        self.reads = reads  # first some of the program's `inputs`, then saved values
        self.layout = layout  # for each of those inputs, how many outputs: none, share, and mask
        positions = {symbol: at for at, symbol in enumerate(inputs)}
        self.saved = [symbol for symbol in reads if symbol not in positions]
        self.pick_inputs = _picker([positions[symbol] for symbol in reads if symbol in positions])
        self.pick_values = _picker(self.saved)
        self.takes_masks = 2 in layout_of_shares(heads.values())
        ends = zip(accumulate(layout), layout, strict=True)
        self.pick_shares = None if 2 in layout else _picker([end * has - 1 for end, has in ends])


def _picker(keys: list[Any]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter`, but it gives a sequence for any number of keys."""
    return itemgetter(*keys) if len(keys) > 1 else lambda items: [items[key] for key in keys]


class Program:
    def __init__(self, graph: Graph, options: Options, device: str = "cpu") -> None:
        self.graph, self.options, self.device = graph, options, device
        self.kept = impure_results(graph)
        self._bodies = [body for node in graph.nodes for body in node.bodies]
        for node in graph.nodes:
            for body in node.bodies:
                inner = _options_for_bodies(node, options)
                if body.program is None or body.program.options != inner:
                    body.program = Program(body, inner, device)
        self.has_custom_ops: bool = any(
            isinstance(node.primitive, CustomForward | CustomBackward) for node in graph.nodes
        ) or any(body.program.has_custom_ops for body in self._bodies)
        self._is_dynamic = graph.is_dynamic
        self.backwards: dict[Any, Backward] = {}
        self.op = CachedCall(self)
        self._plans: dict[tuple[Symbol, ...], Plan] = {}
        self._saving = tuple(self.kept)  # grows by what each backward graph reads
        self._latest: tuple[tuple[Symbol, ...], Plan] | None = None  # with its plan, once made
        self._repeating: tuple[tuple[Symbol, ...], Plan] | None = None
        self.latest_alone: tuple[Any, Plan | None] = None, None  # see `control.native`
        self._lock = threading.Lock()

    def plan(self, extra: tuple[Symbol, ...] = ()) -> Plan:
        """The forward plan that also returns the values of `extra`."""
        plan = self._plans.get(extra)
        if plan is None:
            graph = dataclasses.replace(self.graph, outputs=[*self.graph.outputs, *extra])
            plan = self._plans[extra] = plan_for(graph, self.options, self.device)
        return plan

    def free(self) -> None:
        """Drop the plans. A call that still awaits its backward makes what it needs again."""
        self._plans, self.backwards = {}, {}
        self._latest = self._repeating = None
        self.latest_alone = None, None
        for body in self._bodies:
            body.program.free()

    @property
    def saving_plan(self) -> Plan:
        return self.plan(self._saving)

    def run_saving(self, inputs: Sequence[Value]) -> tuple[Sequence[Value], Saved]:
        saving, latest, count = self._saving, self._latest, len(self.graph.outputs)
        if latest is None or latest[0] is not saving:
            latest = self._latest = saving, self.plan(saving)
        results = latest[1].run(*inputs)
        return results[:count], Saved(inputs, dict(zip(saving, results[count:], strict=False)))

    def run_again(
        self, inputs: Sequence[Value], kept: Mapping[Symbol, Value]
    ) -> tuple[Sequence[Value], Saved]:
        """`run_saving` for a call whose impure nodes have run already, and gave `kept`."""
        graph, saving, repeating = self.graph, self._saving, self._repeating
        if repeating is None or repeating[0] is not saving:
            pure = [node for node in graph.nodes if not node.primitive.is_impure]
            rest = Graph([*graph.inputs, *self.kept], pure, [*graph.outputs, *saving], graph.name)
            repeating = self._repeating = saving, plan_for(rest, self.options, self.device)
        results, count = (
            repeating[1].run(*inputs, *[kept[x] for x in self.kept]),
            len(graph.outputs),
        )
        return results[:count], Saved(inputs, dict(zip(saving, results[count:], strict=True)))

    def record(
        self, outputs: Sequence[Value], saved: Saved, parents: Parents, tracked: Sequence[int]
    ) -> list[Array]:
        """Put a call on the tape as one node. `tracked` lists the outputs that have a gradient."""
        recording = state.recording
        assert recording is not None
        skips = self.op.may_skip
        saved.wanted = tuple(
            [
                0 if p is None else 1 + bool(p.op.carries_mask or (skips and p.parents))
                for p in parents
            ]
        )
        nbytes = saved.nbytes + sum([each.nbytes for each in (*saved.inputs, *outputs)])
        args = (*saved.inputs, saved, tracked)
        arrays = [Array.wrap(each) for each in outputs]
        if len(tracked) == 1:
            value = outputs[tracked[0]]
            arrays[tracked[0]]._node = recording.add(self.op, value, args, parents, nbytes)
            return arrays
        values = Outputs([outputs[position] for position in tracked])
        results = _record_several(recording, self.op, values, args, parents, nbytes)
        for position, array in zip(tracked, results, strict=True):
            arrays[position] = array
        return arrays

    def backward(self, saved: Saved, heads: Heads, wanted: Wanted) -> list[Any]:
        """A raw share, `Selected` share or None for each input."""
        saved.heads = heads
        if self._is_dynamic:
            return pull_back(self.replayer(saved), saved.inputs, heads, wanted, self.op.may_skip)
        key = (wanted, *heads, *[type(head) is Selected for head in heads.values()])
        known = self.backwards.get(key)
        if known is None:
            return self._derive(Trace(), key, saved, heads, wanted)
        try:
            values = known.pick_values(saved.values)
        except KeyError:  # the call was made before we knew what its backward reads
            with np.errstate(all="ignore"):  # it has given its warnings
                values = known.pick_values(self.run_again(saved.inputs, saved.values)[1].values)
        given = flattened(heads) if known.takes_masks else heads.values()
        results = known.plan.run(*known.pick_inputs(saved.inputs), *values, *given)
        if known.pick_shares is None:
            return shares_from(results, known.layout)
        return list(known.pick_shares((*results, None)))

    def backward_for(self, kinds: Mapping[int, int], wanted: Wanted) -> Backward:
        """The backward graph for heads of these kinds, where 2 has a mask, with no call at hand."""
        from workbench.control.bodies import BodyTrace, harmless

        key = (wanted, *kinds, *[kind == 2 for kind in kinds.values()])
        if key not in self.backwards:

            def made_up(symbol: Symbol) -> Value:
                shape: Any = symbol.spec.shape or ()
                return harmless(devices.move(np.empty(shape, symbol.spec.dtype), self.device))

            kept = {x: made_up(x) for x in self.kept}
            for steps, node in self._control_nodes.items():
                kept[steps] = node.primitive.repeatable((), node.parameters, 0)  # type: ignore[attr-defined]
            heads = {at: made_up(self.graph.outputs[at]) for at in kinds}
            heads |= {at: Selected(g == g, g) for at, g in heads.items() if kinds[at] == 2}
            saved = Saved(list(map(made_up, self.graph.inputs)), kept)
            with np.errstate(all="ignore"):
                self._derive(BodyTrace(Trace(), "its backward", True), key, saved, heads, wanted)
        return self.backwards[key]

    @property
    def _control_nodes(self) -> dict[Symbol, GraphNode]:
        return {node.outputs[-1]: node for node in self.graph.nodes if node.bodies}

    def replayer(self, saved: Saved) -> Callable[[list[Array]], list[Array]]:
        """A function from inputs to outputs that repeats a call op by op."""

        def outputs(inputs: list[Array]) -> list[Array]:
            values = replay(self.graph, inputs, self._kept_of(saved))
            return [values[symbol] for symbol in self.graph.outputs]

        return outputs

    def _kept_of(self, saved: Saved) -> dict[Symbol, Value]:
        return {symbol: saved.values[symbol] for symbol in self.kept}

    def _derive(
        self, trace: Trace, key: Any, saved: Saved, heads: Heads, wanted: Wanted
    ) -> list[Any]:
        """Trace the eager engine as it goes back through a replay of this call."""
        with trace.running():
            inputs = [trace.new_input(each) for each in saved.inputs]
            kept = {symbol: trace.new_input(x) for symbol, x in self._kept_of(saved).items()}
            for steps, node in self._control_nodes.items():
                kept[steps].symbol.steps_of = node
            given = [trace.new_input(each, "gradient") for each in flattened(heads)]
            values: Environment = {}
            replayed = 0

            def forward(arrays: list[Array]) -> list[Array]:
                nonlocal replayed
                values.update(replay(self.graph, arrays, kept))
                replayed = len(trace.nodes)
                return [values[symbol] for symbol in self.graph.outputs]

            traced_heads = dict(
                zip(heads, shares_from(given, layout_of_shares(heads.values())), strict=True)
            )
            shares = pull_back(forward, inputs, traced_heads, wanted, self.op.may_skip)
            results = flattened(dict(enumerate(shares)))
            whole = trace.graph(results, f"{self.graph.name}.backward")
            # What the rules read from the replay, the forward plan will save from now on.
            originals = {
                trace.lift(array).symbol: symbol
                for symbol, array in reversed(values.items())
                if not symbol.is_constant
            }
        graph, reads = _backward_part(whole, replayed, originals, [g.symbol for g in given])
        own = set(self.graph.inputs)
        order = sorted(range(len(reads)), key=lambda at: reads[at] not in own)
        graph.inputs[: len(reads)] = [graph.inputs[at] for at in order]
        reads = [reads[at] for at in order]
        plan = plan_for(graph, self.options, self.device)
        known = Backward(plan, reads, self.graph.inputs, heads, layout_of_shares(shares))
        with self._lock:
            saving = tuple(dict.fromkeys([*self._saving, *known.saved]))
            if saving != self._saving:
                if self._saving:
                    self._plans.pop(self._saving, None)
                self._saving = saving
            self.backwards[key] = known
        return shares_from(list(map(concrete, results)), layout_of_shares(shares))

    def open(self, saved: Saved, parents: Parents = ()) -> tuple[Tape, Environment]:
        """A tape of the call's inner ops, with the gradients of its latest backward.

        With the call's `parents`, the user's variables stand for their inputs on it.
        """
        wanted = saved.wanted or (0,) * len(saved.inputs)
        variables = {at: x.variable for at, x in enumerate(parents) if type(x) is Leaf}
        with Tape() as tape:
            recording = state.recording
            assert recording is not None
            inputs: list[Array] = []
            for symbol, value, want in zip(self.graph.inputs, saved.inputs, wanted, strict=True):
                leaf = None
                if want and is_differentiable(value):
                    leaf = new_leaf(value, recording.call, 0)
                    leaf.name = symbol.name or "input"
                    # With no `step`, the leaf passes no gradient on to the variable.
                    leaf.variable = variables.get(len(inputs))
                inputs.append(Array.wrap(value, leaf))
            values = replay(self.graph, inputs, self._kept_of(saved))
        seeds = seeds_for([values[symbol] for symbol in self.graph.outputs], saved.heads)
        if seeds:
            backward_from(seeds)
            backward_passes.count[0] -= 1  # looking must not turn spent gradients into zeros
        return tape, values

    def marks(self, saved: Saved) -> dict[str, tuple[Value, Value]]:
        """The raw value and gradient of each mark. Those in a loop are stacked over its steps."""
        tape, values = self.open(saved)
        marks, inside = {}, dict[Symbol, Any]()
        for name, symbol in self.graph.marks.items():
            found, inner = values[symbol], self.graph.mark_grads.get(name)
            if hasattr(found, "marks"):  # what a loop or a branch has kept
                inside[symbol] = inside.get(symbol) or found.marks()
                marks.update({key: x for key, x in inside[symbol].items() if key == name})
            else:
                grad = getattr(found, "grad", None) if inner is None else values[inner]
                marks[name] = raw(found), raw(grad)
        del tape  # held until here, for the gradients' sake
        return marks


def _add_several(recording: Recording, op: Op, values: Outputs, *entry: Any) -> tuple[Array, ...]:
    return wrap_outputs(values, recording.add(op, values, *entry))


_record_several = one_call(_add_several, "cached")


def _backward_part(
    whole: Graph, first: int, originals: dict[Symbol, Symbol], heads: list[Symbol]
) -> tuple[Graph, list[Symbol]]:
    """The nodes from `first` on, as a graph of their own, and the forward values that it reads."""
    producers = {symbol: node for node in whole.nodes[:first] for symbol in node.outputs}
    nodes = whole.nodes[first:]
    defined = {*heads, *[symbol for node in nodes for symbol in node.outputs]}
    unseen = [*whole.outputs, *[symbol for node in nodes for symbol in node.inputs]][::-1]
    reads, borrowed = [], dict[GraphNode, None]()
    while unseen:
        symbol = unseen.pop()
        if symbol in defined or symbol.is_constant:
            continue
        defined.add(symbol)
        if symbol in originals:
            reads.append(symbol)
            symbol.name = originals[symbol].name
        else:  # a step of the replay that the forward graph has no symbol for
            borrowed[producers[symbol]] = None
            unseen.extend(producers[symbol].inputs)
    nodes = [node for node in whole.nodes[:first] if node in borrowed] + nodes
    nodes = [dataclasses.replace(node, phase="backward") for node in nodes]
    return Graph([*reads, *heads], nodes, whole.outputs, whole.name), [originals[x] for x in reads]


class CachedCall(Op):
    """The op of a cached call on a tape. Its parameters are its `Saved` and its tracked outputs."""

    def __init__(self, program: Program) -> None:
        def rule(
            g: Any, _out: Any, operands: Any, wanted: Any, saved: Saved, tracked: Sequence[int]
        ) -> list[Any]:
            given = g if type(g) is dict else {0: g}
            heads = {tracked[at]: given[at] for at in sorted(given)}
            wants = tuple(
                [each if want else 0 for each, want in zip(saved.wanted, wanted, strict=True)]
            )
            if are_tracked(heads):
                return pull_back(program.replayer(saved), operands, heads, wants)
            return program.backward(saved, heads, wants)

        def forward(inputs: list[Value], saved: Saved, tracked: Sequence[int]) -> Value:
            results = program.replayer(saved)(list(map(Array.wrap, inputs)))
            outputs = [raw(results[position]) for position in tracked]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        formulas = ("{g} sent back through the cached graph",)
        super().__init__(
            "cached", forward, joint=rule, kind=Kind.SUBGRAPH, formulas=formulas, listed=False
        )
        self.program, self.may_skip = program, any(node.bodies for node in program.graph.nodes)

    @cached_property
    def has_loops(self) -> bool:
        return _has_loops(self.program.graph)

    def open(self, node: Node) -> Tape:
        assert node.args is not None
        return self.program.open(node.args[-2], node.parents)[0]


def _has_loops(graph: Graph) -> bool:
    """Whether it has a loop operator, or an op that ran inside one of Python's own loops."""
    return any(
        node.op in ("foreach", "while_loop")
        or (node.site is not None and _is_in_a_loop(*node.site))
        or any(map(_has_loops, node.bodies))
        for node in graph.nodes
    )


def _is_in_a_loop(call: Call, offset: int) -> bool:
    while not loops_around(call, offset, flow_of(call.code).loops_at):
        if call.caller is None:
            return False
        call, offset = call.caller, call.offset
    return True
