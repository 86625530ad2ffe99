import copy

import pytest
import torch
import transformers

from exporter import export
from exporter.errors import ParityError, UnsupportedError
from exporter.sources import TaskMismatch, load_source
from exporter.sources.huggingface import greedy
from tests.support.hub import (
    TINY_TEXT,
    OnnxFile,
    build,
    convert,
    decode_greedily,
    generate,
    save,
    tokenizer,
    translate_greedily,
)

# Large weights make the next token depend on the whole context.
DECODER = {**TINY_TEXT, "initializer_range": 0.5}
T5 = {"vocab_size": TINY_TEXT["vocab_size"], "d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 2, "num_heads": 2}
WHISPER = {
    **{f"{part}_{size}": 2 for part in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")},
    **{name: TINY_TEXT[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")},
    "d_model": 16,
    "max_source_positions": 50,
    "decoder_start_token_id": 2,
    "init_std": 0.5,
}
PROMPTS = ["abc de", "f", "ghi"]


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    """Grouped keys and values, and a sliding window that the prompts outgrow."""
    folder = tmp_path_factory.mktemp("windowed")
    model = build("MistralForCausalLM", **DECODER, num_key_value_heads=1, sliding_window=4)
    return model, convert(save(folder / "in", model, tokenizer()), folder / "out")


def test_a_decoders_signature(windowed):
    file = OnnxFile(windowed[1] / "model.onnx")
    cache = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    total = "past_sequence_length + sequence_length"
    assert list(file.inputs.items()) == [
        ("input_ids", ["batch_size", "sequence_length"]),
        ("attention_mask", ["batch_size", total]),
        ("position_ids", ["batch_size", "sequence_length"]),
        *((f"past_key_values.{name}", ["batch_size", 1, "past_sequence_length", 8]) for name in cache),
    ]
    assert list(file.outputs.items()) == [
        ("logits", ["batch_size", "sequence_length", TINY_TEXT["vocab_size"]]),
        *((f"present.{name}", ["batch_size", 1, total, 8]) for name in cache),
    ]


def test_a_decoder_generates_the_same_tokens_in_a_padded_batch(windowed):
    model, out = windowed
    prompt = tokenizer()(PROMPTS, padding=True, padding_side="left", return_token_type_ids=False, return_tensors="pt")
    assert decode_greedily(out, **prompt, steps=10).tolist() == generate(model, 10, **prompt).tolist()


def test_a_window_that_only_the_cache_applies_holds_beyond_the_verified_lengths(tmp_path):
    options = {
        name: DECODER[name] for name in ("vocab_size", "hidden_size", "num_attention_heads", "initializer_range")
    }
    model = build("MoshiForCausalLM", **options, num_hidden_layers=2, ffn_dim=16, sliding_window=40)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    prompt = {"input_ids": torch.arange(5, 35)[None], "attention_mask": torch.ones(1, 30, dtype=torch.int64)}
    assert decode_greedily(out, **prompt, steps=60).tolist() == generate(model, 60, **prompt).tolist()
    with pytest.raises(UnsupportedError, match="onnxruntime-genai"):
        export(model, target="onnxruntime-genai")


def test_files_of_another_model_fail_the_greedy_check(windowed, tmp_path):
    other = build("MistralForCausalLM", **DECODER, num_key_value_heads=1, sliding_window=2)
    bundle = load_source(save(tmp_path, other))
    with pytest.raises(ParityError, match=r"Greedy step \d differs"):
        bundle.verify({"model.onnx": windowed[1] / "model.onnx"})


def test_the_same_tokens_from_other_logits_fail_the_greedy_check(windowed, tmp_path):
    sharper = copy.deepcopy(windowed[0])
    sharper.lm_head.weight.data *= 1.01
    bundle = load_source(save(tmp_path, sharper))
    with pytest.raises(ParityError, match="choose the tokens of `generate`, but logits differ"):
        bundle.verify({"model.onnx": windowed[1] / "model.onnx"})


def test_penalties_in_the_generation_config_raise_no_false_alarm(windowed, tmp_path):
    model, out = windowed
    settings = transformers.GenerationConfig(do_sample=True, repetition_penalty=9.0, forced_eos_token_id=3)
    bundle = load_source(save(tmp_path, model, settings), task="text-generation-with-past")
    assert "6 greedy steps match" in bundle.verify({"model.onnx": out / "model.onnx"})


@pytest.mark.parametrize(
    "class_name, options, state",
    [
        ("MambaForCausalLM", {}, ["past_conv.0", "past_recurrent.0", "past_conv.1", "past_recurrent.1"]),
        (
            "Lfm2ForCausalLM",
            {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 1},
            ["past_key_values.1.key", "past_key_values.1.value", "past_conv.0"],
        ),
    ],
)
def test_other_state_than_keys_and_values_is_carried(tmp_path, class_name, options, state):
    if not hasattr(transformers.cache_utils, "LinearAttentionLayer"):
        pytest.skip("these models have caches of their own in this transformers")
    model = build(class_name, **DECODER, **options)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    assert [name for name in OnnxFile(out / "model.onnx").inputs if name.startswith("past")] == state
    prompt = tokenizer()(PROMPTS, padding=True, padding_side="left", return_token_type_ids=False, return_tensors="pt")
    assert decode_greedily(out, **prompt, steps=10).tolist() == generate(model, 10, **prompt).tolist()


def test_state_that_modules_keep_is_carried(tmp_path):
    options = {"block_types": ["recurrent", "attention"], "attention_window_size": 4, "w_init_variance_scale": 9.0}
    options |= {"lru_width": 16, "num_key_value_heads": 1, "tie_word_embeddings": False}
    model = build("RecurrentGemmaForCausalLM", **TINY_TEXT, **options)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    state = [name for name in OnnxFile(out / "model.onnx").inputs if name.startswith("past")]
    assert state == ["past_key_values.1.key", "past_key_values.1.value", "past_conv1d_state.0", "past_recurrent.0"]
    prompt = {"input_ids": torch.arange(5, 26).view(3, 7), "attention_mask": torch.ones(3, 7, dtype=torch.int64)}
    expected = generate(model, 10, **prompt)
    assert len(expected[0].unique()) > 3
    assert decode_greedily(out, **prompt, steps=10).tolist() == expected.tolist()


def test_a_decoder_without_a_cache_says_so(tmp_path, capsys):
    out = convert(save(tmp_path / "in", build("OpenAIGPTLMHeadModel", **TINY_TEXT)), tmp_path / "out")
    assert "The decoder has no cache" in capsys.readouterr().out
    assert not any(name.startswith("past") for name in OnnxFile(out / "model.onnx").inputs)


def test_a_cache_that_cannot_be_exported_is_dropped_aloud(tmp_path, capsys, monkeypatch):
    def refuse(*_):
        raise TaskMismatch("Step 2 differs", "")

    monkeypatch.setattr(greedy, "verify_decoder", lambda *args: refuse() if args[3] else "the same")
    convert(save(tmp_path / "in", build("RwkvForCausalLM", **TINY_TEXT)), tmp_path / "out")
    printed = capsys.readouterr()
    assert "Step 2 differs" in printed.err and "The decoder has no cache" in printed.out


def test_an_encoder_hands_over_all_that_its_decoder_reads(tmp_path):
    sizes = {
        f"{part}_num_{size}": 1 for part in ("encoder", "decoder") for size in ("hidden_layers", "attention_heads")
    }
    model = build("MoonshineForConditionalGeneration", **sizes, hidden_size=16, intermediate_size=8, vocab_size=20)
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    out = convert(save(tmp_path / "in", model, extractor), tmp_path / "out")
    assert list(OnnxFile(out / "encoder_model.onnx").outputs) == ["last_hidden_state", "encoder_attention_mask"]
    waves = [torch.randn(length).numpy() for length in (9000, 3000)]
    source = extractor(waves, sampling_rate=16000, padding=True, return_tensors="pt")
    start = torch.ones(2, 1, dtype=torch.int64)
    assert translate_greedily(out, source, start, 4).tolist() == generate(model, 4, **source).tolist()


def test_a_text_encoder_decoder(tmp_path):
    model = build("T5ForConditionalGeneration", **T5, decoder_start_token_id=0, initializer_factor=3.0)
    out = convert(save(tmp_path / "in", model, tokenizer()), tmp_path / "out")
    parts = ["decoder.key", "decoder.value", "encoder.key", "encoder.value"]
    assert list(OnnxFile(out / "decoder_model_merged.onnx").inputs) == [
        *("input_ids", "encoder_hidden_states", "encoder_attention_mask"),
        *(f"past_key_values.{layer}.{part}" for layer in range(2) for part in parts),
        "use_cache_branch",
    ]
    source = tokenizer()(PROMPTS, padding=True, return_token_type_ids=False, return_tensors="pt")
    start = torch.zeros(3, 1, dtype=torch.int64)
    assert translate_greedily(out, source, start, 8).tolist() == generate(model, 8, **source).tolist()


def test_a_speech_encoder_decoder(tmp_path):
    model = build("WhisperForConditionalGeneration", **WHISPER)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    out = convert(save(tmp_path / "in", model, extractor), tmp_path / "out")
    source = extractor(list(torch.randn(3, 9000).numpy()), sampling_rate=16000, return_tensors="pt")
    start = torch.tensor([[2, 7, 9]] * 3)
    expected = generate(model, 8, **source, decoder_input_ids=start)
    assert translate_greedily(out, source, start, 8).tolist() == expected.tolist()


def test_a_cache_with_more_entries_than_tokens_is_tried_before_it_is_trusted(tmp_path):
    model = build("CpmAntForCausalLM", **TINY_TEXT, dim_head=8, dim_ff=8, prompt_length=4)
    bundle = load_source(save(tmp_path, model))
    assert list(bundle.components[0].kwargs) == ["input_ids", "attention_mask"] and "has no cache" in bundle.notes[0]
