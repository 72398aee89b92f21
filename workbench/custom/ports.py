"""An `Operator`'s named ports, and the inference of their shapes and dtypes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ShapeError, UnsupportedError
from workbench.custom.checks import described, mismatch, wrong_count

_GROUPS = ("argument", "output", "auxiliary state")


class Port(NamedTuple):
    """The shape and dtype of an argument, output or auxiliary state. None is unknown."""

    shape: tuple[int, ...] | None
    dtype: Any


class PortNames(NamedTuple):
    arguments: list[str]
    outputs: list[str]
    aux: list[str]


def port_names(op: Any) -> PortNames:
    names = PortNames(op.list_arguments(), op.list_outputs(), op.list_auxiliary_states())
    if all(isinstance(group, list | tuple) for group in names) and names.outputs:
        every = [*names.arguments, *names.outputs, *names.aux]
        if all(isinstance(name, str) for name in every) and len(set(every)) == len(every):
            return names
    raise UnsupportedError(
        f"{type(op).__name__}: list_arguments, list_outputs and list_auxiliary_states must return "
        f"lists of distinct names, with at least one output. They returned {tuple(names)}."
    )


def inferred_ports(op: Any, names: PortNames, given: dict[str, Port]) -> dict[str, Port]:
    """Every port, from those that are known. What is inferred must agree with what is given."""
    shapes = {name: port.shape for name, port in given.items()}
    dtypes = {name: port.dtype for name, port in given.items()}
    _infer(op, "infer_shape", "shape", _as_shape, ShapeError, names, shapes)
    _infer(op, "infer_type", "dtype", np.dtype, UnsupportedError, names, dtypes)
    return {name: Port(shapes.get(name), dtypes.get(name)) for group in names for name in group}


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
    answer = getattr(op, method)([known.get(name) for name in names.arguments])
    method = f"{type(op).__name__}.{method}"
    if not (_is_list(answer) and len(answer) in (2, 3) and all(map(_is_list, answer))):
        expected = f"lists of {what}s for (arguments, outputs) or (arguments, outputs, aux)"
        received = repr(answer) if _is_list(answer) else described(answer)
        raise error(mismatch(method, "result", expected, received))
    for role, group, entries in zip(_GROUPS, names, answer, strict=False):
        if len(entries) != len(group):
            raise wrong_count(method, f"{role} {what}s", group, len(entries))
        for name, entry in zip(group, entries, strict=True):
            present = known.get(name)
            if entry is None or entry is present:
                continue
            try:
                entry = parse(entry)
            except (TypeError, ValueError):
                raise error(
                    mismatch(method, f"{role} `{name}`", f"a {what} or None", repr(entry))
                ) from None
            if present is not None and entry != present:
                raise error(
                    mismatch(method, f"{role} `{name}`", f"{what} {entry}", f"{what} {present}")
                    + f" Pass an array of that {what}, or correct {method}."
                )
            known[name] = entry


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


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
