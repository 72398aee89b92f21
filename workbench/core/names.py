"""Names for recorded values, read from the user's source: `h = np.tanh(z)` names its op `h`."""

import ast
import builtins
import dis
import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from workbench.core.sites import position, syntax_tree
from workbench.core.trees import Path

# An instruction is matched to its syntax by where both end, and by its start if that is
# ambiguous: for a method call spread over lines, Python moves the start to the method's name.
_End = tuple[int | None, int | None]
_Syntax = ast.expr | ast.stmt
_RECORDING_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Subscript, ast.Attribute, ast.AugAssign)
# Stands for the target of an expression that its function returns.
_RETURNED = ast.Constant("returned")


class _Found(NamedTuple):
    """What the source says of one instruction."""

    syntax: _Syntax | None = None
    target: ast.expr | None = None
    unpacked_into: Sequence[ast.expr] = ()


class _IndexedFile:
    def __init__(self, tree: ast.Module) -> None:
        self.ending_at: dict[_End, list[_Syntax]] = {}
        self.targets: dict[_Syntax, ast.expr] = {}
        # Syntax that runs once for each of the targets of `a, b = ...`, and those targets.
        self.unpackings: dict[_Syntax, list[ast.expr]] = {}
        self.unpacked_loops: set[tuple[int, int]] = set()  # by where the loop's variable starts
        for syntax in ast.walk(tree):
            if isinstance(syntax, _RECORDING_SYNTAX):
                self._note(syntax)
            self.targets.update(_assignments(syntax))
            match syntax:
                case ast.Assign([ast.Tuple() as targets], value):
                    self._note_unpacking(targets, value)

    def _note(self, syntax: _Syntax) -> None:
        self.ending_at.setdefault((syntax.end_lineno, syntax.end_col_offset), []).append(syntax)

    def _note_unpacking(self, targets: ast.Tuple, value: ast.expr) -> None:
        match value:
            case ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]):
                if not loop.ifs and not any(isinstance(each, ast.Starred) for each in targets.elts):
                    self.unpackings[item] = targets.elts
                    self.unpacked_loops.add((loop.target.lineno, loop.target.col_offset))
            case ast.Call(ast.Name(name)) if hasattr(builtins, name):
                pass  # `reversed` and `zip` take rows in an order of their own
            case _:
                self._note(targets)  # which is where the rows of an array are read
                self.unpackings[targets] = targets.elts


def _assignments(syntax: ast.AST) -> Iterator[tuple[_Syntax, ast.expr]]:
    """Pairs of an expression and the target that receives it."""
    match syntax:
        case ast.Assign(targets=[target, *_], value=value):
            yield from _pair(target, value)
        case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target, value) if value:
            yield from _pair(target, value)
        case ast.AugAssign(target=target):
            yield syntax, target
        case ast.Subscript(ctx=ast.Store()):
            yield syntax, syntax
        case ast.Return(value=value) | ast.Lambda(body=value) if value:
            yield from _pair(_RETURNED, value)


def _pair(target: ast.expr, value: ast.expr) -> Iterator[tuple[_Syntax, ast.expr]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            for each_target, each_value in zip(targets, values, strict=True):
                yield from _pair(each_target, each_value)
        case _, ast.IfExp(body=body, orelse=orelse):
            yield from _pair(target, body)
            yield from _pair(target, orelse)
        case _:
            yield value, target


@lru_cache(maxsize=256)
def _indexed(tree: ast.Module) -> _IndexedFile:
    return _IndexedFile(tree)


@lru_cache(maxsize=256)
def _stored_next(code: CodeType) -> dict[int, ast.expr]:
    """Code typed at Python's prompt has no source, but its bytecode still shows `name = ...`."""
    stores = ("STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")
    return {
        offset: ast.Name(following.argval)
        for instruction, following in itertools.pairwise(dis.get_instructions(code))
        if following.opname in stores
        for offset in range(instruction.offset, following.offset, 2)
    }


@lru_cache(maxsize=65536)
def _lookup(file: str, code: CodeType, offset: int) -> _Found:
    """Code objects compare without their file, so that is part of the key."""
    tree = syntax_tree(file)
    if tree is None:
        return _Found(target=_stored_next(code).get(offset))
    indexed = _indexed(tree)
    line, last_line, column, last_column = position(code, offset)
    if line is None or column is None:
        return _Found()
    around = [
        syntax
        for syntax in indexed.ending_at.get((last_line, last_column), ())
        if (syntax.lineno, syntax.col_offset) <= (line, column)
    ]
    innermost = max(around, key=lambda syntax: (syntax.lineno, syntax.col_offset), default=None)
    if innermost is None:
        return _Found()
    return _Found(innermost, indexed.targets.get(innermost), indexed.unpackings.get(innermost, ()))


def syntax_at(code: CodeType, offset: int) -> _Syntax | None:
    """The expression or statement that the instruction at `offset` belongs to."""
    return _lookup(code.co_filename, code, offset).syntax


def assigned_name(code: CodeType, offset: int, output: int = 0, outputs: int = 1) -> str | None:
    """The name given to result number `output` of the instruction at `offset`, if any."""
    target = _lookup(code.co_filename, code, offset).target
    if isinstance(target, ast.Tuple | ast.List):
        target = target.elts[output] if len(target.elts) == outputs else None
    return _name_in(target)


def unpacked_name(code: CodeType, offset: int, path: Path) -> str | None:
    """The name given to the part at `path` of a nested result, as in `out, (h, c) = lstm(x)`."""
    target = _lookup(code.co_filename, code, offset).target
    for key in path:
        if isinstance(target, ast.Tuple | ast.List):
            starred = any(isinstance(each, ast.Starred) for each in target.elts)
            known = type(key) is int and key < len(target.elts) and not starred
            target = target.elts[key] if known else None
    return _name_in(target)


def row_name(code: CodeType, offset: int, row: int, rows: int) -> str | None:
    """The name given to a row of an array that is being unpacked, as in `x, *rest, y = point`."""
    found = _lookup(code.co_filename, code, offset)
    targets = list(found.unpacked_into) if isinstance(found.syntax, ast.Tuple) else []
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred):
            targets[at : at + 1] = [target.value] * (rows - len(targets) + 1)
            break
    return _name_in(targets[row]) if len(targets) == rows else None


def is_unpacked(file: str, loop: ast.comprehension) -> bool:
    """Whether each iteration has a target of its own, as in `q, k, v = (f(x) for x in xs)`."""
    tree, start = syntax_tree(file), (loop.target.lineno, loop.target.col_offset)
    return tree is not None and start in _indexed(tree).unpacked_loops


def item_name(code: CodeType, offset: int, iteration: int) -> str | None:
    """The name given to one iteration's result, in a loop that `is_unpacked`."""
    found = _lookup(code.co_filename, code, offset)
    if isinstance(found.syntax, ast.Tuple) or iteration >= len(found.unpacked_into):
        return None
    return _name_in(found.unpacked_into[iteration])


def _name_in(target: ast.expr | None) -> str | None:
    while isinstance(target, ast.Subscript):
        target = target.value
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name) if name != "_":
            return name
    return None


def is_returned(code: CodeType, offset: int) -> bool:
    """Whether the result of the instruction at `offset` is what its function returns."""
    return _lookup(code.co_filename, code, offset).target is _RETURNED
