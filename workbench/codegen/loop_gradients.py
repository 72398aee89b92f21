"""The backward pass of a loop, as another loop.

Which states have a gradient can change over the first few steps back: a loss on `h` reaches an
LSTM's `c` only one step later. Each such pattern is a *phase*, with a backward graph of its own.
Treating a missing gradient as zeros instead would turn an unused infinity into NaN.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.cached.program import Backward
from workbench.cached.pulling import Wanted
from workbench.codegen.lowering import Lowering
from workbench.codegen.scalar import Unsupported
from workbench.codegen.statements import Loop, Switch
from workbench.codegen.steps import (
    Run,
    Steps,
    assign_together,
    backward_of,
    pairs_from,
    with_mask,
)
from workbench.codegen.tensor import Tensor
from workbench.codegen.terms import Summation, Terms
from workbench.control.loops import Ports
from workbench.graph.ir import GraphNode
from workbench.graph.rewriting import optimize

_MOST_PHASES = 12


@dataclass
class _Phase:
    """Gradients are told by kind: 0 for none, 1 for one, and 2 for one with a mask."""

    carried: tuple[int, ...]  # for each state, as the step begins
    backward: Backward | None
    layout: list[int]  # for each input of the body, as it ends


class LoopGradient:
    def __init__(self, node: GraphNode, given: Any, layout: Any, wanted: Wanted) -> None:
        self._ports: Ports = node.primitive.ports(node.parameters)  # type: ignore[attr-defined]
        self._kinds, self._wanted = dict(zip(given, layout, strict=True)), wanted
        ports, count = self._ports, self._ports.output_count
        wants = tuple([2 * flag for flag in ports.tracked_inputs(list(map(bool, wanted)))])
        outputs = {at: kind for at, kind in self._kinds.items() if at < count}
        carried = tuple([self._kinds.get(count + at, 0) for at in range(ports.state_count)])
        phases: dict[tuple[int, ...], _Phase] = {}
        while carried not in phases:
            if len(phases) == _MOST_PHASES:
                raise Unsupported("a gradient takes too many steps to reach all of its states")
            heads = outputs | {at: kind for at, kind in enumerate(carried, count) if kind}
            backward = backward_of(ports.body, heads, wants) if heads else None
            kinds = backward.layout if backward else [0] * len(wants)
            phases[carried] = _Phase(carried, backward, kinds)
            carried = tuple(ports.split(kinds)[1])
        self._phases = list(phases.values())
        self._again = list(phases).index(carried)  # the phase that follows the last
        self.reads = [x for each in self._phases if each.backward for x in each.backward.reads]

    def lower(self, run: Run, operands: list[Tensor], flat_heads: list[Tensor]) -> list[Tensor]:
        """A gradient and a mask for each operand that is wanted."""
        assert run.counter is not None and run.saved is not None
        ports, builder, self._saved = self._ports, run.path.builder, run.saved
        length = len(operands[0]) if ports.data_count else None
        steps = Steps(builder, Loop(run.counter, length or run.path.copy().view, is_reversed=True))
        heads = dict(zip(self._kinds, pairs_from(flat_heads, self._kinds.values()), strict=True))  # type: ignore[arg-type]
        self._output_heads = [
            part.row(steps.counter)
            for at, kind in self._kinds.items()
            if at < ports.output_count
            for part in heads[at][:kind]
        ]
        # Buffers that go unused are dropped later, so each part simply gets a value and a mask.
        data, states, captured = ports.split(list(enumerate(operands)))
        self._rows = {at: _blank(x) for at, x in data if self._wanted[at]}
        self._carried = [_blank(x) for _at, x in states]
        for at, targets in enumerate(self._carried, ports.output_count):
            assign_together(list(zip(targets, heads.get(at, (0, False)), strict=True)))
        self._sums = {at: Summation(x) for at, x in captured if self._wanted[at]}
        phase = run.path.empty(()).store(0)

        with (
            steps.changing([each for pair in self._carried for each in pair]),
            builder.inside(steps.loop.body, steps.loop),
        ):
            self._lower_phases(steps, phase)
        builder.add(steps.loop)

        results = {at: self._data_gradient(at) for at in self._rows}
        final = phase if length is None else self._phase_after(length)
        for number, (at, _x) in enumerate(states):
            results[at] = self._state_gradient(number, final)
        for at, total in self._sums.items():
            is_reached = length is not None and self._phases[0].layout[at] == 1
            results[at] = total.finish(is_reached)
        wanted = [at for at, want in enumerate(self._wanted) if want]
        return [x for at in wanted for x in with_mask(*results.get(at, (0, False)), operands[at])]

    def _phase_after(self, steps: int) -> int:
        period = len(self._phases) - self._again
        return steps if steps < self._again else self._again + (steps - self._again) % period

    def _lower_phases(self, steps: Steps, phase: Tensor) -> None:
        last = len(self._phases) - 1
        # How many steps the last phase takes, if it is known to last to the end.
        settled = max(steps.length - last, 0) if steps.length and self._again == last else 0
        if not last:
            self._lower_step(steps, self._phases[0], settled)
            return
        switch = Switch(phase.view, [[] for _ in self._phases])
        for number, case in enumerate(switch.cases):
            with steps.builder.inside(case, None):
                self._lower_step(steps, self._phases[number], settled * (number == last))
                if self._phase_after(number + 1) != number:
                    phase.store(self._phase_after(number + 1))
        steps.builder.add(switch)

    def _lower_step(self, steps: Steps, phase: _Phase, settled: int) -> None:
        shares: Sequence[tuple[Any, Any]] = [(0, False)] * len(phase.layout)
        if phase.backward is not None:
            shares = self._run_backward(steps, phase, phase.backward, settled)
        for at, targets in self._rows.items():
            for target, value in zip(targets, shares[at], strict=True):
                target.row(steps.counter).store(value)
        kinds, values = (self._ports.split(each)[1] for each in (phase.layout, shares))
        states = zip(self._carried, values, kinds, strict=True)
        assign_together([x for to, new, kind in states for x in zip(to[:kind], new, strict=False)])

    def _run_backward(
        self, steps: Steps, phase: _Phase, backward: Backward, settled: int
    ) -> list[tuple[Any, Any]]:
        graph = backward.plan.graph
        symbols, splitter = pairs_from(graph.outputs, phase.layout), Terms(graph)
        # The share of a captured array is never formed: its terms go straight into the sum.
        terms = {at: splitter.of(symbols[at][0]) for at in self._sums if phase.layout[at]}
        symbols = [(0, mask) if at in terms else (g, mask) for at, (g, mask) in enumerate(symbols)]
        outputs = [x for pair in symbols for x in pair if not isinstance(x, int)]
        outputs += [x for each in terms.values() for term in each for x in term.symbols]
        carried = zip(self._carried, phase.carried, strict=True)
        inputs = [self._saved[symbol] for symbol in backward.reads] + self._output_heads
        inputs += [part for pair, kind in carried for part in pair[:kind]]
        needed = optimize(dataclasses.replace(graph, outputs=outputs))[0]
        values = dict(zip(outputs, Lowering(steps.builder, needed, inputs).results(), strict=True))

        shares = [(values.get(g, g), values.get(mask, mask)) for g, mask in symbols]
        for at, each in terms.items():
            self._sums[at].reach(shares[at][1])
            for term in each:
                self._sums[at].add(term, [values[x] for x in term.symbols], steps, settled)
        return shares

    def _data_gradient(self, at: int) -> tuple[Any, Any]:
        value, mask = self._rows[at]
        return value, all(phase.layout[at] == 1 for phase in self._phases) or mask

    def _state_gradient(self, number: int, final: Any) -> tuple[Any, Any]:
        """`final` is the number of the phase that would come next, or a tensor that holds it."""

        def has_kind(kind: int) -> Any:
            found = [at for at, each in enumerate(self._phases) if each.carried[number] == kind]
            if len(found) == len(self._phases):
                return True
            return functools.reduce(operator.or_, [final == at for at in found], False)

        (value, mask), whole, partial = self._carried[number], has_kind(1), has_kind(2)
        if whole is True:
            return value, True
        mask = whole | (mask & partial)
        return np.where(mask, value, 0), mask


def _blank(like: Tensor) -> tuple[Tensor, Tensor]:
    return like.empty(like.shape), like.empty(like.shape, bool)
