"""`backward` and `gradients`: seeding the engine, and handing out what it finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import (
    Array,
    gradient_array,
    history_of,
    public_gradient,
    raw,
    without_history,
)
from workbench.core.dispatch import as_array
from workbench.core.engine import BackwardPass
from workbench.core.errors import GraphError, ShapeError
from workbench.core.memory import MARKED, UNHELD, Log, Segment, budget
from workbench.core.modes import Scope, active_traces, state
from workbench.core.node import Leaf, Node
from workbench.core.op import Op, Value
from workbench.core.recording import Recording
from workbench.core.shares import Scattered
from workbench.core.sums import fit
from workbench.core.variables import Variable, backward_passes
from workbench.core.versions import restored

Seeds = list[tuple[Node, Value]]


def pair_heads(heads: Array | Sequence[Array], head_grads: Any) -> list[tuple[Array, Any]]:
    if not isinstance(heads, (list, tuple)):
        one_in_a_list = isinstance(head_grads, (list, tuple)) and len(head_grads) == 1
        if one_in_a_list and getattr(head_grads[0], "shape", None) == np.shape(heads):
            head_grads = head_grads[0]
        return [(heads, head_grads)]  # type: ignore[list-item]
    if head_grads is None:
        head_grads = [None] * len(heads)
    if len(head_grads) != len(heads):
        raise ValueError(
            f"Got {len(heads)} heads and {len(head_grads)} head gradients. Give one for each "
            "head, with None for ones."
        )
    return list(zip(heads, head_grads, strict=True))


def seed_for(head: Array, head_grad: Any, tracked: bool = False) -> Value:
    """The gradient that the engine starts from: ones unless the user gave one."""
    value = head._value
    if head_grad is None:
        scalar = isinstance(value, np.generic)
        ones = (
            devices.scalar(value, 1) if scalar else devices.full(value, value.shape, 1, value.dtype)
        )
        return Array.wrap(ones) if tracked else raw(Array.wrap(ones)) if active_traces else ones
    seed = as_array(head_grad)
    if seed.shape != value.shape:
        raise ShapeError(
            f"The head gradient has shape {seed.shape}, but its head has shape {value.shape}. "
            "Give one entry for each entry of the head, or leave it out to get ones."
        )
    if seed.dtype.kind == "c" and value.dtype.kind != "c":
        raise TypeError("The head is real, so its gradient cannot be complex.")
    if not (tracked and isinstance(seed, Array)):
        seed = Array.wrap(devices.move(raw(seed), head.device).astype(value.dtype))
        seed = seed if tracked else raw(seed)
    return public_gradient(fit(seed, value))


def backward(
    heads: Array | Sequence[Array], head_grads: Any = None, *, retain_graph: bool = False
) -> None:
    """Fill `.grad` of every variable that the heads depend on.

    The graph is freed on the way, unless its tape is held or `retain_graph` is set.
    """
    seeds = [(history_of(head), seed_for(head, g)) for head, g in pair_heads(heads, head_grads)]
    backward_from(seeds, retain_graph)


def backward_from(seeds: Seeds, retain_graph: bool = False) -> None:
    engine = BackwardPass(seeds, free=not retain_graph)
    engine.run()

    # Nothing is stored until here, so an error or an interrupt leaves every `.grad` as it was.
    leaf_gradients = engine.leaf_gradients()
    backward_passes.count[0] += 1
    if active_traces and state.trace is not None:
        state.trace.note_variable("backward", None)
    for variable, grad in _by_variable(leaf_gradients).items():
        _store(variable, grad)
    if engine.kept:
        keep_for_inspection(engine.kept, leaf_gradients, seeds, spent=not retain_graph)
    _tell_monitor(leaf_gradients)


def _tell_monitor(leaf_gradients: dict[Node, Value]) -> None:
    if state.monitor is not None:
        state.monitor.finished(leaf_gradients if state.trace is None else {})


def _by_variable(leaf_gradients: dict[Node, Value]) -> dict[Variable, Value]:
    """A variable that was written to while recording has several leaves."""
    totals: dict[Variable, Value] = {}
    for leaf, grad in leaf_gradients.items():
        if type(leaf) is Leaf and leaf.variable is not None and leaf.step is not None:
            leaf.step.differentiated = True
            if active_traces:
                leaf.variable.note("differentiated")
            earlier = totals.get(leaf.variable)
            totals[leaf.variable] = grad if earlier is None else earlier + grad
    return totals


def _store(variable: Variable, grad: Value) -> None:
    if variable.grad_req == "add" and (earlier := variable.current_grad()) is not None:
        grad = grad + public_gradient(raw(earlier))
    if variable.grad_req != "null":
        variable.set_grad(gradient_array(without_history(grad) if active_traces else grad, None))


def keep_for_inspection(
    kept: dict[Node, Value], leaf_gradients: dict[Node, Value], seeds: Seeds, spent: bool
) -> None:
    segments: dict[Segment | None, None] = {}
    for node, grad in kept.items():
        if node.holder is not None:  # unless the budget has released it meanwhile
            node.grad = grad
            node.spent = spent
            segments[node.holder] = None
    newest: dict[Log, Segment] = {}
    for segment in segments:
        if segment is not None and segment is not MARKED and segment.log is not None:
            newest.setdefault(segment.log, segment)
            budget.gained_gradients(segment)
    for log, segment in newest.items():
        segment.leaf_grads.update(leaf_gradients)
        log.heads = [(head, getattr(seed, "g", seed)) for head, seed in seeds]
        log.close_segment()
    budget.enforce()
    for log in newest:
        log.changed("backward")


def gradients(
    heads: Array | Sequence[Array],
    variables: Array | Sequence[Array],
    head_grads: Any = None,
    *,
    create_graph: bool = False,
) -> list[Array]:
    """The gradient of the heads for each of `variables`, which may also be intermediates.

    `.grad` and the graph are left alone. With `create_graph` the results are tracked, and can be
    differentiated again.
    """
    inputs = [variables] if isinstance(variables, Array) else list(variables)
    for each in inputs:
        if isinstance(each, Array) and each._node is None:
            raise GraphError(
                "Cannot differentiate with respect to a constant. Make it with wb.variable, and "
                'with a grad_req other than "null".'
            )
        history_of(each)
    pairs = pair_heads(heads, head_grads)
    if not create_graph:
        return [gradient.detach() for gradient in differentiate(pairs, inputs)]
    with Scope(state.recording or Recording(_log_of(pairs))):
        found = differentiate(pairs, inputs, tracked=True)
        return [g if g._node else _FLAT(g, x) for g, x in zip(found, inputs, strict=True)]


# Ties a constant gradient to its variable, so that its own gradient is zero and not an error.
_FLAT = Op(
    "flat",
    lambda g, _x: g,
    None,
    lambda g, _out, _g, _x: np.zeros_like(g),
    formulas=("", "0"),
    listed=False,
)


def _log_of(pairs: list[tuple[Array, Any]]) -> Log:
    holder = getattr(getattr(pairs[0][0], "_node", None), "holder", None) if pairs else None
    return (holder and holder.log) or UNHELD


def differentiate(
    pairs: list[tuple[Array, Any]],
    inputs: list[Array],
    tracked: bool = False,
    free: bool = False,
    only: Any = None,
) -> list[Array]:
    """The gradients of (head, head gradient) pairs for `inputs`; zeros where there is no path.

    With the index `only`, just that part of each head is differentiated.
    """
    seeds = [
        (history_of(head), seed_for(head, head_grad, tracked))
        for head, head_grad in pairs
        if not isinstance(head, Array) or head._node is not None
    ]
    if only:
        seeds = [(head, Scattered(only, seed[only])) for head, seed in seeds]
    targets = [each._variable or history_of(each) for each in inputs]
    oldest = min((t.born if isinstance(t, Variable) else t.order for t in targets), default=0)
    engine = BackwardPass(
        [(head, seed) for head, seed in seeds if head.order >= oldest],
        oldest=oldest,
        wanted={target for target in targets if isinstance(target, Node) and target.parents},
        free=free,
        tracked=tracked,
    )
    engine.run()

    leaf_gradients = engine.leaf_gradients()
    if not tracked:
        _tell_monitor(leaf_gradients)
    found: dict[Any, Value] = {**engine.kept, **leaf_gradients, **_by_variable(leaf_gradients)}
    results = []
    for each, target in zip(inputs, targets, strict=True):
        grad = restored(found.get(target))
        if grad is None:
            grad = devices.full(each._value, each.shape, 0, each.dtype)
        results.append(gradient_array(grad, each._value))
    return results
