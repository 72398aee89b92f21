"""Cached functions: trace once, check that nothing has changed, and run a plan."""

import functools
from collections.abc import Callable
from typing import Any


def cached(fn: Callable[..., Any] | None = None, **flags: Any) -> Any:
    """Cache a function or method: `@wb.cached`, `@wb.cached(native=False)` or `wb.cached(f)`.

    The flags are `static_alloc`, `inline_limit`, `is_dynamic` and `native`.
    """
    from workbench.cached.op import CachedOp  # on first use, to keep `import workbench` quick

    return functools.partial(CachedOp, **flags) if fn is None else CachedOp(fn, **flags)
