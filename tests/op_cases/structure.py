import numpy as np
import scipy.sparse

import workbench as wb
from op_cases import case

for function in (np.sum, np.mean, np.max, np.amax, np.min, np.amin):
    ordered = function not in (np.sum, np.mean)
    case(
        function.__name__,
        lambda x, f=function: (f(x), f(x, 1), f(x, axis=(0, -1)), f(x, -1, keepdims=True)),
        (2, 3, 2),
        complex=not ordered,
    )
    case(f"{function.__name__} of 0-d", function, (), complex=not ordered)
SOME = np.array([True, False, True])
case("sum of empty", lambda x: (x.sum(), x.sum(0), x.sum(1)), (0, 2))
case("sum options", lambda x: np.sum(x, 1, np.complex128, initial=2, where=SOME), (2, 3))
case("mean where", lambda x: np.mean(x, 1, where=SOME), (2, 3))
case("max options", lambda x: x.max(1, initial=0.1, where=SOME), (3, 3), complex=False)
case("min of empty", lambda x: x.min(0, initial=2), (0, 3), complex=False)

for left, right in [
    *(((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (3,))),
    *(((3,), (2, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2)), ((2, 1, 2, 3), (2, 3, 1))),
    *(((0, 3), (3, 2)), ((2, 0), (0, 2)), ((0, 2, 3), (3, 2)), ((0, 2, 3), (3,))),
]:
    case(f"matmul {left} {right}", lambda a, b: (a @ b, np.matmul(a, b)), left, right)
    if len(right) <= 2:
        case(f"dot {left} {right}", lambda a, b: (np.dot(a, b), a.dot(b)), left, right)
case("dot with 0-d", np.dot, (), (2,))

CSR = scipy.sparse.csr_array(np.array([[1.0, 0, 2], [0, 0, 3]]))


def csr_for(x):
    return wb.array(CSR, device=x.device) if isinstance(x, wb.Array) else CSR.toarray()


case("csr on the left", lambda x, v: (csr_for(x) @ x, csr_for(x) @ v), (2, 3, 2), (3,), half=False)
case("csr on the right", lambda x, v: (x @ csr_for(x), v @ csr_for(x)), (3, 2), (2,), half=False)

case("reshape", lambda x: (np.reshape(x, (3, -1)), x.reshape(6), x.reshape(1, 6)), (2, 3))
case(
    "reshape in F order", lambda x: (x.reshape(3, 2, order="F"), x.T.reshape(6, order="A")), (2, 3)
)
case("ravel", lambda x: [np.ravel(x.T, order) for order in "CFAK"] + [x.flatten("F")], (2, 3))
case("transpose", lambda x: (x.T, np.transpose(x, (1, -1, 0)), x.transpose(2, 0, 1)), (2, 3, 2))
case("swapaxes", lambda x: (np.swapaxes(x, 0, -1), x.mT), (2, 3, 1))
case("moveaxis", lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, [0, 1], [2, 0])), (2, 3, 1))
case("expand_dims", lambda x: np.expand_dims(x, (0, -1)), (2, 3))
case("squeeze", lambda x: (np.squeeze(x), x.squeeze(-1)), (1, 2, 1))
case("broadcast_to", lambda x: np.broadcast_to(x, (2, 2, 3)), (2, 1))
case("copy", lambda x: (np.copy(x), x.copy(), x.sum().copy()), (2, 3))
case("astype", lambda x: (np.astype(x, np.complex128), x.astype(int)), (3,))

case("concatenate", lambda a, b: np.concatenate([a, b, a], -1), (2, 1), (2, 3))
case("concatenate flat", lambda a, b: np.concatenate((a, [7], b), None), (2, 1), (0, 3))
case(
    "stack", lambda a, b: (np.stack([a, b]), np.stack([a, np.ones((2, 3)), b], -1)), (2, 3), (2, 3)
)
case("stack of scalars", lambda x: np.stack([x[0] * x[1], x[1]]), (2,))

INDICES = {
    "integer": 1,
    "entry": (1, -2),
    "slices": (slice(None, None, -1), slice(1, 3)),
    "new axis": (..., None, 0),
    "repeated": [1, 1, 0, 1],
    "pairs": ([0, 2, 0], [1, 1, 1]),
    "grid": (np.array([[0], [2]]), np.array([3, 3])),
    "mixed": (slice(1, None), [2, 2, -1]),
    "mask": np.arange(12).reshape(3, 4) % 3 == 0,
    "row mask": np.array([True, False, True]),
    "nothing": [],
    "true": True,
    "all": (),
}


def written(x, index, change):
    y = x * 1
    change(y, index)
    return y


for name, index in INDICES.items():
    shape = np.zeros((3, 4))[index].shape
    case(f"read {name}", lambda x, i=index: x[i], (3, 4))
    case(
        f"write {name}",
        lambda x, v, s, i=index: (
            written(x, i, lambda y, at: y.__setitem__(at, v)),
            written(x, i, lambda y, at: y.__setitem__(at, s)),
            written(x, i, lambda y, at: y.__setitem__(at, y[at].__mul__(v))),
        ),
        (3, 4),
        shape,
        (),
    )
case("index of 0-d", lambda x: (x[()], x[None], x[...]), ())
case("iteration", lambda x: [row * row for row in x], (2, 3))
case("flat", lambda x: (x.flat[4], x.T.flat[[1, 1, 2]]), (2, 3))
