"""A debugger for gradients: write plain NumPy, record it, and look inside.

import numpy as np, workbench as wb

x = wb.variable(2.0)
with wb.record() as tape:
    y = np.sin(x) * x
y.backward()
x.grad, tape
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from workbench import ops  # noqa: F401  (declares NumPy's functions for wb.Array)
from workbench.cached import cached
from workbench.core.array import Array
from workbench.core.backward import backward, gradients
from workbench.core.creation import array, mark, variable, variables
from workbench.core.devices import device
from workbench.core.errors import (
    ConversionError,
    DeviceError,
    DeviceMemoryError,
    GraphError,
    ShapeError,
    TraceError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.core.interrupts import restore_modes_after_interrupted_cells
from workbench.core.memory import set_memory_limit
from workbench.core.modes import is_recording, is_training, pause, predict_mode, train_mode
from workbench.core.tape import Tape, jupyter, record
from workbench.transforms import grad, hessian, hvp, jacobian, jvp, trace, value_and_grad, vjp

if TYPE_CHECKING:
    from pathlib import Path

    from workbench import nn, numpy, optim, random
    from workbench.cached.op import CachedOp, NotCachedWarning
    from workbench.checking import GradcheckError, gradcheck
    from workbench.control import LoopState, cond, foreach, while_loop
    from workbench.custom.function import Function
    from workbench.custom.operator import Operator
    from workbench.graph.ir import Graph, Spec
    from workbench.graph.saving import load
    from workbench.graph.saving.errors import GraphFileError
    from workbench.inspect.comparison import compare
    from workbench.inspect.diagnosis import diagnose
    from workbench.inspect.dot import to_dot
    from workbench.inspect.monitoring import Monitor, monitor
    from workbench.inspect.stepper import Stepper
    from workbench.inspect.svg import to_svg

# Loaded on first use, to keep `import workbench` quick.
_LAZY_NAMES = {
    "CachedOp": "cached.op",
    "Function": "custom.function",
    "GradcheckError": "checking",
    "Graph": "graph.ir",
    "GraphFileError": "graph.saving.errors",
    "LoopState": "control",
    "Monitor": "inspect.monitoring",
    "NotCachedWarning": "cached.op",
    "Operator": "custom.operator",
    "Spec": "graph.ir",
    "Stepper": "inspect.stepper",
    "compare": "inspect.comparison",
    "cond": "control",
    "diagnose": "inspect.diagnosis",
    "foreach": "control",
    "gradcheck": "checking",
    "load": "graph.saving",
    "monitor": "inspect.monitoring",
    "to_dot": "inspect.dot",
    "to_svg": "inspect.svg",
    "while_loop": "control",
}
_LAZY_MODULES = ("nn", "numpy", "optim", "random")

__all__ = [
    "Array",
    "CachedOp",
    "ConversionError",
    "DeviceError",
    "DeviceMemoryError",
    "Function",
    "GradcheckError",
    "Graph",
    "GraphError",
    "GraphFileError",
    "LoopState",
    "Monitor",
    "NotCachedWarning",
    "Operator",
    "ShapeError",
    "Spec",
    "Stepper",
    "Tape",
    "TraceError",
    "UnsupportedError",
    "WorkbenchError",
    "array",
    "backward",
    "cached",
    "compare",
    "cond",
    "device",
    "diagnose",
    "foreach",
    "grad",
    "gradcheck",
    "gradients",
    "hessian",
    "hvp",
    "is_recording",
    "is_training",
    "jacobian",
    "jvp",
    "load",
    "mark",
    "monitor",
    "nn",
    "numpy",
    "optim",
    "pause",
    "predict_mode",
    "random",
    "record",
    "save_html",
    "set_memory_limit",
    "show",
    "to_dot",
    "to_svg",
    "trace",
    "train_mode",
    "value_and_grad",
    "variable",
    "variables",
    "vjp",
    "while_loop",
]


restore_modes_after_interrupted_cells()


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"workbench.{name}")
    if name == "torch":  # not in `__all__`, so that a star import loads no Torch
        bridge = globals()["torch"] = importlib.import_module("workbench_torch").namespace
        return bridge
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"workbench.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def show(obj: Any, dock: bool = False) -> Any:
    """The widget for a tape, array, loop, stepper, cached op, graph, monitor or comparison.

    `dock` puts it in a side panel of JupyterLab.
    """
    return jupyter().show(obj, dock)


def save_html(obj: Any, path: str | os.PathLike[str]) -> "Path":
    """Write the view of anything that `show` takes as one page that needs no kernel or network."""
    written: Path = jupyter().save_html(obj, path)
    return written


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench` adds `%%record` and `%record on` / `%record off`."""
    jupyter().load_ipython_extension(shell)
