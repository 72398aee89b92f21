"""What a view shows about the node of a custom op."""

import ast
import inspect
import linecache
import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.checking import check_node
from workbench.checking.differences import Report
from workbench.core import devices
from workbench.core.dispatch import OUTPUT
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.custom.base import Custom
from workbench.custom.buffers import is_array
from workbench.custom.call import CustomCall
from workbench.custom.recording import CustomOp


@dataclass(frozen=True)
class CustomInfo:
    """One call of a `Function` or `Operator`. Once `released`, it has no ports or saved arrays."""

    kind: str  # "Function" or "Operator"
    name: str
    docstring: str | None
    source: str | None
    inputs: list[str]  # a name for each of the node's operands
    outputs: list[str]
    output: int  # which of the outputs this node is
    saved: dict[str, Value]  # read-only host arrays
    released: bool
    is_loss: bool  # its backward ignores the gradient from above, so `check` need not agree
    _node: Node = field(repr=False)

    def check(self, max_entries: int | None = 256) -> Report:
        """Compare backward with finite differences on the recorded inputs.

        A `position` in the report is an index into `inputs`. Forward runs on copies of the
        instance and of its auxiliary states.
        """
        return check_node(self._node, max_entries)


def describe(node: Node) -> CustomInfo | None:
    """None unless `node` is a call of a custom op, or one of several results of such a call."""
    output = 0
    if node.op is OUTPUT and node.parents and node.parents[0] is not None:
        output = node.args[1] if node.args else node.order - node.parents[0].order - 1
        node = node.parents[0]
    op = node.op
    if not isinstance(op, CustomOp) or op.cls._call_type.is_foreign:
        return None
    call: CustomCall | None = node.args[-1] if node.args else None
    saved = call.saved_by_name() if call else {}
    instance = call.instance_with(call.attributes.before) if call else op.cls
    classes = [each for each in op.cls.__mro__ if _is_users(each)]
    return CustomInfo(
        kind=op.cls._call_type.kind,
        name=op.name,
        docstring=next((inspect.cleandoc(each.__doc__) for each in classes if each.__doc__), None),
        source="\n\n\n".join(filter(None, map(_source_of, reversed(classes)))) or None,
        inputs=call.input_names() if call else [],
        outputs=call.output_names() if call else [],
        output=output,
        saved={name: devices.host_view(each) for name, each in saved.items() if _is_numeric(each)},
        released=call is None,
        is_loss=not getattr(instance, "need_top_grad", True),
        _node=node,
    )


def _is_users(cls: type) -> bool:
    return issubclass(cls, Custom) and not cls.__module__.startswith("workbench.custom.")


def _is_numeric(value: Any) -> bool:
    return is_array(value) or isinstance(value, float | complex | np.number)


def _source_of(cls: type) -> str | None:
    """A class's text, found through its methods: `inspect` cannot see into a notebook's cells."""
    for method in filter(inspect.isfunction, vars(cls).values()):
        code = inspect.unwrap(method).__code__
        lines = linecache.getlines(code.co_filename)
        try:
            tree = ast.parse("".join(lines))
        except SyntaxError:  # the file was edited after it was imported
            return None
        for syntax in ast.walk(tree):
            if (
                isinstance(syntax, ast.ClassDef)
                and syntax.name == cls.__name__
                and syntax.lineno <= code.co_firstlineno <= (syntax.end_lineno or 0)
            ):
                first = min([syntax.lineno, *[each.lineno for each in syntax.decorator_list]])
                return textwrap.dedent("".join(lines[first - 1 : syntax.end_lineno])).rstrip()
    return None
