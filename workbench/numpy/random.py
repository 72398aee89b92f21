"""`numpy.random`, with the same streams. While recording, its parameters may be tracked.

Locations and scales get their gradients, probabilities of discrete draws have none, and any other
tracked parameter raises NumPy's conversion error.
"""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.array import Array, raw
from workbench.core.dispatch import as_array, contains_array
from workbench.core.op import Value
from workbench.core.protocols import one_call
from workbench.core.trees import map_leaves
from workbench.numpy._adapters import Function, adopt, mirror, wrapping
from workbench.ops.joining import along
from workbench.random import NOT_NEGATIVE, shape_of_draw

# In these functions `source` is NumPy's own module or Generator.


def _values(data: Any) -> Any:
    return map_leaves(lambda leaf: leaf.numpy() if isinstance(leaf, Array) else leaf, data)


def _shifted_and_scaled(
    name: str, source: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None
) -> Value:
    loc, scale = as_array(loc), NOT_NEGATIVE(as_array(scale), "scale")
    shape = shape_of_draw(size, loc, scale)
    return loc + scale * getattr(source, name)(size=shape)[()]


def _uniform(source: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Value:
    low, high = as_array(low), as_array(high)
    return low + (high - low) * source.uniform(size=shape_of_draw(size, low, high))[()]


def _exponential(source: Any, scale: Any = 1.0, size: Any = None) -> Value:
    scale = NOT_NEGATIVE(as_array(scale), "scale")
    return scale * source.exponential(size=shape_of_draw(size, scale))[()]


def _rayleigh(source: Any, scale: Any = 1.0, size: Any = None) -> Value:
    scale = NOT_NEGATIVE(as_array(scale), "scale")
    return scale * source.rayleigh(size=shape_of_draw(size, scale))[()]


def _lognormal(source: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Value:
    return np.exp(_shifted_and_scaled("normal", source, mean, sigma, size))


def _discrete(name: str, source: Any, /, *args: Any, **kwargs: Any) -> Value:
    return getattr(source, name)(*_values(args), **_values(kwargs))


def _entries(x: Value, positions: Any, axis: int) -> Value:
    return x[along(normalize_axis_index(axis, x.ndim), positions)]


def _is_count(population: Any) -> bool:
    return not contains_array(population) or not as_array(population).shape


def _choice(source: Any, a: Any, *args: Any, **kwargs: Any) -> Value:
    if _is_count(a):
        return source.choice(raw(a), *_values(args), **_values(kwargs))
    a, axis = as_array(a), args[3] if len(args) > 3 else kwargs.pop("axis", 0)
    chosen = source.choice(a.shape[axis], *_values(args), **_values(kwargs))
    return _entries(a, chosen, axis)


def _permutation(source: Any, x: Any, axis: int = 0) -> Value:
    if _is_count(x):
        return source.permutation(int(x))
    x = as_array(x)
    return _entries(x, source.permutation(x.shape[axis]), axis)


def _shuffle(source: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, Array):
        x[...] = _permutation(source, x, axis)
    else:
        source.shuffle(x)  # a list


_WITH_ARRAYS: dict[str, Function] = {
    **{
        name: functools.partial(_shifted_and_scaled, name)
        for name in ("normal", "laplace", "logistic", "gumbel")
    },
    **{
        name: functools.partial(_discrete, name)
        for name in ("binomial", "multinomial", "poisson", "geometric", "negative_binomial")
    },
    "uniform": _uniform,
    "exponential": _exponential,
    "rayleigh": _rayleigh,
    "lognormal": _lognormal,
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
}


def _adapted(name: str) -> Function:
    """The draw `name`, as a function of a source and NumPy's arguments."""
    with_arrays = one_call(_WITH_ARRAYS[name], name) if name in _WITH_ARRAYS else None

    def draw(source: Any, /, *args: Any, **kwargs: Any) -> Any:
        # NumPy would shuffle a wb.Array by swapping views of its rows, which repeats some of them.
        if not wrapping() and name != "shuffle":
            return getattr(source, name)(*args, **kwargs)
        if with_arrays and contains_array((*args, *kwargs.values())):
            return adopt(with_arrays(source, *args, **kwargs))
        result = getattr(source, name)(*args, **kwargs)
        given = (*args, *kwargs.values())
        return result if any(result is each for each in given) else adopt(result)

    return draw


_NOT_DRAWS = ("seed", "get_state", "set_state", "bit_generator", "spawn")
_draws = {
    name: functools.partial(_adapted(name), np.random)
    for name in np.random.__all__
    if hasattr(np.random.RandomState, name) and name not in _NOT_DRAWS
}
globals().update(mirror(np.random, __name__, _draws))
__all__ = np.random.__all__


class _GeneratorCheck(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        is_ours = cls in (Generator, RandomState)
        return type.__instancecheck__(cls.__mro__[1] if is_ours else cls, instance)


class Generator(np.random.Generator, metaclass=_GeneratorCheck):
    """NumPy's Generator, with draws that accept tracked values."""

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        # NumPy's draws call one another, and must get plain arrays when they do.
        self._plain = np.random.Generator(bit_generator)

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,)


class RandomState(np.random.RandomState, metaclass=_GeneratorCheck):
    """NumPy's RandomState, with draws that accept tracked values."""

    def __init__(self, seed: Any = None) -> None:
        self._plain = np.random.RandomState(seed)  # it alone has the spare normal number
        super().__init__(self._plain._bit_generator)

    def __reduce__(self) -> Any:
        return type(self), (), self.get_state(legacy=False)

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


def _method(owner: type, name: str) -> Function:
    draw = getattr(owner, name) if name in _NOT_DRAWS else _adapted(name)

    @functools.wraps(getattr(owner, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return draw(self._plain, *args, **kwargs)

    return method


for _class in (Generator, RandomState):
    for _name in vars(_class.__mro__[1]):
        if not _name.startswith("_") and _name not in ("bit_generator", "spawn"):
            setattr(_class, _name, _method(_class.__mro__[1], _name))


def default_rng(seed: Any = None) -> Generator:
    """See `numpy.random.default_rng`."""
    return seed if type(seed) is Generator else Generator(np.random.default_rng(seed).bit_generator)


def __getattr__(name: str) -> Any:
    return getattr(np.random, name)
