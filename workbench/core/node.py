"""The record of one op call. Nodes and their `parents` are the graph."""

import itertools
import math
from types import CodeType
from typing import TYPE_CHECKING, Any

from workbench.core.names import assigned_name
from workbench.core.op import Op, Value
from workbench.core.sites import Call, LibraryCall, Source

if TYPE_CHECKING:
    from workbench.core.memory import Segment
    from workbench.core.variables import Step, Variable

# One clock for all tapes and threads: a node is always later than its parents.
next_order = itertools.count().__next__


class Shaped:
    """The shape and dtype of a value. Stands in for an operand that backward does not read."""

    __slots__ = ("dtype", "shape")

    shape: tuple[int, ...]
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def stand_in(value: Value) -> Shaped:
    shaped = Shaped()
    shaped.shape, shaped.dtype = value.shape, value.dtype
    return shaped


class Node(Shaped):
    """Has no `__init__`: it is made once for every op, and filling slots directly is faster."""

    __slots__ = (
        "args",
        "call",
        "grad",
        "holder",
        "name",
        "offset",
        "op",
        "order",
        "parents",
        "spent",
        "value",
        "watch",
    )

    op: Op
    parents: tuple["Node | None", ...]  # one for each operand; None for a constant
    args: tuple[Any, ...] | None  # raw operands, then parameters; None once freed
    value: Value
    order: int
    call: Call | LibraryCall
    offset: int
    holder: "Segment | None"  # the part of a held tape that keeps this node for inspection
    # These four stay unset until they are needed.
    name: str
    grad: Value
    spent: bool  # a backward has passed, which would have freed it but for its holder
    watch: Any  # what monitors and hooks know it as

    @property
    def user_call(self) -> Call:
        return self.call.caller if isinstance(self.call, LibraryCall) else self.call

    @property
    def site(self) -> tuple[CodeType, int]:
        return self.user_call.code, self.offset

    def describe(self) -> str:
        """The node as an error message names it."""
        name = getattr(self, "name", None) or assigned_name(*self.site)
        return f"{f'`{name}`' if name else 'an array'} ({Source.at(*self.site)})"

    def drop_unread_values(self) -> None:
        """Keep only what backward reads."""
        op, parents = self.op, self.parents
        if not op.reads_result:
            self.value = None
        if self.args:
            args, read = list(self.args), op.operands_read(parents)
            for index, parent in enumerate(parents):
                if not read >> index & 1 and (parent or hasattr(args[index], "shape")):
                    args[index] = parent or stand_in(args[index])
            self.args = tuple(args)

    def free(self) -> None:
        self.args = self.value = None
        self.parents = ()


class Leaf(Node):
    """Where gradients end: one version of a variable, or an argument of a transform."""

    __slots__ = ("step", "variable")

    variable: "Variable | None"
    step: "Step | None"


class Lost(Node):
    """Marks an array that was computed from a variable while recording was off."""

    __slots__ = ()


VARIABLE = Op("variable", lambda: None, listed=False)
CONSTANT = Op("constant", lambda: None, listed=False)


def new_leaf(value: Value, call: Call, offset: int, op: Op = VARIABLE) -> Leaf:
    """A leaf holds no value: the ops that use it keep what they need."""
    leaf = Leaf()
    leaf.op, leaf.parents, leaf.args = op, (), ()
    leaf.shape, leaf.dtype = value.shape, value.dtype
    leaf.order, leaf.call, leaf.offset = next_order(), call, offset
    leaf.value = leaf.holder = leaf.variable = leaf.step = None
    return leaf
