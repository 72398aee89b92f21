"""Which of its arguments a Torch function writes to, told before it runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from workbench.core.operator_names import ARITHMETIC
from workbench.core.trees import leaves

_WRITING_METHODS = {"__setitem__", "__idiv__", *(f"__i{name}__" for name in ARITHMETIC)}
# Torch updates these without declaring it, or even counting it in the tensor's version.
_STATISTICS = ("running_mean", "running_var")


class _Signature(NamedTuple):
    names: list[str]
    defaults: dict[str, Any]
    written: list[str]  # whatever the other arguments are


def _parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    is_python = inspect.isfunction(inspect.unwrap(function))
    return inspect.signature(function).parameters if is_python else {}


def _declared(function: Callable[..., Any], name: str) -> list[_Signature]:
    """A function written in Python has one signature, and one of ATen a schema per overload."""
    if parameters := _parameters_of(function):
        return [_Signature(list(parameters), defaults_of(function), [])]
    operator = getattr(function, "_qualified_op_name", None) or f"aten::{name}"
    own = getattr(function, "_schema", None)
    return [
        _Signature(
            [each.name for each in schema.arguments],
            {},
            [each.name for each in schema.arguments if each.is_write and not each.is_out],
        )
        for schema in ([own] if own else torch._C._jit_get_schemas_for_operator(operator))
        # TorchScript's methods of lists, such as `sort`, share names with those of tensors.
        if torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
    ]


@lru_cache(maxsize=4096)
def _habits(function: Callable[..., Any]) -> tuple[bool, list[_Signature]]:
    """Whether it writes to its first argument, and the signatures that may write to others."""
    name = getattr(function, "__name__", "")
    in_place = (
        (name.endswith("_") and not name.endswith("__") and name != "requires_grad_")
        or name in _WRITING_METHODS
        or getattr(function, "__module__", None) == "torch.nn.init"
    )
    telling = {"inplace", "max_norm", *_STATISTICS}
    signatures = _declared(function, name)
    return in_place, [each for each in signatures if each.written or telling & {*each.names}]


def may_write(function: Callable[..., Any]) -> bool:
    """Other than to `out`."""
    return any(_habits(function))


def written_by(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> list[Any]:
    """The leaves of the arguments that the call will write to."""
    in_place, signatures = _habits(function)
    if not (in_place or signatures or "out" in kwargs):
        return []
    first = args[0] if args else next(iter(kwargs.values()), None)
    written = [kwargs.get("out"), first if in_place else None]
    for names, defaults, always in signatures:
        given = defaults | dict(zip(names, args, strict=False)) | kwargs
        written += map(given.get, always)
        if given.get("inplace"):
            written.append(first)
        if given.get("max_norm") is not None:
            written.append(given.get("weight"))
        if given.get("training", given.get("use_input_stats", True)):
            written += map(given.get, _STATISTICS)
    return leaves(written)


@lru_cache(maxsize=4096)
def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Those of a function that is written in Python."""
    parameters = _parameters_of(function).items()
    return {key: each.default for key, each in parameters if each.default is not each.empty}
