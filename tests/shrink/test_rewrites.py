"""The rewrites on hand-written graphs, which fix the forms that a weight is read in."""

import onnx
import pytest
import torch

from exporter.onnx_file.saving import serialize
from exporter.runtime import Session
from exporter.shrink import Model, quantize, to_float16

IN_BRANCHES = """
    size = Size(x)
    limit = Constant<value = int64 {200}>()
    long = Greater(size, limit)
    y = If(long) <
        then_branch = a () => (float[] p) { p = MatMul(x, square) },
        else_branch = b () => (float[] q) { r = Relu(x)  q = MatMul(r, square) }
    >"""
IN_A_LOOP = """
    rounds = Constant<value = int64 {2}>()
    go = Constant<value = bool {1}>()
    first = MatMul(x, square)
    y, each = Loop(rounds, go, first) <body = a (int64 i, bool c, float[] s) => (bool d, float[] t, float[] u) {
        d = Identity(c)
        t = MatMul(s, square)
        u = Add(t, first)
    }>"""
GRAPHS = {
    "matmul": "p = MatMul(x, square)  y = Add(p, bias)",
    "transposed": "t = Transpose(tall)  y = MatMul(x, t)",
    "gemm": "y = Gemm<transB = 1>(x, square, bias)",
    "scaled gemm": "y = Gemm<alpha = 2.0>(x, square)",
    "ragged blocks": "p = Gemm<transB = 1>(x, tall)  y = MatMul(p, tall)",
    "weight on the left": "t = Transpose(x)  y = MatMul(square, t)",
    "tied table": "i = ArgMax<axis = 1, keepdims = 0>(x)  e = Gather(tall, i)  y = Gemm<transB = 1>(e, tall)",
    "convolution": "a = Constant<value = int64[1] {2}>()  u = Unsqueeze(x, a)  y = Conv<pads = [1, 1]>(u, kernel)",
    "recurrent": "a = Constant<value = int64[1] {0}>()  u = Unsqueeze(x, a)  y = RNN<hidden_size = 64>(u, rnn, rnn)",
    "experts": "y = MatMul(x, stack)",
    "branches": IN_BRANCHES,
    "loop": IN_A_LOOP,
}
SHAPES = {"square": (64, 64), "tall": (75, 64), "bias": (64,), "kernel": (32, 64, 3), "rnn": (1, 64, 64)}
SHAPES["stack"] = (4, 64, 64)


def build(body, **weights):
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g (float[n, 64] x) => (float[] y) {{ {body} }}'
    )
    torch.manual_seed(0)
    model = Model(proto, {name: torch.randn(shape) / 8 for name, shape in SHAPES.items()} | weights)
    model.drop_unused()
    return model


def run(model, x):
    return Session(serialize(model.proto, model.weights)).run({"x": x})[0]


def size(model):
    return sum(weight.nbytes for weight in model.weights.values())


def error(model, original, x):
    expected = run(original, x)
    return float((run(model, x) - expected).norm() / expected.norm())


@pytest.mark.parametrize("graph", GRAPHS)
def test_float16_halves_the_weights(graph):
    original, model = build(GRAPHS[graph]), build(GRAPHS[graph])
    assert to_float16(model, [{"x": torch.randn(2, 64)}]) == []
    assert size(model) == size(original) / 2
    for rows in (1, 5):
        assert error(model, original, torch.randn(rows, 64)) < 2e-3


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("bits, tolerance", [(8, 0.02), (4, 0.2)])
def test_quantisation_shrinks_the_weights(graph, bits, tolerance):
    original, model = build(GRAPHS[graph]), build(GRAPHS[graph])
    quantize(model, bits)
    layouts = 2 if graph == "ragged blocks" else 1
    assert size(model) < 0.35 * layouts * size(original)
    for rows in (1, 5):
        assert error(model, original, torch.randn(rows, 64)) < tolerance


@pytest.mark.parametrize("graph", ["matmul", "tied table", "loop"])
def test_both_rewrites_together(graph):
    original, model = build(GRAPHS[graph]), build(GRAPHS[graph])
    quantize(model, 8)
    to_float16(model, [{"x": torch.randn(2, 64)}])
    assert error(model, original, torch.randn(3, 64)) < 0.02
    assert run(model, torch.empty(0, 64)).shape[0] == 0


@pytest.mark.parametrize("graph, rows", [("matmul", 2), ("branches", 2), ("branches", 9), ("loop", 2)])
@pytest.mark.parametrize("scale", [1e6, 1e-7])
def test_values_outside_float16_stay_in_float32(graph, rows, scale):
    original, model = build(GRAPHS[graph]), build(GRAPHS[graph])
    x = torch.randn(rows, 64) * scale
    assert "MatMul" in to_float16(model, [{"x": x}])
    assert error(model, original, x) < 2e-3


def test_a_value_that_overflows_only_in_a_later_round_is_seen():
    model = build(IN_A_LOOP, square=torch.eye(64) * 50)
    assert to_float16(model, [{"x": torch.ones(1, 64)}]) == ["MatMul"]
    assert run(model, torch.ones(1, 64)).unique().tolist() == [50**3]


def test_a_mask_constant_and_softmax_stay_in_float32():
    model = build("p = MatMul(x, square)  m = Add(p, bias)  y = Softmax(m)", bias=torch.full((64,), -1e9))
    assert to_float16(model, [{"x": torch.randn(2, 64)}]) == ["Add"]
    assert run(model, torch.randn(2, 64)).isfinite().all()


def test_a_table_of_masks_is_not_quantised():
    masks = torch.full((64, 64), -torch.inf).triu(1)
    model = build("i = ArgMax<axis = 1, keepdims = 0>(x)  y = Gather(masks, i)", masks=masks)
    quantize(model, 8)
    assert torch.equal(run(model, torch.eye(64)), masks)


def test_a_narrow_table_is_not_padded_to_a_block():
    body = "i = ArgMax<axis = 1, keepdims = 0>(x)  y = Gather(table, i)"
    original, model = (build(body, table=torch.linspace(1, 2, 2048).view(256, 8)) for _ in range(2))
    quantize(model, 8)
    assert size(model) < 0.4 * size(original)
    assert error(model, original, torch.randn(9, 64)) < 0.01


def test_the_smallest_kernels_are_spared():
    body = GRAPHS["convolution"].replace("y =", "c =") + "  y = Conv(c, large)"
    model = build(body, large=torch.randn(8192, 32, 1))
    quantize(model, 8)
    assert (model.weights["kernel"].dtype, model.weights["large.int8"].dtype) == (torch.float32, torch.int8)
