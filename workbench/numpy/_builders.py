"""NumPy's ways to build an array from pieces, or from the results of a user's function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.core.array import Array
from workbench.core.dispatch import as_array, as_operand, contains_array
from workbench.core.protocols import one_call
from workbench.numpy._adapters import Function, StandIn, adopt, computed, stacked, wrapping
from workbench.numpy._constructors import array


class _Indexed:
    """`mgrid`, `ogrid`, `r_` or `c_`."""

    def __init__(self, name: str) -> None:
        self._original = getattr(np, name)
        self._join = one_call(self._joined, name)

    def __getitem__(self, key: Any) -> Any:
        if not wrapping():
            return self._original[key]
        if contains_array(key):
            return self._join(key if type(key) is tuple else (key,))
        result = self._original[key]
        return tuple(map(adopt, result)) if type(result) is tuple else adopt(result)

    def _joined(self, key: tuple[Any, ...]) -> Any:
        """NumPy lays out the positions of the entries, by which they are then picked."""
        directives = key[:1] if isinstance(key[0], str) else ()
        pieces = [np.r_[x] if type(x) is slice else as_operand(x) for x in key[len(directives) :]]
        dtype = np.result_type(*[getattr(piece, "dtype", piece) for piece in pieces])
        entries, positions, start = [], [], 0
        for piece in map(as_array, pieces):
            entries.append(np.ravel(piece).astype(dtype, copy=False))
            positions.append(start + np.arange(piece.size).reshape(piece.shape))
            start += piece.size
        return np.concatenate(entries)[self._original[(*directives, *positions)]]


class vectorize(np.vectorize):
    """`numpy.vectorize`, whose function may take and return tracked values while recording."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not wrapping() or self.signature or not callable(self.pyfunc):
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = dict(enumerate(args))
        given.update(kwargs)
        arrays = {
            key: x if isinstance(x := stacked(each), Array) else np.asarray(x).astype(object)
            for key, each in given.items()
            if key not in self.excluded
        }
        shape = np.broadcast_shapes(*[each.shape for each in arrays.values()])
        if not arrays or 0 in shape:
            return super().__call__(*args, **kwargs)
        spread = {key: np.broadcast_to(each, shape) for key, each in arrays.items()}
        results = []
        for index in np.ndindex(shape):
            now = given | {key: _entry(each[index]) for key, each in spread.items()}
            results.append(self.pyfunc(*[now.pop(at) for at in range(len(args))], **now))
        several = type(results[0]) is tuple
        columns = list(zip(*results, strict=True)) if several else [tuple(results)]
        # As in NumPy, the first result decides the dtype.
        dtypes = self.otypes or [array(column[0]).dtype.char for column in columns]
        outputs = [array(x, dtype).reshape(shape) for x, dtype in zip(columns, dtypes, strict=True)]
        return tuple(outputs) if several else outputs[0]


def _entry(value: Any) -> Any:
    return value.item() if isinstance(value, Array) and value.dtype.kind in "biu" else value


def _on_adopted(name: str, position: int) -> Function:
    """For a function that collects a callback's results in an array like one of its arguments."""
    function = getattr(np, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        if wrapping() and len(args) > position and not isinstance(args[position], Array):
            args = (*args[:position], array(args[position]), *args[position + 1 :])
        return function(*args, **kwargs)

    return StandIn(call, function, "workbench.numpy", name)


def _fromfunction(function: Function, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return np.fromfunction(
        lambda *grids, **named: function(*[computed(each.copy(), ()) for each in grids], **named),
        shape,
        dtype=dtype,
        **kwargs,
    )


def _ndenumerate(arr: Any) -> Iterator[Any]:
    if not (wrapping() and contains_array(arr)):
        return np.ndenumerate(arr)
    whole = as_array(arr)
    return ((index, whole[index]) for index in np.ndindex(whole.shape))


REPLACEMENTS: dict[str, Any] = {
    **{name: _Indexed(name) for name in ("mgrid", "ogrid", "r_", "c_")},
    "vectorize": vectorize,
    "apply_along_axis": _on_adopted("apply_along_axis", 2),
    "piecewise": _on_adopted("piecewise", 0),
    "fromfunction": StandIn(_fromfunction, np.fromfunction, "workbench.numpy", "fromfunction"),
    "ndenumerate": StandIn(_ndenumerate, np.ndenumerate, "workbench.numpy", "ndenumerate"),
}
