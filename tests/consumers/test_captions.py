"""SmolVLM describes a photograph with PyTorch's tokens, in ONNX Runtime and in transformers.js."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from tests.support.hub import OnnxFile, convert, next_step

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
STEPS = 20


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """The photograph has the size of one tile, since each library resizes in its own way."""
    folder = convert(f"hf:{NAME}", tmp_path_factory.mktemp("smolvlm"))
    photograph = Image.fromarray(load_sample_images().images[0]).resize((512, 512))
    photograph.save(folder / "temple.png")
    processor = transformers.AutoProcessor.from_pretrained(NAME)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe this image."}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=text, images=[photograph], do_image_splitting=False, do_resize=False, return_tensors="pt")
    model = transformers.AutoModelForImageTextToText.from_pretrained(NAME, dtype=torch.float32)
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=STEPS)[0, inputs["input_ids"].shape[1] :]
    print(processor.decode(tokens))
    return folder, text, dict(inputs), tokens.tolist()


def test_in_onnx_runtime(described):
    folder, _, inputs, expected = described
    decoder, embed, see = (OnnxFile(file) for file in sorted(folder.glob("*.onnx")))
    feeds, tokens = embed(inputs) | decoder.empty_past(1), []
    is_image = inputs["input_ids"] == json.loads((folder / "config.json").read_text())["image_token_id"]
    features = see(inputs | {"pixel_attention_mask": inputs["pixel_attention_mask"].bool()})
    feeds["inputs_embeds"][is_image] = features["image_features"]
    for step in range(len(expected)):
        positions = torch.arange(is_image.shape[1] + step)[None]
        lengths = {"attention_mask": torch.ones_like(positions), "position_ids": positions[:, -1 if step else 0 :]}
        feeds = next_step(decoder(feeds | lengths))
        tokens.append(feeds["input_ids"].item())
        feeds |= embed(feeds)
    assert tokens == expected


def test_in_transformers_js(described, node_folder):
    folder, text, _, expected = described
    script = shutil.copy(Path(__file__).with_name("transformers_js_captioner.mjs"), node_folder)
    command = ["node", script, folder, str(STEPS), text, folder / "temple.png"]
    assert json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]) == expected
