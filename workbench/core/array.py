"""`wb.Array`: a handle on a value that is never overwritten, and on that value's history.

Operators and NumPy's methods are attached in `workbench.ops.methods`.
"""

import operator
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core import devices
from workbench.core.conversions import attempt_and_way_out, is_sparse_product
from workbench.core.errors import ConversionError, GraphError, ShapeError
from workbench.core.memory import UNHELD, Log
from workbench.core.modes import active_traces, state
from workbench.core.node import Lost, Node
from workbench.core.op import Op, Value
from workbench.core.shadows import BRANCH, DETACH, EXITS, note_exit
from workbench.core.variables import Variable
from workbench.core.versions import restored


class Storage:
    """What an array needs once it is a variable, has views, or is written to."""

    __slots__ = ("log", "piecewise", "positions", "variable", "version")

    def __init__(self) -> None:
        self.variable: Variable | None = None
        self.version = 0  # counts writes, so that views know when to catch up
        self.piecewise = False  # parts of it are being written, in place where that is safe
        self.positions: Value = None  # its flat indices, through which views find their entries
        self.log: Log = UNHELD  # where the latest write was recorded


class Array:
    """An array whose ops can be recorded. Make one with `wb.array` or `wb.variable`."""

    __slots__ = ("__weakref__", "_node", "_storage", "_value")

    _value: Value
    _node: Node | None  # None for a constant
    _storage: Storage | None

    storage = "dense"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> "Array": ...
        def __setitem__(self, index: Any, value: Any) -> None: ...

    @staticmethod
    def wrap(value: Value, node: Node | None = None) -> "Array":
        """A handle on a raw value, which nobody may write to afterwards."""
        array = Array()
        array._value, array._node, array._storage = value, node, None
        return array

    @property
    def _identity(self) -> Value:
        """The object by which a held tape recognises this value."""
        return self._value

    def _seen(self) -> Value:
        """The raw value for code that computes on it. A running trace sees it being used."""
        if active_traces and state.trace is not None:
            return state.trace.lift(self)
        return self._value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        return devices.device_of(self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator["Array"]:
        return (self[row] for row in range(len(self)))

    def __hash__(self) -> int:
        # Scalars hash by value, as NumPy's do, so that `words[np.argmax(p)]` finds its key.
        return hash(self._leave(EXITS["int"])) if isinstance(self._value, np.generic) else id(self)

    # Gradients

    @property
    def _variable(self) -> Variable | None:
        return self._storage.variable if self._storage else None

    @property
    def grad(self) -> "Array | None":
        """The gradient from the latest backward, as a constant array, or None."""
        if variable := self._variable:
            return variable.current_grad()
        node = self._node
        if type(node) is Lost:
            raise lost_history(node, "It has no gradient")
        grad = restored(getattr(node, "grad", None))
        return None if grad is None else gradient_array(grad, self._value)

    @grad.setter
    def grad(self, grad: Any) -> None:
        variable = self._require_variable("grad")
        if grad is not None:
            value = raw(grad.detach()) if isinstance(grad, Array) else np.copy(devices.adopt(grad))
            if value.shape != self.shape:
                raise ShapeError(f"A gradient of shape {value.shape} does not fit {self.shape}.")
            grad = Array.wrap(devices.move(value.astype(self.dtype, copy=False), self.device))
        variable.set_grad(grad)

    def zero_grad(self) -> None:
        """Set `grad` to None."""
        if variable := self._variable:
            variable.set_grad(None)
        elif self._node is not None:
            self._node.grad = None

    @property
    def grad_req(self) -> str:
        """Whether backward replaces `grad` ("write"), adds to it ("add") or skips it ("null")."""
        return self._variable.grad_req if self._variable else "null"

    @grad_req.setter
    def grad_req(self, grad_req: str) -> None:
        variable = self._require_variable("grad_req")
        variable.note("request")
        variable.request(grad_req)
        if (grad_req == "null") != (self._node is None):
            self._node = variable.leaf(self._value)
            storage_of(self).version += 1

    def _require_variable(self, attribute: str) -> Variable:
        if self._variable is None:
            raise TypeError(f"Only a variable's {attribute} can be set. Make one with wb.variable.")
        return self._variable

    # Explicit exits from the graph

    def _leave(self, way: Op) -> Value:
        if self._node is not None and way.name in ("item", "numpy") and state.exits_forbidden:
            raise ConversionError(state.exits_forbidden)
        if state.recording is not None or state.paused:
            note_exit(way, self)
        return self._seen()

    def numpy(self) -> Value:
        """The present value as a read-only NumPy array. Copy it to change it."""
        return devices.host_view(self._leave(EXITS["numpy"]))

    def item(self, *index: Any) -> Any:
        return self._leave(EXITS["item"]).item(*index)

    def detach(self) -> "Array":
        """A constant with the present value."""
        return Array.wrap(without_history(self._leave(DETACH)))

    # Implicit exits, which must not drop a gradient

    def _exit(self, attempt: str, spelling: str) -> Value:
        recording, node = state.recording, self._node
        if recording is None or node is None or (recording.private and type(node) is Lost):
            return self._leave(EXITS["numpy"])
        if type(node) is Lost:
            raise lost_history(node)
        raise ConversionError(f"{attempt} would drop the gradient of a tracked array. {spelling}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        if is_sparse_product(sys._getframe().f_back):
            return np.empty((), object)  # which tells SciPy to leave the product to `__rmatmul__`
        if self._node is None or state.recording is None:
            value = self._leave(EXITS["numpy"])
        else:
            value = self._exit(*attempt_and_way_out(sys._getframe()))
        return np.asarray(devices.host_view(value), dtype=dtype, copy=copy)

    def _as_number(self) -> Value:
        return self._exit(
            "Converting to a Python number, as float(x), math functions, '%f' and plain[i] = x do,",
            "To keep it, use NumPy's functions (np.sin for math.sin) and make buffers with "
            "wb.array(...) or `from workbench import numpy as np`. For just the number, use "
            "x.item() or an f-string.",
        )

    def __float__(self) -> float:
        return float(self._as_number())

    def __complex__(self) -> complex:
        return complex(self._as_number())

    def tolist(self) -> Any:
        return self._exit("tolist()", "Use list(x) to keep it, or x.numpy().tolist().").tolist()

    def __dlpack__(self, **options: Any) -> Any:
        value = self._exit("Exporting through DLPack", "Export x.detach() instead.")
        # A copy, because some importers write through a read-only capsule.
        is_traced = hasattr(value, "symbol")
        return np.copy(np.asarray(value) if is_traced else value).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value[...].__dlpack_device__()

    def __int__(self) -> int:
        return int(self._leave(EXITS["int"]))

    def __index__(self) -> int:
        if self.ndim:  # NumPy tries every index as an integer first
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._leave(EXITS["int"]))

    def __bool__(self) -> bool:
        return bool(self._leave(BRANCH))

    def __format__(self, specification: str) -> str:
        return format(self._seen(), specification)

    def __str__(self) -> str:
        return str(self._seen())

    def __repr__(self) -> str:
        if hasattr(self._seen(), "symbol"):
            return f"wb.array({self})"
        kind = "variable" if self._variable else "array"
        values = np.array_repr(np.asarray(devices.move(self._value, "cpu")))
        text = f"wb.{kind}{values.removeprefix('array')}".replace(
            "\n", "\n" + " " * (len(kind) - 2)
        )
        return text if self.device == "cpu" else f"{text[:-1]}, device={self.device!r})"


def raw(value: Value) -> Value:
    return value._seen() if isinstance(value, Array) else value


def layout_of(value: Value) -> Value:
    """A raw array with the shape and strides of `value`, whose entries must not be used."""
    value = value._value if isinstance(value, Array) else value
    return getattr(value, "layout", value)


def without_history(value: Value) -> Value:
    """A raw value through which no gradient may pass. A trace has to note that in its graph."""
    return state.trace.detach(value) if active_traces and state.trace is not None else value


def storage_of(array: Array) -> Storage:
    if array._storage is None:
        array._storage = Storage()
    return array._storage


def public_gradient(grad: Value) -> Value:
    """Convert between the engine's gradients and the user's, in either direction.

    The engine passes the conjugate of the direction of steepest ascent. With that, the rule of a
    holomorphic op is the same for complex numbers as for real ones.
    """
    return np.conjugate(grad) if grad.dtype.kind == "c" else grad


def gradient_array(grad: Value, like: Value) -> Array:
    """The engine's gradient for the value `like`, as a handle of its own for the user."""
    if type(grad) is np.ndarray and grad.dtype.kind == "f" and 0 not in grad.strides:
        return Array.wrap(grad)
    grad = public_gradient(grad)
    value = raw(grad)
    if isinstance(value, np.generic):
        value = value if isinstance(like, np.generic) else np.copy(value)
    elif 0 in value.strides:
        value = value.copy()  # a broadcast view
    return Array.wrap(value, grad._node if isinstance(grad, Array) else None)


def lost_history(node: Node, consequence: str = "Its gradient would be lost") -> GraphError:
    return GraphError(
        f"This array comes from {node.describe()}, which was computed from a variable while "
        f"recording was off. {consequence}. Move that line inside `with wb.record():`, or call "
        ".detach() to use the array as a constant. To update a variable, write `W -= ...` and "
        "not `W = W - ...`."
    )


def history_of(array: Array) -> Node:
    """The node of an array that the user wants to differentiate or look into."""
    if not isinstance(array, Array):
        raise TypeError(
            f"Expected a wb.Array computed inside `with wb.record():`, got {type(array).__name__}."
        )
    node = array._node
    if type(node) is Lost:
        raise lost_history(node, "There is no graph to go back through")
    if node is None:
        raise GraphError(
            "This array is a constant: no variable that wants a gradient went into it while "
            "recording. Make the inputs with wb.variable and compute it inside `with wb.record():`"
            ", not under wb.pause() or after .detach()."
        )
    return node
