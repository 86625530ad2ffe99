"""Text to calibrate a decoder on, which it generates itself. A decoder is known by the usual names of its ports."""

from __future__ import annotations

import contextlib

import onnx
import torch

from exporter.runtime import RunError, Session
from exporter.runtime.interface import Feeds
from symbolic import TORCH_TYPES

_ROUNDS, _ROWS, _LENGTH = 2, 12, 128
_ROWS_AT_ONCE = 4
_FIRST_TOKENS = 16
_PER_TOKEN = ("input_ids", "attention_mask", "position_ids")


def has_cache(graph: onnx.GraphProto) -> bool:
    return bool(_state(graph))


def can_generate(graph: onnx.GraphProto) -> bool:
    """Whether it needs nothing but tokens and its own state."""
    others = {port.name for port in graph.input} - _state(graph).keys()
    gives_logits = any(port.name == "logits" for port in graph.output)
    return gives_logits and has_cache(graph) and {"input_ids"} <= others <= set(_PER_TOKEN)


def generate(graph: onnx.GraphProto, session: Session) -> torch.Tensor:
    """Rows of sampled tokens, each from a random first one. They end early if the decoder takes no more."""
    generator = torch.Generator().manual_seed(0)
    rounds = [_sample(graph, session, generator) for _ in range(_ROUNDS)]
    length = min(ids.shape[1] for ids in rounds)
    return torch.cat([ids[:, :length] for ids in rounds])


def _sample(graph: onnx.GraphProto, session: Session, generator: torch.Generator) -> torch.Tensor:
    ids = torch.zeros(_ROWS, 0, dtype=torch.int64)

    def step(tokens: torch.Tensor, state: Feeds) -> tuple[torch.Tensor, Feeds]:
        results = session.run({**_tokens(graph, tokens, new=1), **state})
        outputs = dict(zip((port.name for port in session.outputs), results))
        logits = outputs["logits"].reshape(_ROWS, -1).float()
        return logits, {past: outputs[present] for past, present in _state(graph).items()}

    with contextlib.suppress(RunError):
        state = _at_start(graph, _ROWS)
        logits = torch.zeros_like(step(torch.zeros(_ROWS, 1, dtype=torch.int64), state)[0])
        while ids.shape[1] < _LENGTH:
            totals = logits.softmax(-1).cumsum(-1)
            draws = torch.rand(_ROWS, 1, generator=generator) * totals[:, -1:]
            longer = torch.cat([ids, (totals < draws).sum(-1, keepdim=True)], 1)
            logits, state = step(longer, state)
            ids = longer
    return ids


def as_prompts(graph: onnx.GraphProto, ids: torch.Tensor) -> list[Feeds]:
    parts = ids.split(_ROWS_AT_ONCE) if ids.numel() else ()
    return [{**_tokens(graph, part, new=ids.shape[1]), **_at_start(graph, len(part))} for part in parts]


def first_steps(graph: onnx.GraphProto) -> list[Feeds]:
    """An example for a decoder of which nothing else is known. Every vocabulary has the first few tokens."""
    return as_prompts(graph, torch.arange(_FIRST_TOKENS).view(2, -1))


def _state(graph: onnx.GraphProto) -> dict[str, str]:
    """The output that continues each input."""
    outputs = {port.name for port in graph.output}
    names = [port.name for port in graph.input if port.name.startswith("past")]
    pairs = {name: "present" + name.removeprefix("past").removeprefix("_key_values") for name in names}
    return {past: present for past, present in pairs.items() if present in outputs}


def _tokens(graph: onnx.GraphProto, ids: torch.Tensor, new: int) -> Feeds:
    positions = torch.arange(ids.shape[1]).expand_as(ids)
    tensors = dict(zip(_PER_TOKEN, (ids[:, -new:], torch.ones_like(ids), positions[:, -new:])))
    return {port.name: tensors[port.name].to(_dtype(port)) for port in graph.input if port.name in tensors}


def _at_start(graph: onnx.GraphProto, rows: int) -> Feeds:
    """Zeros, empty along each axis that varies but for the batch."""
    state = _state(graph)

    def zeros(port: onnx.ValueInfoProto) -> torch.Tensor:
        sizes = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
        return torch.zeros([size or rows for size in sizes[:1]] + sizes[1:], dtype=_dtype(port))

    return {port.name: zeros(port) for port in graph.input if port.name in state}


def _dtype(port: onnx.ValueInfoProto) -> torch.dtype:
    return TORCH_TYPES[port.type.tensor_type.elem_type]
