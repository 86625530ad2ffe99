import pytest
import torch
from torch import linalg

import exporter
from exporter.errors import ExportWarning, UnsupportedError
from exporter.ir import Control
from tests.support.ops import check, count


def eye(a):
    return torch.eye(a.shape[-1], dtype=a.dtype)


def definite(a):
    return a @ a.mH + eye(a)


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def rebuilt_from_svd(a, full):
    u, values, vh = linalg.svd(a, full_matrices=full)
    kept = values.shape[-1]
    return values, u[..., :kept] * values[..., None, :] @ vh[..., :kept, :], u.mT @ u, vh @ vh.mT


def rebuilt_from_eigh(a, triangle):
    values, vectors = linalg.eigh(a, triangle)
    return values, vectors * values[..., None, :] @ vectors.mT, vectors.mT @ vectors


SQUARE = {
    "inverse": lambda a: (linalg.inv(definite(a) + a - a.mH), linalg.matrix_power(definite(a), -2)),
    "solve": lambda a: (linalg.solve(definite(a), a.sum(-1)), linalg.solve(definite(a), a, left=False)),
    "cholesky": lambda a: (linalg.cholesky(definite(a), upper=True), torch.cholesky_inverse(definite(a).tril())),
    "triangular": lambda a: [
        linalg.solve_triangular(definite(a), a, upper=upper, left=left, unitriangular=unit)
        for upper, left, unit in ((True, True, False), (False, False, True))
    ],
    "exponential": lambda a: linalg.matrix_exp(a * 3),
    "values": lambda a: (linalg.eigvalsh(a, "U"), linalg.svdvals(a), linalg.cond(definite(a))),
}
RECTANGULAR = {
    "lu": lambda a: (*linalg.lu(a), *linalg.lu_factor_ex(a)),
    "qr": lambda a: (*linalg.qr(a), *linalg.qr(a, "complete"), *torch.geqrf(a)),
    "svd": lambda a: (*rebuilt_from_svd(a, True), *rebuilt_from_svd(a, False)),
    "pinv": lambda a: (linalg.pinv(a, rtol=1e-3), linalg.matrix_rank(a, rtol=1e-3)),
    "norms": lambda a: [linalg.matrix_norm(a, order) for order in ("fro", "nuc", 2, 1, torch.inf)],
}
pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")


@pytest.mark.parametrize("shape", ["b, 3, 3", "b, n=5, n"])
@pytest.mark.parametrize("name", SQUARE)
def test_square(name, shape):
    check(SQUARE[name], shape)


@pytest.mark.parametrize("name", SQUARE)
def test_complex(name):
    check(SQUARE[name], (draw(2, 3, 3, dtype=torch.complex64), "b, _, _"))


@pytest.mark.parametrize("name", RECTANGULAR)
def test_rectangular(name):
    check(RECTANGULAR[name], "b, m=5, n=3", others=[(draw(2, 3, 7),), (draw(1, 6, 6),)])


def test_determinants_need_pivots():
    swaps = torch.eye(5)[[1, 0, 3, 4, 2]][None]
    check(lambda a: (a.det(), *a.slogdet(), a.logdet()), "b, n=5, n", others=[(swaps,), (torch.zeros(1, 2, 2),)])


@pytest.mark.parametrize("driver", ["gels", "gelsd"])
def test_least_squares(driver):
    function = lambda a, b: tuple(linalg.lstsq(a, b, driver=driver))  # noqa: E731
    check(function, "m=6, n=3", "m, 2", others=[(draw(2, 5), draw(2, 2))], plain=False, derive=False)


@pytest.mark.parametrize(
    "matrix",
    [
        torch.zeros(4, 4),
        torch.eye(4),
        torch.ones(5, 5),
        torch.tensor([[0.0, 1], [1, 0]]),
        draw(6, 2) @ draw(2, 6),
        draw(4, 4) * 1e30,
        draw(4, 4) * 1e-30,
        draw(40, 40, dtype=torch.float64),
    ],
)
def test_vectors_are_orthonormal_whatever_the_values(matrix):
    # A power of two, since ONNX Runtime 1.26 rounds the divisor of a float64 product to float32.
    scale = 2.0 ** (int(torch.frexp(matrix.abs().max()).exponent) - 1)

    def both(a):
        (values, product, *grams), (eigenvalues, symmetric, gram) = rebuilt_from_svd(a, True), rebuilt_from_eigh(a, "L")
        return *(each / scale for each in (values, product, eigenvalues, symmetric)), *grams, gram

    program = check(both, matrix, derive=False, tolerance=1e-11 if matrix.dtype == torch.float64 else 1e-5)
    assert program.parity.trials[0].verdict == "match"


def test_failures_are_reported_as_lapack_does():
    check(lambda a: (*linalg.cholesky_ex(a), linalg.inv_ex(a)[1]), torch.ones(2, 5, 5), derive=False)


def test_a_model_may_catch_a_failure():
    def jittered(a):
        try:
            return linalg.cholesky(a)
        except linalg.LinAlgError:
            return linalg.cholesky(a + 10 * eye(a))

    program = check(jittered, torch.eye(3), others=[(-torch.eye(3),)], plain=False, derive=False)
    assert count(program, Control.IF) == 1


def test_small_matrices_need_no_loop_and_large_ones_no_more_nodes():
    small, large = (check(linalg.inv, definite(draw(side, side)), derive=False).proto for side in (4, 64))
    assert not {"Loop", "If"} & {node.op_type for node in small.graph.node}
    assert len(large.graph.node) < len(small.graph.node)


def test_signs_are_noted_only_where_the_model_sees_them():
    with pytest.warns(ExportWarning, match="signs"):
        exporter.export(lambda a: linalg.svd(a).U, (draw(5, 5),))
    assert not exporter.export(linalg.pinv, (draw(5, 5),)).notes


def test_vector_products():
    check(
        lambda a, b: (linalg.cross(a, b), linalg.vecdot(a, b), linalg.vander(a), linalg.multi_dot([a, b.T, a])),
        *["n, 3"] * 2,
    )


def test_general_eigenvalues_are_refused_by_name():
    with pytest.raises(UnsupportedError, match="linalg_eig"):
        exporter.export(linalg.eigvals, (draw(3, 3),))
