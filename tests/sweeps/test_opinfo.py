"""A quick slice of the sweep."""

import pytest
import torch

from exporter.testing import assert_parity
from shape_inference import Symbol
from tests.support.ops import PROVIDERS
from tests.sweeps.opinfo import MODES, judge_op
from tests.sweeps.shapes import ShapeError, hold_to_inferred_shapes

ONE_OF_EACH_FAMILY = (
    "div.floor_rounding logsumexp cumsum index_put masked_select topk unfold nn.functional.conv1d "
    "nn.functional.layer_norm nn.functional.interpolate.linear fft.rfft linalg.solve_triangular"
)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY.split())
def test_operator(name, provider):
    for mode in MODES:
        verdict, reason = judge_op(name, mode, count=1, providers=[provider])
        assert verdict == "right" or (verdict, mode) == ("limited", "unranked"), f"{mode}: {reason}"


@pytest.mark.parametrize("claimed", [3, Symbol("z", upper=3), Symbol("z", limit=3)])
def test_a_shape_that_breaks_the_inference_is_noticed(claimed):
    graph = assert_parity(lambda x: x.neg(), (torch.ones(3),), dynamic_shapes=[{0: "n"}]).ir
    hold_to_inferred_shapes(graph, [torch.ones(5)])
    graph.block.results[0].shape = (claimed,)
    with pytest.raises(ShapeError):
        hold_to_inferred_shapes(graph, [torch.ones(5)])
