import json

import pytest
import torch
import transformers

from exporter.errors import UsageError
from exporter.sources import load_source
from tests.support.hub import TINY, TINY_TEXT, OnnxFile, build, convert, drop_weights, save, tokenizer

TEXT_AXES = {0: "batch_size", 1: "sequence_length"}
TINY_IMAGE = {**TINY, "image_size": 16, "patch_size": 8}
TINY_AUDIO = {**TINY, "conv_dim": [8, 8], "conv_stride": [20, 16], "conv_kernel": [20, 16]}


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    "class_name, options, processors, task, axes, outputs",
    [
        (
            "BertForQuestionAnswering",
            TINY_TEXT,
            [tokenizer()],
            "question-answering",
            dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], TEXT_AXES),
            ["start_logits", "end_logits"],
        ),
        (
            "XLMWithLMHeadModel",
            {"vocab_size": TINY_TEXT["vocab_size"], "emb_dim": 16, "n_layers": 1, "n_heads": 2},
            [],
            "fill-mask",
            dict.fromkeys(["input_ids", "attention_mask"], TEXT_AXES),
            ["logits"],
        ),
        (
            "DistilBertModel",
            TINY_TEXT,
            [],
            "feature-extraction",
            dict.fromkeys(["input_ids", "attention_mask"], TEXT_AXES),
            ["last_hidden_state"],
        ),
        (
            "ViTForImageClassification",
            TINY_IMAGE,
            [transformers.ViTImageProcessor(size={"height": 16, "width": 16})],
            "image-classification",
            {"pixel_values": {0: "batch_size"}},
            ["logits"],
        ),
        (
            "YolosForObjectDetection",
            {**TINY_IMAGE, "image_size": [16, 16]},
            [transformers.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 128})],
            "object-detection",
            {"pixel_values": {0: "batch_size", 2: "height", 3: "width"}},
            ["logits", "pred_boxes"],
        ),
        (
            "Wav2Vec2ForCTC",
            TINY_AUDIO,
            [transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)],
            "automatic-speech-recognition",
            {name: {0: "batch_size", 1: "audio_length"} for name in ["input_values", "attention_mask"]},
            ["logits"],
        ),
        (
            "CLIPModel",
            {"text_config": TINY_TEXT, "vision_config": TINY_IMAGE},
            [],
            "zero-shot-image-classification",
            {
                "input_ids": {**TEXT_AXES, 0: "text_batch_size"},
                "attention_mask": {**TEXT_AXES, 0: "text_batch_size"},
                "pixel_values": {0: "media_batch_size"},
            },
            ["logits_per_image", "logits_per_text", "text_embeds", "image_embeds"],
        ),
    ],
)
def test_task_inputs_and_axes_come_from_the_folder(tmp_path, class_name, options, processors, task, axes, outputs):
    bundle = load_source(save(tmp_path, build(class_name, **options), *processors))
    [component] = (each for each in bundle.components if not each.is_extra)
    assert (bundle.task, component.dynamic_axes) == (task, axes)
    for example in [component.kwargs, *component.examples]:
        assert list(component.model(**example)) == outputs


def test_a_half_precision_classifier_converts_to_float32_with_its_side_files(tmp_path):
    model = build("BertForSequenceClassification", **TINY_TEXT).bfloat16()
    source = save(tmp_path / "in", model, tokenizer())
    (tmp_path / "in/trainer_state.json").write_text("{}")
    out = convert(source, tmp_path / "out")
    assert {file.name for file in out.iterdir()} == {
        "model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    inputs = transformers.AutoTokenizer.from_pretrained(out)(["a b", "cd", "e f g."], padding=True, return_tensors="pt")
    torch.testing.assert_close(OnnxFile(out / "model.onnx")(inputs)["logits"], model.float()(**inputs).logits)


def test_old_side_files_gain_the_defaults_that_only_python_knows(tmp_path):
    save(tmp_path, build("BertModel", **TINY_TEXT))
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\n")
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "bert", "architectures": ["BertModel"], **TINY_TEXT})
    )
    load_source(str(tmp_path)).save_side_files(tmp_path)
    written = json.loads((tmp_path / "tokenizer.json").read_text())
    assert (written["model"]["vocab"]["the"], written["padding"]) == (5, None)
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["pad_token"] == "[PAD]"
    assert json.loads((tmp_path / "config.json").read_text())["max_position_embeddings"] == 512


def test_a_head_that_was_never_trained_is_refused(tmp_path):
    source = save(tmp_path, build("BertModel", **TINY_TEXT))
    with pytest.raises(UsageError, match=r"at random: classifier.bias, classifier.weight"):
        load_source(source, task="text-classification")


def test_a_missing_pooler_is_left_out(tmp_path):
    source = save(tmp_path, build("BertForMaskedLM", **TINY_TEXT))
    (component,) = load_source(source, task="feature-extraction").components
    assert list(component.model(**component.kwargs)) == ["last_hidden_state"]


def test_weights_that_only_training_reads_may_be_missing(tmp_path):
    source = save(tmp_path, build("Wav2Vec2ForCTC", **TINY_AUDIO))
    drop_weights(tmp_path, "masked_spec_embed")
    (component,) = load_source(source).components
    assert component.model(**component.kwargs)["logits"].isfinite().all()


@pytest.mark.parametrize(
    "changes, task, message",
    [
        ({}, "object-detection", "no task 'object-detection'. It has: .*fill-mask"),
        ({"architectures": None}, None, "Pass --task: .*fill-mask"),
        ({"architectures": ["pipeline"]}, None, "Pass --task"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, None, "--trust"),
    ],
)
def test_unclear_configs(tmp_path, changes, task, message):
    source = save(tmp_path, build("BertModel", **TINY_TEXT))
    edit_config(tmp_path, **changes)
    with pytest.raises(UsageError, match=message):
        load_source(source, task=task)


@pytest.mark.parametrize("contents, message", [(None, "has no config.json"), ("{", "config.json in .* not valid JSON")])
def test_folders_that_hold_no_model(tmp_path, contents, message):
    if contents:
        (tmp_path / "config.json").write_text(contents)
    with pytest.raises(UsageError, match=message):
        load_source(str(tmp_path))


def test_given_inputs_replace_the_inferred_ones(tmp_path):
    source = save(tmp_path / "in", build("GPT2LMHeadModel", **TINY_TEXT))
    file = OnnxFile(convert(source, tmp_path / "out", "--input", "input_ids:batch,5:int64") / "model.onnx")
    assert (file.inputs, list(file.outputs)) == ({"input_ids": ["batch", 5]}, ["logits"])
