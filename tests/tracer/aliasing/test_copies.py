import copy
import pickle

import numpy as np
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


@pytest.mark.parametrize("duplicate", [copy.copy, np.from_dlpack, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_memory_of_a_buffer_is_given_out_only_until_it_is_written(duplicate):
    buffer, other = torch.ones(3), torch.ones(3)

    def forward(x, written):
        written.copy_(x[0])
        return x * torch.tensor(duplicate(buffer).tolist())

    assert_right(lambda x: forward(x, other), torch.randn(2, 3), torch.randn(4, 3))
    with pytest.raises(exporter.UnsupportedError, match="reads a tensor's memory"):
        unverified(lambda x: forward(x, buffer), torch.randn(2, 3))


BUFFER = torch.ones(3)


def written_through_a_shallow_copy(x):
    copy.copy(BUFFER).copy_(x[0])
    return BUFFER * 2


def written_after_a_resize(x):
    row = x[0]
    x.resize_(3).add_(1)
    return row


def swapped(x):
    torch.utils.swap_tensors(x, x * 2)
    return x


@pytest.mark.parametrize("function", [written_through_a_shallow_copy, written_after_a_resize, swapped])
def test_a_change_that_would_be_lost_is_refused(function):
    with pytest.raises(exporter.UnsupportedError, match=r"after a write|swap_tensors"):
        unverified(function, torch.randn(2, 3))
    assert BUFFER.tolist() == [1, 1, 1]
