import numpy as np
from numpy import linalg

from op_cases import Draw, case


def separated(*shape):
    """Matrices far from singular, whose eigenvalues and singular values are far apart."""
    diagonal = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1]))
    return Draw(shape, -0.3, 0.3, lambda values: values + diagonal)


def lapack_case(name, function, *inputs, **options):
    case(name, function, *inputs, half=False, **options)


def projectors(vectors):
    """What is left of each column once its arbitrary sign or phase is taken out."""
    return vectors[..., :, None, :] * np.conj(vectors[..., None, :, :])


def eigenpairs(result):
    return result.eigenvalues, projectors(result.eigenvectors)


def singular_triples(result):
    u, s, vh = result.U, result.S, result.Vh
    count = s.shape[-1]
    pairs = u[..., :count, None] * vh[..., None, :count, :]
    return s, pairs, projectors(u), projectors(vh.mT)


for function in (linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.eigvalsh):
    lapack_case(function.__name__, function, separated(2, 3, 3))
    lapack_case(f"{function.__name__} of empty", function, (0, 0))
lapack_case("det of singular", linalg.det, Draw((3, 3), then=lambda a: a * [1, 0, 1]))
lapack_case("det of rank one", linalg.det, Draw((3, 3), then=lambda a: a * [1, 0, 0]))
lapack_case("cholesky upper", lambda a: linalg.cholesky(a, upper=True), separated(3, 3))
for left, right in [((3, 3), (3,)), ((2, 2, 2), (2,)), ((2, 2), (2, 2, 3)), ((2, 2, 2), (2, 1))]:
    lapack_case(f"solve {left} {right}", linalg.solve, separated(*left), right)
lapack_case(
    "matrix_power",
    lambda a: [linalg.matrix_power(a / 2, n) for n in (-2, 0, 1, 2, 5)],
    separated(2, 2, 2),
)
lapack_case(
    "tensor systems",
    lambda a, b: (
        linalg.tensorinv(a.reshape(2, 2, 4)),
        linalg.tensorsolve(a.reshape(4, 2, 2), b),
        linalg.tensorsolve(a.reshape(2, 2, 4), b, axes=(1, 0)),
    ),
    separated(4, 4),
    (4,),
)

for uplo in "LU":
    lapack_case(f"eigh {uplo}", lambda a, u=uplo: eigenpairs(linalg.eigh(a, u)), separated(2, 3, 3))
lapack_case("eigh vectors", lambda a: linalg.eigh(a)[1], separated(3, 3), complex=False)
lapack_case("eigvalsh upper", lambda a: linalg.eigvalsh(a, UPLO="U"), separated(3, 3))
lapack_case("eig", lambda a: (eigenpairs(linalg.eig(a)), linalg.eigvals(a)), separated(2, 3, 3))
ROTATION = np.array([[0, -3, 0], [2, 0, 0], [0, 0, 1]])
lapack_case(
    "eig with complex pairs",
    lambda a: (eigenpairs(linalg.eig(a)), linalg.eigvals(a)),
    Draw((3, 3), -0.3, 0.3, lambda values: values + ROTATION),
)

for shape in [(2, 2, 2), (3, 2), (2, 3), (4, 2)]:
    matrix = separated(*shape)
    lapack_case(f"svd {shape}", lambda a: singular_triples(linalg.svd(a, False)), matrix)
    lapack_case(
        f"svdvals {shape}", lambda a: (linalg.svdvals(a), linalg.svd(a, compute_uv=False)), matrix
    )
    lapack_case(f"qr {shape}", lambda a: (linalg.qr(a), linalg.qr(a, "r")), matrix)
    lapack_case(f"pinv {shape}", linalg.pinv, matrix)
for shape in [(3, 2), (2, 3)]:
    lapack_case(f"full svd {shape}", lambda a: singular_triples(linalg.svd(a)), separated(*shape))
    lapack_case(f"lstsq {shape}", linalg.lstsq, separated(*shape), shape[:1])
lapack_case("lstsq of several", linalg.lstsq, separated(4, 2), (4, 2))
lapack_case("complete qr", lambda a: projectors(linalg.qr(a, "complete").Q), separated(3, 2))
lapack_case(
    "hermitian option",
    lambda a: (
        singular_triples(linalg.svd(a, hermitian=True)),
        linalg.svd(a, compute_uv=False, hermitian=True),
        linalg.pinv(a, hermitian=True),
    ),
    separated(3, 3),
)

for order in (None, 0, 1, 2, 3, 4, 0.5, -1, -2, np.inf, -np.inf):
    case(
        f"vector norm {order}",
        lambda x, p=order: (
            linalg.norm(x, p, -1),
            linalg.norm(x[0, 0], p, keepdims=True),
            linalg.vector_norm(x, axis=(2, 0), ord=p, keepdims=True),
        ),
        Draw((2, 1, 3), 0.3, 1.5, lambda values: values * [1, -1, 1]),
    )
for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
    lapack_case(
        f"matrix norm {order}",
        lambda x, p=order: (
            linalg.norm(x, p, (2, 1), True),
            linalg.matrix_norm(x, ord=p),
            linalg.cond(x, p),
        ),
        separated(2, 2, 2),
    )
for shape in [(), (0,), (2, 1, 2)]:
    case(f"norm of {shape}", lambda x: (linalg.norm(x), linalg.vector_norm(x)), shape)
