"""A graph that can be run, recorded as one node, differentiated and opened."""

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.cached.plan import Plan
from workbench.core.array import Array, raw
from workbench.core.backward import backward_from
from workbench.core.dispatch import Outputs, Parents, is_differentiable, wrap_outputs
from workbench.core.engine import BackwardPass
from workbench.core.linearize import ARGUMENT
from workbench.core.modes import Scope, state
from workbench.core.node import CONSTANT, Node, new_leaf, next_order
from workbench.core.op import Kind, Op, Value
from workbench.core.protocols import one_call
from workbench.core.recording import Recording
from workbench.core.shares import Selected
from workbench.core.sums import GradientSum
from workbench.core.tape import Tape
from workbench.graph.ir import Graph, Symbol
from workbench.graph.replay import Environment, impure_results, replay
from workbench.graph.trace import Trace
from workbench.graph.traced import concrete

# A gradient, or a `Selected` one, for each output that has any, by position.
Heads = Mapping[int, Any]
# For each input: 0 for no gradient, 1 for a gradient, 2 for a gradient with its mask.
Wanted = tuple[int, ...]


@dataclass(frozen=True)
class Options:
    static_alloc: bool = True
    inline_limit: int = 0
    is_dynamic: bool | None = None
    native: bool = True


def plan_for(graph: Graph, options: Options, device: str) -> Plan:
    """The one place where a graph becomes something that runs."""
    return Plan(graph, options.static_alloc and not options.is_dynamic, device)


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


@dataclass(frozen=True)
class Backward:
    """The backward graph for one pattern of heads. Its inputs are `reads`, then the heads."""

    plan: Plan
    reads: list[Symbol]
    layout: list[int]  # for each input of the program, how many outputs: none, share, and mask


class Program:
    def __init__(self, graph: Graph, options: Options, device: str = "cpu") -> None:
        self.graph, self.options, self.device = graph, options, device
        self.kept = impure_results(graph)
        self.has_custom_ops = any(node.primitive.is_impure and node.arity for node in graph.nodes)
        self.backwards: dict[Any, Backward] = {}
        self.op = CachedCall(self)
        self._plans: dict[tuple[Symbol, ...], Plan] = {}
        self._saving = tuple(self.kept)  # grows by what each backward graph reads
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

    @property
    def saving_plan(self) -> Plan:
        return self.plan(self._saving)

    def run_saving(self, inputs: Sequence[Value]) -> tuple[Sequence[Value], Saved]:
        saving, count = self._saving, len(self.graph.outputs)
        results = self.plan(saving).run(*inputs)
        return results[:count], Saved(inputs, dict(zip(saving, results[count:], strict=True)))

    def record(
        self, outputs: Sequence[Value], saved: Saved, parents: Parents, tracked: Sequence[int]
    ) -> list[Array]:
        """Put a call on the tape as one node. `tracked` lists the outputs that have a gradient."""
        recording = state.recording
        assert recording is not None
        saved.wanted = tuple([0 if p is None else 1 + p.op.carries_mask for p in parents])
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
        flat = _flattened(heads)
        key = (wanted, *[(at, type(head) is Selected) for at, head in heads.items()])
        known = self.backwards.get(key)
        if known is None and not self.graph.is_dynamic:
            return self._derive(key, saved, heads, wanted)
        if known is not None:
            values = {**dict(zip(self.graph.inputs, saved.inputs, strict=True)), **saved.values}
            if all(symbol in values for symbol in known.reads):
                results = known.plan.run(*[values[symbol] for symbol in known.reads], *flat)
                return _shares_from(results, known.layout)
        # The call was made before we knew what its backward reads.
        return _pull_back(self.graph, saved.inputs, self._kept_of(saved), heads, wanted)[0]

    def _kept_of(self, saved: Saved) -> dict[Symbol, Value]:
        return {symbol: saved.values[symbol] for symbol in self.kept}

    def _derive(self, key: Any, saved: Saved, heads: Heads, wanted: Wanted) -> list[Any]:
        """Trace the eager engine as it goes back through a replay of this call."""
        trace = Trace()
        with trace.running():
            inputs = [trace.new_input(each) for each in saved.inputs]
            kept = {symbol: trace.new_input(x) for symbol, x in self._kept_of(saved).items()}
            given = [trace.new_input(each, "gradient") for each in _flattened(heads)]
            replayed = [0]

            def note_end_of_forward() -> None:
                replayed[0] = len(trace.nodes)

            traced_heads = dict(
                zip(heads, _shares_from(given, _layout(heads.values())), strict=True)
            )
            shares, values = _pull_back(
                self.graph, inputs, kept, traced_heads, wanted, note_end_of_forward
            )
            results = _flattened(dict(enumerate(shares)))
            whole = trace.graph(results, f"{self.graph.name}.backward")
            # What the rules read from the replay, the forward plan will save from now on.
            originals = {
                trace.lift(array).symbol: symbol
                for symbol, array in reversed(values.items())
                if not symbol.is_constant
            }
        graph, reads = _backward_part(whole, replayed[0], originals, [g.symbol for g in given])
        plan = plan_for(graph, self.options, self.device)
        with self._lock:
            new = [symbol for symbol in reads if symbol not in self.graph.inputs]
            saving = tuple(dict.fromkeys([*self._saving, *new]))
            if saving != self._saving and self._saving:
                self._plans.pop(self._saving, None)
            self._saving = saving
            self.backwards[key] = Backward(plan, reads, _layout(shares))
        return _shares_from(list(map(concrete, results)), _layout(shares))

    def open(self, saved: Saved) -> tuple[Tape, Environment]:
        """A tape of the call's inner ops, with the gradients of its latest backward."""
        wanted = saved.wanted or (1,) * len(saved.inputs)
        with Tape() as tape:
            recording = state.recording
            assert recording is not None
            inputs = []
            for symbol, value, want in zip(self.graph.inputs, saved.inputs, wanted, strict=True):
                leaf = None
                if want and is_differentiable(value):
                    leaf = new_leaf(value, recording.call, 0)
                    leaf.name = symbol.name or "input"
                inputs.append(Array.wrap(value, leaf))
            values = replay(self.graph, inputs, self._kept_of(saved))
        seeds = _seeds(self.graph, values, saved.heads)
        if seeds:
            backward_from(seeds)
        return tape, values


def _add_several(recording: Recording, op: Op, values: Outputs, *entry: Any) -> tuple[Array, ...]:
    return wrap_outputs(values, recording.add(op, values, *entry))


_record_several = one_call(_add_several, "cached")


def _layout(shares: Any) -> list[int]:
    return [0 if share is None else 2 if type(share) is Selected else 1 for share in shares]


def _flattened(shares: Heads) -> list[Value]:
    flat = []
    for share in shares.values():
        if share is not None:
            flat += [share.g, share.mask] if type(share) is Selected else [share]
    return flat


def _shares_from(flat: Sequence[Value], layout: list[int]) -> list[Any]:
    remaining = iter(flat)
    shares: list[Any] = []
    for count in layout:
        share = next(remaining) if count else None
        shares.append(Selected(next(remaining), share) if count == 2 else share)
    return shares


def _seeds(graph: Graph, values: Environment, heads: Heads) -> list[tuple[Node, Any]]:
    nodes = {at: getattr(values[graph.outputs[at]], "_node", None) for at in heads}
    return [(node, heads[at]) for at, node in nodes.items() if node is not None]


# Where a replay's gradients end. Unlike a variable's leaf, it collects their mask.
_MASKED_INPUT = Op("input", CONSTANT.forward, kind=Kind.MOVEMENT, listed=False)


def _pull_back(
    graph: Graph,
    inputs: Sequence[Value],
    kept: Mapping[Symbol, Value],
    heads: Heads,
    wanted: Wanted,
    after_forward: Callable[[], None] = lambda: None,
) -> tuple[list[Any], Environment]:
    """Replay `graph` and run the engine on it. The inputs and heads are raw, or all tracked."""
    tracked = any(isinstance(each, Array) for each in _flattened(heads))
    recording = (tracked and state.recording) or Recording(private=True)
    start = next_order()
    with Scope(recording):
        arrays, ends = [], []
        for value, want in zip(inputs, wanted, strict=True):
            if want and tracked:
                array = ARGUMENT(value)
            else:
                op = _MASKED_INPUT if want == 2 else CONSTANT
                array = Array.wrap(
                    raw(value), new_leaf(value, recording.call, 0, op) if want else None
                )
            arrays.append(array)
            ends.append(array._node)
        values = replay(graph, arrays, kept)
        after_forward()
        inner = {end for end in ends if end is not None and end.parents}
        engine = BackwardPass(
            _seeds(graph, values, heads), oldest=start, wanted=inner, tracked=tracked
        )
        engine.run()
    shares = []
    for end, want in zip(ends, wanted, strict=True):
        share = engine.kept.get(end) if tracked else engine.pending.get(end)  # type: ignore[arg-type]
        if type(share) is GradientSum:
            masked = want == 2 and share.mask is not None
            share = Selected(share.mask, share.value) if masked else share.value
        shares.append(share)
    return shares, values


def _backward_part(
    whole: Graph, first: int, originals: dict[Symbol, Symbol], heads: list[Symbol]
) -> tuple[Graph, list[Symbol]]:
    """The nodes from `first` on, as a graph of their own, and the forward values that it reads."""
    producers = {symbol: node for node in whole.nodes[:first] for symbol in node.outputs}
    nodes = whole.nodes[first:]
    defined = {*heads, *[symbol for node in nodes for symbol in node.outputs]}
    unseen = [*whole.outputs, *[symbol for node in nodes for symbol in node.inputs]][::-1]
    reads, borrowed = [], {}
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

    __slots__ = ("has_loops", "program")

    def __init__(self, program: Program) -> None:
        def rule(
            g: Any, _out: Any, operands: Any, wanted: Any, saved: Saved, tracked: Sequence[int]
        ) -> list[Any]:
            given = g if type(g) is dict else {0: g}
            heads = {tracked[at]: given[at] for at in sorted(given)}
            wants = tuple(
                [each if want else 0 for each, want in zip(saved.wanted, wanted, strict=True)]
            )
            if any(isinstance(each, Array) for each in _flattened(heads)):
                return _pull_back(program.graph, operands, program._kept_of(saved), heads, wants)[0]
            return program.backward(saved, heads, wants)

        def forward(inputs: list[Value], saved: Saved, tracked: Sequence[int]) -> Value:
            values = replay(program.graph, list(map(Array.wrap, inputs)), program._kept_of(saved))
            outputs = [raw(values[program.graph.outputs[position]]) for position in tracked]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        formulas = ("{g} sent back through the cached graph",)
        super().__init__(
            "cached", forward, joint=rule, kind=Kind.SUBGRAPH, formulas=formulas, listed=False
        )
        self.program = program
        self.has_loops = _has_loops(program.graph)

    def open(self, node: Node) -> Tape:
        assert node.args is not None
        return self.program.open(node.args[-2])[0]


def _has_loops(graph: Graph) -> bool:
    """Whether it has a loop operator, or lines that ran more than once."""
    sites = [node.site for node in graph.nodes if node.site]
    return any(node.bodies for node in graph.nodes) or len(set(sites)) < len(sites)
