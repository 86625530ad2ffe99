"""The flags that tell a model that it is being exported."""

import subprocess
import sys

import pytest
import torch
from torch import randn

import exporter
from exporter import ExportWarning, ParityError
from exporter.testing import assert_parity
from symbolic import registry

pytestmark = pytest.mark.filterwarnings("error::exporter.ExportWarning")


@pytest.mark.parametrize("flag", [torch.onnx.is_in_onnx_export, torch.compiler.is_exporting])
def test_the_file_follows_the_flag_and_the_warning_names_its_line(flag):
    with pytest.warns(ExportWarning, match=rf"{flag.__name__}\(\) at test_flags.py:\d+"):
        program = exporter.export(lambda x: x.sigmoid() if flag() else x, randn(3))
    assert program(torch.zeros(3)).tolist() == [0.5] * 3
    assert "Matches PyTorch" not in str(program) and not flag()


def test_a_flag_that_changes_nothing_is_not_mentioned():
    program = exporter.export(lambda x: x + x if torch.onnx.is_in_onnx_export() else 2 * x, randn(3))
    assert program.proto.graph.node[0].op_type == "Add" and "Matches PyTorch" in str(program)


def test_a_model_that_runs_only_while_it_is_exported():
    def model(x):
        assert torch.onnx.is_in_onnx_export()
        return -x

    with pytest.warns(ExportWarning, match="is_in_onnx_export"):
        assert exporter.export(model, randn(3)).parity.ok


def test_a_flag_excuses_no_fault(monkeypatch):
    monkeypatch.setattr(
        registry, "_SYMBOLIC", registry._SYMBOLIC | registry.rule_table({"sin.default": lambda g, x: g.Cos(x)})
    )
    with pytest.raises(ParityError, match=r"aten\.sin"):
        exporter.export(lambda x: x.sin() if torch.onnx.is_in_onnx_export() else x, randn(3))


def test_shape_as_tensor_follows_the_sizes():
    def model(x):
        return x.topk(torch._shape_as_tensor(x)[0].clamp(max=3), 0).values, torch._shape_as_tensor(x)

    program = assert_parity(model, randn(5, 2), dynamic_axes={"x": {0: "n"}})
    assert program(randn(2, 2))[1].tolist() == [2, 2] and not program.notes


def test_torch_onnx_is_loaded_only_by_a_model_that_uses_it():
    script = """
import sys, torch, exporter
exporter.export(torch.nn.Linear(2, 2), torch.ones(2))
assert not {"torch.onnx", "onnxscript", "exporter.hooks.operator"} & set(sys.modules)
program = exporter.export(lambda x: -x if torch.onnx.is_in_onnx_export() else x, torch.ones(1), verify=False)
assert program(torch.ones(1)) == -1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_view_of_a_weight_can_be_looked_up_by_its_address():
    layer = torch.nn.Linear(30, 30)
    rounded = {layer.weight.data_ptr(): layer.weight.detach().round()}
    assert_parity(lambda x: x @ rounded[layer.weight[:, :].data_ptr()], randn(2, 30))
    with pytest.raises(exporter.UnsupportedError, match="reads a tensor's memory"):
        exporter.export(lambda x: x + x[:].data_ptr(), randn(2))
