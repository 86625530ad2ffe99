"""The default file is plain, and is right in OpenVINO and in OpenCV."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

import exporter
from tests.support.graphs import noise, ops

torch.manual_seed(0)
LINEAR, NORM, CELL = nn.Linear(8, 8), nn.LayerNorm(8), nn.LSTM(8, 4, batch_first=True, bidirectional=True)
POSITIONS = noise(1, 6, 8)


def masked_attention(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, (x[:, None, :, :1] > 0) & (x[:, None, None, :, 1] > -1))


def infinite_mask(x):
    hidden = torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1).isinf()
    return (x @ x.mT).masked_fill(hidden, -torch.inf).softmax(-1)


def resized_positions(x):
    table = POSITIONS if x.shape[1] == 6 else F.interpolate(POSITIONS[None], x.shape[1:], mode="bilinear")[0]
    return NORM(torch.cat([x[..., 4:], x[..., :4]], -1) + table)


def two_scans(x):
    for _ in range(2):
        state, states = x.new_zeros(x.shape[0], 8), []
        for t in range(x.shape[1]):
            state = state * 0.5 + x[:, t]
            states.append(state.sin())
        x = torch.stack(states, 1)
    return x


def packed(x):
    lengths = x.shape[1] - torch.arange(x.shape[0])
    output, (hidden, cell) = CELL(rnn.pack_padded_sequence(x, lengths, batch_first=True))
    return rnn.pad_packed_sequence(output, batch_first=True)[0] + (hidden + cell).transpose(0, 1).flatten(1)[:, None]


FORMS = {
    "residual norm": lambda x: NORM(x + F.gelu(LINEAR(x))),
    "gate": lambda x: F.hardsigmoid(LINEAR(x.mean(1, keepdim=True))) * x.relu(),
    "unit rows": lambda x: F.normalize(x, dim=-1),
    "pool": lambda x: F.max_pool1d(x, 2),
    "logarithm": lambda x: (x.abs() + 1).log2(),
    "cheap branch": lambda x: x.relu() if x.shape[1] > 5 else -x,
} | {each.__name__: each for each in (masked_attention, infinite_mask, resized_positions, two_scans, packed)}


def in_openvino(path):
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = pytest.importorskip("openvino").Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda x: request.infer([x])[0]


def in_opencv(path):
    cv2 = pytest.importorskip("cv2", minversion="5.1")
    net = cv2.dnn.readNetFromONNX(path)

    def run(x):
        net.setInput(cv2.Mat(x, wrap_channels=False))
        return net.forward()

    return run


@pytest.fixture(scope="module", params=FORMS)
def exported(request, tmp_path_factory):
    function, path = FORMS[request.param], str(tmp_path_factory.mktemp("portable") / "model.onnx")
    exporter.export(function, noise(2, 6, 8), path, dynamic_axes={"x": {0: "batch", 1: "length"}}, verify=False)
    return function, path


@pytest.mark.parametrize("load", [in_openvino, in_opencv])
def test_other_runtimes_give_pytorchs_answers(exported, load):
    function, path = exported
    run = load(path)
    for x in (noise(2, 6, 8), noise(3, 9, 8), noise(1, 6, 8), noise(2, 4, 8)):
        np.testing.assert_allclose(run(x.numpy()), function(x).detach().numpy(), rtol=1e-3, atol=1e-4)


def test_only_the_target_for_onnx_runtime_has_its_tricks():
    plain, tuned = (
        exporter.export(FORMS["residual norm"], noise(2, 6, 8), target=target, verify=False)
        for target in ("portable", "onnxruntime-cpu")
    )
    assert ops(plain) == {"MatMul": 1, "Add": 2, "Gelu": 1, "LayerNormalization": 1}
    assert ops(tuned)["Sum"] == 1


def test_a_fused_node_is_named_after_its_layer():
    model = nn.Sequential(nn.Conv1d(6, 6, 1), nn.BatchNorm1d(6))
    assert [node.name for node in exporter.export(model, noise(2, 6, 8)).proto.graph.node] == ["/0/Conv"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: CELL(x)[0],
        lambda x: F.interpolate(x, 13, mode="nearest-exact"),
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: F.adaptive_avg_pool1d(x, 3),
        lambda x: F.group_norm(x, 2),
        lambda x: x.unfold(1, 2, 2),
        lambda x: F.adaptive_max_pool1d(x, 3),
    ],
)
def test_fixed_shapes_leave_no_work_on_constants_or_sizes(function):
    program = exporter.export(function, noise(2, 6, 8))
    constants = {tensor.name for tensor in program.proto.graph.initializer} | program.weights.keys() | {""}
    assert not [node.op_type for node in program.proto.graph.node if constants.issuperset(node.input)]
    assert "Shape" not in ops(program)
