"""Cutting an array into views."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from workbench.core.op import Value
from workbench.core.protocols import implements
from workbench.ops.joining import along


def _is_count(indices_or_sections: Any) -> bool:
    return type(indices_or_sections) is int or not np.iterable(indices_or_sections)


@implements(np.array_split)
def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis = normalize_axis_index(axis, ary.ndim)
    if _is_count(indices_or_sections):
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError(f"The number of sections must be larger than 0, not {sections}.")
        size, longer = divmod(ary.shape[axis], sections)
        cuts = [each * size + min(each, longer) for each in range(sections + 1)]
    else:
        cuts = [0, *indices_or_sections, ary.shape[axis]]
    return [ary[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if _is_count(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError(
            f"{ary.shape[axis]} entries have no equal division into {indices_or_sections} "
            "sections. Use np.array_split for unequal ones."
        )
    return array_split(ary, indices_or_sections, axis)


def _declare_split(function: Any, axis: int, least_ndim: int) -> None:
    @implements(function)
    def split_along(ary: Value, indices_or_sections: Any) -> list[Value]:
        if ary.ndim < least_ndim:
            raise ValueError(f"{function.__name__} needs {least_ndim} or more dimensions.")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_declare_split(np.hsplit, axis=1, least_ndim=1)
_declare_split(np.vsplit, axis=0, least_ndim=2)
_declare_split(np.dsplit, axis=2, least_ndim=3)


@implements(np.unstack)
def unstack(x: Value, /, *, axis: int = 0) -> tuple[Value, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple([x[along(axis, each)] for each in range(x.shape[axis])])
