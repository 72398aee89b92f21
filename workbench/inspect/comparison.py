"""Where two tapes first differ."""

import itertools
from dataclasses import dataclass

import numpy as np

from workbench.core import devices
from workbench.core.op import Value
from workbench.core.tape import Tape, jupyter
from workbench.inspect.nodes import TapeNode
from workbench.inspect.on_device import left_in_place


@dataclass(frozen=True, repr=False)
class Difference:
    """`kind` is "structure", "value" or "gradient". `nodes` has None for a tape that has ended."""

    kind: str
    tapes: tuple[Tape, Tape]
    nodes: tuple[TapeNode | None, TapeNode | None]
    message: str

    @property
    def node(self) -> TapeNode | None:
        return self.nodes[0] or self.nodes[1]

    def __repr__(self) -> str:
        return self.message

    def _ipython_display_(self) -> None:
        jupyter().display(self)


@left_in_place()
def compare(a: Tape, b: Tape, *, rtol: float = 0.0, atol: float = 0.0) -> Difference | None:
    """The first difference between two tapes, or None if there is none.

    The forward pass is searched first, for ops, constants and values. Gradients are then searched
    in the order of backward. NaN equals NaN, and names and source lines do not count.
    """
    for tape in (a, b):
        if not isinstance(tape, Tape):
            raise TypeError(f"compare takes two tapes, not a {type(tape).__name__}.")
        if tape.notice:
            raise ValueError(f"A tape with parts missing cannot be compared. {tape.notice}")
    pairs = list(itertools.zip_longest(a.nodes, b.nodes))
    places = {node: at for at, pair in enumerate(pairs) for node in pair}

    def found(kind: str, mine: TapeNode | None, theirs: TapeNode | None, what: str) -> Difference:
        node = mine or theirs
        assert node is not None
        iteration = f", iteration {', '.join(map(str, node.iteration))}" if node.iteration else ""
        place = f"`{node.path}` ({node.source.label}{iteration})"
        message = f"The tapes first differ in {kind} at {place}: {what}."
        return Difference(kind, (a, b), (mine, theirs), message)

    def outline(node: TapeNode | None) -> str:
        if node is None:
            return "nothing more"
        inputs = [f"#{places[x.node]}" if x.node in places else "constant" for x in node.operands]
        arguments = ", ".join([*inputs, *filter(None, [node.detail])])
        return f"{node.op}({arguments}) of {node.dtype} {node.shape}"

    for mine, theirs in pairs:
        if outline(mine) != outline(theirs):
            return found("structure", mine, theirs, f"{outline(mine)} against {outline(theirs)}")
        if what := _mismatch(mine.value, theirs.value, rtol, atol):
            for x, y in zip(mine.operands, theirs.operands, strict=True):
                if x.node is None and (cause := _mismatch(x.value, y.value, rtol, atol)):
                    what += f", because its constant `{x.label}` has {cause}"
            return found("value", mine, theirs, what)
    # A variable's gradient is complete only once those of all ops are.
    backwards = pairs[::-1]
    for mine, theirs in sorted(backwards, key=lambda pair: not pair[0].inputs):
        if what := _mismatch(mine.grad, theirs.grad, rtol, atol):
            return found("gradient", mine, theirs, what)
    return None


def _mismatch(a: Value, b: Value, rtol: float, atol: float) -> str | None:
    if a is None or b is None:
        return None if a is b else "only one of the two has any"
    if a.shape != b.shape:
        return f"shape {a.shape} against {b.shape}"
    if devices.on_gpu(a):  # so tapes from any two devices can be compared
        b = devices.move(b, devices.device_of(a))
    differs = ~np.isclose(a, b, rtol, atol, equal_nan=True)
    if not differs.any():
        return None
    at = tuple(map(int, np.unravel_index(int(differs.argmax()), a.shape)))
    where = f" at {list(at)} ({differs.sum():,} of {a.size:,} entries differ)" if at else ""
    return f"{a[at]} against {b[at]}{where}"
