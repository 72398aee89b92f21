"""A graph from JSON data and a list of arrays, none of which is trusted."""

import collections
import functools
from typing import Any

from workbench.core import devices
from workbench.core.errors import GraphError
from workbench.core.numpy_calls import NumpyCall, numpy_call
from workbench.core.op import Op
from workbench.core.sites import Source
from workbench.core.sparse import SparseArray
from workbench.core.trees import leaves
from workbench.graph.custom_nodes import CustomBackward, CustomForward, CustomSetup
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol
from workbench.graph.saving import table
from workbench.graph.saving.container import named_dtype, require_shape
from workbench.graph.saving.errors import (
    MOST_DEPTH,
    GraphFileError,
    entry,
    expect,
    field,
    malformed,
    row,
)
from workbench.graph.saving.writer import TYPES
from workbench.nn.windows import Window

_MOST_FIELDS = 10_000  # of all the named tuple classes in a file, which are slow to make


class Reader:
    def __init__(self, arrays: list[Any], custom: dict[str, Any]) -> None:
        self._arrays, self._custom = arrays, custom
        self._device = devices.default.device or "cpu"
        self._placed: dict[int, Any] = {}
        self._matrices: dict[tuple[int, ...], Any] = {}
        self._tuple_classes: dict[tuple[str, ...], Any] = {}
        self._field_count = 0

    def graph(self, record: Any, depth: int = 0) -> Graph:
        symbols = [self._symbol(each, depth) for each in field(record, "symbols", list)]
        sources = list(map(_source, field(record, "sources", list, [])))
        marks, mark_grads = (
            {k: entry(symbols, x, "a mark") for k, x in field(record, key, dict, {}).items()}
            for key in ("marks", "mark_grads")
        )
        graph = Graph(
            list(_picked(symbols, record, "inputs")),
            [self._node(each, symbols, sources, depth) for each in field(record, "nodes", list)],
            list(_picked(symbols, record, "outputs")),
            field(record, "name", str),
            captured=[self.value(each, depth + 1) for each in field(record, "captured", list, [])],
            structure=self.value(record.get("structure"), depth + 1),
            marks=marks,
            mark_grads=mark_grads,
        )
        _check(graph, is_body=depth > 0)
        return graph

    def _symbol(self, record: Any, depth: int) -> Symbol:
        name = field(record, "name", str, None)
        if "constant" not in record:
            assumed = field(record, "assumed", dict, None)
            return Symbol(_spec(record), name, assumed=None if assumed is None else _spec(assumed))
        constant = self.value(record["constant"], depth + 1)
        if not (type(constant) in (bool, int, float, complex) or _is_array(constant)):
            raise malformed("a constant", "a number or an array", constant)
        return Symbol(Spec.of(constant), name, constant)

    def _node(self, record: Any, symbols: list[Symbol], sources: Any, depth: int) -> GraphNode:
        name, described = field(record, "op", str), field(record, "parameters", list, [])
        op = _op(name)
        if isinstance(op, CustomForward):
            (setup,) = row(described, f"the parameters of {name}", dict)
            parameters: Any = [self._setup(op.name, field(setup, "custom", dict), depth + 1)]
        else:
            parameters = [self.value(each, depth + 1) for each in described]
        inputs = _picked(symbols, record, "inputs")
        node = GraphNode(
            op,
            inputs,
            field(record, "operands", int, len(inputs)),
            tuple(parameters),
            _picked(symbols, record, "outputs"),
            several=field(record, "several", bool, False),
            sources=tuple(
                entry(sources, x, "a source") for x in field(record, "sources", list, [])
            ),
            phase="backward" if field(record, "backward", bool, False) else "forward",
        )
        _check_node(node)
        return node

    def _setup(self, name: str, record: Any, depth: int) -> CustomSetup:
        if name not in self._custom:
            raise GraphFileError(
                f"it uses the custom op {name}, whose code a file does not hold. Pass its class: "
                f"wb.load(path, custom=[{name}])."
            )
        given = self._custom[name]
        cls, own = (given, {}) if isinstance(given, type) else (type(given), vars(given))
        settings, keywords = (
            {key: self.value(each, depth + 1) for key, each in field(record, part, dict).items()}
            for part in ("settings", "keywords")
        )
        for setting in field(record, "supplied", list):
            if expect(setting, str, "the name of a setting") not in own:
                raise GraphFileError(
                    f"the setting `{setting}` of {name} is not plain data, so the file lacks it. "
                    f"Pass an instance that has it: wb.load(path, custom=[{name}(...)])."
                )
        instance: Any = object.__new__(cls)
        instance.__dict__.update(own | settings)
        others = self.value(field(record, "arguments", list), depth + 1)
        positions = field(record, "arrays", list)
        for position in positions:
            entry(others, position, "the position of an array")
        aux_count, training = field(record, "aux", int), field(record, "training", bool)
        return CustomSetup(instance, others, keywords, positions, aux_count, training)

    def value(self, value: Any, depth: int) -> Any:
        if depth > MOST_DEPTH:
            raise GraphFileError(f"containers and bodies are nested more than {MOST_DEPTH} deep.")

        def items(values: Any) -> list[Any]:
            return [self.value(each, depth + 1) for each in expect(values, list, "a container")]

        if type(value) is not dict:
            return items(value) if type(value) is list else value
        try:
            match list(value.items()):
                case [("float", "nan" | "inf" | "-inf" as text)]:
                    return float(text)
                case [("complex", [_, _] as parts)]:
                    return complex(*items(parts))
                case [("slice", [_, _, _] as bounds)]:
                    return slice(*items(bounds))
                case [("range", [int(), int(), int()] as bounds)]:
                    return range(*bounds)
                case [("ellipsis", None)]:
                    return ...
                case [("input", int(position))]:
                    return Slot(position)
                case [("tuple", parts)]:
                    return tuple(items(parts))
                case [("namedtuple", [str(name), list(fields), parts])]:
                    return self._tuple_class(name, *fields)(*items(parts))
                case [("dict", list(pairs))]:
                    return dict(map(items, pairs))
                case [("dtype", name)]:
                    return named_dtype(name)
                case [("type", str(name))] if name in TYPES:
                    return TYPES[name]
                case [("array", number)]:
                    return self._array(number)
                case [("scalar", number)] if entry(self._arrays, number, "an array").ndim == 0:
                    return self._arrays[number][()]
                case [("csr", parts)]:
                    return self._csr(*row(parts, "a CSR matrix", *[int] * 5))
                case [("window", list(pairs))]:
                    return Window(*[tuple(row(each, "a window", int, int)) for each in pairs])
                case [("graph", record)]:
                    return self.graph(record, depth + 1)
        except GraphFileError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise malformed("each value", f"valid ({error})", value) from None
        raise malformed("each value", "of a kind that the format has", value)

    def _array(self, number: Any) -> Any:
        array = entry(self._arrays, number, "an array")
        if number not in self._placed:
            self._placed[number] = devices.move(array, self._device)
        return self._placed[number]

    def _csr(self, rows: int, columns: int, *numbers: int) -> Any:
        key = (rows, columns, *numbers)
        if key not in self._matrices:
            from scipy.sparse import csr_array

            data, indices, starts = (entry(self._arrays, each, "an array") for each in numbers)
            for size in (rows, columns):
                require_shape([size], data.itemsize, "a side of a CSR matrix")
            if indices.dtype.kind != "i" or starts.dtype.kind != "i":
                raise ValueError("indices must be integers")
            matrix = csr_array((data, indices, starts), shape=(rows, columns))
            # SciPy's products follow the indices without looking at them.
            matrix.check_format(full_check=True)
            if (starts[1:] < starts[:-1]).any():
                raise ValueError("rows must start in order")
            self._matrices[key] = SparseArray(matrix, device=self._device)._matrix
        return self._matrices[key]

    def _tuple_class(self, *names: Any) -> Any:
        if names not in self._tuple_classes:
            self._field_count += len(names)
            if self._field_count > _MOST_FIELDS:
                raise GraphFileError(f"its named tuples have over {_MOST_FIELDS:,} fields in all.")
            # It accepts nothing but identifiers.
            self._tuple_classes[names] = collections.namedtuple(names[0], names[1:], rename=True)
        return self._tuple_classes[names]


def _is_array(value: Any) -> bool:
    return not isinstance(value, type) and hasattr(value, "ndim") and hasattr(value, "dtype")


def _picked(symbols: list[Symbol], record: Any, key: str) -> tuple[Symbol, ...]:
    return tuple(entry(symbols, each, f"each of `{key}`") for each in field(record, key, list))


def _spec(record: Any) -> Spec:
    shape, name = field(record, "shape", list, None), field(record, "dtype", str, None)
    if shape is None and name is None:
        return Spec()  # not an array
    dtype = named_dtype(name)
    sizes = [0 if size is None else size for size in expect(shape, list, "`shape`")]
    require_shape(sizes, dtype.itemsize, "a value")
    return Spec(shape, dtype, "csr" if record.get("storage") == "csr" else "dense")


def _source(record: Any) -> Source:
    file, line, text, span = row(record, "a source", str, int, str, object)
    return Source(file, line, text, None if span is None else tuple(row(span, "a span", int, int)))


@functools.lru_cache(maxsize=1024)
def _op(name: str) -> Op:
    family, _, member = name.partition(":")
    if family == "custom":
        return CustomForward(member)
    if family == "custom_backward":
        return CustomBackward(member)
    if family == "numpy" and member in table.numpy_functions():
        return numpy_call(table.numpy_functions()[member])
    op = table.known_op(name)
    if op is None:
        raise GraphFileError(
            f"it uses the op {name[:80]!r}, which this release does not have. Upgrade workbench, "
            "or install SciPy if the op is one of scipy.special."
        )
    return op


def _check_node(node: GraphNode) -> None:
    op, parameters, what = node.primitive, node.parameters, f"a node of {node.op}"
    if not node.outputs or (len(node.outputs) > 1 and not node.several) or node.arity < 0:
        raise malformed(what, "one with its operands and outputs", len(node.outputs))
    slots = [each.position for each in leaves(parameters) if type(each) is Slot]
    if sorted(set(slots)) != list(range(node.arity, len(node.inputs))):
        raise malformed(f"the inputs in the parameters of {what}", "those past its operands", slots)
    if isinstance(op, NumpyCall):
        fits = list(map(type, parameters)) in ([tuple, dict], [list, dict])
        fits = fits and not table.writes_to_an_argument(op.function, *parameters)
    elif isinstance(op, CustomForward):
        (setup,) = parameters
        fits = len(setup.positions) == node.arity >= setup.aux_count >= 0
        fits = fits and len(node.outputs) > setup.aux_count + 1
    elif isinstance(op, CustomBackward):
        fits = list(map(type, parameters)) == [tuple, tuple]
    else:
        fits = table.parameter_count(op) in (None, len(parameters))
    if not fits:
        raise malformed(f"the parameters of {what}", "those that it takes", parameters)


def _check(graph: Graph, is_body: bool) -> None:
    if not is_body:  # it checks the bodies too
        try:
            graph.check()
        except GraphError as error:
            raise GraphFileError(f"it is malformed. {str(error).splitlines()[0]}") from None
    variables = {*graph.inputs, *[symbol for node in graph.nodes for symbol in node.outputs]}
    for symbol in (*variables, *graph.marks.values(), *graph.mark_grads.values()):
        if symbol.is_constant == (symbol in variables):
            raise malformed("each symbol", "either a constant or computed", symbol.name)
    count = len(graph.inputs) - len(graph.captured)
    expected = [symbol.spec for symbol in graph.inputs[count:]]
    found = [Spec.of(each) if _is_array(each) else None for each in graph.captured]
    if count < 0 or found != expected:
        raise malformed("the captured values", "like the last inputs", list(map(str, found)))
    for position in leaves(graph.structure):
        entry(graph.outputs, position, "each leaf of `structure`")
