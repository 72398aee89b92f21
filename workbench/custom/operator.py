"""`wb.Operator`: an op with named ports, inferred shapes and preallocated buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.op import Value
from workbench.custom.base import Custom
from workbench.custom.buffers import Received, is_array
from workbench.custom.call import Arguments, CustomCall, Present, zeros_for
from workbench.custom.checks import described, mismatch, wrong_count, wrong_layout
from workbench.custom.ports import (
    Port,
    PortNames,
    as_port,
    inferred_ports,
    port_names,
    require_names,
)
from workbench.custom.withheld import Withheld


class OperatorCall(CustomCall):
    kind = "Operator"

    names: PortNames
    ports: dict[str, Port] | None = None
    declared: set[int]  # numbered through out_grad, in_data and out_data
    dependencies: dict[str, Received]  # by port name

    @staticmethod
    def arrange(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        names, owner = port_names(instance), type(instance).__name__
        expected = [*names.arguments, *names.aux]
        if kwargs:
            require_names(instance, list(kwargs), expected[len(args) :])
            args = (*args, *[kwargs[name] for name in expected[len(args) :] if name in kwargs])
        if len(args) != len(expected):
            wanted = f"{len(expected)} ({', '.join(expected)})"
            raise TypeError(mismatch(owner, "number of arrays", wanted, len(args)))
        for name, aux in zip(names.aux, args[len(names.arguments) :], strict=True):
            if not _can_update(aux):
                expectation = "a writable array, for it is updated in place"
                raise UnsupportedError(
                    mismatch(owner, f"auxiliary state `{name}`", expectation, described(aux))
                )
        arrays = [_as_input(owner, *port) for port in zip(expected, args, strict=True)]
        return arrays, {}, len(names.aux)

    def input_names(self) -> list[str]:
        return [*self.names.arguments, *self.names.aux]

    def output_names(self) -> list[str]:
        return list(self.names.outputs)

    def saved_by_name(self) -> dict[str, Any]:
        declared = {name: each.value for name, each in self.dependencies.items()}
        return super().saved_by_name() | declared

    def whereabouts(self, method: str) -> str:
        # NumPy's complaint about a write to a buffer gives two shapes, but not whose they are.
        ports = (self.ports or {}).items()
        listed = ", ".join(f"`{name}` {port.dtype} {port.shape}" for name, port in ports)
        return super().whereabouts(method) + (f"\nIts ports are {listed}." if listed else "")

    def forward(self, own: Any, inputs: list[Value]) -> Sequence[Any]:
        names = self.names = port_names(own)
        given = zip(self.input_names(), inputs, strict=True)
        ports = inferred_ports(own, names, {name: Port(x.shape, x.dtype) for name, x in given})
        self.ports, self.output_count = ports, len(names.outputs)
        self.several = self.output_count > 1
        self.declared = self._declared_by(own)

        count = len(names.arguments)
        out_data = [self._allocate(name, ports[name]) for name in names.outputs]
        aux = [each.copy() for each in inputs[count:]]  # so that an error leaves the user's alone
        self._require_none("forward", own.forward(inputs[:count], out_data, aux), "out_data")

        # Entries of the lists may have been replaced, and not written to.
        for what, group, buffers in (("output", names.outputs, out_data), ("aux", names.aux, aux)):
            if len(buffers) != len(group):
                raise wrong_count(f"{self.name}.forward", f"{what} arrays", group, len(buffers))
            for name, buffer in zip(group, buffers, strict=True):
                self._require_fit(f"{what} `{name}`", ports[name], buffer)
        self.updated_aux = [each.copy() for each in aux]
        return out_data

    def _allocate(self, name: str, port: Port) -> Value:
        if port.shape is None:
            method = f"{self.name}.infer_shape"
            raise ShapeError(mismatch(method, f"output `{name}`", "a shape", None))
        if port.dtype is None or port.dtype.kind not in "biufc":
            method = f"{self.name}.infer_type"
            raise UnsupportedError(
                mismatch(method, f"output `{name}`", "a numeric dtype", port.dtype)
            )
        return zeros_for(self, port)

    def _require_fit(self, label: str, port: Any, buffer: Any) -> None:
        method = f"{self.name}.forward"
        if not (is_array(buffer) or isinstance(buffer, np.generic | Array)):
            raise UnsupportedError(mismatch(method, label, "an array", described(buffer)))
        if buffer.shape != port.shape or buffer.dtype != port.dtype:
            raise wrong_layout(method, label, port, buffer)

    def _require_none(self, method: str, returned: Any, buffers: str) -> None:
        if returned is not None:
            raise UnsupportedError(
                mismatch(f"{self.name}.{method}", "return value", None, described(returned))
                + f" An Operator writes its results, as in `{buffers}[0][...] = result`."
            )

    def _declared_by(self, own: Any) -> set[int]:
        outputs, arguments = self.output_count, len(self.names.arguments)
        ids = list(range(2 * outputs + arguments))
        declared = own.declare_backward_dependency(
            ids[:outputs], ids[outputs:-outputs], ids[-outputs:]
        )
        if not isinstance(declared, list | tuple | set) or not all(x in ids for x in declared):
            method = f"{self.name}.declare_backward_dependency"
            expected = "a list of entries from out_grad, in_data and out_data"
            raise UnsupportedError(mismatch(method, "result", expected, repr(declared)))
        return set(declared)

    def keep_dependencies(self, inputs: list[Received], outputs: list[Received]) -> None:
        names, count = self.names, len(self.names.arguments)
        ports = zip((*names.arguments, *names.outputs), inputs[:count] + outputs, strict=True)
        self.dependencies = {
            name: value
            for number, (name, value) in enumerate(ports, self.output_count)
            if number in self.declared
        }
        self.dependencies.update(zip(names.aux, map(Received, self.updated_aux), strict=True))
        self.kept += self.dependencies.values()

    def backward(self, own: Any, gradients: list[Value], present: Present) -> Sequence[Any]:
        names, kept = self.names, self.dependencies

        def read(argument: str, group: list[str]) -> list[Any]:
            return [
                present(kept[name], (name,)) if name in kept else self._withheld(argument, at, name)
                for at, name in enumerate(group)
            ]

        out_grad = [
            g if at in self.declared else self._withheld("out_grad", at, names.outputs[at])
            for at, g in enumerate(gradients)
        ]
        in_grad = [zeros_for(self, spec) for spec in self.input_specs[: len(names.arguments)]]
        if isinstance(gradients[0], Array):  # writes to them are recorded
            in_grad = list(map(Array.wrap, in_grad))
        in_data, out_data = read("in_data", names.arguments), read("out_data", names.outputs)
        returned = own.backward(out_grad, in_data, out_data, in_grad, read("aux", names.aux))
        self._require_none("backward", returned, "in_grad")
        if len(in_grad) != len(names.arguments):
            raise wrong_count(f"{self.name}.backward", "gradients", names.arguments, len(in_grad))
        return in_grad + [None] * len(names.aux)

    def _withheld(self, argument: str, index: int, name: str) -> Withheld:
        assert self.ports is not None
        way_out = "Return it from declare_backward_dependency"
        if argument == "out_grad":
            way_out += ", or leave need_top_grad at True"
        return Withheld(
            f"{self.name}.backward read {argument}[{index}] (`{name}`), which it did not declare "
            f"as a dependency. {way_out}.",
            self.ports[name],
        )


def _can_update(aux: Any) -> bool:
    if isinstance(aux, Array):
        return not isinstance(aux._value, np.generic)
    return is_array(aux) and (not isinstance(aux, np.ndarray) or aux.flags.writeable)


def _as_input(owner: str, name: str, data: Any) -> Value:
    if isinstance(data, Array) and data.storage != "dense":
        raise UnsupportedError(mismatch(owner, f"argument `{name}`", "a dense array", "a CSR one"))
    try:
        array = as_array(data)
    except (UnsupportedError, ValueError) as error:
        error.add_note(f"It was given to {owner} for `{name}`.")
        raise
    return np.asarray(array) if isinstance(array, np.generic) else array


class Operator(Custom):
    """An op that declares its ports and writes its results into buffers.

        class Scale(wb.Operator):
            def list_arguments(self):
                return ["data", "gain"]

            def infer_shape(self, in_shapes):
                data, _ = in_shapes
                return [data, data[-1:]], [data]

            def forward(self, in_data, out_data, aux):
                out_data[0][...] = in_data[0] * in_data[1]

            def backward(self, out_grad, in_data, out_data, in_grad, aux):
                in_grad[0][...] = out_grad[0] * in_data[1]
                in_grad[1][...] = np.sum(out_grad[0] * in_data[0], axis=0)

    Call an instance with its arguments and then its auxiliary states, by position or by name.
    The buffers start as zeros. `forward` may update `aux` in place.
    """

    _call_type = OperatorCall

    need_top_grad = True  # False for a loss, whose backward ignores the gradient from above

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shapes: list[Any]) -> tuple[list[Any], ...]:
        """The shapes of the arguments, the outputs and, optionally, the auxiliary states.

        None is unknown, and may be filled in. By default outputs are like the first argument.
        """
        return in_shapes, (in_shapes or [None])[:1] * len(self.list_outputs())

    def infer_type(self, in_types: list[Any]) -> tuple[list[Any], ...]:
        """Like `infer_shape`, for dtypes."""
        return Operator.infer_shape(self, in_types)

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """The entries of these lists that `backward` reads. No others are kept."""
        return (out_grad if self.need_top_grad else []) + in_data + out_data

    def infer(self, /, **known: Any) -> dict[str, Port]:
        """The shape and dtype of every port, from arrays or shapes for some of them.

        `Scale().infer(data=x)["gain"].shape` is the shape to give a new variable.
        """
        names = port_names(self)
        require_names(self, list(known), [name for group in names for name in group])
        return inferred_ports(self, names, {name: as_port(each) for name, each in known.items()})
