import os

import pytest
import torch
from torch import nn

import exporter
from exporter.onnx_file import protobuf_stream
from exporter.runtime import Session


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 64))


@pytest.mark.parametrize(
    "options, share, error",
    [
        ({"quantize": "int8"}, 0.32, 0.03),
        ({"quantize": "int4"}, 0.2, 0.2),
        ({"quantize": "int4", "dtype": "float16"}, 0.2, 0.2),
        ({"dtype": torch.float16}, 0.53, 2e-3),
        ({"dtype": "bfloat16"}, 0.53, 1e-2),
    ],
)
def test_the_file_and_the_program_are_the_smaller_model(model, tmp_path, options, share, error):
    x, path = torch.randn(3, 128), tmp_path / "small.onnx"
    program = exporter.export(model, x, path, **options)
    assert program.parity.ok
    assert os.path.getsize(path) < share * program.shrinkage.float32_bytes
    assert 0 < (program(x) - model(x)).norm() / model(x).norm() < error
    assert str(program.shrinkage.loss) in str(program)
    program.save(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()


def test_too_great_a_loss_leaves_the_earlier_file(model, tmp_path):
    (path := tmp_path / "small.onnx").write_bytes(b"earlier")
    with pytest.raises(exporter.ParityError, match=r"more than 0\.001"):
        exporter.export(model, torch.randn(3, 128), path, quantize="int4", tolerance=1e-3)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"earlier", ["small.onnx"])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"quantize": True}, "'int8', 'int4' or None"),
        ({"dtype": torch.float64}, "not 'float64'"),
        ({"tolerance": 0.1}, "needs quantize or dtype"),
        ({"quantize": "int8", "export_params": False}, "Leave out export_params"),
        ({"dtype": "bfloat16", "opset_version": 11}, "needs opset 13"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(exporter.UsageError, match=message):
        exporter.export(model, torch.randn(3, 128), **options)


def test_a_model_with_nothing_to_shrink_says_so():
    with pytest.warns(exporter.ExportWarning, match="no float32 weights"):
        exporter.export(torch.relu, torch.ones(2), quantize="int8")


def test_a_bfloat16_model_is_quantised(model):
    program = exporter.export(model.bfloat16(), torch.randn(3, 128).bfloat16(), quantize="int4")
    assert [node.op_type for node in program.proto.graph.node].count("MatMulNBits") == 2


def test_a_huge_model_is_tried_in_16_bits_only_where_those_are_exact(model, monkeypatch):
    monkeypatch.setattr(protobuf_stream, "PROTOBUF_LIMIT", 90_000)
    model[0].bfloat16().float()
    x = torch.randn(3, 128)
    program = exporter.export(model, x)
    with exporter.api.shrinking.trial_draft(program) as draft:
        assert {each.dtype for each in draft.weights.values() if each.dim() == 2} == {torch.bfloat16, torch.float32}
        torch.testing.assert_close(Session(draft.model).run(program.feeds(x))[0], model(x))
