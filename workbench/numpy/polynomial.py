"""`numpy.polynomial`, whose functions accept tracked values while recording.

They are ordinary Python over `np`, so NumPy's own code runs here with `workbench.numpy` for that.
"""

import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy.polynomial as _polynomial

import workbench.numpy


def _rebound(name: str, **imports: Any) -> ModuleType:
    original = getattr(_polynomial, name)
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(original.__name__)
    names = vars(module)
    names.update(vars(original), np=workbench.numpy, **imports)
    for key, each in vars(original).items():
        if type(each) is FunctionType and each.__globals__ is vars(original):
            names[key] = FunctionType(
                each.__code__, names, key, each.__defaults__, each.__closure__
            )
            names[key].__kwdefaults__ = each.__kwdefaults__
            names[key].__module__ = f"{__name__}.{name}"  # where pickle finds it
    return module


polyutils = _rebound("polyutils")
_SERIES = ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")
globals().update({name: _rebound(name, pu=polyutils) for name in _SERIES})
__all__ = _polynomial.__all__


def __getattr__(name: str) -> Any:
    return getattr(_polynomial, name)
