import numpy as np

from op_cases import case

for subscripts, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 2)),
    ("ba, Ab", (2, 3), (2, 2)),
    ("...ij,...j", (2, 1, 2, 3), (2, 3)),
    ("i...,i...->...", (2, 3), (2, 2, 1)),
    ("ij,ij->i", (2, 1), (2, 3)),
    ("ij,ij->", (2, 3), (1, 1)),
    ("iji,k->jk", (2, 3, 2), (2,)),
    ("i,ij,j", (2,), (2, 3), (3,)),
    (",i", (), (2,)),
    ("ij,jk", (2, 0), (0, 2)),
    ("ii", (3, 3)),
    ("iii->i", (2, 2, 2)),
    ("ij->j", (2, 3)),
    ("...ji", (2, 1, 3)),
]:
    case(f"einsum {subscripts}", lambda *xs, s=subscripts: np.einsum(s, *xs), *shapes)
case(
    "einsum with lists",
    lambda a, b: (np.einsum(a, [30, 1], b, [1, 0]), np.einsum(a, [..., 0], b, [0, 1], [1, ...])),
    (2, 3),
    (3, 2),
)
case(
    "einsum options",
    lambda a: (
        np.einsum("ij,jk,kl", a, a, a, optimize=["einsum_path", (1, 2), (0, 1)]),
        np.einsum("ij,j", a, [1, 2], optimize=True, dtype=complex),
    ),
    (2, 2),
)

case(
    "tensordot",
    lambda a, b: (
        np.tensordot(a, b),
        np.tensordot(a, b, 0),
        np.tensordot(a, b, ([-1, 1], [1, 0])),
        np.linalg.tensordot(a, b, axes=(0, 1)),
        np.tensordot(b, b),
    ),
    (2, 3, 2),
    (3, 2),
)
case("dot of tensors", np.dot, (2, 3), (2, 3, 2))
for left, right in [((3,), (3,)), ((2, 3), (2, 3)), ((3,), (2, 1, 3)), ((), (2,)), ((), ())]:
    for function in (np.inner, np.outer, np.kron):
        case(f"{function.__name__} {left} {right}", function, left, right)
case("vdot", np.vdot, (2, 3), (3, 2))
case("vecdot", lambda a, b: (np.vecdot(a, b), np.linalg.vecdot(a, b, axis=0)), (3, 3), (3,))
if hasattr(np, "matvec"):
    case("matvec", lambda a, v: (np.matvec(a, v), np.vecmat(v, a)), (2, 1, 2, 2), (3, 2))
case("cross", lambda a, b: (np.cross(a, b), np.linalg.cross(a, b)), (2, 3), (3,))
case("cross along axes", lambda a, b: np.cross(a, b, axisa=0, axisc=0), (3, 2), (2, 1, 3))
case("linalg products", lambda a, b: (np.linalg.outer(a, b), np.linalg.matmul(a, b)), (3,), (3,))
case(
    "multi_dot",
    lambda v, a, b: [
        np.linalg.multi_dot(chain) for chain in ([a, b], [a, b, v], [v, a, b, a, b, v])
    ],
    (2,),
    (2, 3),
    (3, 2),
    half=False,
)
case(
    "linalg aliases",
    lambda a: (np.linalg.matrix_transpose(a), np.linalg.diagonal(a, offset=1), np.linalg.trace(a)),
    (2, 2, 3),
)
