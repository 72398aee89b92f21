"""A Torch function as an op. Its rule is Torch's own backward, on a repeat of the recorded call.

Torch frees its graph during backward, and optimizers overwrite what the graph had saved. A repeat
from the tape's copies needs neither, so the engine can step through it at any later time.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.core.array import Array, public_gradient, raw
from workbench.core.errors import GraphError
from workbench.core.modes import Scope
from workbench.core.op import Kind, Op, Value
from workbench.core.trees import leaves
from workbench_torch.arguments import Template, in_order
from workbench_torch.chance import Draws, drawing_again
from workbench_torch.recording.details import detail_of
from workbench_torch.tensors import as_tensor, on_host, vjp


class Form(NamedTuple):
    """What a copy on the host does not tell of a tensor."""

    dtype: torch.dtype
    device: torch.device
    layout: torch.layout
    requires_grad: bool


class RecordedCall:
    """All that it takes to make a call again, but for its operands."""

    __slots__ = ("autocast", "draws", "forms", "function", "hooks", "picks", "template")

    def __init__(self, function: Callable[..., Any], template: Template, draws: Draws) -> None:
        self.function, self.template, self.draws = function, template, draws
        self.forms: list[Any] = []  # for each operand a `Form`'s fields, or None for a number
        self.picks: Sequence[int] = (0,)  # the outputs, among the tensors it returned and took
        self.hooks: Sequence[tuple[int, Callable[[Tensor], Any]]] = ()  # that change a gradient
        self.autocast: dict[str, torch.dtype] | None = None
        if torch._C._is_any_autocast_enabled():
            kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
            self.autocast = {kind: torch.get_autocast_dtype(kind) for kind in kinds}

    @classmethod
    def of(cls, function: Callable[..., Any], like: Tensor, tracked: list[bool]) -> "RecordedCall":
        """A call of one of our own functions, on tensors that are `like` another."""
        call = cls(function, in_order(len(tracked)), [])
        call.forms = [(like.dtype, like.device, like.layout, each) for each in tracked]
        return call

    @property
    def detail(self) -> str:
        return detail_of(self.function, self.template)

    def evaluate(self, tensors: list[Any]) -> list[Tensor]:
        # The function gets copies, for it may write to them.
        given = [x.clone() if isinstance(x, Tensor) else x for x in tensors]
        args, kwargs = self.template.filled(given)
        with ExitStack() as stack:
            stack.enter_context(drawing_again(self.draws))
            for kind in ("cpu", "cuda")[: 1 + bool(torch.cuda.default_generators)]:
                dtype = (self.autocast or {}).get(kind)
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, False))
            returned = self.function(*args, **kwargs)
        candidates = [*tensors_in(returned), *given]
        return [candidates[at] for at in self.picks]

    def tensors(self, operands: Sequence[Value]) -> list[Any]:
        return [x if y is None else _restored(x, Form(*y)) for x, y in zip(operands, self.forms)]  # noqa: B905

    def pull(
        self, results: list[Tensor], seeds: list[Any], inputs: list[Tensor], again: bool = False
    ) -> list[Tensor | None]:
        for at, hook in self.hooks:
            if seeds[at] is not None:
                seed = seeds[at].to(results[at].device, results[at].dtype).clone()
                changed = hook(seed)
                seeds[at] = seed if changed is None else changed
        return vjp(results, seeds, inputs, again)


def tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in leaves(tree) if isinstance(each, Tensor)]


def _restored(value: Value, form: Form) -> Tensor:
    tensor = as_tensor(np.asarray(value)).to(form.device, form.dtype)
    if form.layout is not torch.strided:
        tensor = tensor.to_sparse(layout=form.layout)
    return tensor.requires_grad_(form.requires_grad)


def _unrecorded() -> ExitStack:
    stack = ExitStack()
    stack.enter_context(Scope(False))
    stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    return stack


def _forward(operands: Sequence[Value], call: RecordedCall) -> Value:
    with _unrecorded():
        values = [on_host(each).copy() for each in call.evaluate(call.tensors(operands))]
    return values[0] if len(values) == 1 else tuple(values)


def _rule(g: Any, out: Any, operands: Any, wanted: list[bool], call: RecordedCall) -> list[Value]:
    gradients = list(map(g.get, range(len(call.picks)))) if type(g) is dict else [g]
    positions = [at for at, want in enumerate(wanted) if want]
    shares: list[Value] = [None] * len(wanted)
    if any(isinstance(each, Array) for each in gradients):
        found = _tracked_shares(call, gradients, operands, positions)
    else:
        with _unrecorded():
            tensors = call.tensors(operands)
            results = call.evaluate(tensors)
            _require_the_same(call, results, leaves(out))
            seeds = [
                None if x is None else as_tensor(np.array(public_gradient(x))) for x in gradients
            ]
            pulled = call.pull(results, seeds, [tensors[at] for at in positions])
            found = [None if each is None else on_host(each) for each in pulled]
    for at, share in zip(positions, found, strict=True):
        shares[at] = np.zeros_like(raw(operands[at])) if share is None else public_gradient(share)
    return shares


def _require_the_same(call: RecordedCall, results: list[Tensor], recorded: list[Value]) -> None:
    for result, value in zip(results, recorded, strict=True):
        again = on_host(result)
        if not np.array_equal(again, value):  # a kernel may add up in another order
            sizes = np.abs(value[np.isfinite(value)])
            slack = torch.finfo(result.dtype).eps ** 0.5 * (sizes.max(initial=0) + 1e-30)
            if again.shape != value.shape or not np.allclose(again, value, 0, slack, True):
                name = getattr(call.function, "__qualname__", "This op")
                raise GraphError(
                    f"{name} gives another result when it is called again on the same inputs, so "
                    "its backward cannot be stepped through. Each node's .grad is still Torch's."
                )


def _tracked_shares(
    call: RecordedCall, gradients: list[Value], operands: Sequence[Value], positions: list[int]
) -> list[Value]:
    """The backward of a call is a call too, on its operands and gradients."""
    given = [at for at, g in enumerate(gradients) if g is not None]
    count = len(operands)

    def backward(*tensors: Any) -> list[Tensor]:
        seeds = dict(zip(given, tensors[count:], strict=True))
        inputs = [tensors[at] for at in positions]
        results = call.evaluate([*tensors[:count]])
        shares = call.pull(results, list(map(seeds.get, range(len(results)))), inputs, True)
        return [torch.zeros_like(x) if y is None else y for x, y in zip(inputs, shares)]  # noqa: B905

    seeds = [public_gradient(gradients[at]) for at in given]
    derived = RecordedCall(backward, in_order(count + len(seeds)), [])
    derived.picks = range(len(positions))
    dtypes = [as_tensor(np.asarray(raw(seed))).dtype for seed in seeds]
    derived.forms = [*call.forms, *[(x, torch.device("cpu"), torch.strided, True) for x in dtypes]]
    return leaves(BACKWARD([*operands, *seeds], derived))


class TorchOp(Op):
    """`like` is the NumPy op whose formulas hold for it. Diagnosis goes by `numpy_name`."""

    __slots__ = ("like", "numpy_name")

    def __init__(
        self,
        name: str,
        kind: Kind = Kind.OTHER,
        numpy_name: str | None = None,
        like: Op | None = None,
        is_impure: bool = False,
        formulas: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, _forward, joint=_rule, kind=kind, is_impure=is_impure, listed=False)
        self.formulas = formulas  # with {x0} and {x1} for the first two operands
        self.numpy_name, self.like = numpy_name or name, like


BACKWARD = TorchOp("backward")


def _refuse_forward(_operands: Any, why: str) -> Value:
    raise GraphError(why)


def _refuse(_g: Value, _out: Value, _operands: Any, _wanted: Any, why: str) -> Value:
    raise GraphError(why)


class UnseenOp(Op):
    """Stands for Torch code that ran out of the recording's sight, and so cannot be repeated."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, _refuse_forward, joint=_refuse, is_impure=True, listed=False)


class Why(str):
    """The parameter of an `UnseenOp`."""

    detail = "not recorded"
