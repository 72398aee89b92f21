"""Running a graph quickly: as one generated, straight-line Python function of NumPy calls.

The source holds only generated names and numbers. Every op, constant and parameter reaches it
through its namespace, so no text of the user's is ever compiled.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable
from types import TracebackType
from typing import Any, cast

import numpy as np

from workbench.cached.buffers import MemoryPlan, is_native
from workbench.core.errors import ShapeChanged
from workbench.core.gpu import GpuArray
from workbench.core.indexing import GETITEM, IN_PLACE
from workbench.core.op import OPS, Kind, Value
from workbench.graph.ir import Graph, GraphNode, Slot, Spec, Symbol
from workbench.graph.rewriting import optimize
from workbench.graph.rules import exact_text

# On scalars, operators are ten times faster than ufuncs.
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_ARRAYS = (np.ndarray, GpuArray)
_FILE = "<cached plan>"


class Plan:
    """`run(*inputs)` returns a tuple of raw outputs, and may be called from several threads.

    No output is a planned buffer, but one may be an input or a constant, or a view of one.
    """

    run: Callable[..., tuple[Value, ...]]

    def __init__(
        self, graph: Graph, static_alloc: bool, device: str = "cpu", native: bool = False
    ) -> None:
        self.traced, self.device = graph, device
        self.graph, self.rewrites = optimize(graph)
        # What runs: the same, or with stretches of it each replaced by one call of machine code.
        on_host = device == "cpu" and not any(node.op == "to" for node in graph.nodes)
        self.steps = self.graph
        if native and on_host:
            self.steps = _with_machine_code(self.graph, static_alloc)
        elif native and device != "cpu":
            self.steps = _with_kernels(self.graph, static_alloc, device)
        # A GPU's graph may have parts elsewhere, and CuPy's pool reuses memory anyway.
        self.memory = MemoryPlan(self.steps, reuse=static_alloc and on_host)
        writer = _Writer(self.steps, self.memory, device)
        self.source = writer.source()
        self.lines = writer.lines  # the node that each line of the source runs, counted from 1
        exec(compile(self.source, _FILE, "exec"), writer.namespace)
        self.run = writer.namespace.pop("run")  # which leaves no cycle to keep the buffers alive

        self.runners: list[Any] = [x.primitive.forward for x in self.steps.nodes if is_native(x)]

        # Whether each output may have its memory in common with an input, constant or output.
        owners = list(map(self.memory.owners_of, self.graph.outputs))
        users = Counter(owner for each in owners for owner in each)
        self.shared_outputs = [
            any(users[owner] > 1 or owner not in self.memory.owners for owner in each)
            for each in owners
        ]


def _with_machine_code(graph: Graph, static_alloc: bool) -> Graph:
    from workbench.codegen.cpu.runner import Runner
    from workbench.codegen.segments import with_segments

    is_quiet = _is_quiet(graph)
    return with_segments(graph, lambda part: Runner(part, static_alloc, is_quiet, _by_numpy))


def _with_kernels(graph: Graph, static_alloc: bool, device: str) -> Graph:
    from workbench.codegen.cuda.runner import Runner
    from workbench.codegen.segments import with_segments

    by_cupy = functools.partial(_by_numpy, device=device)
    return with_segments(graph, lambda part: Runner(part, device, static_alloc, by_cupy))


def _is_quiet(graph: Graph) -> bool:
    """As in the engine, a gradient that is not finite is an answer and no cause for alarm."""
    return any(node.phase == "backward" for node in graph.nodes)


def _by_numpy(segment: Graph, device: str = "cpu") -> Callable[..., list[Value]]:
    """What stands in for machine code. Like that, it returns only new arrays."""
    plan = Plan(segment, static_alloc=False, device=device)

    def run(*inputs: Value) -> list[Value]:
        pairs = zip(plan.run(*inputs), plan.shared_outputs, strict=True)
        return [x.copy("K") if shared and type(x) in _ARRAYS else x for x, shared in pairs]

    return run


class _Writer:
    def __init__(self, graph: Graph, memory: MemoryPlan, device: str) -> None:
        self._graph, self._memory, self._on_host = graph, memory, device == "cpu"
        self._names: dict[Symbol, str] = {}
        self._shared: dict[Any, str] = {}
        self._count = itertools.count()
        lines: dict[int, GraphNode] = {}
        buffers = memory.buffers
        can_warn = not all(is_native(node) or node.primitive.view for node in graph.nodes)
        self.lines = lines
        self.namespace: dict[str, Any] = {
            "idle": [],  # sets of buffers that no call is using
            "allocate": lambda: [np.empty(cast(Any, x.shape), x.dtype) for x in buffers],
            "check": _check,
            "blame": lambda error: _blame(error, lines),
            "quiet": np.errstate(all="ignore") if can_warn and _is_quiet(graph) else lambda x: x,
        }

    def _global(self, value: Any, key: Any = None) -> str:
        key = id(value) if key is None else key
        if key not in self._shared:
            self._shared[key] = f"k{len(self._shared)}"
            self.namespace[self._shared[key]] = value
        return self._shared[key]

    def _name(self, symbol: Symbol) -> str:
        if symbol.is_constant:
            return self._global(symbol.constant)
        if symbol not in self._names:
            self._names[symbol] = f"v{next(self._count)}"
        return self._names[symbol]

    def source(self) -> str:
        graph, memory = self._graph, self._memory
        buffers = "".join(f"b{number}, " for number in range(len(memory.buffers)))
        lines = ["@quiet", f"def run({', '.join(map(self._name, graph.inputs))}):"]
        if buffers:
            lines += [
                "    try: buffers = idle.pop()",
                "    except IndexError: buffers = allocate()",
            ]
            lines.append(f"    {buffers}= buffers")
        lines += ["    try:", "        pass"]
        for position, node in enumerate(graph.nodes):
            self.lines[len(lines) + 1] = node
            lines.append(f"        {'; '.join(self._statements(position, node))}")
        lines += ["    except Exception as error:", "        blame(error)", "        raise"]
        if buffers:
            lines.append("    idle.append(buffers)")
        lines.append(f"    return ({''.join(f'{self._name(x)}, ' for x in graph.outputs)})")
        return "\n".join(lines)

    def _statements(self, position: int, node: GraphNode) -> list[str]:
        memory, op = self._memory, node.primitive
        results = ", ".join(map(self._name, node.outputs)) + "," * node.several
        if op in IN_PLACE and memory.can_overwrite(node.inputs[0], position, node):
            buffer, value = map(self._name, node.inputs[:2])
            index = self._parameter(node.parameters[0], node)
            write = f"{self._global(IN_PLACE[op])}({buffer}, {index}, {value})"
            statements = [write, f"{results} = {buffer}"]
        else:
            statements = [f"{results or '_'} = {self._call(node)}"]
        for symbol in node.outputs:
            expected = symbol.assumed or symbol.spec
            if expected.is_known and (symbol.assumed or _may_surprise(node)):
                arguments = [self._name(symbol), self._global(expected), self._global(node)]
                statements.append(f"check({', '.join(arguments)})")
        finished = [
            self._names[symbol]
            for symbol in dict.fromkeys(node.inputs + node.outputs)
            if memory.last_read[symbol] == position
            and symbol in memory.owners
            and symbol not in memory.buffer_of
            and symbol.spec.shape != ()
        ]
        return statements + [f"del {', '.join(finished)}"] * bool(finished)

    def _call(self, node: GraphNode) -> str:
        op, spec = node.primitive, node.outputs[0].spec if node.outputs else Spec()
        operands = [self._name(symbol) for symbol in node.inputs[: node.arity]]
        parameters = [self._parameter(each, node) for each in node.parameters]
        buffer = self._memory.buffer_of.get(node.outputs[0]) if node.outputs else None
        out = [] if buffer is None else [f"b{buffer}"]
        function: Any = op.forward
        if op is OPS.get(op.name) and op.name in _OPERATORS and spec.dtype.kind == "f":
            if spec.shape == ():
                return f" {_OPERATORS[op.name]} ".join(operands)
            operands = [self._typed(symbol, spec.dtype) for symbol in node.inputs]
        elif op is GETITEM:
            return f"{operands[0]}[{parameters[0]}]"
        elif op is OPS["transpose"]:
            return f"{operands[0]}.transpose({parameters[0]})"
        elif op is OPS["matmul"]:
            small = all(x.spec.is_known and len(x.spec.shape or ()) < 3 for x in node.inputs)
            if small and node.inputs[0].spec.nbytes < 1 << 15:
                return f"{operands[0]}.dot({', '.join(operands[1:] + out)})"
            function = np.matmul
        if op.joint:
            operands = [f"[{', '.join(operands)}]"]
        out = [f"out={each}" for each in out] if op.name in ("maximum", "minimum") else out
        return f"{self._global(function)}({', '.join(operands + parameters + out)})"

    def _typed(self, symbol: Symbol, dtype: Any) -> str:
        """A constant number as a 0-d array, which NumPy then need not convert at every call."""
        if not (self._on_host and isinstance(symbol.constant, (int, float, np.floating))):
            return self._name(symbol)
        with np.errstate(over="ignore"):
            return self._global(
                np.array(symbol.constant, dtype), (exact_text(symbol.constant), dtype)
            )

    def _parameter(self, value: Any, node: GraphNode) -> str:
        if len(node.inputs) == node.arity:
            return self._global(value)
        if type(value) is Slot:
            return self._name(node.inputs[value.position])
        if type(value) is dict:
            pairs = (f"{self._global(k)}: {self._parameter(x, node)}" for k, x in value.items())
            return f"{{{', '.join(pairs)}}}"
        if type(value) in (tuple, list):
            items = "".join(f"{self._parameter(each, node)}, " for each in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        return self._global(value)


def _may_surprise(node: GraphNode) -> bool:
    """Whether the data could change the spec of its result, as it can `eig`'s or a custom op's."""
    return node.primitive.kind is Kind.OTHER and not (node.op == "matmul" or is_native(node))


def _check(value: Value, expected: Spec, node: GraphNode) -> None:
    if value.shape != expected.shape or value.dtype != expected.dtype:
        raise ShapeChanged(expected, Spec.of(value), node)


def _blame(error: Exception, lines: dict[int, GraphNode]) -> None:
    """Name the user's line, for the traceback shows only the plan's."""
    traceback: TracebackType | None = error.__traceback__
    node = lines.get(traceback.tb_lineno) if traceback else None
    if node is not None and node.source is not None:
        error.add_note(f"In a cached call, in {node.op} at {node.source}")
