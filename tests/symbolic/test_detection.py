"""The operators of torchvision, with many, one and no regions."""

import pytest
import torch

from exporter.errors import UnsupportedError
from tests.support.ops import check

ops = pytest.importorskip("torchvision.ops")


def boxes(noise):
    """Some reach past the image."""
    corner = noise[:, :2] * 5 + 4
    return torch.cat([corner, corner + 2 + noise[:, 2:].abs() * 8], 1)


def test_nms():
    check(lambda noise, scores: ops.nms(boxes(noise), scores, 0.2), "n=30, 4", "n")


def test_nms_with_swapped_corners_and_an_overlap_at_the_threshold():
    corners = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1], [10, 1, 0, 0]])
    check(lambda scores: ops.nms(corners, scores, 0.3), torch.tensor([3.0, 2, 1]))


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        (ops.roi_align, {}),
        (ops.roi_align, {"sampling_ratio": 2, "aligned": True}),
        (ops.roi_pool, {}),
        (ops.ps_roi_align, {}),
        (ops.ps_roi_pool, {}),
    ],
)
def test_region_pooling(pool, options):
    def function(x, noise):
        rois = torch.cat([(noise[:, :1] > 0).float(), boxes(noise)], 1)
        return pool(x, rois, (2, 3), 0.5, **options)

    check(function, "2, 12, 7, 8", "n=9, 4")


def test_roi_align_names_the_opsets_that_run():
    with pytest.raises(UnsupportedError, match="opset_version=21"):
        check(lambda x: ops.roi_align(x, torch.tensor([[0.0, 1, 1, 3, 3]]), 2), "1, 2, 5, 5", opset_version=22)


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution(modulated):
    def function(x, weight, bias, offset_weight):
        window = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
        offset, mask = torch.conv2d(x, offset_weight, **window).split([24, 12], 1)
        return ops.deform_conv2d(x, offset / 3, weight, bias, mask=mask if modulated else None, **window)

    check(function, "b, 4, h=5, w=6", "6, 2, 3, 2", "6", "36, 4, 3, 2")


def test_roi_align_with_a_scale_from_sizes():
    check(
        lambda x, noise: ops.roi_align(x, [boxes(noise)], 2, 4 / (x.shape[0] + 4)),
        "b, 2, 7, 8",
        "n, 4",
        derive=False,
        others=[(torch.randn(1, 2, 7, 8), torch.randn(5, 4))],
    )
