import pytest
import torch
from torch import nn

import exporter
from tests.support.eager import unverified
from tests.support.sizes import assert_right_at

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
torch.manual_seed(0)
MATRIX = torch.rand(4, 5) * (torch.rand(4, 5) > 0.5)
COLUMNS = (5, 3), (5, 1), (5, 0), (5, 6)
ROWS = (4, 3), (1, 3), (0, 3), (7, 3)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_products_with_a_matrix_of_the_model(layout):
    held = MATRIX.to_sparse(layout=layout)

    def model(x):
        y = torch.sparse.mm(held, x)
        return y, (held * 2) @ x, held.t() @ y, y.T @ held, torch.addmm(y, held, x, beta=2), held.to_dense() @ x

    assert_right_at(model, *COLUMNS)


def ring(x):
    """Each entry comes twice."""
    nodes = torch.arange(x.shape[0])
    places = torch.stack([nodes, nodes.roll(1)]).repeat(1, 2)
    return torch.sparse_coo_tensor(places, x[:, :2].T.flatten(), (x.shape[0], x.shape[0]))


def test_matrix_made_from_the_inputs():
    def model(x):
        matrix = ring(x)
        merged, rows = matrix.coalesce(), matrix.to_sparse_csr()
        again = torch.sparse_csr_tensor(rows.crow_indices(), rows.col_indices(), rows.values(), rows.shape)
        degrees = torch.sparse.sum(matrix, 1).to_dense()
        return matrix @ x, matrix @ x[:, 0], (matrix + matrix.t()).to_dense(), merged.indices(), again @ x, degrees

    assert_right_at(model, *ROWS)


def test_dense_to_sparse_and_batches():
    def model(x):
        sparse = x.relu().to_sparse()
        return sparse.values(), sparse.to_dense(), torch.bmm(sparse, x.mT)

    assert_right_at(model, (2, 4, 3), (1, 1, 3), (3, 2, 3))


def test_gradient_through_a_product():
    @torch.enable_grad()
    def model(x):
        return torch.autograd.grad(torch.sparse.mm(ring(x.requires_grad_()), x).sin().sum(), x)

    assert_right_at(model, (4, 3), (2, 3))


def test_sparse_buffer_is_verified():
    class Mixing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("matrix", MATRIX.to_sparse())

        def forward(self, x):
            return self.matrix @ x

    program, x = exporter.export(Mixing(), torch.randn(5, 2)), torch.randn(5, 2)
    torch.testing.assert_close(program(x), MATRIX @ x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: torch.sparse.softmax(ring(x), 1).to_dense(), "softmax of a sparse tensor at test_calls.py"),
        (lambda x: (ring(x) @ ring(x)).to_dense(), "with these arguments"),
        (ring, "cannot be a result"),
    ],
)
def test_the_rest_is_refused_by_name(model, message):
    with pytest.raises(exporter.UnsupportedError, match=message):
        unverified(model, torch.randn(4, 3))
