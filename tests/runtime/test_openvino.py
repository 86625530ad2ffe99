import importlib.util
import subprocess
import sys

import pytest
import torch
from torch import nn

import exporter
from exporter.runtime import RunError, Session
from tests.support.graphs import noise
from tests.support.ops import check
from tests.targets import test_without_lists as programs

IN_OPENVINO = {"target": "openvino", "providers": ["openvino"]}
needs_openvino = pytest.mark.skipif(importlib.util.find_spec("openvino") is None, reason="needs OpenVINO")


def test_without_openvino_the_error_says_how_to_get_it(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "openvino" else find_spec(name, *a)
    )
    with pytest.raises(exporter.UsageError, match=r"pip install 'onnx-exporter\[openvino\]'"):
        exporter.export(torch.relu, noise(3), target="openvino")
    assert exporter.export(torch.relu, noise(3), target="openvino", providers=["cpu"]).parity.trials
    assert exporter.export(torch.relu, noise(3), target="openvino", verify=False).target == "openvino"


@needs_openvino
def test_the_target_is_verified_in_openvino_at_full_precision(tmp_path):
    model, path = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 8)), tmp_path / "model.onnx"
    program = exporter.export(model, noise(2, 256), path, dynamic_axes={"input": [0]}, target="openvino")
    assert {trial.provider for trial in program.parity.trials} == {"openvino"}
    torch.testing.assert_close(program(noise(5, 256)), model(noise(5, 256)))
    assert exporter.check(model, path, noise(2, 256), providers=["openvino"]).ok
    assert not exporter.check(model[:2], path, noise(2, 256), providers=["openvino"]).ok
    program.session().bind({"input": noise(5, 256)})()


@needs_openvino
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16], ids=str)
def test_dtypes_scalars_and_unused_inputs_pass_through(dtype):
    check(lambda x, unused: (x.flip(0), x[0]), (noise(3) * 4).abs().to(dtype), "2", **IN_OPENVINO)


@needs_openvino
def test_an_error_is_not_swallowed_on_one_thread():
    session = exporter.export(torch.add, (noise(2), noise(2)), dynamic_shapes=[{0: "a"}, {0: "b"}]).session("openvino")
    first, second = (each.name for each in session.inputs)
    session.run({first: noise(2), second: noise(2)})
    with pytest.raises(RunError, match="OpenVINO failed"):
        session.run({first: noise(2), second: noise(3)})


@needs_openvino
def test_what_is_no_model_is_an_error():
    with pytest.raises(RunError, match="OpenVINO cannot load"):
        Session(b"no model", "openvino")


def outside(x):
    return torch.from_numpy(x.numpy().byteswap())


@needs_openvino
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else outside(x), "test_openvino.py"),
        (lambda x: x.view(-1, 2) + x[:2] if x.shape[0] % 2 == 0 else outside(x), "test_openvino.py"),
        (lambda x: (x.sum() > 0) if x.min() > 0 else outside(x), "test_openvino.py|inside"),
        (lambda x: sum([each if each > 0 else outside(each) for each in x], x[:1]), "inside"),
    ],
)
def test_a_failed_check_is_reported_as_one(function, message):
    program = exporter.export(function, torch.ones(4), dynamic_axes={"x": [0]}, target="openvino")
    with pytest.raises(exporter.ExportError, match=f"check failed: .*({message})"):
        program(-torch.ones(5))


@needs_openvino
def test_an_error_behind_a_check_in_a_loop_is_put_down_to_that_check(tmp_path):
    def model(x, y):
        total = torch.zeros_like(y)
        for row in x:
            total = total + (y + row[: row[0].long()] if row[0] == 2 else outside(y))
        return total

    axes = {"x": [0], "y": [0]}
    inputs = (torch.full((3, 4), 2.0), torch.ones(2))
    program = exporter.export(model, inputs, tmp_path / "model.onnx", dynamic_axes=axes, target="openvino")
    with pytest.raises(exporter.ExportError, match="check failed: test_openvino"):
        program(torch.full((3, 4), 3.0), torch.ones(2))


@needs_openvino
@pytest.mark.parametrize(
    "name", ["stacked", "concatenated_after_a_first", "in_front", "of_different_lengths", "some_rounds"]
)
def test_lists_run(name):
    check(getattr(programs, name), "n, 3", **IN_OPENVINO)


@needs_openvino
def test_a_branch_between_two_ranks_runs():
    check(programs.boxes, "n, 4", **IN_OPENVINO)


@needs_openvino
@pytest.mark.slow
def test_the_telemetry_package_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('imported')")
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import torch, exporter;"
        "exporter.export(torch.relu, torch.ones(2), target='openvino')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_openvino
def test_an_input_whose_size_is_fixed_at_zero():
    program = exporter.export(lambda x, rows: x[rows], (noise(9, 5), torch.arange(0)), target="openvino")
    assert program(noise(9, 5), torch.arange(0)).shape == (0, 5)
