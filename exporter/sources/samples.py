"""Made-up example tensors. They are the same every time and leave the global RNG alone."""

from __future__ import annotations

from collections.abc import Mapping

import torch

BATCH_SIZE = 2
SEQUENCE_LENGTH = 9
IMAGE_SIZE = 224


def noise(*shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


def token_ids(vocabulary_size: int, *shape: int) -> torch.Tensor:
    return torch.randint(vocabulary_size, shape, generator=torch.Generator().manual_seed(0))


def placed(tensor: torch.Tensor, model: torch.nn.Module) -> torch.Tensor:
    """The tensor on the model's device and, if it holds floats, in the model's precision."""
    weight = next((parameter for parameter in model.parameters() if parameter.is_floating_point()), tensor)
    return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else tensor.dtype)


def tensors_in(values: Mapping[str, object]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
