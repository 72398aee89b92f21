"""Writing one LLVM function as text. Only numbers and generated names ever go into it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

Number = int | str  # known now, or the name of an i64
Typed = tuple[str, str]  # a type and a value
UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 10000}'


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.block = "start"
        self._count = 0
        self._known: dict[str, str] = {}

    def text(self) -> str:
        return "start:\n" + "\n".join(self.lines)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def fresh(self, instruction: str) -> str:
        """The result of an instruction that must run each time, such as a load."""
        self._count += 1
        self.lines.append(f"  %v{self._count} = {instruction}")
        return f"%v{self._count}"

    def value(self, instruction: str) -> str:
        """The result of an instruction that need not be repeated."""
        if instruction not in self._known:
            self._known[instruction] = self.fresh(instruction)
        return self._known[instruction]

    def arithmetic(self, op: str, x: Number, y: Number) -> Number:
        if isinstance(x, int) and isinstance(y, int):
            return {"add": x + y, "sub": x - y, "mul": x * y}[op]
        if y == (op == "mul"):
            return x
        return 0 if op == "mul" and 0 in (x, y) else self.value(f"{op} i64 {x}, {y}")

    def advance(self, pointer: str, index: Number, stride: int) -> str:
        """`stride` is in bytes."""
        distance = self.arithmetic("mul", index, stride)
        return (
            self.value(f"getelementptr i8, ptr {pointer}, i64 {distance}") if distance else pointer
        )

    def opaque(self, index: str) -> str:
        """A loop's index, with its growth hidden. LLVM would otherwise spend a quarter of its time
        searching for cheaper ways to form addresses, and find none that matter."""
        return self.fresh(f'call i64 asm "", "=r,0"(i64 {index}) nounwind memory(none)')

    def label(self, purpose: str) -> str:
        self._count += 1
        return f"{purpose}{self._count}"

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    @contextmanager
    def optional(self) -> Iterator[None]:
        """For code that may not run, whose values cannot be used after it."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def choose(
        self,
        condition: str,
        then: Callable[[], Sequence[Typed] | None],
        otherwise: Callable[[], Sequence[Typed] | None] = list,
        is_unlikely: bool = False,
    ) -> list[Typed]:
        """An `if` and `else`, which both give the same kinds of values."""
        labels, end = (self.label("then"), self.label("else")), self.label("after")
        self.do(
            f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}"
            + f", {UNLIKELY}" * is_unlikely
        )
        sides = []
        for label, write in zip(labels, (then, otherwise), strict=True):
            self.begin(label)
            with self.optional():
                sides.append([(kind, f"[{x}, %{self.block}]") for kind, x in write() or ()])
            self.do(f"br label %{end}")
        self.begin(end)
        pairs = zip(*sides, strict=True)
        return [(kind, self.fresh(f"phi {kind} {x}, {y}")) for (kind, x), (_kind, y) in pairs]

    def loop(
        self,
        start: Number,
        end: Number,
        step: int,
        body: Callable[[Number, list[Typed]], Sequence[Typed] | None],
        carried: Sequence[Typed] = (),
    ) -> list[Typed]:
        """`for i in range(start, end, step): carried = body(i, carried)`, for at least one step."""
        if isinstance(start, int) and isinstance(end, int) and end - start <= step:
            return list(body(start, list(carried)) or ())
        before, top, after = self.block, self.label("loop"), self.label("after")
        self.do(f"br label %{top}")
        self.begin(top)
        first = len(self.lines)
        entering = [("i64", start), *carried]
        (_, index), *values = [
            (kind, self.fresh(f"phi {kind} [{x}, %{before}]")) for kind, x in entering
        ]
        results = list(body(self.opaque(index), values) or ())
        following = self.fresh(f"add nsw i64 {index}, {step}")
        for at, (_kind, value) in enumerate([("i64", following), *results], first):
            self.lines[at] += f", [{value}, %{self.block}]"
        again = self.fresh(f"icmp slt i64 {following}, {end}")
        self.do(f"br i1 {again}, label %{top}, label %{after}")
        self.begin(after)
        return results

    def unravel(
        self, number: Number, sizes: Sequence[int], order: Iterable[int]
    ) -> dict[int, Number]:
        """The place along each axis that has several, with the fastest axis first in `order`."""
        places: dict[int, Number] = {}
        for axis in order:
            if sizes[axis] > 1:
                places[axis] = self.value(f"urem i64 {number}, {sizes[axis]}")
                number = self.value(f"udiv i64 {number}, {sizes[axis]}")
        return places

    def share(self, task: Number, chunk: int, total: int, tasks: int) -> tuple[Number, Number]:
        """The start and end of one task's part of a range."""
        if tasks == 1:
            return 0, total
        start = self.arithmetic("mul", task, chunk)
        is_last = self.value(f"icmp eq i64 {task}, {tasks - 1}")
        end = self.arithmetic("add", start, chunk)
        return start, self.value(f"select i1 {is_last}, i64 {total}, i64 {end}")
