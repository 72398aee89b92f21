"""Calls that another autograd library runs and differentiates, such as those of `wb.torch`."""

from collections.abc import Sequence

from workbench.core.node import Node
from workbench.core.op import Value
from workbench.custom.call import CustomCall


class ForeignCall(CustomCall):
    """To tapes and graphs it is a custom call. But `forward(instance, args)` gets the recorded
    arrays themselves, not copies, and must see to it that they stay as they are.
    """

    is_foreign = True

    def pull(self, gradients: Sequence[Value], wanted: Sequence[bool] | None) -> list[Value]:
        """What `run_backward` does."""
        raise NotImplementedError

    def pull_tracked(
        self, gradients: Sequence[Value], wanted: Sequence[bool], parents: Sequence[Node | None]
    ) -> list[Value]:
        """The same on tracked arrays, for a higher derivative."""
        raise NotImplementedError


# A generator's state after the latest foreign call in a trace, and before those that led to it.
_repeated_draws: dict[bytes, bytes] = {}


def note_repeated_draws(before: bytes, after: bytes) -> None:
    """These draws are no reason not to cache, because the graph makes them again at each call."""
    start = without_repeated_draws(before)
    _repeated_draws.clear()
    _repeated_draws[after] = start


def without_repeated_draws(state: bytes) -> bytes:
    return _repeated_draws.get(state, state)
