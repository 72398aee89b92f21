"""A graph as JSON data and a list of arrays."""

import math
from typing import Any

import numpy as np

from workbench.core import devices
from workbench.core.array import Array, raw
from workbench.core.numpy_calls import NumpyCall
from workbench.core.sparse import is_sparse
from workbench.graph.custom_nodes import CustomBackward, CustomForward, CustomSetup
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol
from workbench.graph.saving import table
from workbench.graph.saving.container import DTYPES, dtype_name, require_shape
from workbench.graph.saving.errors import MOST_DEPTH, GraphFileError
from workbench.graph.traced import concrete
from workbench.nn.windows import Window

# As in `dtype=float` and `dtype=np.float32`.
TYPES = {
    **{kind.__name__: kind for kind in (bool, int, float, complex)},
    **{f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()},
}
_TYPE_NAMES = {kind: name for name, kind in TYPES.items()}


class _NotData(GraphFileError):
    pass


def _without_defaults(**fields: Any) -> dict[str, Any]:
    return {key: each for key, each in fields.items() if each not in (None, [], {})}


class Writer:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # by id, with the array to keep that taken
        self._customs: dict[str, tuple[type, dict[str, int]]] = {}

    def graph(self, graph: Graph, depth: int = 0) -> dict[str, Any]:
        numbers: dict[Symbol, int] = {}
        lines: dict[Any, int] = {}

        def numbered(symbols: Any, known: dict[Any, int] = numbers) -> list[int]:
            return [known.setdefault(each, len(known)) for each in symbols]

        inputs, nodes = numbered(graph.inputs), []
        for node in graph.nodes:
            try:
                name = _op_name(node)
                parameters = [self.value(each, depth + 1) for each in node.parameters]
            except GraphFileError as error:
                where = f" at {node.source}" if node.source else ""
                raise GraphFileError(f"{error}\n  in {node.op}{where}") from None
            fields = {"inputs": numbered(node.inputs), "outputs": numbered(node.outputs)}
            more = _without_defaults(
                parameters=parameters,
                operands=node.arity if node.arity < len(node.inputs) else None,
                several=node.several or None,
                backward=node.phase == "backward" or None,
                sources=numbered(node.sources, lines),
            )
            nodes.append({"op": name, **fields, **more})
        outputs = numbered(graph.outputs)
        # A rewrite may have dropped a marked value, and its mark then goes with it.
        marks, mark_grads = (
            {k: numbered([x])[0] for k, x in each.items() if x in numbers or x.is_constant}
            for each in (graph.marks, graph.mark_grads)
        )
        symbols = [self._symbol(each) for each in numbers]
        more = _without_defaults(
            captured=[self.value(each) for each in graph.captured],
            structure=self.value(graph.structure, depth + 1),
            marks=marks,
            mark_grads=mark_grads,
            sources=[[each.file, each.line, each.text, each.span] for each in lines],
        )
        required = {"symbols": symbols, "inputs": inputs, "nodes": nodes, "outputs": outputs}
        return {"name": graph.name, **required, **more}

    def _symbol(self, symbol: Symbol) -> dict[str, Any]:
        name = _without_defaults(name=symbol.name)
        if symbol.is_constant:
            return {"constant": self.value(symbol.constant), **name}
        assumed = _without_defaults(assumed=symbol.assumed and _spec(symbol.assumed))
        return {**_spec(symbol.spec), **name, **assumed}

    def _array(self, array: Any) -> int:
        if id(array) not in self._numbers:
            if array.dtype.name not in DTYPES or isinstance(array, np.ma.MaskedArray):
                kind = f"{type(array).__name__} of dtype {array.dtype}"
                raise _NotData(f"files cannot hold a {kind}. Convert it to a numeric array.")
            self._numbers[id(array)] = len(self.arrays), array
            self.arrays.append(np.asarray(devices.move(array, "cpu")))
        return self._numbers[id(array)][0]

    def value(self, value: Any, depth: int = 0) -> Any:
        """JSON's own types stand for themselves, and any other is an object of one entry."""
        if depth > MOST_DEPTH:
            raise _NotData(f"containers and bodies are nested more than {MOST_DEPTH} deep.")

        def items(values: Any) -> list[Any]:
            return [self.value(each, depth + 1) for each in values]

        value = concrete(value)
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:
            return items(value)
        if kind is complex:
            return {"complex": items([value.real, value.imag])}
        if kind in (slice, range):
            return {kind.__name__: items([value.start, value.stop, value.step])}
        if value is ...:
            return {"ellipsis": None}
        if kind is Slot:
            return {"input": value.position}
        if kind is Graph:
            return {"graph": self.graph(value, depth + 1)}
        if kind is Window:
            return {"window": [list(map(int, pair)) for pair in value]}
        if kind is CustomSetup:
            return {"custom": self._custom(value, depth + 1)}
        if isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            if fields is None:
                return {"tuple": items(value)}
            return {"namedtuple": [kind.__name__, list(fields), items(value)]}
        if isinstance(value, dict):
            return {"dict": [items(pair) for pair in value.items()]}
        if isinstance(value, np.dtype) and value.name in DTYPES:
            return {"dtype": value.name}
        if kind is type and value in _TYPE_NAMES:
            return {"type": _TYPE_NAMES[value]}
        return self._array_value(value)

    def _array_value(self, value: Any) -> dict[str, Any]:
        if is_sparse(value) and not isinstance(value, Array):
            matrix = value.tocsr()
            parts = map(self._array, (matrix.data, matrix.indices, matrix.indptr))
            return {"csr": [*map(int, matrix.shape), *parts]}
        if isinstance(value, Array) and value.storage == "dense":
            return self._array_value(concrete(raw(value)))
        if isinstance(value, np.generic):
            return {"scalar": self._array(value)}
        if isinstance(value, np.ndarray) or devices.on_gpu(value):
            return {"array": self._array(value)}
        raise _NotData(
            f"files hold only arrays and plain data, not a {type(value).__name__}. Pass numbers, "
            "strings, arrays, or tuples, lists and dicts of those."
        )

    def _custom(self, setup: CustomSetup, depth: int) -> dict[str, Any]:
        cls, settings, supplied = type(setup.instance), {}, {}
        if cls._call_type.is_foreign:
            raise GraphFileError(f"it calls PyTorch ({cls.__name__}), whose code no file can hold.")
        for name, setting in vars(setup.instance).items():
            try:
                settings[name] = self.value(setting, depth + 1)
            except _NotData:
                supplied[name] = id(setting)
        known, earlier = self._customs.setdefault(cls.__name__, (cls, supplied))
        if known is not cls:
            raise GraphFileError(f"it uses two classes named {cls.__name__}. Rename one.")
        for name, identity in supplied.items():
            if earlier.setdefault(name, identity) != identity:
                raise GraphFileError(
                    f"two instances of {cls.__name__} differ in `{name}`, which is not plain data, "
                    "so loading could not tell them apart. Make it a string, or use two classes."
                )
        return {
            "settings": settings,
            "supplied": list(supplied),
            "arguments": self.value(list(setup.others), depth + 1),
            "keywords": {key: self.value(x, depth + 1) for key, x in setup.options.items()},
            "arrays": list(setup.positions),
            "aux": setup.aux_count,
            "training": bool(setup.training),
        }


def _spec(spec: Spec) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if spec.dtype is not None:
        fields["dtype"] = dtype_name(spec.dtype)
    if spec.shape is not None:
        fields["shape"] = [None if size is None else int(size) for size in spec.shape]
        itemsize = 1 if spec.dtype is None else spec.dtype.itemsize
        require_shape([size or 0 for size in fields["shape"]], itemsize, "a value")
    return fields | ({"storage": "csr"} if spec.storage == "csr" else {})


def _op_name(node: GraphNode) -> str:
    op = node.primitive
    if isinstance(op, CustomForward):
        return f"custom:{op.name}"
    if isinstance(op, CustomBackward):
        return f"custom_backward:{op.name.removesuffix('.backward')}"
    if isinstance(op, NumpyCall):
        name = table.numpy_name(op.function)
        if name is not None and not table.writes_to_an_argument(op.function, *node.parameters):
            return f"numpy:{name}"
    elif table.known_op(op.name) is op:
        return op.name
    raise GraphFileError(
        f"this call of {op.name} is not among those that a file may name. Wrap it in a "
        "wb.Function, and pass that class to wb.load in custom=."
    )
