"""Loops and branches, and their backward passes, as statements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.cached.pulling import Wanted
from workbench.codegen.builder import Builder
from workbench.codegen.loop_gradients import LoopGradient
from workbench.codegen.lowering import Lowering
from workbench.codegen.statements import Loop, Switch
from workbench.codegen.steps import (
    Rows,
    Run,
    Steps,
    assign_together,
    backward_of,
    pairs_from,
    run_body,
)
from workbench.codegen.tensor import Tensor
from workbench.control.base import BACKWARD
from workbench.control.branches import COND, captured_by
from workbench.control.loops import WHILE_LOOP
from workbench.graph.ir import GraphNode


def lower(lowering: Lowering, node: GraphNode) -> list[Any]:
    builder, operands = lowering.builder, list(map(lowering.value_of, node.inputs))
    if node.primitive is BACKWARD:
        return _go_back(builder, operands[0], operands[1:], *node.parameters)
    if node.primitive is COND:
        return _branch(builder, node, operands)
    later = [x for x in lowering.graph.nodes if x.primitive is BACKWARD]
    gradients = [
        LoopGradient(node, *x.parameters) for x in later if x.inputs[0] is node.outputs[-1]
    ]
    return _loop(builder, node, operands, gradients)


def _go_back(
    builder: Builder, run: Run, values: list[Tensor], given: Any, layout: Any, wanted: Wanted
) -> list[Tensor]:
    operands, heads = values[: len(wanted)], values[len(wanted) :]
    if run.node.primitive is COND:
        return _branch_back(run, operands, dict(zip(given, layout, strict=True)), heads, wanted)
    gradient = LoopGradient(run.node, given, layout, wanted)
    if run.saved is None:
        run = _loop(builder, run.node, operands, [gradient], run.path)[-1]
    return gradient.lower(run, operands, heads)


def _loop(
    builder: Builder,
    node: GraphNode,
    operands: list[Tensor],
    gradients: Sequence[LoopGradient],
    path: Tensor | None = None,
) -> list[Any]:
    """The node's results. With `path`, it repeats an earlier run and takes as many steps."""
    ports = node.primitive.ports(node.parameters)  # type: ignore[attr-defined]
    data, first, captured = ports.split(operands)
    reads = list(dict.fromkeys(symbol for each in gradients for symbol in each.reads))
    loop = Loop(builder.allocate((), np.int64), len(data[0]) if data else None)
    if node.primitive is WHILE_LOOP and path is None:
        loop.count, loop.condition = node.parameters[3], builder.allocate((), bool)
    elif node.primitive is WHILE_LOOP and path is not None:
        loop.count = path.copy().view
    steps = Steps(builder, loop)
    counter = steps.counter.store(0)
    if steps.length is None:
        builder.add(steps.reserve)
        loop.body.append(steps.reserve)

    # A state that backward reads has a row for each step. Any other is overwritten.
    states: list[Tensor] = []
    following: list[Tensor] = []
    for symbol, start in zip(ports.split(ports.body.inputs)[1], first, strict=True):
        if symbol in reads:
            stack = steps.stack(start, extra=1)
            states.append(stack.row(counter).store(start))
            following.append(stack[1:].row(counter))
            steps.note(states[-1], states[-1])
        else:
            states.append(start.copy("C"))
            following.append(states[-1])
    in_place = [x for x, y in zip(states, following, strict=True) if x is y]

    with steps.changing(states):
        if loop.condition:
            inputs = [*states, *operands[len(ports.body.inputs) :]]
            with builder.inside(loop.test, loop):
                verdict = run_body(builder, node.parameters[1], inputs)[0][0]
                Tensor(builder, loop.condition).store(verdict.reshape(()))
        with builder.inside(loop.body, loop):
            inputs = [*[each.row(counter) for each in data], *states, *captured]
            results, values = run_body(builder, ports.body, inputs, reads, in_place)
            outputs, updates = results[: ports.output_count], results[ports.output_count :]
            for state, target, value in zip(states, following, updates, strict=True):
                if target is not state:
                    steps.note(value, target)
            stacks = list(map(steps.stack, outputs))
            for stack, value in zip(stacks, outputs, strict=True):
                steps.note(value, stack.row(counter).store(value))
            saved = {symbol: steps.keep(value) for symbol, value in values.items()}
            assign_together(list(zip(following, updates, strict=True)))
    builder.add(loop)

    # Backward will use the counter again, so nothing that lasts may depend on it.
    taken = counter.copy() if steps.length is None else counter.lift(np.int64(steps.length))
    last = [x if x is y else x.copy() for x, y in zip(states, following, strict=True)]
    stacked = [Rows(each, taken) for each in stacks] if steps.length is None else stacks
    return [*stacked, *last, Run(node, taken, loop.counter, saved if gradients else None)]


def _branch(builder: Builder, node: GraphNode, operands: list[Tensor]) -> list[Any]:
    path = (operands[0].reshape(()) == 0).astype(np.int64)
    results = [path.empty(x.spec.shape, x.spec.dtype) for x in node.outputs[:-1]]
    switch = Switch(path.view, [[], []])
    for number, case in enumerate(switch.cases):
        with builder.inside(case, None, is_branch=True):
            inputs = operands[captured_by(number, node.parameters)]
            values = run_body(builder, node.bodies[number], inputs)[0]
            assign_together(list(zip(results, values, strict=True)))
    builder.add(switch)
    return [*results, Run(node, path)]


def _branch_back(
    run: Run, operands: list[Tensor], layout: dict[int, int], heads: list[Tensor], wanted: Wanted
) -> list[Tensor]:
    builder, switch = run.path.builder, Switch(run.path.copy().view, [[], []])
    results = {
        at: (x.empty(x.shape), x.empty(x.shape, bool))
        for at, x in enumerate(operands)
        if wanted[at]
    }
    for number, case in enumerate(switch.cases):
        body, taken = run.node.bodies[number], captured_by(number, run.node.parameters)
        backward = backward_of(body, layout, wanted[taken])
        with builder.inside(case, None, is_branch=True):
            saved = run_body(builder, body, operands[taken], backward.reads)[1]
            inputs = [*[saved[symbol] for symbol in backward.reads], *heads]
            flat = Lowering(builder, backward.plan.graph, inputs).results()
            shares = dict(enumerate(pairs_from(flat, backward.layout), taken.start))
            for at, targets in results.items():
                assign_together(list(zip(targets, shares.get(at, (0, False)), strict=True)))
    builder.add(switch)
    return [each for pair in results.values() for each in pair]
