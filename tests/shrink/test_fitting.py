"""Calibrated 4-bit matrices."""

import onnx
import pytest
import torch

from exporter.onnx_file.saving import serialize
from exporter.runtime import Session
from exporter.shrink import Model, quantize, to_float16
from exporter.shrink.observation import observe
from exporter.shrink.rounding import Moments


def build(body, ports="float[n, d] x", **weights):
    text = f'<ir_version: 10, opset_import: ["": 20]> g ({ports}) => (float[] y) {{ {body} }}'
    return Model(onnx.parser.parse_model(text), weights)


def run(model, **feeds):
    return Session(serialize(model.proto, model.weights)).run(feeds)[0]


def quantized(model, calibration=()):
    copy = Model(model.proto, model.weights)
    quantize(copy, 4, calibration)
    return copy


def error(model, original, **feeds):
    want = run(original, **feeds)
    return float((run(model, **feeds) - want).norm() / want.norm())


def size(model):
    return sum(weight.nbytes for weight in model.weights.values())


def bits(model):
    nodes = [node for node in model.nodes() if node.op_type == "MatMulNBits"]
    return [onnx.helper.get_node_attr_value(node, "bits") for node in nodes]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("depth", [100, 192, 576, 2112])
def test_rounding_that_knows_the_inputs_loses_less_on_fresh_ones(depth):
    mixing = torch.randn(12, depth)
    model = build("y = MatMul(x, w)", w=torch.randn(depth, 32))
    fitted = quantized(model, [{"x": torch.randn(2100, 12) @ mixing}])
    x = torch.randn(50, 12) @ mixing
    assert error(fitted, model, x=x) < 0.6 * error(quantized(model), model, x=x)


@pytest.mark.parametrize("x", [torch.ones(5, 64), torch.zeros(99, 64), torch.full((99, 64), torch.nan)])
def test_a_calibration_that_tells_nothing_is_not_used(x):
    model = build("y = MatMul(x, w)", w=torch.randn(64, 32))
    probe = torch.randn(9, 64)
    assert torch.equal(run(quantized(model, [{"x": x}]), x=probe), run(quantized(model), x=probe))


def test_the_matrix_that_loses_most_keeps_8_bits():
    weights = {f"w{index}": torch.randn(64, 64) for index in range(8)}
    weights["w5"][0] = 40
    body = " ".join(f"p{index} = MatMul(x, w{index})" for index in range(8)) + " y = Sum(p0,p1,p2,p3,p4,p5,p6,p7)"
    x = torch.randn(200, 64).index_fill(1, torch.tensor(0), 0.03)
    assert bits(quantized(build(body, **weights), [{"x": x}])) == [4, 4, 4, 4, 4, 8, 4, 4]


@pytest.mark.parametrize("depth", [64, 80, 576])
def test_the_common_tokens_of_a_tied_table_keep_8_bits(depth):
    body = "e = Gather(table, input_ids)  t = Transpose(table)  p = MatMul(e, t)  y = Concat<axis = -1>(e, p)"
    model = build(body, "int64[b, n] input_ids", table=torch.randn(256, depth))
    fitted = quantized(model, [{"input_ids": torch.randint(60, (8, 128))}])
    assert bits(fitted) == [8, 4]
    assert size(fitted) < 0.9 * size(quantized(model))
    want, got = (run(each, input_ids=torch.arange(256)[None])[0] for each in (model, fitted))
    errors = (got - want)[:, :depth].norm(dim=1) / want[:, :depth].norm(dim=1)
    assert errors[:64].max() < 0.02 < errors[64:].min() <= errors.max() < 0.25
    assert (got - want).norm() < 0.25 * want.norm()
    to_float16(fitted, [{"input_ids": torch.arange(256)[None]}])
    assert (run(fitted, input_ids=torch.arange(256)[None])[0] - got).norm() < 0.02 * got.norm()
    assert bits(quantized(model, [{"input_ids": torch.randint(256, (8, 128))}])) == [8]


def test_values_are_watched_across_stretches_sequences_and_branches():
    chain = " ".join(f"v{index + 1} = Add(v{index}, x)" for index in range(20))
    body = f"""s = SequenceConstruct(x)  v0 = Identity(x)  {chain}
        zero = Constant<value = int64 {{0}}>()  go = Constant<value = bool {{1}}>()  first = SequenceAt(s, zero)
        w = If(go) <then_branch = a () => (float[] p) {{ p = Mul(v3, v20) }},
                    else_branch = b () => (float[] q) {{ q = Neg(v1) }}>
        y = Sub(w, first)"""
    names = ["x", "y", *(f"v{index}" for index in range(21))]
    seen = dict(observe(build(body), [{"x": torch.ones(rows, 1)} for rows in (1, 3)], names, Moments))
    assert {name: float(each.squares / each.rows) ** 0.5 for name, each in seen.items()} == {
        "x": 1,
        "y": 83,
        **{f"v{index}": index + 1 for index in range(21)},
    }
