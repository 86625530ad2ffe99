"""Interpolation and grid sampling."""

import pytest
import torch
from torch.nn import functional as F

from exporter.errors import UnsupportedError
from tests.support.ops import check

IMAGE = "b, 2, h=7, w=9"
MODES = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "area"},
    *({"mode": mode, "align_corners": align} for mode in ("bilinear", "bicubic") for align in (False, True)),
    *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
]


@pytest.mark.parametrize("options", MODES, ids=str)
def test_interpolate(options):
    def function(x):
        by_size = [F.interpolate(x, size, **options) for size in (1, (3, 20), (x.shape[3], x.shape[2]))]
        return by_size + [F.interpolate(x, scale_factor=s, **options) for s in (2, (3, 0.5), 1.1, 0.7)]

    check(function, IMAGE, others=[(torch.randn(1, 2, *size),) for size in [(10, 4), (2, 30), (90, 70)]])


def test_doubling_is_one_node():
    program = check(lambda x: F.interpolate(x, scale_factor=2), IMAGE, infers="b, 2, 2*h, 2*w")
    assert [node.op_type for node in program.proto.graph.node] == ["Resize"]


@pytest.mark.parametrize(
    ("mode", "spec"),
    [
        ("linear", "b, 2, t"),
        ("trilinear", "b, 1, d, 3, 4"),
        ("nearest", "b, 1, d, 3, 4"),
        ("bicubic", f"{IMAGE}:float64"),
    ],
)
def test_other_ranks_and_types(mode, spec):
    check(lambda x: (F.interpolate(x, 5, mode=mode), F.interpolate(x, scale_factor=2, mode=mode)), spec)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("recompute", [False, True])
def test_scale_factor_from_sizes(mode, recompute):
    check(lambda x: F.interpolate(x, None, 16.5 / x.shape[-1], mode, recompute_scale_factor=recompute), IMAGE)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding, align):
    def function(x, grid):
        modes = ["bilinear", "nearest"] + ["bicubic"] * (x.dim() == 4)
        return [F.grid_sample(x, grid, mode, padding, align) for mode in modes]

    check(function, IMAGE, "b, n, 4, 2")
    check(function, "b, 2, d, 4, 5", "b, n, 2, 3, 3")


def test_grid_sample_before_opset_20():
    def function(x, grid):
        return F.grid_sample(x, grid, align_corners=False)

    check(function, IMAGE, "b, n, 4, 2", opset_version=17)
    with pytest.raises(UnsupportedError, match="opset_version=20"):
        check(function, "b, 2, d, 4, 5", "b, n, 2, 3, 3", opset_version=17)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("specs", [("b, 2, 3", IMAGE), ("b, 3, 4", "b, 1, d, 2, w")])
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grid(specs, align):
    check(lambda theta, x: F.affine_grid(theta, x.shape, align), *specs)


@pytest.mark.parametrize("factor", [3, 7, 41])
def test_nearest_rounds_as_pytorch_does(factor):
    check(lambda x: F.interpolate(x, scale_factor=factor), "1, 1, t=60")


def test_rounding_of_places_in_a_large_image_is_no_mismatch():
    program = check(lambda x: F.interpolate(x, 2003, mode="linear"), "1, 4, 5000", derive=False, verdicts=["rounding"])
    assert [trial.verdict for trial in program.parity.trials] == ["rounding"]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes(mode, antialias):
    image = torch.randint(256, (1, 3, 8, 17), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    check(lambda x: F.interpolate(x, (13, 6), mode=mode, antialias=antialias), (image, "b, 3, h, w"))


def test_grid_sample_of_halves_is_no_mismatch():
    inputs = "1, 2, 90, 90:float16", "1, 9, 9, 2:float16"
    check(lambda x, grid: F.grid_sample(x, grid.sin(), align_corners=False), *inputs, verdicts=["rounding"])
