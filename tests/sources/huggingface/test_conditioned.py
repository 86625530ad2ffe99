"""Models with a `generate` of their own: their files, driven by hand, give what that gives."""

import pytest
import torch
import transformers
from transformers.models.speecht5 import modeling_speecht5

from exporter.sources import load_source
from tests.support.hub import TINY, TINY_TEXT, OnnxFile, build, convert, next_step, save, translate_greedily

TEXT = torch.tensor([[5, 6, 7, 8], [9, 10, 0, 0]])
PROMPT = {"input_ids": TEXT, "attention_mask": (TEXT != 0).long()}


def test_an_image_is_encoded_once_for_a_decoder_inside_the_model(tmp_path):
    text = TINY_TEXT | {"initializer_range": 0.5, "sep_token_id": 3}
    vision = TINY | {"image_size": 16, "patch_size": 8, "initializer_range": 0.5}
    model = build("BlipForConditionalGeneration", text_config=text, vision_config=vision, initializer_range=0.5)
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    images = {"pixel_values": torch.randn(2, 3, 16, 16)}
    expected = model.generate(**images, max_new_tokens=5)
    assert translate_greedily(out, images, expected[:, :1], 5).tolist() == expected[:, 1:].tolist()


def test_music_is_made_of_tokens_for_each_codebook(tmp_path):
    codec = {"hidden_size": 8, "num_filters": 2, "upsampling_ratios": [2, 2], "codebook_size": 16, "sampling_rate": 400}
    sizes = {"vocab_size": 16, "pad_token_id": 16, "bos_token_id": 16, "initializer_factor": 0.5, "num_codebooks": 2}
    model = build(
        "MusicgenForConditionalGeneration",
        text_encoder=transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2),
        audio_encoder=transformers.EncodecConfig(**codec, target_bandwidths=[1.0], num_lstm_layers=1),
        decoder=transformers.MusicgenDecoderConfig(**sizes, hidden_size=16, num_hidden_layers=1, num_attention_heads=2),
    )
    for layer in model.audio_encoder.quantizer.layers:
        layer.codebook.embed.normal_()
    out = convert(save(tmp_path / "in", model), tmp_path / "out")
    decoder, encoded = OnnxFile(out / "decoder_model_merged.onnx"), OnnxFile(out / "encoder_model.onnx")(PROMPT)
    inputs = encoded | {"encoder_hidden_states": encoded["last_hidden_state"], **decoder.empty_past(2)}
    tokens = [torch.full((2, 2, 1), 16)]
    for step in range(9):
        outputs = decoder(inputs | {"input_ids": tokens[-1], "use_cache_branch": torch.tensor([step > 0])})
        inputs |= next_step(outputs)
        tokens.append(outputs["logits"].argmax(-1))
        tokens[-1][:, step + 1 :] = 16  # codebook i starts i steps late
    delayed = torch.cat(tokens[1:], -1)
    codes = torch.stack([delayed[:, 0, :-1], delayed[:, 1, 1:]], 1)
    expected = model.generate(**PROMPT, do_sample=False, guidance_scale=1, max_new_tokens=9)
    torch.testing.assert_close(OnnxFile(out / "audio_decoder.onnx")({"audio_codes": codes})["audio_values"], expected)


@pytest.fixture
def speaker():
    parts = {
        f"{part}_{size}": 2 for part in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")
    }
    sizes = {"num_mel_bins": 4, "speaker_embedding_dim": 6, "speech_decoder_prenet_units": 8}
    return build("SpeechT5ForTextToSpeech", hidden_size=16, initializer_range=0.3, **parts, **sizes)


def test_speech_is_made_frame_by_frame(speaker, tmp_path, monkeypatch):
    monkeypatch.setattr(modeling_speecht5.SpeechT5SpeechDecoderPrenet, "_consistent_dropout", lambda _, x, p: x)
    file = OnnxFile(convert(save(tmp_path / "in", speaker), tmp_path / "out") / "model.onnx")
    inputs = {name: tensor[:1] for name, tensor in PROMPT.items()} | {"speaker_embeddings": torch.randn(1, 6)}
    frames = torch.zeros(1, 1, 4)
    for _ in range(4):
        outputs = file(inputs | {"decoder_input_values": frames})
        frames = torch.cat([frames, outputs["frames"][:, -1:]], 1)
    assert outputs["stop_logits"].shape == (1, 8)
    torch.testing.assert_close(outputs["spectrogram"][0], speaker.generate(**inputs, minlenratio=2, maxlenratio=2))


def test_the_summary_says_how_to_go_on_and_to_stop(speaker, tmp_path):
    [note] = load_source(save(tmp_path, speaker)).notes
    assert "stop_logits" in note
