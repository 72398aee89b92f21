"""A view's backward pass. It is run ahead where that is cheap and harmless, or else on request."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cached_property
from typing import Any

from workbench import Stepper
from workbench.inspect.nodes import TapeNode
from workbench.inspect.origins import any_impure
from workbench.inspect.subject import Subject
from workbench.inspect.summaries import HostArray
from workbench.inspect.walk import Walk, at_position

# The whole pass is sent ahead for graphs up to these sizes, if they have no loop.
AHEAD_NODES, AHEAD_ELEMENTS = 1_000, 2_000_000


class Stepping:
    def __init__(self, subject: Subject, users_own: Stepper | None) -> None:
        self._subject, self._users_own = subject, users_own
        # A pass holds arrays outside the memory budget, so only one that was asked for is kept.
        self.walk: Walk | None = None

    @cached_property
    def is_harmless(self) -> bool:
        """A custom `backward` may count its calls, draw random numbers or launch a job."""
        return not any_impure(self._subject.nodes)

    @cached_property
    def elements(self) -> int:
        return sum(math.prod(each.shape) for node in self._subject.nodes for each in node.inputs)

    @property
    def goes_ahead(self) -> bool:
        return (
            0 < len(self._subject.nodes) <= AHEAD_NODES
            and not self._subject.structure.has_loops
            and self.is_harmless
            and self.elements <= AHEAD_ELEMENTS
        )

    def _stepper(self) -> Stepper:
        return self.walk.stepper if self.walk else self._users_own or self._subject.stepper()

    def whole(self) -> dict[str, Any]:
        return Walk(self._stepper()).whole()

    def start(self) -> Walk:
        self.walk = self.walk or Walk(self._stepper())
        return self.walk

    def summary(self, nodes: Collection[int], position: int) -> dict[str, Any]:
        walk = self.start()
        return walk.whole() if self.goes_ahead else walk.excerpt(nodes, position)

    def after_iteration(self, position: int, direction: int) -> int:
        """The position at the end of this iteration or, going back, at its start."""
        with at_position(self.start().stepper, position) as stepper:
            (stepper.step_iteration if direction > 0 else stepper.back_iteration)()
            return stepper.position

    def gradient(self, node: TapeNode, position: int) -> HostArray | None:
        with at_position(self._stepper(), position) as stepper:
            gradient: HostArray | None = stepper.grad(node)
        return gradient
