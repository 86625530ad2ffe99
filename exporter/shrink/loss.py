"""How much of an output a smaller file loses, by a measure that fits the output. 0 is nothing, and about 1 is all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from exporter.parity.compare import magnitude_of
from exporter.runtime.interface import Feeds
from symbolic.complex_pairs import as_stored

RUINOUS = 0.5
"""The loss above which a file is refused, unless the user says otherwise."""

Tensors = Sequence[torch.Tensor]
Pairs = Sequence[tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Loss:
    """The loss of one output, over all examples."""

    name: str
    share: float
    measure: str

    def __str__(self) -> str:
        return f"{self.name} loses {self.share:.2g} ({self.measure})"


def greatest_loss(
    names: list[str], examples: Sequence[Feeds], answers: Sequence[Tensors], results: Sequence[Tensors]
) -> Loss | None:
    """Of any output. A cache is left out, since it matters only through the next step's logits."""
    runs = [run for run in zip(examples, answers, results) if len(run[1]) == len(run[2]) == len(names)]
    losses = [
        loss_of(name, [_unpadded(name, feeds, want[place], got[place]) for feeds, want, got in runs])
        for place, name in enumerate(names)
        if not ("logits" in names and name.startswith("present"))
    ]
    return max(filter(None, losses), key=lambda loss: loss.share, default=None)


def _unpadded(name: str, feeds: Feeds, want: torch.Tensor, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Without the logits of padding, which nobody reads. The mask also covers the tokens in a cache."""
    ids, mask = feeds.get("input_ids"), feeds.get("attention_mask")
    if name != "logits" or not (isinstance(ids, torch.Tensor) and isinstance(mask, torch.Tensor)):
        return want, got
    is_per_token = want.dim() == 3 and want.shape == got.shape and want.shape[:2] == ids.shape
    if not is_per_token or "decoder_input_ids" in feeds or mask.dim() != 2:
        return want, got
    real = mask[:, mask.shape[1] - ids.shape[1] :].bool().cpu()
    return (want[real], got[real]) if real.shape == ids.shape else (want, got)


def loss_of(name: str, pairs: Pairs) -> Loss | None:
    """From PyTorch's value and the file's on each example. Those that differ in shape cannot be measured."""
    stored = [(as_stored(want.detach().cpu()), got) for want, got in pairs]
    stored = [(want, got) for want, got in stored if want.shape == got.shape and want.numel()]
    if not stored:
        return None
    first = stored[0][0]
    if not first.is_floating_point():
        return Loss(name, _mean([want != got for want, got in stored]), "the share of elements that differ")
    if name == "logits" and first.dim() in (2, 3) and first.shape[-1] > 1:
        moved = [(want.float().softmax(-1) - got.float().softmax(-1)).abs().sum(-1) / 2 for want, got in stored]
        return Loss(name, _mean(moved), "the share of probability that moves")
    return Loss(name, _relative_norm(stored), "the norm of the error over that of the output")


def _mean(parts: Sequence[torch.Tensor]) -> float:
    return float(torch.cat([part.flatten() for part in parts]).double().nan_to_num(0).mean())


def _relative_norm(pairs: Pairs) -> float:
    """Fillers, such as the -1e9 of what is masked, would hide any error and are left out."""
    want, got = (torch.cat([each.flatten().double() for each in side]) for side in zip(*pairs))
    counts = want.abs() <= magnitude_of(want)
    error = (want - got)[counts].norm()
    return float(error / want[counts].norm().clamp(min=torch.finfo(torch.float32).eps))
