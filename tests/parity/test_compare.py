from math import inf, nan

import pytest
import torch

from exporter.parity.compare import compare


@pytest.mark.parametrize(
    ("want", "got", "ok"),
    [
        ([1.0, 0.0], [1.0, 5e-5], True),
        ([1.0, 0.0], [1.0, 5e-4], False),
        ([1e-9, 0.0], [0.0, 1e-9], True),
        ([nan, inf, -inf, 1.0], [nan, inf, -inf, 1.00001], True),
        ([nan, 1.0], [0.0, 1.0], False),
        ([0.0, 1.0], [nan, 1.0], False),
        ([inf, 1.0], [-inf, 1.0], False),
        ([inf, 1.0], [inf, 1.1], False),
        ([-1e9, 2.0, 1.0], [-1e9, 2.0, 1.1], False),
        ([-3e38, 0.0], [-3e38, 1.0], False),
        ([3e6, 1e6, 0.0], [3e6, 1e6, 1.0], True),
        ([2**60, 1], [2**60 + 1, 1], False),
        ([True, False], [True, True], False),
        ([1 + 1j], [[1.0, 1.00001]], True),
        ([], [], True),
    ],
)
def test_values(want, got, ok):
    assert compare("y", torch.tensor(want), torch.tensor(got)).ok == ok


def test_shapes_and_dtypes_must_be_the_same():
    assert str(compare("y", torch.ones(2), torch.ones(1, 2))) == "`y` is float32[1, 2]; PyTorch gives float32[2]"
    assert not compare("y", torch.ones(2), torch.ones(2).double()).ok


def test_a_tolerance_is_for_floats_only():
    assert compare("y", torch.tensor([1.0]), torch.tensor([1.1]), tolerance=0.1).ok
    assert not compare("y", torch.tensor([100]), torch.tensor([101]), tolerance=2).ok
