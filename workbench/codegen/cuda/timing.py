"""Measuring each piece of a segment between two events, in a workspace of its own."""

import contextlib
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from workbench.codegen.cuda.executable import Executable
from workbench.codegen.cuda.launches import Declined, Walk
from workbench.codegen.cuda.listing import Piece
from workbench.codegen.cuda.workspace import strided
from workbench.codegen.runner import Timed, filler, strides_of
from workbench.codegen.views import View
from workbench.core.gpu import GpuArray
from workbench.core.gpu.runtime import modules

_LARGEST_KEPT_BYTES = 1 << 16
_RUNS, _LONGEST_SECONDS = 3, 2.0


def example(value: Any) -> Any:
    """An input to time on later. A small one may decide a path. A large one is not kept alive."""
    if not isinstance(value, GpuArray):
        return value
    if value.nbytes <= _LARGEST_KEPT_BYTES:
        copy = value.copy(order="K")
        if strides_of(copy) == strides_of(value):
            return copy
    return weakref.ref(value)


def _input(kept: Any, view: View, device: str) -> Any:
    value = kept() if type(kept) is weakref.ref else kept
    if value is None:
        return GpuArray(strided(modules.cupy.array(filler(view)), view.shape, view.strides), device)
    return value


def measure(executable: Executable, examples: Sequence[Any]) -> list[Timed]:
    """The best of a few runs. A loop that takes too long is cut short."""
    pairs = zip(examples, executable.lowered.inputs, strict=True)
    inputs = [_input(*pair, executable.device) for pair in pairs]
    deadline, best = time.perf_counter() + _LONGEST_SECONDS, dict[Piece, Timed]()
    for _ in range(_RUNS):
        for piece, timed in _one_run(executable, inputs, deadline).items():
            best[piece] = min(best.get(piece, timed), timed, key=lambda each: each.seconds)
        if time.perf_counter() > deadline - _LONGEST_SECONDS / 2:
            break
    return [best.get(piece, Timed(0.0, 0)) for piece in executable.listing.pieces]


def _one_run(executable: Executable, inputs: list[Any], deadline: float) -> dict[Piece, Timed]:
    space, start, end = (
        executable.new_workspace(),
        modules.cupy.cuda.Event(),
        modules.cupy.cuda.Event(),
    )
    executable.begin(space, inputs)
    seconds: dict[Piece, float] = defaultdict(float)
    runs: Counter[Piece] = Counter()
    with contextlib.suppress(Declined):
        for action in Walk(space, executable.paths_among(inputs), may_fail=False):
            start.record()
            action.run(space)
            end.record()
            end.synchronize()
            seconds[action.piece] += modules.cupy.cuda.get_elapsed_time(start, end) / 1000
            runs[action.piece] += 1
            if time.perf_counter() > deadline:
                break
    return {piece: Timed(seconds[piece], count) for piece, count in runs.items()}
