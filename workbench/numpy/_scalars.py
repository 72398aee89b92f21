"""NumPy's number types while recording, so that `np.float32(x)` converts a tracked value."""

from typing import Any

import numpy as np

from workbench.core.dispatch import as_array, contains_array
from workbench.numpy._adapters import computed


class _PassesForItsBase(type):
    """NumPy takes a subclass of a number type for that type's dtype. This does the rest."""

    def __call__(cls, *args: Any) -> Any:
        if len(args) == 1 and contains_array(args[0]):
            return as_array(args[0]).astype(cls.__mro__[1], copy=False)
        return computed(cls.__mro__[1](*args), args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__mro__[1])

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__mro__[1])

    def __eq__(cls, other: object) -> bool:
        return bool(other == cls.__mro__[1])

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


_NAMES = "float16 float32 float64 half single double complex64 complex128 csingle cdouble"
_NAMES += " int8 int16 int32 int64 int_ intp uint8 uint16 uint32 uint64 bool_"
_BASES = {name: getattr(np, name) for name in _NAMES.split()}
_STAND_INS = {
    base: _PassesForItsBase(base.__name__, (base,), {"__module__": "numpy"})
    for base in _BASES.values()
}
TYPES: dict[str, Any] = {name: _STAND_INS[base] for name, base in _BASES.items()}
