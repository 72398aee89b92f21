"""Einstein summation, whose gradient is another one with the result and an operand swapped."""

import functools
import math
import operator
import string
from typing import Any

import numpy as np

from workbench.core.array import raw
from workbench.core.dispatch import as_array
from workbench.core.op import Op, Value
from workbench.core.protocols import implements

_LABELS = string.ascii_uppercase + string.ascii_lowercase  # in the order that NumPy numbers them
# From this many products on, planning the contraction for BLAS saves more than it costs.
_BLAS_FROM = 30_000


@functools.lru_cache(maxsize=1024)
def spelled_out(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """One label for each axis of each operand and of the result. NumPy has checked the string."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        output = "..." + "".join(label for label in _LABELS if left.count(label) == 1)
    hidden = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    spare = "".join(label for label in _LABELS if label not in left)[: max(hidden)]
    inputs = [
        term.replace("...", spare[len(spare) - count :])
        for term, count in zip(terms, hidden, strict=True)
    ]
    return tuple(inputs), output.replace("...", spare)


def _share(g: Value, operands: Any, position: int, subscripts: str) -> Value:
    terms, output = spelled_out(subscripts, tuple([x.ndim for x in operands]))
    term, shape = terms[position], operands[position].shape
    factors = [g, *operands[:position], *operands[position + 1 :]]
    labels = [output, *terms[:position], *terms[position + 1 :]]
    sizes: dict[str, int] = {}
    for each, factor in zip(labels, factors, strict=True):
        sizes |= {a: n for a, n in zip(each, factor.shape, strict=True) if n != 1}

    # An axis of size 1 was broadcast, so it is summed. One that only this operand has is repeated.
    own = dict(zip(term, shape, strict=True))
    kept = "".join(label for label, size in own.items() if size != 1 and label in sizes)
    large = len(factors) > 1 and math.prod(sizes.values()) >= _BLAS_FROM
    share = np.einsum(f"{','.join(labels)}->{kept}", *factors, optimize=large)
    if kept == term:
        return share
    firsts = [term.index(label) for label in term]
    lined_up = [
        sizes[a] if a in kept and firsts[axis] == axis else 1 for axis, a in enumerate(term)
    ]
    share = np.broadcast_to(share.reshape(lined_up), shape)
    for axis, first in enumerate(firsts):
        if axis != first:  # a repeated label reads only the diagonal
            share = np.where(_positions(share, axis) == _positions(share, first), share, 0)
    return share


def _positions(x: Value, axis: int) -> Value:
    return np.arange(x.shape[axis], like=raw(x)).reshape((-1,) + (1,) * (x.ndim - axis - 1))


def _rule(
    g: Value, _out: Value, operands: Any, wanted: Any, subscripts: str, _optimize: Any
) -> list[Value]:
    return [_share(g, operands, at, subscripts) if want else None for at, want in enumerate(wanted)]


EINSUM = Op(
    "einsum",
    lambda operands, subscripts, optimize: np.einsum(subscripts, *operands, optimize=optimize),
    joint=_rule,
    formulas=("einsum of {g} and the other operands, onto this operand's labels",),
)
# With one operand and nothing to sum, NumPy returns a view.
EINSUM_OF_ONE = Op(
    "einsum_of_one",
    lambda x, subscripts: np.einsum(subscripts, x),
    lambda g, _out, _x, subscripts: _share(g, [_x], 0, subscripts),
    formulas=("{g} at each entry of {x} that was read",),
    view="writable",
)


def _letters(sublist: Any) -> str:
    numbers = [each if each is ... else operator.index(each) for each in sublist]
    if any(each is not ... and not 0 <= each < len(_LABELS) for each in numbers):
        raise ValueError(f"An einsum subscript must be from 0 to 51, but got {sublist}.")
    return "".join("..." if each is ... else _LABELS[each] for each in numbers)


@implements(np.einsum)
def einsum(
    *operands: Any,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Value:
    if order != "K":
        raise NotImplementedError(f"order={order!r}")
    if isinstance(operands[0], str):
        subscripts, operands = operands[0], operands[1:]
    else:
        subscripts = ",".join(map(_letters, operands[1::2]))
        if len(operands) % 2:
            subscripts += "->" + _letters(operands[-1])
        operands = operands[:-1:2]
    arrays = [as_array(x) for x in operands]
    if dtype is not None:
        arrays = [x.astype(dtype, casting=casting, copy=False) for x in arrays]
    if len(arrays) == 1:
        return EINSUM_OF_ONE(arrays[0], subscripts)
    return EINSUM(arrays, subscripts, tuple(optimize) if isinstance(optimize, list) else optimize)
