"""An `Operator`'s named ports, and the inference of their shapes and dtypes."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.custom.checks import described, mismatch, wrong_count

_GROUPS = ("argument", "output", "auxiliary state")
_LISTS = (list, tuple)


class Port(NamedTuple):
    """The shape and dtype of an argument, output or auxiliary state. None is unknown."""

    shape: tuple[int, ...] | None
    dtype: Any


class PortNames(NamedTuple):
    arguments: tuple[str, ...]
    outputs: tuple[str, ...]
    aux: tuple[str, ...]


def port_names(op: Any) -> PortNames:
    arguments, outputs, aux = op.list_arguments(), op.list_outputs(), op.list_auxiliary_states()
    if isinstance(arguments, _LISTS) and isinstance(outputs, _LISTS) and isinstance(aux, _LISTS):
        try:
            return _valid_names(tuple(arguments), tuple(outputs), tuple(aux))
        except TypeError:
            pass
    raise UnsupportedError(
        f"{type(op).__name__}: list_arguments, list_outputs and list_auxiliary_states must return "
        "lists of distinct names, with at least one output. They returned "
        f"{(arguments, outputs, aux)}."
    )


@lru_cache(maxsize=1024)
def _valid_names(*groups: tuple[str, ...]) -> PortNames:
    names, every = PortNames(*groups), sum(groups, ())
    if not names.outputs or len({name for name in every if isinstance(name, str)}) < len(every):
        raise TypeError
    return names


def infer_ports(op: Any, names: PortNames, shapes: dict[str, Any], dtypes: dict[str, Any]) -> None:
    """Add to what is known, by port name. What is inferred must agree with what is given."""
    _infer(op, "infer_shape", "shape", _as_shape, ShapeError, names, shapes)
    _infer(op, "infer_type", "dtype", np.dtype, UnsupportedError, names, dtypes)


def _as_shape(sizes: Any) -> tuple[int, ...]:
    shape = tuple(map(operator.index, sizes))
    if shape and min(shape) < 0:
        raise ValueError("negative size")
    return shape


def _infer(
    op: Any,
    method: str,
    what: str,
    parse: Callable[[Any], Any],
    error: type[Exception],
    names: PortNames,
    known: dict[str, Any],
) -> None:
    """Run one of the user's two inference methods, and add its answers to `known`."""
    answer = getattr(op, method)(list(map(known.get, names.arguments)))
    well_formed = isinstance(answer, _LISTS) and 2 <= len(answer) <= 3
    for entries in answer if well_formed else ():
        well_formed = well_formed and isinstance(entries, _LISTS)
    if not well_formed:
        expected = f"lists of {what}s for (arguments, outputs) or (arguments, outputs, aux)"
        received = repr(answer) if isinstance(answer, _LISTS) else described(answer)
        raise error(mismatch(_label(op, method), "result", expected, received))
    parsed = None  # the latest entry that is known to be well formed
    for number, entries in enumerate(answer):
        group, role = names[number], _GROUPS[number]
        if len(entries) != len(group):
            raise wrong_count(_label(op, method), f"{role} {what}s", group, len(entries))
        for at, entry in enumerate(entries):
            if entry is None:
                continue
            name = group[at]
            present = known.get(name)
            if entry is not present and entry is not parsed:
                try:
                    entry = parse(entry)
                except (TypeError, ValueError):
                    port, expected = f"{role} `{name}`", f"a {what} or None"
                    raise error(mismatch(_label(op, method), port, expected, repr(entry))) from None
            if present is not None and entry != present:
                method = _label(op, method)
                raise error(
                    mismatch(method, f"{role} `{name}`", f"{what} {entry}", f"{what} {present}")
                    + f" Pass an array of that {what}, or correct {method}."
                )
            known[name] = parsed = entry


def _label(op: Any, method: str) -> str:
    return f"{type(op).__name__}.{method}"


def as_port(known: Any) -> Port:
    """A port from an array, a `Port` or a shape."""
    if hasattr(known, "shape"):
        shape, dtype = known.shape, known.dtype
    else:
        shape, dtype = known, None
    return Port(shape and _as_shape(shape), None if dtype is None else np.dtype(dtype))


def require_names(op: Any, given: Sequence[str], allowed: Sequence[str]) -> None:
    for name in given:
        if name not in allowed:
            raise TypeError(
                f"{type(op).__name__} got `{name}` twice, or has no such port. The ports left to "
                f"name are: {', '.join(allowed) or 'none'}. Settings go to the constructor."
            )
