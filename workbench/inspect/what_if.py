"""Replaying a tape with some values replaced. The user's code does not run again, only its ops."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.backward import keep_for_inspection
from workbench.core.creation import constant_names
from workbench.core.dispatch import OUTPUT, Outputs, as_array
from workbench.core.engine import BackwardPass
from workbench.core.errors import GraphError, ShapeError
from workbench.core.memory import NODE_BYTES, bytes_in
from workbench.core.modes import Scope
from workbench.core.node import CONSTANT, Node, Shaped, new_leaf
from workbench.core.op import Value
from workbench.core.recording import Recording
from workbench.core.shadows import BRANCH, EXITS, Shadow, is_exit, parts_of
from workbench.core.sites import Source
from workbench.core.tape import Tape, as_recorded
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import restored
from workbench.custom.recording import CustomOp
from workbench.inspect.index import name_of
from workbench.inspect.nodes import TapeNode


def in_order(tape: Tape) -> list[Node]:
    """The tape's nodes and shadows as they happened. Leaves are only among their parents."""
    if tape.notice:
        raise GraphError(f"Part of this tape is gone. {tape.notice}")
    nodes = tape._view.index.recorded
    if any(node.args is None for node in nodes):
        raise GraphError(
            "This tape goes on from a graph that has been freed. Hold that graph's tape too, or "
            "call .detach() on what is carried over."
        )
    shadows = [shadow for segment in tape._log.all_segments() for shadow in segment.shadows]
    return sorted([*nodes, *shadows], key=lambda node: node.order)


def replay(tape: Tape, changes: Mapping[Any, Any]) -> Tape:
    if not isinstance(changes, Mapping):
        raise TypeError(
            f'replay takes a dict such as {{"W": value}}, not {type(changes).__name__}.'
        )
    return _Replay(tape, changes).tape


class _Replay:
    """The new nodes are copies that keep their `order`, so a view needs no new layout."""

    def __init__(self, old: Tape, changes: Mapping[Any, Any]) -> None:
        self.tape = Tape(old._train_mode)
        self.tape._respelled = old._respelled  # type: ignore[method-assign]
        self._twins: dict[Node, Node] = {}
        self._values: dict[Node, Value] = {}  # of the old nodes whose value has changed
        self._constants: dict[int, Value] = {}  # the same for constants, by the old one's identity
        nodes = in_order(old)
        self._last_op = max((n.order for n in nodes if type(n) is not Shadow), default=0)
        self._replaced = dict(self._change(old, nodes, *each) for each in changes.items())
        self._values.update(self._replaced)
        with np.errstate(all="ignore"):
            for node in nodes:
                self._add(node)
        self.tape._log.close_segment()

        seeds = [(self._twin_of(head), seed) for head, seed in old._log.heads]
        if seeds:
            engine = BackwardPass(seeds)
            engine.run()
            keep_for_inspection(engine.kept, engine.leaf_gradients(), seeds, spent=True)

    def _change(self, tape: Tape, nodes: list[Node], target: Any, new: Any) -> tuple[Node, Value]:
        if isinstance(target, str) and target not in tape:  # it may be a constant with a name
            for arg in (arg for node in nodes for arg in node.args or ()):
                if constant_names.get(id(arg)) == target:
                    self._constants[id(arg)] = _like(arg, new, target, devices.device_of(arg))
                    return Node(), None
        if not isinstance(target, TapeNode):
            target = as_recorded(target, tape)
            target = tape.node_of(target) if isinstance(target, Array) else tape[target]
        node = target._node
        value = _like(node, new, target.name or target.op, target.device)
        if node.op is CONSTANT:
            if not any(arg is node.value for each in nodes for arg in each.args or ()):
                raise GraphError(
                    f"No recorded op reads `{target.name}` itself, so replacing it would change "
                    "nothing. Make it a wb.variable."
                )
            self._constants[id(node.value)] = value
        return node, value

    def _twin_of(self, node: Node) -> Node:
        if node not in self._twins:  # a leaf
            self._twins[node] = copy.copy(node)
        return self._twins[node]

    def _add(self, node: Node) -> None:
        twin = self._twins[node] = copy.copy(node)
        if node in self._replaced and node.op is not CONSTANT:
            # It no longer depends on its inputs, so its gradient ends there.
            leaf = self._twins[node] = new_leaf(node, node.user_call, node.offset)
            leaf.order, leaf.name = node.order, name_of(node) or node.op.name
            return
        twin.grad, twin.spent = None, False
        twin.parents = tuple([parent and self._twin_of(parent) for parent in node.parents])
        if node in self._replaced:
            twin.value = self._replaced[node]
        elif node.op is CONSTANT:  # it may be a mask that was marked
            twin.value = self._constants.get(id(node.value), node.value)
        else:
            self._recompute(node, twin)

        log = self.tape._log
        segment = twin.holder = log.open
        assert segment is not None
        if type(node) is not Shadow:
            segment.nodes.append(twin)
        else:
            segment.shadows.append(twin)
            if not is_exit(node):
                log.shadows[id(twin.value)] = twin
        segment.estimate += NODE_BYTES + 2 * bytes_in((twin.value, twin.args))

    def _recompute(self, node: Node, twin: Node) -> None:
        old, parameters = parts_of(node)
        changed: dict[int, Value] = {}
        inputs = list((node.args or ())[: len(node.parents)])
        for position, parent in enumerate(node.parents):
            new = self._values.get(parent) if parent else self._constants.get(id(inputs[position]))
            if new is not None:
                changed[id(inputs[position])] = new
                inputs[position] = new
        for each in leaves(parameters):
            if id(each) in self._constants:
                changed.setdefault(id(each), self._constants[id(each)])
        if not changed:
            return
        if is_exit(node):
            self._check_exit(node, old[0], inputs[0])
            twin.args, twin.value = (inputs[0],), inputs[0]
            return

        operands = inputs[: len(old)]
        for position, operand in enumerate(operands):
            if isinstance(operand, Shaped) and (parent := node.parents[position]):
                operands[position] = restored(parent.value)  # a buffer that was being filled
        parameters = map_leaves(lambda each: changed.get(id(each), each), parameters)
        value, parameters = _evaluate(node, operands, parameters)
        before, after = ([np.shape(x) for x in leaves(restored(v))] for v in (node.value, value))
        if before != after:
            raise ShapeError(
                f"With these values the shape of {node.op.name} at {Source.at(*node.site)} would "
                "change, and the ops after it were recorded for the old one. Run the code again."
            )
        if hasattr(node.op, "open") and node.order < self._last_op:
            self._check_untracked_results(node, parameters[0])
        if type(twin) is Shadow:
            if type(value) is tuple and type(node.value) is not tuple:  # as `nonzero` gives
                (value,) = value
            if type(node.value) is np.ndarray:
                value = np.asarray(value)
            twin.args, twin.parameters = tuple(inputs), parameters
            self._constants[id(node.value)] = value
        else:
            twin.args = (*operands, *parameters)
        twin.value = self._values[node] = value

    def _check_untracked_results(self, node: Node, again: Any) -> None:
        """Nothing on the tape says what became of a cached call's results that have no gradient."""
        program = node.op.program  # type: ignore[attr-defined]
        saved, tracked = parts_of(node)[1]
        untracked = [at for at in range(len(program.graph.outputs)) if at not in tracked]
        if untracked:
            with Scope(Recording(private=True)):
                old, new = (
                    program.replayer(each)(list(map(Array.wrap, each.inputs)))
                    for each in (saved, again)
                )
            for at in untracked:
                self._check_exit(node, raw(old[at]), raw(new[at]))

    def _check_exit(self, node: Node, old: Value, new: Value) -> None:
        where = Source.at(*node.site)
        if node.op is BRANCH or node.op is EXITS["int"]:
            convert = bool if node.op is BRANCH else int
            if convert(old) != convert(new):
                raise GraphError(
                    f"With these values Python would take another branch at {where}, where it "
                    f"got {convert(old)} and would get {convert(new)}. A replay can only follow "
                    "the path that was recorded. Run the code again, or use np.where."
                )
        elif node.order < self._last_op and not np.array_equal(old, new, equal_nan=True):
            raise GraphError(
                f"A value that would change left the graph at {where}, and later ops may have "
                "been computed from it. Run the code again, or move that line after the last op."
            )


def _like(old: Any, new: Any, name: str, device: str) -> Value:
    """`new` in the place of the value `old`."""
    value = np.copy(raw(as_array(new)))
    if value.shape not in (old.shape, ()):
        raise ShapeError(f"`{name}` has shape {old.shape}, but its new value has {value.shape}.")
    value = np.broadcast_to(value, old.shape).astype(old.dtype, casting="same_kind")
    return devices.move(value, device)


def _evaluate(node: Node, operands: list[Value], parameters: Any) -> tuple[Value, Any]:
    """An op's value on new operands, and its parameters, which may hold the state of the call."""
    op = node.op
    if node.op is OUTPUT:
        return operands[0][parameters[0]], parameters
    if isinstance(op, CustomOp):
        return _call_custom_again(op, operands, *parameters)
    if hasattr(op, "open"):
        return _call_cached_again(op, operands, *parameters)
    value = op.forward(operands, *parameters) if op.joint else op.forward(*operands, *parameters)
    return Outputs(value) if type(node.value) is Outputs else value, parameters


def _call_custom_again(op: CustomOp, operands: list[Value], call: Any) -> tuple[Value, Any]:
    with Tape() as scratch:
        site = Recording().call
        arrays = [
            Array.wrap(x, new_leaf(x, site, 0) if x.dtype.kind in "fc" else None) for x in operands
        ]
        op(arrays, call)
    node = next(each for each in in_order(scratch) if isinstance(each.op, CustomOp))
    return node.value, parts_of(node)[1]


def _call_cached_again(
    op: Any, operands: list[Value], saved: Any, tracked: Any
) -> tuple[Value, Any]:
    """Its random draws stay as they were. Whatever has operands is computed again."""
    from workbench.graph.replay import replay as replay_graph

    graph = op.program.graph
    draws = {
        s: saved.values[s]
        for n in graph.nodes
        if n.primitive.is_impure and not n.inputs
        for s in n.outputs
    }
    with Scope(Recording(private=True)):
        values = replay_graph(graph, list(map(Array.wrap, operands)), draws)
    again = type(saved)(operands, {symbol: raw(values[symbol]) for symbol in op.program.kept})
    again.wanted = saved.wanted
    outputs = [raw(values[graph.outputs[position]]) for position in tracked]
    return outputs[0] if len(outputs) == 1 else Outputs(outputs), (again, tracked)
