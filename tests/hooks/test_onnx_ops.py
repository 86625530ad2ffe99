"""`torch.onnx.ops` and `custom_translation_table`."""

from typing import TypeVar

import numpy as np
import pytest
import torch
from torch import rand, randn
from torch.onnx import ops

import exporter
from exporter import ExportWarning, UsageError
from exporter.testing import assert_parity

ROWS = {"x": {0: "n"}}


def operators(program):
    return [node.op_type for node in program.proto.graph.node]


def test_a_standard_node_has_its_own_sizes():
    def model(x):
        return ops.symbolic("Concat", (x, x), {"axis": 0}, dtype=x.dtype, shape=(4, 3)) + 1

    with pytest.warns(ExportWarning, match=r'torch.onnx.ops.symbolic\("Concat"\) at test_onnx_ops.py'):
        program = exporter.export(model, randn(2, 3), dynamic_axes=ROWS)
    assert program(torch.ones(5, 3)).tolist() == [[2] * 3] * 10


def test_a_node_of_another_domain_has_the_declared_sizes_and_version():
    def model(x):
        shapes, dtypes = [(2 * x.shape[0], 3), ()], [x.dtype, torch.int64]
        return ops.symbolic_multi_out("com.example::Pair", (x, None, x), dtypes=dtypes, shapes=shapes, version=4)

    with pytest.warns(ExportWarning, match="not compared"):
        program = exporter.export(model, randn(2, 3), dynamic_axes=ROWS)
    assert [str(port) for port in program.outputs] == ["output_0: float32[2*n, 3]", "output_1: int64[]"]
    assert list(program.proto.graph.node[0].input) == ["x", "", "x"] and program.proto.opset_import[1].version == 4


@pytest.mark.parametrize("opset", [20, 23])
def test_attention_and_rotary_embedding_are_nodes_where_the_opset_has_them(opset):
    def model(x, cos, sin):
        turned = ops.rotary_embedding(x, cos, sin)
        return ops.attention(turned, turned, x, is_causal=True)[0]

    args = randn(2, 2, 5, 8), rand(2, 5, 4), rand(2, 5, 4)
    program = exporter.export(model, args, opset_version=opset, optimize=False)
    assert "Matches PyTorch" in str(program)
    assert (operators(program) == ["RotaryEmbedding", "Attention"]) == (opset == 23)


@torch.library.custom_op("hooks_test::scaled_norms", mutates_args=())
def scaled_norms(x: torch.Tensor, gain: float) -> torch.Tensor:
    return torch.from_numpy(np.linalg.norm(x.numpy(), axis=1, keepdims=True) * gain)


Tensor = TypeVar("Tensor")


@pytest.mark.parametrize("opset", [15, 17, 20])
@pytest.mark.parametrize("is_scripted", [False, True])
def test_a_translation_gives_the_nodes(opset, is_scripted):
    onnxscript = pytest.importorskip("onnxscript")
    op = onnxscript.opset17

    def norms(x: Tensor, gain: float) -> Tensor:
        return op.ReduceL2(x, axes=[1]) * gain

    table = {torch.ops.hooks_test.scaled_norms.default: onnxscript.script()(norms) if is_scripted else norms}
    options = {"dynamic_axes": ROWS, "opset_version": opset, "custom_translation_table": table}
    program = assert_parity(lambda x: scaled_norms(x, 2.0), randn(4, 3), **options)
    assert "ReduceL2" in operators(program) and "Matches PyTorch" in str(program)


def test_a_translation_replaces_a_built_in_operator_for_one_export():
    op = pytest.importorskip("onnxscript").opset18
    table = {torch.ops.aten.add.Tensor: lambda x, y: op.Sum(x, y)}
    assert operators(assert_parity(lambda x: x + x, randn(3), custom_translation_table=table)) == ["Sum"]
    assert operators(exporter.export(lambda x: x + x, randn(3))) == ["Add"]


@pytest.mark.parametrize("options", [{"custom_opsets": ["a"]}, {"custom_translation_table": {abs: abs}}])
def test_malformed_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        exporter.export(torch.neg, randn(3), **options)


def test_a_translation_has_operators_types_and_several_outputs():
    op = pytest.importorskip("onnxscript").opset18

    def sine(x):
        first, second = op.Split(op.Sin(x), [1, 2], axis=1)
        assert (second.rank, second.shape[1], second.dtype) == (2, 2, x.dtype)
        joined = op.Reshape(op.Concat(first, 1 - (1 - second), axis=1), [op.Gather(op.Shape(x), 0), 3])
        return op.Where(x == 9, 0, joined)

    table = {torch.ops.aten.sin.default: sine}
    program = exporter.export(lambda x: x.sin(), randn(2, 3).double(), custom_translation_table=table)
    assert "Split" in operators(program) and "Matches PyTorch" in str(program)


def test_a_scripted_function_that_calls_another_serves_both_kinds_of_hook():
    onnxscript = pytest.importorskip("onnxscript")
    op, domain = onnxscript.opset18, onnxscript.values.Opset("hooks.test", 1)

    @onnxscript.script(domain)
    def halved(x):
        return op.Div(x, op.CastLike(2.0, x))

    @onnxscript.script(domain)
    def leaky(x, slope: float):
        return op.LeakyRelu(halved(op.Add(x, x)), alpha=slope)

    class Leaky(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.nn.functional.leaky_relu(x, 0.25))
        symbolic = staticmethod(lambda g, x: g.onnxscript_op(leaky, x, slope_f=0.25))

    def model(x):
        return torch.nn.functional.leaky_relu(Leaky.apply(x), 2)

    program = exporter.export(model, randn(9), custom_translation_table={torch.ops.aten.leaky_relu.default: leaky})
    assert operators(program).count("Div") == 2 and "Matches PyTorch" in str(program)


def test_metadata_is_written_to_the_node():
    def model(x):
        return ops.symbolic("Neg", (x,), dtype=x.dtype, shape=x.shape, metadata_props={"stage": "head"}) + 1

    nodes = exporter.export(model, randn(3), verify=False).proto.graph.node
    assert [{each.key: each.value for each in node.metadata_props} for node in nodes] == [{"stage": "head"}, {}]
