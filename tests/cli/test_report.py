import re
from pathlib import Path

from symbolic import registry

NET = "nets.py:Net --input x:batch,64"
MARKED = r"<mark>\s+16\s+hidden = self\.act\(hidden\)  # &lt;script&gt;"


def page():
    html = Path("report.html").read_text(encoding="utf-8")
    assert not re.search(r"<script|src=|href=|url\(", html)
    return html


def test_a_good_export(cli, tmp_path):
    assert cli(f"convert {NET} -o m.onnx --report report.html").status == 0
    html = page()
    assert html.count("<circle") >= 3
    assert all(text in html for text in ("Matches PyTorch", "first.weight", "float32[batch, 64]", "nets.py:15"))
    assert "First divergence" not in html
    assert str(tmp_path) not in html


def test_check_shows_the_first_layer_that_differs(cli):
    cli(f"convert {NET} -o m.onnx")
    assert cli("check 'nets.py:Net(0.5)' --input x:batch,64 --onnx m.onnx --report report.html").status == 1
    assert "LeakyReLU in act at nets.py:16" in page()
    assert re.search(MARKED, page())


def test_a_failed_export_shows_the_wrong_operator(cli, monkeypatch):
    monkeypatch.setitem(registry._SYMBOLIC, "aten::leaky_relu", registry._SYMBOLIC["aten::relu"])
    run = cli(f"convert {NET} -o m.onnx --report report.html --json")
    assert (run.status, run.json["parity"]["ok"], Path("m.onnx").exists()) == (1, False, False)
    assert re.search(MARKED, page())
