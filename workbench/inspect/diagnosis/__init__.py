"""Finding what went wrong on a tape, from the values and gradients that it holds."""

from itertools import chain

import numpy as np

from workbench.core.tape import Tape
from workbench.inspect.diagnosis.disconnected import disconnected_findings
from workbench.inspect.diagnosis.findings import Finding, Findings
from workbench.inspect.diagnosis.flow import flow_findings
from workbench.inspect.diagnosis.graph import StepGraph
from workbench.inspect.diagnosis.layers import Layers
from workbench.inspect.diagnosis.non_finite import is_spoiled, non_finite_findings
from workbench.inspect.diagnosis.units import unit_findings
from workbench.inspect.on_device import left_in_place

__all__ = ["Finding", "Findings", "diagnose"]


@np.errstate(all="ignore")
@left_in_place()
def diagnose(tape: Tape) -> Findings:
    """What went wrong on `tape`, first cause first. A healthy model gives an empty list.

    It looks for NaN and infinity, variables that got no gradient, dead and saturated units, and
    vanishing and exploding gradients. It runs none of your code, and changes nothing.
    """
    if not isinstance(tape, Tape):
        raise TypeError(
            f"wb.diagnose takes a tape, not {type(tape).__name__}. Record with "
            "`with wb.record() as tape:`, and pass `tape`."
        )
    steps = tape.steps or [[]]
    graphs: list[StepGraph] = []
    findings: list[Finding] = []
    for number, nodes in enumerate(steps):
        graphs.append(StepGraph(tape, nodes, number if len(steps) > 1 else None))
        if is_spoiled(graphs[-1]):  # whatever goes wrong after this follows from it
            findings = non_finite_findings(graphs[-1].opened())
            break

    # The rest is about the model as it last stood, or as it stood just before it broke.
    trained = [graph for graph in graphs if graph.heads]
    if len(trained) > 1 and any(finding.phase == "forward" for finding in findings):
        trained = [graph for graph in trained if graph is not graphs[-1]]
    history = trained or graphs
    latest = history[-1].opened()
    layers = Layers(latest)
    if trained:
        findings += disconnected_findings(latest, graphs)
    earlier = (graph.opened() for graph in history[-2::-1])
    findings += unit_findings(chain([(latest, layers)], ((each, Layers(each)) for each in earlier)))
    if trained:
        findings += flow_findings(latest, layers)
    notes = _notes(tape, latest, bool(trained), len(steps) - len(graphs))
    return Findings(findings, map(tape._respelled, notes))


def _notes(tape: Tape, latest: StepGraph, has_gradients: bool, skipped: int) -> list[str]:
    notes = [tape.notice] if tape.notice else []
    if not latest.vertices and not notes:
        notes.append("Nothing was recorded. Only results that depend on a `wb.variable` are.")
    elif not has_gradients and not notes:
        notes.append("There has been no backward, so only values were checked.")
    if skipped:
        notes.append("The training steps after the first NaN or infinity were not checked.")
    if latest.closed_calls:
        notes.append(
            f"The cached call at {latest.closed_calls[0].source.label} was not opened. That would "
            "run a custom op's backward again, or needs more memory than the limit allows. "
            "`wb.diagnose(node.open())` looks inside."
        )
    return notes
