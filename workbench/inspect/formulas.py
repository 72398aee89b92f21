"""An op's rule and parameters in words and numbers, for a learner to read."""

import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices
from workbench.core.array import public_gradient
from workbench.core.engine import shares_of
from workbench.core.node import Node
from workbench.core.op import Op, Value, parameter_names
from workbench.core.shares import Selected
from workbench.core.sparse import is_sparse

if TYPE_CHECKING:
    from workbench.inspect.nodes import Operand, TapeNode


@dataclass(frozen=True)
class Derivative:
    """The share of a node's gradient that goes to `input`."""

    input: "TapeNode"
    formula: str
    # The right-hand side worked out for a given gradient, where everything in it is a scalar.
    numbers_for: Callable[[Value], str | None] = field(repr=False, compare=False)
    _recorded: Callable[[], Value] = field(repr=False, compare=False)

    @property
    def numbers(self) -> str | None:
        """For the recorded gradient. Before any backward, `g` is 1: the local derivative."""
        return self.numbers_for(self._recorded())


def number(value: Value) -> str:
    scalar = np.asarray(devices.move(value, "cpu")).item()
    return (str(scalar) if isinstance(scalar, int) else f"{scalar:.4g}").strip("()")


def _factor(text: str) -> str:
    """Bracket what would be misread inside a product or under a power."""
    simple = all(letter.isalnum() or letter in "_.[]" for letter in text)
    return text if simple else f"({text.replace('-', '−')})"


def _names(op: Op) -> list[str]:
    """What the op's rules call its operands and parameters."""
    rule = op.joint or next(filter(None, op.rules), None)
    return [name.lstrip("_") for name in parameter_names(rule)[2:]] if rule else []


def like_numpys(op: Op) -> Op:
    """An op of another library may name the one of ours that has the same operands and rules."""
    return getattr(op, "like", None) or op


def derivatives(shown: "TapeNode", node: Node, is_one_op: bool) -> list[Derivative]:
    op, operands = like_numpys(node.op), shown.operands
    out = shown.name or shown.op
    labels = [_brief(operand) for operand in operands]
    if out in labels:
        out += "′"  # as in `h = np.tanh(h)`
    symbols = {"g": f"∂L/∂{out}", "out": _factor(out.rstrip("′")) + "′" * out.endswith("′")}
    if is_one_op and not op.joint:
        symbols |= dict(zip(_names(op), map(_factor, labels), strict=False))
    elif is_one_op:
        symbols |= {f"x{at}": _factor(label) for at, label in enumerate(labels[:2])}

    def recorded() -> Value:
        return np.ones((), shown.dtype) if shown.grad is None else shown.grad

    found = []
    for position, operand in enumerate(operands):
        if operand.node is None or (is_one_op and node.parents[position] is None):
            continue
        template = f"{{g}} · ∂{{out}}/∂{{input}}, by the chain rule through {_literal(shown.op)}"
        if is_one_op and op.formulas:
            template = op.formulas[min(position, len(op.formulas) - 1)]
        numbers = partial(_in_numbers, shown, node, position, template)
        formula = template.format(**{**symbols, "input": labels[position]})
        if is_one_op and _was_broadcast(op, operand.node, shown):
            formula += ", summed over the broadcast axes"
        found.append(
            Derivative(operand.node, f"∂L/∂{labels[position]} = {formula}", numbers, recorded)
        )
    return found


def _brief(operand: "Operand") -> str:
    """Such as "norm2.weight" for the parameter "layers.3.norm2.weight"."""
    is_long = operand.node is not None and operand.node.is_parameter
    return ".".join(operand.label.split(".")[-2:]) if is_long else operand.label


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _was_broadcast(op: Op, operand: "TapeNode", result: "TapeNode") -> bool:
    repeats = op.kind.name == "ELEMENTWISE" or op.name == "broadcast_to"
    return repeats and operand.shape != result.shape


def _in_numbers(
    shown: "TapeNode", node: Node, position: int, template: str, grad: Value
) -> str | None:
    """The formula with numbers in it, where the node's gradient is `grad`."""
    if grad is None or shown.shape or node.op.joint or node.args is None or shown.released:
        return None
    if not (node.op.formulas and shown._is_one_op):
        return None
    values = [operand.value for operand in shown.operands]
    if any(value is None or value.shape for value in values):
        return None
    numbers = dict(zip(_names(node.op), values, strict=False)) | {"g": grad, "out": shown.value}
    if any(name and name not in numbers for _, name, *_ in string.Formatter().parse(template)):
        return None
    wanted = [each == position for each in range(len(values))]
    with np.errstate(all="ignore"):
        share = shares_of(node, public_gradient(grad), node.value, node.args, wanted)[position]
    if isinstance(share, Selected):
        share = np.where(share.mask, share.g, 0)
    if not hasattr(share, "dtype"):
        return None
    share = public_gradient(share) if values[position].dtype.kind == "c" else share.real
    filled = template.format(**{name: _factor(number(value)) for name, value in numbers.items()})
    result = number(share).replace("-", "−")
    return result if filled.strip("()") == result else f"{filled} = {result}"


def detail(node: Node) -> str:
    """The parameters of a node's op, leaving out those that are at their defaults."""
    if not node.args or not node.parents:
        return ""
    parameters = node.args[len(node.parents) :]
    if parameters and hasattr(parameters[0], "detail"):
        return str(parameters[0].detail)
    names = _names(node.op)
    parts = []
    for name, value in zip(names[len(names) - len(parameters) :], parameters, strict=False):
        if name == "index":
            parts.append(index_text(value))
        elif name == "axis" and isinstance(value, tuple):
            if len(value) < len(np.shape(node.parents[0] or node.args[0])):
                parts.append(f"axis={value[0] if len(value) == 1 else value}")
        elif is_sparse(value):
            parts.append(f"sparse {'×'.join(map(str, value.shape))}")
        elif value is True:
            parts.append(name)
        elif value is not False and _is_brief(value):
            parts.append(f"{name}={value}")
    return ", ".join(parts)


def _is_brief(value: Any) -> bool:
    return isinstance(value, int | float | str | tuple | np.dtype) and len(str(value)) <= 24


def index_text(index: Any) -> str:
    return f"[{', '.join(map(_index_text, index if isinstance(index, tuple) else (index,)))}]"


def _index_text(part: Any) -> str:
    if isinstance(part, slice):
        bounds = (part.start, part.stop) + (() if part.step is None else (part.step,))
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    if getattr(part, "ndim", 0):
        return "mask" if part.dtype == bool else "indices"
    return "..." if part is ... else str(part)
