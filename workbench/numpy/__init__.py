"""NumPy, for programs that fill buffers and build arrays from tracked values.

    from workbench import numpy as np

Outside a recording every call is NumPy's own. While recording, constructors return `wb.Array`s,
and lists may hold tracked values.
"""

from typing import Any

import numpy as _numpy

from workbench.numpy import _adapters, _constructors, fft, linalg, random  # noqa: F401

# Submodules are left to `__getattr__`, since NumPy loads most of them on first use.
globals().update(_adapters.mirror(_numpy, __name__, _constructors.REPLACEMENTS))
del globals()["ndarray"]
__all__ = _numpy.__all__


def __getattr__(name: str) -> Any:
    if name == "ndarray" and _adapters.wrapping():
        return _constructors.AnyArray
    return getattr(_numpy, name)


def __dir__() -> list[str]:
    return dir(_numpy)
