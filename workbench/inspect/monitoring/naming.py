"""What the source says of one instruction: the name of its result, known before it is assigned."""

import ast
from functools import cached_property, lru_cache
from types import CodeType

from workbench.core.names import assigned_name, is_returned, syntax_at
from workbench.core.sites import Source, position, syntax_tree

_MOST_SITES = 20_000
_Extent = tuple[int, int, int | None, int | None]


def _extent(syntax: ast.expr | ast.stmt) -> _Extent:
    return syntax.lineno, syntax.col_offset, syntax.end_lineno, syntax.end_col_offset


@lru_cache(maxsize=64)
def _marked_in(tree: ast.Module) -> dict[_Extent, str]:
    """The expressions that stand directly in a `mark(..., "name")`, with those names."""
    marked = {}
    for syntax in ast.walk(tree):
        match syntax:
            case ast.Call(ast.Name("mark") | ast.Attribute(attr="mark"), [value, *rest], keywords):
                match [*rest, *(keyword.value for keyword in keywords)]:
                    case [ast.Constant(str(name))]:
                        marked[_extent(value)] = name
    return marked


class Site:
    """An instruction of the user's code. Get one from `site_at`, which looks it up only once."""

    def __init__(self, code: CodeType, offset: int) -> None:
        self.code, self.offset = code, offset
        syntax = syntax_at(code, offset)
        self.is_returned = is_returned(code, offset)
        self.is_in_place = isinstance(syntax, ast.AugAssign)
        tree = syntax_tree(code.co_filename)
        self._marked = _marked_in(tree).get(_extent(syntax)) if tree and syntax else None
        self._assigned = assigned_name(code, offset)

    def name(self, output: int, outputs: int) -> str | None:
        if outputs == 1:
            return self._marked or self._assigned
        return assigned_name(self.code, self.offset, output, outputs)

    @cached_property
    def source(self) -> Source:
        return Source.at(self.code, self.offset)

    @cached_property
    def point(self) -> str:
        """The line and column where the expression ends: in `a + b + c` two start alike."""
        _first_line, line, _first_column, column = position(self.code, self.offset)
        return f"{line}:{column}"


class Nameless(Site):
    def name(self, _output: int, _outputs: int) -> None:
        return None


# By identity, since code objects are slow to hash. A site holds its code, so the id stays its own.
_sites: dict[tuple[int, int], Site] = {}


def site_at(code: CodeType, offset: int) -> Site:
    site = _sites.get((id(code), offset))
    if site is None:
        if len(_sites) >= _MOST_SITES:
            _sites.clear()
        site = _sites[id(code), offset] = Site(code, offset)
    return site
