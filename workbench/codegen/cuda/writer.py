"""The text of one kernel, and the arguments that it needs.

Addresses and offsets are arguments, so equal regions at different places share their code.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from workbench.codegen.cuda.expressions import c_type
from workbench.codegen.cuda.nests import THREADS
from workbench.codegen.scalar import Unsupported
from workbench.codegen.views import Buffer, View

MOST_ARGUMENTS = 500  # a kernel takes 4 KB of them


class Address(NamedTuple):
    buffer: Buffer
    offset: int


class Slot(NamedTuple):
    """The fixed place that holds the address of an input or output, which is new at each call."""

    buffer: Buffer


class Step(NamedTuple):
    """The counter of a loop that the host runs."""

    counter: Buffer


Argument = Address | Slot | Step | int


class Writer:
    """The buffers in `moving` are found through slots, and the host knows those in `counted`."""

    def __init__(self, moving: Collection[Buffer], counted: Collection[Buffer]) -> None:
        self._moving, self._counted = moving, counted
        self.counters: dict[Buffer, str] = {}  # as variables
        self.arguments: list[Argument] = []
        self._parameters: list[str] = []
        self._declarations: dict[str, None] = {}
        self._pointers: dict[Address, str] = {}
        self._lines: list[str] = []
        self._depth, self._count = 1, 0

    def do(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.do(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.do("}")

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def name(self, dtype: np.dtype[Any], expression: str) -> str:
        name = self.fresh("v")
        self.do(f"const {c_type(dtype)} {name} = {expression};")
        return name

    def shared(self, dtype: np.dtype[Any], size: int = THREADS) -> str:
        """An array that all the threads of a block see."""
        name = f"shared{size}_{c_type(dtype)}"
        self._declarations[f"__shared__ {c_type(dtype)} {name}[{size}];"] = None
        return name

    def _parameter(self, kind: str, prefix: str, argument: Argument) -> str:
        name = f"{prefix}{len(self.arguments)}"
        self._parameters.append(f"{kind} {name}")
        self.arguments.append(argument)
        return name

    def counter(self, buffer: Buffer) -> str | None:
        """Inside its loop, a counter is a variable and is not read from memory."""
        if buffer in self._counted and buffer not in self.counters:
            self.counters[buffer] = self._parameter("i64", "step", Step(buffer))
        return self.counters.get(buffer)

    def scalar(self, view: View) -> str:
        return self.counter(view.buffer) or f"{self.pointer(view)}[0]"

    def pointer(self, view: View) -> str:
        """To its first entry."""
        address, kind = Address(view.buffer, view.offset), c_type(view.dtype)
        if address not in self._pointers and view.buffer in self._moving:
            name = self._pointers[address] = f"p{len(self.arguments)}"
            slot = self._parameter(f"{kind}* const*", "slot", Slot(view.buffer))
            offset = f" + {self._parameter('i64', 'offset', view.offset)}" if view.offset else ""
            self._declarations[f"{kind}* const {name} = *{slot}{offset};"] = None
        elif address not in self._pointers:
            self._pointers[address] = self._parameter(f"{kind}*", "p", address)
        if not view.shifts:
            return self._pointers[address]
        shifts = [f"{self.scalar(View(index, (), ()))} * {step}" for index, step in view.shifts]
        name = self.fresh("row")
        self.do(f"{kind}* const {name} = {self._pointers[address]} + ({' + '.join(shifts)});")
        return name

    def kernel(self, purpose: str) -> tuple[str, str]:
        """Its name, which follows from its code, and its text."""
        if len(self.arguments) > MOST_ARGUMENTS:
            raise Unsupported("a kernel would have too many arguments")
        lines = [*[f"  {each}" for each in self._declarations], *self._lines]
        return as_kernel(purpose, self._parameters, lines)


def as_kernel(purpose: str, parameters: list[str], lines: list[str]) -> tuple[str, str]:
    code = "\n".join([f"({', '.join(parameters)}) {{", *lines, "}"])
    name = f"{purpose}_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
    # The bound keeps the compiler from using more registers than a whole block can have.
    return name, f'extern "C" __global__ void __launch_bounds__({THREADS})\n{name}{code}'
