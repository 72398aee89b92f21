"""What a rule may return in place of a dense gradient. The engine adds each kind up cheaply."""

from typing import Any

from workbench.core.op import Value


class Selected:
    """`g` where `mask` holds. Elsewhere the operand was not used, whatever `g` says."""

    __slots__ = ("g", "mask")

    def __init__(self, mask: Value, g: Value) -> None:
        self.mask, self.g = mask, g


class Scattered:
    """`g` at `index`, and nothing elsewhere."""

    __slots__ = ("g", "index")

    def __init__(self, index: Any, g: Value) -> None:
        self.index, self.g = index, g


class Passed:
    """The result's own gradient, but for the entries at `cleared` (if any), handed on in place."""

    __slots__ = ("cleared",)

    NOTHING: Any = object()

    def __init__(self, cleared: Any = NOTHING) -> None:
        self.cleared = cleared


class OutputShare:
    """The gradient `g` of result number `index` of an op with several."""

    __slots__ = ("g", "index")

    def __init__(self, index: int, g: Value) -> None:
        self.index, self.g = index, g
