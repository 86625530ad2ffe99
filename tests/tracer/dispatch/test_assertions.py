import torch

from tests.support.eager import assert_right


def test_assert_async_is_a_precondition():
    def guarded(x):
        torch._assert_async(x.isfinite().all(), "not finite")
        return x * 2

    assert_right(guarded, torch.ones(3), torch.ones(0))


def test_assert_async_that_is_caught_is_a_branch():
    def guarded(x):
        try:
            torch._assert_async(x.sum() > 0)
        except RuntimeError:
            return -x
        return x * 2

    assert_right(guarded, torch.ones(3), -torch.ones(2))
