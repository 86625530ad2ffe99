import torch

from symbolic.decompositions.audio import recursive_filter
from tests.support.sizes import assert_right_at

FLIPPED = torch.tensor([[0.5, -1.2, 1.0], [-0.1, 0.3, 1.0]])


def sample_by_sample(x, flipped, padded):
    for i in range(x.shape[2]):
        padded[:, :, i + 2] = x[:, :, i] - (padded[:, :, i : i + 3] * flipped).sum(-1)


def test_recursive_filter_at_any_length():
    def filtered(x):
        padded = x.new_full((*x.shape[:2], x.shape[2] + 2), 0.25)
        (recursive_filter if torch.compiler.is_exporting() else sample_by_sample)(x, FLIPPED, padded)
        return padded

    assert_right_at(filtered, (2, 2, 9), (1, 2, 1), (1, 2, 0), (1, 2, 16), (3, 2, 63))
