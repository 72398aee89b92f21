"""Linear algebra where it is hardest: singular matrices, repeated values and arbitrary phases."""

import itertools

import numpy as np
import pytest
from numeric import numeric_gradients, scalar_loss, slope
from numpy import linalg
from numpy.testing import assert_allclose

import workbench as wb


def random(*shape, complex=False):
    rng = np.random.default_rng(shape)
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if complex else 0)


def check_gradient(function, *inputs):
    loss = scalar_loss(function)
    found = wb.grad(loss, tuple(range(len(inputs))))(*inputs)
    for ours, expected in zip(found, numeric_gradients(loss, inputs, 1e-5), strict=True):
        assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


def with_eigenvalues(*values):
    q = linalg.qr(random(len(values), len(values))).Q
    return q * values @ q.T


def test_third_derivative_of_det_at_zero_is_the_sign_of_each_permutation():
    third = wb.jacobian(wb.hessian(linalg.det))(np.zeros((3, 3)))
    for i, j, k in itertools.product(range(3), repeat=3):
        assert third[0, i, 1, j, 2, k] == pytest.approx((j - i) * (k - i) * (k - j) / 2)


def test_one_singular_matrix_does_not_spoil_its_batch():
    batch = np.array([[[1.0, 2], [2, 4]], [[2, 0], [0, 4]]])
    assert_allclose(wb.grad(lambda a: linalg.det(a).sum())(batch)[0], [[4, -2], [-2, 1]])
    gradient = wb.grad(lambda a: linalg.slogdet(a)[1].sum())(batch)
    assert np.isnan(gradient[0]).all()
    assert_allclose(gradient[1], [[0.5, 0], [0, 0.25]])
    assert_allclose(linalg.cond(wb.array(batch), 1).numpy(), [np.inf, 2])


@pytest.mark.parametrize("values_of", [linalg.eigvalsh, linalg.eigvals, linalg.svdvals])
def test_repeated_values(values_of):
    for a in (np.eye(3), with_eigenvalues(2, 2, 5)):

        def loss(a):
            return np.sum(np.real(values_of((a + a.T) / 2) ** 2))

        assert_allclose(wb.grad(loss)(a), 2 * a, atol=1e-12)
        assert_allclose(wb.jvp(loss, (a,), (a,))[1], 2 * np.sum(a * a))
        with pytest.raises(wb.UnsupportedError, match="second derivative"):
            wb.hessian(loss)(a)
    assert_allclose(wb.grad(lambda a: values_of(a)[0])(np.eye(2)), np.eye(2) / 2)


def test_only_the_vectors_of_repeated_values_are_refused():
    a = with_eigenvalues(2, 2, 5)
    check_gradient(lambda a: linalg.eigh(a)[1][:, -1] ** 2, a)
    check_gradient(lambda a: linalg.svd(a)[0][:, 0] ** 2, a)
    for decompose in (lambda a: linalg.eigh(a)[1], lambda a: linalg.svd(a)[0]):
        with pytest.raises(wb.UnsupportedError, match="repeated"):
            wb.grad(scalar_loss(decompose))(a)


def test_null_vectors():
    check_gradient(lambda a: linalg.svd(a).Vh[-1] ** 2, random(3, 4))
    check_gradient(lambda a: linalg.svd(a).Vh[-1] ** 2, random(5, 2) @ random(2, 3))


@pytest.mark.parametrize(
    ("function", "a", "message"),
    [
        (linalg.eigh, random(3, 3, complex=True), "phase"),
        (linalg.eig, random(3, 3, complex=True), "phase"),
        (linalg.svd, random(3, 3, complex=True), "phase"),
        (linalg.svd, random(4, 2), "full_matrices"),
        (lambda a: linalg.qr(a, "complete"), random(4, 2), "reduced"),
        (lambda a: linalg.qr(a, "raw"), random(4, 2), "raw"),
        (linalg.qr, np.ones((3, 2)), "dependent"),
        (linalg.eigvals, np.array([[1.0, 1], [0, 1]]), "defective"),
        (lambda p: np.polymul(p, p), np.array([0.0, 1]), "leading zero"),
    ],
)
def test_missing_derivatives_are_refused(function, a, message):
    with pytest.raises(wb.UnsupportedError, match=message):
        wb.grad(scalar_loss(function))(a)


@pytest.mark.parametrize("complex", [False, True])
def test_low_rank_and_cut_off_pseudo_inverses(complex):
    factors = random(4, 2, complex=complex), random(2, 3, complex=complex)
    loss = scalar_loss(lambda a, b: linalg.pinv(a @ b, 1e-12))
    check_gradient(loss, *factors)
    gradient = wb.grad(lambda xs: loss(*xs))
    expected = slope(lambda *xs: gradient(xs)[0], factors, factors)
    assert_allclose(wb.hvp(lambda xs: loss(*xs))(factors, factors)[0], expected, atol=1e-6)

    a = np.eye(4, 3) * [5, 3, 1] + 0.2 * random(4, 3, complex=complex)
    check_gradient(lambda a: (linalg.pinv(a, 0.4), linalg.pinv(a.T, 0.4)), a)
    check_gradient(lambda a, b: linalg.lstsq(a, b, 0.4)[0], a, random(4))


@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, -2, np.inf, "fro", "nuc"])
def test_norms_have_zero_gradient_at_zero(order):
    shapes = [(3,)] * (not isinstance(order, str)) + [(2, 3)] * (order not in (3, 0.5))
    for shape in shapes:
        with np.errstate(divide="ignore"):
            assert not wb.grad(lambda x: linalg.norm(x, order))(np.zeros(shape)).any()


def test_einsum_of_one_operand_is_a_view():
    def loss(a):
        a = a * 1
        np.einsum("ii->i", a)[...] *= 3
        return a.sum()

    assert_allclose(wb.grad(loss)(np.ones((2, 2))), [[3, 1], [1, 3]])


def test_large_einsum_matches_matmul():
    a, b = random(3, 1, 40, 30), random(2, 30, 20)
    found = wb.grad(scalar_loss(lambda a, b: np.einsum("...ij,...jk", a, b)), (0, 1))(a, b)
    for ours, expected in zip(found, wb.grad(scalar_loss(np.matmul), (0, 1))(a, b), strict=True):
        assert_allclose(ours, expected)
