"""Checkpoints of 16-bit floats, whose float32 weights live in a file."""

import json
import time

import pytest
import torch
import transformers

from exporter.sources import load_source
from exporter.sources.huggingface import narrow
from tests.support.hub import TINY_TEXT, build


@pytest.mark.parametrize("dtype, paged", [(torch.bfloat16, True), (torch.float16, True), (torch.float32, False)])
def test_the_model_is_the_one_that_float32_loading_gives(tmp_path, monkeypatch, dtype, paged):
    monkeypatch.setattr(narrow, "_LARGE_MODEL", 0)
    monkeypatch.setattr(narrow, "_LARGE_PARAMETER", 300)
    moved = []
    widen = narrow.widen_into_file
    monkeypatch.setattr(narrow, "widen_into_file", lambda parameters: (moved.extend(parameters), widen(parameters)))
    build("GemmaForCausalLM", **TINY_TEXT, num_key_value_heads=2, head_dim=8).to(dtype).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))

    model = load_source(str(tmp_path), infer_inputs=False).model
    plain = transformers.GemmaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert bool(moved) == paged
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(dict(model.named_buffers()), dict(plain.named_buffers()), rtol=0, atol=0)
    assert model.lm_head.weight is model.get_input_embeddings().weight

    model.lm_head.weight.data[3] = 0.1
    time.sleep(0.12)  # its pages are handed back meanwhile
    assert model.lm_head.weight[3].equal(torch.full((16,), 0.1))
