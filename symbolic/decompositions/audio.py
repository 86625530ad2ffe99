"""torchaudio's compiled operators."""

from __future__ import annotations

import torch
from torch import Tensor

from symbolic.registry import decomposition


@decomposition("torchaudio::_lfilter_core_loop")
def recursive_filter(x: Tensor, flipped: Tensor, padded: Tensor) -> None:
    """Writes the result after the `order - 1` earlier samples that `padded` starts with.

    The last `order` outputs are a state that each sample multiplies by one matrix. Each round doubles the number of
    samples that every state has taken in, so the rounds are few however long the signal is.
    """
    order, feedback = flipped.shape[1], flipped.double()
    identity = torch.eye(order, dtype=torch.float64, device=x.device)
    newest = -torch.constant_pad_nd(feedback[:, None, :-1], (1, 0))
    step = torch.cat([identity[1:].expand(flipped.shape[0], -1, -1), newest], 1).mT
    driven = x.double() - padded[:, :, order - 1 :] * feedback[:, -1:]
    start = torch.constant_pad_nd(padded[:, :, None, : order - 1].double(), (1, 0))
    states = torch.cat([start, driven[..., None] * identity[-1]], 2)
    places, reach = torch.arange(states.shape[2], device=x.device), torch.ones((), dtype=torch.int64, device=x.device)
    for _ in range(x.shape[2].bit_length()):
        earlier = states.index_select(2, (places - reach).clamp(min=0)) @ step
        states = states + torch.where((places >= reach)[:, None], earlier, 0)
        step, reach = step @ step, reach * 2
    padded[:, :, order - 1 :] = states[:, :, 1:, -1]
