"""Models with images or audio in the prompt, and models whose halves are used apart."""

import pytest
import torch
import transformers

from exporter.errors import UnsupportedError, UsageError
from exporter.sources import load_source
from exporter.sources.huggingface import coverage
from exporter.sources.huggingface.examples import Processors
from exporter.sources.huggingface.media import find_medium, prompt_with
from tests.support.hub import TINY, TINY_TEXT, OnnxFile, build, convert, generate, next_step, save

TEXT = {**TINY_TEXT, "num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.5}
VISION = {**TINY, "num_hidden_layers": 1, "image_size": 16, "patch_size": 8}
PLACEHOLDER = 4
PROMPT = torch.tensor([[0, 0, 7, 4, 4, 4, 4, 9], [8, 4, 4, 4, 4, 11, 12, 13]])
MASK = (PROMPT != 0).long()


def files_in(folder):
    return sorted(file.stem for file in folder.glob("*.onnx"))


def decode(decoder, first, later, steps, first_position=0):
    """`later` makes the inputs of a step from its token."""
    inputs, tokens = first | decoder.empty_past(len(PROMPT)), []
    for step in range(steps):
        mask = torch.nn.functional.pad(MASK, (0, step), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -1 if step else 0 :] + first_position
        inputs = next_step(decoder(inputs | {"attention_mask": mask, "position_ids": positions}))
        tokens.append(inputs["input_ids"])
        inputs |= later(tokens[-1])
    return torch.cat(tokens, 1).tolist()


def test_an_image_that_replaces_tokens_has_an_encoder_of_its_own(tmp_path):
    options = {"text_config": TEXT, "vision_config": VISION, "image_token_index": PLACEHOLDER}
    model = build("LlavaForConditionalGeneration", **options, vision_feature_layer=-1)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    assert files_in(out) == ["decoder_model_merged", "embed_tokens", "vision_encoder"]
    decoder, embed, see = (OnnxFile(out / f"{name}.onnx") for name in files_in(out))
    images = {"pixel_values": torch.randn(2, 3, 16, 16)}
    first = embed({"input_ids": PROMPT})
    first["inputs_embeds"][PROMPT == PLACEHOLDER] = see(images)["image_features"]
    expected = generate(model, 5, input_ids=PROMPT, attention_mask=MASK, **images)
    assert decode(decoder, first, lambda ids: embed({"input_ids": ids}), 5) == expected.tolist()


def test_an_image_that_changes_more_than_embeddings_goes_into_the_decoder(tmp_path):
    """This model's prompt attends both ways, in the step that has the image."""
    text = TEXT | {"num_hidden_layers": 2}
    options = {"text_config": text, "vision_config": VISION, "image_token_index": PLACEHOLDER, "projection_dim": 16}
    model = build("PaliGemmaForConditionalGeneration", **options, vocab_size=TEXT["vocab_size"])
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    assert files_in(out) == ["model"]
    first = {"input_ids": PROMPT, "token_type_ids": 1 - MASK, "pixel_values": torch.randn(2, 3, 16, 16)}
    expected = generate(model, 5, attention_mask=MASK, **first)

    def later(ids):
        nothing = {"pixel_values": torch.zeros(0, 3, 16, 16), "use_image": torch.tensor([False])}
        return {"token_type_ids": torch.zeros_like(ids), **nothing}

    found = decode(
        OnnxFile(out / "model.onnx"), first | {"use_image": torch.tensor([True])}, later, 5, first_position=1
    )
    assert found == expected.tolist()


def test_tiles_and_batch_are_axes_of_their_own(tmp_path):
    model = build(
        "Idefics3ForConditionalGeneration", text_config=TEXT, vision_config=VISION, image_token_id=PLACEHOLDER
    )
    processor = transformers.Idefics3ImageProcessor(do_image_splitting=False, max_image_size={"longest_edge": 16})
    encoder = load_source(save(tmp_path, model, processor)).components[0]
    assert len(set(encoder.dynamic_axes["pixel_values"].values())) == 2
    assert encoder.kwargs["pixel_attention_mask"].dtype == torch.bool


def test_audio_in_the_prompt_has_an_encoder_of_its_own(tmp_path):
    audio = {**TINY, "num_hidden_layers": 1, "intermediate_size": 64, "num_mel_bins": 80, "max_source_positions": 52}
    model = build("VoxtralForConditionalGeneration", text_config=TEXT, audio_config=audio, audio_token_id=PLACEHOLDER)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1, hop_length=153)
    out = convert(save(tmp_path / "in", model, extractor), tmp_path / "out")
    assert files_in(out) == ["audio_encoder", "decoder_model_merged", "embed_tokens"]


def test_an_image_that_goes_before_the_text_is_in_the_cache_but_not_in_the_mask(tmp_path):
    model = build("GitForCausalLM", **TINY_TEXT, initializer_range=0.5, vision_config=VISION)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    first = {"input_ids": PROMPT, "pixel_values": torch.randn(2, 3, 16, 16)}
    expected = generate(model, 5, attention_mask=MASK, **first)
    nothing = {"pixel_values": torch.zeros(0, 3, 16, 16), "use_image": torch.tensor([False])}
    found = decode(OnnxFile(out / "model.onnx"), first | {"use_image": torch.tensor([True])}, lambda _: nothing, 5)
    assert found == expected.tolist()


def test_audio_goes_into_the_decoder_of_a_model_with_no_method_for_its_features(tmp_path):
    audio = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 8, "num_mel_bins": 80}
    options = {"audio_config": audio | {"max_source_positions": 52}, "audio_token_index": PLACEHOLDER}
    model = build("Qwen2AudioForConditionalGeneration", text_config=TEXT, **options)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1, hop_length=153)
    out = convert(save(tmp_path / "in", model, extractor), tmp_path / "out")
    frames = (torch.arange(104) < torch.tensor([[16], [17]])).int()
    first = {"input_ids": PROMPT, "input_features": torch.randn(2, 80, 104), "feature_attention_mask": frames}
    expected = generate(model, 5, attention_mask=MASK, **first)
    later = first | {"use_audio": torch.tensor([False])}
    found = decode(
        OnnxFile(out / "model.onnx"),
        first | {"use_audio": torch.tensor([True])},
        lambda ids: later | {"input_ids": ids},
        5,
    )
    assert found == expected.tolist()


def test_an_audio_encoder_leaves_out_the_rows_that_the_model_masks_after_it(tmp_path):
    pytest.importorskip("torchaudio")
    encoder = {"hidden_dim": 16, "num_layers": 2, "num_heads": 2, "dim_head": 8, "output_dim": 8, "context_size": 8}
    parts = {"encoder_config": encoder, "projector_config": TINY | {"encoder_hidden_size": 16}, "text_config": TEXT}
    model = build("GraniteSpeechForConditionalGeneration", **parts, audio_token_index=4, has_lora_adapter=False)
    extractor = transformers.GraniteSpeechFeatureExtractor()
    out = convert(save(tmp_path / "in", model, extractor), tmp_path / "out")
    audio = extractor([torch.randn(6000), torch.randn(15000)])
    padded = model.get_audio_features(audio["input_features"], return_dict=True).pooler_output
    found = OnnxFile(out / "audio_encoder.onnx")(audio)["audio_features"]
    torch.testing.assert_close(
        found, torch.cat([rows[:count] for rows, count in zip(padded, audio["audio_embed_sizes"])])
    )


def test_a_folder_without_a_processor_gets_that_of_a_kindred_model(tmp_path):
    rope = {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2]}}
    text = TEXT | rope | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16, "deepstack_visual_indexes": [0]}
    model = build("Qwen3VLMoeForConditionalGeneration", text_config=text, vision_config=vision, image_token_id=4)
    assert "image_grid_thw" in load_source(save(tmp_path, model)).components[0].kwargs


def test_a_model_without_any_processor_gets_patches_and_their_grid_from_its_config(tmp_path):
    text = TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2]}}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16, "intermediate_size": 8}
    model = build("GlmOcrForConditionalGeneration", text_config=text, vision_config=vision, image_token_id=4)
    see = OnnxFile(convert(save(tmp_path / "in", model), tmp_path / "out") / "vision_encoder.onnx")
    images = {"pixel_values": torch.randn(48, 3 * 2 * 14 * 14), "image_grid_thw": torch.tensor([[1, 4, 10], [1, 4, 2]])}
    expected = torch.cat(model.model.get_image_features(**images, return_dict=True).pooler_output)
    torch.testing.assert_close(see(images)["image_features"], expected)


def test_a_model_that_fails_on_every_image_says_so_and_converts_for_text(tmp_path):
    model = build("Gemma3ForConditionalGeneration", text_config=TEXT, vision_config=VISION, mm_tokens_per_image=256)
    folder = save(tmp_path, model)
    with pytest.raises(UsageError, match=r"In PyTorch, .* no features for any image .*--task text-generation"):
        load_source(folder)
    assert "past_key_values.0.key" in load_source(folder, task="text-generation").components[0].kwargs


def test_placeholders_stand_between_the_tokens_that_the_config_names():
    ends = {"image_token_index": PLACEHOLDER, "image_start_token_id": 5, "image_end_token_id": 6}
    model = build("LlavaForConditionalGeneration", text_config=TEXT, vision_config=VISION, **ends)
    prompt = prompt_with(model, [find_medium(model, "image", Processors())], torch.tensor([7, 8, 9]))
    assert prompt["input_ids"].tolist() == [[7, 8, 5, 4, 4, 4, 4, 6, 9]]


def test_files_that_take_no_image_are_an_error_unless_the_task_has_none():
    model = build("CLIPModel", text_config=TINY_TEXT, vision_config=VISION)
    with pytest.raises(UnsupportedError, match="has image inputs, which no file would take"):
        coverage.left_out(model, [], None)
    assert coverage.left_out(model, [], "text-generation") == ["No file takes image inputs."]


def test_a_folder_also_gets_each_tower(tmp_path):
    model = build("CLIPModel", text_config=TINY_TEXT | {"num_hidden_layers": 1}, vision_config=VISION)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    assert files_in(out) == ["model", "text_model", "vision_model"]
    inputs = {"input_ids": PROMPT, "attention_mask": torch.ones_like(MASK), "pixel_values": torch.randn(3, 3, 16, 16)}
    found = OnnxFile(out / "text_model.onnx")(inputs) | OnnxFile(out / "vision_model.onnx")(inputs)
    for name in ("text_embeds", "image_embeds"):
        torch.testing.assert_close(torch.nn.functional.normalize(found[name]), model(**inputs)[name])


def test_an_image_is_encoded_once_for_points_and_boxes(tmp_path):
    frame = {"image_size": 32, "patch_size": 8}
    vision = VISION | frame | {"output_channels": 16, "num_pos_feats": 8, "mlp_dim": 8, "initializer_range": 0.1}
    heads = {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "mlp_dim": 8,
        "iou_head_hidden_dim": 8,
    }
    prompts = frame | {"hidden_size": 16}
    model = build("SamModel", vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=heads)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    image = {"pixel_values": torch.randn(2, 3, 32, 32)}
    embeddings = OnnxFile(out / "vision_encoder.onnx")(image)
    points = {"input_points": torch.rand(2, 1, 4, 2) * 32, "input_labels": torch.ones(2, 1, 4, dtype=torch.int64)}
    for name, prompt in {"prompt": points, "box": {"input_boxes": torch.rand(2, 3, 4) * 32}}.items():
        found = OnnxFile(out / f"{name}_encoder_mask_decoder.onnx")(embeddings | prompt)
        torch.testing.assert_close(found, dict(model(**image, **prompt)))


def test_a_time_series_is_as_long_as_the_context(tmp_path):
    model = build("PatchTSTForPrediction", context_length=12, num_input_channels=3, d_model=8, num_hidden_layers=1)
    [component] = load_source(save(tmp_path, model)).components
    assert component.kwargs["past_values"].shape[1:] == (12, 3)


def test_a_config_without_a_placeholder_gives_the_same_files(tmp_path):
    audio = {**TINY, "num_hidden_layers": 1, "intermediate_size": 64, "num_mel_bins": 80, "max_source_positions": 52}
    model = build("VoxtralForConditionalGeneration", text_config=TEXT, audio_config=audio, audio_token_id=None)
    folder = save(tmp_path, model, transformers.WhisperFeatureExtractor(chunk_length=1, hop_length=153))
    bundle = load_source(folder)
    assert len(bundle.components) == 3 and "names no audio_token_id" in bundle.notes[0]
    with pytest.raises(UsageError, match="which the file needs to find the placeholders"):
        load_source(folder, cache=False)


def test_an_odd_number_of_patches_is_rounded_up_for_a_model_that_merges_them(tmp_path):
    vision = VISION | {"image_size": 24}
    model = build("Idefics3ForConditionalGeneration", text_config=TEXT, vision_config=vision, image_token_id=4)
    assert load_source(save(tmp_path, model)).components[0].kwargs["pixel_values"].shape[-1] == 32


def test_features_that_do_not_fit_the_embeddings_are_named_and_each_part_is_verified_apart(tmp_path, capsys):
    vision = {"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 24}
    text = TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2]}}
    model = build("Qwen2VLForConditionalGeneration", text_config=text, vision_config=vision, image_token_id=4)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    assert "features of width 24, to stand for embeddings of width 16" in " ".join(capsys.readouterr().out.split())
    decoder, embed, see = (OnnxFile(out / f"{name}.onnx") for name in files_in(out))
    image = {"pixel_values": torch.randn(8, 3 * 2 * 14 * 14), "image_grid_thw": torch.tensor([[1, 2, 4]])}
    expected = torch.cat(model.model.get_image_features(**image, return_dict=True).pooler_output)
    torch.testing.assert_close(see(image)["image_features"], expected)
    ids, positions = PROMPT[:, -1:], torch.zeros(3, 2, 1, dtype=torch.int64)
    tokens = embed({"input_ids": ids}) | {"attention_mask": torch.ones_like(ids), "position_ids": positions}
    torch.testing.assert_close(decoder(tokens | decoder.empty_past(2))["logits"], model(ids).logits)


def test_a_checkpoint_without_its_vision_tower_needs_a_task(tmp_path):
    text = TEXT | {"global_head_dim": 8, "hidden_size_per_layer_input": 0}
    folder = save(tmp_path, build("Gemma4ForConditionalGeneration", text_config=text))
    with pytest.raises(UsageError, match=r"no vision_config.*--task text-generation"):
        load_source(folder)
    assert "past_key_values.0.key" in load_source(folder, task="text-generation").components[0].kwargs


def test_a_mask_decoder_may_take_further_embeddings(tmp_path):
    frame = {"image_size": 32, "patch_size": 8}
    vision = VISION | frame | {"output_channels": 16, "num_pos_feats": 8, "mlp_dim": 8, "global_attn_indexes": [0]}
    heads = {"hidden_size": 16, "num_attention_heads": 2, "mlp_dim": 8, "vit_dim": 16}
    prompts = frame | {"hidden_size": 16}
    model = build("SamHQModel", vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=heads)
    encoder, decoder, _ = load_source(save(tmp_path, model)).components
    points = {name: tensor for name, tensor in decoder.kwargs.items() if name.startswith("input_")}
    assert "intermediate_embeddings.0" in decoder.kwargs
    torch.testing.assert_close(decoder.model(**decoder.kwargs), dict(model(**encoder.kwargs, **points)))
