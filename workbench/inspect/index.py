"""Which of the engine's nodes a reader sees, in what order, and under what names."""

import bisect
from functools import cached_property

from workbench.core.creation import constant_names
from workbench.core.indexing import GETITEM
from workbench.core.laps import Lap, invocation_of, within_of
from workbench.core.memory import Log
from workbench.core.names import assigned_name, is_returned, item_name, row_name, unpacked_name
from workbench.core.node import CONSTANT, Leaf, Node
from workbench.core.op import Value
from workbench.core.sites import Box, Call, LibraryCall, is_body_of_a_box
from workbench.core.variables import Step, Variable
from workbench.inspect.iterations import Iteration, LoopTree

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def name_of(node: Node) -> str | None:
    """The name from `mark` or `name=`, or else the one that the source assigns."""
    if type(node) is Leaf and node.variable is not None:
        return node.variable.display_name()
    if name := getattr(node, "name", None):
        return str(name)
    if type(node) is Leaf:
        return None
    call, offset = node.user_call, node.offset
    outputs = node.call.outputs if isinstance(node.call, LibraryCall) else ()
    which = (outputs.index(node.order), len(outputs)) if node.order in outputs else (0, 1)
    # What a function returns takes its name from the line that called the function.
    path = None
    while call.caller is not None:
        if type(call) is Box:
            if (path := call.label.outputs.get(node.order)) is None:
                return None
        elif not is_returned(call.code, offset) or _is_body(call):
            break
        call, offset = call.caller, call.offset
    if path is not None:
        return unpacked_name(call.code, offset, path)
    return assigned_name(call.code, offset, *which) or _name_in_unpacking(node, call, offset)


def _name_in_unpacking(node: Node, call: Call, offset: int) -> str | None:
    """`call` and `offset` are where the node's value was returned to."""
    if node.op is GETITEM and call is node.user_call and node.args and node.parents[0]:
        row, shape = node.args[-1], node.parents[0].shape
        if type(row) is int and (name := row_name(call.code, offset, row, shape[0])):
            return name
    if type(call) is Lap and call.counts:
        run, iteration = call.counts[-1]
        if run.exact and run.loop.is_unpacked:
            return item_name(call.code, offset, iteration)
    return None


def op_name(node: Node) -> str:
    return node.call.name if isinstance(node.call, LibraryCall) else node.op.name


def _is_body(call: Call) -> bool:
    """Whether a declared loop, such as `foreach`, made this call."""
    within = within_of(call)
    return (
        within is not None
        and call.caller is not None
        and within.loop.call.code is call.caller.code
        and within.loop.offset == call.offset
    )


def is_shown_as_a_call(call: Call) -> bool:
    return type(call) is Box or not (call.code.co_name in _COMPREHENSIONS or is_body_of_a_box(call))


def _calls_by_depth(node: Node) -> dict[int, Call]:
    """A loop's body is no call to the reader, though Python may run it as one."""
    chain, call = [], node.user_call
    while call.caller is not None:
        chain.append(call)
        call = call.caller
    within = within_of(node.user_call)
    bodies = set()
    while within is not None:
        bodies.add((id(within.loop.call.code), within.loop.offset))
        within = within.loop.outer
    return {
        depth: invocation_of(call)
        for depth, call in enumerate(reversed(chain), 1)
        if is_shown_as_a_call(call)
        and not (bodies and call.caller and (id(call.caller.code), call.offset) in bodies)
    }


def calls_around(node: Node) -> list[Call]:
    """The user's function calls that a node was recorded in, outermost first."""
    return list(_calls_by_depth(node).values())


class Index:
    """A tape's graph as it stands. It holds no tape, and is rebuilt when the tape changes."""

    def __init__(self, log: Log) -> None:
        segments = log.all_segments()
        self.leaf_grads = {k: v for segment in segments for k, v in segment.leaf_grads.items()}
        self.leaf_values: dict[Node, Value] = {}
        self.named_constants: dict[int, Node] = {}

        # Results from another tape keep their history, so it belongs in the picture.
        found = dict.fromkeys(node for segment in segments for node in segment.nodes)
        self._shown_inner: set[Node] = set()
        unseen = list(found)
        while unseen:
            node = unseen.pop()
            if node.op is CONSTANT and node.value is not None:
                self.named_constants[id(node.value)] = node
            for position, parent in enumerate(node.parents):
                if parent is None:
                    continue
                if type(parent) is Leaf:
                    if node.args and hasattr(node.args[position], "nbytes"):
                        self.leaf_values[parent] = node.args[position]
                    continue
                if parent.call is not node.call:
                    self._shown_inner.add(parent)
                if parent not in found:
                    found[parent] = None
                    unseen.append(parent)

        shown: dict[Node, None] = {}
        self.recorded = sorted(found, key=lambda node: node.order)  # hidden ops too, but no leaves
        for node in self.recorded:
            for parent in node.parents:
                if type(parent) is Leaf:
                    shown.setdefault(parent)
            if self.is_shown(node):
                shown[node] = None
        self.shown = list(shown)

    def is_shown(self, node: Node) -> bool:
        """The ops inside a call such as `np.var` hide behind its results."""
        call = node.call
        if not isinstance(call, LibraryCall):
            return node.shape is not None
        return node.order in call.outputs or (node in self._shown_inner and node.shape is not None)

    def shown_inputs(self, node: Node) -> tuple[list[Node], list[Node]]:
        """The shown nodes that feed a shown one, and the hidden ones in between."""
        inputs: dict[Node, None] = {}
        hidden: dict[Node, None] = {}
        unseen = list(reversed(node.parents))
        while unseen:
            parent = unseen.pop()
            if parent is None or parent in hidden:
                continue
            if self.is_shown(parent):
                inputs[parent] = None
            else:
                hidden[parent] = None
                unseen.extend(reversed(parent.parents))
        return list(inputs), list(hidden)

    def constant_name(self, value: Value) -> str | None:
        return constant_names.get(id(value))

    @cached_property
    def names(self) -> dict[Node, str | None]:
        return {node: name_of(node) for node in self.shown}

    @cached_property
    def last_by_name(self) -> dict[str | None, Node]:
        return {name: node for node, name in self.names.items()}

    @property
    def has_boxes(self) -> bool:
        calls = {node.user_call for node in self.recorded}
        return any(Box in (type(call), type(call.caller)) for call in calls)

    @cached_property
    def loop_tree(self) -> LoopTree:
        return LoopTree(self.recorded)

    def iterations_around(self, node: Node) -> list[Iteration]:
        innermost = self.loop_tree.innermost.get(node)
        return innermost.outermost_first() if innermost else []

    def _route(self, node: Node) -> list[tuple[Call | None, list[Iteration]]]:
        """The calls around a node and then None, each with the iterations that lead to it."""
        iterations = self.iterations_around(node)
        route: list[tuple[Call | None, list[Iteration]]] = []
        for depth, call in _calls_by_depth(node).items():
            outside = [each for each in iterations if each.loop.level.depth < depth]
            route.append((call, outside))
            iterations = iterations[len(outside) :]
        return [*route, (None, iterations)]

    @cached_property
    def _call_suffixes(self) -> dict[Call | None, str]:
        """Such as "[1]" for the second of several calls of one function from one place."""
        siblings: dict[tuple[object, str], dict[Call, None]] = {}
        for node in {node.user_call: node for node in self.shown if node.parents}.values():
            place: object = None
            for call, iterations in self._route(node):
                if call is not None:
                    key = (iterations[-1] if iterations else place, function_name(call))
                    siblings.setdefault(key, {})[call] = None
                place = call
        return {
            call: f"[{number}]"
            for calls in siblings.values()
            if len(calls) > 1
            for number, call in enumerate(calls)
        }

    def path(self, node: Node) -> str:
        """An iteration's number goes on the call that is made in it, or else on the node."""
        return "/".join(
            (function_name(call) if call else name_of(node) or op_name(node))
            + "".join(f"[{each.number}]" for each in iterations)
            + (self._call_suffixes.get(call, "") if call else "")
            for call, iterations in self._route(node)
        )

    @cached_property
    def steps(self) -> list[list[Node]]:
        """A new step starts where a variable that is used again had been updated."""
        ends: list[int] = []
        latest: dict[Variable, Step] = {}
        for node in self.shown:
            if type(node) is Leaf and node.variable is not None and node.step is not None:
                earlier = latest.get(node.variable, node.step)
                if earlier is not node.step and earlier.ended_at is not None:
                    ends.append(earlier.ended_at)
                    latest.clear()
                latest[node.variable] = node.step
        ends.sort()
        steps: list[dict[Node, None]] = [{} for _ in range(len(ends) + 1)]
        for node in self.shown:
            if type(node) is not Leaf:
                step = steps[bisect.bisect(ends, node.order)]
                leaves = (each for each in self.shown_inputs(node)[0] if type(each) is Leaf)
                step.update(dict.fromkeys(leaves))
                step[node] = None
        return [list(step) for step in steps if step]


def function_name(call: Call) -> str:
    """A method such as `forward` or `__call__` says less than its class does."""
    if type(call) is Box:
        return call.label.text
    *scopes, name = call.code.co_qualname.split(".")
    if name in ("__call__", "forward") and scopes and scopes[-1] != "<locals>":
        return scopes[-1]
    return name
