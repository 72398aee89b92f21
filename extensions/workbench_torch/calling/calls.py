"""One bridged call on raw arrays. It keeps Torch's graph, from which its backward is taken."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from workbench.core.array import Array, public_gradient, raw
from workbench.core.errors import GraphError, TraceError
from workbench.core.modes import Scope, pop, push, state
from workbench.core.node import Node, Shaped, stand_in
from workbench.core.op import Kind, Value
from workbench.custom import recording as custom
from workbench.custom.attributes import Attributes
from workbench.custom.base import Custom
from workbench.custom.call import Arguments
from workbench.custom.foreign import ForeignCall
from workbench_torch.arguments import filled
from workbench_torch.calling.guard import is_borrowed, move_to_own_memory
from workbench_torch.calling.parameters import (
    SavedAsTheyWere,
    graph_behind,
    is_for_a_held_tape,
    modules_named_by,
)
from workbench_torch.calling.plans import DerivativePlan, Layout, Plan
from workbench_torch.chance import Draws, drawing_again, draws_ahead
from workbench_torch.tensors import as_raw, as_tensor, on_cupys_stream, vjp

_LEAF_NODE = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]


@dataclass(slots=True)
class Job:
    """All that a call is given besides its arrays."""

    plan: Plan
    tracked: Sequence[bool]  # for each operand, whether Torch is to follow it
    parameters: dict[int, Tensor] = field(default_factory=dict)  # the operands that Torch owns
    device: str = "cpu"
    draws: Draws | None = None  # set if the call repeats an earlier one
    layout: Layout | None = None  # set by the first call of a graph's node


class BridgedCall(ForeignCall):
    kind = "Function"
    others: list[Any] = []  # noqa: RUF012  (never changed)
    options: dict[str, Any] = {}  # noqa: RUF012

    job: Job
    values: list[Value]
    inputs: list[Tensor]  # where Torch's graph begins, one for each value
    results: list[Tensor]
    layout: Layout
    draws: Draws
    has_parameters = False  # known before the call, which may be the first to find them

    @staticmethod
    def arrange(_instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return args, kwargs, 0

    def arguments_with(self, inputs: Sequence[Value]) -> list[Any]:
        return list(inputs)

    @cached_property
    def input_specs(self) -> list[Shaped]:  # type: ignore[override]
        return list(map(stand_in, self.values))

    @property
    def attributes(self) -> Attributes:  # type: ignore[override]
        attributes = Attributes()
        attributes.before, attributes.settings, attributes.saved = {"job": self.job}, {}, {}
        return attributes

    def in_full(self) -> "BridgedCall":
        self.others, self.positions = [None] * len(self.values), range(len(self.values))
        return self

    def instance_to_repeat(self) -> Any:
        return self.instance_with({"job": self._repetition(self.job.tracked)})

    def _repetition(self, tracked: Sequence[bool]) -> Job:
        job = self.job
        return Job(job.plan, tracked, job.parameters, job.device, self.draws, self.layout)

    def forward(self, own: Any, args: list[Any]) -> list[Value]:
        """How a graph or a replay makes the call: its operands and outputs are settled."""
        job: Job = own.job
        outputs = self.run(job, args, True)
        layout = job.layout = job.layout or self.layout
        if repr(layout) != repr(self.layout):
            raise TraceError(
                f"{job.plan.name} returned {self.layout.returned!r} and wrote to "
                f"{len(self.layout.writes)} arguments, which differs from its first call. In a "
                "graph only its tensors may change, so return numbers as tensors."
            )
        if job.plan.is_users and self.other_parameters():
            raise TraceError(
                f"{job.plan.name} uses a parameter that the graph does not know, which would get "
                "no gradient. Wrap an nn.Module that holds all the parameters, and after "
                "replacing one, call .free() on the cached function."
            )
        return outputs

    def run(self, job: Job, values: list[Value], with_graph: bool) -> list[Value]:
        self.job, self.values, self.device = job, values, job.device
        has_parameters = self.has_parameters or bool(job.parameters)
        is_kept = has_parameters and with_graph and is_for_a_held_tape()
        if job.device == "cpu" and job.draws is None and not is_kept:
            return self._run(with_graph, job.plan.evaluate)
        with ExitStack() as stack:
            stack.enter_context(on_cupys_stream(job.device))
            if job.draws is not None:
                stack.enter_context(_as_it_was(job, values))
            if has_parameters:
                stack.enter_context(saved := SavedAsTheyWere())
            outputs = self._run(with_graph, job.plan.evaluate)
            self.nbytes = sum(saved.sizes) if has_parameters else 0
        return outputs

    def _run(
        self, with_graph: bool, evaluate: Callable[..., Any], earlier: Sequence[Tensor] = ()
    ) -> list[Value]:
        job, was_enabled = self.job, torch.is_grad_enabled()
        push(None, False, state.training)  # which also keeps a recording of Torch code out
        try:
            torch._C._set_grad_enabled(with_graph)
            inputs = self.inputs = [*earlier]
            for at in range(len(earlier), len(self.values)):
                tensor = job.parameters.get(at)
                if tensor is None:
                    tensor = as_tensor(self.values[at])
                    if with_graph and job.tracked[at]:
                        tensor.requires_grad = True
                inputs.append(tensor)
            if with_graph:
                if torch.is_inference_mode_enabled():
                    raise GraphError(
                        f"{job.plan.name} can have no gradient under torch.inference_mode(). "
                        "Leave that block, or use wb.pause()."
                    )
                self.draws = job.draws or draws_ahead(job.plan.generator)
            self.results, self.layout = evaluate(inputs)
            outputs = []
            for result in self.results:
                value = as_raw(result, f"A result of {job.plan.name}")
                outputs.append(value if value.ndim else value[()])
        finally:
            torch._C._set_grad_enabled(was_enabled)
            pop()
        self.output_specs = outputs  # type: ignore[assignment, unused-ignore]
        self.output_count, self.several = len(outputs), len(outputs) != 1
        return outputs

    def has_gradient(self) -> bool:
        """False for results such as those of `argmax` and `zeros_like`."""
        for result in self.results:  # noqa: SIM110  (`any` is measurably slower)
            if result.requires_grad:
                return True
        return False

    def add_parameter(self, tensor: Tensor, value: Value) -> None:
        self.job.parameters[len(self.values)] = tensor
        self.job.tracked = [*self.job.tracked, True]
        self.values.append(value)
        self.inputs.append(tensor)

    def other_parameters(self) -> list[Tensor]:
        """The leaves of Torch's graph that are not among the inputs."""
        found, known = [], set(map(id, self.inputs))
        for node in graph_behind(self.results):
            if type(node) is _LEAF_NODE and id(leaf := node.variable) not in known:
                found.append(leaf)
        return found

    def _following(self, wanted: Sequence[bool]) -> "BridgedCall":
        """Itself, unless a graph asks for a gradient that its trace had no sign of."""
        tracked = self.job.tracked
        if all(tracked[at] or not want for at, want in enumerate(wanted)):
            return self
        again = BridgedCall()
        again.cls, again.site = self.cls, self.site
        both = [bool(want or had) for want, had in zip(wanted, tracked, strict=True)]
        again.run(self._repetition(both), self.values, True)
        return again

    def pull(self, gradients: Sequence[Value], wanted: Sequence[bool] | None) -> list[Value]:
        wanted = wanted or self.job.tracked
        call = self._following(wanted)
        with Scope(False), on_cupys_stream(call.job.device):
            try:
                return call._pull(gradients, wanted)
            except Exception as error:
                error.add_note(self.whereabouts("backward"))
                raise

    def _protect_operands(self) -> None:
        """The backward of a custom `Function` may reuse the memory of what it saved, unwatched."""
        if not self.cls._is_harmless and any(
            isinstance(node, BackwardCFunction) for node in graph_behind(self.results)
        ):
            for tensor in filter(is_borrowed, self.inputs):
                move_to_own_memory(tensor)

    def _pull(self, gradients: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
        if type(self.job.plan) is DerivativePlan and any(
            node.name() == "torch::autograd::Error" for node in graph_behind(self.results)
        ):
            raise GraphError(f"{self.name} cannot be differentiated: it is @once_differentiable.")
        # A backward that the user wrote may work in place on the gradient that it is given.
        is_safe = self.cls._is_harmless
        self._protect_operands()
        seeds = [
            None if g is None else as_tensor(public_gradient(g if is_safe else g.copy()))
            for g in gradients
        ]
        positions = [at for at, want in enumerate(wanted) if want]
        found = vjp(self.results, seeds, [self.inputs[at] for at in positions])
        shares: list[Value] = [None] * len(wanted)
        for at, share in zip(positions, found, strict=True):
            if share is not None:
                value = as_raw(share if is_safe else share.clone(), "A gradient")
                shares[at] = public_gradient(value)
        return shares

    def pull_tracked(
        self, gradients: Sequence[Value], wanted: Sequence[bool], parents: Sequence[Node | None]
    ) -> list[Value]:
        """Backward is one more bridged call, whose graph goes on from this one's."""
        first = self._following([each is not None for each in parents])
        given = [at for at, g in enumerate(gradients) if g is not None]
        seeds = [public_gradient(gradients[at]) for at in given]
        positions = [at for at, want in enumerate(wanted) if want]
        first._protect_operands()
        job = first.job
        plan = DerivativePlan(job.plan, len(self.values), given, positions)

        call = BridgedCall()
        call.cls, call.site = class_named(plan.name, self.cls._is_harmless), self.site
        call.job = Job(plan, [*job.tracked, *[True] * len(seeds)], job.parameters, job.device)
        call.values, call.training = [*self.values, *map(raw, seeds)], state.training
        with on_cupys_stream(job.device):
            outputs = call._run(True, lambda x: plan.from_results(first.results, x), first.inputs)
        call.draws = first.draws
        histories = (*parents, *[getattr(seed, "_node", None) for seed in seeds])
        found = filled(call.layout.returned, call.recorded(outputs, histories))
        shares: list[Value] = [None] * len(wanted)
        for at, share in zip(positions, found, strict=True):
            shares[at] = None if share is None else public_gradient(share)
        return shares

    def recorded(self, outputs: list[Value], parents: tuple[Node | None, ...]) -> Sequence[Array]:
        assert state.recording is not None
        if not outputs:
            return ()
        arrays = custom.record(state.recording, self, self.values, outputs, parents)
        return arrays if self.several else (arrays,)


@contextmanager
def _as_it_was(job: Job, values: list[Value]) -> Iterator[None]:
    """For a repeated call: the same draws, the given parameters, and no trace left in buffers."""
    assert job.draws is not None
    buffers = [x for module in modules_named_by(job.plan.function) for x in module.buffers()]
    with torch._C.DisableTorchFunction():
        swaps = [(each, each.data, each.detach().clone()) for each in buffers]
        swaps += [(x, x.data, as_tensor(values[at].copy())) for at, x in job.parameters.items()]
    try:
        for tensor, _own, stand_in_data in swaps:
            tensor.data = stand_in_data
        with drawing_again(job.draws):
            yield
    finally:
        for tensor, own, _stand_in_data in reversed(swaps):
            tensor.data = own


@lru_cache(maxsize=4096)
def class_named(name: str, is_harmless: bool, is_elementwise: bool = False) -> type[Custom]:
    """Tapes and graphs name a custom op after its class."""
    settings = {"_call_type": BridgedCall, "_is_harmless": is_harmless, "__module__": __name__}
    cls: type[Custom] = type(name, (Custom,), settings)
    for op in cls._ops.values() if is_elementwise else ():
        op.kind, op.carries_mask = Kind.ELEMENTWISE, True  # so that `np.where` hides its NaNs
    return cls
