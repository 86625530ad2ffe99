"""Notices where PyTorch ranks or recurs over an empty batch, at which a runtime's kernel may end the process."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch
from torch.overrides import TorchFunctionMode

_RANKING = {"argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "msort", "sort", "topk"}
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}


class EmptyBatches(TorchFunctionMode):
    """`seen` tells afterwards whether such a call was made. Its operand may be empty though no input is."""

    seen = False

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _RANKING or name in _RECURRENT:
            self.seen |= any(isinstance(x, torch.Tensor) and not x.numel() for x in (*args, *kwargs.values()))
        return func(*args, **kwargs)
