"""The table of test cases for every op, one module for each family.

A case is a plain NumPy function and its inputs. NumPy itself gives the expected values and dtypes,
and finite differences of it give the expected derivatives.
"""

import importlib
import pkgutil
import zlib
from dataclasses import dataclass

import numpy as np

CASES = []


@dataclass(frozen=True)
class Draw:
    """Random entries between `low` and `high`, with no two nearly equal, passed through `then`."""

    shape: tuple
    low: float = -1.5
    high: float = 1.5
    then: object = None

    def __call__(self, rng, dtype):
        def part():
            size = int(np.prod(self.shape))
            spaced = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
            return (self.low + (self.high - self.low) * spaced).reshape(self.shape)

        values = part() + 1j * part() if np.dtype(dtype).kind == "c" else part()
        return np.array(self.then(values) if self.then else values, dtype=dtype)


def positive(*shape):
    return Draw(shape, 0.4, 2.0)


def unit(*shape):
    return Draw(shape, -0.8, 0.8)


@dataclass(frozen=True)
class Case:
    name: str
    function: object
    draws: tuple
    complex: bool
    half: bool

    @property
    def dtypes(self):
        extra = [np.float16] * self.half + [np.complex128] * self.complex
        return [np.float64, np.float32, *extra]

    def inputs(self, dtype):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [draw(rng, dtype) for draw in self.draws]


def case(name, function, *inputs, complex=True, half=True):
    """Each input is a shape or a `Draw`. Turn off the dtypes that NumPy's function refuses."""
    assert name not in {each.name for each in CASES}, name
    draws = tuple(each if isinstance(each, Draw) else Draw(each) for each in inputs)
    CASES.append(Case(name, function, draws, complex, half))


for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
