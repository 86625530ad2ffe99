"""`nonzero` has shape (z, rank) with z <= numel, and that bound follows z into later operators."""

import pytest
import torch

import exporter
from tests.support.ops import PROVIDERS, check

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)
ROWS = "n<=11, 7"


def none_and_all(*shape):
    return [(torch.zeros(shape),), (torch.ones(shape),)]


def upper_bounds(program):
    return program.ir.block.results[0].type.upper_bounds


@pytest.mark.parametrize(
    ("spec", "shape", "inferred"),
    [
        ("", (), "z<=1, 0"),
        ("5", (5,), "z<=5, 1"),
        ("2, 0", (2, 0), "0, 2"),
        (ROWS, (11, 7), "z<=77, 2"),
        ("n, 7", (2, 7), "z<=7*n, 2"),
        ("a<=2, b<=3, 4", (2, 3, 4), "z<=24, 3"),
    ],
)
def test_shape_and_bound(spec, shape, inferred, provider):
    check(torch.nonzero, spec, infers=inferred, others=none_and_all(*shape), providers=[provider])


def test_unknown_rank_includes_scalars(provider):
    others = [*none_and_all(), *none_and_all(3), *none_and_all(2, 0, 2), *none_and_all(2, 1, 2)]
    check(torch.nonzero, (torch.randn(2, 3).relu(), "..."), others=others, providers=[provider])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_nan_and_the_tiniest_numbers_count(dtype, provider):
    x = torch.tensor([0.0, torch.nan, -0.0, torch.finfo(dtype).tiny, -torch.inf], dtype=dtype)
    check(torch.nonzero, x, providers=[provider])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x[x > 0], [77]),
        (lambda x: x[x[:, 0] > 0], [11, 7]),
        (lambda x: x[:, x.sum(0) > 0], [11, 7]),
        (lambda x: x.masked_select(x[:, :1] > 0), [77]),
        (lambda x: x.round().unique(), [77]),
        (lambda x: x[x > 0].round().unique_consecutive(), [77]),
        (lambda x: torch.where(x > 0)[1], [77]),
        (lambda x: torch.argwhere(x > 0).flatten(), [154]),
        (lambda x: torch.cat([x[x > 0], x[:, 0]]), [88]),
        (lambda x: torch.ones(x.relu().nonzero().shape[0] + 1, 3), [78, 3]),
    ],
)
def test_bounds_flow(function, expected, provider):
    assert upper_bounds(check(function, ROWS, others=none_and_all(11, 7), providers=[provider])) == expected


def test_one_mask_gives_one_size(provider):
    program = check(lambda x: x[x > 0] + (2 * x)[x > 0], ROWS, infers="z<=77", providers=[provider])
    assert not program.ir.conditions


def test_a_condition_within_the_bound_is_proved(provider):
    program = check(lambda x: x if x.nonzero().shape[0] <= 77 else -x, ROWS, providers=[provider])
    assert not program.ir.conditions


def test_the_summary_shows_the_bound_of_a_dim(provider):
    shapes = ({0: torch.export.Dim("n", max=11)},)
    program = exporter.export(lambda x: x.nonzero(), (torch.eye(7),), dynamic_shapes=shapes, providers=[provider])
    assert "z<=77, 2" in str(program)
