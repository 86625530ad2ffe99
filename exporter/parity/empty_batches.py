"""Notices where PyTorch ranks or recurs over an empty batch, at which a runtime's kernel may end the process."""

from __future__ import annotations

from collections.abc import Callable

import torch

from exporter.parity.reference import FunctionMode
from exporter.python.eager_mode import Args, Kwargs

_RANKING = {"argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "msort", "sort", "topk"}
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}


class EmptyBatches(FunctionMode):
    """`seen` tells afterwards whether such a call was made. Its operand may be empty though no input is."""

    seen = False

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        name = getattr(function, "__name__", "")
        if name in _RANKING or name in _RECURRENT:
            self.seen |= any(isinstance(x, torch.Tensor) and not x.numel() for x in (*args, *kwargs.values()))
        return function(*args, **kwargs)
