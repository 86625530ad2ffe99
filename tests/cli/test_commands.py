"""check, inspect, ops and bench, and what all commands share."""

import io
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from exporter.cli import main
from symbolic.registry import supported

NET = "nets.py:Net --input x:batch,64"
FOREIGN = """<ir_version: 10, opset_import: ["": 20]>
g (float[n, 3] data) => (float[n, 3] result) <int64[2] shape = {-1, 3}> {
    same = Reshape(data, shape)
    result = Relu(same)
}"""


@pytest.fixture
def foreign(cli):
    model = onnx.parser.parse_model(FOREIGN)
    onnx.save(model, "foreign.onnx")
    return model


def test_check_passes_its_own_model_and_fails_another(cli):
    cli(f"convert {NET} -o m.onnx")
    assert cli(f"check {NET} --onnx m.onnx").status == 0
    other = "check 'nets.py:Net(slope=0.11)' --input x:1,64 --onnx m.onnx"
    run = cli(other)
    assert (run.status, "does not match" in run.out) == (1, True)
    assert cli(f"{other} --tolerance 0.1").status == 0


@pytest.mark.parametrize("shape", ["x:batch,3", "x:2,3"])
def test_check_varies_the_axes_of_a_file_with_other_names(cli, foreign, shape):
    run = cli(f"check torch.nn:ReLU --input {shape} --onnx foreign.onnx --json")
    assert run.status == 0
    assert len({trial["shapes"]["data"][0] for trial in run.json["files"][0]["parity"]["trials"]}) > 2


def test_bench_times_both_sides(cli, foreign):
    line = "bench torch.nn:ReLU --input x:2,3 --onnx foreign.onnx --seconds 0.01 --provider cpu"
    [timing] = cli(f"{line} --json").json["timings"]
    assert (timing["provider"], timing["shapes"]) == ("cpu", {"data": [2, 3]})
    assert timing["speedup"] == timing["pytorch_ms"] / timing["onnx_ms"]
    assert "ONNX Runtime" in cli(line).out


def test_inspect(cli, foreign):
    foreign.graph.node[0].name = "check failed: net.py:7"
    onnx.helper.set_model_props(foreign, {"onnx_exporter.bounds": '{"n": [1, 8]}'})
    onnx.save(foreign, "foreign.onnx")
    out = cli("inspect foreign.onnx").out
    for expected in ("data: float32[n, 3]", "1 <= n <= 8", "net.py:7", "Reshape 1, Relu 1", "shape: int64[2]  16 B"):
        assert expected in out


def test_inspect_lists_inputs_that_nothing_reads(cli, foreign):
    foreign.graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.BOOL, [2]))
    onnx.save(foreign, "foreign.onnx")
    assert cli("inspect foreign.onnx --json").json["unused_inputs"] == ["mask"]


def test_inspect_notices_missing_weights(cli):
    cli(f"convert {NET} -o m.onnx --external-data")
    assert cli("inspect m.onnx --json").json["data_files"] == ["m.onnx.data"]
    Path("m.onnx.data").write_bytes(b"short")
    run = cli("inspect m.onnx")
    assert (run.status, "missing or truncated" in run.err) == (2, True)


@pytest.mark.parametrize("command", ["inspect", f"check {NET} --onnx", f"bench {NET} --onnx"])
@pytest.mark.parametrize("file, message", [("nets.py", "not an ONNX model"), ("absent.onnx", "No such file")])
def test_bad_onnx_files(cli, command, file, message):
    run = cli(f"{command} {file}")
    assert (run.status, message in run.err) == (2, True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 150), st.integers(0, 3) | st.just(999), st.binary(max_size=3), st.sampled_from(["", "--json"]))
def test_a_damaged_file_is_described_or_refused(cli, foreign, start, length, junk, flag):
    data = foreign.SerializeToString()
    Path("damaged.onnx").write_bytes(data[:start] + junk + data[start + length :])
    assert cli(f"inspect damaged.onnx {flag}").status in (0, 2)


@pytest.mark.parametrize("terminal", [False, True])
def test_names_stay_text(cli, foreign, monkeypatch, terminal):
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
    foreign.graph.input[0].name = "[red]:smile:\x1b[2J"
    onnx.save(foreign, "foreign.onnx")
    assert "[red]:smile:\\x1b[2J" in cli("inspect foreign.onnx").out


def test_ops_lists_the_registry(cli):
    assert cli("ops --json").json["ops"] == supported()
    assert cli("ops no_such_operator").status == 1


@pytest.mark.parametrize("pattern", ["softmax", "aten::softmax", "F.softmax", "torch.Softmax", "'softm*'"])
def test_ops_by_pattern(cli, pattern):
    found = cli(f"ops {pattern} --json").json["ops"]
    assert found
    assert all("softmax" in name for name in found)


@pytest.mark.parametrize("arguments, heavy", [(["--help"], "torch onnx rich"), (["inspect", "absent"], "torch")])
def test_quick_commands_import_nothing_heavy(arguments, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "exporter", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2]).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "exporter.cli" in imported
    assert imported.isdisjoint(heavy.split())


@pytest.mark.parametrize("encoding, shown", [("ascii", rb"\xe9\u6a21"), ("cp1252", b"\xe9\\u6a21")])
@pytest.mark.parametrize("terminal", ["", "1"])
def test_a_console_that_is_not_utf8(cli, foreign, monkeypatch, encoding, shown, terminal):
    foreign.graph.input[0].name = "é模"
    onnx.save(foreign, "foreign.onnx")
    console = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with monkeypatch.context() as patch:
        patch.setenv("FORCE_COLOR", terminal)
        patch.setattr(sys, "stdout", console)
        patch.setattr(sys, "stderr", console)
        assert (main(["inspect", "foreign.onnx"]), main(["inspect", "é模.onnx"])) == (0, 2)
    assert shown + b": float32" in console.buffer.getvalue()
    assert shown + b".onnx: No such file" in console.buffer.getvalue()
