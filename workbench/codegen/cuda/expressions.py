"""Printing `Scalar` expressions as CUDA C, with NumPy's answer wherever C has none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.codegen.scalar import Scalar, Unsupported, apply
from workbench.codegen.views import View

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_OPERATORS = frozenset("+-*/&|^")


def c_type(dtype: np.dtype[Any]) -> str:
    """For integers, one of the names in `listing.PRELUDE`."""
    if dtype.kind in "iu":
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return "bool" if dtype.kind == "b" else "float" if dtype.itemsize == 4 else "double"


def literal(number: Any) -> str:
    dtype = number.dtype
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind in "iu":
        digits = str(number) if abs(int(number)) < 1 << 31 else f"{int(number) % (1 << 64):#x}ULL"
        return f"{c_type(dtype)}({digits})"
    if number == 0 or np.finfo(dtype).smallest_normal <= abs(number) < np.inf:
        digits = repr(float(number)) if dtype.itemsize == 8 else f"{float(number):#.9g}f"
        return f"({digits})" if np.signbit(number) else digits
    bits = literal(number.view(f"i{dtype.itemsize}"))
    return f"{'__int_as_float' if dtype.itemsize == 4 else '__longlong_as_double'}({bits})"


class Printer:
    """`name(dtype, expression)` declares a variable, and `leaf` gives the value of a load."""

    def __init__(
        self, name: Callable[[np.dtype[Any], str], str], leaf: Callable[[View], str] = str
    ) -> None:
        self._name, self._leaf = name, leaf
        self._printed: dict[Scalar, str] = {}

    def __call__(self, x: Scalar) -> str:
        if x.op == "constant":
            return literal(x.source)
        if not x.operands:
            return self._leaf(x.source) if x.op == "load" else str(x.source)
        if x not in self._printed:
            self._printed[x] = self._name(x.dtype, _expression(x, *map(self, x.operands)))
        return self._printed[x]

    def combined(self, ufunc: Any, dtype: np.dtype[Any], *variables: str) -> str:
        return self(apply(ufunc, *[Scalar("variable", dtype, source=x) for x in variables]))


def _expression(x: Scalar, a: str, *others: str) -> str:
    op, dtype = x.op, x.operands[0].dtype
    if op == "select":
        return f"{a} ? {others[0]} : {others[1]}"
    if op == "cast":
        return _cast(a, dtype, x.dtype)
    if op in _COMPARISONS or (op in _OPERATORS and (dtype.kind == "f" or op in "&|^")):
        return f"{a} {op} {others[0]}"
    if dtype.kind != "f":
        return _on_integers(op, dtype, a, *others)
    return (
        f"-{a}" if op == "neg" else f"{op}{'f' * (dtype.itemsize == 4)}({', '.join([a, *others])})"
    )


def _on_integers(op: str, dtype: np.dtype[Any], a: str, b: str = "") -> str:
    """Only unsigned arithmetic wraps around in C."""
    unsigned, bits = "u64" if dtype.itemsize == 8 else "u32", 8 * dtype.itemsize
    negated, fits = f"{c_type(dtype)}(0 - {unsigned}({a}))", f"u64({b}) < {bits}"
    if op == "neg":
        return negated
    if op in ("+", "-", "*"):
        return f"{unsigned}({a}) {op} {unsigned}({b})"
    if op == "<<":
        return f"{fits} ? {unsigned}({a}) << {b} : 0"
    if op == ">>":
        return (
            f"{a} >> ({fits} ? {b} : {bits - 1})"
            if dtype.kind == "i"
            else f"{fits} ? {a} >> {b} : 0"
        )
    if op not in ("/", "fmod"):
        raise Unsupported(f"there is no generated code for {op} on {dtype}")
    usual, by_minus_one = (f"{a} / {b}", negated) if op == "/" else (f"{a} % {b}", "0")
    if dtype.kind == "i":
        usual = f"{b} == -1 ? {by_minus_one} : {usual}"
    return f"{b} == 0 ? 0 : {usual}"


def _cast(a: str, source: np.dtype[Any], dtype: np.dtype[Any]) -> str:
    if dtype.kind == "b":
        return f"{a} != 0"
    if source.kind != "f" or dtype.kind == "f":
        return f"{c_type(dtype)}({a})"
    # NumPy leaves a float that is out of range to the processor. This is what x86 makes of it.
    wide: Any = np.dtype(np.int64 if dtype.itemsize == 8 or dtype == np.uint32 else np.int32)
    lowest = np.iinfo(wide).min
    bound = literal(source.type(-lowest))
    signed = (
        f"{a} >= -{bound} && {a} < {bound} ? {c_type(wide)}({a}) : {literal(wide.type(lowest))}"
    )
    if dtype == np.uint64:
        return f"{a} >= {bound} ? ({a} < 2 * {bound} ? u64({a}) : 0) : u64({signed})"
    return signed
