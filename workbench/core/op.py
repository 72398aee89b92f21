"""The declaration of an op: how to compute it, how to differentiate it, how to explain it."""

from collections.abc import Callable
from enum import Enum
from typing import Any, ClassVar, Literal, TypeAlias

# A NumPy array or scalar, a CuPy array, or a `wb.Array`. Rules run on all of them.
Value: TypeAlias = Any
Rule: TypeAlias = Callable[..., Any]

OPS: dict[str, "Op"] = {}
# The library's own helpers, which users never call but a graph may hold.
UNLISTED: dict[str, list["Op"]] = {}


class Kind(Enum):
    """How the positions of an op's result relate to those of its operands.

    The engine uses it to carry the mask of a `where` or an index backwards.
    """

    ELEMENTWISE = "each result comes from the operands at the same position"
    MOVEMENT = "copies or adds up entries, so its own rule can be run on a mask"
    REDUCTION = "combines the entries along the axes in its parameters (axis, keepdims)"
    SUBGRAPH = "stands for other ops, so its rule gets `g` as `Selected` where there is a mask"
    OTHER = "mixes positions, which ends a mask"


class Op:
    """A primitive operation, called as `op(*operands, *parameters)`.

    There is one rule for each operand: `rule(g, out, *operands, *parameters)` takes the gradient
    `g` of the result `out` and returns that operand's share. A rule is plain NumPy code. It need
    not undo broadcasting, cast, or conjugate: the engine does. `None` in place of a rule marks an
    operand that has no gradient, such as the condition of `where`.

    A rule's signature says what it reads. A value whose name starts with an underscore is not
    kept for backward, and only its `shape`, `ndim` and `dtype` may be used.

    An op with any number of operands takes them as one list, and has one `joint` rule,
    `joint(g, out, operands, wanted, *parameters)`, that returns a share for each. `wanted` says
    which shares will be used.

    If `forward` returns a tuple, `out` is that tuple, and `g` is a dict from position to gradient
    that lacks the results that went unused.

    `formulas` show the rules to a learner, with the rules' parameter names in braces.

    `scalar` is how generated code computes one entry of a ufunc: the name of a C operator or
    function, or NumPy code over other ufuncs. Other ops need none, as their `forward` is such code.
    """

    __slots__ = (
        "carries_mask",
        "formulas",
        "forward",
        "is_impure",
        "joint",
        "kind",
        "linear",
        "may_skip",
        "name",
        "reads",
        "reads_result",
        "rules",
        "scalar",
        "view",
    )

    # Runs an op on `wb.Array`s. The shortcuts module, which builds on this one, supplies it.
    dispatch: ClassVar[Callable[["Op", tuple[Any, ...]], Value]]

    def __init__(
        self,
        name: str,
        forward: Callable[..., Value],
        *rules: Rule | None,
        joint: Rule | None = None,
        kind: Kind = Kind.OTHER,
        formulas: tuple[str, ...] = (),
        scalar: str | Callable[..., Value] | None = None,
        linear: bool = False,
        view: Literal["writable", "read-only", "part"] | None = None,
        is_impure: bool = False,
        may_skip: bool = False,
        listed: bool = True,
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules: tuple[Any, ...] = rules
        self.joint = joint
        self.kind = kind
        self.formulas = formulas
        self.scalar = scalar
        self.linear = linear or kind is Kind.MOVEMENT  # its rules turn zeros into exact zeros
        self.view = view  # set if its result may share memory with its operand, or a part of it
        self.is_impure = is_impure  # a graph never merges, folds or repeats it
        self.may_skip = may_skip  # an empty mask from its rule means no gradient: see `presence`
        self.carries_mask = kind is not Kind.OTHER

        kept = [_kept_parameters(rule) for rule in ((joint,) if joint else rules)]
        self.reads_result = any(flags[0] for flags in kept if flags)
        # Bit j of reads[i]: does rule i read operand j? A joint rule has one for the whole list.
        self.reads = tuple(sum(flag << j for j, flag in enumerate(flags[1:])) for flags in kept)
        if listed:
            OPS[name] = self
        elif type(self) is Op:
            UNLISTED.setdefault(name, []).append(self)

    def __call__(self, *args: Any) -> Value:
        return Op.dispatch(self, args)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def operands_read(self, parents: tuple[object, ...]) -> int:
        """A bit for each operand that backward reads, given which have a parent to pass to."""
        if self.joint:
            return -1 if self.reads[0] & 1 else 0
        read, position = 0, 0
        for parent in parents:
            if parent is not None:
                read |= self.reads[position]
            position += 1  # noqa: SIM113  (`enumerate` is measurably slower)
        return read


def parameter_names(rule: Rule) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount]


def _kept_parameters(rule: Rule | None) -> tuple[bool, ...]:
    """For each parameter after `g`, whether the rule reads its value."""
    return tuple(not name.startswith("_") for name in parameter_names(rule)[1:]) if rule else ()
