"""Vectors in LLVM: their types, and moving them to and from memory."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codegen.cpu.machine import Target
from workbench.codegen.cpu.writer import Writer
from workbench.codegen.views import next_power_of_two


def entry_type(dtype: np.dtype[Any], in_memory: bool = False) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" and not in_memory else f"i{8 * dtype.itemsize}"


def _literal(number: np.generic) -> str:
    if number.dtype.kind != "f":
        return str(number).lower()
    exact = float(number)
    if np.isfinite(exact) and float(f"{exact:e}") == exact:
        return f"{exact:e}"
    return f"0x{struct.pack('>d', exact).hex()}"


def _listed(kind: str, numbers: Iterable[Any]) -> str:
    items = [f"{kind} {each}" for each in numbers]
    return f"<{len(items)} x {kind}> <{', '.join(items)}>"


@dataclass
class Lanes:
    """`width` entries at a time, of which only those in `mask` exist. One lane is a scalar."""

    out: Writer
    width: int
    mask: str | None = None

    @staticmethod
    def first(out: Writer, target: Target, count: int, width: int | None = None) -> "Lanes":
        """For `count` entries. Only if masks are free, or `width` is given, is it wider."""
        width = width or (next_power_of_two(count) if target.has_masks and count > 4 else count)
        flags = _listed("i1", [int(lane < count) for lane in range(width)])
        return Lanes(out, width, None if width == count else flags.partition("> ")[2])

    def below(self, count: str) -> "Lanes":
        """Only the first `count`. The mask comes from a comparison, since LLVM 22 lets stray bits
        into one that is cast from an integer, and then stores past the end."""
        least = self.out.value(f"call i64 @llvm.smin(i64 {count}, i64 {self.width})")
        limit = self.splat("i32", self.out.value(f"trunc i64 {least} to i32"))
        mask = self.out.value(f"icmp slt {_listed('i32', range(self.width))}, {limit}")
        return Lanes(self.out, self.width, mask)

    def of(self, kind: str) -> str:
        return kind if self.width == 1 else f"<{self.width} x {kind}>"

    def type(self, dtype: np.dtype[Any]) -> str:
        return self.of(entry_type(dtype))

    def constant(self, number: np.generic) -> str:
        text = _literal(number)
        return text if self.width == 1 else f"splat ({entry_type(number.dtype)} {text})"

    def shuffle(self, kind: str, x: str, y: str, lanes: Iterable[int]) -> str:
        return self.out.value(f"shufflevector {kind} {x}, {kind} {y}, {_listed('i32', lanes)}")

    def splat(self, entry: str, value: str) -> str:
        if self.width == 1:
            return value
        kind = self.of(entry)
        first = self.out.value(f"insertelement {kind} poison, {entry} {value}, i32 0")
        zeros = f"<{self.width} x i32> zeroinitializer"
        return self.out.value(f"shufflevector {kind} {first}, {kind} poison, {zeros}")

    def _mask(self) -> str:
        return f"{self.of('i1')} {self.mask or 'splat (i1 true)'}"

    def _pointers(self, pointer: str, entry: str, stride: int, offsets: str | None) -> str:
        kind = "i32" if offsets is None and abs(stride) * self.width < 1 << 31 else "i64"
        steps = _listed(kind, [stride * lane for lane in range(self.width)])
        if offsets is not None:
            steps = f"{self.of(kind)} {self.out.value(f'add {steps}, {offsets}')}"
        return self.out.value(f"getelementptr {entry}, ptr {pointer}, {steps}")

    def load(
        self, pointer: str, dtype: np.dtype[Any], stride: int, offsets: str | None = None
    ) -> str:
        """`offsets` is a further i64 for each lane. Lanes outside the mask get zeros."""
        out, entry, align = self.out, entry_type(dtype, True), f"align {dtype.itemsize}"
        kind, rest = self.of(entry), f"{self._mask()}, {self.of(entry)} zeroinitializer"
        if offsets is None and (stride == 0 or self.width == 1):
            value = self.splat(entry, out.fresh(f"load {entry}, ptr {pointer}, {align}"))
        elif offsets is not None or stride != 1:
            pointers = f"{self.of('ptr')} {align} {self._pointers(pointer, entry, stride, offsets)}"
            value = out.fresh(f"call {kind} @llvm.masked.gather({pointers}, {rest})")
        elif self.mask:
            value = out.fresh(f"call {kind} @llvm.masked.load(ptr {align} {pointer}, {rest})")
        else:
            value = out.fresh(f"load {kind}, ptr {pointer}, {align}")
        return out.value(f"icmp ne {kind} {value}, zeroinitializer") if dtype.kind == "b" else value

    def store(self, value: str, pointer: str, dtype: np.dtype[Any], stride: int) -> None:
        out, entry, align = self.out, entry_type(dtype, True), f"align {dtype.itemsize}"
        if dtype.kind == "b":
            value = out.value(f"zext {self.of('i1')} {value} to {self.of(entry)}")
        value = f"{self.of(entry)} {value}"
        if self.width > 1 and stride != 1:
            pointers = f"{self.of('ptr')} {align} {self._pointers(pointer, entry, stride, None)}"
            out.do(f"call void @llvm.masked.scatter({value}, {pointers}, {self._mask()})")
        elif self.mask:
            out.do(f"call void @llvm.masked.store({value}, ptr {align} {pointer}, {self._mask()})")
        else:
            out.do(f"store {value}, ptr {pointer}, {align}")
