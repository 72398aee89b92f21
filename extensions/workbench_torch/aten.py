"""What ATen, the library of kernels behind Torch, declares of its ops."""

from typing import Any

import torch


def tags_of(name: str) -> set[Any]:
    """Those of all the overloads of ATen's op of this name."""
    operator = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    overloads = operator.overloads() if hasattr(operator, "overloads") else ()  # type: ignore[union-attr]
    return {tag for each in overloads for tag in getattr(operator, each).tags}


def is_pointwise(name: str) -> bool:
    tags = tags_of(name[1:] if name in ("rdiv", "rpow") else name)
    return torch.Tag.pointwise in tags and name not in ("max", "min")  # those also reduce
