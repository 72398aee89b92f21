"""The loops of a piece of code: which instructions each one covers, and what can follow what."""

import ast
import dis
import weakref
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from types import CodeType

from workbench.core.names import is_unpacked
from workbench.core.sites import syntax_tree

_JUMPS = frozenset(dis.hasjrel)
_NO_NEXT = frozenset(
    {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
    | {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
)
LoopSyntax = ast.For | ast.While | ast.comprehension
_Point = tuple[int, int]  # line and column


@dataclass(eq=False)
class CodeLoop:
    """A `for`, a `while`, or one `for` clause of a comprehension."""

    offset: int  # of an instruction on its first line
    file: str
    point: _Point | None  # in its target, or in a `while`'s keyword
    slot: int | None  # where on the frame's stack a `for` keeps its iterator
    head: set[int] = field(default_factory=set)  # instructions that fetch an item, or test
    body: set[int] = field(default_factory=set)

    @cached_property
    def syntax(self) -> LoopSyntax | None:
        """None if the source cannot be found."""
        for syntax in _loops_in(self.file):
            if isinstance(syntax, ast.While):
                if _start(syntax) == self.point:
                    return syntax
            elif self.point and _start(syntax.target) <= self.point < _end(syntax.target):
                return syntax
        return None

    @cached_property
    def is_unpacked(self) -> bool:
        """Whether it only spells out a few values, as `q, k, v = (f(x) for x in xs)` does."""
        return isinstance(self.syntax, ast.comprehension) and is_unpacked(self.file, self.syntax)

    def iterable(self) -> ast.expr | None:
        return getattr(self.syntax, "iter", None)


Nest = tuple[CodeLoop, ...]  # outermost first


class _Bytecode:
    """The instructions of a code object as a graph. It is large, so recording does not keep it."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        instructions = list(bytecode)
        ends = [each.offset for each in instructions[1:]] + [len(code.co_code)]
        self._file = code.co_filename
        self._first_line = 0 if code.co_name == "<module>" else code.co_firstlineno
        self._instructions = {each.offset: each for each in instructions}
        self._next = dict(zip(self._instructions, ends, strict=True))
        self._handlers = {
            offset: entry
            for entry in bytecode.exception_entries  # type: ignore[attr-defined]
            for offset in range(entry.start, entry.end, 2)
        }
        self.instruction_at = [at for at, end in self._next.items() for _ in range(at, end, 2)]
        self.successors: dict[int, list[int]] = {}
        self.for_loops = self._follow_stack()

    def _follow_stack(self) -> list[CodeLoop]:
        """Follow the height of the stack. A `for` lasts as long as its iterator is on it."""
        loops = []
        unseen: list[tuple[int, int, tuple[tuple[int, CodeLoop], ...]]] = [(0, 0, ())]
        while unseen:
            at, height, around = unseen.pop()
            if at in self.successors:
                continue
            instruction = self._instructions[at]
            # `return` swaps its value into the iterator's place, and then runs any `finally`.
            moved = instruction.argval if instruction.opname == "SWAP" else 0
            around = tuple(each for each in around if each[0] < height - moved)
            exits = list(self._exits(instruction, height))
            for slot, loop in around:
                if all(slot < after for _target, after in exits):
                    loop.body.add(at)
            self.successors[at] = [target for target, _after in exits]
            if instruction.opname == "FOR_ITER":
                target = self._start_of(self._next[at])  # the next instruction stores the item
                loops.append(CodeLoop(at, self._file, target, height - 1, {at}))
                unseen.append((*exits.pop(), (*around, (height - 1, loops[-1]))))
            unseen += [(*each, around) for each in exits]
            if handler := self._handlers.get(at):
                kept = tuple(each for each in around if each[0] < handler.depth)
                unseen.append((handler.target, handler.depth + 1 + handler.lasti, kept))
                self.successors[at].append(handler.target)
        return loops

    def _exits(self, instruction: dis.Instruction, height: int) -> Iterator[tuple[int, int]]:
        """Where control goes next, the jump first, and how high the stack is there."""
        opcode, argument = instruction.opcode, instruction.arg
        if opcode in _JUMPS:
            yield instruction.argval, height + dis.stack_effect(opcode, argument, jump=True)
        if instruction.opname == "RETURN_GENERATOR":  # it resumes with the value that was sent
            yield self._next[instruction.offset], height + 1
        elif instruction.opname not in _NO_NEXT:
            effect = dis.stack_effect(opcode, argument, jump=False)
            yield self._next[instruction.offset], height + effect

    def _start_of(self, at: int) -> _Point | None:
        where = self._instructions[at].positions
        return (where.lineno, where.col_offset or 0) if where and where.lineno else None

    def while_loops(self) -> Iterator[CodeLoop]:
        """The compiler copies and moves a `while`'s test, so its extent comes from the source."""
        if not any("BACKWARD" in each.opname for each in self._instructions.values()):
            return
        for syntax in _loops_in(self._file):
            # A loop that starts before a function is around its definition, not in it.
            if not isinstance(syntax, ast.While) or syntax.lineno <= self._first_line:
                continue
            loop, point = CodeLoop(0, self._file, _start(syntax), None), (0, 0)
            for at in self._instructions:
                point = self._start_of(at) or point
                if _start(syntax) <= point < _end(syntax.body[-1]):
                    (loop.head if point < _start(syntax.body[0]) else loop.body).add(at)
            if loop.body:
                loop.offset = min(loop.head or loop.body)
                yield loop


class Flow:
    """The control flow of one code object. It does not hold the code."""

    def __init__(self, code: CodeType) -> None:
        self._code = weakref.ref(code)
        bytecode = _Bytecode(code)
        # By offset // 2: a frame's offset may point into the cache entries after an instruction.
        self.instruction_at = array("i", bytecode.instruction_at)
        self._fors = bytecode.for_loops
        self.for_loops_at = self._nests(self._fors)  # all that recording needs: it reads no source

    @cached_property
    def _bytecode(self) -> _Bytecode:
        code = self._code()
        assert code is not None
        return _Bytecode(code)

    @cached_property
    def loops_at(self) -> list[Nest]:
        return self._nests([*self._fors, *self._bytecode.while_loops()])

    def _nests(self, loops: list[CodeLoop]) -> list[Nest]:
        """For each offset // 2, the loops around it. Equal nests are the same object."""
        ordered = cache(_outermost_first)
        nests = (
            tuple(loop for loop in loops if at in loop.head or at in loop.body)
            for at in self.instruction_at
        )
        return [ordered(nest) for nest in nests]

    def same_pass(self, loop: CodeLoop, start: int, avoiding: int = -1) -> tuple[set[int], bool]:
        """The instructions of a loop's body that can run after `start` in one iteration, without
        passing `avoiding`, and whether the next iteration can be reached in that way.
        """
        first = min(loop.body, default=0)
        reached, repeats, unseen = set(), False, [start]
        while unseen:
            at = unseen.pop()
            for target in self._bytecode.successors.get(at, ()):
                if target in loop.head or (loop.slot is None and target == first < at):
                    repeats = True
                elif target in loop.body and target not in reached and target != avoiding:
                    reached.add(target)
                    unseen.append(target)
        return reached, repeats


def _outermost_first(loops: Nest) -> Nest:
    """The stack orders the `for` loops, and a `while` is inside those that start before it."""

    def depth(loop: CodeLoop) -> tuple[int, _Point]:
        if loop.slot is not None:
            return loop.slot, (0, 0)
        point = loop.point or (0, 0)
        earlier = (each.slot for each in loops if each.point and each.point < point)
        return max((slot for slot in earlier if slot is not None), default=-1), point

    return tuple(sorted(loops, key=depth))


def _start(syntax: ast.expr | ast.stmt) -> _Point:
    return syntax.lineno, syntax.col_offset


def _end(syntax: ast.expr | ast.stmt) -> _Point:
    return syntax.end_lineno or 0, syntax.end_col_offset or 0


def _loops_in(file: str) -> list[LoopSyntax]:
    tree = syntax_tree(file)
    return _loops_of(tree) if tree else []


@lru_cache(maxsize=64)
def _loops_of(tree: ast.Module) -> list[LoopSyntax]:
    return [each for each in ast.walk(tree) if isinstance(each, LoopSyntax)]


# By identity: code objects are slow to hash, and compare equal across files.
_flows: dict[int, Flow] = {}


def flow_of(code: CodeType) -> Flow:
    flow = _flows.get(id(code))
    if flow is None:
        flow = _flows[id(code)] = Flow(code)
        weakref.finalize(code, _flows.pop, id(code), None)
    return flow
