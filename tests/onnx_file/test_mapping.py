import os

import onnx
import pytest
import torch
from google.protobuf.message import DecodeError
from torch import nn

import exporter
from exporter.onnx_file.mapping import with_mapped_weights
from exporter.runtime import RunError, Session


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(3, 201), nn.Linear(201, 201), nn.Tanh(), nn.Linear(201, 101))


@pytest.fixture
def path(model, tmp_path):
    return exporter.export(model, torch.ones(2, 3), tmp_path / "m.onnx", verify=False).files[0]


def test_it_is_the_same_model_without_the_large_weights(path):
    mapped = with_mapped_weights(path)
    assert mapped.ByteSize() < path.stat().st_size / 10
    onnx.load_external_data_for_model(mapped, str(path.parent))
    for tensor in mapped.graph.initializer:
        tensor.ClearField("data_location")
    assert mapped == onnx.load(path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_brief_session_gives_the_same_results_under_any_name(model, path, tmp_path, link):
    (tmp_path / "elsewhere").mkdir()
    link(path, other := tmp_path / "elsewhere" / "other.onnx")
    x = torch.randn(2, 3)
    for name in (path, other):
        torch.testing.assert_close(Session(name, brief=True).run({"input": x})[0], model(x))


def test_a_truncated_file_is_no_model(path):
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(DecodeError):
        with_mapped_weights(path)
    with pytest.raises(RunError, match="cannot load"):
        Session(path, brief=True)
