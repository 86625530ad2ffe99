"""Tiny random models saved as their libraries save them, and `convert` as a function."""

import string

import onnxruntime
import torch
import transformers
from safetensors.torch import load_file, save_file

from exporter.cli import main

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, ".", ","]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TINY_TEXT = {**TINY, "vocab_size": len(VOCABULARY), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}


def build(class_name, **options):
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    return model_class(model_class.config_class(**options)).eval()


def tokenizer():
    return transformers.BertTokenizer({token: index for index, token in enumerate(VOCABULARY)}, model_max_length=64)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def drop_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {key: weight.clone() for key, weight in weights.items() if part not in key}
    assert len(kept) < len(weights)
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def convert(source, folder, *flags):
    assert main(["convert", str(source), "-o", f"{folder}/", *flags]) == 0
    return folder


class OnnxFile:
    """Runs a file on tensors by name, as any consumer would."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        self.outputs = {each.name: each.shape for each in self.session.get_outputs()}

    def __call__(self, inputs):
        results = self.session.run(None, {name: inputs[name].contiguous().numpy() for name in self.inputs})
        return dict(zip(self.outputs, map(torch.from_numpy, results)))

    def empty_past(self, batch_size):
        shapes = {name: shape for name, shape in self.inputs.items() if name.startswith("past_")}
        return {
            name: torch.zeros(batch_size, *(size if isinstance(size, int) else 0 for size in shape[1:]))
            for name, shape in shapes.items()
        }


def next_step(outputs):
    past = {
        name.replace("present.", "past_key_values.").replace("present_", "past_"): tensor
        for name, tensor in outputs.items()
    }
    return {**past, "input_ids": outputs["logits"][:, -1:].argmax(-1)}


def decode_greedily(folder, input_ids, attention_mask, steps):
    decoder = OnnxFile(folder / "model.onnx")
    inputs, tokens = {"input_ids": input_ids, **decoder.empty_past(len(input_ids))}, []
    for step in range(steps):
        mask = torch.nn.functional.pad(attention_mask, (0, step), value=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -inputs["input_ids"].shape[1] :]
        inputs = next_step(decoder({**inputs, "attention_mask": mask, "position_ids": positions}))
        tokens.append(inputs["input_ids"])
    return torch.cat(tokens, 1)


def translate_greedily(folder, source, start_ids, steps):
    decoder = OnnxFile(folder / "decoder_model_merged.onnx")
    inputs, tokens = {"input_ids": start_ids, **decoder.empty_past(len(start_ids))}, []
    inputs["encoder_attention_mask"] = source.get("attention_mask")
    inputs |= OnnxFile(folder / "encoder_model.onnx")(source)
    inputs["encoder_hidden_states"] = inputs["last_hidden_state"]
    for step in range(steps):
        inputs |= next_step(decoder({**inputs, "use_cache_branch": torch.tensor([step > 0])}))
        tokens.append(inputs["input_ids"])
    return torch.cat(tokens, 1)


def generate(model, steps, **inputs):
    """`generate`'s new tokens, with nothing suppressed and no stop at the end of text."""
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=model.generation_config.decoder_start_token_id, pad_token_id=0
    )
    return transformers.GenerationMixin.generate(model, **inputs, max_new_tokens=steps)[:, -steps:]
