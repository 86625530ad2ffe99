import pytest
import torch
from torch import nn

import exporter
from exporter.errors import UsageError
from exporter.passes.deferred import Deferred
from tests.support.graphs import noise, ops, stored_bytes
from tests.support.ops import check

WEIGHT = noise(96, 96)


def batch_norm(kind, channels, **options):
    norm = kind(channels, **options)
    for seed, tensor in enumerate((*norm.parameters(), norm.running_mean)):
        tensor.data = noise(channels, seed=seed)
    norm.running_var = noise(channels, seed=9).abs() + 0.1
    return norm


def test_work_on_a_weight_is_done_at_the_export():
    program = check(lambda x: x @ (WEIGHT.exp() * 2).t(), "b, 96")
    assert ops(program) == {"MatMul": 1}


def test_a_weight_that_is_only_cut_up_is_stored_in_pieces():
    program = check(lambda x: [x @ part for part in WEIGHT.chunk(3, 1)], "b, 96")
    assert ops(program) == {"MatMul": 3}
    assert stored_bytes(program) == WEIGHT.nbytes


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ WEIGHT.repeat(1, 4),
        lambda x: x.double() @ WEIGHT.double(),
        lambda x: x @ WEIGHT @ WEIGHT.exp(),
        lambda x: x @ WEIGHT @ WEIGHT[:, :48],
        lambda x: x @ WEIGHT @ torch.ones(96, 96).tril(),
    ],
)
def test_folding_never_bloats_the_file(function):
    assert stored_bytes(check(function, "b, 96")) < WEIGHT.nbytes + 200


def test_a_long_chain_on_a_weight_meets_no_recursion_limit():
    def function(x):
        weight = WEIGHT
        for _ in range(1200):
            weight = weight.neg()
        return x @ weight

    assert ops(check(function, WEIGHT[:2], derive=False)) == {"MatMul": 1}


def test_quantisation_of_a_weight_stays_in_the_file():
    program = check(
        lambda x: x @ torch.fake_quantize_per_tensor_affine(WEIGHT, 0.1, 0, -128, 127), "b, 96", verdicts=["rounding"]
    )
    assert ops(program)["DequantizeLinear"] == 1


@pytest.mark.parametrize(
    "layer, norm, shape",
    [
        (lambda: nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d, "b, 32, 5, 5"),
        (lambda: nn.Conv1d(4, 32, 3, groups=2, padding="same"), nn.BatchNorm1d, "b, 4, 7"),
        (lambda: nn.ConvTranspose2d(32, 32, 3), nn.BatchNorm2d, "b, 32, 3, 3"),
        (lambda: nn.Linear(4, 32), nn.BatchNorm1d, "b, 4"),
    ],
)
@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_joins_the_layer_before_it(layer, norm, shape, affine):
    torch.manual_seed(0)
    assert ops(check(nn.Sequential(layer(), batch_norm(norm, 32, affine=affine)), shape)).total() == 1


@pytest.mark.parametrize(
    "layer, shape",
    [
        (lambda: nn.Linear(4, 4), "b, 4, 4"),  # its features are not the norm's channels
        (lambda: nn.Conv1d(4, 4, 1), "4, 4"),  # without a batch, neither are these
        (lambda: nn.ConvTranspose1d(4, 4, 1, groups=2), "b, 4, 4"),
    ],
)
def test_batch_norm_over_another_axis_stays(layer, shape):
    torch.manual_seed(0)
    assert ops(check(nn.Sequential(layer(), batch_norm(nn.BatchNorm1d, 4)), shape))["BatchNormalization"] == 1


def test_a_convolution_that_is_read_twice_runs_once():
    torch.manual_seed(0)
    conv, norm = nn.Conv1d(4, 4, 1), batch_norm(nn.BatchNorm1d, 4).eval()
    assert ops(check(lambda x: norm(y := conv(x)) + y, "b, 4, 3"))["Conv"] == 1


def test_a_frozen_batch_norm_joins_too():
    torch.manual_seed(0)
    conv, scale, shift = nn.Conv2d(4, 4, 1), noise(1, 4, 1, 1), noise(4, 1, 1)
    assert ops(check(lambda x: conv(x) * scale + shift, "b, 4, 4, 4")) == {"Conv": 1}
    assert ops(check(lambda x: conv(x) * scale.flatten(), "b, 4, 4, 4"))["Mul"] == 1


def test_a_folded_weight_is_not_kept_and_notices_a_change_of_its_source(tmp_path):
    model = nn.Sequential(nn.Conv2d(32, 32, 3), batch_norm(nn.BatchNorm2d, 32))
    program = exporter.export(model, noise(1, 32, 3, 3), verify=False)
    (weight,) = program.weights.values()
    assert isinstance(weight, Deferred)
    assert weight.numpy().shape == (32, 32, 3, 3)
    with torch.inference_mode():
        program.save(tmp_path / "before.onnx")
    nn.init.zeros_(model[0].weight)
    with pytest.raises(UsageError, match="has changed"):
        program.save(tmp_path / "after.onnx")
