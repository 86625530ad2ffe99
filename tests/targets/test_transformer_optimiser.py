"""ONNX Runtime's transformer optimiser fuses the default file, and the result is still right."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import exporter

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
NORMS = {"SkipLayerNormalization": 4}
FUSED = {"EmbedLayerNormalization": 1, "Attention": 2, "BiasGelu": 2, **NORMS}


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        return self.model(**inputs).last_hidden_state


def inputs_of(kind, batch, length):
    if kind == "vit":
        return {"pixel_values": torch.randn(batch, 3, 16, 16)}
    ids = torch.randint(99, (batch, length))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(length) < length - torch.arange(batch)[:, None]).long()}
    return inputs | {"token_type_ids": ids % 2} if kind == "bert" else inputs


@pytest.mark.parametrize(
    "kind, attention, fused",
    [
        ("bert", "eager", FUSED),
        ("distilbert", "eager", FUSED),
        ("bert", "sdpa", {"EmbedLayerNormalization": 1, "BiasGelu": 2, **NORMS}),
        ("gpt2", "eager", {"BiasGelu": 0, **NORMS}),  # BiasGelu would drop the tanh approximation
        ("vit", "sdpa", {"BiasGelu": 2, **NORMS}),
    ],
)
def test_it_fuses_and_stays_right(kind, attention, fused, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(onnxruntime.__file__).parent / "transformers")  # its modules import each other so
    from onnxruntime.transformers.optimizer import optimize_model

    torch.manual_seed(0)
    sizes = {"image_size": 16, "patch_size": 8} if kind == "vit" else {"vocab_size": 99, "use_cache": False}
    config = transformers.AutoConfig.for_model(kind, **SIZES, **sizes)
    model = Encoder(transformers.AutoModel.from_config(config, attn_implementation=attention)).eval()
    for bias in (each for each in model.parameters() if each.dim() == 1):
        bias.data += torch.randn_like(bias) / 10
    example = inputs_of(kind, 2, 7)
    axes = {name: {0: "batch"} if kind == "vit" else {0: "batch", 1: "length"} for name in example}
    exporter.export(model, (), tmp_path / "model.onnx", kwargs=example, dynamic_axes=axes, verify=False)

    optimised = optimize_model(str(tmp_path / "model.onnx"), kind.removeprefix("distil"), num_heads=4, hidden_size=32)
    assert {op: len(optimised.get_nodes_by_op_type(op)) for op in fused} == fused
    inputs = inputs_of(kind, 3, 11)
    session = onnxruntime.InferenceSession(optimised.model.SerializeToString(), providers=["CPUExecutionProvider"])
    feeds = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feeds)[0], model(**inputs).detach().numpy(), atol=1e-4)
