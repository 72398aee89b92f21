"""The only code that a file can name: workbench's ops, pure NumPy functions, and `custom=`."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench import control
from workbench.core.op import OPS, UNLISTED, Op, parameter_names
from workbench.core.protocols import LATE_UFUNCS, at_on_a_copy
from workbench.custom.base import Custom
from workbench.graph.saving.errors import GraphFileError

# Ops that label a tape's nodes and compute nothing.
_MARKERS = frozenset({"variable", "constant", "input", "output"})

# None of them reads a file, changes an argument (but for `out`), or trusts strides or addresses.
_PURE_FUNCTIONS = """
    all amax amin angle any append argmax argmin argpartition argsort argwhere around array_split
    atleast_1d atleast_2d atleast_3d average bincount broadcast_arrays broadcast_to choose clip
    column_stack compress concatenate convolve copy corrcoef correlate count_nonzero cov cross
    cumprod cumsum delete diag diagflat diagonal diff digitize dot dstack ediff1d einsum
    expand_dims extract fix flatnonzero flip fliplr flipud full_like gradient histogram histogram2d
    histogram_bin_edges hstack inner insert interp intersect1d isclose iscomplex isin isneginf
    isposinf isreal kron lexsort linspace max mean median meshgrid min moveaxis nanargmax nanargmin
    nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd
    nansum nanvar nonzero ones_like outer packbits pad partition percentile poly polyfit polyval
    prod ptp quantile ravel ravel_multi_index repeat reshape resize roll roots rot90 round
    searchsorted select setdiff1d setxor1d sort sort_complex split squeeze stack std sum swapaxes
    take take_along_axis tensordot tile trace transpose trapezoid tril trim_zeros triu union1d
    unique unique_all unique_counts unique_inverse unique_values unpackbits unravel_index unwrap
    vander var vdot vstack where zeros_like
    block cumulative_prod cumulative_sum dsplit geomspace hsplit imag logspace polyadd polyder
    polyint polymul polysub real rollaxis unstack vsplit
    linalg.cond linalg.matrix_norm linalg.matrix_power linalg.matrix_rank linalg.norm linalg.pinv
    linalg.qr linalg.svd linalg.vector_norm
"""


@functools.cache
def numpy_functions() -> dict[str, Any]:
    """By their names in a file, such as "argmax", "gcd" and "logical_or.reduce"."""
    table: dict[str, Any] = {
        name: functools.reduce(getattr, name.split("."), np) for name in _PURE_FUNCTIONS.split()
    }
    for name, ufunc in vars(np).items():
        if isinstance(ufunc, np.ufunc) and name == ufunc.__name__:
            table[name], table[f"{name}.at"] = ufunc, functools.partial(at_on_a_copy, ufunc)
            table[f"{name}.at"].__name__ = f"{name}.at"
            for method in ("reduce", "accumulate", "reduceat", "outer"):
                table[f"{name}.{method}"] = getattr(ufunc, method)
    return table


@functools.cache
def _numpy_names() -> dict[Any, str]:
    return {function: name for name, function in numpy_functions().items()}


def numpy_name(function: Any) -> str | None:
    if isinstance(function, functools.partial) and function.func is at_on_a_copy:
        ufunc = numpy_name(function.args[0])
        return ufunc and f"{ufunc}.at"
    return _numpy_names().get(function)


def writes_to_an_argument(function: Any, args: Any, kwargs: dict[Any, Any]) -> bool:
    """Whether a call gives one of NumPy's means of writing, by name or by position."""
    if isinstance(function, np.ufunc):
        names = [*[""] * function.nin, *["out"] * function.nout]
    elif isinstance(getattr(function, "__self__", None), np.ufunc):
        names = [""] * (4 if function.__name__ == "reduceat" else 3) + ["out"]
    else:
        try:
            parameters = inspect.signature(function).parameters.values()
            names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        except ValueError:  # before NumPy 2.4, functions in C such as `dot` have no signature
            names = ["", "", "out"] if function in (np.dot, np.concatenate) else []
    given = dict(zip(names, args, strict=False)) | kwargs
    return given.get("out") is not None or given.get("overwrite_input", False) is not False


def known_op(name: str) -> Op | None:
    if name not in OPS and name not in UNLISTED:
        _declare_every_op()
    helpers = UNLISTED.get(name, []) if name.isidentifier() and name not in _MARKERS else []
    return OPS.get(name) or (helpers[0] if len(helpers) == 1 else None)


@functools.cache
def _declare_every_op() -> None:
    loops = [f"control.{each.name}" for each in pkgutil.iter_modules(control.__path__)]
    for module in ("nn", "numpy", "random", "custom.second_order", *loops):
        importlib.import_module(f"workbench.{module}")
    with contextlib.suppress(ImportError):  # SciPy is optional
        importlib.import_module("scipy.special")
    for declare in LATE_UFUNCS:
        declare()


@functools.lru_cache(maxsize=1024)
def parameter_count(op: Op) -> int | None:
    """How many parameters follow the operands, if it is fixed. One more could be NumPy's `out`."""
    if isinstance(op.forward, np.ufunc):
        return 0
    rule = op.joint or next(filter(None, op.rules), None)
    if rule is None or rule.__code__.co_flags & inspect.CO_VARARGS:
        return None
    return len(parameter_names(rule)) - (4 if op.joint else 2 + len(op.rules))


def custom_table(custom: Iterable[Any]) -> dict[str, Any]:
    """The classes and instances that the user gave, by class name."""
    table: dict[str, Any] = {}
    for each in [custom] if isinstance(custom, type | Custom | str) else custom:
        cls = each if isinstance(each, type) else type(each)
        if not issubclass(cls, Custom):
            raise TypeError(
                f"custom= takes classes or instances of wb.Function and wb.Operator, not {each!r}."
            )
        if table.setdefault(cls.__name__, each) is not each:
            raise GraphFileError(
                f"custom= has two entries named {cls.__name__}. Give one: the file holds the "
                "settings of each call."
            )
    return table
