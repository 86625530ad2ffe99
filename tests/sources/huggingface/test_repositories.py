"""Adapters, revisions and subfolders."""

import importlib.util

import pytest
import torch

from exporter.errors import UsageError
from exporter.sources import load_source
from tests.support.hub import TINY_TEXT, build, drop_weights, save

IDS = torch.tensor([[5, 6, 7]])


def adapted(base, class_name, task_type):
    peft = pytest.importorskip("peft")
    model = build(class_name, **TINY_TEXT)
    model.name_or_path = str(base)
    config = peft.LoraConfig(r=2, target_modules=["query"], init_lora_weights=False, task_type=task_type)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("place", ["base", "adapter"])
def test_an_adapter_is_merged_and_brings_its_head(tmp_path, place):
    save(tmp_path / "base", build("BertForSequenceClassification", **TINY_TEXT))
    drop_weights(tmp_path / "base", "classifier")
    model = adapted(tmp_path / "base", "BertForSequenceClassification", "SEQ_CLS")
    bundle = load_source(save(tmp_path / place, model))
    assert not any("lora" in key for key in bundle.model.state_dict())
    hidden = [each(IDS, output_hidden_states=True) for each in (bundle.model, model)]
    torch.testing.assert_close(*((each.logits, each.hidden_states) for each in hidden))
    bundle.save_side_files(tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").glob("*config.json")} >= {"config.json"}
    assert not (tmp_path / "out/adapter_config.json").exists()


def test_an_adapter_does_not_hide_that_its_base_lacks_weights(tmp_path):
    save(tmp_path, build("BertModel", **TINY_TEXT), adapted(tmp_path, "BertModel", None))
    drop_weights(tmp_path, "value")
    with pytest.raises(UsageError, match="has no weights for"):
        load_source(str(tmp_path))


def test_an_adapter_is_an_error_without_peft(tmp_path, monkeypatch):
    (tmp_path / "adapter_config.json").write_text("{}")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install peft"):
        load_source(str(tmp_path))


def test_a_revision_and_a_subfolder_of_a_hub_repository(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / "models--some--model"
    (cached / "refs").mkdir(parents=True)
    for layers, (branch, subfolder) in enumerate([("main", ""), ("old", ""), ("old", "deep")], 1):
        commit = branch.encode().hex().ljust(40, "0")
        (cached / "refs" / branch).write_text(commit)
        save(cached / "snapshots" / commit / subfolder, build("BertModel", **TINY_TEXT | {"num_hidden_layers": layers}))
        model = load_source("hf:some/model", revision=branch, subfolder=subfolder).model
        assert len(model.encoder.layer) == layers


@pytest.mark.parametrize("option, message", [("revision", "is a folder"), ("subfolder", "has no subfolder")])
def test_a_revision_or_subfolder_that_cannot_be_is_an_error(tmp_path, option, message):
    with pytest.raises(UsageError, match=message):
        load_source(str(tmp_path), **{option: "other"})
