"""A graph compiled for inputs of one layout on one GPU, and how a call runs on it."""

import weakref
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cuda import compiler
from workbench.codegen.cuda.launches import Action, Declined, Walk, require_no_failure
from workbench.codegen.cuda.listing import Listing
from workbench.codegen.cuda.ranges import Bounds, Prover, Range
from workbench.codegen.cuda.replay import Replay, agree
from workbench.codegen.cuda.streams import Streams
from workbench.codegen.cuda.workspace import Workspace
from workbench.codegen.program import lower
from workbench.codegen.runner import Layout
from workbench.codegen.views import Buffer, View
from workbench.core.gpu import GpuArray, GpuScalar
from workbench.core.gpu.runtime import modules
from workbench.graph.ir import Graph

MOST_RECORDED = 50_000  # launches
_MOST_PATHS = 8  # through branches, that each have a replay


class Executable:
    """Its device must be current. Inputs are `GpuArray`s, or NumPy's scalars if `by_value`."""

    def __init__(
        self, graph: Graph, layout: Layout, by_value: Collection[int], device: str, is_static: bool
    ) -> None:
        self.device, self._keeps_memory = device, is_static
        self.lowered = lowered = lower(graph, layout, device)
        self.listing = listing = Listing(lowered, by_value)
        self._kernels = compiler.load(listing.source, listing.kernels)
        self._constants = {x: modules.cupy.array(np.ravel(x.constant)) for x in listing.constants}
        if self._constants:  # other streams will read them too
            modules.cupy.cuda.get_current_stream().synchronize()

        paths = {node.outputs[-1] for node in graph.nodes if node.bodies}
        self._paths_in = [at for at, symbol in enumerate(graph.inputs) if symbol.steps_of]
        self._paths_out = {at for at, symbol in enumerate(graph.outputs) if symbol in paths}
        self._prover = Prover(listing)
        self.graph_count = 0
        self.why_plain = None if is_static else "static_alloc is off or the graph is dynamic"
        self._streams = Streams((self._kernels, self._constants))
        weakref.finalize(self, self._streams.wait).atexit = False

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """New arrays. It raises `Declined` if CuPy must take over."""
        idle, bounds = self._streams.idle_here(), self._prover.bounds_for(inputs)
        try:
            space = idle.pop()
        except IndexError:
            space = self.new_workspace()
        try:
            return self._run_in(space, inputs, bounds)
        finally:
            space.given = {}
            if self._keeps_memory:
                idle.append(space)

    def new_workspace(self) -> Workspace:
        return Workspace(self.listing, self._kernels, self._constants)

    def begin(self, space: Workspace, inputs: Sequence[Any]) -> list[Any]:
        """Hand a call's arrays to the workspace. Returns the buffers of its outputs."""
        outputs = [modules.cupy.empty(x.buffer.size, x.dtype) for x in self.lowered.outputs]
        space.begin([*[x._array if isinstance(x, GpuArray) else x for x in inputs], *outputs])
        return outputs

    def paths_among(self, inputs: Sequence[Any]) -> dict[Buffer, int]:
        return {self.lowered.inputs[at].buffer: int(inputs[at]) for at in self._paths_in}

    def _run_in(self, space: Workspace, inputs: Sequence[Any], bounds: Bounds) -> list[Any]:
        outputs, paths = self.begin(space, inputs), self.paths_among(inputs)
        key, actions = tuple(paths.values()), None
        replay = space.replays.get(key)
        walk = Walk(space, paths if replay is None else replay.known, bounds.may_fail)
        if replay is None:
            actions = self._launch(space, walk)
        else:
            replay.run(space)
        if bounds.may_fail:
            require_no_failure(space)
        pairs = enumerate(zip(outputs, bounds.of_outputs, strict=True))
        results = [self._result(at, space, walk, *pair) for at, pair in pairs]
        if actions is not None and len(space.replays) < _MOST_PATHS:
            space.replays[key] = self._checked(Replay(actions, walk.known), space, inputs, outputs)
        return results

    def _launch(self, space: Workspace, walk: Walk) -> list[Action] | None:
        """Launch one by one. Returns what was done, if every such call will do the same."""
        actions: list[Action] = []
        for action in walk:
            action.run(space)
            if len(actions) <= MOST_RECORDED:
                actions.append(action)
        if not self._keeps_memory:
            return None
        if walk.has_waited or self.listing.grows:
            self.why_plain = "the data decides which kernels run"
        elif len(actions) > MOST_RECORDED:
            self.why_plain = f"a call has more than {MOST_RECORDED:,} of them"
        else:
            return actions
        return None

    def _checked(
        self, plain: Replay, space: Workspace, inputs: Sequence[Any], expected: list[Any]
    ) -> Replay:
        """CUDA graphs, if they can be captured and give what the plain launches just gave."""
        if self.why_plain is not None:
            return plain
        try:
            captured = plain.captured(space)
            space.memory.fill(0xA5)  # nothing that the plain launches left may help
            found = self.begin(space, inputs)
            for each in found:
                each.view(np.uint8).fill(0xA5)
            captured.run(space)
            is_exact = not self.listing.has_atomics
            is_same = all(
                agree(GpuArray(ours, self.device), GpuArray(theirs, self.device), is_exact)
                for ours, theirs in zip(found, expected, strict=True)
            )
        except Declined:
            is_same = False
        except (RuntimeError, MemoryError) as error:  # all of CUDA's errors are among these
            self.why_plain = f"capturing them failed ({error})"
            return plain
        if not is_same:
            self.why_plain = "their first replay disagreed with plain launches"
            return plain
        self.graph_count = captured.graph_count
        return captured

    def _result(
        self, at: int, space: Workspace, walk: Walk, entries: Any, extent: Range | None
    ) -> Any:
        view = self.lowered.outputs[at]
        if at in self._paths_out:
            return np.int64(walk.read(view))
        if (stack := self.lowered.growing.get(at)) is not None:
            shape = (walk.read(view), *stack.shape[1:])
            rows = space.entries_of(stack.buffer)[: shape[0] * (stack.buffer.size // 2)]
            return GpuArray(rows.copy().reshape(shape), self.device)
        result = (GpuArray if view.shape else GpuScalar)(_shaped(entries, view), self.device)
        result.extent = extent
        return result


def _shaped(entries: Any, view: View) -> Any:
    order = view.order
    array = entries.reshape(tuple([view.shape[axis] for axis in order]))
    return array if order == sorted(order) else array.transpose(tuple(np.argsort(order).tolist()))
