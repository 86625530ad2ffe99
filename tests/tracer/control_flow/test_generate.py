"""transformers' `generate` in one file, with published weights."""

import onnxruntime
import pytest
import torch
import transformers

import exporter

pytestmark = pytest.mark.slow

PROMPTS = [
    "translate English to German: The house is wonderful.",
    "translate English to French: I would like a cup of tea, and then a long walk by the river.",
    "summarize: It was the best of times",
]


@pytest.mark.parametrize(
    ("name", "kind", "beams"),
    [
        ("distilbert/distilgpt2", transformers.AutoModelForCausalLM, 1),
        ("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM, 1),
        ("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM, 3),
    ],
)
def test_one_run_gives_pytorchs_tokens(name, kind, beams, tmp_path):
    model = kind.from_pretrained(name).eval()
    side = "right" if model.config.is_encoder_decoder else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"max_new_tokens": 12, "num_beams": beams, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}

    def complete(ids, mask):
        return model.generate(ids, attention_mask=mask, **options)

    def encoded(prompts):
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    axes = {0: "batch", 1: "length"}
    exporter.export(complete, encoded(PROMPTS[::2]), tmp_path / "m.onnx", dynamic_axes={"ids": axes, "mask": axes})
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    for prompts in (PROMPTS, PROMPTS[:1]):
        ids, mask = encoded(prompts)
        (tokens,) = session.run(None, {"ids": ids.numpy(), "mask": mask.numpy()})
        assert torch.equal(torch.from_numpy(tokens), complete(ids, mask))
