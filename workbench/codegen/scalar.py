"""One entry of an array, as an expression. NumPy code on a `Scalar` builds a larger one."""

import functools
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from workbench.core.op import OPS, Op
from workbench.core.protocols import LATE_UFUNCS

DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


class Unsupported(Exception):
    """Generated code cannot do this, so NumPy will."""


class Scalar(NDArrayOperatorsMixin):
    """`op` is the C operator or function from a ufunc's scalar form, or one of these:

    "constant" and "load", whose `source` is a number or a `View`; "select", which is C's `?:`;
    "cast", which converts; and "bits", which reads the same bits as another dtype.
    """

    __slots__ = ("dtype", "op", "operands", "source")
    __hash__ = object.__hash__

    def __init__(
        self, op: str, dtype: Any, operands: tuple["Scalar", ...] = (), source: Any = None
    ) -> None:
        self.op, self.dtype, self.operands, self.source = op, np.dtype(dtype), operands, source

    @property
    def number(self) -> Any:
        """Its value if it is a constant, and otherwise None."""
        return self.source if self.op == "constant" else None

    def call(self, function: str, *others: Any) -> "Scalar":
        """A C operator or function whose operands and result all have this dtype."""
        return Scalar(function, self.dtype, (self, *[as_scalar(x, self.dtype) for x in others]))

    def astype(self, dtype: Any) -> "Scalar":
        return as_scalar(self, np.dtype(dtype))

    def view(self, dtype: Any) -> "Scalar":
        return Scalar("bits", dtype, (self,))

    def parts(self) -> list["Scalar"]:
        """Itself and all that it is computed from, operands first."""
        found: dict[Scalar, None] = {}

        def visit(part: Scalar) -> None:
            if part not in found:
                for operand in part.operands:
                    visit(operand)
                found[part] = None

        visit(self)
        return list(found)

    def __array_ufunc__(self, ufunc: Any, _method: str, *inputs: Any, **_options: Any) -> Any:
        return apply(ufunc, *inputs)

    def __array_function__(self, function: Any, _types: Any, args: Any, _kwargs: Any) -> Any:
        return select(*args) if function is np.where else NotImplemented

    def __bool__(self) -> bool:
        raise Unsupported("it branches on a value")


def as_scalar(x: Any, dtype: np.dtype[Any]) -> Scalar:
    if dtype not in DTYPES:
        raise Unsupported(f"it computes in {dtype}")
    if type(x) is Scalar:
        if x.dtype == dtype:
            return x
        if x.op != "constant":
            return Scalar("cast", dtype, (x,))
        x = x.source
    with np.errstate(all="ignore"):
        try:
            return Scalar("constant", dtype, source=np.array(x, dtype)[()])
        except OverflowError:
            raise Unsupported(f"{x} is no {dtype}") from None


def dtype_of(x: Any) -> Any:
    """Python's numbers go by their type, since they yield to the dtypes of arrays."""
    return np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x))


def common_dtype(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*[getattr(x, "dtype", x) for x in operands])


@functools.cache
def _declaration(ufunc: Any) -> Op:
    for declare in LATE_UFUNCS:
        declare()
    found = next((op for op in list(OPS.values()) if op.forward is ufunc and op.scalar), None)
    if found is None:
        raise Unsupported(f"{ufunc.__name__} has no scalar form")
    return found


def apply(ufunc: Any, *inputs: Any) -> Scalar:
    """A ufunc by its scalar form, with NumPy's own choice of dtypes."""
    form: Any = _declaration(ufunc).scalar
    *dtypes, result = ufunc.resolve_dtypes((*map(dtype_of, inputs), None))
    if dtypes[0] != dtypes[-1]:
        raise Unsupported(f"it mixes {dtypes[0]} and {dtypes[-1]}")
    operands = tuple([as_scalar(x, dtypes[0]) for x in inputs])
    numbers = [each.source for each in operands if each.op == "constant"]
    if len(numbers) == len(operands):
        with np.errstate(all="ignore"):
            return as_scalar(ufunc(*numbers), result)
    if callable(form):
        found = form(*operands)
        if found is NotImplemented:
            raise Unsupported(f"{ufunc.__name__} has no scalar form for {result}")
        return as_scalar(found, result)
    if dtypes[0].kind == "b":
        form = {"+": "|", "*": "&"}.get(form, form)
    if numbers and form in ("&", "|") and result.kind == "b":  # masks are often known
        other, known = operands[:: 1 if operands[1].op == "constant" else -1]
        return other if numbers[0] == (form == "&") else known
    if form in ("floor", "ceil", "trunc") and result.kind != "f":
        return operands[0]
    return Scalar(form, result, operands)


def select(condition: Any, x: Any, y: Any) -> Scalar:
    dtype, condition = common_dtype(x, y), as_scalar(condition, np.dtype(bool))
    if condition.op == "constant":
        return as_scalar(x if condition.source else y, dtype)
    return Scalar("select", dtype, (condition, as_scalar(x, dtype), as_scalar(y, dtype)))
