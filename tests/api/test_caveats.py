"""A file that refuses inputs within its declared axes says so."""

import warnings

import pytest
import torch

import exporter
from exporter import ExportWarning, UnsupportedError
from exporter.cli import main

ROWS = {"x": {0: "n"}}


def short_only(x):
    return (x, -x) if len(x) < 5 else (x, None)


def pinned(x):
    return x * {"4": 5}[f"{len(x)}"]


@pytest.mark.parametrize("verify", [True, False])
def test_a_check_is_announced_with_its_line_and_a_remedy(verify):
    with pytest.warns(ExportWarning, match=r"(?s)refuses some inputs.*test_caveats\.py:\d+ it needs n <= 4.*strict"):
        exporter.export(short_only, torch.ones(4), dynamic_axes=ROWS, verify=verify)


def test_the_summary_does_not_claim_a_match_when_a_check_was_hit():
    with pytest.warns(ExportWarning, match="It refused n=5"):
        summary = str(exporter.export(short_only, torch.ones(4), dynamic_axes=ROWS))
    assert "Matches PyTorch" not in summary
    assert "refuses inputs that PyTorch takes" in summary


def not_empty(x):
    return (x, -x) if len(x) else (x, None)


def test_a_check_against_empty_inputs_alone_is_no_cause_for_alarm():
    with warnings.catch_warnings(action="error", category=ExportWarning):
        assert "check at" in str(exporter.export(not_empty, torch.ones(4), dynamic_axes=ROWS, verify=False))


@pytest.mark.parametrize("function", [short_only, pinned, not_empty])
def test_strict_refuses_and_writes_nothing(function, tmp_path):
    with pytest.raises(UnsupportedError, match=r"test_caveats\.py:\d+ it needs"):
        exporter.export(function, torch.ones(4), tmp_path / "m.onnx", dynamic_axes=ROWS, strict=True)
    assert not list(tmp_path.iterdir())


def test_strict_allows_branches_and_the_models_own_preconditions():
    def careful(x):
        assert len(x) < 9
        return x if len(x) > 2 else -x

    assert exporter.export(careful, torch.ones(4), dynamic_axes=ROWS, strict=True).parity.ok


def test_strict_on_the_command_line(tmp_path):
    source = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"
    (tmp_path / "limited.py").write_text(source + "        return (x, -x) if len(x) < 5 else (x, None)\n")
    command = ["convert", f"{tmp_path}/limited.py:Net", "--input", "x:n=4,3", "-o", str(tmp_path / "m.onnx")]
    assert (main([*command, "--strict"]), (tmp_path / "m.onnx").exists()) == (1, False)
    assert main(command) == 0
