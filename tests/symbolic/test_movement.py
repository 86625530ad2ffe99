import pytest
import torch

from tests.support.ops import check


@pytest.mark.parametrize(
    "function, shape, infers",
    [
        (lambda x: x.flatten(1), "b<=8, 3, h<=32", "b<=8, 3*h<=96"),
        (lambda x: x.flatten(-3, -2), "b, s, 4", "b*s, 4"),
        (lambda x: x.flatten(0, 1), "2, 3, 0", "6, 0"),
        (lambda x: x.flatten(), "", "1"),
        (lambda x: x.reshape(-1, 2, 2), "b, s, 4", "b*s, 2, 2"),
        (lambda x: x.unflatten(-1, (2, -1)), "b, 4", "b, 2, 2"),
        (lambda x: x.permute(2, 0, 1), "a, b, c", "c, a, b"),
        (lambda x: x.t()[None, ..., None], "a, b", "1, b, a, 1"),
        (lambda x: x.squeeze(1), "a, 1, 3", "a, 3"),
        (lambda x: x.squeeze(0), "a, 3", "..."),
        (lambda x: x.expand(2, -1, 4), "a, 1", "2, a, 4"),
        (lambda x: x.expand(-1, 0), "a, 1", "a, 0"),
        (lambda x: x[1:-1, ::2], "a, b", "max(0, max(0, a - 1) - 1), (b + 1)//2"),
        (lambda x: x[-1], "a, b", "b"),
        (lambda x: x.narrow(0, -2, 2), "a, b", "2, b"),
        (lambda x: x.split([1, 3], -1)[1], "a, 4", "a, 3"),
        (lambda x: torch.stack([x, x + 1], -1), "a", "a, 2"),
        (lambda x: x.repeat(2, 1, 3), "a, 2", "2, a, 6"),
        (lambda x: torch.ones_like(x) + x.new_zeros(x.shape[-1]), "a, b", "a, b"),
        (lambda x: torch.arange(0.5, x.shape[0], 0.1)[:40], "a", None),
        (lambda x: x.slice_scatter(x[::2] * 2, 0, step=2), "a, b", "a, b"),
    ],
)
def test_movement(function, shape, infers):
    check(function, shape, infers=infers, hide_ranks=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_an_integer_range_truncates_its_start_and_step(dtype):
    check(lambda x: torch.arange(-2.5, x.shape[0] + 0.25, 1.5, dtype=dtype), "n")
    check(lambda x: torch.arange(x.shape[0] / 2, -3, -1.75, dtype=dtype), "n")


def test_shape_as_tensor():
    check(torch._shape_as_tensor, "n, 2, m", infers="3")
    check(torch._shape_as_tensor, "", infers="0")
