"""Third-party architectures, built small with random weights, each with inputs at several sizes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn, randn

VOCABULARY = 100


class Sample(NamedTuple):
    """The first of `inputs`, each a dict of keyword arguments, is the example."""

    model: nn.Module
    inputs: list[dict[str, Any]]
    dynamic_axes: dict[str, dict[int, str]]


ARCHITECTURES: dict[str, Callable[[], Sample]] = {}

_SMALL = {
    32: "hidden_size d_model n_embd embedding_size dim hidden_dim emb_dim word_embed_proj_dim attention_hidden_size",
    64: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner d_inner ffn_hidden_size",
    16: "moe_intermediate_size shared_expert_intermediate_size",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers "
    "num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads "
    "num_local_experts num_experts rotary_dim",
    8: "head_dim d_kv d_head sliding_window attention_window local_radius",
    VOCABULARY: "vocab_size decoder_vocab_size",
    0: "pad_token_id",
    1: "bos_token_id decoder_start_token_id",
}


def _transformer(model_type: str, auto_class: str, **overrides: Any) -> nn.Module:
    import transformers

    defaults = transformers.AutoConfig.for_model(model_type).to_dict()
    small = {name: value for value, names in _SMALL.items() for name in names.split() if name in defaults}
    small |= {"eos_token_id": 2, "use_cache": False}
    config = transformers.AutoConfig.for_model(model_type, **small | overrides)
    return getattr(transformers, auto_class).from_config(config)


def _mask(*lengths: int) -> torch.Tensor:
    return (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()


def _tokens(*lengths: int) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (len(lengths), max(lengths))) * _mask(*lengths)


def _text(auto_class: str, model_type: str, **overrides: Any) -> Sample:
    inputs = [{"input_ids": _tokens(*n), "attention_mask": _mask(*n)} for n in [(9, 6), (5,), (21, 3, 12), (1,)]]
    axes = {name: {0: "batch", 1: "length"} for name in inputs[0]}
    if auto_class.endswith("Seq2SeqLM"):
        for each, length in zip(inputs, (4, 1, 11, 2)):
            each["decoder_input_ids"] = _tokens(*[length] * len(each["input_ids"]))
        axes["decoder_input_ids"] = {0: "batch", 1: "target"}
    return Sample(_transformer(model_type, auto_class, **overrides), inputs, axes)


def _speech(model_type: str, **overrides: Any) -> Sample:
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_feat_extract_layers": 2}
    model = _transformer(model_type, "AutoModel", num_conv_pos_embeddings=16, **convolutions | overrides)
    masks = [_mask(800, 530), _mask(333), _mask(1201, 200, 977)]
    inputs = [{"input_values": randn(mask.shape), "attention_mask": mask} for mask in masks]
    return Sample(model, inputs, {name: {0: "batch", 1: "samples"} for name in inputs[0]})


def _images(model: nn.Module, name: str, side: int | None, **fixed: Any) -> Sample:
    """A `side` fixes the size of the images, and only the batch varies."""
    sizes = [(2, side, side), (1, side, side), (3, side, side)] if side else [(2, 64, 96), (1, 96, 96), (3, 128, 64)]
    inputs = [{name: randn(batch, 3, height, width), **fixed} for batch, height, width in sizes]
    return Sample(model, inputs, {name: {0: "batch"} if side else {0: "batch", 2: "height", 3: "width"}})


def _vision(model_type: str, side: int | None = None, **overrides: Any) -> Sample:
    return _images(_transformer(model_type, "AutoModel", image_size=side or 64, **overrides), "pixel_values", side)


def _timm(name: str, side: int | None = None, **options: Any) -> Sample:
    import timm

    return _images(timm.create_model(name, num_classes=10, **options), "x", side)


def _torchvision(name: str, side: int | None = None, **options: Any) -> Sample:
    import torchvision

    model = torchvision.models.get_model(name, num_classes=10, **options)
    return _images(model, next(iter(inspect.signature(model.forward).parameters)), side)


def _detector(name: str, **options: Any) -> Sample:
    import torchvision

    model = torchvision.models.get_model(
        name, weights_backbone=None, num_classes=2, min_size=64, max_size=96, **options
    )
    inputs = [{"images": [torch.rand(3, *size)]} for size in [(70, 90), (64, 64), (100, 50)]]
    return Sample(model, inputs, {"images.0": {1: "height", 2: "width"}})


def _diffusion(name: str, argument: str, channels: int, extra: str = "", **config: Any) -> Sample:
    import diffusers

    inputs = []
    for batch, height, width, tokens in [(2, 8, 12, 7), (1, 16, 16, 3), (3, 12, 8, 9)]:
        more = {"timestep": torch.randint(1000, (batch,)), "encoder_hidden_states": randn(batch, tokens, 16)}
        inputs.append({argument: randn(batch, channels, height, width)} | {key: more[key] for key in extra.split()})
    axes = {argument: {0: "batch", 2: "height", 3: "width"}, "timestep": {0: "batch"}}
    axes["encoder_hidden_states"] = {0: "batch", 1: "tokens"}
    return Sample(getattr(diffusers, name)(**config), inputs, {key: axes[key] for key in inputs[0]})


def _add(library: str, build: Callable[..., Sample], names: str, **options: Any) -> None:
    for name in names.split():
        ARCHITECTURES[f"{library}/{name}"] = functools.partial(build, name, **options)


_encoder = functools.partial(_text, "AutoModel")
_decoder = functools.partial(_text, "AutoModelForCausalLM")
_add("transformers", _encoder, "roberta albert electra distilbert mpnet deberta roformer convbert xlnet longformer")
_add("transformers", _decoder, "qwen2 qwen3 mistral gemma2 phi phi3 opt bloom gpt_neox gptj falcon mpt olmo2")
_add("transformers", _decoder, "qwen2_moe qwen3_moe granitemoe gpt_oss starcoder2 cohere rwkv")
_add("transformers", _decoder, "mamba2", head_dim=16, n_groups=1, state_size=4, chunk_size=4)
_add("transformers", functools.partial(_text, "AutoModelForSeq2SeqLM"), "bart marian pegasus mt5 m2m_100 longt5")
_add("transformers", _speech, "hubert wavlm wav2vec2-conformer")
_add("transformers", _vision, "dinov2 beit", patch_size=8)
_add("transformers", _vision, "deit ijepa", side=32, patch_size=8)
_add("transformers", _vision, "swinv2", embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4, num_layers=2)
_add("timm", _timm, "tf_efficientnet_b0 regnety_002 ghostnet_050 mobilevit_xxs poolformer_s12 pvt_v2_b0")
_add("timm", _timm, "edgenext_xx_small xcit_nano_12_p16_224 nf_regnet_b0 res2net50_14w_8s")
_add("timm", _timm, "levit_128s coat_lite_tiny efficientvit_m0", side=224)
_add("timm", _timm, "vit_tiny_patch16_224 eva02_tiny_patch14_224", patch_size=16, depth=2, dynamic_img_size=True)
_add("torchvision", _torchvision, "densenet121 shufflenet_v2_x0_5 squeezenet1_1 mnasnet0_5 swin_t")
_add("torchvision", _torchvision, "lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large", weights_backbone=None)
_add("torchvision", _detector, "fcos_resnet50_fpn retinanet_resnet50_fpn", score_thresh=0.0, topk_candidates=5)
_add("torchvision", _detector, "keypointrcnn_resnet50_fpn", rpn_post_nms_top_n_test=4)

_BLOCKS = {"block_out_channels": (16, 32), "norm_num_groups": 4}
_CODEC = _BLOCKS | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
_UNET = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
_add("diffusers", _diffusion, "UNet2DModel", argument="sample", channels=3, extra="timestep", **_BLOCKS, **_UNET)
_add("diffusers", _diffusion, "VQModel AutoencoderKL", argument="sample", channels=3, **_CODEC)
_add("diffusers", _diffusion, "AutoencoderTiny", argument="sample", channels=3)
_add(
    "diffusers",
    _diffusion,
    "PixArtTransformer2DModel",
    argument="hidden_states",
    channels=4,
    extra="timestep encoder_hidden_states",
    num_attention_heads=2,
    attention_head_dim=8,
    num_layers=2,
    cross_attention_dim=16,
    sample_size=8,
)
