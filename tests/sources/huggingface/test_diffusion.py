import json

import diffusers
import pytest
import torch

from exporter.errors import UsageError
from exporter.sources import load_source
from tests.support.hub import TINY_TEXT, OnnxFile, build, convert, drop_weights, tokenizer


@pytest.fixture
def pipeline(tmp_path):
    text_encoder = build("CLIPTextModel", **TINY_TEXT)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=[8],
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["UpBlock2D"],
        mid_block_type=None,
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=2,
        cross_attention_dim=16,
    )
    vae = diffusers.AutoencoderKL(block_out_channels=[4], norm_num_groups=2, mid_block_add_attention=False)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(
        vae, text_encoder, tokenizer(), unet, scheduler, None, None, None, False
    )
    pipeline.save_pretrained(tmp_path / "in")
    return pipeline


def test_a_pipeline_converts_by_component(pipeline, tmp_path):
    out = convert(tmp_path / "in", tmp_path / "out")
    assert {file.parent.name for file in out.glob("*/model.onnx")} == {
        "text_encoder",
        "unet",
        "vae_decoder",
        "vae_encoder",
    }
    assert all(
        (out / name).is_file()
        for name in ["model_index.json", "scheduler/scheduler_config.json", "vae_decoder/config.json"]
    )

    ids, latents, timestep = torch.randint(5, 50, (3, 7)), torch.randn(3, 4, 6, 2), torch.tensor(400)
    text = OnnxFile(out / "text_encoder/model.onnx")({"input_ids": ids})["last_hidden_state"]
    noise = OnnxFile(out / "unet/model.onnx")({"sample": latents, "timestep": timestep, "encoder_hidden_states": text})
    image = OnnxFile(out / "vae_decoder/model.onnx")({"latent_sample": noise["out_sample"]})["sample"]
    expected = pipeline.vae.decode(pipeline.unet(latents, timestep, pipeline.text_encoder(ids)[0]).sample).sample
    torch.testing.assert_close(image, expected, rtol=1e-4, atol=1e-4)


def test_missing_weights_are_refused(pipeline, tmp_path):
    drop_weights(tmp_path / "in/text_encoder", "final_layer_norm.bias")
    with pytest.raises(UsageError, match=r"at random: .*final_layer_norm.bias"):
        load_source(str(tmp_path / "in"))


def test_a_component_of_the_folders_own_needs_trust(pipeline, tmp_path):
    index = tmp_path / "in/model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"unet": ["own", "UNet"]}))
    (tmp_path / "in/unet/own.py").write_text("raise SystemExit('ran without trust')")
    with pytest.raises(UsageError, match="--trust"):
        load_source(str(tmp_path / "in"))


def test_one_model_of_a_pipeline_needs_its_inputs(pipeline, tmp_path):
    with pytest.raises(UsageError, match=r"inputs of a UNet2DConditionModel.*--input"):
        load_source(str(tmp_path / "in/unet"))
    shapes = ["sample:batch,4,8,8", "timestep:batch", "encoder_hidden_states:batch,5,16"]
    out = convert(tmp_path / "in/unet", tmp_path / "out", *(f"--input={shape}" for shape in shapes))
    assert list(OnnxFile(out / "model.onnx").outputs.values()) == [["batch", 4, 8, 8]]
