"""Convolutions, padding, and cutting images into patches."""

import pytest
import torch
from torch.nn import functional as F

from tests.support.ops import check


@pytest.mark.parametrize(
    ("function", "specs", "options"),
    [
        (F.conv1d, ("b, 4, t=9", "6, 2, 3", "6"), {"stride": 2, "dilation": 2, "groups": 2}),
        (F.conv1d, ("4, t=9", "6, 4, 4"), {"padding": "same"}),
        (F.conv2d, ("b, 2, h=6, w=7", "3, 2, 3, 2", "3"), {"padding": (1, 2), "stride": (2, 1)}),
        (F.conv2d, ("b, 2, h=6, 7", "3, 2, k=3, 2"), {"padding": "same", "dilation": 2}),
        (F.conv3d, ("b, 2, d=4, 4, 4", "3, 2, 3, 2, 1"), {"padding": "valid"}),
        (F.conv_transpose1d, ("b, 4, t", "4, 3, 3", "6"), {"stride": 3, "output_padding": 2, "groups": 2}),
        (F.conv_transpose1d, ("2, t", "2, 3, 3", "3"), {"dilation": 3, "output_padding": 2, "padding": 1}),
        (F.conv_transpose2d, ("b, 2, h, w", "2, 3, 4, 4"), {"stride": 2, "padding": 1}),
        (F.conv_transpose3d, ("b, 2, d, 2, 2", "2, 1, k=2, 2, 2"), {"stride": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution(function, specs, options):
    check(lambda *inputs: function(*inputs, **options), *specs)


def test_sizes_are_inferred():
    check(lambda x, w: F.conv2d(x, w, padding=1), "b, 2, h, 5", "3, 2, 3, 3", infers="b, 3, h, 5")


@pytest.mark.parametrize("function", [F.conv1d, F.conv_transpose1d])
def test_a_group_for_each_sample(function):
    def per_sample(x, kernels, bias):
        return function(x.flatten(0, 1)[None], kernels.flatten(0, 1), bias.flatten(), groups=x.shape[0])

    check(per_sample, "b, 2, t=6", "b, 2, 2, 3", "b, 2")


@pytest.mark.parametrize("function", [F.conv1d, F.conv_transpose1d])
def test_padding_from_the_size_of_the_kernel(function):
    check(lambda x, w: function(x, w, padding=w.shape[-1] // 2), "b, 2, t=8", "2, 2, k=3")


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", [(1, 2, 2, 0), (2, -1, 0, 1)])
def test_pad(mode, amounts):
    check(lambda x: F.pad(x, amounts, mode), "b, 2, h=5, 6", hide_ranks=True)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_pad_or_crop_to_a_size(dtype):
    check(lambda x: F.pad(x, (0, 4 - x.shape[-1]), value=1), f"b, t:{dtype}", infers="b, 4")


def test_the_runtime_does_not_take_zeros_for_the_padding_of_a_pool():
    def function(x):
        padded = [F.pad(-x.abs() - i, (1, 1, 1, 1)) for i in range(3)]
        return (
            F.max_pool2d(padded[0], 3),
            F.avg_pool2d(padded[1], 3, ceil_mode=True),
            F.avg_pool2d(padded[2], 3, 1, 1, False, False),
        )

    check(function, "b, 2, h, w")


@pytest.mark.parametrize("spec", ["b, 2, h=7, w=8", "2, h=7, 8"])
def test_unfold_and_fold(spec):
    window = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": (1, 0), "stride": (2, 3)}

    def function(x):
        patches = F.unfold(x, **window)
        return patches, F.fold(patches, x.shape[-2:], **window)

    check(function, spec)


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (F.pixel_shuffle, "b, 8, h, w"),
        (F.pixel_shuffle, "8, h, w:int64"),
        (F.pixel_unshuffle, "2, 3, 4, 6"),
        (F.channel_shuffle, "b, 6, h, 2"),
    ],
)
def test_shuffles(function, spec):
    check(lambda x: function(x, 2), spec)


def test_convolution_under_its_other_names():
    def function(x, w, bias):
        return torch.convolution(x, w, bias, [2], [1], [1], True, [1], 1), torch.conv_tbc(x, w, bias, 1)

    check(function, "b, 2, 2", "2, 2, 2", "2")
