"""`gradcheck`: the check of a whole function, and the search for the op at fault."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.checking.differences import Comparison, Index, in_double, precision_of
from workbench.checking.one_op import RecordedCall, check_node, dense_kind, floats_in
from workbench.core import devices, trees
from workbench.core.array import Array, raw
from workbench.core.dispatch import OUTPUT
from workbench.core.errors import WorkbenchError
from workbench.core.linearize import Linearized
from workbench.core.modes import Scope
from workbench.core.node import Node
from workbench.core.op import OPS, Value
from workbench.core.recording import Recording
from workbench.core.sites import LibraryCall, Source
from workbench.core.sparse import is_sparse
from workbench.core.tape import Tape
from workbench.transforms import vjp

# A function from a list of float arrays to a list of float arrays.
Flat = Callable[[list[Value]], list[Value]]

MAX_ENTRIES = 100_000  # each one costs two calls of the function


class GradcheckError(AssertionError, WorkbenchError):
    """Backward disagrees with finite differences."""

    __init__ = WorkbenchError.__init__  # AssertionError's own would leave out the user's line


def gradcheck(f: Callable[..., Any], *args: Any, order: int = 1) -> bool:
    """Compare the derivatives of `f` at `args`, up to `order`, with finite differences.

    Float and complex arguments are checked, in double precision; integers too if there are no
    others. Returns True, or raises a `GradcheckError` that names the op at fault.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a whole number from 1 up, not {order!r}.")
    function, inputs, names = _flattened(f, args)
    for level in range(1, order + 1):
        first = _Run(function, inputs)
        comparison = first.comparison(level)
        again = first.comparison(level).outputs
        if not all(map(_same, comparison.outputs, again)):
            raise GradcheckError(
                "The function gave different results for the same arguments, so finite "
                "differences mean nothing. Seed its random draws inside it, or call gradcheck "
                "under wb.predict_mode() to turn dropout off."
            )
        worst = comparison.report(range(len(comparison.inputs))).worst
        if worst is not None and not worst.passed:
            found = _disagreement(comparison, worst.position, worst.worst, names, level)
            raise GradcheckError(f"{found}\n{_blame(first.nodes, level)}")
    return True


class _Run:
    """One call of a function, recorded on a held tape so that every node keeps its inputs."""

    def __init__(self, function: Flat, inputs: list[Value]) -> None:
        self._function, self._inputs = function, inputs
        self._tape = Tape()
        with Scope(Recording(self._tape._log, private=True)):
            self._call = Linearized(function, [inputs], {}, 0, has_aux=False, nested=False)
        if not self._call.outputs:
            raise TypeError("gradcheck needs a function with at least one float or complex result.")
        self.nodes = [node for part in self._tape._log.all_segments() for node in part.nodes]

    def comparison(self, order: int) -> Comparison:
        """A higher order is the first order of the backward pass, head gradients included."""
        precision = precision_of([node.dtype for node in self.nodes])
        comparison = Comparison(self._evaluate, self._pull, self._inputs, precision, precision)
        if order == 1:
            return comparison
        count, device = len(self._inputs), devices.device_of(self._inputs[0])

        def backward_pass(inputs: list[Value]) -> list[Value]:
            return list(vjp(self._function, inputs[:count])[1](inputs[count:])[0])

        heads = [devices.move(head, device) for head in comparison.heads]
        return _Run(backward_pass, [*self._inputs, *heads]).comparison(order - 1)

    def _evaluate(self, inputs: list[Value]) -> list[Value]:
        with Scope(False):  # so that the call records privately, and not on the user's tape
            return Linearized(self._function, [inputs], {}, 0, has_aux=False).outputs

    def _pull(self, heads: list[Value]) -> list[Value]:
        with Scope(False):
            return self._call.pull(dict(enumerate(heads)))


def _flattened(f: Callable[..., Any], args: Any) -> tuple[Flat, list[Value], list[str]]:
    """`f` as a function of the leaves to check, with their values and names."""
    leaves = trees.leaves(args)
    kinds = "fc" if any(dense_kind(leaf) in "fc" for leaf in leaves) else "iu"
    checked = [at for at, leaf in enumerate(leaves) if dense_kind(leaf) in kinds]
    inputs = [_double_copy(leaves[at]) for at in checked]
    if not inputs:
        raise TypeError("gradcheck needs a numeric argument to check, as in gradcheck(f, x).")
    if (count := sum(each.size for each in inputs)) > MAX_ENTRIES:
        raise ValueError(
            f"gradcheck calls the function twice for each entry, and takes up to {MAX_ENTRIES:,}. "
            f"These arguments have {count:,}. Check a smaller case."
        )
    code = getattr(f, "__code__", None)
    parameters = list(code.co_varnames[inspect.ismethod(f) : code.co_argcount]) if code else []
    parameters += [f"arg{position}" for position in range(len(parameters), len(args))]
    names = trees.leaves(
        trees.map_with_path(lambda path, _: trees.path_name((parameters[path[0]], *path[1:])), args)
    )

    def function(values: list[Value]) -> list[Value]:
        given = dict(zip(checked, values, strict=True))
        fresh = [given[at] if at in given else _own(leaf) for at, leaf in enumerate(leaves)]
        return floats_in(f(*trees.rebuild(args, fresh)))

    return function, inputs, [names[at] for at in checked]


def _double_copy(leaf: Any) -> Value:
    value = devices.adopt(raw(leaf))
    double = in_double(value if devices.on_gpu(value) else np.asarray(value))
    return double[()] if np.isscalar(value) else double


def _own(leaf: Any) -> Any:
    """An unchecked argument that the function may write to."""
    return copy.copy(leaf) if isinstance(leaf, Array | np.ndarray) and not is_sparse(leaf) else leaf


def _same(first: Value, second: Value) -> bool:
    return bool(np.allclose(first, second, rtol=1e-6, atol=1e-12, equal_nan=True))


def _disagreement(
    comparison: Comparison, at: int, entry: Index, names: list[str], order: int
) -> str:
    mismatch = comparison.locate(at, entry)
    if order == 1:
        result = "result" + f"[{mismatch.output}]" * (len(comparison.outputs) > 1)
    else:
        result = "gradient" + f" of {names[mismatch.output]}" * (mismatch.output < len(names))
    name = names[at] if at < len(names) else "the head gradient"
    text = (
        f"Backward disagrees with finite differences at order {order}. The worst element is "
        f"∂ {result}{_subscript(mismatch.entry)} / ∂ {name}{_subscript(entry)}: backward gives "
        f"{mismatch.analytic:.8g} and finite differences give {mismatch.numeric:.8g}."
    )
    if mismatch.kink or not np.isfinite(mismatch.numeric):
        text += " The function has a kink, jump or singularity there. Check at another point."
    return text


def _subscript(entry: Index) -> str:
    return str(list(entry)) if entry else ""


def _blame(nodes: list[Node], order: int) -> str:
    """Look for a node whose own rule is wrong, among users' ops first."""
    checkable = [node for node in nodes if node.parents and node.holder and node.op is not OUTPUT]
    for node in sorted(checkable, key=lambda node: OPS.get(node.op.name) is node.op):
        if order == 1:
            report = check_node(node)
        else:
            call = RecordedCall(node)
            comparison = _Run(call, call.inputs).comparison(order)
            report = comparison.report(range(len(comparison.inputs)), max_entries=32)
        if (worst := report.worst) and not worst.passed:
            name = node.op.name
            if isinstance(node.call, LibraryCall) and node.call.name != name:
                name += f" (inside {node.call.name})"
            return (
                f"The op at fault is {name}, at {Source.at(*node.site)}\nChecked alone, it gives "
                f"{worst.analytic[worst.worst]:.8g} for input {worst.position}"
                f"{_subscript(worst.worst)}, where finite differences give "
                f"{worst.numeric[worst.worst]:.8g}."
            )
    return (
        "Each recorded op is right on its own, so a value probably leaves the graph on the way: "
        "look for .detach(), .numpy(), .item() or wb.pause()."
    )
