"""The inputs of a decoder that have an entry for each token."""

from __future__ import annotations

import torch

from exporter.sources.huggingface.examples import Inputs


def decoder_inputs(input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Inputs:
    positions = (attention_mask.cumsum(-1) - 1).clamp(min=0)
    return {"input_ids": input_ids, "attention_mask": attention_mask, "position_ids": positions}


def time_axis(name: str, tensor: torch.Tensor) -> int:
    """The batch is the axis before it. Positions in several dimensions have those first."""
    return tensor.dim() - 1 if name == "position_ids" else 1


def count_of(tokens: Inputs) -> int:
    """How many are new in this step."""
    return tokens["input_ids" if "input_ids" in tokens else "inputs_embeds"].shape[1]


def between(tokens: Inputs, start: int, end: int | None) -> Inputs:
    """What a decoder takes for these tokens when it has the earlier ones in its cache. The mask covers those too."""

    def cut(name: str, tensor: torch.Tensor) -> torch.Tensor:
        taken = slice(0 if name == "attention_mask" else start, end)
        return tensor[(slice(None),) * time_axis(name, tensor) + (taken,)].contiguous()

    return {name: cut(name, tensor) for name, tensor in tokens.items()}
