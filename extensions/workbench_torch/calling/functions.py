"""The one path from `wb.torch.NAME(...)` to Torch, and back to `wb.Array`s."""

from collections.abc import Callable, Sequence
from sys import _getframe
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_operand, on_one_device, unrecorded, usable
from workbench.core.errors import ShapeError, TraceError, UnsupportedError
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost
from workbench.core.op import Value
from workbench.core.protocols import store
from workbench.core.shadows import EXITS, note_exit
from workbench.core.trees import leaves, map_leaves
from workbench.core.versions import snapshot
from workbench.custom.base import Custom
from workbench.custom.foreign import note_repeated_draws
from workbench.graph.floats import pinned
from workbench_torch.arguments import Slot, Template, filled, slot
from workbench_torch.aten import is_pointwise
from workbench_torch.calling.calls import BridgedCall, Job, class_named
from workbench_torch.calling.parameters import array_for, parameters_named_by
from workbench_torch.calling.plans import Layout, Plan, UsersPlan
from workbench_torch.tensors import torch_device, torch_dtype

_PLAIN = frozenset({bool, int, float, complex, str})


class _Operands(list[Value]):
    """Takes the arrays out of a call's arguments."""

    has_users_objects = False

    def slot_for(self, leaf: Any) -> Any:
        if type(leaf) in _PLAIN:
            return leaf
        if isinstance(leaf, Array):
            if leaf.storage != "dense":
                raise UnsupportedError("wb.torch takes dense arrays. Convert the CSR matrix first.")
        elif isinstance(leaf, np.ndarray) or devices.on_gpu(leaf) or hasattr(leaf, "symbol"):
            if isinstance(leaf, Tensor):
                return self._setting(leaf)
            leaf = as_operand(leaf)
        else:
            return self._setting(leaf)
        return self.slot_of(leaf)

    def slot_of(self, array: Value) -> Slot:
        count = len(self)
        for at, known in enumerate(self) if 0 < count < 8 else ():
            if known is array:  # Torch may look, as attention does with `query is key`
                return Slot(at)
        self.append(array)
        return slot(count)

    def _setting(self, leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            return leaf.item()
        if isinstance(leaf, np.dtype) or (isinstance(leaf, type) and issubclass(leaf, np.generic)):
            return torch_dtype(leaf)
        self.has_users_objects |= isinstance(leaf, Tensor) or callable(leaf)
        return pinned(leaf)


class BridgedFunction:
    """A Torch function or module that takes and returns `wb.Array`s."""

    def __init__(self, function: Callable[..., Any], name: str, is_users: bool) -> None:
        self._function, self._is_users = function, is_users
        self.__name__, self.__doc__ = name, function.__doc__
        self._is_pointwise = not is_users and is_pointwise(name.rpartition(".")[2])
        self._class = class_named(name, not is_users, self._is_pointwise)
        # These give names. Each call finds its own parameters, in the graph that Torch has made.
        self._parameters = parameters_named_by(function) if is_users else {}

    def __repr__(self) -> str:
        return f"<bridged {self.__name__}>"

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        operands = _Operands()
        taken = []
        for each in args:
            if type(each) is Array:
                taken.append(operands.slot_of(each))
            else:
                taken.append(each if type(each) in _PLAIN else map_leaves(operands.slot_for, each))
        for key, each in self._translated(kwargs).items() if kwargs else ():
            if type(each) not in _PLAIN:
                kwargs[key] = map_leaves(operands.slot_for, each)
        if not (operands or self._is_users):
            kwargs = _for_a_constructor(kwargs, out)
        kind = UsersPlan if self._is_users or operands.has_users_objects else Plan
        plan = kind(self._function, self.__name__, Template(taken, kwargs), len(operands))

        if not active_traces:
            outputs, layout = self._eagerly(plan, operands)
        elif state.trace is not None:
            outputs, layout = self._in_trace(plan, operands)
        else:
            outputs, layout = self._monitored(plan, operands)
        if layout.writes:
            outputs = list(outputs)
            for operand, output in layout.writes:
                outputs[output] = store(operands[operand], outputs[output])
        returned = layout.returned
        result = outputs[returned.index] if type(returned) is Slot else filled(returned, outputs)
        return result if out is None else self._stored(out, result)

    def _class_for(self, plan: Plan) -> type[Custom]:
        if self._is_users or (plan.count == 1 and not plan.is_users):
            return self._class
        # With several operands Torch undoes broadcasting before a mask could be applied.
        return class_named(plan.name, not plan.is_users, False)

    def _translated(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not self._is_users:
            if kwargs.get("dtype") is not None:
                kwargs["dtype"] = torch_dtype(kwargs["dtype"])
            if "device" in kwargs:
                kwargs["device"] = torch_device(kwargs["device"])
            if kwargs.get("requires_grad"):
                raise UnsupportedError(
                    "A wb.Array has no requires_grad. Pass the result to wb.variable instead."
                )
        return kwargs

    def _eagerly(self, plan: Plan, operands: list[Value]) -> tuple[Sequence[Array], Layout]:
        recording = state.recording
        values, nodes, usual = [], [], True
        for each in operands:
            value, node = getattr(each, "_value", each), getattr(each, "_node", None)
            values.append(value)
            nodes.append(node)
            if value is each or type(value) is not np.ndarray or type(node) is Lost:
                usual = False
        parents, device = tuple(nodes), "cpu"
        if not usual:
            if any(isinstance(each, Array) for each in operands):
                values = on_one_device(operands, values)
            device = _device_among(values)
            parents = parents if recording is None else usable(parents, recording)
        elif not operands and not plan.is_users:
            device = _device_asked_of(plan)
        with_graph = recording is not None and (plan.is_users or any(parents))
        if with_graph and not usual:  # backward reads them later, and their owner may write
            values = [x if isinstance(y, Array) else snapshot(x) for x, y in zip(values, operands)]  # noqa: B905

        job = Job(plan, [*map(bool, parents)], {}, device)
        call, frame = BridgedCall(), _getframe(2)
        call.cls, call.site = self._class_for(plan), (frame.f_code, frame.f_lasti)
        call.training = state.training
        call.has_parameters = bool(self._parameters)
        outputs = call.run(job, values, with_graph)
        if not (usual or with_graph):
            outputs = [_unshared(each, operands) for each in outputs]

        if with_graph:
            for tensor in call.other_parameters() if plan.is_users else ():
                parents += (self._add_parameter(call, tensor),)
            if any(parents) and call.has_gradient():
                return call.recorded(outputs, parents), call.layout
        for each in operands if recording is not None or state.paused else ():
            note_exit(EXITS["call"], each)
        lost = None
        if recording is None:
            for tensor, name in self._parameters.items():
                if tensor.requires_grad:
                    parents += (array_for(tensor, name)._node,)
                    break
            lost = unrecorded(parents)
        return [Array.wrap(x, lost if x.dtype.kind in "fc" else None) for x in outputs], call.layout

    def _add_parameter(self, call: BridgedCall, tensor: Tensor) -> Any:
        """Make a parameter that the call turned out to use a further operand. Gives its node."""
        name = self._parameters.get(tensor)
        if name is None:
            self._parameters = parameters_named_by(self._function)
            name = self._parameters.get(tensor, "parameter")
        array = array_for(tensor, name)
        call.add_parameter(tensor, array._value)
        return array._node

    def _monitored(self, plan: Plan, operands: list[Value]) -> tuple[Sequence[Array], Layout]:
        monitor, layouts = state.monitor, []
        if monitor is None or not monitor.is_listening:
            return self._eagerly(plan, operands)

        def run() -> Sequence[Array]:
            outputs, layout = self._eagerly(plan, operands)
            layouts.append(layout)
            return outputs

        # A call with no `wb.Array` in it is not taken for an op, so it gets one that is not dense.
        return monitor.as_one(plan.name, [*operands, _NO_ARRAY], run), layouts[0]

    def _in_trace(self, plan: Plan, operands: list[Value]) -> tuple[Sequence[Array], Layout]:
        """A graph must have all the operands beforehand, and at least one."""
        trace = state.trace
        arrays = [x if isinstance(x, Array) else Array.wrap(trace.lift(x)) for x in operands]
        parameters = {}
        if plan.is_users:
            self._parameters = parameters_named_by(self._function)
            arguments = leaves((plan.template.args, plan.template.kwargs))
            given = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
            for tensor, name in (dict.fromkeys(given, "parameter") | self._parameters).items():
                parameters[len(arrays)] = tensor
                arrays.append(array_for(tensor, name))
        device = _device_among([x._value for x in arrays]) if arrays else _device_asked_of(plan)
        arrays = arrays or [Array.wrap(trace.lift(np.zeros((), bool)))]
        # A loop's state may be a constant in the step that is traced, and not in the next.
        may_change = plan.is_users and trace.parent is not None
        tracked = [
            x._node is not None
            or (may_change and x.dtype.kind in "fc" and not trace.lift(x).is_static)
            for x in arrays
        ]
        instance = object.__new__(self._class_for(plan))
        job = vars(instance)["job"] = Job(plan, tracked, parameters, device)

        before = torch.get_rng_state().numpy().tobytes()
        outputs = trace.call_custom(instance, arrays, {})
        note_repeated_draws(before, torch.get_rng_state().numpy().tobytes())
        assert job.layout is not None
        if not plan.is_users and any(type(x) is not Slot for x in leaves(job.layout.returned)):
            raise TraceError(
                f"{plan.name} turns a traced array into a Python value, and a cached function "
                "would keep the first call's. Use a function that returns a tensor."
            )
        return leaves(outputs), job.layout

    def _stored(self, out: Any, result: Any) -> Any:
        """Autograd refuses `out=`, so the results are computed first and then written."""
        targets, results = leaves(out), leaves(result)
        if len(targets) != len(results):
            raise ValueError(
                f"{self.__name__} has {len(results)} results, but `out` has {len(targets)} arrays."
            )
        for target, each in zip(targets, results, strict=True):
            if isinstance(target, Tensor) or not hasattr(target, "shape"):
                raise TypeError(f"`out` takes wb.Arrays, not a {type(target).__name__}.")
            if target.shape != each.shape:
                raise ShapeError(
                    f"{self.__name__} gave shape {each.shape}, but `out` has {target.shape}."
                )
        stored = list(map(store, targets, results))
        return type(result)(stored) if isinstance(result, tuple | list) else stored[0]


class _NotDense(Array):
    storage = "none"


_NO_ARRAY = _NotDense()


def _for_a_constructor(kwargs: dict[str, Any], out: Any) -> dict[str, Any]:
    if hasattr(out, "dtype") and not isinstance(out, Tensor):
        kwargs.setdefault("dtype", torch_dtype(out.dtype))
    device = out.device if isinstance(out, Array) else devices.default.device
    if device not in (None, "cpu"):
        kwargs.setdefault("device", torch_device(device))
    return kwargs


def _device_asked_of(plan: Plan) -> str:
    device = plan.template.kwargs.get("device")
    if device is None or plan.is_users or (device := torch.device(device)).type != "cuda":
        return "cpu"
    return devices.resolve("gpu" if device.index is None else f"gpu:{device.index}")


def _device_among(values: list[Value]) -> str:
    """A scalar on the host goes with any device."""
    return next((name for name in map(devices.device_of, values) if name != "cpu"), "cpu")


def _unshared(output: Value, operands: list[Value]) -> Value:
    """A view of a plain array would change along with it."""
    plain = [each for each in operands if not isinstance(each, Array)]
    if devices.on_gpu(output):
        may_share = any(map(devices.on_gpu, plain))
    else:
        may_share = any(np.may_share_memory(output, x) for x in plain if type(x) is np.ndarray)
    return output.copy() if may_share else output
