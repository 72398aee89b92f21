"""Loops and branches that can be traced: `foreach`, `while_loop` and `cond`.

Outside a cached function they are ordinary Python (`eager`). Inside one each body is traced once
(`traced`), and the whole loop or branch becomes one node of the graph.
"""

import importlib
from collections.abc import Callable
from typing import Any

from workbench.control import eager
from workbench.core.modes import current_trace

Body = Callable[..., Any]


def _forms() -> Any:
    return importlib.import_module("workbench.control.traced") if current_trace() else eager


def foreach(body: Body, data: Any, init_states: Any) -> tuple[Any, Any]:
    """Run `body(x, states) -> (output, states)` on each row of `data`.

    Returns the stacked outputs and the last states. Each part may be nested tuples, lists and
    dicts, and `output` may be None.
    """
    return _forms().foreach(body, data, init_states)  # type: ignore[no-any-return]


def while_loop(
    cond: Body, func: Body, loop_vars: Any, max_iterations: int | None = None
) -> tuple[Any, Any]:
    """Run `func(*vars) -> (output, vars)` while `cond(*vars)` holds.

    Returns the outputs, with one row for each step taken, and the last variables.
    """
    return _forms().while_loop(cond, func, loop_vars, max_iterations)  # type: ignore[no-any-return]


def cond(pred: Any, then_func: Body, else_func: Body) -> Any:
    """Return `then_func()` if `pred` holds, and `else_func()` if not."""
    return _forms().cond(pred, then_func, else_func)


def __getattr__(name: str) -> Any:
    if name != "LoopState":  # it needs the whole cache, which eager loops do without
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("workbench.control.loop_state").LoopState
