"""The files for CUDA, run on the CPU: what they compute, and that they hold the forms which that provider needs."""

import math

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import exporter
from exporter.onnx_file.saving import serialize
from exporter.onnx_file.subgraphs import all_graphs
from exporter.runtime import Session
from exporter.shrink import Model, to_float16
from tests.support.graphs import noise, ops
from tests.support.ops import check

FOR_CUDA = {"target": "onnxruntime-cuda", "providers": ["cpu"]}
CACHE_AXES = {"x": {1: "new"}, "keep": {1: "past + new"}, "keys": {2: "past"}, "values": {2: "past"}}


def nodes(proto, op):
    return [node for graph in all_graphs(proto.graph) for node in graph.node if node.op_type == op]


class Step(nn.Linear):
    """A step of a decoder with two heads of 16."""

    def forward(self, x, keep, keys, values):
        query, key, value = (
            part.view(*x.shape[:2], -1, 16).transpose(1, 2) for part in super().forward(x).chunk(3, -1)
        )
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        places = torch.arange(keys.shape[2])
        mask = keep[:, None, None] & (places <= places[-x.shape[1] :, None])
        return functional.scaled_dot_product_attention(query, keys, values, mask), keys, values


def step(past, new, hidden=0):
    keep = (torch.arange(past + new) >= hidden)[None]
    return noise(1, new, 32), keep, noise(1, 2, past, 16), noise(1, 2, past, 16, seed=1)


def export_step():
    examples = [step(past, new, hidden) for past, new in [(0, 5), (6, 1), (7, 1), (4, 2)] for hidden in (0, 2)]
    return exporter.export(Step(32, 96), step(3, 2), dynamic_axes=CACHE_AXES, examples=examples, **FOR_CUDA)


def test_a_mask_is_dropped_where_it_is_causal_and_otherwise_gets_aligned_keys():
    program = export_step()
    masked, unmasked = sorted(nodes(program.proto, "Attention"), key=lambda node: node.input[3], reverse=True)
    assert unmasked.input[3] == "" and "is_causal" in [each.name for each in unmasked.attribute]
    model = program.model_proto
    [test] = nodes(model, "If")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (test.input[0], masked.input[3]))
    session = Session(model.SerializeToString())
    for past, new, hidden in [(0, 5, 0), (8, 1, 0), (9, 1, 1), (5, 2, 3)]:
        *_, is_dropped, bias = session.run(program.feeds(*step(past, new, hidden)))
        assert (bool(is_dropped), bias.shape[-1]) == (hidden == 0, math.ceil((past + new) / 4) * 4)


def test_float16_covers_attention_and_the_cache():
    program = export_step()
    model = Model(program.proto, program.weights)
    to_float16(model, [program.feeds(*step(3, 2))])
    file = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(serialize(model.proto, model.weights)))
    infos = [each for graph in all_graphs(file.graph) for each in (*graph.input, *graph.output, *graph.value_info)]
    halves = {each.name for each in infos if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    assert all(set(filter(None, node.input)) <= halves for node in nodes(file, "Attention"))
    assert [each.name in halves for each in file.graph.input] == [False, False, True, True]
    assert [each.name in halves for each in file.graph.output] == [False, True, True]
    for inputs in (step(6, 1), step(4, 3, hidden=5)):
        got = Session(file.SerializeToString()).run(program.feeds(*inputs))
        torch.testing.assert_close(got, list(program(*inputs)), atol=5e-3, rtol=5e-3)


def test_a_row_of_huge_biases_stays_above_the_kernels_limit_and_gives_the_mean():
    mask = torch.zeros(1, 1, 4, 4)
    mask[..., 1, :] = torch.finfo(torch.float32).min
    mask[..., 2, :] = -math.inf
    program = exporter.export(functional.scaled_dot_product_attention, (*noise(3, 1, 2, 4, 8), mask), **FOR_CUDA)
    model = program.model_proto
    model.graph.output.add(name=nodes(model, "Attention")[0].input[3])
    *_, bias = Session(model.SerializeToString()).run(program.feeds(*noise(3, 1, 2, 4, 8), mask))
    assert -1e30 < bias.min() < -1e20


def test_a_convolutional_network_gets_the_opset_that_has_its_kernels():
    program = exporter.export(nn.Sequential(nn.MaxPool2d(2), nn.GroupNorm(2, 4)), noise(1, 4, 6, 6), **FOR_CUDA)
    assert program.opset == 20
    assert {"MaxPool", "InstanceNormalization"} <= ops(program).keys()


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d((2, 3), 2, 0, 2, ceil_mode=True),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.ELU(0.5),
        nn.SELU(),
    ],
    ids=str,
)
def test_at_opset_23_layers_avoid_the_operators_that_lost_their_kernels(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    program = check(layer, "b, 4, h=7, w=8", opset_version=23, plain=False, **FOR_CUDA)
    assert not ops(program).keys() & {"MaxPool", "InstanceNormalization", "Elu", "Selu"}


@pytest.mark.parametrize("function", [torch.sum, lambda x: x.mean(0), lambda x: (x > 0).any(0)])
def test_a_reduction_that_may_be_over_nothing_keeps_its_axes(function):
    program = check(function, "n, 4", **FOR_CUDA)
    reductions = [node for node in program.proto.graph.node if node.op_type.startswith("Reduce")]
    assert {each.i for node in reductions for each in node.attribute if each.name == "keepdims"} == {1}


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_ranks_no_infinity(largest):
    x = torch.tensor([[-math.inf, torch.finfo(torch.float32).min, 0, math.inf]])
    program = exporter.export(lambda x: x.topk(4, largest=largest), x, **FOR_CUDA)
    model = program.model_proto
    model.graph.output.add(name=nodes(model, "TopK")[0].input[0])
    *_, keys = Session(model.SerializeToString()).run({"x": x})
    assert (keys.min() if largest else keys.max()).abs() < torch.finfo(keys.dtype).max


def test_bfloat16_is_computed_as_such_and_still_verified_on_the_cpu(tmp_path):
    inputs = [x.bfloat16() if x.is_floating_point() else x for x in step(3, 2)]
    model = nn.Sequential(nn.Linear(256, 256), nn.RMSNorm(256)).bfloat16()
    for program in (
        exporter.export(Step(32, 96).bfloat16(), tuple(inputs), dynamic_axes=CACHE_AXES, **FOR_CUDA),
        exporter.export(model, noise(2, 256).bfloat16(), tmp_path / "model.onnx", **FOR_CUDA),
    ):
        widened = {node.output[0] for node in nodes(program.proto, "Cast") if node.attribute[0].i == 1}
        products = [node for op in ("MatMul", "Gemm", "Attention") for node in nodes(program.proto, op)]
        assert products and not any(widened.intersection(node.input) for node in products)
        assert program.parity.trials
