"""The state of Torch's random generators, so that a call can be repeated with the same draws."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Generator, Tensor, default_generator

Draws = Sequence[tuple[Generator, Tensor]]


def draws_ahead(own: Generator | None = None) -> Draws:
    """What the default generators, and a call's `own` one, are about to draw."""
    draws = [(default_generator, default_generator.get_state())]
    for generator in torch.cuda.default_generators:  # none until CUDA is in use
        draws.append((generator, generator.get_state()))
    if own is not None:
        draws.append((own, own.get_state()))
    return draws


@contextmanager
def drawing_again(draws: Draws) -> Iterator[None]:
    """Afterwards the generators go on from where they were."""
    present = [(generator, generator.get_state()) for generator, _state in draws]
    try:
        for generator, state in draws:
            generator.set_state(state)
        yield
    finally:
        for generator, state in present:
            generator.set_state(state)


class LatestDraws:
    """Lets successive calls share one copy of the states for as long as none of them draws."""

    def __init__(self) -> None:
        self._draws: Draws = []
        self._bytes: list[bytes] = []

    def ahead(self, own: Generator | None) -> Draws:
        draws = draws_ahead(own)
        states = [state.numpy().tobytes() for _generator, state in draws]
        if states != self._bytes or draws[-1][0] is not self._draws[-1][0]:
            self._draws, self._bytes = draws, states
        return self._draws
