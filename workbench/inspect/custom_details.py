"""Describes a custom node, and the check of its backward, as plain data for a view's panel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.inspect.labels import MAX_OPERANDS, printable
from workbench.inspect.nodes import TapeNode
from workbench.inspect.summaries import format_number, plane

if TYPE_CHECKING:
    from workbench.checking.differences import OperandReport

MAX_ENTRIES_LISTED = 6
MAX_SAVED_DRAWN = 8


def custom_details(node: TapeNode) -> dict[str, Any] | None:
    info = node.custom
    if info is None:
        return None
    saved = [(name, np.asarray(array)) for name, array in info.saved.items()]
    given = [printable(operand.label) for operand in node.operands[:MAX_OPERANDS]]
    return {
        "kind": info.kind,
        "docstring": info.docstring,
        "source": info.source,
        "inputs": list(zip(info.inputs, given, strict=False)),
        "outputs": [
            (port, printable(node.name or "this node") if number == info.output else "")
            for number, port in enumerate(info.outputs)
        ],
        "saved": [
            {"name": name, "shape": array.shape, "plane": plane(array)}
            for name, array in saved[:MAX_SAVED_DRAWN]
        ],
        "savedCount": len(saved),
        "released": info.released,
        "isLoss": info.is_loss,
    }


def check_details(node: TapeNode) -> dict[str, Any]:
    """Run the node's forward and backward on its recorded inputs, against finite differences."""
    info = node.custom
    if info is None:
        raise ValueError("Only a wb.Function or wb.Operator is checked here. Use wb.gradcheck.")
    report = info.check()
    operands = sorted(report.operands, key=lambda operand: operand.passed)[:MAX_OPERANDS]
    return {
        "passed": report.passed,
        "weighted": not (len(report.heads) == 1 and np.all(report.heads[0] == 1)),
        "inputs": [_compared(info.inputs[each.position], each) for each in operands],
    }


@np.errstate(all="ignore")
def _compared(port: str, report: OperandReport) -> dict[str, Any]:
    """One input's verdict. If it failed, the entries that are furthest off, the worst first."""
    analytic, numeric = report.analytic, report.numeric
    tried = np.array(~np.isnan(numeric))
    tried[report.worst] = True
    verdict = {"port": port, "passed": report.passed, "tried": int(tried.sum()), "size": tried.size}
    if report.passed:
        return verdict
    errors = np.where(tried, np.nan_to_num(np.abs(analytic - numeric), nan=np.inf), -1)
    furthest = np.argsort(-errors, axis=None)[: min(MAX_ENTRIES_LISTED, int(tried.sum()))]
    others = (tuple(map(int, np.unravel_index(flat, errors.shape))) for flat in furthest)
    entries = [
        {
            "index": index,
            "analytic": format_number(analytic[index]),
            "numeric": format_number(numeric[index]),
            "error": format_number(abs(analytic[index] - numeric[index]), 2),
        }
        for index in dict.fromkeys([tuple(map(int, report.worst)), *others])
    ]
    difference = plane(np.asarray(analytic - numeric)) if tried.size > len(entries) else None
    return verdict | {"entries": entries, "shape": analytic.shape, "difference": difference}
