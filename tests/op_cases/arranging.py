"""Splitting, stacking, rearranging, padding, gathering and writing in place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from op_cases import case

case("split", lambda x: (np.split(x, 2, -1), np.split(x, [1, 5]), np.array_split(x, 3, 1)), (2, 4))
case("split by axis", lambda x: (np.hsplit(x, 2), np.vsplit(x, [1]), np.dsplit(x, 2)), (2, 2, 2))
case("unstack", lambda x: np.unstack(x, axis=-1), (2, 3))
for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    case(function.__name__, lambda s, v, f=function: (f(s), f(v, s)), (), (2,))
for function in (np.hstack, np.vstack, np.dstack, np.column_stack):
    case(function.__name__, lambda v, m, f=function: (f([v, [1, 2]]), f((m, m))), (2,), (2, 2))
case("block", lambda m, v, s: np.block([[m, v[:, None]], [v, s]]), (2, 2), (2,), ())
case("append", lambda m, v: (np.append(m, v), np.append(m, [v], 0)), (2, 2), (2,))
case("insert", lambda m, v: (np.insert(m, 1, v, 1), np.insert(m, [3, 0], v)), (2, 2), (2,))
case("delete", lambda x: (np.delete(x, [0, -1], 1), np.delete(x, slice(0, 4, 2))), (2, 3))
case("broadcast_arrays", np.broadcast_arrays, (2, 1), (3,))
case("meshgrid", lambda a, b: (np.meshgrid(a, b), np.meshgrid(a, b, indexing="ij")), (2,), (3,))

case("flip", lambda x: (np.flip(x), np.flip(x, -1), np.flipud(x), np.fliplr(x)), (2, 3))
case("rot90", lambda x: [np.rot90(x, k, (2, 0)) for k in range(-1, 4)], (2, 1, 3))
case("rollaxis", lambda x: (np.rollaxis(x, 2, 1), np.matrix_transpose(x)), (2, 1, 3))
case("roll", lambda x: (np.roll(x, 2), np.roll(x, (1, -1), (0, 1)), np.roll(x, x.argmax())), (2, 3))
case("tile", lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2)), np.tile(x, 0)), (2, 2))
case("repeat", lambda x: (np.repeat(x, 2), x.repeat(2, 0), np.repeat(x, [2, 0, 1], -1)), (2, 3))
case("resize", lambda x: (np.resize(x, (3, 3)), np.resize(x, 2)), (2, 2))
case("trim_zeros", lambda x: np.trim_zeros(x * [0, 1, 0, 1, 0]), (5,))
case("diagonal", lambda x: (np.diagonal(x), x.diagonal(-1, 2, 0), np.trace(x, 1, 0, 2)), (2, 2, 3))
case("diag", lambda m, v: (np.diag(m, 1), np.diag(v, -1), np.diagflat(m)), (2, 3), (2,))
case("triangles", lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[0], -1)), (2, 3))
case("windows", lambda x: (sliding_window_view(x, (2, 2)), sliding_window_view(x, 3, -1)), (3, 4))

for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean"):
    case(f"pad {mode}", lambda x, mode=mode: np.pad(x, ((1, 0), (2, 7)), mode), (2, 3))
for mode in ("maximum", "minimum", "median"):
    case(f"pad {mode}", lambda x, m=mode: np.pad(x, 1, m, stat_length=2), (2, 3), complex=False)
for mode in ("reflect", "symmetric"):
    case(f"pad odd {mode}", lambda x, m=mode: np.pad(x, (7, 5), m, reflect_type="odd"), (3,))
case("pad with tracked values", lambda x, v: np.pad(x, 1, constant_values=v), (2, 2), (2,))

PICKS = np.array([[2, 2], [0, -1]])
case("take", lambda x: (np.take(x, PICKS), x.take(1, 0), x.take([4, -5], 1, mode="wrap")), (2, 3))
case("take_along_axis", lambda x: np.take_along_axis(x, PICKS, 1), (2, 3))
case("compress", lambda x: (x.compress([0, 1], 1), np.extract(x.real > 0, x)), (2, 3))
case("choose", lambda a, b: np.choose(PICKS, [a, 2.0, b], mode="clip"), (2,), (2, 1))
case("select", lambda x, s: np.select([x.real > 1, x.real > 0], [x * x, 2.0], s), (6,), ())
case("piecewise", lambda x: np.piecewise(x, [x.real > 1, x.real < 0], [np.exp, 3, np.sin]), (6,))
case("apply_along_axis", lambda x: np.apply_along_axis(lambda r: r[:, None] * r, 0, x), (2, 3))
case("full_like", lambda x, s: (np.full_like(x, s), np.full_like(x, 2, shape=3)), (2, 2), ())

SOME = np.array([[True, False, True], [False, True, True]])
WRITES = {
    "copyto": lambda y, v: np.copyto(y, v[:, None], where=SOME),
    "put": lambda y, v: np.put(y, [0, -1, 0], v),
    "putmask": lambda y, v: np.putmask(y, SOME, v),
    "place": lambda y, v: np.place(y, SOME, v),
    "put_along_axis": lambda y, v: np.put_along_axis(y, PICKS, v, 1),
    "fill_diagonal": lambda y, v: np.fill_diagonal(y.T, v),
}


def after(write):
    def written(x, v):
        y = x * 1
        write(y, v)
        return y

    return written


for name, write in WRITES.items():
    case(name, after(write), (2, 3), (2,))
