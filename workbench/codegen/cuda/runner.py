"""Running a segment of a graph as CUDA kernels, which are compiled when they are first needed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.codegen.cuda import timing
from workbench.codegen.cuda.executable import Executable
from workbench.codegen.cuda.launches import Declined
from workbench.codegen.cuda.listing import Listing
from workbench.codegen.cuda.placement import OnTheHost, Placement
from workbench.codegen.program import Lowered
from workbench.codegen.runner import MOST_LAYOUTS, SegmentRunner, Timed, strides_of
from workbench.codegen.scalar import Unsupported
from workbench.core import devices
from workbench.core.gpu import GpuArray
from workbench.core.gpu.array import borrowed
from workbench.core.gpu.runtime import run
from workbench.graph.ir import Graph


class Runner(SegmentRunner):
    library = "CuPy"

    def __init__(
        self,
        graph: Graph,
        device: str,
        keeps_memory: bool,
        by_numpy: Callable[[Graph], Callable[..., Any]],
    ) -> None:
        super().__init__(graph, device, keeps_memory, by_numpy)
        self._make_plan = by_numpy
        self._placements: dict[tuple[str, ...], Placement] = {}
        self._executables: dict[tuple[Placement, Any], Executable] = {}
        self._examples: list[Any] = []

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        if self.why_not is not None:
            return self._through_numpy(inputs)
        values = [x if isinstance(x, GpuArray) else _as_array(x) for x in inputs]
        places = tuple([x.device for x in values])  # NumPy's arrays say "cpu"
        values = self._with_paths(values) if self._takes_steps else values
        try:
            if self._fits(values):
                if places not in self._placements:
                    self._placements[places] = Placement(self.graph, places, self._make_plan)
                return self._placements[places].run(values, self._on_gpu)  # type: ignore[no-any-return]
        except Unsupported as lack:
            self.why_not, self.latest, self._preview = str(lack), None, None
            self.library = "NumPy" if type(lack) is OnTheHost else self.library
        except Declined:
            pass
        self.declined += self.why_not is None
        return self._through_numpy(inputs)

    def _on_gpu(self, placement: Placement, values: list[Any]) -> Any:
        return run(placement.device, self._on_current_device, placement, values)

    def _on_current_device(self, placement: Placement, values: list[Any]) -> list[Any]:
        device = placement.device
        values = [x if isinstance(x, GpuArray) else _from_host(x, device) for x in values]
        executable = self._executables.get((placement, _layout_key(values)))
        if executable is None:
            counts = Counter(each for each, _layout in list(self._executables))
            values = [_usable(x, counts[placement] >= MOST_LAYOUTS) for x in values]
            key = placement, _layout_key(values)
            if key not in self._executables:
                by_value = [at for at, x in enumerate(values) if not isinstance(x, GpuArray)]
                layout, graph = tuple(map(strides_of, values)), placement.on_gpu
                self._executables[key] = Executable(
                    graph, layout, by_value, device, self._keeps_memory
                )
            executable = self._executables[key]
        if self.latest is not executable:
            self._examples, self._timings = list(map(timing.example, values)), []
            self.latest = executable
        return executable.run(values)

    # For the view

    def _listing_of(self, lowered: Lowered) -> Listing:
        return Listing(lowered)

    def _measure(self) -> list[Timed]:
        device = self.latest.device
        return run(device, timing.measure, self.latest, self._examples)  # type: ignore[no-any-return]

    def notices(self) -> list[str]:
        if self.latest is None:
            return []
        if self.latest.why_plain:
            return [
                f"Kernels are launched one by one, with no CUDA graph: {self.latest.why_plain}."
            ]
        return ["Kernels replay as CUDA graphs."] * bool(self.latest.graph_count)


def _as_array(value: Any) -> Any:
    """NumPy's scalars and the steps of a loop say their device as arrays do."""
    if devices.on_gpu(value):
        return devices.adopt(value)
    return value if hasattr(value, "device") else np.asarray(value)


def _from_host(value: Any, device: str) -> Any:
    return borrowed(value, device) if np.ndim(value) else np.asarray(value)[()]


def _layout_key(values: list[Any]) -> tuple[Any, ...]:
    return tuple([x.strides if isinstance(x, GpuArray) else None for x in values])


def _usable(value: Any, must_be_dense: bool) -> Any:
    """Kernels count in entries, from the lowest address."""
    if not isinstance(value, GpuArray):
        return value
    is_odd = any(stride < 0 or stride % value.itemsize for stride in value.strides)
    return value.copy(order="C") if is_odd or must_be_dense else value
