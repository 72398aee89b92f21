"""A plan's machine code as plain data: its pieces with their code and time, and its memory."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from workbench.cached.buffers import MemoryPlan, is_native
from workbench.cached.plan import Plan
from workbench.codegen.statements import Callback, Loop, Product, walk
from workbench.graph.ir import GraphNode, Spec, Symbol
from workbench.inspect.labels import printable
from workbench.inspect.traced.names import counted

if TYPE_CHECKING:
    from workbench.codegen.cpu.listing import Piece
    from workbench.inspect.traced.parts import Part

MAX_PIECES, MAX_PIECE_LINES, MAX_OPS = 200, 400, 12


def memory_of(plan: Plan) -> MemoryPlan:
    """Where each value of `plan.graph` is kept. Those that stay in registers are left out."""
    if not plan.runners:
        return plan.memory
    memory = MemoryPlan(plan.graph, reuse=False)
    memory.buffers = list(plan.memory.buffers)
    # By symbol: the number of its buffer, None if it is a new array, and -1 if it has no memory.
    places: dict[Symbol, int | None] = dict(plan.memory.buffer_of)
    numbers: dict[tuple[int, int], int] = {}
    for index, runner in enumerate(plan.runners):
        if (listing := runner.listing()) is None:
            continue
        memory.buffers.append(Spec((listing.arena.nbytes,), np.uint8))
        for symbol, view in listing.lowered.values.items():
            if (offset := listing.arena.offsets.get(view.buffer)) is not None:
                first = len(plan.memory.buffers)
                places[symbol] = numbers.setdefault((index, offset), first + len(numbers))
            elif view.buffer.kind != "input":
                places[symbol] = None if view.buffer.kind == "output" else -1
    lives = (dataclasses.replace(x, buffer=places.get(x.symbol)) for x in memory.lifetimes)
    memory.lifetimes = [each for each in lives if each.buffer != -1]
    return memory


def machine_report(part: Part) -> dict[str, Any]:
    """The pieces in the order in which they run. Timing them runs the plan some more times."""
    rows: list[dict[str, Any]] = []
    notices, on_host = [], part.plan.device == "cpu"
    library = "NumPy" if on_host else "CuPy"
    for node in part.plan.steps.nodes:
        runner: Any = node.primitive.forward
        if not is_native(node):
            if not node.primitive.view and node.id in part.page_of:
                rows.append(_row(library, _why_numpy(node), [node], part))
        elif (listing := runner.listing()) is None:
            notices.append(
                f"{runner.library} runs {counted(len(runner.graph.nodes), 'op')}: {runner.why_not}."
            )
        else:
            if runner.declined:
                notices.append(
                    f"{library} took over {counted(runner.declined, 'call')} with rare values."
                )
            if runner.latest is None:
                notices.append("Call it again, and this code is compiled and can be timed.")
            notices += runner.notices()
            timings = runner.timings() or [None] * len(listing.pieces)
            for piece, timed in zip(listing.pieces, timings, strict=True):
                times = {"seconds": timed.seconds, "runs": timed.runs} if timed else {}
                rows.append(_piece_row(piece, library, part) | times)
    slowest = sorted(range(len(rows)), key=lambda at: -(rows[at]["seconds"] or 0))[:MAX_PIECES]
    if len(rows) > MAX_PIECES:
        notices.append(f"Only the {MAX_PIECES} slowest of {len(rows):,} pieces are shown.")
    return {
        "pieces": [rows[at] for at in sorted(slowest)],
        "seconds": sum(row["seconds"] or 0 for row in rows),
        "language": "LLVM" if on_host else "CUDA C",
        "notices": list(dict.fromkeys(notices)),
    }


def _why_numpy(node: GraphNode) -> str:
    if node.bodies:
        return "its body has a mark, or an op that needs Python"
    if node.primitive.is_impure:
        return "it needs Python"
    return "generated code takes no sparse, complex or float16 arrays, nor empty or varying shapes"


def _sizes(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def _piece_row(piece: Piece, library: str, part: Part) -> dict[str, Any]:
    statement: Any = piece.statement
    nodes = [statement.node]
    if type(statement) is Callback:
        kind, detail = library, statement.reason
    elif type(statement) is Product:
        kind, detail = "Product", f"{_sizes(statement.a.shape)} by {_sizes(statement.b.shape[-2:])}"
    elif type(statement) is Loop:
        regions = [each.region for each in walk([statement]) if hasattr(each, "region")]
        nodes += [each.node for region in regions for each in region.assigns]
        kind, detail = "Loop", f"{counted(cast(int, statement.count), 'step')} in one kernel"
    else:
        region, lanes = getattr(statement, "region", statement), getattr(statement, "lanes", 1)
        nodes = [each.node for each in region.assigns]
        kind, detail = "Region", _sizes(region.shape) or "scalars"
        detail += f" · {lanes} lanes" * (lanes > 1)
    detail += f" · {piece.tasks} {'tasks' if library == 'NumPy' else 'blocks'}" * (piece.tasks > 1)
    lines = piece.text.splitlines()
    more = [f"  ; and {counted(len(lines) - MAX_PIECE_LINES, 'more line')}"]
    code = "\n".join(lines[:MAX_PIECE_LINES] + more * (len(lines) > MAX_PIECE_LINES))
    return _row(kind, detail, list(dict.fromkeys(filter(None, nodes))), part) | {"code": code}


def _row(kind: str, detail: str, nodes: list[GraphNode], part: Part) -> dict[str, Any]:
    ops = [
        {"name": printable(node.op), "node": node.id if node.id in part.page_of else None}
        for node in nodes[:MAX_OPS]
    ]
    sources = dict.fromkeys(node.source.label for node in nodes if node.source)
    return {
        "kind": kind,
        "detail": detail,
        "ops": ops,
        "moreOps": len(nodes) - len(ops),
        "sources": list(sources)[:MAX_OPS],
        "code": "",
        "seconds": None,
        "runs": 1,
    }
