"""Feeds the file as onnxruntime-genai does, and holds it to `generate`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from torch.nn import functional
from transformers import PreTrainedModel

from exporter.runtime import RunError
from exporter.sources.bundle import Component
from exporter.sources.huggingface import greedy
from exporter.sources.huggingface.examples import Inputs
from exporter.sources.huggingface.state import as_past, is_past
from exporter.sources.samples import tensors_in
from exporter.targets.genai import NO_PADDING

_SPARE_ROOM = 5


def verify_generation(model: PreTrainedModel, prompt: Inputs, step: Component, files: Mapping[str, Path]) -> str:
    """`prompt` is padded on the left, for `generate`."""
    try:
        return _verify(model, prompt, step, files[step.file_name])
    except RunError as error:
        if NO_PADDING not in str(error):
            raise
    unpadded = prompt | {"attention_mask": torch.ones_like(prompt["attention_mask"])}
    return _verify(model, unpadded, step, files[step.file_name])


def _verify(model: PreTrainedModel, prompt: Inputs, component: Component, file: Path) -> str:
    """The file gets the padding on the right, and a cache that is longer than is ever needed and is not zeros."""
    run = greedy.runner(file)
    order = prompt["attention_mask"].argsort(descending=True, stable=True)
    first = {name: tensor.gather(1, order) for name, tensor in prompt.items()}
    batch_size, length = order.shape
    past = {
        name: tensor.new_full((batch_size, tensor.shape[1], length + greedy.STEPS + _SPARE_ROOM, tensor.shape[3]), 7)
        for name, tensor in tensors_in(component.kwargs).items()
        if is_past(name)
    }

    def step(ids: torch.Tensor, index: int) -> torch.Tensor:
        mask = functional.pad(first["attention_mask"], (0, index), value=1)
        outputs = run({"input_ids": ids[:, -1:] if index else first["input_ids"], "attention_mask": mask, **past})
        past.update(as_past(outputs))
        return outputs["logits"]

    return greedy.compare_with_generate(model, prompt, step, use_cache=True, remedy="Use the target onnxruntime-cpu.")
