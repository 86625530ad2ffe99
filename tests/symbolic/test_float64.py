"""An operator that the runtime lacks for float64 or int64 keeps its digits, or is refused."""

import pytest
import torch
from torch.nn import functional as F

import exporter
from tests.support.elements import awkward, named, same_elements
from tests.support.ops import check


def test_elementary_functions():
    sizes = torch.cat([torch.logspace(-200, 200, 81, dtype=torch.float64), torch.linspace(0, 7, 200).double()])
    x = torch.cat([sizes, -sizes, 1 - sizes[35:40], 1 + sizes[35:40], awkward(torch.float64)])
    same_elements(named("acos acosh asin asinh atan atanh erf"), x, rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        F.gelu,
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: F.group_norm(x, 2, x[0, :, 0, 0], x[0, :, 1, 1], eps=0.1),
        lambda x: F.instance_norm(x, eps=0.1),
        lambda x: F.layer_norm(x, [6], eps=0.1),
        lambda x: F.batch_norm(x, x[0, :, 0, 0], x[0, :, 1, 1].abs(), eps=0.1),
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.fold(F.unfold(x, (2, 3), 2, 1, (1, 2)), x.shape[2:], (2, 3), 2, 1, (1, 2)),
    ],
)
def test_layers(function):
    check(function, "2, 4, h=5, 6:float64", tolerance=1e-13, plain=False)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("groups", [1, 2])
def test_convolutions(dtype, groups):
    weight = (torch.randn(4, 4 // groups, 2, 3, dtype=torch.float64) * 1e6).to(dtype)

    def function(x):
        x, bias = x + 2**40, weight[:, 0, 0, 0]
        spaced = {"dilation": (2, 1)} if dtype.is_floating_point else {}
        return (
            F.conv2d(x, weight, bias, (1, 2), (2, 0), groups=groups, **spaced),
            F.conv1d(x[:, :, 0], weight[:, :, 1], padding="same", groups=groups),
            F.conv_transpose2d(x, weight, bias, (3, 2), (2, 0), (2, 1), groups, **spaced),
        )

    check(function, f"b, 4, h=5, w=6:{str(dtype).removeprefix('torch.')}", tolerance=1e-13)


def test_what_would_lose_digits_is_refused_with_its_line():
    x = torch.rand(1, 1, 2, 2, dtype=torch.float64)
    with pytest.raises(exporter.UnsupportedError, match=r"no float64 GridSample.* convert .*\n +at .*test_float64.py"):
        exporter.export(lambda x: F.grid_sample(x, x, align_corners=False), x)


@pytest.mark.parametrize(
    "function", [lambda x: x @ x * 0.1, lambda x: x @ x / 0.1, lambda x: (x * 0.1) @ x, lambda x: x @ (x.T / 0.1)]
)
def test_a_factor_of_a_matrix_product_keeps_its_digits(function):
    x = torch.arange(9, dtype=torch.float64).view(3, 3)
    torch.testing.assert_close(exporter.export(function, x, verify=False)(x), function(x), rtol=1e-14, atol=0)
