import pytest
import torch

pytestmark = [
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot script"),
    pytest.mark.filterwarnings("ignore:.*deprecated"),
]


@pytest.mark.parametrize("name", ["model.pt", "model.jit"])
def test_a_torchscript_file_is_converted_once_it_is_trusted(cli, name):
    torch.jit.script(torch.nn.Linear(4, 3)).save(name)
    refused = cli(f"convert {name} --input input:batch,4 -o m.onnx")
    assert refused.status == 2
    assert "--trust" in refused.err
    run = cli(f"convert {name} --input input:batch,4 -o m.onnx --trust")
    assert (run.status, run.err) == (0, "")
    assert "float32[batch, 3]" in run.out
    assert "Matches PyTorch" in run.out
    assert cli(f"check {name} --onnx m.onnx --input input:batch,4 --trust").status == 0


def test_a_torchscript_file_needs_its_inputs_described(cli):
    torch.jit.trace(torch.nn.Linear(4, 3), torch.ones(4)).save("model.pt")
    run = cli("convert model.pt -o m.onnx --trust")
    assert run.status == 2
    assert "--input" in run.err
