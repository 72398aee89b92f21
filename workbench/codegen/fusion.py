"""Dropping the statements that nothing needs, and gathering the others into regions."""

from collections import defaultdict
from collections.abc import Iterable

from workbench.codegen.statements import Assign, Block, Product, Region, Reserve, Statement, walk
from workbench.codegen.views import Buffer, View

# LLVM takes more than linear time over a long block. Equal regions also share their code.
MOST_ASSIGNS = 120
_NEAR = 8  # statements. Joining a region further off would keep operands in memory for longer.


def fuse(block: Block, results: Iterable[Buffer]) -> None:
    """Afterwards every `Assign` is inside a `Region`."""
    results = set(results)
    _gather(block, _needed_buffers(block, results))
    read = results | {view.buffer for each in walk(block) for view in each.reads}
    for statement in walk(block):
        if type(statement) is Region:
            overwritten = set[View]()
            for each in reversed(statement.assigns):
                is_read = each.target.buffer in read and each.target not in overwritten
                each.is_stored = is_read or not each.is_plain
                overwritten.add(each.target)


def _needed_buffers(block: Block, results: set[Buffer]) -> set[Buffer]:
    writers = defaultdict(list)
    unseen = list(results)
    for statement in walk(block):
        if isinstance(statement, Assign | Product):
            writers[statement.target.buffer].append(statement)
        else:
            unseen += [view.buffer for view in statement.reads]
    needed = set()
    while unseen:
        if (buffer := unseen.pop()) not in needed:
            needed.add(buffer)
            unseen += [view.buffer for each in writers[buffer] for view in each.reads]
    return needed


class _Group:
    """A region in the making. It grows towards its start."""

    def __init__(self, first: Assign) -> None:
        self.region = Region(first.target.shape, [])
        self.layout = _layout(first)
        # By buffer: each view, whether it is written, and whether only at its own position.
        self._uses: dict[Buffer, set[tuple[View, bool, bool]]] = defaultdict(set)
        self._is_closed = False

    def admits(self, assign: Assign) -> bool:
        if self._is_closed or assign.target.shape != self.region.shape or _stays_alone(assign):
            return False
        return not any(
            (writes or they_write)
            and not (is_local and they_are_local and view == theirs)
            and view.may_overlap(theirs)
            for view, writes, is_local in _uses(assign)
            for theirs, they_write, they_are_local in self._uses.get(view.buffer, ())
        )

    def add(self, assign: Assign) -> None:
        self.region.assigns.insert(0, assign)
        self._is_closed = _stays_alone(assign) or len(self.region.assigns) >= MOST_ASSIGNS
        for use in _uses(assign):
            self._uses[use[0].buffer].add(use)


def _stays_alone(assign: Assign) -> bool:
    """These need loops of their own kind."""
    return assign.target.lookup is not None or assign.is_transposing


def _uses(assign: Assign) -> list[tuple[View, bool, bool]]:
    return [
        (assign.target, True, assign.is_plain),
        *[(view, False, view.lookup is None) for view in assign.sources],
        *[(view, False, False) for view in assign.addressing],
    ]


def _layout(assign: Assign) -> tuple[object, ...]:
    view = next((x for x in (assign.target, *assign.sources) if all(x.strides)), assign.target)
    return (view.shape, *view.order)


def _gather(block: Block, needed: set[Buffer]) -> None:
    """From the end, each assignment joins the first statement that depends on it, if it can. So
    values are computed as late as possible, and most never leave their registers.
    """
    placed: list[Statement] = []  # last first
    groups: dict[int, _Group] = {}
    foremost: dict[tuple[object, ...], int] = {}  # the region of each layout that is placed last
    written: dict[Buffer, int] = {}
    touched: dict[Buffer, int] = {}
    for statement in reversed(block):
        if isinstance(statement, Assign | Product) and statement.target.buffer not in needed:
            continue
        if type(statement) is Reserve:
            statement.buffers[:] = [each for each in statement.buffers if each in needed]
        for inner in statement.blocks:
            _gather(inner, needed)
        parts = list(walk([statement]))
        reads = [view.buffer for part in parts for view in part.reads]
        writes = [view.buffer for part in parts for view in part.targets]
        place = len(placed)
        if type(statement) is Assign:
            limit = max([touched.get(writes[0], -1), *[written.get(x, -1) for x in reads]])
            similar = foremost.get(_layout(statement), -1)
            for at in (limit, similar if similar > max(limit, place - _NEAR) else -1):
                if at in groups and groups[at].admits(statement):
                    place = at
                    break
            else:
                group = groups[place] = _Group(statement)
                foremost[group.layout] = place
                placed.append(group.region)
            groups[place].add(statement)
        else:
            placed.append(statement)
        for buffer in writes:
            written[buffer] = max(place, written.get(buffer, -1))
        for buffer in reads + writes:
            touched[buffer] = max(place, touched.get(buffer, -1))
    block[:] = reversed(placed)
