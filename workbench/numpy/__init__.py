"""NumPy, for programs that fill buffers and build arrays from tracked values.

    from workbench import numpy as np

Outside a recording every call is NumPy's own. While recording, constructors return `wb.Array`s,
and lists may hold tracked values.
"""

import importlib
from typing import Any

import numpy as _numpy

from workbench.numpy import _adapters, _builders, _constructors, _scalars, fft, linalg, random  # noqa: F401

# Submodules are left to `__getattr__`, since NumPy loads most of them on first use.
globals().update(_adapters.mirror(_numpy, __name__, _constructors.REPLACEMENTS))
globals().update(_builders.REPLACEMENTS)
# Outside a recording these classes are NumPy's very own.
_WHILE_RECORDING = {"ndarray": _constructors.AnyArray, **_scalars.TYPES}
for _name in _WHILE_RECORDING:
    del globals()[_name]
__all__ = _numpy.__all__


def __getattr__(name: str) -> Any:
    if name in _WHILE_RECORDING and _adapters.wrapping():
        return _WHILE_RECORDING[name]
    if name == "polynomial":
        return importlib.import_module(f"{__name__}.polynomial")
    return getattr(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)
