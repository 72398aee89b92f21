"""Matrix products, one tile of the result at a time. A tile stays in registers until it is done."""

import functools
import math
from collections.abc import Callable

from workbench.codegen.cpu.lanes import Lanes, entry_type
from workbench.codegen.cpu.machine import Target
from workbench.codegen.cpu.nests import task_count
from workbench.codegen.cpu.writer import Number, Typed, Writer
from workbench.codegen.statements import Product
from workbench.codegen.views import View, next_power_of_two

_IN_FLIGHT = 8  # multiply-adds that a core can work on at once, if none needs another's result
_CACHED_BYTES = 1 << 18


def _evenly(total: int, most: int) -> int:
    """A size for the parts of `total`, up to `most`. One that divides it needs less code."""
    sizes = range(min(most, total), (2 * min(most, total) - 1) // 3, -1)
    return next((size for size in sizes if total % size == 0), -(-total // -(-total // most)))


class Tiling:
    def __init__(self, product: Product, target: Target) -> None:
        self._product, self._target, self._dtype = product, target, product.target.dtype
        *self._batch, self._rows, self._columns = product.target.shape
        self._inner = product.a.shape[-1]
        has_rows = product.b.strides[-1] == product.target.strides[-1] == 1
        self._by_dots = not has_rows and self._columns > 1
        self._by_dots |= self._columns == 1 and product.a.strides[-1] == product.b.strides[-2] == 1
        along = self._inner if self._by_dots else self._columns
        self._width = min(target.vector_bytes // self._dtype.itemsize, next_power_of_two(along))
        self.work = 2 * product.target.size * self._inner / along * math.ceil(along / self._width)
        # Small products get small tiles, which are quicker to compile.
        sums = target.registers * 3 // 4 if self.work > 500_000 else target.registers // 2
        if self._by_dots:
            self._tile_columns = _evenly(self._columns, 8 if self._rows == 1 else 4)
            self._tile_rows = _evenly(self._rows, min(sums // self._tile_columns, 8))
        else:
            most = max(target.registers // 8, min(sums // (self._rows + 1), 8))
            vectors = _evenly(math.ceil(self._columns / self._width), most)
            self._tile_columns = min(vectors * self._width, self._columns)
            self._tile_rows = _evenly(self._rows, min(sums // vectors, 12))
        self._counts = -(-self._rows // self._tile_rows), -(-self._columns // self._tile_columns)
        self._tiles = math.prod([*self._batch, *self._counts])
        self._chunk = -(-self._tiles // task_count(self.work))
        self.tasks = -(-self._tiles // self._chunk)

    def write(self, out: Writer, pointers: list[str], task: Number) -> None:
        """`pointers` are those of the target, `a` and `b`."""
        self._out = out
        start, end = out.share(task, self._chunk, self._tiles, self.tasks)
        out.loop(start, end, 1, lambda number, _carried: self._write_tile(number, pointers))

    def _write_tile(self, number: Number, pointers: list[str]) -> None:
        out, size, product = self._out, self._dtype.itemsize, self._product
        # Tiles that follow each other share a part of the larger operand, which stays in cache.
        sizes, last = [*self._batch, *self._counts], len(self._batch)
        is_small = self._inner * self._columns * size <= _CACHED_BYTES and self._rows > 16
        order = [last + 1, last] if is_small else [last, last + 1]
        found = out.unravel(number, sizes, [*order, *reversed(range(last))])
        places = [found.get(axis, 0) for axis in range(len(sizes))]
        row = self._start(places[-2], self._rows, self._tile_rows)
        column = self._start(places[-1], self._columns, self._tile_columns)

        def moved(pointer: str, view: View, *within: Number) -> str:
            for place, stride in zip((*places[:last], *within), view.strides, strict=True):
                pointer = out.advance(pointer, place, stride * size)
            return pointer

        c = moved(pointers[0], product.target, row, column)
        a, b = moved(pointers[1], product.a, row, 0), moved(pointers[2], product.b, 0, column)
        tile = self._dots if self._by_dots else self._scaled_rows

        def with_rows(rows: int) -> None:
            write = functools.partial(tile, c, a, b, rows)
            self._at_edge(places[-1], self._columns, self._tile_columns, write)

        self._at_edge(places[-2], self._rows, self._tile_rows, with_rows)

    def _overlaps(self, total: int, size: int) -> bool:
        """Whether the last tile goes over a little of the one before, and so needs no own code."""
        return not self._product.accumulates and 0 < -total % size <= total // 8

    def _start(self, place: Number, total: int, size: int) -> Number:
        start = self._out.arithmetic("mul", place, size)
        if self._overlaps(total, size):
            return self._out.value(f"call i64 @llvm.smin(i64 {start}, i64 {total - size})")
        return start

    def _at_edge(self, place: Number, total: int, size: int, write: Callable[[int], None]) -> None:
        """The last tile along an axis may be smaller."""
        if total % size and not self._overlaps(total, size):
            is_last = self._out.value(f"icmp eq i64 {place}, {total // size}")
            self._out.choose(is_last, lambda: write(total % size), lambda: write(size))
        else:
            write(size)

    def _at(self, pointer: str, strides: tuple[int, ...], row: Number, column: Number) -> str:
        """The part that is known only at run time comes first, so that entries share it."""
        moves = sorted(
            zip((row, column), strides[-2:], strict=True), key=lambda x: type(x[0]) is int
        )
        for index, stride in moves:
            pointer = self._out.advance(pointer, index, stride * self._dtype.itemsize)
        return pointer

    def _fma(self, x: str, y: str, total: Typed) -> Typed:
        kind, value = total
        return kind, self._out.fresh(
            f"call {kind} @llvm.fmuladd({kind} {x}, {kind} {y}, {kind} {value})"
        )

    def _put(self, lanes: Lanes, value: str, pointer: str) -> None:
        if self._product.accumulates:
            before = lanes.load(pointer, self._dtype, 1)
            value = self._out.fresh(f"fadd {lanes.type(self._dtype)} {before}, {value}")
        lanes.store(value, pointer, self._dtype, 1)

    def _scaled_rows(self, c: str, a: str, b: str, rows: int, columns: int) -> None:
        out, dtype, product = self._out, self._dtype, self._product
        starts = range(0, columns, self._width)
        vectors = [
            (x, Lanes.first(out, self._target, min(self._width, columns - x))) for x in starts
        ]
        cells = [(row, *vector) for row in range(rows) for vector in vectors]
        # With few sums, each is split in several, which then need not wait for each other.
        splits = max(
            x
            for x in (1, 2, 4, 8)
            if x == 1 or (x * len(cells) <= _IN_FLIGHT and self._inner % x == 0)
        )

        def step(k: Number, sums: list[Typed]) -> list[Typed]:
            left, right = self._at(a, product.a.strides, 0, k), self._at(b, product.b.strides, k, 0)
            totals, results = iter(sums), []
            for split in range(splits):
                of_b = [
                    y.load(self._at(right, product.b.strides, split, x), dtype, 1)
                    for x, y in vectors
                ]
                for row in range(rows):
                    entry = Lanes(out, 1).load(
                        self._at(left, product.a.strides, row, split), dtype, 0
                    )
                    for (_start, lanes), vector in zip(vectors, of_b, strict=True):
                        results.append(
                            self._fma(lanes.splat(entry_type(dtype), entry), vector, next(totals))
                        )
            return results

        zeros = [(lanes.type(dtype), "zeroinitializer") for _row, _start, lanes in cells]
        sums = out.loop(0, self._inner, splits, step, zeros * splits)
        while len(sums) > len(cells):
            pairs = zip(sums, sums[len(sums) // 2 :], strict=False)
            sums = [(kind, out.fresh(f"fadd {kind} {x}, {y}")) for (kind, x), (_kind, y) in pairs]
        for (row, start, lanes), (_kind, total) in zip(cells, sums, strict=True):
            self._put(lanes, total, self._at(c, product.target.strides, row, start))

    def _dots(self, c: str, a: str, b: str, rows: int, columns: int) -> None:
        out, dtype, product, whole = (
            self._out,
            self._dtype,
            self._product,
            Lanes(self._out, self._width),
        )

        def step(k: Number, sums: list[Typed], lanes: Lanes = whole) -> list[Typed]:
            of_b = [
                lanes.load(self._at(b, product.b.strides, k, x), dtype, 1) for x in range(columns)
            ]
            totals, results = iter(sums), []
            for row in range(rows):
                vector = lanes.load(self._at(a, product.a.strides, row, k), dtype, 1)
                results += [self._fma(vector, each, next(totals)) for each in of_b]
            return results

        sums, rest = (
            [(whole.type(dtype), "zeroinitializer")] * (rows * columns),
            self._inner % self._width,
        )
        if self._inner > rest:
            sums = out.loop(0, self._inner - rest, self._width, step, sums)
        if rest:
            sums = step(self._inner - rest, sums, Lanes.first(out, self._target, rest, self._width))
        entry = entry_type(dtype)
        for cell, (kind, total) in enumerate(sums):
            value = out.fresh(
                f"call reassoc {entry} @llvm.vector.reduce.fadd({entry} -0.0, {kind} {total})"
            )
            self._put(
                Lanes(out, 1), value, self._at(c, product.target.strides, *divmod(cell, columns))
            )
