import json

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.models import Dense, Normalize, Pooling, Transformer

from exporter.errors import UsageError
from exporter.sources import load_source
from tests.support.hub import TINY_TEXT, OnnxFile, build, convert, drop_weights, save, tokenizer


@pytest.fixture
def saved(tmp_path):
    encoder = Transformer(save(tmp_path / "encoder", build("BertModel", **TINY_TEXT), tokenizer()))
    model = SentenceTransformer(modules=[encoder, Pooling(16, "max"), Dense(16, 6), Normalize()], device="cpu")
    model.save(str(tmp_path / "in"), create_model_card=False)
    return model, tmp_path / "in"


def test_pooling_and_projection_are_in_the_graph(saved, tmp_path):
    model, source = saved
    out = convert(source, tmp_path / "out")
    sentences = ["a cat", "the dog sat.", "x"]
    outputs = OnnxFile(out / "model.onnx")(tokenizer()(sentences, padding=True, return_tensors="pt"))
    torch.testing.assert_close(outputs["sentence_embedding"], model.encode(sentences, convert_to_tensor=True))
    assert (out / "1_Pooling/config.json").is_file()


def test_feature_extraction_gives_the_bare_encoder(saved):
    (component,) = load_source(str(saved[1]), task="feature-extraction").components
    assert list(component.model(**component.kwargs)) == ["last_hidden_state", "pooler_output"]


def test_missing_weights_are_refused(saved):
    drop_weights(saved[1], "layer.1.output.dense.bias")
    with pytest.raises(UsageError, match=r"at random: encoder.layer.1.output.dense.bias"):
        load_source(str(saved[1]))


def test_a_module_of_the_folders_own_needs_trust(saved):
    (saved[1] / "modules.json").write_text(json.dumps([{"path": "", "type": "own.Module"}]))
    with pytest.raises(UsageError, match="--trust"):
        load_source(str(saved[1]))
