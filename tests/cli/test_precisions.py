"""Several precisions from one export, and smaller copies of an existing file."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from exporter.runtime import Session
from tests.support import hub

NET = "convert nets.py:Net --input x:batch,64"


def run_file(path, x):
    return Session(path).run({"x": x})[0]


def is_near(path, error):
    x = torch.randn(5, 64, generator=torch.Generator().manual_seed(1))
    return 0 < (run_file(path, x) - run_file("full.onnx", x)).norm() < error * run_file("full.onnx", x).norm()


def test_several_precisions_get_the_names_of_transformers_js(cli):
    files = cli(f"{NET} -o full.onnx --precisions fp32 fp16 q8 q4f16 --json").json["files"]
    names = ["full.onnx", "full_fp16.onnx", "full_quantized.onnx", "full_q4f16.onnx"]
    assert [file["path"] for file in files] == names
    assert [file["bytes"] for file in files] == sorted(map(os.path.getsize, names), reverse=True)
    assert all(map(is_near, names[1:], (2e-3, 0.03, 0.2)))


def test_no_precision_is_written_unless_all_pass(cli):
    assert cli("convert nets.py:Outliers --input x:batch,64 -o out/ --precisions fp32 q4").status == 1
    assert os.listdir("out") == []


@pytest.mark.parametrize("flags", ["", "--input x:7,64", "--inputs real.npz"])
def test_an_existing_file_is_quantised(cli, flags):
    cli(f"{NET} -o full.onnx --external-data")
    np.savez("real.npz", np.random.default_rng(0).normal(size=(300, 64)))
    run = cli(f"convert full.onnx -o small.onnx --quantize int4 {flags}")
    assert ("calibrated" in run.out) == ("real" in flags)
    assert os.path.getsize("small.onnx") < 0.25 * os.path.getsize("full.onnx.data")
    assert is_near("small.onnx", 0.2)


def test_weights_in_constant_nodes_and_among_the_inputs_are_quantised(cli):
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 12]> g (float[n, 64] x, float[64, 64] a) => (float[n, 64] y) '
        "{ b = Constant<value = float {0}>()  p = MatMul(x, a)  y = MatMul(p, b) }"
    )
    first, second = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.helper.make_tensor("a", onnx.TensorProto.FLOAT, (64, 64), first.flatten()))
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(second))
    onnx.save(model, "full.onnx")
    assert cli("convert full.onnx -o out/ --precisions int8 fp16").status == 0
    assert os.path.getsize("out/full_int8.onnx") < 0.35 * os.path.getsize("full.onnx")
    assert is_near("out/full_int8.onnx", 0.03)
    assert is_near("out/full_fp16.onnx", 2e-3)


@pytest.mark.parametrize(
    "line, message",
    [
        ("full.onnx -o full.onnx --quantize int8", "would be lost"),
        ("full.onnx -o . --precisions fp32 q4", "would be lost"),
        ("full.onnx -o m.onnx", "pass --quantize"),
        ("full.onnx -o m.onnx --quantize int8 --opset 17", "--opset applies to a PyTorch model"),
        ("full.onnx -o m.onnx --quantize int8 --input y:2,64", "no input 'y'"),
        ("full.onnx -o m.onnx --quantize int8 --input x:2,9", "itself fails on the example"),
        ("full.onnx -o m.onnx --quantize int8 --precisions q4", "leave out --quantize"),
        ("cut.onnx -o m.onnx --quantize int8", "truncated"),
        ("absent.onnx -o m.onnx --quantize int8", "absent.onnx"),
    ],
)
def test_bad_usage(cli, line, message):
    cli(f"{NET} -o full.onnx --no-verify")
    content = Path("full.onnx").read_bytes()
    Path("cut.onnx").write_bytes(content[:-99])
    run = cli(f"convert {line}")
    assert (run.status, message in run.err, os.path.exists("m.onnx")) == (2, True, False)
    assert Path("full.onnx").read_bytes() == content


def test_a_decoder_is_calibrated_on_its_own_text_up_to_its_last_position(cli):
    hub.build("GPT2LMHeadModel", n_embd=32, n_layer=1, n_head=2, n_positions=64, vocab_size=64).save_pretrained("gpt")
    assert "generated 1,536 tokens" in cli("convert gpt -o out/ --precisions fp32 q4").out
    assert "matrices are calibrated" in cli("convert out/model.onnx -o q.onnx --quantize int4").out
    assert "calibrate" not in cli("convert out/model.onnx -o q.onnx --quantize int4 --no-calibration").out
