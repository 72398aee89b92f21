"""Printing `Scalar` expressions as LLVM instructions on vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cpu import vector_math
from workbench.codegen.cpu.lanes import Lanes, entry_type
from workbench.codegen.cpu.machine import Target
from workbench.codegen.cpu.writer import Typed, Writer
from workbench.codegen.scalar import Scalar, select

# For floats, signed integers, and unsigned ones and booleans.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "fmod": ("", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}
_INTRINSICS = {
    name: name for name in ("sqrt", "fabs", "copysign", "floor", "ceil", "trunc", "rint")
}
_INTRINSICS["fma"] = "fmuladd"
_CHEAP = {*_INSTRUCTIONS, *_INTRINSICS, "neg", "select", "cast", "bits", "load"}


def cost_of(value: Scalar) -> int:
    """Roughly, in instructions."""
    parts = (part.op for part in value.parts() if part.op != "constant")
    return sum(8 if op in ("/", "sqrt") else 1 if op in _CHEAP else 25 for op in parts)


def register(name: str, dtype: np.dtype[Any]) -> Any:
    """A value that has been printed already."""
    return Scalar("register", dtype, source=name)


class Module:
    """The functions of one LLVM module. Those with equal text are one."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.definitions: dict[tuple[str, str, str], str] = {}
        self.helpers: dict[str, str] = {}

    def define(self, name: str, result: str, parameters: str, out: Writer) -> str:
        return self.definitions.setdefault((result, parameters, out.text()), f"@{name}")

    def text(self) -> str:
        functions = []
        for (result, parameters, body), name in self.definitions.items():
            linkage = "" if name == "@program" else "internal "
            functions.append(
                f"define {linkage}{result} {name}({parameters}) nounwind {{\n{body}\n}}"
            )
        return "\n\n".join([*functions, *self.declarations.values()])


@functools.cache
def _expansion(function: str, *dtypes: np.dtype[Any]) -> Any:
    """A function of `vector_math` as an expression of numbered arguments, or NotImplemented."""
    arguments = [Scalar("argument", dtype, source=at) for at, dtype in enumerate(dtypes)]
    expand = vector_math.FUNCTIONS.get(function)
    return expand(*arguments) if expand else NotImplemented


class Printer:
    """`leaf` gives the value of a load. Unless `inlines`, a function such as `exp` is called, which
    is quicker to compile.
    """

    def __init__(
        self, module: Module, lanes: Lanes, leaf: Callable[[Any], str] = str, inlines: bool = True
    ) -> None:
        self._module, self._lanes, self._leaf, self._inlines = module, lanes, leaf, inlines
        self._out = lanes.out
        self._printed: dict[Scalar, str] = {}

    def __call__(self, x: Scalar) -> str:
        if x not in self._printed:
            self._printed[x] = self._print(x)
        return self._printed[x]

    def _typed(self, x: Scalar) -> str:
        return f"{self._lanes.type(x.dtype)} {self(x)}"

    def _print(self, x: Scalar) -> str:
        op, operands, value, kind = x.op, x.operands, self._out.value, self._lanes.type(x.dtype)
        if op == "constant":
            return self._lanes.constant(x.source)
        if not operands:
            return str(x.source) if op == "register" else self._leaf(x.source)
        dtype = operands[0].dtype
        if (
            instruction := op in _INSTRUCTIONS
            and _INSTRUCTIONS[op][min("fiub".index(dtype.kind), 2)]
        ):
            return self._binary(instruction, x)
        if op == "neg":
            return (
                value(f"fneg {self._typed(operands[0])}")
                if dtype.kind == "f"
                else self(0 - operands[0])
            )
        if op == "select":
            return value(f"select {', '.join(map(self._typed, operands))}")
        if op == "cast":
            return self._cast(operands[0], x.dtype)
        if op == "bits":
            return value(f"bitcast {self._typed(operands[0])} to {kind}")
        if op in _INTRINSICS:
            return value(
                f"call {kind} @llvm.{_INTRINSICS[op]}({', '.join(map(self._typed, operands))})"
            )
        if op == "ldexp" and self._module.target.has_masks and self._lanes.width in (8, 16, 32, 64):
            power = self._typed(operands[1].astype(np.int32))
            return value(f"call {kind} @llvm.ldexp({self._typed(operands[0])}, {power})")
        return self._unless(x) if op == "unless" else self._function(x)

    def _binary(self, instruction: str, x: Scalar) -> str:
        a, b = x.operands

        def plain(second: Scalar) -> Any:
            return register(
                self._out.value(f"{instruction} {self._typed(a)}, {self(second)}"), x.dtype
            )

        # Where C leaves the result undefined, and a processor may trap, NumPy has an answer.
        if instruction in ("sdiv", "udiv", "srem", "urem"):
            negates = b == -1 if a.dtype.kind == "i" else False
            result = plain(select((b == 0) | negates, 1, b))
            return self(select(b == 0, 0, select(negates, -result, result)))
        if x.op in ("<<", ">>"):
            last = 8 * a.dtype.itemsize - 1
            fits = (b >= 0) & (b <= last)
            result = plain(select(fits, b, last))
            return self(result if instruction == "ashr" else select(fits, result, 0))
        return str(plain(b).source)

    def _cast(self, x: Scalar, dtype: np.dtype[Any]) -> str:
        if dtype.kind == "b":
            return self(x != 0)
        sign, to_sign = ("s" if each.kind == "i" else "u" for each in (x.dtype, dtype))
        grows = dtype.itemsize > x.dtype.itemsize or x.dtype.kind == "b"
        kind = self._lanes.type(dtype)
        if x.dtype.kind == "f" and dtype.kind != "f":  # out of range, a guard declines
            found = self._out.value(f"fpto{to_sign}i {self._typed(x)} to {kind}")
            return self._out.value(f"freeze {kind} {found}")
        if dtype.kind == "f":
            instruction = f"{sign}itofp" if x.dtype.kind != "f" else "fpext" if grows else "fptrunc"
        elif kind == self._lanes.type(x.dtype):
            return self(x)
        else:
            instruction = ("sext" if sign == "s" else "zext") if grows else "trunc"
        return self._out.value(f"{instruction} {self._typed(x)} to {kind}")

    def _function(self, x: Scalar) -> str:
        expansion = _expansion(x.op, *[each.dtype for each in x.operands])
        if expansion is NotImplemented:
            return self._out.value(self._library_call(x.op, x.operands))
        if self._inlines or x.op == "ldexp":
            return Printer(self._module, self._lanes, list(map(self, x.operands)).__getitem__)(
                expansion
            )

        def write(lanes: Lanes, arguments: list[str]) -> str:
            return Printer(self._module, lanes, arguments.__getitem__)(expansion)

        return self._out.value(self._helper_call(x.op, x.operands, write))

    def _unless(self, x: Scalar) -> str:
        (is_hard, usual, *arguments), kind = x.operands, self._lanes.type(x.dtype)
        flags, result = self._typed(is_hard), self._typed(usual)

        def slowly() -> list[Typed]:
            found = self._out.value(self._library_call(x.source, arguments))
            return [(kind, self._out.value(f"select {flags}, {kind} {found}, {result}"))]

        bits = f"i{self._lanes.width}"
        anywhere = self._out.value(
            f"icmp ne {bits} {self._out.value(f'bitcast {flags} to {bits}')}, 0"
        )
        return self._out.choose(anywhere, slowly, lambda: [(kind, self(usual))], True)[0][1]

    def _library_call(self, function: str, operands: Sequence[Scalar]) -> str:
        """The C library's function, on one lane after another."""
        entry = entry_type(operands[0].dtype)
        name = f"@{function}{'f' * (entry == 'float')}"
        self._module.declarations[name] = (
            f"declare {entry} {name}({', '.join([entry] * len(operands))})"
        )
        if self._lanes.width == 1:
            return f"call {entry} {name}({', '.join(map(self._typed, operands))})"

        def write(lanes: Lanes, arguments: list[str]) -> str:
            out, kind = lanes.out, lanes.of(entry)

            def one_lane(lane: Any, so_far: list[Typed]) -> list[Typed]:
                picked = (out.value(f"extractelement {kind} {x}, i64 {lane}") for x in arguments)
                found = out.value(
                    f"call {entry} {name}({', '.join(f'{entry} {x}' for x in picked)})"
                )
                return [
                    (
                        kind,
                        out.value(
                            f"insertelement {kind} {so_far[0][1]}, {entry} {found}, i64 {lane}"
                        ),
                    )
                ]

            return out.loop(0, lanes.width, 1, one_lane, [(kind, "zeroinitializer")])[0][1]

        return self._helper_call(f"c_{function}", operands, write)

    def _helper_call(
        self, purpose: str, operands: Sequence[Scalar], write: Callable[[Lanes, list[str]], str]
    ) -> str:
        dtype, helpers = operands[0].dtype, self._module.helpers
        name, kind = f"{purpose}.{self._lanes.width}x{dtype}", self._lanes.type(dtype)
        if name not in helpers:
            out, arguments = Writer(), [f"%x{at}" for at in range(len(operands))]
            out.do(f"ret {kind} {write(Lanes(out, self._lanes.width), arguments)}")
            parameters = ", ".join(f"{kind} {each}" for each in arguments)
            helpers[name] = self._module.define(name, kind, parameters, out)
        return f"call {kind} {helpers[name]}({', '.join(map(self._typed, operands))})"
