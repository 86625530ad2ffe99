"""Interpolation and grid sampling."""

import itertools

import pytest
import torch
from torch.nn import functional as F

import exporter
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


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kernel", ["line", "small image", "large image", "channels last"])
def test_nearest_picks_the_pixels_of_each_of_pytorchs_kernels(mode, dtype, kernel):
    rows = {"line": [], "small image": [1]}.get(kernel, [130])

    def function(x, like):
        x = x.contiguous(memory_format=torch.channels_last) if kernel == "channels last" else x
        by_factor = [F.interpolate(x, None, [1.0] * len(rows) + [factor], mode) for factor in (1.1, 2.05, 2.3)]
        return F.interpolate(x, [*rows, len(like)], mode=mode), by_factor

    def inputs(size, new_size):
        return torch.arange(size, dtype=dtype).repeat(1, 4, *rows, 1), torch.zeros(new_size)

    axes = {"x": {2 + len(rows): "n"}, "like": {0: "m"}}
    program = exporter.export(function, inputs(5, 7), dynamic_axes=axes, verify=False)
    for sizes in itertools.product((2, 6, 14, 26, 50), (22, 23, 41, 46, 47, 61, 82)):
        torch.testing.assert_close(program(*inputs(*sizes)), function(*inputs(*sizes)), rtol=0, atol=0)
