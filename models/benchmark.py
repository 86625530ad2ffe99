"""The models that the benchmarks export: well-known architectures at full size, from configs, with random weights.

Each function also builds a `small` model of the same architecture, on which an exporter's fixed costs show.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

Inputs = dict[str, Tensor]
BATCH, TOKENS, PAST = 2, 16, 8
"""The sizes of the examples that are exported."""


@dataclasses.dataclass
class Workload:
    """`model` takes the tensors of `example` in order. `inputs(batch, tokens)` makes others, for timing a file."""

    model: Call
    example: Inputs
    axes: dict[str, dict[int, str]]
    inputs: Callable[[int, int], Inputs]


class Call(nn.Module):
    """Tensors in and tensors out, which is what every exporter can take."""

    def __init__(self, inner: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.inner = inner
        self.function = function

    def forward(self, *tensors: Tensor) -> Any:
        return self.function(self.inner, *tensors)


def _workload(inner: Any, function: Any, inputs: Any, **axes: dict[int, str]) -> Workload:
    return Workload(Call(inner, function).eval(), inputs(BATCH, TOKENS), axes, inputs)


def _vision(inner: nn.Module, side: int, function: Any = lambda model, images: model(images)) -> Workload:
    for norm in inner.modules():
        if isinstance(norm, nn.BatchNorm2d):  # fresh ones are all alike, and an exporter might store them once
            norm.running_var.uniform_(1, 2)
            norm.running_mean.normal_(0, 0.1)
    return _workload(
        inner, function, lambda batch, _: {"images": torch.randn(batch, 3, side, side)}, images={0: "batch"}
    )


def _ids(batch: int, tokens: int) -> Tensor:
    return torch.randint(3, 100, (batch, tokens))


def _tokens(batch: int, tokens: int) -> Inputs:
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[1:, -2:] = 0  # or the legacy exporter drops the mask
    return {"input_ids": _ids(batch, tokens), "attention_mask": mask}


def _text(inner: nn.Module) -> Workload:
    def first_output(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
        return model(input_ids=ids, attention_mask=mask)[0]

    axes = {0: "batch", 1: "tokens"}
    return _workload(inner, first_output, _tokens, input_ids=axes, attention_mask=axes)


def _sizes(small: bool) -> dict[str, int]:
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6, "intermediate_size": 96}
    return sizes | {"vocab_size": 100} if small else {}


def resnet_50(small: bool = False) -> Workload:
    if small:
        return _vision(torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 10), 32)
    return _vision(torchvision.models.resnet50(), 224)


def convnext_tiny(small: bool = False) -> Workload:
    sizes = {"depths": (1, 1, 2, 1), "dims": (16, 24, 32, 48)} if small else {}
    return _vision(timm.create_model("convnext_tiny", **sizes), 32 if small else 224)


def vit_base(small: bool = False) -> Workload:
    config = transformers.ViTConfig(**_sizes(small), image_size=32 if small else 224)
    return _vision(transformers.ViTForImageClassification(config), config.image_size, lambda model, x: model(x).logits)


def bert_base(small: bool = False) -> Workload:
    return _text(transformers.BertModel(transformers.BertConfig(**_sizes(small)), add_pooling_layer=False))


def gpt2(small: bool = False) -> Workload:
    sizes = {"n_embd": 48, "n_layer": 2, "n_head": 6, "vocab_size": 100} if small else {}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, use_cache=False)
    return _text(transformers.GPT2LMHeadModel(config))


def _llama(small: bool) -> Any:
    """The sizes of SmolLM2-135M."""
    sizes = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9, "intermediate_size": 1536}
    sizes |= {"vocab_size": 49152} | _sizes(small)
    options = {"max_position_embeddings": 8192, "tie_word_embeddings": True, "use_cache": False}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **options, num_key_value_heads=3))


def llama_135m(small: bool = False) -> Workload:
    return _text(_llama(small))


def llama_135m_cache(small: bool = False) -> Workload:
    """One step of generation. Its `inputs(batch, tokens)` decode the last of that many tokens."""
    inner = _llama(small)
    config = inner.config
    names = [
        f"past_key_values.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")
    ]

    def inputs(batch: int, tokens: int, new: int = 1) -> Inputs:
        positions = torch.arange(tokens - new, tokens).repeat(batch, 1)
        past = {name: torch.randn(batch, config.num_key_value_heads, tokens - new, config.head_dim) for name in names}
        return _tokens(batch, tokens) | {"input_ids": _ids(batch, new), "position_ids": positions} | past

    def step(model: Any, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = as_cache(past)
        logits = model(ids, mask, positions, cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    new = {0: "batch", 1: "tokens"}
    axes = {"input_ids": new, "attention_mask": {0: "batch", 1: "past + tokens"}, "position_ids": new}
    axes |= {name: {0: "batch", 2: "past"} for name in names}
    return Workload(Call(inner, step).eval(), inputs(BATCH, PAST + TOKENS, TOKENS), axes, inputs)


def as_cache(past: tuple[Tensor, ...]) -> Any:
    cache = transformers.DynamicCache()
    for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
        cache.update(key, value, layer)
    return cache


def t5_small(small: bool = False) -> Workload:
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": 100} if small else {}

    def logits(model: Any, ids: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=target, use_cache=False).logits

    def inputs(batch: int, tokens: int) -> Inputs:
        return _tokens(batch, tokens) | {"target": _ids(batch, tokens // 4)}

    config = transformers.T5Config(**sizes, attn_implementation="eager")  # with the default, dynamo fails
    inner = transformers.T5ForConditionalGeneration(config)
    source = {0: "batch", 1: "tokens"}
    return _workload(inner, logits, inputs, input_ids=source, attention_mask=source, target={0: "batch", 1: "words"})


def whisper_tiny(small: bool = False) -> Workload:
    sizes = {"d_model": 48, "encoder_layers": 2, "decoder_layers": 2, "max_source_positions": 30} if small else {}
    config = transformers.WhisperConfig(**sizes)

    def logits(model: Any, features: Tensor, target: Tensor) -> Tensor:
        mask = torch.ones_like(target)  # without one, the legacy exporter fails
        return model(features, decoder_input_ids=target, decoder_attention_mask=mask, use_cache=False).logits

    def inputs(batch: int, tokens: int) -> Inputs:
        features = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
        return {"features": features, "target": _ids(batch, tokens // 4)}

    inner = transformers.WhisperForConditionalGeneration(config)
    return _workload(inner, logits, inputs, features={0: "batch"}, target={0: "batch", 1: "words"})


def chain(ops: int) -> Workload:
    """A plain network of about this many operators, to see how an exporter's costs grow."""

    def through(layers: nn.ModuleList, x: Tensor) -> Tensor:
        for layer in layers:
            x = x + layer(x).tanh() * 0.01
        return x

    inner = nn.ModuleList(nn.Linear(16, 16) for _ in range(ops // 4))
    return _workload(inner, through, lambda batch, _: {"x": torch.randn(batch, 16)}, x={0: "batch"})


MODELS: dict[str, Callable[..., Workload]] = {
    build.__name__.replace("_", "-"): build
    for build in (
        resnet_50,
        convnext_tiny,
        vit_base,
        bert_base,
        gpt2,
        llama_135m,
        llama_135m_cache,
        t5_small,
        whisper_tiny,
    )
}
