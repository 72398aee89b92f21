"""A copy into another layout, as square tiles that are transposed in registers.

Entry by entry, such a copy would touch a new cache line at every step.
"""

import math

from workbench.codegen.cpu.lanes import Lanes
from workbench.codegen.cpu.nests import Nest
from workbench.codegen.cpu.writer import Number, Typed, Writer


def write_transposition(nest: Nest, out: Writer, pointers: list[str], task: Number) -> None:
    """The source is contiguous along the last axis but one, and the target along the last."""
    (target, to_strides), (_source, from_strides) = nest.strides.items()
    dtype, width, lanes = target.dtype, nest.lanes, Lanes(out, nest.lanes)
    kind, half = lanes.type(dtype), width // 2
    steps = [*[1] * (len(nest.shape) - 2), width, width]
    counts = [math.ceil(size / step) for size, step in zip(nest.shape, steps, strict=True)]

    def tile(number: Number, _carried: list[Typed]) -> None:
        to, source = pointers
        for axis, place in out.unravel(number, counts, reversed(range(len(counts)))).items():
            start = out.arithmetic("mul", place, steps[axis])
            if nest.shape[axis] % steps[axis]:  # the last tile overlaps the one before
                start = out.value(
                    f"call i64 @llvm.smin(i64 {start}, i64 {nest.shape[axis] - width})"
                )
            to = out.advance(to, start, to_strides[axis] * dtype.itemsize)
            source = out.advance(source, start, from_strides[axis] * dtype.itemsize)
        places = (out.advance(source, x, from_strides[-1] * dtype.itemsize) for x in range(width))
        rows = [lanes.load(place, dtype, 1) for place in places]
        # Shuffling the rows like a deck of cards, log2(width) times, transposes them.
        for _ in range(width.bit_length() - 1):
            rows = [
                lanes.shuffle(
                    kind, one, other, [first + x // 2 + x % 2 * width for x in range(width)]
                )
                for one, other in zip(rows[:half], rows[half:], strict=True)
                for first in (0, half)
            ]
            if dtype.kind == "f":  # or LLVM spends milliseconds trying to merge the rounds
                rows = [out.value(f"call {kind} @llvm.arithmetic.fence({kind} {x})") for x in rows]
        for at, row in enumerate(rows):
            lanes.store(row, out.advance(to, at, to_strides[-2] * dtype.itemsize), dtype, 1)

    out.loop(*out.share(task, nest.chunk, math.prod(counts), nest.tasks), 1, tile)
