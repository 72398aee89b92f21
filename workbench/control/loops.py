"""`foreach` and `while_loop` as nodes of a graph.

The operands are the data, the first states, and what the body captures. For `while_loop`, which
has no data, what its condition captures follows. A body takes a row of each of the data, the
states and what it captures, and gives its outputs and then the next states.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.cached.pulling import Heads, Wanted
from workbench.control import native
from workbench.control.base import ControlOp, Parameters, is_inexact, own_copy, tracked_outputs
from workbench.control.eager import declared_loop
from workbench.control.execution import Execution, rely_on_path, replay_step
from workbench.core import devices
from workbench.core.array import Array
from workbench.core.op import Value
from workbench.core.shares import Selected
from workbench.core.sums import GradientSum
from workbench.graph.inference.solver import Solver
from workbench.graph.ir import Graph, GraphNode, Spec
from workbench.graph.traced import concrete


@dataclass(frozen=True)
class Ports:
    """Where each part is among a body's inputs, which are also the first operands, and outputs."""

    body: Graph
    data_count: int
    state_count: int

    @property
    def output_count(self) -> int:
        return len(self.body.outputs) - self.state_count

    def split(self, operands: Sequence[Any]) -> tuple[Any, Any, Any]:
        """Data, states and what the body captures."""
        first, last = self.data_count, self.data_count + self.state_count
        return operands[:first], operands[first:last], operands[last : len(self.body.inputs)]

    def tracked_inputs(self, tracked: Sequence[bool]) -> list[bool]:
        """A state that starts as a constant may come to depend on something tracked."""
        inputs = list(tracked[: len(self.body.inputs)])
        while True:
            carried = tracked_outputs(self.body, inputs)[self.output_count :]
            new = [at for at, flag in enumerate(carried, self.data_count) if flag > inputs[at]]
            if not new:
                return inputs
            for at in new:
                inputs[at] = True


class Loop(ControlOp):
    is_loop = True

    def ports(self, parameters: Parameters) -> Ports:
        raise NotImplementedError

    def length(self, _operands: Sequence[Spec], /) -> int | None:
        """None if it depends on the values."""
        return None

    def steps(
        self, execution: Execution, operands: Sequence[Value], states: list[Value], /
    ) -> Iterator[Sequence[Value]]:
        """The rows of the data for each step that is to run. `states` is kept up to date."""
        raise NotImplementedError

    def execute(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        ports = self.ports(execution.parameters)
        _data, first, captured = ports.split(operands)
        body, count, states = ports.body, ports.output_count, list(first)
        outputs, step = [], 0
        try:
            for rows in self.steps(execution, operands, states):
                results = execution.run(step, body, (*rows, *states, *captured))
                states[:] = results[count:]
                step += 1
                if count:
                    outputs.append(results[:count])
        except Exception as error:
            error.add_note(f"At iteration {step} of {self.name}")
            raise
        execution.path = step
        if not outputs:
            return self._zero_rows(execution, 0) + list(map(own_copy, states))
        return [*map(_stack, zip(*outputs, strict=True)), *map(own_copy, states)]

    def run_in_trace(self, execution: Execution, draft: GraphNode, operands: Any) -> Sequence[Any]:
        from workbench.codegen.eligibility import is_eligible

        if not is_eligible(draft, {}):
            return super().run_in_trace(execution, draft, operands)
        most = native.most_steps_in_python(draft.bodies[0])
        results = self._run_if_short(execution, operands, most)
        if results is None:
            given = [each.spec for each in draft.inputs]
            specs = [*self.specs(given, draft.parameters), Spec()]
            node = native.node_alone(self, given, draft.parameters, specs)
            return native.plan_of(node, execution.device).run(*operands)
        return (*results, execution)

    def _run_if_short(self, execution: Execution, operands: Any, most: int) -> list[Value] | None:
        return self.execute(execution, operands) if len(operands[0]) <= most else None

    def _zero_rows(self, execution: Execution, length: int) -> list[Value]:
        ports = self.ports(execution.parameters)
        specs: list[Any] = [x.assumed or x.spec for x in ports.body.outputs[: ports.output_count]]
        return [
            devices.move(np.zeros((length, *x.shape), x.dtype), execution.device) for x in specs
        ]

    def pretend(self, execution: Execution, operands: Sequence[Value]) -> list[Value]:
        ports, length = self.ports(execution.parameters), self.length(list(map(Spec.of, operands)))
        data, states, captured = ports.split(operands)
        execution.path = 1 if length is None else length
        if execution.path and ports.body in execution.traced:
            rows = [each[0] for each in data]
            execution.pretend(execution.path, ports.body, (*rows, *states, *captured))
        return [*self._zero_rows(execution, execution.path), *states]

    def go_back(
        self, execution: Execution, operands: Sequence[Value], heads: Heads, wanted: Wanted
    ) -> list[Any]:
        ports = self.ports(execution.parameters)
        count, first_state = ports.output_count, ports.data_count
        first_captured = first_state + ports.state_count
        wants = tuple([2 * flag for flag in ports.tracked_inputs(list(map(bool, wanted)))])
        columns = [(at, _rows_of(head)) for at, head in heads.items() if at < count]
        carried = [heads.get(count + number) for number in range(ports.state_count)]
        rows: dict[int, dict[int, Any]] = {at: {} for at in range(first_state) if wants[at]}
        sums = {at: GradientSum() for at in range(first_captured, len(wants)) if wants[at]}

        run_back = execution.steps.run_back
        with np.errstate(all="ignore"):
            for step in reversed(range(execution.path)):
                given = {at: g for at, column in columns if (g := column[step]) is not None}
                for at, g in enumerate(carried, count):
                    if g is not None:
                        given[at] = g
                shares = run_back(step, given, wants)
                carried = shares[first_state:first_captured]
                for at, found in rows.items():
                    found[step] = shares[at]
                for at, total in sums.items():
                    if type(share := shares[at]) is Selected:
                        total.add(share.g, share.mask)
                    elif share is not None:
                        total.add(share, None)

        results: list[Any] = [None] * len(operands)
        results[first_state:first_captured] = carried
        for at, found in rows.items():
            results[at] = _joined(found, operands[at])
        for at, total in sums.items():
            results[at] = total.value if total.mask is None else Selected(total.mask, total.value)
        return [share if want else None for share, want in zip(results, wanted, strict=True)]

    def unroll(self, execution: Any, operands: list[Array]) -> list[Array]:
        ports = self.ports(concrete(execution).parameters)
        data, states, captured = ports.split(operands)
        length = len(data[0]) if data else rely_on_path(execution)
        if not length:
            return [*map(Array.wrap, self._zero_rows(concrete(execution), 0)), *states]
        outputs = []
        with declared_loop(self.name) as begin:
            for step in range(length):
                begin(step)
                rows = [each[step] for each in data]
                results = replay_step(execution, step, [*rows, *states, *captured])
                outputs.append(results[: ports.output_count])
                states = results[ports.output_count :]
        stacked: list[Any] = [np.stack(column) for column in zip(*outputs, strict=True)]
        return [*stacked, *states]

    def tracked_results(self, tracked: Sequence[bool], parameters: Parameters) -> list[bool]:
        ports = self.ports(parameters)
        inputs = ports.tracked_inputs(tracked)
        flags = tracked_outputs(ports.body, inputs)[: ports.output_count] + ports.split(inputs)[1]
        return [x and is_inexact(y) for x, y in zip(flags, ports.body.outputs, strict=True)]

    def used_operands(self, parameters: Parameters) -> range:
        return range(len(self.ports(parameters).body.inputs))

    def specs(self, operands: Sequence[Spec], parameters: Parameters) -> list[Spec]:
        ports, length = self.ports(parameters), self.length(operands)
        specs: list[Any] = [symbol.assumed or symbol.spec for symbol in ports.body.outputs]
        stacked = [
            Spec((length, *x.shape), x.dtype, x.storage) for x in specs[: ports.output_count]
        ]
        return stacked + specs[ports.output_count :]

    def describe_path(self, path: int) -> str:
        return f"{path} steps"

    def infer(self, node: GraphNode, solver: Solver) -> None:
        ports = self.ports(node.parameters)
        inputs, outputs = solver.body(ports.body)
        count = ports.output_count
        (data, first, captured), (rows, states, inside) = map(ports.split, (solver.inputs, inputs))
        stacked = [
            *zip(data, rows, strict=True),
            *zip(solver.outputs, outputs[:count], strict=False),
        ]
        for whole, row in stacked:
            solver.same(whole, row, leading=1)
        for (one, _), (other, _) in itertools.combinations(stacked, 2):
            solver.same_size((one, 0), (other, 0))
        for start, *later in zip(
            first, states, outputs[count:], solver.outputs[count:], strict=False
        ):
            for each in later:
                solver.same(start, each)
        for pair in zip(captured, inside, strict=True):
            solver.same(*pair)


class _Foreach(Loop):
    """Its parameters are `(body, data_count, state_count, keeps)`."""

    def ports(self, parameters: Parameters) -> Ports:
        return Ports(*parameters[:3])

    def length(self, operands: Sequence[Spec]) -> int | None:
        return operands[0].shape[0] if operands[0].shape else None

    def steps(
        self, execution: Execution, operands: Sequence[Value], _states: list[Value]
    ) -> Iterator[Sequence[Value]]:
        return zip(*self.ports(execution.parameters).split(operands)[0], strict=True)


class _WhileLoop(Loop):
    """Its parameters are `(body, condition, state_count, max_iterations, keeps)`."""

    def ports(self, parameters: Parameters) -> Ports:
        return Ports(parameters[0], 0, parameters[2])

    def steps(
        self, execution: Execution, operands: Sequence[Value], states: list[Value]
    ) -> Iterator[Sequence[Value]]:
        body, condition, _count, limit, _keeps = execution.parameters
        captured = operands[len(body.inputs) :]
        if execution.is_repeat:
            yield from [()] * execution.path
            return
        for _step in itertools.count() if limit is None else range(limit):
            if not execution.test(condition, (*states, *captured)):
                return
            yield ()

    def _run_if_short(self, execution: Execution, operands: Any, most: int) -> list[Value] | None:
        body, condition, count, limit, keeps = parameters = execution.parameters
        execution.parameters = (
            body,
            condition,
            count,
            most if limit is None else min(limit, most),
            keeps,
        )
        results = self.execute(execution, operands)
        execution.parameters = parameters
        return results if execution.path < most else None

    def infer(self, node: GraphNode, solver: Solver) -> None:
        super().infer(node, solver)
        body, condition, count, *_rest = node.parameters
        given = solver.inputs[:count] + solver.inputs[len(body.inputs) :]
        for pair in zip(given, solver.body(condition)[0], strict=True):
            solver.same(*pair)


def _stack(rows: Sequence[Value]) -> Value:
    return np.stack(rows) if devices.on_gpu(rows[0]) else np.array(rows)  # which is quicker


def _rows_of(head: Any) -> Any:
    """For each step its gradient, with a mask only where that is needed, or None."""
    if type(head) is not Selected:
        return head
    axes = tuple(range(1, head.g.ndim))
    some, every = head.mask.any(axes).tolist(), head.mask.all(axes).tolist()
    return [
        None if not some[step] else g if every[step] else Selected(head.mask[step], g)
        for step, g in enumerate(head.g)
    ]


def _joined(shares: dict[int, Any], data: Value) -> Any:
    """The gradient of the data, from that of each row."""
    g, mask = devices.full(data, data.shape, 0, data.dtype), None
    for step, share in shares.items():
        if share is None or type(share) is Selected:
            mask = devices.full(data, data.shape, True, bool) if mask is None else mask
            mask[step] = share is not None and share.mask
        if share is not None:
            g[step] = share.g if type(share) is Selected else share
    return g if mask is None else Selected(mask, g)


FOREACH, WHILE_LOOP = _Foreach("foreach"), _WhileLoop("while_loop")
