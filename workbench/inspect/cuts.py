"""The points of a tape where a tracked value went on without its gradient."""

from dataclasses import dataclass

from workbench.core.shadows import Shadow
from workbench.core.sites import Source
from workbench.inspect.nodes import TapeNode, TapeView


@dataclass(frozen=True)
class Cut:
    """Such as `x.detach()`, `x > 0` or `x.item()`. Its `node` is not among the tape's nodes."""

    node: TapeNode
    inputs: list[TapeNode]

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def source(self) -> Source:
        return self.node.source

    @property
    def iteration(self) -> tuple[int, ...]:
        return self.node.iteration


def cuts_of(view: TapeView) -> list[Cut]:
    cuts = []
    for segment in view.tape._log.all_segments():
        for shadow in segment.shadows:
            tracked = [each for each in shadow.parents if each and type(each) is not Shadow]
            if tracked:
                cuts.append(Cut(view.wrap(shadow), [view.wrap(each) for each in tracked]))
    return cuts
