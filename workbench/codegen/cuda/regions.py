"""Printing nests as CUDA C. Each works on a grid of any size, down to a single block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.codegen.cuda.expressions import Printer, c_type, literal
from workbench.codegen.cuda.nests import THREADS, WARP, Map, Nest, Reduction, Scatter, Transposition
from workbench.codegen.cuda.writer import Writer
from workbench.codegen.statements import Assign
from workbench.codegen.views import View

WIDE_FROM = 1 << 30  # positions or entries. Below it, indices are 32-bit, which divide faster.
_MOST_UNCORRECTED = 32  # terms that one thread adds up

Coordinates = dict[int, str]  # by axis


class _NestPrinter:
    def __init__(self, out: Writer, nest: Nest) -> None:
        self._out, self._nest = out, nest
        reaches = [
            sum([size * abs(stride) for size, stride in zip(nest.shape, strides, strict=True)])
            for strides in nest.strides.values()
        ]
        self._index = "i64" if max([nest.size, *reaches]) >= WIDE_FROM else "int"
        views = [*nest.sources, *nest.targets]
        views += [view.lookup for view in views if view.lookup]
        self._pointers = {
            view: out.pointer(view)
            for view in dict.fromkeys(views)
            if view in nest.targets or not out.counter(view.buffer)
        }

    def _tiles(self) -> Any:
        header = f"{self._index} tile = blockIdx.x; tile < {self._nest.tiles}; tile += gridDim.x"
        return self._out.block(f"for ({header})")

    def _let(self, name: str, expression: str) -> None:
        self._out.do(f"const {self._index} {name} = {expression};")

    def _coordinates(self, position: str, axes: Sequence[int]) -> Coordinates:
        """Along `axes`, from a count of the positions in them."""
        if len(axes) < 2:
            return dict.fromkeys(axes, position)
        for at, axis in enumerate(axes):
            inner = self._nest.count_along(axes[at + 1 :])
            outer = f"{position} / {inner}" if inner > 1 else position
            self._let(f"{position}{axis}", f"{outer} % {self._nest.shape[axis]}" if at else outer)
        return {axis: f"{position}{axis}" for axis in axes}

    def _offset(self, view: View, at: Coordinates) -> str:
        strides = self._nest.strides[view]
        terms = [
            name if strides[axis] == 1 else f"{name} * {strides[axis]}"
            for axis, name in sorted(at.items())
            if strides[axis]
        ]
        if view.lookup:
            terms.append(self._entry(view.lookup, at))
        return " + ".join(terms) or "0"

    def _entry(self, view: View, at: Coordinates) -> str:
        return f"{self._pointers[view]}[{self._offset(view, at)}]"

    def _load(self, view: View, at: Coordinates) -> str:
        return self._out.counter(view.buffer) or self._entry(view, at)

    def _loaded(self, at: Coordinates) -> dict[View, str]:
        return {x: self._out.name(x.dtype, self._load(x, at)) for x in self._nest.sources}

    def _compute(self, values: dict[View, str], at: Coordinates) -> dict[Assign, str]:
        """All the assignments at one position. Returns the terms of those that are not plain."""
        show, terms = Printer(self._out.name, values.__getitem__), {}
        for each in self._nest.region.assigns:
            if not each.is_plain:
                terms[each] = show(each.value)
                continue
            values[each.target] = show(each.value)
            if each.is_stored:
                self._out.do(f"{self._entry(each.target, at)} = {values[each.target]};")
        return terms

    def _combined(self, assign: Assign, *variables: str) -> str:
        return Printer(self._out.name).combined(assign.combine, assign.target.dtype, *variables)

    @contextmanager
    def _position(self, first: str = f"tile * {THREADS}") -> Iterator[Coordinates]:
        self._let("i", f"{first} + threadIdx.x")
        with self._out.block(f"if (i < {self._nest.size})"):
            yield self._coordinates("i", range(len(self._nest.shape)))


class _MapPrinter(_NestPrinter):
    _nest: Map

    def write(self) -> None:
        with self._tiles():
            if self._nest.each_takes > 1:
                self._write_several(self._nest.each_takes)
                return
            with self._position() as at:
                self._compute(self._loaded(at), at)

    def _write_several(self, count: int) -> None:
        """A thread starts all its loads before it waits for the first."""
        out = self._out
        arrays = {view: out.fresh("x") for view in self._nest.sources}
        for view, name in arrays.items():
            out.do(f"{c_type(view.dtype)} {name}[{count}];")
        for is_loading in (True, False):
            out.do("#pragma unroll")
            with (
                out.block(f"for (int k = 0; k < {count}; ++k)"),
                self._position(f"(tile * {count} + k) * {THREADS}") as at,
            ):
                if not is_loading:
                    self._compute({view: f"{name}[k]" for view, name in arrays.items()}, at)
                for view, name in arrays.items() if is_loading else ():
                    out.do(f"{name}[k] = {self._load(view, at)};")


class _TranspositionPrinter(_NestPrinter):
    _nest: Transposition

    def write(self) -> None:
        """A square goes through shared memory, so that both reads and writes are along rows."""
        out, nest, (assign,) = self._out, self._nest, self._nest.region.assigns
        pitch = WARP + 1  # which puts a column's entries in different banks
        square = out.shared(assign.target.dtype, WARP * pitch)
        across, down = nest.squares_along(nest.read), nest.squares_along(nest.written)
        with self._tiles():
            self._let("i", f"tile / {across * down}")
            at = self._coordinates("i", nest.others) | {nest.read: "x", nest.written: "y"}
            self._let("column", f"threadIdx.x % {WARP}")
            for x, y in (("column", "row"), ("row", "column")):
                rows = f"int row = threadIdx.x / {WARP}; row < {WARP}; row += {THREADS // WARP}"
                with out.block(f"for ({rows})"):
                    self._let("x", f"tile % {across} * {WARP} + {x}")
                    self._let("y", f"tile / {across} % {down} * {WARP} + {y}")
                    held = f"{square}[{y} * {pitch} + {x}]"
                    inside = f"x < {nest.shape[nest.read]} && y < {nest.shape[nest.written]}"
                    if x == "column":
                        out.do(f"if ({inside}) {held} = {self._entry(assign.value.source, at)};")
                    else:
                        out.do(f"if ({inside}) {self._entry(assign.target, at)} = {held};")
                out.do("__syncthreads();")


class _ReductionPrinter(_NestPrinter):
    _nest: Reduction

    def write(self) -> None:
        out, nest = self._out, self._nest
        columns, results = THREADS // nest.lanes, nest.count_along(nest.kept)
        totals = {x: out.fresh("total") for x in nest.region.assigns if x.identity is not None}
        # Threads that are neighbours take entries that are.
        spacing, column = (
            (1, f"/ {nest.lanes}") if nest.is_along_rows else (columns, f"% {columns}")
        )
        with self._tiles():
            self._let("lane", f"threadIdx.x / {spacing} % {nest.lanes}")
            if nest.parts > 1:
                self._let("part", f"tile % {nest.parts}")
            self._let("i", f"tile / {nest.parts} * {columns} + threadIdx.x {column}")
            kept = self._coordinates("i", nest.kept)
            for each, total in totals.items():
                out.do(f"{c_type(each.target.dtype)} {total} = {literal(each.identity)};")
            with out.block(f"if (i < {results})"):
                self._own_terms(totals, kept)
            for each, total in totals.items():
                if nest.lanes > 1:
                    self._across_lanes(each, total, spacing)
                part = f"part * {results} + " * (nest.parts > 1)
                entry = f"{self._pointers[each.target]}[{part}{self._offset(each.target, kept)}]"
                operator = "+=" if nest.accumulates else "="
                out.do(f"if (i < {results} && lane == 0) {entry} {operator} {total};")

    def _own_terms(self, totals: dict[Assign, str], kept: Coordinates) -> None:
        out, nest = self._out, self._nest
        is_long = nest.chunk > _MOST_UNCORRECTED * nest.lanes
        errors = {
            each: out.fresh("error")
            for each in totals
            if is_long and each.combine is np.add and each.target.dtype.kind == "f"
        }
        for each, error in errors.items():
            out.do(f"{c_type(each.target.dtype)} {error} = 0;")
        first, end = "lane", str(nest.count_along(nest.reduced))
        if nest.parts > 1:
            self._let("next", f"(part + 1) * {nest.chunk}")
            first, end = f"part * {nest.chunk} + lane", f"(next < {end} ? next : {end})"
        out.do("#pragma unroll 4")
        with out.block(f"for ({self._index} j = {first}; j < {end}; j += {nest.lanes})"):
            at = kept | self._coordinates("j", nest.reduced)
            for each, term in self._compute(self._loaded(at), at).items():
                total, result = totals[each], self._combined(each, totals[each], term)
                if each in errors:  # Knuth's exact error of an addition is summed on the side
                    taken = out.name(each.target.dtype, f"{result} - {total}")
                    lost = f"({total} - ({result} - {taken})) + ({term} - {taken})"
                    out.do(f"{errors[each]} += {lost};")
                out.do(f"{total} = {result};")
        for each, error in errors.items():
            out.do(f"if ({error} - {error} == 0) {totals[each]} += {error};  // if it is finite")

    def _across_lanes(self, assign: Assign, total: str, spacing: int) -> None:
        """Half with half. Every thread of the block must come here, for the barriers."""
        out, shared = self._out, self._out.shared(assign.target.dtype)
        out.do(f"{shared}[threadIdx.x] = {total};")
        out.do("__syncthreads();")
        with out.block(f"for (int half = {self._nest.lanes // 2}; half > 0; half /= 2)"):
            with out.block("if (lane < half)"):
                other = out.name(assign.target.dtype, f"{shared}[threadIdx.x + half * {spacing}]")
                out.do(f"{shared}[threadIdx.x] = {total} = {self._combined(assign, total, other)};")
            out.do("__syncthreads();")


class _ScatterPrinter(_NestPrinter):
    _nest: Scatter

    def write(self) -> None:
        out, nest, (assign,) = self._out, self._nest, self._nest.region.assigns
        with self._tiles(), self._position() as at:
            if nest.method == "ordered":
                self._in_order(assign, at)
                return
            entry, kind = self._entry(assign.target, at), c_type(assign.target.dtype)
            if nest.tickets is None:
                kind = kind.replace("i", "u")  # the same bits, and there is none for `i64`
                out.do(f"atomicAdd(({kind}*)&{entry}, {kind}({self._term(assign, at)}));")
                return
            ticket = f"{self._pointers[nest.tickets]}[{self._offset(assign.target, at)}]"
            if nest.method == "clear":
                out.do(f"{ticket} = 0;")
            elif nest.method == "claim":
                out.do(f"atomicMax(&{ticket}, u64(i));")
            else:
                out.do(f"if ({ticket} == u64(i)) {entry} = {self._term(assign, at)};")

    def _term(self, assign: Assign, at: Coordinates) -> str:
        return self._compute(self._loaded(at), at)[assign]

    def _in_order(self, assign: Assign, at: Coordinates) -> None:
        """The last pick of an entry writes it, with all the terms if they are added."""
        out, nest, dtype = self._out, self._nest, assign.target.dtype
        lookup: Any = assign.target.lookup
        picking, own = nest.picking, out.name(lookup.dtype, self._entry(lookup, at))
        terms = [f"{at[x]} * {nest.count_along(picking[n + 1 :])}" for n, x in enumerate(picking)]
        self._let("pick", " + ".join(terms) or "0")

        @contextmanager
        def picks_of_the_entry(first: str, condition: str) -> Iterator[Coordinates]:
            with out.block(f"for ({self._index} j = {first}; {condition}; ++j)"):
                theirs = at | self._coordinates("j", picking)
                with out.block(f"if ({self._entry(lookup, theirs)} == {own})"):
                    yield theirs

        out.do("bool is_last = true;")
        with picks_of_the_entry("pick + 1", f"j < {nest.count_along(picking)}"):
            out.do("is_last = false;")
        with out.block("if (is_last)"):
            entry = self._entry(assign.target, at)
            if assign.combine is None:
                out.do(f"{entry} = {self._term(assign, at)};")
                return
            out.do(f"{c_type(dtype)} total = {entry};")
            with picks_of_the_entry("0", "j <= pick") as theirs:
                out.do(f"total = {self._combined(assign, 'total', self._term(assign, theirs))};")
            out.do(f"{entry} = total;")


_PRINTERS: dict[type[Nest], Any] = {
    Map: _MapPrinter,
    Transposition: _TranspositionPrinter,
    Reduction: _ReductionPrinter,
    Scatter: _ScatterPrinter,
}


def write_nest(out: Writer, nest: Nest) -> None:
    _PRINTERS[type(nest)](out, nest).write()
