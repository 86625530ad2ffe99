"""Loss functions. Those that PyTorch itself writes as a plain formula are traced through it.

A plain `decomposition` here is one whose kernel rounds to 16 bits at every step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional

from symbolic.decompositions.floats import formula
from symbolic.registry import decomposition

Labels = Annotated[Tensor, "class indices"]
"""An operand that `formula` leaves in its own dtype."""
NONE, MEAN, SUM = range(3)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


@formula("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced((x - target).square(), reduction)


@formula("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    error = (x - target).abs()
    return _reduced(torch.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta), reduction)


@formula("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return smooth_l1_loss(x, target, reduction, delta) * delta


@decomposition("soft_margin_loss")
def soft_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced((-x * target).exp().log1p(), reduction)


@formula("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    losses = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
    return _reduced(_weighted(losses, weight), reduction)


@decomposition("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Tensor | None, positive_weight: Tensor | None, reduction: int
) -> Tensor:
    scale = None if positive_weight is None else (positive_weight - 1) * target + 1
    return _reduced(_weighted((1 - target) * x - _weighted(functional.logsigmoid(x), scale), weight), reduction)


def _class_axis(x: Tensor) -> int:
    return 0 if x.dim() == 1 else 1


def _at_labels(x: Tensor, labels: Labels) -> Tensor:
    if _class_axis(x) == 0:
        return x.index_select(0, labels.reshape(1)).reshape(())
    return x.gather(1, labels.unsqueeze(1)).squeeze(1)


def _label_loss(
    scores: Tensor, labels: Labels, weight: Tensor | None, reduction: int, ignored: int, smoothing: float = 0.0
) -> Tensor:
    labels = labels.long().reshape(()) if _class_axis(scores) == 0 else labels.long()
    skipped = labels == ignored
    labels = labels.masked_fill(skipped, 0)
    shares = None if weight is None else weight.take(labels)
    losses = -_weighted(_at_labels(scores, labels), shares)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _by_class(scores, weight).mean(_class_axis(scores))
    losses = losses.masked_fill(skipped, 0)
    return losses.sum() / _weighted(~skipped, shares).sum() if reduction == MEAN else _reduced(losses, reduction)


def _by_class(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight.reshape(-1, *[1] * (x.dim() - 2))


@formula("nll_loss_nd nll_loss nll_loss2d")
def nll_loss(x: Tensor, labels: Labels, weight: Tensor | None, reduction: int, ignored: int) -> Tensor:
    return _label_loss(x, labels, weight, reduction, ignored)


@formula("cross_entropy_loss")
def cross_entropy(
    x: Tensor, target: Labels, weight: Tensor | None, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    axis = _class_axis(x)
    scores = x.log_softmax(axis)
    if not target.is_floating_point():
        return _label_loss(scores, target, weight, reduction, ignored, smoothing)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / x.size(axis)
    return _reduced(-_by_class(scores * target, weight).sum(axis), reduction)


def _classes(x: Tensor) -> Tensor:
    return torch.arange(x.size(-1), device=x.device)


@formula("multi_margin_loss")
def multi_margin_loss(
    x: Tensor, labels: Labels, power: float, margin: float, weight: Tensor | None, reduction: int
) -> Tensor:
    rows, column = torch.atleast_2d(x), labels.reshape(-1, 1)
    hinges = (margin - rows.gather(1, column) + rows).clamp(min=0) ** power
    hinges = _weighted(hinges, None if weight is None else weight.take(column))
    losses = hinges.masked_fill(_classes(rows) == column, 0).mean(1)
    return _reduced(losses if labels.dim() else losses.reshape(()), reduction)


@formula("multilabel_margin_loss")
def multilabel_margin_loss(x: Tensor, labels: Labels, reduction: int) -> Tensor:
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(labels)
    listed = (labels < 0).cumsum(1) == 0
    is_label = (labels.masked_fill(~listed, -1).unsqueeze(2) == _classes(rows)).any(1)
    hinges = (1 - rows.gather(1, labels.clamp(min=0)).unsqueeze(2) + rows.unsqueeze(1)).clamp(min=0)
    losses = hinges.masked_fill(~listed.unsqueeze(2) | is_label.unsqueeze(1), 0).sum(1).mean(1)
    return _reduced(losses if x.dim() > 1 else losses.reshape(()), reduction)


@decomposition("ctc_loss.IntList ctc_loss.Tensor")
def ctc_loss(
    scores: Tensor,
    labels: Labels,
    frames: Tensor | Sequence[int],
    lengths: Tensor | Sequence[int],
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    frames, lengths = (torch.as_tensor(n, device=scores.device).long().reshape(-1, 1) for n in (frames, lengths))
    is_batch = scores.dim() == 3
    losses = -_ctc_likelihood(
        scores if is_batch else scores.unsqueeze(1), _ctc_rows(labels, lengths), frames, lengths, blank
    )
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    losses = losses / lengths.clamp(min=1) if reduction == MEAN else losses
    return _reduced(losses.squeeze(1) if is_batch else losses.reshape(()), reduction)


def _ctc_rows(labels: Labels, lengths: Tensor) -> Labels:
    """A row of labels for each sample, with room for one more; they may have come joined end to end."""
    if labels.dim() == 2:
        return functional.pad(labels.long(), (0, 1))
    positions = lengths.cumsum(0) - lengths + torch.arange(lengths.max().item() + 1, device=labels.device)
    return functional.pad(labels.long(), (0, 1)).take(positions.clamp(max=labels.size(0)))


def _ctc_likelihood(scores: Tensor, labels: Labels, frames: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """The forward algorithm, with the paths that end on the blank before each label apart from those that end on it."""

    def shifted(x: Tensor) -> Tensor:
        return functional.pad(x[:, :-1], (1, 0), value=-math.inf)

    places = _classes(labels)
    labels = labels.masked_fill(places >= lengths, blank)
    repeats = labels == labels.roll(1, 1)
    on_label = torch.full_like(labels, -math.inf, dtype=scores.dtype)
    on_blank = on_label.masked_fill(places == 0, 0)
    time, end = frames.new_zeros(1), frames.max()
    while time < end:
        frame, after_label = scores.index_select(0, time).squeeze(0), shifted(on_label)
        entering = torch.logaddexp(on_blank, after_label.masked_fill(repeats, -math.inf))
        on_label = torch.where(time < frames, torch.logaddexp(on_label, entering) + frame.gather(1, labels), on_label)
        on_blank = torch.where(time < frames, torch.logaddexp(on_blank, after_label) + frame[:, blank, None], on_blank)
        time = time + 1
    return torch.logaddexp(on_blank, shifted(on_label)).gather(1, lengths)
