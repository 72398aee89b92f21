"""What there is to look at in a cached op or a graph: its forward and backward parts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from workbench.cached.buffers import MemoryPlan
from workbench.cached.entry import Entry
from workbench.cached.op import CachedOp
from workbench.cached.plan import Plan
from workbench.graph.ir import Graph, GraphNode
from workbench.graph.rewriting import Rewrite, after_rewrites
from workbench.inspect.traced.machine import memory_of
from workbench.inspect.traced.names import Names

PAGE_OPS = 200  # The view draws this many ops at a time.


@dataclass(frozen=True)
class Part:
    """A plan, or with `phase`, the ops of a whole training step that are in that phase."""

    label: str
    plan: Plan
    result_count: int  # The plan's further outputs are saved for the backward pass.
    phase: str | None = None

    @cached_property
    def names(self) -> Names:
        return Names(self.plan.traced)

    @cached_property
    def nodes(self) -> list[GraphNode]:
        """As traced."""
        return self.nodes_in(self.plan.traced)

    def nodes_in(self, graph: Graph) -> list[GraphNode]:
        return [node for node in graph.nodes if self.phase in (None, node.phase)]

    @cached_property
    def rewrites(self) -> list[tuple[int, Rewrite]]:
        """Those that touch this part, each with its place in the plan's log."""
        return [
            (place, rewrite)
            for place, rewrite in enumerate(self.plan.rewrites)
            if any(self.phase in (None, node.phase) for node in rewrite.before)
        ]

    def after(self, count: int) -> Graph:
        """The graph once `count` of this part's rewrites have been made."""
        if count >= len(self.rewrites):
            return self.plan.graph
        made = self.rewrites[count - 1][0] + 1 if count else 0
        stage = after_rewrites(self.plan.traced, self.plan.rewrites[:made])
        # Fusion comes last, and only the finished graph has each region's ops next to each other.
        fusing = made and self.plan.rewrites[made - 1].rule == "fusion"
        return replace(self.plan.graph, regions=stage.regions) if fusing else stage

    @cached_property
    def memory(self) -> MemoryPlan:
        return memory_of(self.plan)

    @cached_property
    def peak_bytes(self) -> tuple[int, int, int]:
        """With every value kept, before and after the rewrites, and then with the memory plan."""
        before, after = (MemoryPlan(x, reuse=False) for x in (self.plan.traced, self.plan.graph))
        return before.unplanned_bytes, after.unplanned_bytes, self.memory.peak_bytes

    @property
    def page_count(self) -> int:
        return max(1, -(-len(self.nodes) // PAGE_OPS))

    @cached_property
    def page_of(self) -> dict[int, int]:
        """By node id. A node keeps its id through rewrites, and so stays on its page."""
        return {node.id: place // PAGE_OPS for place, node in enumerate(self.nodes)}

    def on_page(self, graph: Graph, page: int) -> list[GraphNode]:
        return [node for node in graph.nodes if self.page_of.get(node.id) == page]


def parts_of_plan(plan: Plan, result_count: int) -> list[Part]:
    if len({node.phase for node in plan.traced.nodes}) < 2:
        return [Part("Forward", plan, result_count)]
    phases = {"Whole step": None, "Forward": "forward", "Backward": "backward"}
    return [Part(label, plan, result_count, phase) for label, phase in phases.items()]


def parts_of_entry(entry: Entry) -> list[Part]:
    program, count = entry.program, len(entry.graph.outputs)
    backwards = [each.plan for each in list(program.backwards.values())]
    if not backwards:
        return parts_of_plan(program.plan(), count)
    # There is one backward graph for each pattern of gradients given and wanted.
    return [Part("Forward", program.saving_plan, count)] + [
        Part(f"Backward {number}".removesuffix(" 1"), plan, len(plan.traced.outputs))
        for number, plan in enumerate(backwards, 1)
    ]


def op_of(shown: object) -> CachedOp | None:
    """The op behind a cached function or method. A bare graph has none."""
    op = getattr(shown, "op", shown)
    return op if isinstance(op, CachedOp) else None


def entries_of(op: CachedOp) -> list[tuple[tuple[object, ...], Entry]]:
    """Each entry with its signature, in a list that another thread's call cannot change."""
    return [(key, entry) for key, versions in list(op.entries.items()) for entry in versions[::-1]]


def latest_entry(op: CachedOp) -> Entry | None:
    return op.last_entry or next((entry for _key, entry in reversed(entries_of(op))), None)


def why_no_graph(op: CachedOp) -> str:
    reasons = op.cache_info().reasons
    if reasons and reasons[-1].startswith("ran eagerly"):
        return f"{op.name} has no graph: its last call {reasons[-1]}."
    return f"{op.name} has no graph yet. Call it, and it is traced."
