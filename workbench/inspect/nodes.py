"""The nodes of a tape as a reader sees them. Views use this interface and nothing below it."""

import ast
import re
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, history_of, public_gradient
from workbench.core.dispatch import OUTPUT
from workbench.core.errors import GraphError
from workbench.core.names import syntax_at
from workbench.core.node import Leaf, Node
from workbench.core.op import Value
from workbench.core.sites import Source
from workbench.core.versions import Version, restored
from workbench.inspect import formulas
from workbench.inspect.index import Index, calls_around, function_name, name_of, op_name
from workbench.inspect.on_device import for_reading

if TYPE_CHECKING:
    from workbench.core.tape import Tape
    from workbench.custom.inspection import CustomInfo

_LONGEST_LABEL = 24


def compiled_glob(pattern: str) -> re.Pattern[str]:
    """Not fnmatch, to which the brackets in "block[7]" would be a set of characters."""
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."))


def on_host(value: Value) -> Value:
    return None if value is None else for_reading(restored(value))


def gradient_on_host(grad: Value) -> Value:
    return None if grad is None else on_host(public_gradient(restored(grad)))


@dataclass(frozen=True)
class UserCall:
    """One invocation of one of the user's functions. `source` is where it was called."""

    id: int
    name: str
    source: Source


@dataclass(frozen=True)
class Operand:
    """An input of an op: another node, or a constant if `node` is None."""

    node: "TapeNode | None"
    label: str
    _constant: Value = None

    @property
    def value(self) -> Value:
        if self.node is not None:
            return self.node.value
        return on_host(self._constant) if _is_value(self._constant) else None


def _is_value(saved: Any) -> bool:
    """False for the stand-in of an operand that was not kept."""
    return hasattr(saved, "nbytes") or isinstance(saved, int | float | complex)


class TapeNode:
    """A variable, or one call that the user made. Holding it holds its tape."""

    __slots__ = ("__weakref__", "_node", "_view")

    def __init__(self, view: "TapeView", node: Node) -> None:
        self._view = view
        self._node = node

    def __repr__(self) -> str:
        name = f"{self.name} = " if self.name else ""
        return f"<{name}{self.op} {self.dtype} {self.shape}, {self.source.label}>"

    @property
    def id(self) -> int:
        return self._node.order

    @property
    def op(self) -> str:
        return op_name(self._node)

    @property
    def name(self) -> str | None:
        return name_of(self._node)

    @property
    def path(self) -> str:
        """The way to it through calls and loops, such as "block[7]/attention/scores"."""
        return self._view.index.path(self._node)

    @property
    def iteration(self) -> tuple[int, ...]:
        """Its iteration of each loop around it, outermost first."""
        return tuple(each.number for each in self._view.index.iterations_around(self._node))

    @property
    def calls(self) -> tuple[UserCall, ...]:
        return tuple(
            UserCall(id(call), function_name(call), Source.at(call.caller.code, call.offset))
            for call in calls_around(self._node)
            if call.caller is not None
        )

    @property
    def source(self) -> Source:
        return Source.at(*self._node.site)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def dtype(self) -> Any:
        return self._node.dtype

    @property
    def _raw_value(self) -> Value:
        if type(self._node) is Leaf:
            return self._view.index.leaf_values.get(self._node)
        return self._node.value

    @property
    def device(self) -> str:
        value = self._raw_value
        return devices.device_of(value.array if type(value) is Version else value)

    @property
    def released(self) -> bool:
        return self._raw_value is None

    @property
    def value(self) -> Value:
        """A read-only NumPy array, or None once released."""
        return on_host(self._raw_value)

    @property
    def grad(self) -> Value:
        """The gradient from the latest backward that reached it, or None."""
        if type(self._node) is Leaf:
            return gradient_on_host(self._view.index.leaf_grads.get(self._node))
        return gradient_on_host(getattr(self._node, "grad", None))

    @property
    def inputs(self) -> list["TapeNode"]:
        """The nodes that it was computed from. Constants are in `operands`."""
        return [operand.node for operand in self.operands if operand.node is not None]

    @property
    def _is_one_op(self) -> bool:
        """Whether its op's operands, parameters and formulas tell the whole story."""
        is_shown = self._view.index.is_shown
        return all(parent is None or is_shown(parent) for parent in self._node.parents)

    @property
    def operands(self) -> list[Operand]:
        node, view = self._node, self._view
        if not self._is_one_op:
            return [_tracked_operand(view.wrap(each)) for each in view.index.shown_inputs(node)[0]]
        operands = []
        for position, parent in enumerate(node.parents):
            saved = node.args[position] if node.args else None
            parent = parent or view.index.named_constants.get(id(saved))
            if parent is not None:
                operands.append(_tracked_operand(view.wrap(parent)))
            else:
                operands.append(Operand(None, self._constant_label(position, saved), saved))
        return operands

    def _constant_label(self, position: int, saved: Value) -> str:
        if name := self._view.index.constant_name(saved):
            return name
        if _is_value(saved) and np.shape(saved) == ():
            return formulas.number(on_host(saved))
        written = _operand_syntax(syntax_at(*self._node.site), len(self._node.parents))
        if written and len(text := ast.unparse(written[position])) <= _LONGEST_LABEL:
            return text
        return "const" if saved is None else f"const {'×'.join(map(str, saved.shape))}".strip()

    @property
    def detail(self) -> str:
        """The op's other arguments, such as "axis=1" or "[0, 1:3]"."""
        return formulas.detail(self._node) if self._is_one_op else ""

    @property
    def custom(self) -> "CustomInfo | None":
        """The ports, source and saved arrays of a `wb.Function` or `wb.Operator`."""
        from workbench.custom.inspection import describe

        return describe(self._node)

    @property
    def is_parameter(self) -> bool:
        """Whether it is a variable that belongs to a recorded PyTorch module."""
        return getattr(getattr(self._node, "variable", None), "is_parameter", False)

    @property
    def is_cached_call(self) -> bool:
        return hasattr(self._call_node.op, "open")

    def open(self) -> "Tape":
        """A tape with every value and gradient inside a cached call, worked out by replaying it."""
        node = self._call_node
        if not hasattr(node.op, "open") or node.args is None:
            raise GraphError("Only a cached call can be opened, and only while its tape holds it.")
        return node.op.open(node)  # type: ignore[no-any-return]

    @property
    def _call_node(self) -> Node:
        """Each result of an op with several is a node of its own, behind which the op hides."""
        node = self._node
        return (node.parents[0] if node.op is OUTPUT and node.parents else None) or node

    def derivatives(self) -> list[formulas.Derivative]:
        """How the gradient passes to each operand that takes one."""
        return formulas.derivatives(self, self._node, self._is_one_op)


def _tracked_operand(node: TapeNode) -> Operand:
    return Operand(node, node.name or node.op)


def _operand_syntax(syntax: ast.AST | None, count: int) -> list[ast.expr] | None:
    """The expressions that an op's operands were written as, where that is beyond doubt."""
    match syntax:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            written = [left, right]
        case ast.Call(func=ast.Attribute(value=ast.Name("np" | "numpy")), args=[ast.List(parts)]):
            written = parts
        case ast.Call(func=ast.Attribute(value=ast.Name("np" | "numpy")), args=written):
            pass
        case ast.Call(func=ast.Attribute(attr="solve" | "cross_entropy"), args=written):
            pass
        case ast.Call(func=function, args=written, keywords=[]) if _takes_arrays_in_order(function):
            pass
        case _:
            return None
    starred = any(isinstance(each, ast.Starred) for each in written)
    return written if len(written) == count and not starred else None


def _takes_arrays_in_order(function: ast.expr) -> bool:
    """Whether it is one of PyTorch's functions, but for those that take a list."""
    *modules, name = ast.unparse(function).removeprefix("wb.").split(".")
    return modules[:1] in (["torch"], ["F"]) and not re.search("cat|stack|einsum|[()]", name)


def _spellings(path: str) -> tuple[str, str]:
    """A path may leave out the node's own iteration, as "rnn/h" does for "rnn/h[3]"."""
    return path, re.sub(r"(\[\d+\])+$", "", path)


# One `TapeNode` for each node of each tape, for as long as someone holds it.
_wrapped: "weakref.WeakValueDictionary[tuple[int, int], TapeNode]" = weakref.WeakValueDictionary()


class TapeView:
    """Answers a tape's questions about its nodes."""

    def __init__(self, tape: "Tape") -> None:
        self.tape = tape

    @property
    def index(self) -> Index:
        log, revision = self.tape._log, self.tape.revision
        if log.index is None or log.index[0] != revision:
            log.index = (revision, Index(log))
        return log.index[1]  # type: ignore[no-any-return]

    def wrap(self, node: Node) -> TapeNode:
        key = (id(self.tape), node.order)
        wrapped = _wrapped.get(key)
        if wrapped is None:
            wrapped = _wrapped[key] = TapeNode(self, node)
        return wrapped

    def count(self) -> int:
        return len(self.index.shown)

    def nodes(self) -> list[TapeNode]:
        return [self.wrap(node) for node in self.index.shown]

    def steps(self) -> list[list[TapeNode]]:
        return [[self.wrap(node) for node in step] for step in self.index.steps]

    def heads(self) -> list[TapeNode]:
        heads = dict.fromkeys(head for head, _seed in self.tape._log.heads)
        return [self.wrap(node) for node in heads or self.index.shown[-1:]]

    def _lookup(self, name: str) -> TapeNode | None:
        if not isinstance(name, str):
            raise TypeError("Index a tape by name or path. For positions, use tape.nodes[i].")
        if node := self.index.last_by_name.get(name):
            return self.wrap(node)
        nodes = map(self.wrap, reversed(self.index.shown))
        return next((node for node in nodes if name in _spellings(node.path)), None)

    def has(self, name: str) -> bool:
        return self._lookup(name) is not None

    def named(self, name: str) -> TapeNode:
        if node := self._lookup(name):
            return node
        known = [each for each in self.index.last_by_name if each]
        listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
        raise KeyError(
            f"No node is named {name!r}. The tape has: {listed or 'no names'}. Only results that "
            f"depend on a variable are recorded; wb.mark names any. {self.tape.notice or ''}"
        )

    def find(self, pattern: str) -> list[TapeNode]:
        matches = compiled_glob(pattern).fullmatch
        return [
            node
            for node in self.nodes()
            if any(map(matches, (node.name or "", *_spellings(node.path))))
        ]

    def node_of(self, array: Array) -> TapeNode:
        node, variable = history_of(array), array._variable
        for shown in reversed(self.index.shown):
            if shown is node or (variable and type(shown) is Leaf and shown.variable is variable):
                return self.wrap(shown)
        raise KeyError("This array was not recorded on this tape.")
