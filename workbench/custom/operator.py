"""`wb.Operator`: an op with named ports, inferred shapes and preallocated buffers."""

from typing import Any

import numpy as np
from numpy import ndarray

from workbench.core import devices
from workbench.core.array import Array
from workbench.core.dispatch import as_array
from workbench.core.errors import ShapeError, UnsupportedError
from workbench.core.node import Shaped
from workbench.core.op import Value
from workbench.core.trees import Path
from workbench.custom.attributes import INPUT, OTHER, OUTPUT, Present, Saved
from workbench.custom.base import Custom
from workbench.custom.buffers import is_array
from workbench.custom.call import Arguments, CustomCall
from workbench.custom.checks import Withheld, described, mismatch, wrong_count, wrong_layout
from workbench.custom.ports import Port, PortNames, as_port, infer_ports, port_names, require_names
from workbench.custom.running import zeros_for

_COLLECTIONS = (list, tuple, set)


class OperatorCall(CustomCall):
    kind = "Operator"

    names: PortNames
    shapes: dict[str, Any]  # by port name, as are `dtypes` and `dependencies`
    dtypes: dict[str, Any]
    dependencies: dict[str, Saved]
    declared: Any  # the numbers of those that backward reads, through out_grad, in_data, out_data
    is_inferred = False

    @staticmethod
    def arrange(instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        names, owner = port_names(instance), type(instance).__name__
        expected = names.arguments + names.aux
        arrays = [*args]
        if kwargs:
            require_names(instance, list(kwargs), expected[len(args) :])
            arrays += map(kwargs.get, filter(kwargs.__contains__, expected[len(args) :]))
        if len(arrays) != len(expected):
            wanted = f"{len(expected)} ({', '.join(expected)})"
            raise TypeError(mismatch(owner, "number of arrays", wanted, len(arrays)))
        for at, each in enumerate(arrays):
            if at >= len(names.arguments) and not _can_update(each):
                port = f"auxiliary state `{expected[at]}`"
                expectation = "a writable array, for it is updated in place"
                raise UnsupportedError(mismatch(owner, port, expectation, described(each)))
            if type(each) is not Array:
                arrays[at] = _as_input(owner, expected[at], each)
        return arrays, {}, len(names.aux)

    def input_names(self) -> list[str]:
        return [*self.names.arguments, *self.names.aux]

    def output_names(self) -> list[str]:
        return list(self.names.outputs)

    def saved_by_path(self) -> dict[Path, Saved]:
        declared: dict[Path, Saved] = {(name,): each for name, each in self.dependencies.items()}
        return super().saved_by_path() | declared

    def whereabouts(self, method: str) -> str:
        if not self.is_inferred:
            return super().whereabouts(method)
        # NumPy's complaint about a write to a buffer gives two shapes, but not whose they are.
        ports = {name: self._port(name) for group in self.names for name in group}
        listed = ", ".join(f"`{name}` {port.dtype} {port.shape}" for name, port in ports.items())
        return f"{super().whereabouts(method)}\nIts ports are {listed}."

    def _port(self, name: str) -> Any:
        port = Shaped()
        port.shape, port.dtype = self.shapes.get(name), self.dtypes.get(name)  # type: ignore[assignment]
        return port

    def forward(self, own: Any, args: list[Any]) -> list[Any]:
        names = self.names = port_names(own)
        shapes, dtypes = self.shapes, self.dtypes = {}, {}
        for at, name in enumerate(names.arguments + names.aux):
            shapes[name], dtypes[name] = args[at].shape, args[at].dtype
        infer_ports(own, names, shapes, dtypes)
        self.is_inferred, self.output_count = True, len(names.outputs)
        self.several = self.output_count > 1
        self._keep_declared(own)

        count, out_data, aux = len(names.arguments), [], []
        for name in names.outputs:
            out_data.append(self._allocate(name))
        for each in args[count:]:
            aux.append(each.copy())  # so that an error leaves the user's alone
        returned = own.forward(args[:count], out_data, aux)
        if returned is not None:
            raise self._returned("forward", returned, "out_data")
        self._require_fit("output", names.outputs, out_data)
        if aux or names.aux:
            self._require_fit("aux", names.aux, aux)
            self.updated_aux = [each.copy() for each in aux]
            for at, name in enumerate(names.aux):
                self.dependencies[name] = self.keep(OTHER, -1, self.updated_aux[at])
        return [*out_data]

    def _allocate(self, name: str) -> Value:
        port = self._port(name)
        if port.shape is None:
            method = f"{self.name}.infer_shape"
            raise ShapeError(mismatch(method, f"output `{name}`", "a shape", None))
        if port.dtype is None or port.dtype.kind not in "biufc":
            method = f"{self.name}.infer_type"
            raise UnsupportedError(
                mismatch(method, f"output `{name}`", "a numeric dtype", port.dtype)
            )
        return devices.plain(zeros_for(self, port))

    def _require_fit(self, what: str, group: tuple[str, ...], buffers: list[Any]) -> None:
        """Entries of the lists may have been replaced, and not written to."""
        if len(buffers) != len(group):
            raise wrong_count(f"{self.name}.forward", f"{what} arrays", group, len(buffers))
        for at, name in enumerate(group):
            each = buffers[at]
            if not (
                type(each) is ndarray or is_array(each) or isinstance(each, np.generic | Array)
            ):
                method, port = f"{self.name}.forward", f"{what} `{name}`"
                raise UnsupportedError(mismatch(method, port, "an array", described(each)))
            if each.shape != self.shapes[name] or each.dtype != self.dtypes[name]:
                raise wrong_layout(
                    f"{self.name}.forward", f"{what} `{name}`", self._port(name), each
                )

    def _returned(self, method: str, returned: Any, buffers: str) -> UnsupportedError:
        return UnsupportedError(
            mismatch(f"{self.name}.{method}", "return value", None, described(returned))
            + f" An Operator writes its results, as in `{buffers}[0][...] = result`."
        )

    def _keep_declared(self, own: Any) -> None:
        names, outputs = self.names, self.output_count
        ids = [*range(2 * outputs + len(names.arguments))]
        declared = own.declare_backward_dependency(
            ids[:outputs], ids[outputs:-outputs], ids[-outputs:]
        )
        if not isinstance(declared, _COLLECTIONS) or not all(map(ids.__contains__, declared)):
            method = f"{self.name}.declare_backward_dependency"
            expected = "a list of entries from out_grad, in_data and out_data"
            raise UnsupportedError(mismatch(method, "result", expected, repr(declared)))
        self.declared, self.dependencies = {*declared}, {}
        for at, name in enumerate(names.arguments):
            if outputs + at in self.declared:
                self.dependencies[name] = self.keep(INPUT, at)
        for at, name in enumerate(names.outputs):
            if len(ids) - outputs + at in self.declared:
                self.dependencies[name] = self.keep(OUTPUT, at)

    def backward(self, own: Any, gradients: list[Value], present: Present) -> list[Any]:
        names, out_grad, in_grad = self.names, [*gradients], []
        for at, name in enumerate(names.outputs):
            if at not in self.declared:
                out_grad[at] = self._withheld("out_grad", at, name)
        for spec in self.input_specs[: len(names.arguments)]:
            zeros = zeros_for(self, spec)
            # Writes to a `wb.Array` are recorded.
            in_grad.append(
                Array.wrap(zeros) if isinstance(gradients[0], Array) else devices.plain(zeros)
            )
        in_data = self._read("in_data", names.arguments, present)
        out_data = self._read("out_data", names.outputs, present)
        aux = self._read("aux", names.aux, present) if names.aux else []
        returned = own.backward(out_grad, in_data, out_data, in_grad, aux)
        if returned is not None:
            raise self._returned("backward", returned, "in_grad")
        if len(in_grad) != len(names.arguments):
            raise wrong_count(f"{self.name}.backward", "gradients", names.arguments, len(in_grad))
        return in_grad + [None] * len(names.aux)

    def _read(self, argument: str, group: tuple[str, ...], present: Present) -> list[Any]:
        values: list[Any] = []
        for name in group:
            saved = self.dependencies.get(name)
            values.append(
                present(saved, (name,)) if saved else self._withheld(argument, len(values), name)
            )
        return values

    def _withheld(self, argument: str, index: int, name: str) -> Withheld:
        way_out = "Return it from declare_backward_dependency"
        if argument == "out_grad":
            way_out += ", or leave need_top_grad at True"
        return Withheld(
            f"{self.name}.backward read {argument}[{index}] (`{name}`), which it did not declare "
            f"as a dependency. {way_out}.",
            self._port(name),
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
        ports = {name: as_port(each) for name, each in known.items()}
        shapes = {name: port.shape for name, port in ports.items()}
        dtypes = {name: port.dtype for name, port in ports.items()}
        infer_ports(self, names, shapes, dtypes)
        return {name: Port(shapes.get(name), dtypes.get(name)) for group in names for name in group}
