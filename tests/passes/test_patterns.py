"""Simplifications, formulas and merges: each pattern, and what only looks like it."""

import math

import pytest
import torch
from torch.nn import functional

from exporter import targets
from tests.support.graphs import noise, ops
from tests.support.ops import check

GAIN, SHIFT, MATRIX = noise(8), noise(8, seed=1), noise(8, 40)
ROOT = math.sqrt(2 / math.pi)


def centred(x):
    return x - x.mean(-1, keepdim=True)


def rms(x, axis=-1):
    return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 1e-6)


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: x.transpose(0, 1).permute(1, 0, 2).relu(), "Relu"),
        (lambda x: x.transpose(0, 1).transpose(-1, 1), "Transpose"),
        (lambda x: x.unflatten(2, (2, 4)).flatten(2).relu(), "Relu"),
        (lambda x: x[None].squeeze(0).relu(), "Relu"),
        (lambda x: (1 * x[:, :] / 1).float().relu(), "Relu"),
        (lambda x: torch.cat([torch.tensor([]), x], 1).relu(), "Relu"),
        (lambda x: x.chunk(4, -1), "Split"),
        (lambda x: (x[..., 5:], x[..., :-3]), "Split"),
        (lambda x: (x[..., 4:], x[..., :5]), "Slice Slice"),
        (lambda x: (x[..., ::2], x[..., 1::2]), "Slice Slice"),
        (lambda x: torch.addmm(MATRIX[0].exp(), x.view(-1, 8), MATRIX).view(*x.shape[:2], 40), "MatMul Add"),
        (lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))), "Gelu"),
        (lambda x: x * (torch.erf(x * 0.70710678) + 1) / 2, "Gelu"),
        (lambda x: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.044715 * x**3))), "Gelu"),
        (lambda x: x * (0.5 * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))), "Gelu"),
        (lambda x: GAIN * rms(x), "RMSNormalization"),
        (lambda x: x / ((x * x).mean(2, keepdim=True) + 1e-5).sqrt() * (1 + GAIN), "RMSNormalization"),
        (lambda x: rms(centred(x)) * GAIN + SHIFT, "LayerNormalization"),
        (lambda x: centred(x) / (x.var(-1, unbiased=False, keepdim=True) + 1e-5).sqrt(), "LayerNormalization"),
    ],
)
def test_becomes(function, expected):
    assert list(ops(check(function, "b, s, 8", opset_version=23)).elements()) == expected.split()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.5 * x * (1 + torch.erf(x / 1.4)),
        lambda x: 0.5 * x * (1 + torch.erf(-x / math.sqrt(2))),
        lambda x: 0.5 * x.sin() * (1 + torch.erf(x / math.sqrt(2))),
        lambda x: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.044715 * x**2))),
        lambda x: rms(x, axis=1),
        lambda x: x.sin() * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        lambda x: centred(x) / (x.var(-1, keepdim=True) + 1e-5).sqrt(),
        lambda x: rms(x.double()),
    ],
)
def test_a_look_alike_is_left_alone(function):
    found = ops(check(function, "b, 8, 8", opset_version=23))
    assert not found.keys() & {"Gelu", "RMSNormalization", "LayerNormalization"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (functional.layer_norm(x, [8]) + SHIFT) * GAIN,
        lambda x: functional.layer_norm(x, [8], GAIN) * GAIN + SHIFT + SHIFT,
        lambda x: rms(x) * GAIN[:, None],
        lambda x: x.long() * 1.0,
        lambda x: x * torch.ones(1, 1, 1, 1),
    ],
)
def test_order_promotion_and_broadcasting_are_respected(function):
    check(function, "b, 8, 8", opset_version=23)


def test_a_norm_in_float32_of_a_half_tensor_is_one_node():
    gain = GAIN.half()
    program = check(lambda x: gain * rms(x.float()).half(), "b, 8:float16", opset_version=23)
    assert ops(program) == {"RMSNormalization": 1}


def test_branches_and_loop_bodies_are_optimised():
    def function(x):
        for _ in range(x.shape[1]):
            x = rms(x) * GAIN
        return rms(x.sin()) if x.shape[0] > 2 else x.cos()

    found = ops(check(function, "b, s, 8", opset_version=23, plain=False))
    assert (found["Loop"], found["If"], found["RMSNormalization"], found["Pow"]) == (1, 1, 2, 0)


def test_slices_in_different_branches_do_not_share_a_split():
    def function(x):
        return x[:, :4].sin() if x.shape[0] > 2 else x[:, 4:].cos()

    assert "Split" not in ops(check(function, "b, 8"))


def test_the_traced_graph_is_left_as_it_was():
    traced = check(lambda x: rms(x.transpose(0, 1)) * GAIN, "b, s, 8", optimize=False).ir
    text, makers = str(traced), [node.outputs[0].node for node in traced.block.nodes]
    assert str(targets.find("portable").optimize(traced, 23)) != text
    assert str(traced) == text
    assert [node.outputs[0].node for node in traced.block.nodes] == makers


@pytest.mark.parametrize(
    "target, expected",
    [
        ("onnxruntime-cpu", {"MatMul": 1, "Sum": 1, "LayerNormalization": 1, "Mul": 1}),
        ("onnxruntime-cuda", {"MatMul": 1, "SkipLayerNormalization": 1, "Mul": 1}),
    ],
)
def test_a_residual_sum_joins_its_norm_and_is_still_there_for_others(target, expected):
    weight = noise(8, 8)

    def function(x):
        total = x + functional.linear(x, weight, SHIFT)
        return functional.layer_norm(total, [8], GAIN, SHIFT) * total

    assert ops(check(function, "b, s, 8", target=target)) == expected


def test_projections_of_one_tensor_are_packed_for_cuda():
    layers = [(noise(n, 64), noise(n) if n != 32 else None) for n in (64, 32, 16)]
    program = check(lambda x: [functional.linear(x, *layer) for layer in layers], "b, s, 64", target="onnxruntime-cuda")
    assert ops(program) == {"MatMul": 1, "Add": 1, "Split": 1}


def test_the_cpu_target_keeps_a_bias_out_of_gelu():
    weight = noise(8, 8)
    program = check(lambda x: functional.gelu(functional.linear(x, weight, SHIFT)), "b, s, 8", target="onnxruntime-cpu")
    assert [1, 8] in [list(tensor.dims) for tensor in program.proto.graph.initializer]


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_a_target_takes_the_latest_opset_that_runs_the_model():
    assert check(lambda x: x + 1, "b", target="onnxruntime-cpu").opset == 23
    assert check(lambda x: x + torch.rand_like(x), "b", target="onnxruntime-cpu", verdicts=["random"]).opset == 20
