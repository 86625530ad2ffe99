import copy

import pytest
import torch

import exporter
from tests.support.eager import assert_right, unverified


def test_a_deep_copy_has_its_own_memory_and_attributes():
    def forward(x):
        y = x * 2
        y.scales = [3]
        twin, other = copy.deepcopy([y, x])
        twin.scales.append(4)
        twin += 1
        return twin * sum(twin.scales), y * sum(y.scales), other

    assert_right(forward, torch.randn(2), torch.randn(3))


def test_a_write_to_one_of_two_deep_copies_that_share_memory_is_refused():
    def forward(x):
        whole, row = copy.deepcopy([x, x[0]])
        whole += 1
        return row

    with pytest.raises(exporter.UnsupportedError, match="deep copy of tensors that share memory"):
        unverified(forward, torch.randn(2, 3))
