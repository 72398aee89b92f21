"""The arguments of a recorded call as its label shows them, such as "dim=1" or "[:, 0]"."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.core.trees import leaves
from workbench.inspect.formulas import index_text
from workbench_torch.arguments import Template
from workbench_torch.writes import defaults_of

_LONGEST = 32


def detail_of(function: Callable[..., Any], template: Template) -> str:
    name = getattr(function, "__name__", "")
    if name in ("__getitem__", "__setitem__"):
        return index_text(template.args[1])
    defaults = defaults_of(function)
    parts = [_text(each) for each in template.args if _is_setting(each)]
    parts += [
        f"{key}={_text(each)}"
        for key, each in template.kwargs.items()
        if _is_setting(each) and not key.startswith("_") and each != defaults.get(key)
    ]
    text = ", ".join(parts)
    return text if len(text) <= _LONGEST else ""


def _is_setting(argument: Any) -> bool:
    found = leaves(argument)
    plain = bool | int | float | complex | str | torch.dtype
    return bool(found) and all(isinstance(x, plain) for x in found)


def _text(setting: Any) -> str:
    if isinstance(setting, float):
        return f"{setting:.4g}"
    return str(tuple(setting) if isinstance(setting, tuple) else setting).removeprefix("torch.")
