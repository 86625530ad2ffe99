import os
import shlex
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import torch
from safetensors.torch import save_file

from exporter.cli import loading
from exporter.errors import ParityError
from exporter.sources import Bundle, Component, TaskMismatch

NET = "convert nets.py:Net --input x:batch,64"
DEMO = shlex.quote(f"{Path(__file__).parents[2]}/models/demo.py:SignalClassifier")


def run_file(path, x):
    session = ort.InferenceSession(path)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def test_the_file_holds_the_given_weights(cli):
    linear = torch.nn.Linear(4, 3)
    save_file(linear.state_dict(), "w.safetensors")
    run = cli("convert 'torch.nn:Linear(4, 3)' --weights w.safetensors --input x:batch,4 -o 'mes modèles/m.onnx'")
    assert (run.status, run.err) == (0, "")
    assert "x: float32[batch, 4]" in run.out
    assert "Matches PyTorch" in run.out
    x = torch.randn(7, 4)
    torch.testing.assert_close(run_file("mes modèles/m.onnx", x), linear(x))


def test_json_is_alone_on_standard_output_and_announces_random_weights(cli):
    run = cli(f"{NET} -o out --output-names scores --json")
    [file] = run.json["files"]
    assert (file["path"], file["parity"]["ok"]) == (os.path.join("out", "model.onnx"), True)
    assert (file["outputs"][0]["name"], file["outputs"][0]["shape"]) == ("scores", ["batch", 32])
    assert "random" in run.json["warnings"][0]
    assert "random" in run.err


def test_the_demo_keeps_its_branch_and_its_loop(cli):
    run = cli(f"convert {DEMO} --input signal:batch,length,8 -o demo.onnx")
    assert run.status == 0
    assert {"branches", "loops"} <= {line.split()[0] for line in run.out.splitlines()}
    assert "demo.py:" in run.out


def test_the_summary_names_the_line_that_pinned_an_axis(cli):
    run = cli("convert nets.py:Pinned --input x:batch,3 -o m.onnx")
    assert "x: float32[2, 3]" in run.out
    assert "nets.py:22" in next(line for line in run.out.splitlines() if line.startswith("pinned"))


def test_axes_that_differ_between_files_are_dynamic(cli):
    for rows in (2, 5):
        np.savez(f"{rows}.npz", x=np.ones((rows, 64), np.float32))
    assert cli("convert nets.py:Net --inputs 2.npz 5.npz -o m.onnx").status == 0
    assert run_file("m.onnx", torch.ones(9, 64)).shape == (9, 32)


@pytest.mark.parametrize("flags", ["", "--input x:1, 64", "-i -1 64"])
def test_inputs_may_be_inferred_or_typed_with_spaces(cli, flags):
    assert cli(f"convert nets.py:Net -o m.onnx {flags}").status == 0
    assert run_file("m.onnx", torch.ones(1, 64)).shape == (1, 32)


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_saved_models_need_trust(cli, name):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    if name == "m.pt":
        torch.save(model, name)
    else:
        torch.export.save(torch.export.export(model, (x,)), name)
    refused = cli(f"convert {name} --input x:2,4 -o m.onnx")
    assert (refused.status, "--trust" in refused.err, os.path.exists("m.onnx")) == (2, True, False)
    assert cli(f"convert {name} --input x:2,4 -o m.onnx --trust").status == 0
    torch.testing.assert_close(run_file("m.onnx", x), model(x))


@pytest.mark.parametrize(
    "flags, share, error",
    [("--dtype float16", 0.55, 2e-3), ("--quantize int8", 0.35, 2e-2), ("--quantize int4 --external-data", 0.25, 0.2)],
)
def test_smaller_files_report_their_true_size_and_error(cli, flags, share, error):
    cli(f"{NET} -o full.onnx")
    [file] = cli(f"{NET} -o small.onnx {flags} --json").json["files"]
    assert file["bytes"] == sum(path.stat().st_size for path in Path().glob("small.onnx*"))
    assert file["bytes"] < share * os.path.getsize("full.onnx")
    assert 0 < file["shrinkage"]["differences"][0]["error"] < error
    x = torch.randn(5, 64, generator=torch.Generator().manual_seed(1))
    full = run_file("full.onnx", x)
    assert (run_file("small.onnx", x) - full).norm() < error * full.norm()


def test_a_ruined_file_is_written_only_if_its_loss_is_accepted(cli):
    line = "convert nets.py:Outliers --input x:batch,64 -o small.onnx --quantize int4"
    refused = cli(line)
    assert (refused.status, os.path.exists("small.onnx")) == (1, False)
    remedy = refused.err[refused.err.index("--tolerance") :].strip().removesuffix(".")
    accepted = cli(f"{line} --json {remedy}")
    assert accepted.json["files"][0]["shrinkage"]["loss"]["share"] > 0.9
    assert cli(f"{NET} -o full.onnx --tolerance 0.1").status == 2


@pytest.mark.parametrize("flags", ["--dtype float16", "--quantize int8"])
def test_smaller_files_with_control_flow(cli, flags):
    cli(f"convert {DEMO} --input signal:batch,length,8 -o full.onnx")
    assert "smaller" in cli(f"convert {DEMO} --input signal:batch,length,8 -o small.onnx {flags}").out
    assert os.path.getsize("small.onnx") < 0.6 * os.path.getsize("full.onnx")
    x = torch.randn(3, 40, 8)
    torch.testing.assert_close(run_file("small.onnx", x), run_file("full.onnx", x), rtol=0, atol=2e-3)


@pytest.fixture
def pipeline(monkeypatch):
    """Makes `hf:any` a source of two files, whose own test is the function given."""

    def install(verify):
        parts = [
            Component(torch.nn.Linear(64, 64).eval(), (torch.ones(1, 64),), file_name=name)
            for name in ("encoder.onnx", "decoder/model.onnx")
        ]
        bundle = Bundle(parts, "pipeline", None, lambda folder: (folder / "config.json").touch(), verify, "_data")
        monkeypatch.setattr(loading, "load_source", lambda *_, **__: bundle)

    return install


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_several_files(cli, pipeline):
    pipeline(lambda files: f"ran {run_file(files['encoder.onnx'], torch.ones(1, 64)).numel()}")
    run = cli("convert hf:any -o out --external-data --quantize int8")
    assert "float32: ran 64" in run.out
    assert "smaller: ran 64" in run.out
    models = ["decoder/model.onnx", "decoder/model.onnx_data", "encoder.onnx", "encoder.onnx_data"]
    assert written("out") == ["config.json", *models]
    assert os.stat("out").st_mode == os.stat("out/decoder").st_mode
    assert "name a folder" in cli("convert hf:any -o one.onnx").err


def test_a_smaller_file_may_do_the_task_otherwise(cli, pipeline):
    def verify(files):
        if files["encoder.onnx"].stat().st_size < 64 * 64 * 4:
            raise TaskMismatch("Step 2 differs. By far", "Pass --input.")
        return "the same tokens"

    pipeline(verify)
    assert cli("convert hf:any -o out --quantize int8 --json").json["task"].endswith("smaller: Step 2 differs. By far")


def test_nothing_is_written_unless_every_file_passes(cli, pipeline):
    def verify(files):
        raise ParityError("other tokens")

    pipeline(verify)
    run = cli("convert hf:any -o out")
    assert (run.status, run.err, written("out")) == (1, "error: other tokens\n", [])


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("nets.py:Net --input x:2,5", 2, "fails on the example x: float32[2, 5]"),
        ("nets.py:Net --input x:2,64:int64", 2, "fails on the example x: int64[2, 64]"),
        ("absent.py:Net", 2, "absent.py: No such file"),
        ("nets.py:Net --weights absent.pt", 2, "absent.pt: No such file"),
        ("nets.py:Net --weights nets.py", 2, "not a PyTorch checkpoint"),
        ("nets.py:Net --inputs nets.py", 2, "not a NumPy file"),
        ("nets.py:Net --opset 99", 2, "99"),
        ("nets.py:Net --task text-generation", 2, "--task"),
        ("nets.py:Net -o nets.py", 2, "must end in .onnx"),
        ("nets.py:Net -o ''", 2, "must end in .onnx"),
        ("nets.py:Net --report nets.py", 2, "must end in .html"),
        ("nets.py:Unsupported --input x:2,2", 1, "nets.py:27"),
        ("nets.py:Interrupted --input x:2", 130, "Interrupted"),
    ],
)
def test_a_failure_is_one_message_and_keeps_the_earlier_file(cli, line, status, message):
    Path("m.onnx").write_text("earlier")
    run = cli(f"convert -o m.onnx {line}")
    assert (run.status, run.out) == (status, "")
    assert message in run.err
    assert "Traceback" not in run.err
    assert Path("m.onnx").read_text() == "earlier"


def test_errors_as_json_and_with_a_traceback(cli):
    run = cli("convert nets.py:Nett -o m.onnx --json --traceback")
    assert (run.json["ok"], "Did you mean 'Net'" in run.json["error"]) == (False, True)
    assert "Traceback" in run.err
